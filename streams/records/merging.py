"""Putting instances and labels in order of time, so that a backlog joins as it would have live.

A source is a partition of either topic. Its own order always stands. Time is that of the time field
while every source that has records to give has that field, and otherwise Kafka's timestamp.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Protocol, TypeVar

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s
from streams.events.reordering import picked
from streams.events.rows import holds_labels
from streams.kernels.compiled import kernel
from streams.records.wire_format import Message
from streams.values.event_times import MOST_LATENESS_MS, ORIGIN_MS

Time = TypeVar("Time", int, Int64s)

UNKNOWN_TIME = -1

# It bounds one batch, and live instances overtake a burst of labels after so many of them.
_ROWS_PER_RELEASE = 8_192
# A stamp is judged by the records behind it, so the last few of a source settle nothing yet.
_LAST_FEW = 16
_STAMPS_REMEMBERED = 1_024
_MOST_BATCHES = 4
_LIVE_MS = 5_000
# While old events are being produced, one topic may be a moment ahead of the other.
_FRESH_MS = 2_000
_REPLAY_MS = 3_600_000
_LATEST_MS = 1 << 60
_NO_SOURCES = np.zeros(0, np.int32)


class SourceRecord(Message, Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...


@kernel
def _follow_longest_rise(stamps: Int64s, ends: Int64s, before: Int64s, times: Int64s) -> None:
    """Keep as many stamps as can be in order. Each of the others takes its neighbour's time."""
    length = 0  # `ends[n]` is where the rise of n + 1 stamps with the lowest end stops
    for at in range(len(stamps)):
        low = length if length and stamps[ends[length - 1]] <= stamps[at] else 0
        high = length
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if stamps[ends[middle]] <= stamps[at] else (low, middle)
        before[at], ends[low], length = ends[low - 1] if low else -1, at, max(length, low + 1)
    kept = ends[length - 1]
    for at in range(len(stamps) - 1, -1, -1):
        kept = before[kept] if at < kept and before[kept] >= 0 else kept
        times[at] = stamps[kept]


def times_in_order(stamps: Int64s) -> Int64s:
    ends, before, times = np.empty((3, len(stamps)), np.int64)
    _follow_longest_rise(stamps, ends, before, times)
    return times


def _watermarks_of(stamps: Int64s) -> Int64s:
    """The highest so far, as when a file is replayed, but for those that are far ahead."""
    rise = times_in_order(stamps)
    following = np.append(rise, _LATEST_MS)[rise.searchsorted(rise, "right")]
    return np.maximum.accumulate(np.where(stamps > following + MOST_LATENESS_MS, rise, stamps))


class _Clock:
    """The times of a source's records, which never go back."""

    def __init__(self, in_order: Callable[[Int64s], Int64s]) -> None:
        self.times: Int64s = np.zeros(0, np.int64)
        self.watermark_ms = UNKNOWN_TIME  # what is yet to come is taken to be no older
        self.latest_ms = UNKNOWN_TIME
        self.is_blank = False  # It has had records, and lately none with a stamp.
        self._in_order = in_order
        self._stamps: Int64s = np.zeros(0, np.int64)  # of the last records taken too

    def add(self, new: Int64s) -> None:
        """One that is UNKNOWN_TIME takes its neighbour's time."""
        held = len(self.times) + len(new)
        self._stamps = np.concatenate([self._stamps[-len(self.times) - _STAMPS_REMEMBERED :], new])
        times, is_known = self._stamps, self._stamps != UNKNOWN_TIME
        known = np.count_nonzero(is_known)
        self.is_blank = not known
        if known == len(times):  # Mostly they are in order as they are.
            times = self._in_order(times) if np.count_nonzero(times[1:] < times[:-1]) else times
        elif known:
            times = self._in_order(times[is_known])[np.maximum(is_known.cumsum() - 1, 0)]
        self.times, self.latest_ms = times[-held:], int(times[-1])
        self.watermark_ms = int(times[-_LAST_FEW:][0])


class _Queue:
    def __init__(self) -> None:
        self.records: list[SourceRecord] = []
        self.batch_ends: deque[int] = deque()
        self.by_kafka, self.by_field = _Clock(times_in_order), _Clock(_watermarks_of)

    def add(self, records: Sequence[SourceRecord], times: Floats | None) -> None:
        stamps = np.fromiter(map(attrgetter("timestamp"), records), np.int64, len(records))
        self.by_kafka.add(np.minimum(np.maximum(stamps, 0), _LATEST_MS))
        by_field = np.full(len(records), UNKNOWN_TIME)
        if times is not None:
            np.copyto(by_field, np.floor(times) + ORIGIN_MS, "unsafe", ~np.isnan(times))
        self.by_field.add(by_field)
        self.records += records
        self.batch_ends.append(len(self.records))

    def take(self, count: int) -> list[SourceRecord]:
        taken, self.records = self.records[:count], self.records[count:]
        for clock in (self.by_kafka, self.by_field):
            clock.times = clock.times[count:]
        self.batch_ends = deque(end - count for end in self.batch_ends if end > count)
        return taken


class TimeMerger:
    def __init__(self, slack_ms: int | None) -> None:
        """It may run `slack_ms` ahead of sources that other workers read.

        With None, its instances wait for none of those, and its labels never run ahead.
        """
        self._slack_ms = slack_ms
        self._queues: dict[int, _Queue] = {}
        self._caught_up: set[int] = set()
        self._labels_in_a_row = 0

    def assign(self, sources: Collection[int], kept: Collection[int]) -> None:
        self._queues = {each: self._queues[each] if each in kept else _Queue() for each in sources}
        self._caught_up = set()

    def add(
        self, source: int, records: Sequence[SourceRecord], times: Floats | None = None
    ) -> None:
        """`times` are from the time field."""
        self._queues[source].add(records, times)

    def is_full(self, source: int) -> bool:
        queue = self._queues[source]
        return len(queue.records) > _LAST_FEW and len(queue.batch_ends) >= _MOST_BATCHES

    @property
    def holds_a_replay(self) -> bool:
        """Whether a record that it holds was written long before or after its event."""
        return any(
            abs(each.by_field.latest_ms - ORIGIN_MS - each.by_kafka.latest_ms) > _REPLAY_MS
            for each in self._queues.values()
            if each.records and not each.by_field.is_blank
        )

    def first_held_offset(self, source: int) -> int | None:
        records = self._queues[source].records
        return records[0].offset if records else None

    def next_times(self, source: int, is_behind: bool) -> list[int]:
        """What other workers must wait for: by Kafka's timestamps, and then by the field if it can.

        None at all if the source has caught up.
        """
        queue = self._queues[source]
        if not (queue.records or is_behind):
            return []
        return [
            int(clock.times[:1].min(initial=clock.watermark_ms if is_behind else _LATEST_MS))
            for clock in (queue.by_kafka, queue.by_field)
            if not clock.is_blank
        ]

    def release(
        self,
        behind: Collection[int],
        elsewhere: Mapping[int, int | None],
        now_ms: int,
        by_field_elsewhere: Mapping[int, int] = MappingProxyType({}),
    ) -> tuple[Int32s, list[SourceRecord]]:
        """The next records with their sources. Call it until there are none.

        `behind` are the own sources that have more to bring, and the two mappings give `next_times`
        of the others. Of two records with one time, an instance goes before a label.
        """
        holding = {source: queue for source, queue in self._queues.items() if queue.records}
        is_by_field = not any(self._queues[each].by_field.is_blank for each in (*holding, *behind))
        is_by_field &= all(
            ms in (None, UNKNOWN_TIME) or source in by_field_elsewhere
            for source, ms in elsewhere.items()
        )
        clocks = {
            source: queue.by_field if is_by_field else queue.by_kafka
            for source, queue in self._queues.items()
        }
        live_ms = now_ms - _LIVE_MS + ORIGIN_MS * is_by_field
        elsewhere = {**elsewhere, **by_field_elsewhere} if is_by_field else elsewhere
        watermarks = {source: clocks[source].watermark_ms for source in behind}
        others = {source: ms for source, ms in elsewhere.items() if ms is not None}
        if self._slack_ms is not None:
            watermarks |= {source: ms + self._slack_ms for source, ms in others.items()}
        self._caught_up |= {*self._queues, *elsewhere} - {*holding, *watermarks}
        label_sources = set(filter(holds_labels, {*holding, *watermarks}))
        awaited = set(watermarks)
        if not (label_sources or is_by_field):
            # Only history is at stake, so none waits for a source that may be out of reach.
            awaited = {source for source in behind if watermarks[source] != UNKNOWN_TIME}
            awaited = awaited if len({*awaited, *holding}) > 1 else set()
        bounds = [_rank(source, watermarks[source]) for source in awaited]
        bound = min(bounds, default=2 * _LATEST_MS + 1)
        label_bound = bound
        if self._slack_ms is None:
            label_bound = min(
                [bound, *(2 * ms for at, ms in others.items() if not holds_labels(at))]
            )
        # Labels that have come all at once, and not during downtime, hold up no live instance.
        is_burst = self._labels_in_a_row >= _ROWS_PER_RELEASE or label_sources <= set(elsewhere)
        may_overtake = bool(label_sources) and is_burst and label_sources <= self._caught_up

        ranks = {}
        for source in sorted(holding):
            times = clocks[source].times[:_ROWS_PER_RELEASE]
            if is_by_field and holds_labels(source):
                times = times[: self._labels_due(source, now_ms)]
            own = _rank(source, times)
            if may_overtake and not holds_labels(source) and times[0] > live_ms:
                own = np.full_like(own, -2)
            last = label_bound if holds_labels(source) else bound
            ranks[source] = own[: own.searchsorted(last, "right")]
        return self._take_lowest(ranks)

    def _labels_due(self, source: int, now_ms: int) -> int:
        """One that is just written, and is ahead of all instances, gives them a moment to come."""
        queue = self._queues[source]
        latest = [
            each.by_field.latest_ms for at, each in self._queues.items() if not holds_labels(at)
        ]
        is_ahead = queue.by_field.times >= max(latest, default=_LATEST_MS)
        is_held = is_ahead & (np.abs(queue.by_kafka.times - now_ms) < _FRESH_MS)
        return int(is_held.argmax()) if is_held.any() else len(is_held)

    def _take_lowest(self, ranks: dict[int, Int64s]) -> tuple[Int32s, list[SourceRecord]]:
        if not (counts := {source: len(own) for source, own in ranks.items() if len(own)}):
            return _NO_SOURCES, []
        sources = np.array(list(counts), np.int32).repeat(list(counts.values()))
        if len(counts) > 1:
            order = np.concatenate(list(ranks.values())).argsort(kind="stable")
            sources = sources[order := order[:_ROWS_PER_RELEASE]]
        if len(sources) < sum(counts.values()):
            counts = {source: int(np.count_nonzero(sources == source)) for source in counts}
            order = order.argsort(kind="stable").argsort(kind="stable")  # among those taken
        records = []
        for source, count in counts.items():
            records += self._queues[source].take(count)
        if len(counts) > 1:
            records = picked(records, order)
        [instances] = (~sources & 1).nonzero()
        self._labels_in_a_row = (
            len(sources) - 1 - int(instances[-1])
            if len(instances)
            else self._labels_in_a_row + len(sources)
        )
        return sources, records


def _rank(source: int, time_ms: Time) -> Time:
    return 2 * time_ms + holds_labels(source)
