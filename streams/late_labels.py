"""Joining labels to the predictions made for the same features, where rows have no ids."""

import zlib

import numpy as np

from streams.arrays import Floats, Int32s, Int64s, UInt64s
from streams.compiled import kernel
from streams.events.rows import NO_SLOT, RowBlock
from streams.trees.draws import mix
from streams.trees.learner import Arrays

REMEMBERED_ROWS = 16_384

_NOT_PREDICTED = -1


class LateLabels:
    def __init__(self, arrays: Arrays) -> None:
        fingerprints, numbers = arrays.get(
            "late_labels.waiting", np.zeros((2, 0), np.int64)
        ).tolist()
        self._waiting: dict[int, int] = dict(zip(fingerprints, numbers, strict=True))
        self._predicted = int(arrays.get("late_labels.predicted", np.zeros(1))[0])

    def snapshot(self) -> Arrays:
        waiting = np.array([list(self._waiting), list(self._waiting.values())], np.int64)
        return {
            "late_labels.waiting": waiting,
            "late_labels.predicted": np.array([self._predicted]),
        }

    def scheduled(self, block: RowBlock, learned_rows: int) -> RowBlock:
        """The block's first `learned_rows` are to be learned, and the rest predicted.

        Labels that come together are put in the order of their predictions. So a burst that is
        sorted by class teaches the same as one that is not.
        """
        fingerprints = _fingerprints(block)
        oldest = self._predicted - REMEMBERED_ROWS
        matches = [self._waiting.pop(each, _NOT_PREDICTED) for each in fingerprints[:learned_rows]]
        new_numbers = range(self._predicted, self._predicted + block.rows - learned_rows)
        self._remember(fingerprints[learned_rows:], new_numbers)

        numbers = np.array([*matches, *new_numbers])
        has_slot = numbers >= max(0, oldest)
        block = block._replace(
            learn_only=np.arange(block.rows) < learned_rows,
            slots=np.where(has_slot, numbers % REMEMBERED_ROWS, NO_SLOT).astype(np.int32),
        )
        if learned_rows < 2:
            return block
        order, places = np.arange(block.rows), np.flatnonzero(has_slot[:learned_rows])
        order[places] = places[numbers[places].argsort()]
        return block.take(order)

    def _remember(self, fingerprints: list[int], numbers: range) -> None:
        self._waiting.update(zip(fingerprints, numbers, strict=True))
        self._predicted = numbers.stop
        if len(self._waiting) > 2 * REMEMBERED_ROWS:
            oldest = self._predicted - REMEMBERED_ROWS
            self._waiting = {key: at for key, at in self._waiting.items() if at >= oldest}


def _fingerprints(block: RowBlock) -> list[int]:
    codes = [
        zlib.crc32(f"{name}\0{text}".encode())
        for name, text in zip(block.names, block.texts, strict=True)
    ]
    sums = np.zeros(block.rows, np.uint64)
    _sum_cells(
        np.array(codes, np.int64), block.row_starts, block.cell_feature, block.cell_number, sums
    )
    return list(sums.view(np.int64).tolist())


@kernel
def _sum_cells(
    codes: Int64s, row_starts: Int64s, cell_feature: Int32s, cell_number: Floats, sums: UInt64s
) -> None:
    for row in range(len(sums)):
        for cell in range(row_starts[row], row_starts[row + 1]):
            bits = np.float64(cell_number[cell]).view(np.uint64)
            sums[row] += mix(mix(np.uint64(0), codes[cell_feature[cell]]), bits)
