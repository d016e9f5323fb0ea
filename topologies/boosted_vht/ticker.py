"""When an aggregator's ticks and its worker's reports are due."""

import time

import psutil

from streams.events.public import WorkerReport
from streams.events.rows import Tick
from streams.model.aggregator import Aggregator

# A burst is learned in the order of its instances, so it should be whole before that begins.
_PAUSE_SECONDS, _LONGEST_WAIT_SECONDS = 0.3, 5.0
_REPORT_SECONDS = 5.0
# Timestamps that have jumped ahead are believed once no record has come for a while, or once none
# has refuted them for longer. A backlog is read faster than that, and refutes its own.
_IDLE_SECONDS, _LONGEST_JUMP_SECONDS = 3.0, 30.0
# Or the last report of an idle model would expire with the topic's retention.
_IDLE_REPORT_SECONDS = 3_600
_FIRST_SECONDS, _BUSY_SECONDS = 5, 30


class Ticker:
    """It has one tick on its way at a time, so an instance waits behind one at most."""

    def __init__(self) -> None:
        self._label_at = self._empty_at = self._reported_at = time.monotonic()
        self._labels_seen = self._ticks_awaited = self._records = 0
        self._record_at = self._jump_at = self._label_at
        self._jump: int | None = None

    def next_tick(self, aggregator: Aggregator, now: float) -> Tick | None:
        join = aggregator.join
        if join.labels_seen != self._labels_seen:
            self._labels_seen, self._label_at = join.labels_seen, now
        if not join.queued:
            self._empty_at = now
        if (records := join.count("records")) != self._records:
            self._records, self._record_at = records, now
        if (jump := join.unconfirmed_jump) != self._jump:
            self._jump, self._jump_at = jump, now
        if aggregator.ticks < self._ticks_awaited:
            return None
        has_waited = now >= min(
            self._label_at + _PAUSE_SECONDS, self._empty_at + _LONGEST_WAIT_SECONDS
        )
        learn = bool(join.queued) and has_waited
        is_real = jump is not None and now >= min(
            self._record_at + _IDLE_SECONDS, self._jump_at + _LONGEST_JUMP_SECONDS
        )
        report = is_real or now >= self._reported_at + (
            _REPORT_SECONDS if aggregator.has_news else _IDLE_REPORT_SECONDS
        )
        if not (learn or report):
            return None
        self._reported_at = now if report else self._reported_at
        self._ticks_awaited = aggregator.ticks + 1
        return Tick(learn, report, trust_before=self._trusted_records(now) if is_real else 0)

    def _trusted_records(self, now: float) -> int:
        """While records come, later jumps have yet to stand their time."""
        assert self._jump is not None
        return self._records if now >= self._record_at + _IDLE_SECONDS else self._jump + 1


class WorkerReports:
    def __init__(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator
        self._reported_at = time.monotonic()
        self._due_at = self._reported_at + _FIRST_SECONDS
        self._rows = (0, 0)
        self._has_begun = False

    def is_measure_due(self, now: float) -> bool:
        """Call it often, and `report` after it. A piece takes a few milliseconds."""
        aggregator = self._aggregator
        rows = (aggregator.rows_predicted, aggregator.learned_rows)
        has_news = rows != self._rows or now >= self._reported_at + _IDLE_REPORT_SECONDS
        if not self._has_begun and has_news and now >= self._due_at:
            self._has_begun, self._rows = True, rows
            return True
        return aggregator.importance.is_measuring

    def report(self, now: float) -> WorkerReport | None:
        aggregator = self._aggregator
        if not self._has_begun or aggregator.wants_to_measure or aggregator.importance.is_measuring:
            return None
        self._has_begun, self._reported_at = False, now
        self._due_at = self._reported_at + _BUSY_SECONDS
        return WorkerReport(
            after_seq=-1,
            rows_predicted=aggregator.rows_predicted,
            memory_bytes=psutil.Process().memory_info().rss,
            importance=aggregator.importance.shares,
        )
