"""The driver of the `stacked` preset: it makes room, runs the kernels, and ends rounds."""

import sys
from collections.abc import Iterator

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s, Records, UInt16s, as_opaque
from streams.base.state import Arrays, by_name, from_names
from streams.events.boosting import GrownTrees
from streams.events.predictions import Votes
from streams.events.rounds import QUESTION, RANKING, RankingBlock
from streams.events.rows import RowBlock
from streams.events.translation import ClassEviction, FeatureEviction, Translation
from streams.kernels.compiled import checked_once
from streams.trees.learner import Branch, Drift, ForStatistics
from streams.trees.settings import LearnerSettings
from streams.trees.stacked.boosting.booster import Booster
from streams.trees.stacked.boosting.drift import carries_the_mix, note_alarm
from streams.trees.stacked.boosting.head import Head, Tile
from streams.trees.stacked.eviction import (
    blank_rows,
    drop_cells,
    scales_without,
    without_classes,
    without_features,
)
from streams.trees.stacked.groups import GROUP, PAIR
from streams.trees.stacked.growth import cut_back
from streams.trees.stacked.heads import Sums
from streams.trees.stacked.inputs import Inputs, Part, Preparer, Scales
from streams.trees.stacked.loop import (
    FEWEST_WATCHED_ROWS,
    NEW_CLASS,
    ROUND_OVER,
    UNSCHEDULED,
    Schedule,
    add_class,
    run_rows,
)
from streams.trees.stacked.model import Counts, Model, Rules
from streams.trees.stacked.pairs import reviewed
from streams.trees.stacked.paths import Paths
from streams.trees.stacked.reading import StackedEnsemble, branch_at, newest_rows
from streams.trees.stacked.rounds import Asked, Space, end_round, merge_rankings, plant
from streams.trees.stacked.sending import Sender
from streams.trees.stacked.succession import YOUNG_ROWS, settle
from streams.trees.stacked.window import Window
from streams.trees.vocabulary.vocabulary import Vocabulary

_PARTS_OF_QUESTIONS = ("questions", "row_ages", "candidates")
_OF_MEMBERS = ("members", "nodes", "leaves", "rows_until_try", "steps", "shares", "category_bits")
_NO_PART = Part(0, 0, Inputs.sized(0, 0), (0, 0))


class StackedLearner:
    rows_per_step = sys.maxsize  # The end of a round ends a step.

    def __init__(self, settings: LearnerSettings, slices: int, vocabulary: Vocabulary) -> None:
        self.model = Model.empty(settings.members)
        self._counts = Counts(self.model.clock)
        self.window = Window.empty(settings.members)
        self.answers_needed = 0
        self._rules = Rules.of(settings)
        self._vocabulary = vocabulary
        vocabulary.classes.affordable = self.model.affordable_classes(self._rules)
        self._slices = slices
        self._sender = Sender(slices, 0)
        self._preparer = Preparer(Scales.empty(), self._rules.is_regression)
        self._sums = Sums.sized(0, 0)
        self._asked = self._unanswered(
            np.zeros(0, QUESTION), np.zeros(0, np.uint16), np.zeros(0, np.int32)
        )
        self._slots = 0
        self.booster, self._tile = Booster(self._rules.boosting_bytes), Tile.sized(1)
        self._space = Space.empty()
        self._turn_round, self._merge = checked_once(end_round), checked_once(merge_rankings)
        self._run_rows = checked_once(run_rows)
        plant(self.model, self._rules, self.window, self._space.places)

    @property
    def questions_asked(self) -> int:
        return self._sender.questions_sent

    def count(self, name: str) -> int:
        return self._counts[name]

    def open(self, block: RowBlock, translation: Translation) -> Iterator[ForStatistics]:
        self._translation, learn_only, slots = translation, block.learn_only, block.slots
        self._parts = self._preparer.parts(block, translation, len(self._vocabulary.column_names))
        self._part = _NO_PART
        self._schedule = Schedule(
            UNSCHEDULED.learn_only if learn_only is None else np.ascontiguousarray(learn_only, "?"),
            UNSCHEDULED.slots if slots is None else np.ascontiguousarray(slots, np.int32),
        )
        if slots is not None:
            self._slots = max(self._slots, int(slots[slots.argmax()]) + 1)
        self._make_room(self.model.groups)
        return iter(())

    def step(self, row: int, votes: Votes) -> tuple[int, list[ForStatistics | Drift]]:
        if self.answers_needed:
            return 0, self._end_round()  # Alone, so that the statistics can start at once.
        if row == self._part.end_row:
            self._part = part = next(self._parts)
            rows = part.end_row - row
            self.window = self.window.with_room(self.count("oldest_row"), rows, *part.sizes)
        rows = min(len(votes.predicted), self._part.end_row - row)
        done, reason = self._run(row, rows, votes)
        if reason == NEW_CLASS:
            self._add_class()
            # The row has its prediction, made before its class was known. Now it is learned.
            _, reason = self._run(row + done, 1, Votes.blank(1, votes.probabilities.shape[1], 0))
            done += 1
        if reason == ROUND_OVER and not self._open_questions():
            return done, self._end_round()
        self.answers_needed = self.questions_asked if reason == ROUND_OVER else 0
        return done, []

    def parts_for_row(self, slots: int, cells: int) -> tuple[Model, Rules, Scales, Window, Head]:
        """With room for one more row, for a caller that runs the row loop between blocks."""
        self._slots = max(self._slots, slots)
        self._make_room(self.model.groups)
        self.window = self.window.with_room(self.count("oldest_row"), 1, cells, cells)
        return self.model, self._rules, self._preparer.scales, self.window, self.booster.head

    def close_round(self) -> list[ForStatistics | Drift]:
        """For such a caller, once the round is over. If it needs answers, a step must follow."""
        if not self._open_questions():
            return self._end_round()
        self.answers_needed = self.questions_asked
        return []

    def evict(self, eviction: ClassEviction | FeatureEviction) -> list[ForStatistics]:
        """The slices get the whole window again with the next round, and drop the rows they had."""
        asked, oldest_row = self._asked, self.count("oldest_row")
        members, nodes = self.model.members["nodes"], asked.questions["node"]
        nodes = nodes[nodes // len(members) < members[nodes % len(members)]]
        self.model.rows_until_try[nodes] = 0
        self._asked = self._unanswered(
            asked.questions[:0], asked.row_ages[:0], asked.candidates[:0]
        )
        self._sender.go_back_to(oldest_row)
        self.window = self.window.trimmed(oldest_row)
        if isinstance(eviction, ClassEviction):
            self.model = without_classes(self.model, self._rules, self.window, eviction.stays)
            self.booster.without_classes(eviction.stays)
        else:
            self.model = without_features(self.model, self._rules, eviction)
            self._preparer.take_scales(scales_without(self._preparer.scales, eviction))
            drop_cells(self.window, eviction)
            self.booster.without_features(eviction)
        return []

    def merge(self, block: RankingBlock | GrownTrees, first_split: int, end_split: int) -> bool:
        first_open = self.questions_asked - self._open_questions()
        if (first_split := max(first_split, first_open)) >= end_split:
            return True  # An eviction has withdrawn those questions.
        if isinstance(block, GrownTrees):
            return self.booster.take_trees(block, self.count("digest"))
        share = slice(first_split - block.first_split, end_split - block.first_split)
        answers = block.answers[share], block.category_bits[share]
        return self._merge(self._asked, first_split - first_open, *answers)

    def note_answered(self, splits: int) -> None:
        """`answers_needed` stands until the step that ends the round."""

    def flush(self) -> list[ForStatistics]:
        return []

    def saved(self) -> Arrays:
        """Open questions are saved without their answers, and asked again after a load."""
        return (
            by_name("model", self.model)
            | by_name("scales", self._preparer.scales)
            | by_name("window", self.window.trimmed(self.count("oldest_row")))
            | self.booster.saved()
            | {f"asked.{name}": getattr(self._asked, name) for name in _PARTS_OF_QUESTIONS}
        )

    detached = saved  # The aggregator has all that the statistics have.

    def forget_rows(self, cells: list[tuple[int, float]], numbers: Int64s) -> int:
        self.window = self.window.trimmed(self.count("oldest_row"))
        target = self.model.target_scaler["centre"][0] if self._rules.is_regression else 0
        blanked = blank_rows(self.window, cells, numbers, target)
        return len(blanked) + self.booster.forget_rows(cells, np.union1d(blanked, numbers))

    def replant(self, settings: LearnerSettings) -> None:
        """For other settings. New members start from the window, and the other heads stay."""
        self._rules, empty, asked = Rules.of(settings), Model.empty(settings.members), self._asked
        trees = {name: getattr(empty, name) for name in _OF_MEMBERS}
        model = self.model._replace(**trees).with_nodes(1, 1, self.model.groups)
        window = self.window.trimmed(self.count("oldest_row"))
        window = window._replace(links=np.zeros((settings.members, len(window.rows)), np.uint16))
        round_end_row = self.count("round_end_row")
        model.clock[["trial_from_row", "successor"]] = 0
        plant(model, self._rules, window, np.empty(len(window.rows), np.int32))
        model.clock["round_end_row"] = round_end_row
        self.model, self.window = model, window
        self._asked = self._unanswered(
            asked.questions[:0], asked.row_ages[:0], asked.candidates[:0]
        )

    def load(self, arrays: Arrays) -> Iterator[ForStatistics]:
        self._load(arrays)
        self.booster.load(arrays)
        self._sender = Sender(self._slices, self.count("oldest_row"))
        return self._send_round() if self.count("round_start_row") else iter(())

    def snapshot(self) -> Arrays:
        sent = np.array(self._sender.progress)
        return (
            self.saved() | by_name("asked", self._asked) | self.booster.progress() | {"sent": sent}
        )

    def restore(self, arrays: Arrays) -> None:
        self._load(arrays)
        self._asked = from_names("asked", self._asked, arrays)
        self.booster.restore(arrays)
        self._sender.progress = arrays["sent"].tolist()

    def ensemble(self) -> StackedEnsemble:
        return StackedEnsemble(
            self.model, self.booster.head, self._preparer.scales, self._rules, self._vocabulary
        )

    def branch(self, node: int) -> Branch | None:
        return branch_at(self.model, self._vocabulary, node)

    def outcome(self, node: int) -> tuple[float, Floats]:
        leaf, classes = self.model.leaves[node], self.count("classes")
        long_shares = self.model.shares[node].reshape(-1, PAIR)[:, :GROUP].ravel()
        outcome = [leaf["long_mean"]] if self._rules.is_regression else long_shares
        return float(leaf["rows"]), np.array(outcome[:classes], np.float64)

    def importance(self) -> dict[str, float]:
        """The mean size of each column's effect on the newest rows, were they predicted now."""
        block = newest_rows(self.window, self.count("oldest_row"), self._vocabulary)
        ids = np.arange(len(self._vocabulary.ids), dtype=np.int32)
        return self.ensemble().effect_sizes(block, ids)

    def best_member(self) -> int:
        return int(self.model.members["error"].argmin())

    def _load(self, arrays: Arrays) -> None:
        self.model = from_names("model", self.model, arrays)
        self._counts, self._run_rows = Counts(self.model.clock), checked_once(run_rows)
        self._preparer.take_scales(from_names("scales", self._preparer.scales, arrays))
        self.window = from_names("window", self.window, arrays)
        self._asked = self._unanswered(*(arrays[f"asked.{name}"] for name in _PARTS_OF_QUESTIONS))

    def _run(self, row: int, rows: int, votes: Votes) -> tuple[int, int]:
        if self._tile.scores.shape[1] != (outputs := self.booster.head.forest.outputs):
            self._tile = Tile.sized(outputs)
        return self._run_rows(
            self.model,
            self._rules,
            self.window,
            self.booster.head,
            self._tile,
            self._paths,
            self._sums,
            self._part.inputs,
            self._translation,
            self._schedule,
            (row, row - self._part.first_row, rows),
            votes,
        )

    def _make_room(self, groups: int) -> None:
        features, columns = len(self._vocabulary.ids), len(self._vocabulary.is_text)
        self.model = self.model.with_room(self._rules, features, self._slots, groups)
        if len(self._sums.effect_of_column) < columns or len(self._sums.values) < groups:
            self._sums = Sums.sized(groups, columns)
            self._paths = Paths.sized(len(self.model.members), self._rules.max_depth, columns)

    def _fit_nodes(self, groups: int, new_nodes: int) -> int:
        """Returns the most nodes that a member may have."""
        most = self.model.most_nodes(self._rules, groups)
        if (largest := max(self.model.members["nodes"].tolist())) > most:
            cut_back(self.model, most)
        self.model = self.model.with_nodes(min(largest, most) + new_nodes, most, groups)
        return most

    def _add_class(self) -> None:
        if self.count("classes") == GROUP * (groups := self.model.groups):
            # By an eighth at least, so that thousands of classes do not copy the model each time.
            groups += 1 + groups // 8
            self._fit_nodes(groups, 0)
            self._make_room(groups)
        add_class(self.model)

    def _end_round(self) -> list[ForStatistics | Drift]:
        self.answers_needed = 0
        clock, members = self._counts, len(self.model.members)
        events: list[Drift] = []
        if clock["is_drifting"] or (
            clock["is_rescaled"] and clock["watched_rows"] > FEWEST_WATCHED_ROWS
        ):
            errors = self.model.clock[["error_before", "error_now"]].item()
            replaced = members if clock["is_rescaled"] else int(not clock["trial_from_row"])
            note_alarm(self.booster.head.clock[0], self.model.clock[0])
            events.append(Drift(clock["learned_rows"], errors[0], errors[1], replaced))
        if clock["is_rescaled"]:
            self.booster.forget(clock["learned_rows"], clock["learned_rows"])
        first_row = clock["round_start_row"]
        most_nodes = self._fit_nodes(self.model.groups, 2 * len(self._asked.questions))
        if clock["learned_rows"] > YOUNG_ROWS and carries_the_mix(self.booster.head.clock[0]):
            most_nodes = min(most_nodes, settle(self.model))
        questions, ages, candidates = self._turn_round(
            self.model,
            self._rules,
            self.window,
            self._vocabulary.is_text,
            most_nodes,
            self._asked,
            self._space,
        )
        self._asked = self._unanswered(
            as_opaque(self._space.asked.questions[:questions]).copy().view(QUESTION),
            self._space.asked.row_ages[:ages].copy(),
            self._space.asked.candidates[:candidates].copy(),
        )
        if clock["learned_rows"] >= clock["pairs_review_at_row"]:
            self.model = reviewed(self.model, self._rules, self._vocabulary.features)
        self.booster.end_round(
            self.model, self._rules, self.window, self._vocabulary.is_text, first_row
        )
        return [*events, *self._send_round()]

    def _open_questions(self) -> int:
        return len(self._asked.questions) + (self.booster.trees_asked > 0)

    def _unanswered(self, questions: Records, row_ages: UInt16s, candidates: Int32s) -> Asked:
        bits = np.zeros((len(questions), self.model.category_words), np.uint64)
        return Asked(questions, row_ages, candidates, np.zeros(len(questions), RANKING), bits)

    def _send_round(self) -> Iterator[ForStatistics]:
        is_text = self._vocabulary.is_text[: self.count("round_columns")]
        sender, clock, rules = self._sender, self._counts, self._rules
        yield from sender.send_round(clock, rules, self.window, is_text, self._asked)
        yield from sender.send_request(clock, rules, self.booster)
