"""The driver of the `oza` preset: it makes room, runs the kernels, and sends what they write."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s
from streams.base.limits import MAX_BLOCK_BYTES
from streams.base.state import Arrays, by_name, from_names
from streams.events.predictions import Votes
from streams.events.rows import RowBlock
from streams.events.splits import AnswerBlock
from streams.events.translation import ClassEviction, FeatureEviction, Translation
from streams.kernels.compiled import checked_once
from streams.trees.learner import Branch, Drift, ForStatistics
from streams.trees.oza.boosting import Scratch, run_rows
from streams.trees.oza.eviction import (
    drop_events,
    drop_splits,
    void_questions,
    window_without,
    without_classes,
    without_statistics,
)
from streams.trees.oza.forest import IS_LEAF, Forest, Rules, is_void
from streams.trees.oza.growth import merge_answers, rows_since_oldest_question
from streams.trees.oza.observers import deal_out
from streams.trees.oza.outgoing import CELL_BYTES, Outgoing, Slicer
from streams.trees.oza.window import Window
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.identifiers import spelled
from streams.trees.vocabulary.vocabulary import Vocabulary


class OzaEnsemble:
    """Predicts with the row loop, without writing to the forest."""

    def __init__(self, forest: Forest, rules: Rules, vocabulary: Vocabulary) -> None:
        # With no label and no open question, the row loop changes nothing in the forest.
        clock = forest.clock.copy()
        clock["decided"] = clock["asked"]
        self._forest, self._rules = forest._replace(clock=clock), rules
        self._vocabulary = vocabulary
        self._window = Window.empty(len(forest.members))
        self._outgoing = Outgoing.empty(0, 0)
        self._scratch = Scratch.of(vocabulary)
        self._run_rows = checked_once(run_rows)

    def predict(self, block: RowBlock, id_of_feature: Int32s, votes: Votes) -> None:
        translation = self._vocabulary.for_predicting(block.rows, id_of_feature)
        self._window, start = self._window.append(0, 0, block, translation)
        self._run_rows(
            self._forest, self._rules, self._window, self._outgoing, self._scratch, start, votes
        )


class OzaLearner:
    def __init__(self, settings: LearnerSettings, slices: int, vocabulary: Vocabulary) -> None:
        self.forest = Forest.of_roots(settings)
        self.answers_needed = self.rows_per_step = 0
        self._rules = Rules.of(settings)
        self._vocabulary = vocabulary
        self._slices = slices
        self._outgoing = Outgoing.empty(settings.members, self._rules.buffer_rows)
        self._slicer = Slicer(slices, vocabulary, self._outgoing)
        self._scratch = Scratch.of(vocabulary)
        self._window = Window.empty(settings.members)
        self._block_start = self._block_end = 0
        self._splits_before_load = 0

    @property
    def questions_asked(self) -> int:
        return self.count("asked") - self._splits_before_load

    def count(self, name: str) -> int:
        return int(self.forest.clock[name][0])

    def open(self, block: RowBlock, translation: Translation) -> Iterator[ForStatistics]:
        if not self._window.has_room(self._block_end, block):
            yield from self.flush()  # Making room moves the rows that entries point to.
        self.forest = self.forest.with_room(0, len(self._vocabulary.labels))
        if len(self._scratch.effect_of_column) != len(self._vocabulary.column_names) + 1:
            self._scratch = Scratch.of(self._vocabulary)
        self._window, self._block_start = self._window.append(
            self._block_end, self._buffered_rows, block, translation
        )
        self._block_end = self._block_start + block.rows
        # A step that about fills one block for each slice keeps its cells in the CPU's cache.
        bytes_per_row = CELL_BYTES * len(block.cell_feature) // (block.rows * self._slices)
        self.rows_per_step = 1 + MAX_BLOCK_BYTES // (2 * bytes_per_row + 1)

    def step(self, row: int, votes: Votes) -> tuple[int, list[ForStatistics | Drift]]:
        done, is_due = run_rows(
            self.forest,
            self._rules,
            self._window,
            self._outgoing,
            self._scratch,
            self._block_start + row,
            votes,
        )
        self.answers_needed = max(0, self.count("decided") + 1 - self._splits_before_load) * is_due
        return done, [*self.flush()] if self._outgoing.is_worth_sending else []

    def evict(self, eviction: ClassEviction | FeatureEviction) -> list[ForStatistics]:
        held = self.flush()
        self._window = self._window.newest_learned(self._block_end, self._buffered_rows)
        self._block_end = len(self._window.row_class)
        void_questions(self.forest)
        if isinstance(eviction, ClassEviction):
            self.forest = without_classes(self.forest, self._window, eviction.stays)
        else:
            drop_splits(self.forest, eviction)
            self._window = window_without(self._window, eviction)
            self._scratch = Scratch.of(self._vocabulary)
        events = drop_events(self.forest, eviction)
        return [*held, *self._slicer.drops(self.forest, self._window, events)]

    def merge(self, block: AnswerBlock, first_split: int, end_split: int) -> bool:
        share = slice(first_split - block.first_split, end_split - block.first_split)
        first = first_split + self._splits_before_load
        return merge_answers(self.forest, first, block.answers[share], block.left_weights[share])

    def note_answered(self, splits: int) -> None:
        self.forest.clock["answered"] = answered = splits + self._splits_before_load
        most_nodes = self.count("nodes") + 2 * (answered - self.count("decided"))
        self.forest = self.forest.with_room(most_nodes, 0)

    def flush(self) -> list[ForStatistics]:
        return self._slicer.drain(self.forest, self._window)

    def saved(self) -> Arrays:
        window = self._window.newest_learned(self._block_end, self._buffered_rows)
        return by_name("forest", self.forest) | by_name("window", window)

    def detached(self) -> Arrays:
        """With no open question, it needs no rows either."""
        arrays = by_name("forest", self.forest)
        window = self._window.newest_learned(self._block_end, 0)
        return arrays | without_statistics(arrays) | by_name("window", window)

    def forget_rows(self, cells: list[tuple[int, float]], numbers: Int64s) -> int:
        """`detached` leaves out the few that it has."""
        return 0

    def load(self, arrays: Arrays) -> Iterator[ForStatistics]:
        self._load(arrays)
        self._splits_before_load = self.count("asked")
        return deal_out(arrays, self._slices)

    def snapshot(self) -> Arrays:
        sent = [self._slicer.entries_sent, self._slicer.controls_sent, self._splits_before_load]
        return self.saved() | {"sent": np.array(sent)}

    def restore(self, arrays: Arrays) -> None:
        self._load(arrays)
        sent = arrays["sent"].tolist()
        self._slicer.entries_sent, self._slicer.controls_sent, self._splits_before_load = sent

    def ensemble(self) -> OzaEnsemble:
        return OzaEnsemble(self.forest, self._rules, self._vocabulary)

    def branch(self, node: int) -> Branch | None:
        record, vocabulary = self.forest.nodes[self._past_void_splits(node)], self._vocabulary
        if record["left"] == IS_LEAF:
            return None
        name = vocabulary.column_names[self._scratch.name_of_column[record["column"]]]
        is_text = record["column"] % 2
        return Branch(
            name,
            None if is_text else float(record["high"]),
            [spelled(vocabulary.keys[int(record["high"])][1])] if is_text else [],
            bool(record["missing_left"]),
            int(record["left"]),
            int(record["left"]) + 1,
        )

    def outcome(self, node: int) -> tuple[float, Floats]:
        weights = self.forest.class_weights[self._past_void_splits(node), : self.count("classes")]
        return float(weights.sum()), weights / max(float(weights.sum()), 1.0)

    def importance(self) -> dict[str, float]:
        """How much each column's splits lower the Gini impurity of the rows at the leaves."""
        nodes, weights = self.forest.nodes, self.forest.class_weights.copy()
        totals: defaultdict[str, float] = defaultdict(float)

        def purity(node: int) -> float:
            return float(weights[node] @ weights[node] / max(weights[node].sum(), 1.0))

        for node in reversed(np.flatnonzero(nodes["left"] != IS_LEAF).tolist()):
            left, column = nodes["left"][node], self._scratch.name_of_column[nodes["column"][node]]
            weights[node] = weights[left] + weights[left + 1]
            gain = purity(left) + purity(left + 1) - purity(node)
            if self._past_void_splits(node) == node:
                totals[self._vocabulary.column_names[column]] += max(0.0, gain)
        return totals

    def best_member(self) -> int:
        members = self.forest.members
        return int(np.argmax((members["right"] + 1) / (members["wrong"] + 1)))

    def _past_void_splits(self, node: int) -> int:
        while True:
            low, high, _, left, missing_left = self.forest.nodes[node].item()
            if left == IS_LEAF or not is_void(low, high, missing_left):
                return node
            node = left + (not missing_left)

    def _load(self, arrays: Arrays) -> None:
        self.forest = from_names("forest", self.forest, arrays)
        self._window = from_names("window", self._window, arrays)
        self._block_end = len(self._window.row_class)
        self._scratch = Scratch.of(self._vocabulary)

    @property
    def _buffered_rows(self) -> int:
        return rows_since_oldest_question(self.forest) if self._rules.buffer_rows else 0
