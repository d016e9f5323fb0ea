"""Which columns are watched, and counting their cells.

A column gets a place once it is in about one of a hundred rows, and loses it when it has become
rare. So a stream with a million sparse columns has room for the common ones.
"""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Floats, Int32s, Int64s, Records, UInt64s
from streams.events.same_features import rows_alike
from streams.kernels.compiled import inlined, kernel
from streams.kernels.draws import mix
from streams.metrics.input_drift.tallies import add_category, add_number, add_numbers

MOST_COLUMNS = 2_048
WINDOW_ROWS = 500
UNLABELLED, LABELLED, EXAMPLE, NO_FEATURES = range(4)  # An example is labelled, but no instance.

_CELLS_TO_BE_WATCHED = 5  # in one window
_CANDIDATES, _COUNT_BITS = 1 << 14, 4
_INDEX_SIZE = 4 * MOST_COLUMNS
_FEWEST_IN_RUN, _MOST_IN_RUN = 4, 128  # rows. So many lines of a column stay in the cache.

COUNTS = np.dtype(
    [(name, "i8") for name in ("instances", "rows", "admitted", "windows")]
    + [(name, "i8") for name in ("first_free", "end", "crowded_until")]
)


class Cells(NamedTuple):
    """Of a block."""

    roles: Bytes  # by row
    row_starts: Int64s
    cell_feature: Int32s
    cell_number: Floats
    name_hashes: UInt64s
    text_hashes: UInt64s  # 0 for a number


class ColumnTable(NamedTuple):
    counts: Records  # one record. Its rows are those since the last comparison of `present`.
    keys: UInt64s  # by column: its name's hash, or 0 for a free place
    lookup: Int32s  # an index by open addressing, to one more than a column
    # Each is part of a hash and a count, for Boyer and Moore's majority vote among some names.
    candidates: Int32s
    rows_of_kind: Int32s  # unlabelled and labelled
    present: Int32s  # in how many of those rows, by column
    admitted: Int32s  # pairs of a column and the block's feature that has its name

    @classmethod
    def empty(cls) -> "ColumnTable":
        sizes = _INDEX_SIZE, _CANDIDATES, 2, (2, MOST_COLUMNS), (MOST_COLUMNS, 2)
        keys = np.zeros(MOST_COLUMNS, np.uint64)
        return cls(np.zeros(1, COUNTS), keys, *(np.zeros(size, np.int32) for size in sizes))


@kernel
def count_cells(table: ColumnTable, tallies: Records, cells: Cells, first_row: int) -> int:
    """Up to the end of a window of instances, or of all rows. Returns the next row."""
    counts, end = table.counts[0], first_row
    while end < len(cells.roles):
        row, role, end = end, cells.roles[end], end + 1
        if role == NO_FEATURES:
            continue
        is_instance, present = role != EXAMPLE, table.present[min(role, LABELLED)]
        is_plain = is_instance  # It has only numbers, of columns that are watched.
        for cell in range(cells.row_starts[row], cells.row_starts[row + 1]):
            feature, seen = np.uint32(cells.cell_feature[np.uint64(cell)]), 1
            key = cells.name_hashes[feature]
            found = table.lookup[_place_of(table, key)] - 1
            if found < 0:
                found, seen = _admit(table, key, int(feature)), _CELLS_TO_BE_WATCHED
                if found < 0:
                    is_plain = False
                    continue
            present[np.uint32(found)] += seen
            if is_instance:
                tally = tallies[np.uint32(found)]
                tally.present += seen
                if cells.text_hashes[feature]:
                    add_category(tally, cells.text_hashes[feature])
                    is_plain = False
                else:
                    add_number(tally, cells.cell_number[np.uint64(cell)])
        if is_plain:
            room = min(WINDOW_ROWS - max(counts.rows, counts.instances), _MOST_IN_RUN)
            end += _count_run(table, tallies, cells, row, min(row + room, len(cells.roles)))
        counts.rows += end - row
        counts.instances += is_instance * (end - row)
        table.rows_of_kind[min(role, LABELLED)] += end - row
        if WINDOW_ROWS in (counts.rows, counts.instances):
            break
    return end


@inlined
def _count_run(table: ColumnTable, tallies: Records, cells: Cells, row: int, end: int) -> int:
    """The rows that are like this one and follow it, column by column. Returns how many."""
    role, starts, rows = cells.roles[row], cells.row_starts, 0
    while row + rows + 1 < end and cells.roles[row + rows + 1] == role:
        if rows_alike(starts, cells.cell_feature, row + rows, row + rows + 2) < 2:
            break
        rows += 1
    if rows < _FEWEST_IN_RUN:
        return 0
    width = starts[row + 1] - starts[row]
    for cell in range(starts[row], starts[row + 1]):
        key = cells.name_hashes[cells.cell_feature[cell]]
        found = table.lookup[_place_of(table, key)] - 1
        table.present[role, found] += rows
        tallies[found].present += rows
        add_numbers(tallies[found], cells.cell_number[cell + width :], width, rows)
    return rows


@kernel
def index_again(table: ColumnTable) -> None:
    """After keys have been taken out or loaded."""
    for place in range(_INDEX_SIZE):
        table.lookup[place] = 0
    for at in range(MOST_COLUMNS):
        if table.keys[at]:
            table.lookup[_place_of(table, table.keys[at])] = at + 1
    table.counts[0].first_free = 0


@inlined
def _place_of(table: ColumnTable, key: np.uint64) -> np.uint64:
    """In the index: the key's own, or else the empty one that it would get."""
    place = key & np.uint64(_INDEX_SIZE - 1)
    while table.lookup[place] and table.keys[np.uint32(table.lookup[place] - 1)] != key:
        place = (place + np.uint64(1)) & np.uint64(_INDEX_SIZE - 1)
    return place


@inlined
def _admit(table: ColumnTable, key: np.uint64, feature: int) -> int:
    """Count a cell of a column that is not watched. Returns its place if it now is, or else -1."""
    counts = table.counts[0]
    # Another hash in each window starts the counts again, and parts two names that have met.
    bits = np.int64(mix(key, counts.windows) >> np.uint64(1))
    slot, own = bits % _CANDIDATES, bits >> 36 << _COUNT_BITS
    votes = table.candidates[slot] % (1 << _COUNT_BITS)
    if not votes or table.candidates[slot] - votes == own:
        table.candidates[slot] = own + votes + 1
    else:
        table.candidates[slot] -= 1
    if table.candidates[slot] != own + _CELLS_TO_BE_WATCHED:
        return -1
    table.candidates[slot] = 0
    while counts.first_free < MOST_COLUMNS and table.keys[counts.first_free]:
        counts.first_free += 1
    at = int(counts.first_free)
    if at == MOST_COLUMNS:
        counts.crowded_until = counts.windows + 3
        return -1
    table.keys[at], counts.end = key, max(counts.end, at + 1)
    table.lookup[_place_of(table, key)] = at + 1
    table.admitted[counts.admitted, 0], table.admitted[counts.admitted, 1] = at, feature
    counts.admitted += 1
    return at
