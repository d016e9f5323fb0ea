"""The aggregator's row loop. Within a round the trees keep their shape, and only values learn."""

from typing import NamedTuple

from streams.arrays import Booleans, Int32s
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.rows import LOST_SLOT
from streams.trees.learner import Votes
from streams.trees.stacked import classification, kalman, regression
from streams.trees.stacked.effects import name_effects
from streams.trees.stacked.learning import learn
from streams.trees.stacked.model import CURRENT, HEADS, UNKEPT, Model, Rules
from streams.trees.stacked.rounds import round_is_over
from streams.trees.stacked.row import Cells, Row, find_path, find_terms, put_down, take_cells
from streams.trees.stacked.window import Window
from streams.trees.vocabulary import Translation

ROWS_DONE, ROUND_OVER, NEW_CLASS = range(3)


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
        _predict(model, rules, row, votes, done)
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
            learn(model, rules, window, row, translation, slot, target, weight)
        put_down(row)
        if label != NO_CLASS and round_is_over(model, rules):
            return done + 1, ROUND_OVER
    return rows, ROWS_DONE


@inlined
def _predict(model: Model, rules: Rules, row: Row, votes: Votes, done: int) -> None:
    """Also puts all that went into the prediction in the current slot."""
    sent, best = model.sent[CURRENT], 0
    sent.learned_rows, sent.classes = model.clock[0].learned_rows, model.clock[0].classes
    for head in range(HEADS):
        sent.mix[head] = model.mix[head]
    kalman.sum_values(model, row)
    if rules.is_regression:
        votes.probabilities[done, 0] = regression.estimate(model, row)
    else:
        best = classification.score(model, row, votes.probabilities[done])
    votes.predicted[done] = best if sent.classes else NO_CLASS
    votes.classes_seen[done] = sent.classes


@inlined
def _slot_for(model: Model, schedule: Schedule, at: int) -> int:
    """Keep this prediction if its label will follow. Returns where the row's sent one is."""
    if len(schedule.slots) and schedule.slots[at] == LOST_SLOT:
        return UNKEPT
    slot = schedule.slots[at] + 1 if len(schedule.slots) else CURRENT
    if slot == CURRENT or slot >= len(model.sent):
        return CURRENT
    if not (len(schedule.learn_only) and schedule.learn_only[at]):
        model.sent[slot] = model.sent[CURRENT]
        for place in range(model.sent_scores.shape[1]):
            model.sent_scores[slot, place] = model.sent_scores[CURRENT, place]
    return slot
