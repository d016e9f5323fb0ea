"""The learner's row loop for one row at a time, with all else that it takes bound in advance.

A row that is learned must have only features and a class that the learner has had before.
"""

import math
import struct
from operator import is_not
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Float32s, Int32s, Int64s, Records
from streams.events.predictions import NO_CLASS, Votes
from streams.events.rows import NO_SLOT, RowBlock
from streams.events.translation import UNKNOWN, Translation
from streams.kernels.bound import Bound, call, call_within
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.trees.stacked.boosting.bins import Bins
from streams.trees.stacked.boosting.forest import Forest
from streams.trees.stacked.boosting.head import CLOCK, Head, Tile
from streams.trees.stacked.boosting.walking import Walk, index_nodes, score_row
from streams.trees.stacked.heads import Sums
from streams.trees.stacked.inputs import Cells, Inputs, Scales, Sorting, prepare
from streams.trees.stacked.learner import StackedLearner
from streams.trees.stacked.loop import ROUND_OVER, Schedule, run_rows
from streams.trees.stacked.model import Model, Rules
from streams.trees.stacked.paths import Paths
from streams.trees.stacked.reading import StackedEnsemble
from streams.trees.stacked.window import END_CELL, END_LIST, END_ROW, FIRST_ROW, Window
from streams.trees.vocabulary.vocabulary import Vocabulary

_ORDER = np.dtype(
    [(name, "i8") for name in ("row", "slot", "learn_only", "label")]
    + [("target", "f8"), ("weight", "f8")]
    + [("scored_row", "i8")]  # the one whose scores from the boosted trees are in hand
)
_write_order = struct.Struct("4q2d").pack_into
_NO_ROW, _NO_ROOM = -1, -1
# In the window, a row with few gaps has a cell for each of them too.
_KEPT_PER_CELL, _KEPT_BESIDES = 2, 16


class _InHand(NamedTuple):
    """The arrays by row that the two kernels take, with one row each."""

    starts: Int64s
    translation: Translation
    schedule: Schedule
    inputs: Inputs
    votes: Votes


class OneRow:
    """It takes its rows from `cells`, and leaves their predictions in `votes`.

    Between two calls of `reset`, the vocabulary must not change.
    """

    def __init__(
        self,
        learner: StackedLearner | StackedEnsemble,
        vocabulary: Vocabulary,
        cells: Cells,
        id_of_feature: Int32s,
    ) -> None:
        self._learner, self._vocabulary = learner, vocabulary
        self._cells, self._id_of_feature = cells, id_of_feature
        self._order, self._walk = np.zeros(1, _ORDER), Walk.empty()
        self._order_bytes = self._order.view(np.uint8).data
        self._clock = np.zeros(1, CLOCK)
        self._bound_to: tuple[object, ...] = ()
        self.votes, self.coverage = Votes.blank(0, 0, 0), 0.0
        self._slots = -math.inf  # that the model has room for. Below any, it must get ready.

    def reset(self, rows: int) -> None:
        """After the learner has had a block. `rows` are the most that `cells` will have."""
        shape = rows, max(1, len(self._vocabulary.labels))
        if self.votes.probabilities.shape != shape:
            self.votes = Votes.blank(*shape, 0)
        self._slots = -math.inf

    def give_intervals(self, coverage: float) -> None:
        """From now on, `bounds` has those of the last row."""
        self.coverage, self._bound_to, self._slots = coverage, (), -math.inf

    def run(
        self, row: int, slot: int, learn_only: bool, label: int, target: float, weight: float
    ) -> bool:
        """Returns whether the round is over. If so, the caller must end it."""
        if slot >= self._slots:
            self._get_ready(row, slot)
        _write_order(self._order_bytes, 0, row, slot, learn_only, label, target, weight)
        while (reason := call(self._address)[1]) == _NO_ROOM:
            self._get_ready(row, slot)
        if reason == ROUND_OVER:
            self._slots = -math.inf
            return True
        return False

    def _get_ready(self, row: int, slot: int) -> None:
        starts, vocabulary = self._cells.row_starts, self._vocabulary
        cells = _KEPT_PER_CELL * int(starts[row + 1] - starts[row]) + _KEPT_BESIDES
        model, *_, head = parts = self._learner.parts_for_row(slot + 1, cells)
        slots = len(model.sent) - 1
        self._slots = slots if slot < slots else math.inf  # The memory allows no more.
        needed = *parts, vocabulary.features, vocabulary.is_text, self.votes
        if not self._bound_to or any(map(is_not, needed, self._bound_to)):
            self._bind(*parts)
            self._bound_to = needed
        self._index_nodes(head, self._walk)
        self._clock[:], self._order["scored_row"] = head.clock, _NO_ROW
        self._clock["trees"] = 1

    def _bind(self, model: Model, rules: Rules, scales: Scales, window: Window, head: Head) -> None:
        vocabulary, cells = self._vocabulary, self._cells
        columns, outputs = len(vocabulary.is_text), head.forest.outputs
        own = _InHand(
            np.zeros(2, np.int64),
            vocabulary.for_predicting(1, self._id_of_feature),
            Schedule(np.zeros(1, np.bool_), np.zeros(1, np.int32)),
            Inputs.sized(1, columns),
            Votes.blank(1, self.votes.probabilities.shape[1], 0, self.coverage),
        )
        self.probabilities, self.bounds = own.votes.probabilities[0], own.votes.bounds[0]
        # To the row loop, the boosted trees are a single leaf that has this row's scores.
        leaf = Head(self._clock, Bins.empty(), Forest.empty(1, outputs))
        preparing = Bound(
            prepare,
            scales,
            Sorting.sized(columns),
            cells._replace(row_starts=own.starts),
            own.translation,
            (0, 1),
            rules.is_regression,
            own.inputs,
        )
        running = Bound(
            run_rows,
            model,
            rules,
            window,
            leaf,
            Tile.sized(outputs),
            Paths.sized(len(model.members), rules.max_depth, columns),
            Sums.sized(model.groups, columns),
            own.inputs,
            own.translation,
            own.schedule,
            (0, 0, 1),
            own.votes,
        )
        trees = head, self._walk, leaf.forest.values
        calls = preparing.address, running.address
        whole = Bound(_run_row, self._order, cells, own, calls, window, trees, self.votes)
        self._index_nodes = checked_once(index_nodes)
        self._kept, self._address = (preparing, running, whole), whole.address


class OneRowEnsemble:
    """As `StackedEnsemble`, for blocks of one row and with no effects."""

    def __init__(self, ensemble: StackedEnsemble, vocabulary: Vocabulary, coverage: float) -> None:
        cells = len(vocabulary.column_names)
        self._cells = Cells(
            np.zeros(2, np.int64), np.arange(cells, dtype=np.int32), np.zeros(cells)
        )
        self._ids = np.zeros(cells, np.int32)
        self._row = OneRow(ensemble, vocabulary, self._cells, self._ids)
        self._row.reset(1)
        self._row.give_intervals(coverage)

    def predict(self, block: RowBlock, id_of_feature: Int32s, votes: Votes) -> None:
        ids, numbers, row = id_of_feature[block.cell_feature], block.cell_number, self._row
        if len(ids) > len(self._ids):  # A column that the model knows has one cell at most.
            ids, numbers = ids[ids != UNKNOWN], numbers[ids != UNKNOWN]
        self._cells.row_starts[1] = end = len(ids)
        self._ids[:end], self._cells.number[:end] = ids, numbers
        row.run(0, NO_SLOT, False, NO_CLASS, math.nan, 1.0)
        votes.predicted[0], votes.classes_seen[0] = (
            row.votes.predicted[0],
            row.votes.classes_seen[0],
        )
        votes.probabilities[0], votes.bounds[0] = row.probabilities, row.bounds


@kernel
def _run_row(
    orders: Records,
    cells: Cells,
    own: _InHand,
    calls: tuple[int, int],
    window: Window,
    trees: tuple[Head, Walk, Float32s],
    votes: Votes,
) -> tuple[int, int]:
    """Returns what `run_rows` does."""
    order, translation = orders[0], own.translation
    row = order.row
    own.starts[0], own.starts[1] = cells.row_starts[row], cells.row_starts[row + 1]
    if order.label != NO_CLASS and not _has_room(window, own.starts[1] - own.starts[0]):
        return 0, _NO_ROOM
    own.schedule.learn_only[0], own.schedule.slots[0] = order.learn_only, order.slot
    translation.row_class[0], translation.row_target[0] = order.label, order.target
    translation.row_weight[0] = order.weight
    call_within(calls[0])
    # A row is mostly learned right after it is predicted.
    has_scores = order.learn_only and order.scored_row != _NO_ROW
    if not (has_scores and _are_equal(cells, row, order.scored_row)):
        score_row(trees[0], own.inputs, trees[1], trees[2])
        order.scored_row = row
    result = call_within(calls[1])
    votes.predicted[row], votes.classes_seen[row] = (
        own.votes.predicted[0],
        own.votes.classes_seen[0],
    )
    for label in range(votes.probabilities.shape[1]):
        votes.probabilities[row, label] = own.votes.probabilities[0, label]
    return result


@inlined
def _has_room(window: Window, cells: int) -> bool:
    marks, most = window.marks, _KEPT_PER_CELL * cells + _KEPT_BESIDES
    return bool(
        marks[END_ROW] - marks[FIRST_ROW] < len(window.rows)
        and marks[END_CELL] + most <= len(window.cell_value)
        and marks[END_LIST] + most <= len(window.cell_column)
    )


@inlined
def _are_equal(cells: Cells, row: int, other: int) -> bool:
    start, others = cells.row_starts[row], cells.row_starts[other]
    count = cells.row_starts[row + 1] - start
    are_equal = count == cells.row_starts[other + 1] - others
    for cell in range(count if are_equal else 0):
        own, theirs = np.uint64(start + cell), np.uint64(others + cell)
        are_equal &= cells.feature[own] == cells.feature[theirs]
        are_equal &= cells.number[own] == cells.number[theirs]
    return bool(are_equal)
