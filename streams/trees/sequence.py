from streams.errors import BrokenLogError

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
    """How far each source partition has been read."""

    def __init__(self) -> None:
        self._marks: dict[int, tuple[int, int]] = {}

    def advance(self, partition: int, last_offset: int, oldest_ms: int, newest_ms: int) -> int:
        """Note a run of records, and return the offset below which they are repeats."""
        next_offset, seen_until_ms = self._marks.get(partition, (0, newest_ms))
        # Records newer than all before are no repeats, even if a re-created topic reuses offsets.
        if oldest_ms > seen_until_ms:
            next_offset = 0
        self._marks[partition] = (max(next_offset, last_offset + 1), max(seen_until_ms, newest_ms))
        return next_offset
