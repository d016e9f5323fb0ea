"""The running scores: each label against what the model and two baselines said of its instance."""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s, Record, Records
from streams.base.limits import MAX_CLASSES
from streams.base.state import State, under
from streams.events.predictions import ALERT, NO_CLASS, RANKED, Votes
from streams.events.public import ClassScore, RegressionScore, Score
from streams.events.translation import TURNED_AWAY, Piece
from streams.join.eviction import TURNS
from streams.join.ring import NOT_FOUND
from streams.join.tables import ARRIVED, EXAMPLES
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.metrics.detection import Detections, add_label, note_era, note_time, remove_label
from streams.metrics.positive import ERAS
from streams.metrics.ranks import RANKS

RECENT_LABELS = 1_000

# The usual label is the most frequent class, or in regression the mean.
SEEN = np.dtype(
    [(name, "i8") for name in ("scored", "unscored", "labels", "classes_left")]
    + [(name, "f8") for name in ("last", "usual", "sum")]
)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# It lets a probability that only corrections raise reach 0.95. Larger ones add more noise.
_MOST_UNDOING = 20.0
_CLASS_NUMBERS = 1 << 23  # Their differences are exact in 32 bits.

# An entry's `chance` is 0, or one more than a whole number made of its rank, its alert and its era.
# An era ends when earlier ranks no longer apply. All that is exact in 32 bits.
_ALERT_STATES = ALERT + 1
_NOT_RANKED, _NO_TIMES = np.zeros(0, RANKED), np.zeros(0)


class Totals(NamedTuple):
    seen: Records  # one record
    labels_of_class: Int64s
    # Ids change hands as classes leave. Waiting rows name a class by this, which stays with it.
    number_of_class: Floats
    errors: Floats  # summed, for the model and each baseline
    recent_errors: Floats  # a ring of the same, by label
    first_errors: Floats  # summed with no regard to corrections, so these never fall


class Rows(NamedTuple):
    """The first four are by row of a piece, and the others by row of a span of it."""

    row_class: Int32s
    row_target: Floats
    row_weight: Floats
    times: Floats  # or empty
    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats
    ranked: Records


class Scoreboard:
    def __init__(self, totals: Totals, detections: Detections, era: int) -> None:
        self.totals, self.detections, self._era = totals, detections, era
        self.ranked: Records = _NOT_RANKED  # of the votes that are noted next
        self._keep_score = checked_once(keep_score)

    @classmethod
    def empty(cls) -> "Scoreboard":
        classes = np.zeros(MAX_CLASSES, np.int64), np.arange(MAX_CLASSES, dtype=np.float64)
        errors = np.zeros(3), np.zeros((RECENT_LABELS, 3)), np.zeros(3)
        totals = Totals(np.zeros(1, SEEN), *classes, *errors)
        return cls(totals, Detections.empty(), 0)

    def snapshot(self) -> State:
        detections = State({}, self.detections.arrays(), {})
        return State({"era": self._era}, self.totals._asdict(), {}).including(detections=detections)

    @classmethod
    def resumed(cls, state: State) -> "Scoreboard":
        """One that comes from format 1 has no detections."""
        arrays = {"first_errors": state.arrays["errors"]} | state.arrays
        totals = Totals(*(arrays[name].copy() for name in Totals._fields))
        stored = under("detections", state.arrays)
        detections = Detections.resumed(stored) if stored else Detections.empty()
        return cls(totals, detections, state.facts.get("era", 0))

    @property
    def number_of_class(self) -> Floats:
        return self.totals.number_of_class

    def note(
        self,
        entries: tuple[Records, Records, Records],
        plan: Records,
        piece: Piece,
        votes: Votes,
        span: tuple[int, int],
        is_regression: bool,
    ) -> None:
        translation, times = piece.translation, piece.block.times
        times = _NO_TIMES if times is None else np.array(times, np.float64)
        rows = Rows(
            translation.row_class,
            translation.row_target,
            translation.row_weight,
            times,
            votes.predicted,
            votes.classes_seen,
            votes.probabilities,
            self.ranked,
        )
        board = self.totals, self.detections, self._era
        self._keep_score(*board, entries, plan, rows, span, is_regression)

    def forget_ranks(self) -> None:
        """Also those of the rows that wait."""
        self.detections, self._era = Detections.empty(), (self._era + 1) % ERAS

    def renumber_classes(self, new_of_old: Int32s) -> None:
        (seen,), counts, numbers, *_ = self.totals
        left, stayed = np.flatnonzero(new_of_old < 0), np.flatnonzero(new_of_old >= 0)
        counts[left] = 0
        numbers[left] = MAX_CLASSES + (seen["classes_left"] + np.arange(len(left))) % _CLASS_NUMBERS
        seen["classes_left"] += len(left)
        usual, unused = int(seen["usual"]), np.arange(len(new_of_old), MAX_CLASSES)
        old_of_new = np.concatenate([stayed[new_of_old[stayed].argsort()], left, unused])
        counts[:], numbers[:] = counts[old_of_new], numbers[old_of_new]
        seen["usual"] = new_of_old[usual] if usual in stayed else counts.argmax()

    def adopt_classes(self, old_names: list[str], new_names: list[str]) -> None:
        """For another model's classes. One that both have keeps its number and its count."""
        ids = {name: at for at, name in enumerate(new_names)}
        new_of_old = np.array([ids.get(name, NO_CLASS) for name in old_names], np.int32)
        stays, usual = new_of_old >= 0, int(self.totals.seen["usual"][0])
        (seen,), counts, numbers, *_ = self.totals
        kept = counts[: len(stays)][stays], numbers[: len(stays)][stays]
        counts[:], fresh = 0, seen["classes_left"] + np.arange(MAX_CLASSES)
        numbers[:] = MAX_CLASSES + fresh % _CLASS_NUMBERS
        seen["classes_left"] += MAX_CLASSES
        counts[new_of_old[stays]], numbers[new_of_old[stays]] = kept
        if old_names:
            seen["usual"] = new_of_old[usual] if stays[usual] else counts.argmax()

    @property
    def unscored(self) -> int:
        return int(self.totals.seen["unscored"][0])

    @property
    def scored(self) -> int:
        return int(self.totals.seen["scored"][0])

    def overall(self, is_regression: bool) -> Score | None:
        return _score(self.scored, self.totals.errors, is_regression)

    def recent(self, is_regression: bool) -> Score | None:
        errors = self.totals.recent_errors.sum(0)
        return _score(min(self.scored, RECENT_LABELS), errors, is_regression)


def _score(scored: int, errors: Floats, is_regression: bool) -> Score | None:
    if not scored:
        return None
    figures = (errors if is_regression else scored - errors) / scored
    kind = RegressionScore if is_regression else ClassScore
    return kind.of(scored, *figures.tolist())


@kernel
def keep_score(
    board: Totals,
    detections: Detections,
    own_era: int,
    entries: tuple[Records, Records, Records],
    plan: Records,
    rows: Rows,
    span: tuple[int, int],
    is_regression: bool,
) -> None:
    """As in `evaluate`, a row whose prediction was null is scored for nobody.

    `entries` has the entries and the labels of the instances' ring, and a spare entry for a row
    that is not in it.
    """
    (first_row, count), (waiting, labels, spare) = span, entries
    for done in range(count):
        row = first_row + done
        is_learned, target = rows.row_class[row] != NO_CLASS, rows.row_target[row]
        has_label = is_learned or (target == TURNED_AWAY and not is_regression)
        truth = target if is_regression else _number_of(board, target)
        era = 0 if is_regression else (own_era + rows.ranked[done].era) % ERAS
        note_era(detections, era)
        former, turn = math.nan, 0  # of the label that this one corrects
        if plan[row].origin != EXAMPLES:
            at = plan[row].at
            entry = spare[0] if at == NOT_FOUND else waiting[at % len(waiting)]
            if plan[row].origin == ARRIVED:
                if not rows.classes_seen[done]:
                    entry.sent = math.nan
                elif is_regression:
                    entry.sent = rows.probabilities[done, 0]
                else:
                    entry.sent = _number_of(board, rows.predicted[done])
                    own = rows.ranked[done]
                    entry.chance = 1 + own.rank + RANKS * (own.alert + _ALERT_STATES * era)
                if len(rows.times):
                    note_time(detections, rows.times[row])
                _note_baselines(board, entry, is_regression)
            if has_label and at != NOT_FOUND:
                given = labels[at % len(labels)]
                former, given.scored, given.undoing = (
                    float(np.float64(given.scored)),
                    _narrowed(truth),
                    1.0,
                )
                if math.isnan(former):
                    given.turn = board.seen[0].scored & TURNS
                turn = int(np.int64(given.turn))
                if is_learned and rows.row_weight[row] > 0 and not is_regression:
                    given.undoing = _undoing(rows, done, rows.row_class[row])
            if has_label and math.isnan(entry.sent):
                board.seen[0].unscored += math.isnan(former)
            elif has_label:
                if math.isnan(former):
                    _add_errors(board, entry, truth, is_regression)
                else:
                    _correct_errors(board, entry, (former, truth), turn, is_regression)
                chance = int(entry.chance) - 1
                if not is_regression and chance // (RANKS * _ALERT_STATES) == era:
                    sides = rows.ranked[done]
                    actual, sent = _side_of(board, sides, truth), _side_of(board, sides, entry.sent)
                    alert = chance // RANKS % _ALERT_STATES
                    if not math.isnan(former):
                        side = _side_of(board, sides, former)
                        remove_label(detections, side, chance % RANKS, sent, alert)
                    add_label(detections, actual, chance % RANKS, sent, alert)
        if is_learned:
            if math.isnan(former):
                board.seen[0].last = truth
            else:
                _take_from_usual(board, former, is_regression)
            _update_usual(board, target, is_regression)


@inlined
def _undoing(rows: Rows, done: int, label: int) -> float:
    """The weight at which a correction also cancels what this label is about to teach.

    A label moves the log odds of a rival class by -p, where p is the rival's probability, and one
    of the rival by 1 - p for each unit of weight. So at 1 / (1 - p), the two add up to 1 - p, as
    if the rival had been the only label. The likeliest rival stands for whichever comes.
    """
    rival = 0.0
    for other in range(rows.classes_seen[done]):
        rival = rival if other == label else max(rival, rows.probabilities[done, other])
    return 1.0 / max(1.0 - rival, 1.0 / _MOST_UNDOING)


@inlined
def _number_of(board: Totals, class_id: float) -> float:
    return float(board.number_of_class[int(class_id)]) if class_id >= 0 else -1.0


@inlined
def _side_of(board: Totals, sides: Record, number: float) -> int:
    if sides.all_but != NO_CLASS:
        is_positive = number != _number_of(board, sides.all_but)
    else:
        is_positive = sides.positive != NO_CLASS and number == _number_of(board, sides.positive)
    return int(sides.side if is_positive else 1 - sides.side)


@inlined
def _note_baselines(board: Totals, entry: Record, is_regression: bool) -> None:
    seen = board.seen[0]
    if seen.labels:
        usual = seen.usual if is_regression else _number_of(board, seen.usual)
        entry.no_change = _narrowed(seen.last - entry.sent)
        entry.usual = _narrowed(usual - entry.sent)
    else:
        # A loaded model predicts before the baselines have a label. They borrow its prediction.
        entry.no_change = entry.usual = 0.0


@inlined
def _narrowed(number: float) -> float:
    return min(max(number, -_LARGEST_FLOAT32), _LARGEST_FLOAT32)


@inlined
def _errors_of(entry: Record, target: float, is_regression: bool) -> tuple[float, float, float]:
    miss = target - entry.sent
    own, no_change, usual = abs(miss), abs(miss - entry.no_change), abs(miss - entry.usual)
    if is_regression:
        return own, no_change, usual
    return 1.0 * (own != 0.0), 1.0 * (no_change != 0.0), 1.0 * (usual != 0.0)


@inlined
def _add_errors(board: Totals, entry: Record, target: float, is_regression: bool) -> None:
    errors, place = _errors_of(entry, target, is_regression), board.seen[0].scored % RECENT_LABELS
    for who in range(len(errors)):
        board.errors[who] += errors[who]
        board.first_errors[who] += errors[who]
        board.recent_errors[place, who] = errors[who]
    board.seen[0].scored += 1


@inlined
def _correct_errors(
    board: Totals, entry: Record, labels: tuple[float, float], turn: int, is_regression: bool
) -> None:
    """From one label to another."""
    old = _errors_of(entry, labels[0], is_regression)
    new = _errors_of(entry, labels[1], is_regression)
    scored = board.seen[0].scored
    age = (scored - turn) & TURNS
    for who in range(len(new)):
        board.errors[who] = max(board.errors[who] + new[who] - old[who], 0.0)
        if age <= RECENT_LABELS:
            board.recent_errors[(scored - age) % RECENT_LABELS, who] = new[who]


@inlined
def _take_from_usual(board: Totals, label: float, is_regression: bool) -> None:
    seen, counts = board.seen[0], board.labels_of_class
    if is_regression:
        seen.labels, seen.sum = seen.labels - 1, seen.sum - label
        return
    for class_id in range(len(counts)):
        if board.number_of_class[class_id] == label and counts[class_id]:
            seen.labels, counts[class_id] = seen.labels - 1, counts[class_id] - 1
            return


@inlined
def _update_usual(board: Totals, target: float, is_regression: bool) -> None:
    seen, counts = board.seen[0], board.labels_of_class
    seen.labels += 1
    if is_regression:
        seen.sum += target
        seen.usual = seen.sum / seen.labels
    else:
        counts[int(target)] += 1
        if counts[int(target)] > counts[int(seen.usual)]:
            seen.usual = target
