"""From a block's cells to the dense tables that history works on."""

from collections.abc import Collection
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s, UInt64s
from streams.events.editing import Cell
from streams.events.rows import RowBlock
from streams.kernels.compiled import inlined, kernel
from streams.kernels.draws import mix
from streams.kernels.hashing import hashes_of_texts
from streams.store.table import KEY_BITS

NO_KEY = 0.0

_UNWANTED = -1


class Columns(NamedTuple):
    """By row and column."""

    keys: Floats  # a hash of the text, or else of the number, or NO_KEY
    numbers: Floats  # NaN where there is a text, or nothing


def columns_of(block: RowBlock, places: dict[str, int]) -> Columns:
    column = np.fromiter(map(places.get, block.names, repeat(_UNWANTED)), np.int32)
    hashes, shape = hashes_of_texts(block.texts), (block.rows, len(places))
    columns = Columns(np.zeros(shape), np.full(shape, np.nan))
    _spread(block.row_starts, block.cell_feature, block.cell_number, column, hashes, columns)
    return columns


def keys_of_cells(cells: Collection[Cell]) -> dict[str, Floats]:
    """By column."""
    names, texts, numbers = map(list, zip(*cells, strict=True)) if cells else ([], [], [])
    starts, own = np.arange(len(names) + 1), np.arange(len(names), dtype=np.int32)
    columns = Columns(np.zeros((len(names), 1)), np.zeros((len(names), 1)))
    _spread(starts, own, np.array(numbers, np.float64), 0 * own, hashes_of_texts(texts), columns)
    return {name: columns.keys[np.array(names) == name, 0] for name in set(names)}


@kernel
def join_keys(keys: Floats, second: float) -> None:
    for at in range(len(keys)):
        keys[at] = joint_key(keys[at], second)


@kernel
def _spread(
    row_starts: Int64s,
    cell_feature: Int32s,
    cell_number: Floats,
    column_of: Int32s,
    hashes: UInt64s,
    columns: Columns,
) -> None:
    keys, numbers = columns
    for row in range(len(row_starts) - 1):
        for cell in range(row_starts[row], row_starts[row + 1]):
            column, bits = column_of[cell_feature[cell]], hashes[cell_feature[cell]]
            # A long code has two cells, and its text counts.
            if column != _UNWANTED and (bits or keys[row, column] == NO_KEY):
                numbers[row, column] = np.nan if bits else cell_number[cell]
                keys[row, column] = _key_of(bits or np.float64(cell_number[cell]).view(np.uint64))


@inlined
def _key_of(bits: np.uint64) -> float:
    """Two hashes in one, so that the steps cannot be undone to spell out a short id."""
    return float(np.int64((mix(bits, 1) ^ mix(bits, 2)) >> np.uint64(64 - KEY_BITS)) + 1)


@inlined
def joint_key(first: float, second: float) -> float:
    if first == NO_KEY or second == NO_KEY:
        return NO_KEY
    return _key_of(mix(mix(np.uint64(0), int(first)), int(second)))
