"""Adding the selected features to the cells of a block."""

from functools import cache
from itertools import repeat

import numpy as np

from streams.base.arrays import Booleans, Float32s, Floats, Int32s, Int64s, UInt16s
from streams.events.rows import RowBlock
from streams.history.entities import pairs_of
from streams.history.features import Form
from streams.history.packing import unpack, unpacked
from streams.kernels.compiled import kernel

_NO_CELL = -1


class Selected:
    def __init__(self, names: list[str], candidates: dict[str, tuple[Form, int, int]]) -> None:
        """Names that are candidates no more are left out."""
        self.names = [name for name in dict.fromkeys(names) if name in candidates]
        forms = np.array([candidates[name][0] for name in self.names], np.str_)
        self._places = pairs_of([candidates[name][1:] for name in self.names])
        self._is_size, self._is_class = forms == "size", forms == "class"
        self._of_classes = np.flatnonzero(self._is_class).tolist()

    def added_to(self, block: RowBlock, table: UInt16s, classes: list[str]) -> RowBlock:
        if not self.names:
            return block
        names, texts = [*block.names, *self.names], [*block.texts, *repeat(None, len(self.names))]
        numbers = np.fmax(unpacked(table, self._places[self._is_class]), 0)  # NaN becomes 0.
        categories = np.fmin(numbers, len(classes)).astype(np.int32)
        for own, at in zip(categories, self._of_classes, strict=True):
            [used] = np.bincount(own)[1:].nonzero()
            features = np.full(1 + len(classes), _NO_CELL, np.int32)
            features[1 + used] = len(texts) + np.arange(len(used))
            own[:] = features[own]
            names += [self.names[at]] * len(used)
            texts += map(classes.__getitem__, used.tolist())
        # A row has one cell for a name, so a column of the user's that has such a name gives way.
        is_taken = np.zeros(len(block.names), np.bool_)
        if taken := set(self.names).intersection(block.names):
            is_taken[:] = [name in taken for name in block.names]
        most = len(block.cell_feature) + block.rows * len(self.names)
        cells = np.zeros(block.rows + 1, np.int64), np.empty(most, np.int32), np.empty(most)
        given = block.row_starts, block.cell_feature, block.cell_number, is_taken
        forms = self._places, self._is_size, self._is_class
        end = _append(given, table, forms, categories, _logarithms(), cells)
        return block._replace(
            names=names,
            texts=texts,
            row_starts=cells[0],
            cell_feature=cells[1][:end],
            cell_number=cells[2][:end],
        )


@cache
def _logarithms() -> Float32s:
    """By the 16 bits of a size: that of one more. They are rounded, so that machines agree."""
    with np.errstate(invalid="ignore"):
        sizes = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
        exact = np.log10(1.0 + np.maximum(sizes, 0.0), dtype=np.float64)
    return np.round(exact, 5).astype(np.float32)


@kernel
def _append(
    given: tuple[Int64s, Int32s, Floats, Booleans],
    table: UInt16s,
    forms: tuple[Int32s, Booleans, Booleans],
    categories: Int32s,
    logarithms: Float32s,
    cells: tuple[Int64s, Int32s, Floats],
) -> int:
    own_starts, own_features, own_numbers, is_taken = given
    (places, is_size, is_class), (row_starts, features, numbers), end = forms, cells, 0
    for row in range(len(table)):
        for cell in range(own_starts[row], own_starts[row + 1]):
            features[end], numbers[end] = own_features[cell], own_numbers[cell]
            end += not is_taken[own_features[cell]]
        category = 0
        for at in range(len(places)):
            if is_class[at]:
                features[end], numbers[end] = categories[category, row], 0.0
                end += bool(categories[category, row] != _NO_CELL)
                category += 1
                continue
            value = unpack(table[row], places, at)
            value = logarithms[table[row, places[at, 0]]] if is_size[at] else value
            features[end], numbers[end] = len(is_taken) + at, value
            end += bool(abs(value) < np.inf)
        row_starts[row + 1] = end
    return end
