"""Columns as bytes. Bin 0 means missing, and each other bin has a level.

A number belongs to the nearest level. A category is a level itself, or else counts as missing.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Floats, Int32s, Record, Records
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import either

MOST_COLUMNS = BINS = 256
NOT_BINNED = -1
BINNED = np.dtype([("column", "i4"), ("levels", "i4"), ("is_text", "i4")])


class Bins(NamedTuple):
    columns: Records  # `column` is the model's, and a place here is the boosted trees'
    levels: Floats  # by place, ascending and filled up with infinity
    place_of_column: Int32s  # or NOT_BINNED. The model's last columns may be left out.

    @classmethod
    def of(cls, columns: Records, levels: Floats) -> "Bins":
        places = np.full(columns["column"].max(initial=-1) + 1, NOT_BINNED, np.int32)
        places[columns["column"]] = np.arange(len(columns))
        return cls(columns, levels, places)

    @classmethod
    def empty(cls) -> "Bins":
        return cls.of(np.zeros(0, BINNED), np.zeros((0, BINS)))


@inlined
def binned_place(bins: Bins, column: int) -> int:
    return int(bins.place_of_column[column]) if column < len(bins.place_of_column) else NOT_BINNED


@inlined
def _searched(levels: Floats, value: float, at: int, steps: tuple[int, int, int, int]) -> int:
    at = either(levels[np.uint64(at + steps[0])] <= value, at + steps[0], at)
    at = either(levels[np.uint64(at + steps[1])] <= value, at + steps[1], at)
    at = either(levels[np.uint64(at + steps[2])] <= value, at + steps[2], at)
    return int(either(levels[np.uint64(at + steps[3])] <= value, at + steps[3], at))


@inlined
def bin_of(bins: Bins, place: int, value: float) -> int:
    column, levels = bins.columns[np.uint64(place)], bins.levels[np.uint64(place)]
    # The levels end in infinities, so a binary search can take fixed steps.
    at = _searched(levels, value, 0, (127, 64, 32, 16)) if column.levels > 16 else 0
    at = _searched(levels, value, at, (8, 4, 2, 1))
    below, above = levels[np.uint64(at)], levels[np.uint64(at + 1)]
    if column.is_text:
        return int(either(value == below, at + 1, 0))
    return int(either(math.isnan(value), 0, at + 1 + (value - below > above - value)))


@inlined
def bin_in(bins: Bins, place: int, row: Record, cell_value: Floats) -> int:
    """Of a row as the window has it, or 0 if it lists its columns."""
    column = bins.columns[np.uint64(place)].column
    if column >= row.cells or row.is_listed:
        return 0
    return bin_of(bins, place, cell_value[np.uint64(row.start + column)])


@inlined
def bin_row(bins: Bins, row: Record, cells: tuple[Int32s, Floats], binned: Bytes) -> None:
    """`row` and `cells` are laid out as in the window."""
    cell_column, cell_value = cells
    for place in range(len(bins.columns)):
        binned[place] = bin_in(bins, place, row, cell_value)
    for cell in range(row.cells if row.is_listed else 0):
        place = binned_place(bins, cell_column[np.uint64(row.list_start + cell)])
        if place != NOT_BINNED:
            binned[place] = bin_of(bins, place, cell_value[np.uint64(row.start + cell)])


@kernel
def choose_levels(
    values: Floats, most: int, columns: Records, levels: Floats, runs: Int32s
) -> None:
    """From each column's sorted values, with NaN last. One that cannot split rows gets none."""
    for place in range(len(columns)):
        own, distinct, present = values[place], 0, 0
        while present < len(own) and not math.isnan(own[present]):
            if distinct == 0 or own[present] != own[distinct - 1]:
                own[distinct], runs[distinct], distinct = own[present], 0, distinct + 1
            runs[distinct - 1] += 1
            present += 1
        count = 0
        if columns[place].is_text:
            count = _commonest(own, runs[:distinct], levels[place])
        elif distinct:
            count = _quantiles(own, runs[:distinct], most, levels[place])
        columns[place].levels = count if distinct + (present < len(own)) > 1 else 0


@inlined
def _commonest(values: Floats, runs: Int32s, levels: Floats) -> int:
    least, count = 0, BINS
    while count >= BINS:
        least, count = least + 1, 0
        for run in runs:
            count += run >= least
    count = 0
    for at in range(len(runs)):
        if runs[at] >= least:
            levels[count], count = values[at], count + 1
    return count


@inlined
def _quantiles(values: Floats, runs: Int32s, most: int, levels: Floats) -> int:
    """A value that has more than a bin's share of the rows takes one level, and not many."""
    share, whole, count = math.inf if len(runs) > most else 1.0, 0.0, 0
    for _ in range(6):
        if len(runs) > most and whole:
            share = max(whole / most, 1.0)
        whole = 0.0
        for run in runs:
            whole += min(run, share)
    step, passed = whole / min(most, len(runs)), 0.0
    for at in range(len(runs)):
        passed += min(runs[at], share)
        if passed > (count + 0.5) * step:
            levels[count], count = values[at], count + 1
    return count
