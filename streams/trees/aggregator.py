"""The model aggregator: it owns every member's tree, predicts, and decides splits."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from streams.errors import BrokenLogError
from streams.events.predictions import PredictionBlock
from streams.events.public import DeadLetter, Id
from streams.events.rows import RejectedRecord, RowBlock
from streams.events.splits import AnswerBlock, ControlBlock, SliceBlock
from streams.limits import MAX_BLOCK_BYTES
from streams.trees.notices import Notice
from streams.trees.oza.boosting import Votes, run_rows
from streams.trees.oza.forest import Forest, Rules
from streams.trees.oza.growth import merge_answers, rows_since_oldest_question
from streams.trees.oza.outgoing import Outgoing
from streams.trees.oza.slicing import CELL_BYTES, Slicer
from streams.trees.oza.window import Window
from streams.trees.sequence import DIVERGED, SourceMarks, repeated_items
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary import Vocabulary

Output = ControlBlock | SliceBlock | PredictionBlock | DeadLetter | Notice

# Bounds the table of probabilities that one step fills, however many classes there are.
_PROBABILITIES_PER_STEP = 1 << 18


class Aggregator:
    """Each `on_` method returns what to send, lazily: the work is done as it is iterated.

    That lets the statistics start on a step's slices while the next step runs.
    """

    def __init__(self, settings: LearnerSettings, slices: int) -> None:
        self.vocabulary = Vocabulary()
        self.forest = Forest.of_roots(settings)
        self.rows_predicted = 0
        self.dead_letters = 0
        self.waiting = False
        self._rules = Rules.of(settings)
        self._slicer = Slicer(slices, self.vocabulary)
        self._outgoing = Outgoing.empty(settings.members, self._rules.buffer_rows)
        self._value_of_column = np.full(1, np.nan)  # Leaves look at column 0.

        self._blocks: deque[RowBlock] = deque()
        self._row_marks, self._rejected_marks = SourceMarks(), SourceMarks()

        self._window = Window.empty(settings.members)
        self._block_start = self._next_row = 0
        self._block_ids: list[Id] = []
        self._rows_per_step = 0

        self._answers: list[deque[AnswerBlock]] = [deque() for _ in range(slices)]
        self._answers_received = [0] * slices
        self._answers_merged = [0] * slices

    @property
    def queued_blocks(self) -> int:
        return len(self._blocks)

    @property
    def queued_answer_blocks(self) -> int:
        """Of the slice that has fewest."""
        return min(map(len, self._answers))

    @property
    def awaited_slices(self) -> list[int]:
        decided = self.count("decided")
        merged = self._answers_merged
        return [index for index in range(len(merged)) if self.waiting and merged[index] == decided]

    def count(self, name: str) -> int:
        """A field of the forest's clock."""
        return int(self.forest.clock[name][0])

    def on_rows(self, block: RowBlock) -> Iterator[Output]:
        next_offset = self._row_marks.advance(
            block.partition, int(block.offsets[-1]), block.oldest_ms, block.newest_ms
        )
        repeated = int(block.offsets.searchsorted(next_offset))
        if repeated < block.rows:
            self._blocks.append(block.cut(repeated, block.rows))
        return self._advance()

    def on_rejected(self, record: RejectedRecord) -> Iterator[Output]:
        time = record.timestamp_ms
        if record.offset < self._rejected_marks.advance(
            record.partition, record.offset, time, time
        ):
            return iter(())
        self.dead_letters += 1
        return iter([DeadLetter(seq=self.dead_letters - 1, **record._asdict())])

    def on_answers(self, block: AnswerBlock) -> Iterator[Output]:
        received = self._answers_received[block.slice]
        repeated = repeated_items(f"Slice {block.slice}'s answers", block.first_split, received)
        if repeated < len(block.answers):
            self._answers_received[block.slice] = block.first_split + len(block.answers)
            self._answers[block.slice].append(block)
        return self._advance()

    def flush(self) -> list[ControlBlock | SliceBlock]:
        """Give up the entries that are held back for want of a question."""
        return self._slicer.drain(self.forest, self._window, self._outgoing)

    def _advance(self) -> Iterator[Output]:
        while True:
            if self.waiting:
                self._merge_answers()
                if self.count("answered") == self.count("decided"):
                    return
            elif self._rows_left == 0:
                if not self._blocks:
                    return
                if not self._window.has_room(self._next_row, self._blocks[0]):
                    yield from self.flush()  # Making room moves the rows that entries point to.
                self._open(self._blocks.popleft())
                yield from self.vocabulary.notices.take()
            yield from self._step()

    @property
    def _rows_left(self) -> int:
        return self._block_start + len(self._block_ids) - self._next_row

    def _open(self, block: RowBlock) -> None:
        translation = self.vocabulary.translate(block)
        classes = len(self.vocabulary.labels)
        self.forest = self.forest.with_room(0, classes)
        if len(self._value_of_column) < self.vocabulary.column_id_bound:
            self._value_of_column = np.full(self.vocabulary.column_id_bound, np.nan)
        needed_rows = rows_since_oldest_question(self.forest) if self._rules.buffer_rows else 0
        self._window, self._block_start = self._window.append(
            self._next_row, needed_rows, block, translation
        )
        self._next_row = self._block_start
        self._block_ids = block.ids
        # A step that about fills one block for each slice keeps its cells in the CPU's cache.
        bytes_per_row = CELL_BYTES * len(block.cell_feature) // (block.rows * len(self._answers))
        self._rows_per_step = 1 + min(
            _PROBABILITIES_PER_STEP // (classes + 1), MAX_BLOCK_BYTES // (2 * bytes_per_row + 1)
        )

    def _step(self) -> list[Output]:
        rows, classes = min(self._rows_left, self._rows_per_step), len(self.vocabulary.labels)
        votes = Votes(np.empty(rows, np.int32), np.empty(rows, np.int32), np.zeros((rows, classes)))
        first_row = self._next_row
        done, self.waiting = run_rows(
            self.forest,
            self._rules,
            self._window,
            self._outgoing,
            self._value_of_column,
            first_row,
            votes,
        )
        outputs: list[Output] = [*self.flush()] if self._outgoing.is_worth_sending else []
        if done:
            first_id = first_row - self._block_start
            predictions = PredictionBlock(
                self.rows_predicted,
                self._block_ids[first_id : first_id + done],
                self.vocabulary.labels,
                self.vocabulary.class_names,
                votes.predicted[:done],
                self._window.row_class[first_row : first_row + done].copy(),
                votes.classes_seen[:done],
                votes.probabilities[:done],
            )
            outputs.append(predictions)
            self._next_row += done
            self.rows_predicted += done
        return outputs

    def _merge_answers(self) -> None:
        """Fold in the answers to questions asked so far. On replay, others may be here early."""
        asked = self.count("asked")
        for index, blocks in enumerate(self._answers):
            while blocks and (merged := self._answers_merged[index]) < asked:
                block = blocks[0]
                share = slice(merged - block.first_split, asked - block.first_split)
                answers = block.answers[share]
                if not merge_answers(self.forest, merged, answers, block.left_weights[share]):
                    raise BrokenLogError(DIVERGED)
                self._answers_merged[index] += len(answers)
                if share.stop >= len(block.answers):
                    blocks.popleft()
        answered = min(self._answers_merged)
        self.forest.clock["answered"] = answered
        most_nodes = self.count("nodes") + 2 * (answered - self.count("decided"))
        self.forest = self.forest.with_room(most_nodes, 0)
