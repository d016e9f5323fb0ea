"""Turning a round's questions and rows into blocks that fit a Kafka message."""

from collections.abc import Iterator

import numpy as np

from streams.arrays import Booleans, Floats, Int32s
from streams.compiled import kernel
from streams.events.rounds import RANKING, QuestionBlock, RowSlice
from streams.limits import MAX_BLOCK_BYTES
from streams.trees.stacked.model import Model, Rules
from streams.trees.stacked.rounds import Asked, columns_to_try
from streams.trees.stacked.window import CELL_BYTES, FIRST_ROW, Window, row_at

_ROW_BYTES = 12


class Sender:
    """The slices number rows from the oldest that the window had when the model was loaded."""

    def __init__(self, slices: int, first_row: int) -> None:
        self.questions_sent = self._blocks_sent = 0
        self._slices = slices
        self._origin = self.next_row = first_row

    @property
    def progress(self) -> list[int]:
        return [self.questions_sent, self._blocks_sent, self._origin, self.next_row]

    @progress.setter
    def progress(self, counts: list[int]) -> None:
        self.questions_sent, self._blocks_sent, self._origin, self.next_row = counts

    def send_round(
        self, model: Model, rules: Rules, window: Window, is_text: Booleans, asked: Asked
    ) -> Iterator[QuestionBlock | RowSlice]:
        """Send the questions of the round that has started, and the rows before it."""
        row = int(model.clock["round_start_row"][0])
        yield from self._question_blocks(model, rules, is_text, asked, row)
        while self.next_row < row:
            yield from self._row_slices(window, len(is_text), row)

    def _question_blocks(
        self, model: Model, rules: Rules, is_text: Booleans, asked: Asked, row: int
    ) -> Iterator[QuestionBlock]:
        clock, words = model.clock[0], asked.category_bits.shape[1]
        questions, row_ages, candidates = asked.questions, asked.row_ages, asked.candidates
        ring = is_text[:0] if clock["is_sparse"] else is_text
        text_columns = ring.nonzero()[0].astype(np.int32)
        room = MAX_BLOCK_BYTES - text_columns.nbytes
        bytes_per_answer = RANKING.itemsize + 8 * words
        while True:
            count, ages, listed = len(questions), len(row_ages), len(candidates)
            if count * bytes_per_answer + 2 * ages + 4 * listed > room:
                sizes = np.cumsum(
                    bytes_per_answer + 2 * questions["rows"] + 4 * questions["candidates"]
                )
                count = int(sizes.searchsorted(room))
                ages = int(questions["rows"][:count].sum())
                listed = int(questions["candidates"][:count].sum())
            yield QuestionBlock(
                self._blocks_sent,
                self.questions_sent,
                int(clock["digest"]),
                int(clock["oldest_row"]) - self._origin,
                row - self._origin,
                0 if rules.is_regression else int(clock["classes"]),
                len(ring),
                columns_to_try(len(ring)),
                words,
                text_columns,
                questions[:count],
                row_ages[:ages],
                candidates[:listed],
            )
            self._blocks_sent += 1
            self.questions_sent += count
            questions, row_ages, candidates = (
                questions[count:],
                row_ages[ages:],
                candidates[listed:],
            )
            if len(questions) == 0:
                return

    def _row_slices(self, window: Window, columns: int, end_row: int) -> Iterator[RowSlice]:
        rows, widest = end_row - self.next_row, -(-columns // self._slices)
        capacity = min(rows * widest, MAX_BLOCK_BYTES // CELL_BYTES)
        starts = np.empty((self._slices, rows + 1), np.int32)
        cell_column = np.empty((self._slices, capacity), np.int32)
        cell_value = np.empty((self._slices, capacity))
        rows = _deal(window, self.next_row, widest, starts, cell_column, cell_value)
        first = self.next_row - int(window.marks[FIRST_ROW])
        targets = window.rows["target"][first : first + rows].copy()
        for index in range(self._slices):
            cells = starts[index, rows]
            yield RowSlice(
                index,
                self.next_row - self._origin,
                targets,
                starts[index, : rows + 1],
                cell_column[index, :cells],
                cell_value[index, :cells],
            )
        self.next_row += rows


@kernel
def _deal(
    window: Window,
    first_row: int,
    widest: int,
    starts: Int32s,
    cell_column: Int32s,
    cell_value: Floats,
) -> int:
    """Deal rows' cells out to the slices until one is full. Returns how many rows fit."""
    slices, fullest = len(starts), 0
    for index in range(slices):
        starts[index, 0] = 0
    for count in range(starts.shape[1] - 1):
        row = row_at(window, first_row + count)
        most_cells = fullest + min(row.cells, widest)
        if (count + 1) * _ROW_BYTES + most_cells * CELL_BYTES > MAX_BLOCK_BYTES:
            return count
        for index in range(slices):
            filled = starts[index, count]
            if row.gaps == 0:
                # A cell's place is its column, so there is nothing to divide.
                for own, cell in enumerate(range(row.start + index, row.start + row.cells, slices)):
                    cell_column[index, np.uint64(filled)] = own
                    cell_value[index, np.uint64(filled)] = window.cell_value[np.uint64(cell)]
                    filled += 1
            starts[index, count + 1] = filled
        for cell in range(row.start, row.start + (row.cells if row.gaps else 0)):
            own, index = divmod(window.cell_column[cell], slices)
            filled = starts[index, count + 1]
            cell_column[index, filled], cell_value[index, filled] = own, window.cell_value[cell]
            starts[index, count + 1] = filled + 1
        for index in range(slices):
            fullest = max(fullest, starts[index, count + 1])
    return int(starts.shape[1] - 1)
