"""Segments of rows' features, and gathering rows from any number of them in one call."""

from typing import Any, NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Floats, Int32s, Int64s, Record, Records, UInt16s, UInt64s
from streams.kernels.addresses import array_at
from streams.kernels.compiled import inlined, kernel
from streams.kernels.hashing import hash_of

_FILLED = np.dtype([("features", "i8")])


class Segment(NamedTuple):
    numbers: Int64s  # ascending
    row_starts: Int32s
    cell_feature: UInt16s
    cell_number: Floats
    spelling_starts: Int32s
    spellings: Bytes  # for each feature, its name and text as a JSON list, and a comma

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def size(self) -> int:
        return self.rows + len(self.cell_number) + len(self.spellings) // 32

    @property
    def name(self) -> str:
        """Only a purge, after which all is stored anew, changes a segment under its name."""
        return f"{self.numbers[0]}-{self.numbers[-1]}-{self.rows}"

    def is_loose_with(self, numbers: Int64s) -> bool:
        return 2 * len(numbers) <= self.rows

    def size_of(self, numbers: Int64s) -> int:
        """About that of a segment with these rows alone, and no less than its features."""
        cells = int(np.diff(self.row_starts)[self.numbers.searchsorted(numbers)].sum())
        return len(numbers) + cells + len(self.spellings) * len(numbers) // self.rows // 32


# A segment as kernels find it. Labels in any order touch thousands, too many to pass one by one.
LISTING = np.dtype(
    [(name, "i8") for name in ("first", "last", "size")]
    + [("addresses", "i8", len(Segment._fields)), ("lengths", "i8", len(Segment._fields))]
)


class Gathered(NamedTuple):
    places: Int64s  # by row: of its segment's listing
    row_starts: Int64s
    cell_feature: Int32s
    cell_number: Floats
    spelling_starts: Int64s
    spellings: Bytes
    filled: Records
    hashes: UInt64s  # these two are a hash table of the features so far
    features: Int32s


def listing_of(segment: Segment) -> tuple[Any, ...]:
    """It is valid for as long as the segment's arrays are kept."""
    addresses, lengths = [each.ctypes.data for each in segment], [each.size for each in segment]
    return segment.numbers[0], segment.numbers[-1], segment.size, addresses, lengths


def gathered(listings: Records, numbers: Int64s) -> Gathered:
    """The rows with these ascending numbers, which must all be there."""
    places, rows = np.empty((2, len(numbers)), np.int64)
    cells, features, letters = _locate(listings, numbers, places, rows)
    if cells < 0:
        raise AssertionError("The features of a waiting row are gone.")
    features = min(features, cells)
    out = Gathered(
        places,
        np.zeros(len(numbers) + 1, np.int64),
        np.empty(cells, np.int32),
        np.empty(cells),
        np.zeros(features + 1, np.int64),
        np.empty(letters, np.uint8),
        np.zeros(1, _FILLED),
        np.zeros(2 << features.bit_length(), np.uint64),
        np.empty(2 << features.bit_length(), np.int32),
    )
    _copy_rows(listings, rows, out)
    spelling_starts = out.spelling_starts[: out.filled["features"][0] + 1]
    return out._replace(
        spelling_starts=spelling_starts, spellings=out.spellings[: spelling_starts[-1]]
    )


def merged(listings: Records, numbers: Int64s) -> Segment:
    rows = gathered(listings, numbers)
    return Segment(
        numbers,
        rows.row_starts.astype(np.int32),
        rows.cell_feature.astype(np.uint16),
        rows.cell_number,
        rows.spelling_starts.astype(np.int32),
        rows.spellings.copy(),
    )


@inlined
def _segment_of(listing: Record) -> Segment:
    at, lengths = listing.addresses, listing.lengths
    return Segment(
        array_at(at[0], lengths[0], np.int64),
        array_at(at[1], lengths[1], np.int32),
        array_at(at[2], lengths[2], np.uint16),
        array_at(at[3], lengths[3], np.float64),
        array_at(at[4], lengths[4], np.int32),
        array_at(at[5], lengths[5], np.uint8),
    )


@kernel
def _locate(
    listings: Records, numbers: Int64s, places: Int64s, rows: Int64s
) -> tuple[int, int, int]:
    """Returns their cells, or -1 if one is missing, and bounds on their features and letters."""
    place = row = cells = features = letters = 0
    for at in range(len(numbers)):
        number, high = numbers[at], len(listings) - 1
        if is_new := at == 0 or number > listings[place].last:
            row = 0
            while place < high:
                middle = (place + high + 1) >> 1
                is_past = listings[middle].first > number
                place, high = (place, middle - 1) if is_past else (middle, high)
        if place >= len(listings) or listings[place].size == 0:
            return -1, 0, 0
        segment = _segment_of(listings[place])
        high = len(segment.numbers) - 1
        while row < high and segment.numbers[row] < number:
            middle = (row + high + 1) >> 1
            row, high = (middle, high) if segment.numbers[middle] <= number else (row, middle - 1)
        if segment.numbers[row] != number:
            return -1, 0, 0
        places[at], rows[at] = place, row
        cells += segment.row_starts[row + 1] - segment.row_starts[row]
        features += is_new * len(segment.spelling_starts)
        for cell in range(segment.row_starts[row], segment.row_starts[row + 1]):
            feature = segment.cell_feature[cell]
            letters += segment.spelling_starts[feature + 1] - segment.spelling_starts[feature]
    return cells, features, letters


@kernel
def _copy_rows(listings: Records, rows: Int64s, out: Gathered) -> None:
    cell = before = 0
    for at in range(len(rows)):
        segment, row = _segment_of(listings[out.places[at]]), rows[at]
        start, end = segment.row_starts[row], segment.row_starts[row + 1]
        # A cell mostly has the feature of the one in its place in the row before.
        follows = at > 0 and out.places[at - 1] == out.places[at]
        above, count = start - before, (cell - out.row_starts[at - 1] if follows else 0)
        before = start
        for source in range(start, end):
            feature = segment.cell_feature[source]
            if source - start < count and segment.cell_feature[source - above] == feature:
                out.cell_feature[cell] = out.cell_feature[cell - count]
            else:
                out.cell_feature[cell] = _feature_in(out, segment, feature)
            out.cell_number[cell] = segment.cell_number[source]
            cell += 1
        out.row_starts[at + 1] = cell


@inlined
def _feature_in(out: Gathered, segment: Segment, feature: int) -> int:
    start, end = segment.spelling_starts[feature], segment.spelling_starts[feature + 1]
    code, mask = hash_of(segment.spellings, start, end), np.uint64(len(out.hashes) - 1)
    place = code & mask
    while out.hashes[place] != code:
        if out.hashes[place]:
            place = (place + np.uint64(1)) & mask
            continue
        filled = out.filled[0]
        out.hashes[place], out.features[place] = code, filled.features
        shift = out.spelling_starts[filled.features] - start
        for at in range(start, end):
            out.spellings[at + shift] = segment.spellings[at]
        filled.features += 1
        out.spelling_starts[filled.features] = end + shift
    return int(out.features[place])
