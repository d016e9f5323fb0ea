"""Sparing work where blocks or rows have the same features, as in a table of numbers."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from streams.base.arrays import Int32s, Int64s
from streams.events.rows import RowBlock
from streams.kernels.compiled import inlined

Result = TypeVar("Result")


class ForSameFeatures(Generic[Result]):
    """Keeps what follows from a block's table of features, for as long as blocks have that table.

    A message holds only dozens of wide rows, so its table can cost more than its cells.
    """

    def __init__(self) -> None:
        self._last: tuple[list[str], list[str | None], Result] | None = None

    def get(self, block: RowBlock, work_out: Callable[[RowBlock], Result]) -> Result:
        """The result may be given again, so it must not be changed."""
        if not (self._last and self._last[1] == block.texts and self._last[0] == block.names):
            self._last = list(block.names), list(block.texts), work_out(block)
        return self._last[2]

    def forget(self) -> None:
        self._last = None


@inlined
def are_equal(cells: Int32s, others: Int32s) -> bool:
    differences = np.int32(len(cells) != len(others))
    for cell in range(0 if differences else len(cells)):
        differences |= cells[np.uint64(cell)] ^ others[np.uint64(cell)]
    return not differences


@inlined
def rows_alike(row_starts: Int64s, cell_feature: Int32s, first: int, end: int) -> int:
    """How many of these rows, from the first on, have its features in its order."""
    own = cell_feature[row_starts[first] : row_starts[first + 1]]
    for row in range(first + 1, end):
        if not are_equal(cell_feature[row_starts[row] : row_starts[row + 1]], own):
            return row - first
    return end - first
