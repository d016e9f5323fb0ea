"""The aggregator's row loop. Within a round the trees keep their shape, and only values learn."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Booleans, Int32s
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.trees.learner import Votes
from streams.trees.stacked import kalman, mixing
from streams.trees.stacked.drift import watch
from streams.trees.stacked.effects import name_effects
from streams.trees.stacked.mixing import MIXED
from streams.trees.stacked.model import BOOSTED, HEADS, LINEAR, LONG_VOTE, SHORT_VOTE, Model, Rules
from streams.trees.stacked.rounds import round_is_over, stored_bytes
from streams.trees.stacked.row import CELLS, Cells, Row, find_path, find_terms, put_down, take_cells
from streams.trees.stacked.scaling import spread_of, standardised, track
from streams.trees.stacked.votes import (
    SHARE_FLOOR,
    count_class,
    count_target,
    judge_member,
    mean_targets,
    sum_shares,
)
from streams.trees.stacked.window import END_CELL, FIRST_ROW, Window, close_row
from streams.trees.vocabulary import NOT_A_CATEGORY, Translation

ROWS_DONE, ROUND_OVER, NEW_CLASS = range(3)

_CURRENT = 0
_LOWEST_SCORE = -9.0
_WEIGHT_MEMORY_ROWS = 10_000
_LEAST_WEIGHT = 1e-9
# In spreads from the centre. One wild target must not spoil the means of its leaves.
_TARGET_LIMIT = 30.0
_NOISE_MEMORY_ROWS = 500
_LEAST_NOISE = 1e-4


class Schedule(NamedTuple):
    """A block's `learn_only` and `slots`. Either is empty if the block has none."""

    learn_only: Booleans
    slots: Int32s


@kernel
def run_rows(
    model: Model,
    rules: Rules,
    window: Window,
    row: Row,
    cells: Cells,
    translation: Translation,
    schedule: Schedule,
    span: tuple[int, int],
    votes: Votes,
) -> tuple[int, int]:
    """Predict and learn some rows, or until the driver is needed. Returns how many, and why."""
    clock, (first_row, rows) = model.clock[0], span
    for done in range(rows):
        at = first_row + done
        take_cells(row, cells, translation, at)
        find_terms(model, rules, row, translation)
        find_path(model, row)
        _score(model, rules, row)
        _vote(model, rules, row, votes, done)
        if votes.effects.shape[1]:
            name_effects(
                model, rules, row, translation.features, translation.name_of_column, votes, done
            )
        slot = _slot_for(model, schedule, at)
        label = translation.row_class[at]
        if label >= clock.classes:
            put_down(row)
            return done, NEW_CLASS
        if label != NO_CLASS:
            target, weight = translation.row_target[at], translation.row_weight[at]
            _learn(model, rules, window, row, translation, slot, target, weight)
        put_down(row)
        if label != NO_CLASS and round_is_over(model, rules):
            return done + 1, ROUND_OVER
    return rows, ROWS_DONE


@inlined
def _score(model: Model, rules: Rules, row: Row) -> None:
    """Put every head's scores in the current slot."""
    sent, scores, lanes = model.sent[_CURRENT], model.sent_scores, model.steps.shape[1] // 2
    sent.classes = classes = model.clock[0].classes
    for head in range(HEADS):
        sent.mix[head] = model.mix[head]
    kalman.sum_values(model, row)
    if rules.is_regression:
        scaler = model.target_scaler[0]
        sent.centre, sent.spread = scaler.centre, spread_of(scaler)
        long, short = mean_targets(model, row, scaler.centre)
        scores[_CURRENT, LINEAR * lanes] = row.sums[LINEAR, 0]
        scores[_CURRENT, BOOSTED * lanes] = row.sums[BOOSTED, 0]
        scores[_CURRENT, LONG_VOTE * lanes] = standardised(scaler, long, _TARGET_LIMIT)
        scores[_CURRENT, SHORT_VOTE * lanes] = standardised(scaler, short, _TARGET_LIMIT)
        return
    sum_shares(model, row)
    for head in (LINEAR, BOOSTED):
        divisor = kalman.softmax(row, head, classes)
        for label in range(classes):
            score = max(row.sums[head, label] - divisor, _LOWEST_SCORE)
            scores[_CURRENT, head * lanes + label] = score
    for head in (LONG_VOTE, SHORT_VOTE):
        for label in range(classes):
            share = row.sums[head, label] + np.float32(SHARE_FLOOR)
            scores[_CURRENT, head * lanes + label] = math.log(share)
    mixing.mix_classes(model, row, _CURRENT)


@inlined
def _vote(model: Model, rules: Rules, row: Row, votes: Votes, done: int) -> None:
    sent = model.sent[_CURRENT]
    best = 0 if sent.classes else NO_CLASS
    if rules.is_regression:
        votes.probabilities[done, 0] = sent.centre + sent.spread * mixing.mixed_score(model, 0, 0)
    else:
        for label in range(sent.classes):
            votes.probabilities[done, label] = row.probabilities[MIXED, label]
            if row.probabilities[MIXED, label] > row.probabilities[MIXED, best]:
                best = label
    votes.predicted[done] = best
    votes.classes_seen[done] = sent.classes


@inlined
def _slot_for(model: Model, schedule: Schedule, at: int) -> int:
    """Keep this prediction if its label will follow. Returns where the row's sent one is."""
    slot = schedule.slots[at] + 1 if len(schedule.slots) else _CURRENT
    if slot == _CURRENT or slot >= len(model.sent):
        return _CURRENT
    if not (len(schedule.learn_only) and schedule.learn_only[at]):
        model.sent[slot] = model.sent[_CURRENT]
        for place in range(model.sent_scores.shape[1]):
            model.sent_scores[slot, place] = model.sent_scores[_CURRENT, place]
    return slot


@inlined
def _learn(
    model: Model,
    rules: Rules,
    window: Window,
    row: Row,
    translation: Translation,
    slot: int,
    target: float,
    weight: float,
) -> None:
    clock = model.clock[0]
    # Only the ratios of weights count, so that amounts of money can serve as they are.
    rate = 1.0 / min(clock.learned_rows + 1, _WEIGHT_MEMORY_ROWS)
    clock.mean_weight += rate * (weight - clock.mean_weight)
    weight = max(weight / clock.mean_weight, _LEAST_WEIGHT)
    # The prediction that was sent for the first row of a class could not have named it.
    is_judged = (
        not clock.is_half_done and (0 if rules.is_regression else target) < model.sent[slot].classes
    )
    clock.is_half_done = False

    if _meet_features(model, row, translation):
        find_terms(model, rules, row, translation)
        kalman.sum_values(model, row)
    if rules.is_regression:
        target, error = _learn_target(model, row, slot, target, weight, is_judged)
    else:
        error = _learn_class(model, row, slot, int(target), weight, is_judged)
    kalman.take_step(model, row)
    if is_judged:
        watch(clock, error)
    _keep(model, window, row, translation, target, weight, error)


@inlined
def _meet_features(model: Model, row: Row, translation: Translation) -> bool:
    """Ids go up in the order of learning, so the new ones are those past the clock's."""
    clock, highest = model.clock[0], -1
    for cell in range(row.counts[CELLS]):
        highest = max(highest, row.feature_of_column[np.uint32(row.columns[cell])])
    if highest < clock.features:
        return False
    for feature in range(clock.features, highest + 1):
        clock.columns = max(clock.columns, translation.features[feature].column + 1)
        category = translation.features[feature].category
        clock.most_categories = max(clock.most_categories, category + 1)
        if feature + 1 < len(model.linear):
            kalman.start_term(model, feature + 1, 0, clock.classes)
    clock.features = highest + 1
    return True


@inlined
def _learn_class(
    model: Model, row: Row, slot: int, label: int, weight: float, is_judged: bool
) -> float:
    error = 1.0
    if is_judged:
        if slot != _CURRENT:
            mixing.mix_classes(model, row, slot)
        error = 1.0 - row.probabilities[MIXED, label]
        mixing.fit_class(model, row, slot, label, weight)
    kalman.set_class_gains(row, model.clock[0].classes, label, weight)
    for at in range(len(model.members)):
        index = np.uint32(row.leaves[at])
        member = model.members[np.uint32(model.leaves[index].member)]
        judge_member(member, 1.0 - model.shares[index, label], weight)
        count_class(model, index, label, weight)
    return error


@inlined
def _learn_target(
    model: Model, row: Row, slot: int, target: float, weight: float, is_judged: bool
) -> tuple[float, float]:
    """Everything is in units of the target's spread, so its scale changes nothing."""
    clock, scaler, sent = model.clock[0], model.target_scaler[0], model.sent[slot]
    given, reach = target, _TARGET_LIMIT / 4 * scaler.reach if scaler.rows else math.inf
    target = min(max(target, scaler.centre - reach), scaler.centre + reach)
    noise = max(clock.noise, _LEAST_NOISE) if clock.watched_rows + clock.drift_at_row else 1.0

    error = 0.5
    if is_judged and sent.spread > 0.0:
        actual = min(max((target - sent.centre) / sent.spread, -_TARGET_LIMIT), _TARGET_LIMIT)
        miss = actual - mixing.mixed_score(model, slot, 0)
        error = _bounded(miss)
        mixing.fit_target(model, row, slot, miss, weight * _precision(miss, noise))
        rate = 1.0 / min(clock.learned_rows, _NOISE_MEMORY_ROWS)
        clock.noise = noise + min(0.5, weight * rate) * (min(miss * miss, 16.0 * noise) - noise)
    elif clock.noise == 0.0:
        clock.noise = 1.0
    actual = standardised(scaler, target, _TARGET_LIMIT)
    for head in (LINEAR, BOOSTED):
        miss = actual - row.sums[head, 0]
        precision = weight * _precision(miss, _HEAD_NOISE)
        kalman.set_gains(row, head, 0, precision * miss, precision)
    for at in range(len(model.members)):
        leaf = model.leaves[row.leaves[at]]
        miss = (target - leaf.long_mean) * scaler.inverse_spread
        judge_member(model.members[leaf.member], _bounded(miss), weight)
        count_target(leaf, target, weight)
    track(scaler, given)
    return target, error


_HEAD_NOISE = 4.0


@inlined
def _bounded(miss: float) -> float:
    """A miss in spreads, as an error from 0 to 1."""
    return 1.0 - 1.0 / (1.0 + 2.0 * abs(miss))


@inlined
def _precision(miss: float, noise: float) -> float:
    """Huber's weight: a miss of many times the usual size pulls no harder than one of three."""
    return 1.0 / max(noise, math.sqrt(noise) * abs(miss) / 3.0)


@inlined
def _keep(
    model: Model,
    window: Window,
    row: Row,
    translation: Translation,
    target: float,
    weight: float,
    error: float,
) -> None:
    """Put the row in the window, and on the list of each of its leaves."""
    clock, start = model.clock[0], window.marks[END_CELL]
    for cell in range(row.counts[CELLS]):
        column = np.uint32(row.columns[cell])
        window.cell_column[np.uint64(start + cell)] = column
        window.cell_value[np.uint64(start + cell)] = row.numbers[column]
        if (
            translation.features[np.uint32(row.feature_of_column[column])].category
            == NOT_A_CATEGORY
        ):
            track(model.scalers[column], row.numbers[column])
    kept = close_row(window, row.counts[CELLS], target)
    kept.weight, kept.error = weight, error
    place = np.uint64(clock.learned_rows - window.marks[FIRST_ROW])
    for at in range(len(model.members)):
        leaf = model.leaves[np.uint32(row.leaves[at])]
        is_linked = leaf.newest_row >= clock.oldest_row
        window.links[np.uint32(leaf.member), place] = (
            clock.learned_rows - leaf.newest_row
        ) * is_linked
        leaf.newest_row = clock.learned_rows
        leaf.rows += 1.0
        leaf.rows_until_try -= 1
    clock.learned_rows += 1
    clock.round_bytes += stored_bytes(model, row.counts[CELLS])


@kernel
def add_class(model: Model) -> None:
    """Called between predicting and learning the first row of a class, once there is room."""
    clock = model.clock[0]
    for at in range(min(clock.features + 1, len(model.linear))):
        kalman.start_term(model, at, clock.classes, clock.classes + 1)
    for index in range(len(model.nodes)):
        model.steps[index, model.steps.shape[1] // 2 + clock.classes] = kalman.NODE_VARIANCE
    clock.classes += 1
    clock.is_half_done = True
