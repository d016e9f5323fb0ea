"""Telling new events from repeats, and noticing gaps."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from streams.base.errors import BrokenLogError
from streams.events.kmeans import Command
from streams.events.rows import ExpiredInput, RejectedRecord, RowBlock, holds_labels

DIVERGED = (
    "A replay of this model's log has made different decisions from the first run. "
    "Run every worker with the same release and settings, on the same kind of machine."
)
_EXPIRED = "expired"
# A worker that was frozen may still send records of a topic that has been replaced.
_IDS_REMEMBERED = 8


def repeated_items(what: str, first: int, expected: int) -> int:
    """How many leading items of a block have been received before. A gap is an error."""
    if first > expected:
        raise BrokenLogError(
            f"{what} {expected:,} to {first - 1:,} are missing from the model's internal topics, "
            "so it cannot go on. Start a model under a new name."
        )
    return expected - first


class _Run(NamedTuple):
    """Records of one source."""

    first_offset: int
    first_ms: int
    next_offset: int
    oldest_ms: int
    newest_ms: int

    def is_of_new_topic(self, seen: "_Run") -> bool:
        """A re-created topic uses offsets again, with records that no repeat could have."""
        return self.first_offset < seen.next_offset and (
            self.oldest_ms > seen.newest_ms
            or self.first_offset < seen.first_offset
            or (self.first_offset == seen.first_offset and self.first_ms != seen.first_ms)
        )


class SourceMarks:
    """Which offsets of each source have been taken, and how many have expired unread.

    A topic that is created again uses its offsets again, so a mark is for one topic id. Before
    Kafka 2.8 topics have none, and timestamps must tell.
    """

    def __init__(self, marks: dict[str, list[int]]) -> None:
        """It is stored as JSON. By key, it holds:

        `source@id`: the newest timestamp, then the first and end offset of each span taken.
        `source`: for a topic with no id, all that is taken as one `_Run`.
        `expired source@id`: the first and end offset of the latest gap.
        `expired`: the offsets in all gaps, and when the last was noticed.
        """
        self.marks = marks

    @property
    def expired(self) -> int:
        return self.marks.get(_EXPIRED, [0])[0]

    @property
    def expired_at_ms(self) -> int | None:
        return self.marks[_EXPIRED][1] if self.expired else None

    def for_new_shard(self) -> dict[str, list[int]]:
        return {key: mark for key, mark in self.marks.items() if not key.startswith(_EXPIRED)}

    def new_rows(self, block: RowBlock) -> RowBlock:
        if block.arrivals is None:
            run = _Run(0, 0, int(block.offsets[-1]) + 1, 0, 0)
            next_offset = max(self._advance("rows", "", run), default=0)
            return block.cut(int(block.offsets.searchsorted(next_offset)), block.rows)
        is_new = np.empty(block.rows, np.bool_)
        for source in np.flatnonzero(np.bincount(block.arrivals["source"])).tolist():
            rows = block.arrivals["source"] == source
            offsets, times = block.offsets[rows], block.arrivals["time_ms"][rows]
            run = _Run(*map(int, (offsets[0], times[0], offsets[-1] + 1, times.min(), times.max())))
            topic_id = block.topic_ids[holds_labels(source)] if block.topic_ids else ""
            taken = self._advance(str(source), topic_id, run)
            is_past_all = not taken or run.first_offset >= taken[-1]
            is_new[rows] = is_past_all or np.searchsorted(taken, offsets, "right") % 2 == 0
        return block.subset(np.flatnonzero(is_new))

    def is_new(self, record: RejectedRecord | Command) -> bool:
        offset, time = record.offset, record.timestamp_ms
        run = _Run(offset, time, offset + 1, time, time)
        taken = self._advance(f"{record.topic}:{record.partition}", record.topic_id, run)
        return bisect_right(taken, offset) % 2 == 0

    def count_expired(self, gap: ExpiredInput) -> int:
        """How many of its offsets were neither taken nor counted before."""
        sources = (str(gap.source), f"{gap.topic}:{gap.partition}")
        ends = [self._end_of(source, gap.topic_id) for source in sources]
        key = f"{_EXPIRED} {gap.source}@{gap.topic_id}"
        counted = self.marks.get(key)
        known = [offset for offset in (gap.first_offset, *ends) if offset is not None]
        first, end = max(known or counted or [gap.end_offset]), gap.end_offset
        if first >= end:
            return 0
        count = end - first
        if counted and first <= counted[1] and counted[0] <= end:
            count -= min(end, counted[1]) - max(first, counted[0])
            first, end = min(first, counted[0]), max(end, counted[1])
        self._store(key, [first, end])
        if count:
            self.marks[_EXPIRED] = [self.expired + count, gap.noticed_at_ms]
        return count

    def _end_of(self, source: str, topic_id: str) -> int | None:
        if mark := self.marks.get(f"{source}@{topic_id}"):
            return mark[-1]
        seen = self._without_id(source, topic_id)
        return seen.next_offset if seen else None

    def _advance(self, source: str, topic_id: str, run: _Run) -> list[int]:
        """Note a run of records, and return the bounds of the spans that were taken before it."""
        key = f"{source}@{topic_id}"
        if mark := self.marks.get(key):
            newest_ms, *taken = mark
            if run.oldest_ms > newest_ms and bisect_right(taken, run.first_offset) % 2:
                # No repeat is that new: a broker has lost the end of the partition.
                taken = [*taken[: bisect_right(taken, run.first_offset)], run.first_offset]
            self.marks[key] = [max(newest_ms, run.newest_ms), *_extended(taken, run)]
            return taken
        seen = self._without_id(source, topic_id)
        whole, taken = run, []
        if seen and not run.is_of_new_topic(seen):
            next_offset = max(seen.next_offset, run.next_offset)
            newest_ms = max(seen.newest_ms, run.newest_ms)
            whole = seen._replace(next_offset=next_offset, newest_ms=newest_ms)
            taken = [seen.first_offset, seen.next_offset]
        if topic_id:
            self.marks.pop(source, None)
            self._store(key, [whole.newest_ms, whole.first_offset, whole.next_offset])
        else:
            self.marks[source] = list(whole)
        return taken

    def _without_id(self, source: str, topic_id: str) -> _Run | None:
        """A mark from before ids were known, unless this topic is known to have replaced one."""
        if source not in self.marks:
            return None
        if topic_id:
            first_ids: dict[str, str] = {}
            for other, _, its_id in (key.partition("@") for key in self.marks if "@" in key):
                if first_ids.setdefault(other, its_id) != its_id == topic_id:
                    return None
        return _Run(*self.marks[source])

    def _store(self, key: str, mark: list[int]) -> None:
        self.marks[key] = mark
        source = key[: key.index("@") + 1]
        for old in [each for each in self.marks if each.startswith(source)][:-_IDS_REMEMBERED]:
            del self.marks[old]


def _extended(bounds: list[int], run: _Run) -> list[int]:
    """Ingest reads on without a gap, so only offsets that were set back by hand open a span."""
    at = bisect_right(bounds, run.first_offset)
    before = bounds[: at - 1 + at % 2] if at else [run.first_offset]
    last = bisect_right(bounds, run.next_offset)
    return [*before, *([] if last % 2 else [run.next_offset]), *bounds[last:]]
