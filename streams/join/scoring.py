"""The running scores: each label against what the model and two baselines said of its instance."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Floats, Int64s, Record, Records
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.public import ClassScore, RegressionScore, Score
from streams.join.ring import entry_of
from streams.join.tables import ARRIVED, LABELS, Tables
from streams.limits import MAX_CLASSES
from streams.trees.learner import Votes
from streams.trees.vocabulary import Translation

RECENT_LABELS = 1_000

# The usual label is the most frequent class, or in regression the mean.
_SEEN = np.dtype(
    [("scored", "i8"), ("labels", "i8"), ("last", "f8"), ("usual", "f8"), ("sum", "f8")]
)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Scoreboard(NamedTuple):
    seen: Records  # one record
    labels_of_class: Int64s
    errors: Floats  # summed, for the model and each baseline
    recent_errors: Floats  # a ring of the same, by label

    @classmethod
    def empty(cls) -> "Scoreboard":
        classes = np.zeros(MAX_CLASSES, np.int64)
        return cls(np.zeros(1, _SEEN), classes, np.zeros(3), np.zeros((RECENT_LABELS, 3)))

    @property
    def scored(self) -> int:
        return int(self.seen["scored"][0])

    def overall(self, is_regression: bool) -> Score | None:
        return _score(self.scored, self.errors, is_regression)

    def recent(self, is_regression: bool) -> Score | None:
        return _score(min(self.scored, RECENT_LABELS), self.recent_errors.sum(0), is_regression)


def _score(scored: int, errors: Floats, is_regression: bool) -> Score | None:
    if not scored:
        return None
    figures = (errors if is_regression else scored - errors) / scored
    kind = RegressionScore if is_regression else ClassScore
    return kind.of(scored, *figures.tolist())


@kernel
def keep_score(
    board: Scoreboard,
    tables: Tables,
    plan: Records,
    translation: Translation,
    votes: Votes,
    span: tuple[int, int],
    is_regression: bool,
) -> None:
    """As in `evaluate`, a null prediction is a wrong class, and has no error as a number."""
    first_row, rows = span
    for done in range(rows):
        row = first_row + done
        has_label, target = translation.row_class[row] != NO_CLASS, translation.row_target[row]
        if plan[row].origin != LABELS:
            entry = entry_of(tables.instances, plan[row].number)
            if plan[row].origin == ARRIVED:
                sent = votes.probabilities[done, 0] if is_regression else votes.predicted[done]
                entry.sent = sent if votes.classes_seen[done] else math.nan
                _note_baselines(board.seen[0], entry, is_regression)
            if has_label and not (is_regression and math.isnan(entry.sent)):
                _add_errors(board, entry, target, is_regression)
        if has_label:
            _teach_baselines(board, target, is_regression)


@inlined
def _note_baselines(seen: Record, entry: Record, is_regression: bool) -> None:
    if seen.labels:
        entry.no_change = _narrowed(seen.last - entry.sent)
        entry.usual = _narrowed(seen.usual - entry.sent)
    else:
        # A loaded model predicts before the baselines have a label. They borrow its estimate.
        entry.no_change = entry.usual = 0.0 if is_regression else math.nan


@inlined
def _narrowed(number: float) -> float:
    return min(max(number, -_LARGEST_FLOAT32), _LARGEST_FLOAT32)


@inlined
def _add_errors(board: Scoreboard, entry: Record, target: float, is_regression: bool) -> None:
    miss, place = target - entry.sent, board.seen[0].scored % RECENT_LABELS
    misses = (miss, miss - entry.no_change, miss - entry.usual)
    for who in range(len(misses)):
        error = abs(misses[who]) if is_regression else 1.0 * (misses[who] != 0.0)
        board.errors[who] += error
        board.recent_errors[place, who] = error
    board.seen[0].scored += 1


@inlined
def _teach_baselines(board: Scoreboard, target: float, is_regression: bool) -> None:
    seen, counts = board.seen[0], board.labels_of_class
    seen.labels, seen.last = seen.labels + 1, target
    if is_regression:
        seen.sum += target
        seen.usual = seen.sum / seen.labels
    else:
        counts[int(target)] += 1
        if counts[int(target)] > counts[int(seen.usual)]:
            seen.usual = target
