"""The aggregator's row loop: SAMME votes, then Oza and Russell's online boosting."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Floats, Int32s
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.splits import ORDINAL_BITS
from streams.trees.draws import mix, poisson
from streams.trees.oza.forest import Forest, Rules, count_at_leaf, find_leaves
from streams.trees.oza.growth import ask, decide, decision_is_due
from streams.trees.oza.outgoing import Outgoing, end_entry, has_room, observe_at_leaf
from streams.trees.oza.window import Window, cells_of


class Votes(NamedTuple):
    """The outputs for a run of rows. `probabilities` starts as zeros."""

    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats


@kernel
def run_rows(
    forest: Forest,
    rules: Rules,
    window: Window,
    outgoing: Outgoing,
    value_of_column: Floats,
    first_row: int,
    votes: Votes,
) -> tuple[int, bool]:
    """Predict and learn rows until `votes` or `outgoing` is full, or an answer is lacking.

    `value_of_column` is all NaN before and after. Returns how many rows were done, and whether
    a decision is still due.
    """
    clock = forest.clock[0]
    done = 0
    while has_room(outgoing):
        row = first_row + done
        if decision_is_due(forest):
            if clock.decided == clock.answered:
                break
            decide(forest, rules, window, outgoing, row)
        elif done < len(votes.predicted):
            _route(forest, window, value_of_column, row)
            _vote(forest, window, row, votes, done)
            if window.row_class[row] != NO_CLASS:
                _learn(forest, rules, window, outgoing, row)
            done += 1
        else:
            break
    return done, decision_is_due(forest)


@inlined
def _route(forest: Forest, window: Window, value_of_column: Floats, row: int) -> None:
    for cell in cells_of(window, row):
        value_of_column[window.cell_column[cell]] = window.cell_value[cell]
    find_leaves(forest, value_of_column, window.row_leaf[row])
    for cell in cells_of(window, row):
        value_of_column[window.cell_column[cell]] = math.nan


@inlined
def _vote(forest: Forest, window: Window, row: int, votes: Votes, slot: int) -> None:
    classes = forest.clock[0].classes
    scores = votes.probabilities[slot]
    voted = False
    for member in range(len(forest.members)):
        record = forest.members[member]
        # The added ones keep a member with no mistakes yet from an infinite say.
        odds = (record.right + 1.0) / (record.wrong + 1.0) * (classes - 1)
        if odds > 1.0:
            voted |= _add_vote(forest, window.row_leaf[row, member], math.log(odds), scores)
    # If no member has beaten chance so far, all have an equal say.
    for member in range(0 if voted else len(forest.members)):
        voted |= _add_vote(forest, window.row_leaf[row, member], 1.0, scores)
    if not voted:
        for label in range(classes):
            scores[label] = forest.label_counts[label]

    total = 0.0
    for label in range(classes):
        total += scores[label]
    best = 0 if classes else NO_CLASS
    for label in range(classes):
        scores[label] /= total
        if scores[label] > scores[best]:
            best = label
    votes.predicted[slot] = best
    votes.classes_seen[slot] = classes


@inlined
def _add_vote(forest: Forest, leaf: int, say: float, scores: Floats) -> bool:
    """Share a member's say among the classes at its leaf. False if the leaf is empty."""
    if forest.leaves[leaf].weight == 0.0:
        return False
    say_per_weight = say / forest.leaves[leaf].weight
    for label in range(forest.clock[0].classes):
        scores[label] += say_per_weight * forest.class_weights[leaf, label]
    return True


@inlined
def _learn(forest: Forest, rules: Rules, window: Window, outgoing: Outgoing, row: int) -> None:
    clock, label, members = forest.clock[0], window.row_class[row], len(forest.members)
    clock.learned_rows += 1
    clock.position = clock.learned_rows << ORDINAL_BITS
    clock.classes = max(clock.classes, label + 1)
    forest.label_counts[label] += 1.0

    row_hash = mix(mix(np.uint64(0), rules.seed), clock.learned_rows)
    boost = 1.0
    ripe = False
    for member in range(members):
        record, index = forest.members[member], window.row_leaf[row, member]
        leaf = forest.leaves[index]
        # One member has nothing to be diverse from, so it is a plain Hoeffding tree.
        drawn = poisson(boost, mix(row_hash, member)) if members > 1 else 1.0
        window.row_weight[row, member] = drawn
        weight = window.row_weight[row, member]  # as rounded for the statistics
        if weight > 0.0:
            count_at_leaf(forest, index, label, weight)
            if leaf.waiting and not rules.keep_while_waiting:
                clock.thrown_away += 1
            elif record.leaves < rules.max_leaves:
                observe_at_leaf(forest, outgoing, index, label, weight)
                ripe |= _is_ripe(forest, rules, member, index)
        if leaf.majority == label:
            record.right += boost
            boost *= clock.learned_rows / (2.0 * record.right)
        else:
            record.wrong += boost
            boost *= clock.learned_rows / (2.0 * record.wrong)
    end_entry(forest, outgoing, row)

    # Questions follow the row's entry, so that their answers take the row into account.
    if ripe:
        for member in range(members):
            index = window.row_leaf[row, member]
            if window.row_weight[row, member] > 0.0 and _is_ripe(forest, rules, member, index):
                ask(forest, rules, outgoing, member, index)


@inlined
def _is_ripe(forest: Forest, rules: Rules, member: int, index: int) -> bool:
    leaf = forest.leaves[index]
    return bool(
        leaf.observed - leaf.observed_at_last_try >= rules.grace_period
        and not leaf.waiting
        and forest.members[member].leaves < rules.max_leaves
    )
