"""The linear and the boosted head: sums of values that learn by diagonal Kalman steps.

The linear head has a term for each feature and hardly forgets. The boosted head adds a value for
every node that the row passes, fits them all to its one loss, and forgets fast.
"""

import math

import numpy as np

from streams.arrays import Float32s
from streams.compiled import inlined
from streams.lanes import FLOAT32_LANES, Lanes, load, spread, store, where_at_most
from streams.trees.stacked.model import BOOSTED, LINEAR, Model
from streams.trees.stacked.row import PATH, TERMS, Row

# Variances: at first, added after each step, and at most.
BIAS_VARIANCE = 1.0
TERM_VARIANCE = 0.1
NODE_VARIANCE = 0.06
_LINEAR_GROWTH, _BOOSTED_TERM_GROWTH, _NODE_GROWTH = 1e-6, 5e-4, 3e-5
_MOST_TERM_VARIANCE = 1.0


@inlined
def _all(number: float) -> Lanes:
    return spread(np.float32(number))


@inlined
def sum_values(model: Model, row: Row) -> None:
    lanes = model.steps.shape[1] // 2
    for lane in range(0, lanes, FLOAT32_LANES):
        linear = linear_variance = boosted = boosted_variance = _all(0.0)
        for term in range(row.counts[TERMS]):
            at, given = row.term_row[term], spread(row.term_input[term])
            square = given * given
            linear = linear + given * load(model.linear, at, lane)
            linear_variance = linear_variance + square * load(model.linear, at, lanes + lane)
            boosted = boosted + given * load(model.linear, at, 2 * lanes + lane)
            boosted_variance = boosted_variance + square * load(model.linear, at, 3 * lanes + lane)
        for step in range(row.counts[PATH]):
            boosted = boosted + load(model.steps, row.path[step], lane)
            boosted_variance = boosted_variance + load(model.steps, row.path[step], lanes + lane)
        store(row.sums, LINEAR, lane, linear)
        store(row.sums, LINEAR, lanes + lane, linear_variance)
        store(row.sums, BOOSTED, lane, boosted)
        store(row.sums, BOOSTED, lanes + lane, boosted_variance)


@inlined
def softmax(row: Row, head: int, classes: int) -> float:
    """Turn a head's sums into probabilities. Returns the logarithm of their divisor."""
    highest = row.sums[head, 0]
    for label in range(1, classes):
        highest = max(highest, row.sums[head, label])
    total = 0.0
    for label in range(classes):
        # The floor keeps every later product clear of subnormal numbers, which are very slow.
        row.probabilities[head, label] = math.exp(
            max(row.sums[head, label] - highest, np.float32(-30))
        )
        total += row.probabilities[head, label]
    inverse = 1.0 / total
    for label in range(classes):
        row.probabilities[head, label] *= inverse
    return float(highest + math.log(np.float32(total)))


@inlined
def set_gains(row: Row, head: int, label: int, gradient: float, curvature: float) -> None:
    """Put a class's two factors for `take_step` where its score and variance were."""
    lanes = row.sums.shape[1] // 2
    damping = 1.0 / (1.0 + curvature * row.sums[head, lanes + label])
    row.sums[head, label] = gradient * damping
    row.sums[head, lanes + label] = curvature * damping


@inlined
def set_class_gains(row: Row, classes: int, actual: int, weight: float) -> None:
    for head in (LINEAR, BOOSTED):
        for label in range(classes):
            probability = row.probabilities[head, label]
            gradient = (label == actual) - probability
            # A sure and wrong head has almost no curvature, and would leap too far.
            curvature = max(probability * (1.0 - probability), 0.25 * abs(gradient))
            set_gains(row, head, label, weight * gradient, weight * curvature)


@inlined
def take_step(model: Model, row: Row) -> None:
    lanes = model.steps.shape[1] // 2
    for head in (LINEAR, BOOSTED):
        for unused in range(model.clock[0].classes, lanes):
            row.sums[head, lanes + unused] = 0.0
    for lane in range(0, lanes, FLOAT32_LANES):
        linear = (load(row.sums, LINEAR, lane), load(row.sums, LINEAR, lanes + lane))
        boosted = (load(row.sums, BOOSTED, lane), load(row.sums, BOOSTED, lanes + lane))
        for term in range(row.counts[TERMS]):
            at, given = row.term_row[term], spread(row.term_input[term])
            _step(model.linear, at, lane, lanes, given, linear, _LINEAR_GROWTH, _MOST_TERM_VARIANCE)
            _step(
                model.linear,
                at,
                2 * lanes + lane,
                lanes,
                given,
                boosted,
                _BOOSTED_TERM_GROWTH,
                _MOST_TERM_VARIANCE,
            )
        for step in range(row.counts[PATH]):
            node = row.path[step]
            _step(model.steps, node, lane, lanes, _all(1.0), boosted, _NODE_GROWTH, NODE_VARIANCE)


@inlined
def _step(
    table: Float32s,
    at: int,
    lane: int,
    lanes: int,
    given: Lanes,
    gains: tuple[Lanes, Lanes],
    growth: float,
    most: float,
) -> None:
    variance = load(table, at, lanes + lane)
    pull = variance * given
    store(table, at, lane, load(table, at, lane) + pull * gains[0])
    variance = variance - pull * pull * gains[1] + _all(growth)
    store(table, at, lanes + lane, where_at_most(variance, _all(most), variance, _all(most)))


@inlined
def start_term(model: Model, at: int, first_lane: int, end_lane: int) -> None:
    lanes = model.steps.shape[1] // 2
    for lane in range(first_lane, end_lane):
        for head in (LINEAR, BOOSTED):
            variance = TERM_VARIANCE if at else BIAS_VARIANCE
            model.linear[at, (2 * head + 1) * lanes + lane] = variance


@inlined
def start_node(model: Model, index: int) -> None:
    """At zero, so that a split does not make the boosted head jump."""
    lanes = model.steps.shape[1] // 2
    for lane in range(0, lanes, FLOAT32_LANES):
        store(model.steps, index, lane, _all(0.0))
        store(model.steps, index, lanes + lane, _all(NODE_VARIANCE))
