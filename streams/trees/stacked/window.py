"""The newest learned rows. The aggregator keeps all their columns, and each slice its own.

A leaf's statistics are its rows in the window, so children inherit them, and a new tree has
thousands of rows to grow from at once.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streams.arrays import Floats, Int32s, Int64s, Record, Records, UInt16s
from streams.compiled import inlined

# Twice this, the window and a round after it, must fit the 16 bits of a link or an age.
MAX_ROWS = 16_384

ROW = np.dtype(
    [
        ("start", "i8"),
        ("target", "f8"),
        ("weight", "f4"),
        ("error", "f4"),  # of the prediction that was sent for it, from 0 to 1
        ("cells", "i4"),
        ("gaps", "i4"),  # the columns that it lacks, below the last that it has
    ]
)
CELL_BYTES = 12
FIRST_ROW, END_ROW, END_CELL = range(3)

_GROWTH = 4
_Move = Callable[[Records, slice], Records]


class Window(NamedTuple):
    marks: Int64s  # the numbers of its first row and of the next, and the cells in use
    rows: Records
    links: UInt16s  # by member and row: how far back its leaf's previous row is, or 0
    cell_column: Int32s  # ascending within a row
    cell_value: Floats  # a number, or a category's place in its column

    @classmethod
    def empty(cls, members: int) -> "Window":
        return cls(
            np.zeros(3, np.int64),
            np.zeros(0, ROW),
            np.zeros((members, 0), np.uint16),
            np.zeros(0, np.int32),
            np.zeros(0),
        )

    def with_room(self, oldest_row: int, rows: int, cells: int) -> "Window":
        """Make room for so many more rows and cells. Those before `oldest_row` may go."""
        first_row, end_row, end_cell = self.marks.tolist()
        fits = end_row - first_row + rows <= len(self.rows) and end_cell + cells <= len(
            self.cell_value
        )
        if fits and (oldest_row == first_row or 3 * self._start_of(oldest_row) <= end_cell):
            return self
        return self._from_row(oldest_row, partial(_with_room, rows), partial(_with_room, cells))

    def trimmed(self, oldest_row: int) -> "Window":
        """A copy with no spare room."""
        return self._from_row(oldest_row, _copied, _copied)

    def _start_of(self, row: int) -> int:
        first_row, end_row, end_cell = self.marks.tolist()
        return int(self.rows["start"][row - first_row] if row < end_row else end_cell)

    def _from_row(self, oldest_row: int, move_rows: _Move, move_cells: _Move) -> "Window":
        first_row, end_row, end_cell = self.marks.tolist()
        rows = slice(oldest_row - first_row, end_row - first_row)
        cells = slice(self._start_of(oldest_row), end_cell)
        window = Window(
            np.array([oldest_row, end_row, end_cell - cells.start], np.int64),
            move_rows(self.rows, rows),
            move_rows(self.links, rows),
            move_cells(self.cell_column, cells),
            move_cells(self.cell_value, cells),
        )
        window.rows["start"][: end_row - oldest_row] -= cells.start
        return window


def _copied(array: Records, kept: slice) -> Records:
    return array[..., kept].copy()


def _with_room(more: int, array: Records, kept: slice) -> Records:
    """Spare room costs nothing until it is written to, and fresh memory is slow to write to."""
    count = kept.stop - kept.start
    fits = 3 * count // 2 + more <= array.shape[-1] <= 2 * _GROWTH * (count + more)
    target = array if fits else np.empty((*array.shape[:-1], _GROWTH * (count + more)), array.dtype)
    if not fits or kept.start:
        target[..., :count] = array[..., kept]
    return target


@inlined
def row_at(window: Window, row: int) -> Record:
    return window.rows[np.uint64(row - window.marks[FIRST_ROW])]


@inlined
def close_row(window: Window, cells: int, target: float) -> Record:
    """Add the row whose cells have been written after the last."""
    row = row_at(window, window.marks[END_ROW])
    row.start = window.marks[END_CELL]
    row.cells = cells
    row.gaps = window.cell_column[row.start + cells - 1] + 1 - cells if cells else 0
    row.target = target
    window.marks[END_ROW] += 1
    window.marks[END_CELL] += cells
    return row


@inlined
def value_in(window: Window, row: Record, column: int) -> float:
    """NaN if the row lacks the column. In a row with no gaps there is one place to look."""
    low, high = max(0, column - row.gaps), min(column, row.cells - 1)
    if row.gaps == 0:
        return window.cell_value[np.uint64(row.start + column)] if high == column else math.nan
    if low > high:
        return math.nan
    # With no branch on what it finds, the CPU can search several rows at once.
    cell, span = row.start + low, high - low + 1
    while span > 1:
        half = span >> 1
        cell += half & ((window.cell_column[np.uint64(cell + half)] - column - 1) >> 63)
        span -= half
    is_there = window.cell_column[np.uint64(cell)] == column
    return float(window.cell_value[np.uint64(cell)]) if is_there else math.nan
