"""The model aggregator: it takes rows once and in order, and waits for answers when it must."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streams.errors import BrokenLogError, RiparianError
from streams.events.predictions import Effects, PredictionBlock
from streams.events.public import DeadLetter, DriftReport
from streams.events.rows import RejectedRecord, RowBlock
from streams.trees.learner import Answers, Arrays, Drift, ForEverySlice, ForOneSlice, Learner, Votes
from streams.trees.notices import Notice
from streams.trees.presets import new_learner
from streams.trees.sequence import DIVERGED, SourceMarks, repeated_items
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary import Vocabulary, Words

Output = ForOneSlice | ForEverySlice | PredictionBlock | DeadLetter | DriftReport | Notice

# Bounds the table of probabilities that one step fills, however many classes there are.
_PROBABILITIES_PER_STEP = 1 << 18


class SavedModel(NamedTuple):
    """A whole model at one row, statistics included. Nothing in it depends on the slices."""

    settings: LearnerSettings
    words: Words
    rows_predicted: int
    arrays: Arrays
    target: str | None = None  # the column that it was trained on, if that was in a file


class Aggregator:
    """Each `on_` method returns what to send, lazily: the work is done as it is iterated.

    That lets the statistics start on a step's slices while the next step runs.
    """

    def __init__(self, settings: LearnerSettings, slices: int, explain: int = 0) -> None:
        self.settings = settings
        self.vocabulary = Vocabulary(settings)
        self.learner: Learner = new_learner(settings, slices, self.vocabulary)
        self.rows_predicted = self.dead_letters = self.drifts = 0
        self._explain = explain

        self._blocks: deque[RowBlock] = deque()
        self._row_marks, self._rejected_marks = SourceMarks(), SourceMarks()
        self._block: RowBlock | None = None
        self._next_row = 0

        self._answers: list[deque[Answers]] = [deque() for _ in range(slices)]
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
        needed = self.learner.answers_needed
        return [index for index, merged in enumerate(self._answers_merged) if merged < needed]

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

    def on_answers(self, block: Answers) -> Iterator[Output]:
        received = self._answers_received[block.slice]
        repeated = repeated_items(f"Slice {block.slice}'s answers", block.first_split, received)
        if repeated < len(block.answers):
            self._answers_received[block.slice] = block.first_split + len(block.answers)
            self._answers[block.slice].append(block)
        return self._advance()

    def snapshot(self) -> SavedModel:
        """Call it once every row is done, the learner is flushed, and every answer is in."""
        self._merge_answers()
        arrays = self.learner.snapshot()
        return SavedModel(self.settings, self.vocabulary.words, self.rows_predicted, arrays)

    def restore(self, saved: SavedModel) -> Iterable[Output]:
        """Make a new aggregator continue a saved model. Split ids start again from 0."""
        self.vocabulary.restore(saved.words)
        self.rows_predicted = saved.rows_predicted
        try:
            return self.learner.restore(saved.arrays)
        except (KeyError, ValueError) as error:
            raise RiparianError(f"The saved model is not whole: {error}.") from None

    def _advance(self) -> Iterator[Output]:
        while True:
            if self.learner.answers_needed:
                self._merge_answers()
                if self.awaited_slices:
                    return
            elif self._block is None or self._next_row == self._block.rows:
                if not self._blocks:
                    return
                self._block, self._next_row = self._blocks.popleft(), 0
                yield from self.learner.open(self._block, self.vocabulary.translate(self._block))
                yield from self.vocabulary.notices.take()
            yield from self._step()

    def _step(self) -> list[Output]:
        assert self._block
        classes = max(1, len(self.vocabulary.labels))
        most_rows = min(self.learner.rows_per_step, 1 + _PROBABILITIES_PER_STEP // classes)
        rows = min(self._block.rows - self._next_row, most_rows)
        votes = Votes.blank(rows, classes, self._explain)
        done, events = self.learner.step(self._next_row, votes)
        predictions = self._predictions(self._block, votes, done) if done else None
        self._next_row += done
        self.rows_predicted += len(predictions.ids) if predictions else 0
        outputs = [self._report(each) if isinstance(each, Drift) else each for each in events]
        return [*outputs, predictions] if predictions and predictions.ids else [*outputs]

    def _predictions(self, block: RowBlock, votes: Votes, done: int) -> PredictionBlock:
        rows = slice(self._next_row, self._next_row + done)
        ids, given = block.ids[rows], block.row_label[rows]
        wanted = (
            slice(done) if block.learn_only is None else np.flatnonzero(~block.learn_only[rows])
        )
        if not isinstance(wanted, slice):
            ids, given = list(map(ids.__getitem__, wanted.tolist())), given[wanted]
        effects = None
        if self._explain:
            names = self.vocabulary.column_names
            effects = Effects(names, votes.effect_columns[wanted], votes.effects[wanted])
        return PredictionBlock(
            self.rows_predicted,
            ids,
            self.vocabulary.labels,
            None if self.settings.task == "regression" else self.vocabulary.class_names,
            votes.predicted[wanted],
            votes.classes_seen[wanted],
            votes.probabilities[wanted],
            effects,
            block.labels,
            given,
        )

    def _report(self, drift: Drift) -> DriftReport:
        self.drifts += 1
        return DriftReport(
            seq=self.drifts - 1, rows_predicted=self.rows_predicted, **drift._asdict()
        )

    def _merge_answers(self) -> None:
        """Fold in the answers to questions asked so far. On replay, others may be here early."""
        asked = self.learner.questions_asked
        for index, blocks in enumerate(self._answers):
            while blocks and (merged := self._answers_merged[index]) < asked:
                block_end = blocks[0].first_split + len(blocks[0].answers)
                self._answers_merged[index] = min(asked, block_end)
                if not self.learner.merge(blocks[0], merged, self._answers_merged[index]):
                    raise BrokenLogError(DIVERGED)
                if block_end <= asked:
                    blocks.popleft()
        self.learner.note_answered(min(self._answers_merged))
