"""Whether most of an input's newest records are rejected, and for which reasons."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from typing import NamedTuple

from streams.events.public import DeadLetter
from topologies.kafka.admin import TP
from topologies.kafka.batch_reader import BatchReader
from topologies.monitoring.status.cursor import Cursor
from topologies.monitoring.status.history import History
from topologies.monitoring.status.losses import QUIET_SECONDS, is_over
from topologies.topics.model import ModelTopics

_FEWEST_RECORDS, _MOST_REASONS, _MOST_LETTERS = 20, 3, 100
# While most records are rejected, so many good ones seldom come in a row.
_GOOD_RECORDS = 5
# What a reason quotes of a record, as `repr` does. The live page has no login.
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"[^"]*'[^"]*")""")


class _Letter(NamedTuple):
    time_ms: int  # first, since each shard has its own `seq`
    seq: int
    partition: TP
    offset: int
    kind: str
    reason: str


class Rejections:
    """An app's newest dead letters, without their records."""

    def __init__(self) -> None:
        self._letters: list[_Letter] = []
        self._cursor = Cursor(
            lambda each: self.add(DeadLetter.model_validate_json(each.value or b""), each.timestamp)
        )

    async def catch_up(self, reader: BatchReader, topic: str) -> int | None:
        """Returns how many there have been, by the newest that the topic still has."""
        await self._cursor.catch_up(reader, topic, _MOST_LETTERS)
        self._letters = sorted(self._letters)[-_MOST_LETTERS:]
        if not (await reader.facts([topic]))[topic].is_readable:
            return None
        return max((each.seq + 1 for each in self._letters), default=0)

    def add(self, letter: DeadLetter, time_ms: int) -> None:
        place = TP(letter.topic, letter.partition), letter.offset
        reason = _QUOTED.sub("'...'", letter.reason[:1_000])
        self._letters.append(_Letter(time_ms, letter.seq, *place, letter.kind[:100], reason))

    def of_model(self, history: History, topics: ModelTopics) -> Iterator[str]:
        """Each input is judged alone, since labels may be few beside instances."""
        reports = history.progress
        if not (reports and reports[-1].report.dead_letters):
            return
        rejected = [each.report.dead_letters for each in reversed(reports)]
        times = [each.time_ms for each in reversed(reports)]
        for topic, taken in (
            (topics.instances, [each.report.rows_predicted for each in reversed(reports)]),
            (
                topics.labels,
                [each.report.overall.total for each in reversed(history.label_reports)],
            ),
        ):
            own = [each for each in self._letters if each.partition.topic == topic]
            # With no right to read the letters, they are taken for instances.
            share = len(own) / len(self._letters) if self._letters else topic == topics.instances
            bad, good = _newest([share * each for each in rejected], taken)
            if bad > good and (bad + good >= _FEWEST_RECORDS or not good):
                totals = list(zip(times, rejected, chain(taken, repeat(0)), strict=False))
                if not is_over(totals[::-1], _GOOD_RECORDS):
                    yield _problem(topic, bad, bad + good, "riparian dead-letters")
                    yield from _reasons(own[-bad:])

    def by_offsets(self, read_to: Mapping[TP, int], flag: str) -> Iterator[str]:
        """For an app that reports no counts. `flag` names it to `riparian dead-letters`."""
        since_ms = 1_000 * (time.time() - QUIET_SECONDS)
        recent = [each for each in self._letters if each.time_ms > since_ms]
        # A dead letter may be out before its record's offset is committed.
        ends: dict[TP, int] = {}
        for each in recent:
            ends[each.partition] = max(read_to.get(each.partition, 0), each.offset + 1)
        for topic in dict.fromkeys(each.topic for each in ends):
            own = [
                each
                for each in recent
                if each.partition.topic == topic
                and each.offset >= ends[each.partition] - _FEWEST_RECORDS
            ]
            total = sum(min(end, _FEWEST_RECORDS) for at, end in ends.items() if at.topic == topic)
            if 2 * len(own) > total and (total >= _FEWEST_RECORDS or len(own) == total):
                yield _problem(topic, len(own), total, f"riparian dead-letters {flag}")


def _problem(topic: str, bad: int, total: int, command: str) -> str:
    how_many = f"{bad:,} of the last {total:,}"
    return f"Records of {topic} are being rejected: {how_many}. `{command}` shows them."


def _newest(rejected: list[float], taken: list[int]) -> tuple[int, int]:
    """Both counts over the shortest stretch that has enough records. Totals come newest first."""
    for rejected_then, taken_then in [*zip(rejected, taken, strict=False), (0, 0)]:
        bad, good = round(rejected[0] - rejected_then), taken[0] - taken_then if taken else 0
        if bad + good >= _FEWEST_RECORDS:
            break
    return bad, good


def _reasons(letters: list[_Letter]) -> Iterator[str]:
    newest = {each.kind: each.reason for each in letters}
    for kind, count in Counter(each.kind for each in letters).most_common(_MOST_REASONS):
        yield f"Rejected as {kind} ({count / len(letters):.0%}): {newest[kind].rstrip('.')}."
