"""Taking columns out of a block, and finding the rows that have some value."""

from collections.abc import Callable
from itertools import compress
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans
from streams.events.rows import RowBlock

IsDropped = Callable[[str], object]  # of a column's name


class Cell(NamedTuple):
    """A value of a column, as a block has it."""

    name: str
    text: str | None
    number: float = 0.0  # if it has no text


def without_columns(block: RowBlock, is_dropped: IsDropped) -> RowBlock:
    dropped = set(filter(is_dropped, set(block.names)))
    if not dropped:
        return block
    stays: Booleans = np.array([name not in dropped for name in block.names])
    is_kept = stays[block.cell_feature]
    return block._replace(
        names=list(compress(block.names, stays)),
        texts=list(compress(block.texts, stays)),
        row_starts=np.append(0, is_kept.cumsum())[block.row_starts],
        cell_feature=(stays.cumsum(dtype=np.int32) - 1)[block.cell_feature[is_kept]],
        cell_number=block.cell_number[is_kept],
    )


def cells_of(block: RowBlock) -> set[Cell]:
    pairs = zip(block.cell_feature.tolist(), block.cell_number.tolist(), strict=True)
    return {Cell(block.names[at], block.texts[at], number) for at, number in pairs}
