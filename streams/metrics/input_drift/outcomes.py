"""Watching what a model says of its instances, its labels, and how often the two disagree.

A label is held against what the model says as it is about to learn the label. So bad labels show
at once, however long their rows have waited.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Floats, Int32s, Int64s, Records
from streams.base.state import State
from streams.events.inputs import InputProblem
from streams.events.predictions import NO_CLASS, Votes
from streams.events.translation import Piece
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.kernels.draws import mix
from streams.metrics.input_drift import messages
from streams.metrics.input_drift.collapse import COLLAPSE, add_error, add_label, end_run
from streams.metrics.input_drift.column_table import WINDOW_ROWS
from streams.metrics.input_drift.tallies import add_category, add_number
from streams.metrics.input_drift.watch import Manner, Moment, Watch, moment_of

_WINDOW_LABELS = 200
# Scores may move as they like in a window that has brought such a share of all that was learned.
_MOST_NEW_LABELS = 0.1
_YOUNG_ROWS = 1_000  # A model that has learned fewer is expected to err.
_LEAST_DOUBT = 1e-4

_PREDICTED, _DOUBT = range(2)
_COUNTS = np.dtype(
    [(name, "i8") for name in ("scores", "labels", "learned", "newly_learned", "seq", "replaced")]
    + [("time_ms", "f8")]
)
_NONE, _NO_NUMBERS, _NO_SERIALS = np.zeros(0, np.bool_), np.zeros(0), np.zeros(0, np.int64)


class _Rows(NamedTuple):
    """The first six are by row of a piece, and the votes by row of a span of it."""

    row_class: Int32s
    row_target: Floats
    learn_only: Booleans  # or empty, as may be the next three
    replaces: Booleans
    serials: Int64s
    times: Floats
    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats
    number_of_class: Floats  # It stays with a class when ids change. Empty in regression.


class OutcomeWatch:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._count = on_change, checked_once(_count_outcomes)
        self._counts: Records = np.array([(0, 0, 0, 0, 0, 0, -1)], _COUNTS)
        self._collapse: Records = np.zeros(1, COLLAPSE)
        self._collapsed_at: Moment | None = None
        self._scores = Watch(2, Manner(tolerance=1.5))
        self._labels = Watch(1, Manner(is_latching=True))
        self._scores.columns["is_used"] = self._labels.columns["is_used"] = True

    @property
    def problems(self) -> list[InputProblem]:
        return [
            *(messages.of_collapse(own) for own in self._collapse if own["is_raised"]),
            *(messages.of_labels(shift) for _, shift in self._labels.shifts[:1]),
            *(messages.of_scores(shift, at == _DOUBT) for at, shift in self._scores.shifts[:1]),
        ]

    def take(
        self, piece: Piece, votes: Votes, span: tuple[int, int], classes: Floats | None, seq: int
    ) -> None:
        block, counts, done = piece.block, self._counts[0], 0
        rows = _Rows(
            piece.translation.row_class,
            piece.translation.row_target,
            _NONE if block.learn_only is None else np.ascontiguousarray(block.learn_only),
            _NONE if block.replaces is None else np.ascontiguousarray(block.replaces),
            _NO_SERIALS if block.serials is None else np.ascontiguousarray(block.serials),
            _NO_NUMBERS if block.times is None else np.array(block.times, np.float64),
            votes.predicted,
            votes.classes_seen,
            votes.probabilities,
            _NO_NUMBERS if classes is None else classes,
        )
        counts["seq"] = seq
        state = self._counts, self._scores.tallies, self._labels.tallies, self._collapse
        while done < span[1]:
            done, has_collapsed = self._count(*state, rows, span, done)
            scores, labels, learned, newly_learned, *_ = self._counts.item()
            if scores == WINDOW_ROWS:
                if newly_learned > _MOST_NEW_LABELS * learned:
                    self._scores.start_again(slice(None))
                    self._on_change()
                counts["scores"] = counts["newly_learned"] = 0
                self._end_window(self._scores, WINDOW_ROWS)
            if labels == _WINDOW_LABELS:
                counts["labels"] = 0
                self._end_window(self._labels, _WINDOW_LABELS)
                if self._collapsed_at and self._labels.now.is_past(self._collapsed_at):
                    self._end_collapse(is_undone=False)
                    self._on_change()
            if has_collapsed:
                self._collapsed_at = self._labels.now
                self._on_change()

    def on_new_model(self, learned_rows: int, serial: int, is_of_same_labels: bool) -> None:
        """The labels are still held against those from before, in case bad ones keep coming."""
        counts = self._counts[0]
        counts["scores"] = counts["newly_learned"] = 0
        counts["learned"], counts["replaced"] = learned_rows, serial
        self._scores.start_again(slice(None))
        if not is_of_same_labels:
            counts["labels"] = 0
            self._labels.end_shifts()
            self._end_collapse(is_undone=True)
        if learned_rows < _YOUNG_ROWS:
            self._collapse[:], self._collapsed_at = 0, None

    def snapshot(self) -> State:
        facts = {"collapsed_at": self._collapsed_at and tuple(self._collapsed_at)}
        state = State(facts, {"counts": self._counts, "collapse": self._collapse}, {})
        return state.including(scores=self._scores.snapshot(), labels=self._labels.snapshot())

    def restore(self, state: State) -> None:
        self._counts[:], self._collapse[:] = state.arrays["counts"], state.arrays["collapse"]
        self._collapsed_at = (at := state.facts["collapsed_at"]) and moment_of(*at)
        self._scores.restore(state.part("scores"))
        self._labels.restore(state.part("labels"))

    def _end_window(self, watch: Watch, rows: int) -> None:
        *_, seq, _, time_ms = self._counts.item()
        if watch.end_window(len(watch.columns), rows, seq, time_ms):
            self._on_change()

    def _end_collapse(self, is_undone: bool) -> None:
        end_run(self._collapse[0], is_undone)
        self._collapsed_at = None


@kernel
def _count_outcomes(
    all_counts: Records,
    scores: Records,
    of_labels: Records,
    collapses: Records,
    rows: _Rows,
    span: tuple[int, int],
    first: int,
) -> tuple[int, bool]:
    """Up to the end of either window, or to a collapse. Returns the rows done, and which."""
    counts, labels, collapse = all_counts[0], of_labels[0], collapses[0]
    was_raised = collapse.is_raised
    is_regression = not len(rows.number_of_class)
    for done in range(first, span[1]):
        row, predicted = span[0] + done, rows.predicted[done]
        has_answer = rows.classes_seen[done] > 0
        if not (len(rows.learn_only) and rows.learn_only[row]):
            counts.seq += 1
            if len(rows.times) and not math.isnan(rows.times[row]):
                counts.time_ms = rows.times[row] // 60_000 * 60_000
            counts.scores += has_answer
            if has_answer and is_regression:
                add_number(scores[_PREDICTED], rows.probabilities[done, 0])
            elif has_answer:
                add_category(scores[_PREDICTED], _hash_of(rows, predicted))
                doubt = 1.0 - rows.probabilities[done, predicted]
                add_number(scores[_DOUBT], max(doubt, _LEAST_DOUBT))
        label, target = rows.row_class[row], rows.row_target[row]
        # Corrections come in batches, and contradict the model by their nature.
        if label != NO_CLASS and not (len(rows.replaces) and rows.replaces[row]):
            counts.learned += 1
            counts.newly_learned += 1
            counts.labels += has_answer
            # A row that a replaced model predicted may have lost part of its history.
            is_stale = len(rows.serials) > 0 and 0 <= rows.serials[row] < counts.replaced
            if has_answer and is_regression:
                add_number(labels, target)
                if not is_stale:
                    add_error(collapse, abs(target - rows.probabilities[done, 0]))
            elif has_answer:
                add_category(labels, _hash_of(rows, label))
                if not is_stale:
                    add_label(collapse, label != predicted, int(rows.number_of_class[label]))
        if collapse.is_raised != was_raised:
            collapse.seq = counts.seq
            return done + 1, True
        if counts.scores == WINDOW_ROWS or counts.labels == _WINDOW_LABELS:
            return done + 1, False
    return span[1], False


@inlined
def _hash_of(rows: _Rows, class_id: int) -> np.uint64:
    return mix(np.uint64(0), int(rows.number_of_class[class_id]))
