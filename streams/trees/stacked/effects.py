"""Which features moved a prediction.

A linear term belongs to its feature, and the change from a node to its child belongs to the column
that the node tests. Each head's part is weighted as in the mix.
"""

import math

import numpy as np

from streams.arrays import Index, Int32s, Records
from streams.compiled import inlined
from streams.events.predictions import NO_CLASS
from streams.trees.learner import Votes
from streams.trees.stacked.model import (
    BOOSTED,
    CURRENT,
    IS_LEAF,
    LINEAR,
    LONG_VOTE,
    SHORT_VOTE,
    Model,
    Rules,
    column_of,
)
from streams.trees.stacked.row import CELLS, PATH, TERMS, Row
from streams.trees.stacked.votes import SHARE_FLOOR
from streams.trees.top_effects import note_effect, start_effects


@inlined
def name_effects(
    model: Model, rules: Rules, row: Row, features: Records, names: Int32s, votes: Votes, done: int
) -> None:
    best, rival = votes.predicted[done], start_effects(votes, done)
    if rules.is_regression:
        _add_values(model, row, features, names, 0, model.sent[CURRENT].spread)
        _add_means(model, row, names)
    elif rival != NO_CLASS:
        for label, sign in ((np.int64(best), 1.0), (rival, -1.0)):
            _add_values(model, row, features, names, label, sign)
            _add_shares(model, row, names, label, sign)
    for cell in range(row.counts[CELLS]):
        note_effect(votes, done, row.effect_of_column, names[row.columns[cell]])
    # A column that the row lacks can move it too.
    for step in range(row.counts[PATH]):
        if model.nodes[row.path[step]].left != IS_LEAF:
            note_effect(
                votes, done, row.effect_of_column, names[column_of(model.nodes[row.path[step]])]
            )


@inlined
def _add_values(
    model: Model, row: Row, features: Records, names: Int32s, label: Index, scale: float
) -> None:
    lanes = model.steps.shape[1] // 2
    for term in range(1, row.counts[TERMS]):
        at = row.term_row[term]
        value = model.mix[LINEAR] * model.linear[at, label]
        value += model.mix[BOOSTED] * model.linear[at, 2 * lanes + label]
        row.effect_of_column[names[features[at - 1].column]] += scale * row.term_input[term] * value
    # Children stand on the path in the order of their parents.
    child = len(model.members)
    for step in range(row.counts[PATH]):
        node = model.nodes[row.path[step]]
        if node.left != IS_LEAF:
            value = model.mix[BOOSTED] * model.steps[row.path[child], label]
            row.effect_of_column[names[column_of(node)]] += scale * value
            child += 1


@inlined
def _add_shares(model: Model, row: Row, names: Int32s, label: Index, sign: float) -> None:
    """Both voting heads are put down to the steps of the long one, which are far less noisy."""
    at_roots = 0.0
    for member in range(len(model.members)):
        at_roots += model.members[member].say * model.shares[member, label]
    before, after = at_roots + SHARE_FLOOR, row.sums[LONG_VOTE, label] + SHARE_FLOOR
    slope = math.log(after / before) / (after - before) if abs(after - before) > 1e-6 else 1 / after
    scale, child = sign * slope * (model.mix[LONG_VOTE] + model.mix[SHORT_VOTE]), len(model.members)
    for step in range(row.counts[PATH]):
        index = row.path[step]
        if model.nodes[index].left != IS_LEAF:
            change = model.shares[row.path[child], label] - model.shares[index, label]
            say = model.members[model.leaves[index].member].say
            row.effect_of_column[names[column_of(model.nodes[index])]] += scale * say * change
            child += 1


@inlined
def _add_means(model: Model, row: Row, names: Int32s) -> None:
    scale, child = model.mix[LONG_VOTE] + model.mix[SHORT_VOTE], len(model.members)
    for step in range(row.counts[PATH]):
        index = row.path[step]
        if model.nodes[index].left != IS_LEAF:
            change = model.leaves[row.path[child]].long_mean - model.leaves[index].long_mean
            say = model.members[model.leaves[index].member].say
            row.effect_of_column[names[column_of(model.nodes[index])]] += scale * say * change
            child += 1
