"""Learning the row in hand: its new features, its label, and its place in the window."""

import numpy as np

from streams.arrays import Record
from streams.compiled import inlined, kernel
from streams.trees.stacked import classification, kalman, regression
from streams.trees.stacked.drift import watch
from streams.trees.stacked.model import CURRENT, Model, Rules
from streams.trees.stacked.omitted_zeros import note_presence
from streams.trees.stacked.rounds import stored_bytes
from streams.trees.stacked.row import CELLS, Row, find_terms
from streams.trees.stacked.scaling import track
from streams.trees.stacked.window import END_CELL, FIRST_ROW, Window, close_row
from streams.trees.vocabulary import NOT_A_CATEGORY, Translation

_WEIGHT_MEMORY_ROWS = 10_000
_LEAST_WEIGHT, _MOST_WEIGHT = 1e-9, 1e3
_ROWS_PER_CHECK, _MOST_MEAN_OVER_HEAVIEST = 256, 10.0


@inlined
def learn(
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
    weight = _relative(clock, weight)
    # The prediction that was sent for the first row of a class could not have named it.
    classes_then = model.sent[max(slot, CURRENT)].classes
    is_judged = not clock.is_half_done and (0 if rules.is_regression else target) < classes_then
    clock.is_half_done = False

    if _meet_features(model, row, translation):
        find_terms(model, rules, row, translation)
        kalman.sum_values(model, row)
    if rules.is_regression:
        target, error = regression.learn(model, row, slot, target, weight, is_judged)
    else:
        error = classification.learn(model, row, slot, int(target), weight, is_judged)
    kalman.take_step(model, row)
    if is_judged:
        watch(clock, error)
    _keep(model, window, row, translation, target, weight, error)


@inlined
def _relative(clock: Record, weight: float) -> float:
    """Only the ratios of weights count, so that amounts of money can serve as they are."""
    weight = min(weight, _MOST_WEIGHT * clock.mean_weight) if clock.learned_rows else weight
    rate = 1.0 / min(clock.learned_rows + 1, _WEIGHT_MEMORY_ROWS)
    clock.mean_weight += rate * (weight - clock.mean_weight)
    clock.heaviest = max(clock.heaviest, weight)
    if clock.learned_rows % _ROWS_PER_CHECK == _ROWS_PER_CHECK - 1:
        # After a wild first weight, or a change of unit, the mean would take for ever to fall.
        if clock.mean_weight > _MOST_MEAN_OVER_HEAVIEST * clock.heaviest:
            clock.mean_weight = clock.heaviest
        clock.heaviest = 0.0
    return float(max(weight / clock.mean_weight, _LEAST_WEIGHT))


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
            note_presence(model.scalers[column], clock.learned_rows, row.numbers[column])
            clock.has_zero |= row.numbers[column] == 0.0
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
