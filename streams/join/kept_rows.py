"""The features of the join's rows, in segments that never change, so that each is stored once.

A segment goes when all rows up to its last have. Sweeps find the others that are no longer needed,
and write a segment anew once half of its rows have left.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from streams.base.arrays import Bytes, Int32s, Int64s, grown
from streams.base.state import Arrays, State
from streams.events.editing import Cell, IsDropped
from streams.events.rows import RowBlock
from streams.events.same_features import ForSameFeatures
from streams.join.segments import LISTING, Segment, gathered, listing_of, merged
from streams.store.store import Store
from streams.values.cells import Cells

CELL_BYTES = 10

# Two segments below this size have few enough features between them for 16 bits.
_FULL_SIZE = 1 << 15
_MOST_OPEN_SEGMENTS = 64
# Each sweep looks at the next few segments, so that no block waits for a sweep of them all.
_SEGMENTS_BETWEEN_SWEEPS, _SEGMENTS_PER_SWEEP = 8, 32
# So few are not worth moving or sweeping: rows that came with their labels soon leave in order.
_SEGMENTS_LEFT_ALONE = 4

# Given the lowest and highest number, and how many there can be: those still needed, ascending.
Needed = Callable[[int, int, int], Int64s]


class _Kept(NamedTuple):
    name: str
    arrays: Arrays  # of a `Segment`


class KeptRows:
    """Segments have places in the order of their numbers. One that goes leaves a gap for a time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[int, _Kept] = {}  # by place
        self._listings = np.zeros(0, LISTING)
        # Places in use. The newest segments are open, and still small. Then they are closed, and
        # then they move to the store.
        self._first = self._first_closed = self._first_open = self._end = 0
        self._next_to_sweep = 0
        self._size_to_sweep = 0  # what may yet be added or read before the next
        self._spellings = ForSameFeatures[tuple[Int32s, Bytes]]()

    def add(self, numbers: Int64s, block: RowBlock) -> None:
        """It asks nothing of the store, so it cannot fail for want of room."""
        if len(block.names) > 2 * _FULL_SIZE:
            half = block.rows // 2
            self.add(numbers[:half], block.cut(0, half))
            self.add(numbers[half:], block.cut(half, block.rows))
            return
        segment = Segment(
            numbers.astype(np.int64),
            block.row_starts.astype(np.int32),
            block.cell_feature.astype(np.uint16),
            block.cell_number.astype(np.float64),
            *self._spellings.get(block, _spellings_of),
        )
        self._size_to_sweep -= (size := segment.size)
        if size >= _FULL_SIZE:
            self._merge_open()
            self._first_open = self._end
        self._append(segment._asdict())
        is_full = sum(self._listings["size"][self._first_open : self._end].tolist()) >= _FULL_SIZE
        if is_full or self._end - self._first_open > _MOST_OPEN_SEGMENTS:
            self._merge_open()
            self._first_open = self._end if is_full else self._first_open

    def read(self, numbers: Int64s) -> Cells:
        """The rows with these ascending numbers."""
        rows = gathered(self._listings[: self._end], numbers)
        self._size_to_sweep -= len(numbers) + len(rows.cell_number)  # Most of them then leave.
        features = orjson.loads(b"[%b]" % rows.spellings[:-1].tobytes())
        names, texts = [name for name, _ in features], [text for _, text in features]
        return Cells(names, texts, rows.row_starts, rows.cell_feature, rows.cell_number)

    def drop_before(self, number: float) -> None:
        while self._first < self._first_open:
            if self._first in self._kept:
                if self._listings["last"][self._first] >= number:
                    return
                self._drop(self._first)
            self._first += 1
        if self._first_open < self._end and self._listings["last"][self._end - 1] < number:
            for place in self._places_in_use(self._first_open, self._end):
                self._drop(place)
            self._end = self._first_open

    def tidy_up(self, needed: Needed) -> None:
        """Move full segments to the store, and let go of rows that have left, where that pays."""
        if self._first_open - self._first > _SEGMENTS_LEFT_ALONE:
            self._settle()
            if self._size_to_sweep < 0:
                self._sweep(needed)
                self._size_to_sweep = _SEGMENTS_BETWEEN_SWEEPS * _FULL_SIZE
        if self._end > 2 * len(self._kept) + _MOST_OPEN_SEGMENTS:
            self._settle()
            self._close_gaps()

    def numbers_with(self, cells: Collection[Cell]) -> Int64s:
        """Of the rows that have any of them, and maybe of some that have left."""
        wanted = defaultdict(list)
        for name, text, number in cells:
            wanted[orjson.dumps((name, text)) + b","].append(number)
        found = [np.zeros(0, np.int64)]
        for segment in map(self._segment, sorted(self._kept)):
            spellings, starts = segment.spellings.tobytes(), segment.spelling_starts.tolist()
            for feature, (start, end) in enumerate(pairwise(starts)):
                if numbers := wanted.get(spellings[start:end]):
                    at = np.flatnonzero(segment.cell_feature == feature)
                    at = at[np.isin(segment.cell_number[at], numbers)]
                    found.append(segment.numbers[segment.row_starts.searchsorted(at, "right") - 1])
        return np.unique(np.concatenate(found))

    def remove(self, numbers: Int64s, needed: Needed) -> None:
        """Write the segments that have these rows anew, with only the rows that are needed."""
        self._merge_open()
        for place in sorted(self._kept):
            own = self._segment(place).numbers
            if np.isin(own, numbers[slice(*numbers.searchsorted([own[0], own[-1] + 1]))]).any():
                self._keep_only(place, needed(int(own[0]), int(own[-1]), len(own)))

    def drop_columns(self, is_dropped: IsDropped, needed: Needed) -> None:
        self._merge_open()
        for place in sorted(self._kept):
            segment = self._segment(place)
            names = [name for name, _ in orjson.loads(b"[%b]" % segment.spellings[:-1].tobytes())]
            if not (dropped := set(filter(is_dropped, set(names)))):
                continue
            is_kept = np.array([name not in dropped for name in names])[segment.cell_feature]
            fewer = segment._replace(
                row_starts=np.append(0, is_kept.cumsum())[segment.row_starts].astype(np.int32),
                cell_feature=segment.cell_feature[is_kept],
                cell_number=segment.cell_number[is_kept],
            )
            self._put(place, fewer._asdict())
            own = segment.numbers
            self._keep_only(place, needed(int(own[0]), int(own[-1]), len(own)))

    def snapshot(self) -> State:
        self._merge_open()
        self._settle()
        names = [self._kept[at].name for at in sorted(self._kept)]
        segments = dict(self._kept.values())
        last = self._kept.get(self._first_open)
        return State({"segments": names}, segments.pop(last.name) if last else {}, segments)

    @classmethod
    def resumed(cls, state: State, store: Store) -> "KeptRows":
        rows = cls(store)
        for name in state.facts["segments"]:
            part = state.settled.get(name)
            rows._append(state.arrays if part is None else store.settled(part))
        rows._first_closed = rows._first_open = rows._end - bool(state.arrays)
        return rows

    def _append(self, arrays: Arrays) -> None:
        if self._end == len(self._listings):
            self._listings = grown(self._listings, self._end + 1)
        self._put(self._end, arrays)
        self._end += 1

    def _put(self, place: int, arrays: Arrays) -> None:
        segment = Segment(**arrays)
        self._kept[place] = _Kept(segment.name, arrays)
        self._listings[place] = listing_of(segment)

    def _drop(self, place: int) -> None:
        del self._kept[place]
        self._listings["size"][place] = 0

    def _places_in_use(self, start: int, stop: int) -> list[int]:
        return [place for place in range(start, stop) if place in self._kept]

    def _segment(self, place: int) -> Segment:
        return Segment(**self._kept[place].arrays)

    def _settle(self) -> None:
        for place in self._places_in_use(self._first_closed, self._first_open):
            arrays = self._store.settled(self._kept[place].arrays)
            self._put(place, arrays)
        self._first_closed = self._first_open

    def _merge_open(self) -> None:
        places = self._places_in_use(self._first_open, self._end)
        if places and places != [self._first_open]:
            numbers = np.concatenate([self._segment(place).numbers for place in places])
            segment = merged(self._listings[: self._end], numbers)
            for place in places:
                self._drop(place)
            self._put(self._first_open, segment._asdict())
        self._end = self._first_open + bool(places)

    def _close_gaps(self) -> None:
        places = np.array(sorted(self._kept), np.int64)
        self._kept = dict(enumerate(map(self._kept.__getitem__, places.tolist())))
        self._listings, self._first, self._end = self._listings[places], 0, len(places)
        self._first_closed = self._first_open = int(places.searchsorted(self._first_open))
        self._next_to_sweep = int(places.searchsorted(self._next_to_sweep))

    def _sweep(self, needed: Needed) -> None:
        start = max(self._first, self._next_to_sweep)
        in_use = np.flatnonzero(self._listings["size"][start : self._first_open])
        places = (start + in_use[:_SEGMENTS_PER_SWEEP]).tolist()
        self._next_to_sweep = places[-1] if len(in_use) > len(places) else 0
        group: dict[int, Int64s] = {}
        group_size = 0
        for place in places:
            segment = self._segment(place)
            numbers = needed(int(segment.numbers[0]), int(segment.numbers[-1]), segment.rows)
            if len(numbers) == 0:
                self._drop(place)
                continue
            is_loose = segment.is_loose_with(numbers) or 4 * segment.size < _FULL_SIZE
            size = segment.size_of(numbers) if is_loose else _FULL_SIZE + 1
            if group_size + size > _FULL_SIZE:
                self._rewrite(group)
                group, group_size = {}, 0
            if is_loose:
                group[place], group_size = numbers, group_size + size
        self._rewrite(group)

    def _keep_only(self, place: int, numbers: Int64s) -> None:
        if not len(numbers):
            self._drop(place)
            return
        arrays = merged(self._listings[: self._end], numbers)._asdict()
        is_open = place >= self._first_open
        self._put(place, arrays if is_open else self._store.settled(arrays))

    def _rewrite(self, group: dict[int, Int64s]) -> None:
        """Neighbours become one segment, with only these of their rows."""
        if len(group) > 1 or any(self._segment(at).is_loose_with(group[at]) for at in group):
            segment = merged(self._listings[: self._end], np.concatenate(list(group.values())))
            arrays = self._store.settled(segment._asdict())
            for place in group:
                self._drop(place)
            # A row is looked for in the last place whose first number is not above its own.
            self._put(max(group), arrays)
            self._listings["first"][min(group) : max(group)] = segment.numbers[0]


def _spellings_of(block: RowBlock) -> tuple[Int32s, Bytes]:
    """The last two fields of a `Segment`."""
    spellings = list(map(orjson.dumps, zip(block.names, block.texts, strict=True)))
    starts = np.zeros(len(spellings) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, spellings), np.int32, len(spellings)) + 1, out=starts[1:])
    return starts, np.frombuffer(bytearray(b",").join([*spellings, b""]), np.uint8)
