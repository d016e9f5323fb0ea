"""Telling new events from repeats, and noticing gaps."""

from typing import NamedTuple

import numpy as np

from streams.errors import BrokenLogError
from streams.events.kmeans import Command
from streams.events.rows import RejectedRecord, RowBlock

DIVERGED = (
    "A replay of this model's log has made different decisions from the first run. "
    "Run every worker with the same release and settings, on the same kind of machine."
)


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
    """How far each source has been read."""

    def __init__(self, marks: dict[str, list[int]]) -> None:
        self.marks = marks

    def new_rows(self, block: RowBlock) -> RowBlock:
        if block.arrivals is None:
            next_offset = self._advance("rows", _Run(0, 0, int(block.offsets[-1]) + 1, 0, 0))
            return block.cut(int(block.offsets.searchsorted(next_offset)), block.rows)
        is_new = np.empty(block.rows, np.bool_)
        for source in set(block.arrivals["source"].tolist()):
            rows = block.arrivals["source"] == source
            offsets, times = block.offsets[rows], block.arrivals["time_ms"][rows]
            run = _Run(*map(int, (offsets[0], times[0], offsets[-1] + 1, times.min(), times.max())))
            is_new[rows] = offsets >= self._advance(str(source), run)
        return block.subset(np.flatnonzero(is_new))

    def is_new(self, record: RejectedRecord | Command) -> bool:
        offset, time = record.offset, record.timestamp_ms
        run = _Run(offset, time, offset + 1, time, time)
        return offset >= self._advance(f"{record.topic}:{record.partition}", run)

    def _advance(self, source: str, run: _Run) -> int:
        """Note a run of records, and return the offset below which they are repeats."""
        seen = _Run(*self.marks.get(source, run))
        if source not in self.marks or run.is_of_new_topic(seen):
            self.marks[source] = list(run)
            return 0
        next_offset = max(seen.next_offset, run.next_offset)
        newest_ms = max(seen.newest_ms, run.newest_ms)
        self.marks[source] = list(seen._replace(next_offset=next_offset, newest_ms=newest_ms))
        return seen.next_offset
