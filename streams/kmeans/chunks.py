"""Fixed stretches of the points' sequence. Chunk `c` belongs to partition `c % P`.

Floating-point sums never cross a chunk's end, so P changes no bit of a result.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, starmap
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats
from streams.cache import ArrayCache
from streams.events.kmeans import PointBlock
from streams.events.sequence import repeated_items
from streams.kmeans.nearest import read_only

# About 4 MB at most, since a partition holds the chunk that is filling up outside its cache.
_MOST_CELLS, _FEWEST_ROWS, _MOST_ROWS = 1 << 19, 64, 16_384
# The first ones are short, so that a few hundred points are spread too.
_FIRST_SIZES = sorted([64, 256, 1_024, 4_096] * 8)


class Chunks:
    def __init__(self, width: int) -> None:
        self.most_rows = min(max(_MOST_CELLS // width, _FEWEST_ROWS), _MOST_ROWS)
        self._starts = [0, *accumulate(min(size, self.most_rows) for size in _FIRST_SIZES)]

    def holding(self, seq: int) -> int:
        later = max(0, seq - self._starts[-1]) // self.most_rows
        return bisect_right(self._starts, seq) - 1 + later

    def start_of(self, chunk: int) -> int:
        listed = min(chunk, len(self._starts) - 1)
        return self._starts[listed] + (chunk - listed) * self.most_rows

    def spans(
        self, start: int, stop: int, partition: int = 0, partitions: int = 1
    ) -> Iterator[tuple[int, int, int]]:
        """Each of a partition's chunks that has points of this stretch, with their bounds."""
        first = self.first_own(start, partition, partitions)
        for chunk in range(first, self.holding(stop - 1) + 1 if start < stop else 0, partitions):
            yield chunk, max(start, self.start_of(chunk)), min(stop, self.start_of(chunk + 1))

    def first_own(self, seq: int, partition: int, partitions: int) -> int:
        """The partition's first chunk that does not end before this point."""
        chunk = self.holding(seq)
        return chunk + (partition - chunk) % partitions


class Stretch(NamedTuple):
    first_seq: int
    values: Floats
    weights: Floats


class KeptPoints:
    """One partition's chunks, in an array cache."""

    def __init__(
        self, cache: ArrayCache, partition: int, partitions: int, width: int, keep_from: int
    ) -> None:
        self._cache, self._phase = cache, phase_of(partition)
        self._place = (partition, partitions)
        self._chunks = Chunks(width)
        self._ones = read_only(np.ones(self._chunks.most_rows))
        # The chunk that is filling up is not in the cache yet.
        self._values, self._weights = np.empty((len(self._ones), width)), np.empty(len(self._ones))
        self._open = self._chunks.first_own(keep_from, *self._place)
        self._filled = 0
        self._positions: dict[int, int] = {}  # by chunk: where its first block was in the input
        self._weighted: set[int] = set()

    @property
    def replay_from(self) -> int | None:
        """The position of the first block that is still needed."""
        return next(iter(self._positions.values()), None)

    def add(self, block: PointBlock, position: int) -> None:
        start = self._chunks.start_of(self._open)
        known = repeated_items("Points", block.first_seq, start + self._filled)
        if known >= len(block.values):
            return
        self._positions.setdefault(self._open, position)
        rows = slice(self._filled, self._filled + len(block.values) - known)
        self._values[rows] = block.values[known:]
        self._weights[rows] = 1.0 if block.weights is None else block.weights[known:]
        self._filled = rows.stop
        if start + self._filled == self._chunks.start_of(self._open + 1):
            self._close_chunk()

    def forget_before(self, seq: int) -> None:
        first = self._chunks.first_own(seq, *self._place)
        while (chunk := next(iter(self._positions), first)) < first:
            del self._positions[chunk]
            if chunk != self._open:
                self._cache.delete(self._phase, f"values-{chunk}")
            if chunk in self._weighted:
                self._cache.delete(self._phase, f"weights-{chunk}")
                self._weighted.remove(chunk)
        if self._open < first:
            self._open, self._filled = first, 0

    def has_all_before(self, seq: int) -> bool:
        return self._chunks.start_of(self._open) + self._filled >= seq

    def stretches(self, start: int, stop: int) -> Iterator[Stretch]:
        """They may be read on another thread, while later points are added."""
        open_chunk, filled = self._open, slice(self._filled)
        open_rows = self._values[filled].copy(), self._weights[filled].copy()
        weighted = set(self._weighted)

        def stretch(chunk: int, first: int, end: int) -> Stretch:
            values, weights = open_rows
            if chunk != open_chunk:
                values, weights = self._get(f"values-{chunk}"), self._ones
            if chunk in weighted:
                weights = self._get(f"weights-{chunk}")
            base = self._chunks.start_of(chunk)
            rows = slice(first - base, end - base)
            return Stretch(first, values[rows], weights[rows])

        return starmap(stretch, self._chunks.spans(start, stop, *self._place))

    def _get(self, name: str) -> Floats:
        return np.asarray(self._cache.get(self._phase, name))

    def _close_chunk(self) -> None:
        self._cache.put(self._phase, f"values-{self._open}", self._values[: self._filled])
        if (self._weights[: self._filled] != 1).any():
            self._cache.put(self._phase, f"weights-{self._open}", self._weights[: self._filled])
            self._weighted.add(self._open)
        self._open, self._filled = self._open + self._place[1], 0


def phase_of(partition: int) -> str:
    return f"partition-{partition}"
