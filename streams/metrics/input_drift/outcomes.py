"""Watching what a model says of its instances, its labels, and how often the two disagree.

A label is held against what the model says as it is about to learn the label. So bad labels show
at once however late they are, and rows that a replaced model predicted do not count against this.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Floats, Int32s, Records
from streams.base.state import State
from streams.events.inputs import InputProblem
from streams.events.predictions import NO_CLASS, Votes
from streams.events.translation import Piece
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.kernels.draws import mix
from streams.metrics.input_drift import messages
from streams.metrics.input_drift.column_table import WINDOW_ROWS
from streams.metrics.input_drift.references import Rules
from streams.metrics.input_drift.tallies import add_category, add_number
from streams.metrics.input_drift.watch import Manner, Watch

# A model takes to bad labels within a few hundred, so their errors show only in a short window.
_WINDOW_LABELS = 200
# Scores may move as they like in a window that has brought such a share of all that was learned.
_MOST_NEW_LABELS = 0.1
_YOUNG_ROWS = 1_000  # A model that has learned fewer is expected to err.
_LEAST_DOUBT = 1e-4

_PREDICTED, _DOUBT = range(2)
_MANNERS = {
    "scores": (2, Manner(Rules(tolerance=1.5), patience=3)),
    "labels": (1, Manner(Rules(), patience=3, is_latching=True)),
    "errors": (1, Manner(Rules(tolerance=1.5, is_error=True), patience=1, is_latching=True)),
}
_COUNTS = np.dtype(
    [(name, "i8") for name in ("scores", "labels", "learned", "newly_learned", "seq")]
    + [("time_ms", "f8")]
)
_NONE, _NO_NUMBERS = np.zeros(0, np.bool_), np.zeros(0)


class _Rows(NamedTuple):
    """The first five are by row of a piece, and the votes by row of a span of it."""

    row_class: Int32s
    row_target: Floats
    learn_only: Booleans  # or empty, as may be the next two
    replaces: Booleans
    times: Floats
    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats
    number_of_class: Floats  # It stays with a class when ids change. Empty in regression.


class OutcomeWatch:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._count = on_change, checked_once(_count_outcomes)
        self._counts: Records = np.array([(0, 0, 0, 0, 0, -1)], _COUNTS)
        self._watches = {name: Watch(*each) for name, each in _MANNERS.items()}
        for watch in self._watches.values():
            watch.columns["is_used"] = True
        self._tallies = tuple(each.tallies for each in self._watches.values())

    @property
    def problems(self) -> list[InputProblem]:
        scores, labels, errors = (each.shifts[:1] for each in self._watches.values())
        return [
            *(messages.of_errors(shift) for _, shift in errors),
            *(messages.of_labels(shift) for _, shift in labels),
            *(messages.of_scores(shift, is_doubt=at == _DOUBT) for at, shift in scores),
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
            _NO_NUMBERS if block.times is None else np.require(block.times, np.float64, ["C", "W"]),
            votes.predicted,
            votes.classes_seen,
            votes.probabilities,
            _NO_NUMBERS if classes is None else classes,
        )
        counts["seq"] = seq
        while done < span[1]:
            done = self._count(self._counts, self._tallies, rows, span, done)
            scores, labels, learned, newly_learned, *_ = self._counts.item()
            if scores == WINDOW_ROWS:
                if newly_learned > _MOST_NEW_LABELS * learned:
                    self._watches["scores"].start_again(slice(None))
                    self._on_change()
                counts["scores"] = counts["newly_learned"] = 0
                self._end_window("scores", WINDOW_ROWS)
            if labels == _WINDOW_LABELS:
                counts["labels"] = 0
                self._end_window("errors", _WINDOW_LABELS)
                self._end_window("labels", _WINDOW_LABELS)

    def on_new_model(self, learned_rows: int, is_of_same_labels: bool) -> None:
        """The labels are still held against those from before, in case bad ones keep coming."""
        counts, (scores, labels, errors) = self._counts[0], self._watches.values()
        counts["scores"] = counts["newly_learned"] = 0
        counts["learned"] = learned_rows
        scores.start_again(slice(None))
        if not is_of_same_labels:
            counts["labels"] = 0
            labels.end_shifts()
            errors.end_shifts()
        if learned_rows < _YOUNG_ROWS:
            errors.start_again(slice(None))

    def snapshot(self) -> State:
        parts = {name: watch.snapshot() for name, watch in self._watches.items()}
        return State({}, {"counts": self._counts}, {}).including(**parts)

    def restore(self, state: State) -> None:
        self._counts[:] = state.arrays["counts"]
        for name, watch in self._watches.items():
            watch.restore(state.part(name))

    def _end_window(self, name: str, rows: int) -> None:
        watch, (*_, seq, time_ms) = self._watches[name], self._counts.item()
        if watch.end_window(len(watch.columns), rows, seq, time_ms):
            self._on_change()


@kernel
def _count_outcomes(
    all_counts: Records,
    tallies: tuple[Records, ...],
    rows: _Rows,
    span: tuple[int, int],
    first: int,
) -> int:
    """Up to the end of either window. Returns how many rows of the span are done."""
    counts, scores, labels, errors = all_counts[0], tallies[0], tallies[1][0], tallies[2][0]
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
            if has_answer and is_regression:
                add_number(labels, target)
                add_number(errors, target - rows.probabilities[done, 0])
            elif has_answer:
                add_category(labels, _hash_of(rows, label))
                errors.present += label != predicted
        if counts.scores == WINDOW_ROWS or counts.labels == _WINDOW_LABELS:
            return done + 1
    return span[1]


@inlined
def _hash_of(rows: _Rows, class_id: int) -> np.uint64:
    return mix(np.uint64(0), int(rows.number_of_class[class_id]))
