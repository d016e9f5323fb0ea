"""Telling new events from repeats, and noticing gaps."""

import numpy as np

from streams.errors import BrokenLogError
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


class SourceMarks:
    """How far each source has been read."""

    def __init__(self, marks: dict[str, list[int]]) -> None:
        self.marks = marks  # the next offset, and the newest timestamp

    def new_rows(self, block: RowBlock) -> RowBlock:
        if block.arrivals is None:
            next_offset = self._advance("rows", int(block.offsets[-1]), 0, 0)
            return block.cut(int(block.offsets.searchsorted(next_offset)), block.rows)
        is_new = np.empty(block.rows, np.bool_)
        for source in set(block.arrivals["source"].tolist()):
            rows = block.arrivals["source"] == source
            offsets, times = block.offsets[rows], block.arrivals["time_ms"][rows]
            span = int(offsets[-1]), int(times.min()), int(times.max())
            is_new[rows] = offsets >= self._advance(str(source), *span)
        return block.subset(np.flatnonzero(is_new))

    def is_new(self, record: RejectedRecord) -> bool:
        source, time = f"{record.topic}:{record.partition}", record.timestamp_ms
        return record.offset >= self._advance(source, record.offset, time, time)

    def _advance(self, source: str, last_offset: int, oldest_ms: int, newest_ms: int) -> int:
        """Note a run of records, and return the offset below which they are repeats."""
        next_offset, seen_until_ms = self.marks.get(source, (0, newest_ms))
        # Records newer than all before are no repeats, even if a re-created topic reuses offsets.
        if oldest_ms > seen_until_ms:
            next_offset = 0
        self.marks[source] = [max(next_offset, last_offset + 1), max(seen_until_ms, newest_ms)]
        return next_offset
