"""The mix: a weighted sum of the heads' scores, fitted to the predictions that were really sent.

It is a logistic or linear regression with one input for each head, solved by Newton's method from
fading sums. Fitting it to log loss is what calibrates the probabilities.
"""

import math

from streams.compiled import inlined
from streams.trees.stacked.model import FIRST_MIX, HEADS, Model
from streams.trees.stacked.row import Row

MIXED = HEADS

_KEPT_PER_ROW = 1.0 - 1.0 / 4_000
_PULL_TO_FIRST_MIX = 2.0
# The share of the curvature that is the gradient squared. It bounds the step after a surprise.
_SURPRISE_SHARE = 0.1
_YOUNG_ROWS, _ROWS_PER_SOLUTION = 200, 8
_LEAST_LATE_WEIGHT = 0.02


@inlined
def mixed_score(model: Model, slot: int, label: int) -> float:
    lanes, score = model.sent_scores.shape[1] // HEADS, 0.0
    for head in range(HEADS):
        score += model.sent[slot].mix[head] * model.sent_scores[slot, head * lanes + label]
    return score


@inlined
def mix_classes(model: Model, row: Row, slot: int) -> None:
    classes, highest, total = model.sent[slot].classes, -math.inf, 0.0
    for label in range(classes):
        row.probabilities[MIXED, label] = mixed_score(model, slot, label)
        highest = max(highest, row.probabilities[MIXED, label])
    for label in range(classes):
        row.probabilities[MIXED, label] = math.exp(row.probabilities[MIXED, label] - highest)
        total += row.probabilities[MIXED, label]
    for label in range(classes):
        row.probabilities[MIXED, label] /= total


@inlined
def _scores(model: Model, slot: int, label: int) -> tuple[float, float, float, float]:
    lanes, scores = model.sent_scores.shape[1] // HEADS, model.sent_scores
    return (
        1.0 * scores[slot, label],
        1.0 * scores[slot, lanes + label],
        1.0 * scores[slot, 2 * lanes + label],
        1.0 * scores[slot, 3 * lanes + label],
    )


@inlined
def fit_class(model: Model, row: Row, slot: int, actual: int, weight: float) -> None:
    """`row.probabilities` must hold what `mix_classes` gives for the slot."""
    sums = row.system  # the heads' second moments about the actual class, and last their means
    for head in range(HEADS):
        for other in range(HEADS + 1):
            sums[head, other] = 0.0
    right = _scores(model, slot, actual)
    for label in range(model.sent[slot].classes):
        probability = row.probabilities[MIXED, label]
        if label == actual or probability < 1e-6:
            continue
        scores = _scores(model, slot, label)
        for head in range(HEADS):
            lead = probability * (right[head] - scores[head])
            sums[head, HEADS] += lead
            for other in range(HEADS):
                sums[head, other] += lead * (right[other] - scores[other])
    for head in range(HEADS):
        for other in range(HEADS):
            squared = sums[head, HEADS] * sums[other, HEADS]
            variance = sums[head, other] - squared
            sums[head, other] = variance + _SURPRISE_SHARE * (squared - variance)
    _add_evidence(model, row, slot, weight)


@inlined
def fit_target(model: Model, row: Row, slot: int, miss: float, precision: float) -> None:
    scores = _scores(model, slot, 0)
    for head in range(HEADS):
        row.system[head, HEADS] = scores[head] * miss
        for other in range(HEADS):
            row.system[head, other] = scores[head] * scores[other]
    _add_evidence(model, row, slot, precision)


@inlined
def _add_evidence(model: Model, row: Row, slot: int, weight: float) -> None:
    """Add the curvature and gradient in `row.system`, which hold at the mix that was sent."""
    evidence = model.mix_evidence
    for head in range(HEADS):
        pull = row.system[head, HEADS]
        for other in range(HEADS):
            curvature = row.system[head, other]
            evidence[head, other] = _KEPT_PER_ROW * evidence[head, other] + weight * curvature
            pull += curvature * model.sent[slot].mix[other]
        evidence[head, HEADS] = _KEPT_PER_ROW * evidence[head, HEADS] + weight * pull
    rows = model.clock[0].learned_rows
    if rows < _YOUNG_ROWS or rows % _ROWS_PER_SOLUTION == 0:
        # A negative weight bets that a head stays wrong. With late labels that head has long since
        # learned better, and the bet would stand for a whole delay.
        is_late = model.sent[slot].learned_rows < rows
        _solve_above(model, row, _LEAST_LATE_WEIGHT if is_late else -math.inf)


@inlined
def _solve_above(model: Model, row: Row, floor: float) -> None:
    """Holds the lowest weight at the floor and solves for the others, until none is below it."""
    held = 0
    while True:
        _solve(model, row, held, floor)
        lowest = 0
        for head in range(1, HEADS):
            lowest = head if model.mix[head] < model.mix[lowest] else lowest
        if not model.mix[lowest] < floor or held >> lowest & 1:
            break
        held |= 1 << lowest


@inlined
def _solve(model: Model, row: Row, held: int, floor: float) -> None:
    """`held` has a bit for each head whose weight is the floor."""
    system = row.system
    for head in range(HEADS):
        for other in range(HEADS + 1):
            system[head, other] = model.mix_evidence[head, other]
        # Heads that agree exactly would leave nothing but rounding to tell them apart.
        pull = _PULL_TO_FIRST_MIX + 1e-9 * system[head, head]
        system[head, head] += pull
        system[head, HEADS] += pull * FIRST_MIX[head]
        if held >> head & 1:
            for other in range(HEADS):
                system[head, other] = 1.0 if other == head else 0.0
            system[head, HEADS] = floor
    for head in range(HEADS):
        inverse = 1.0 / system[head, head]
        for other in range(HEADS):
            ratio = system[other, head] * inverse if other != head else 0.0
            for at in range(HEADS + 1):
                system[other, at] -= ratio * system[head, at]
    for head in range(HEADS):
        model.mix[head] = system[head, HEADS] / system[head, head]
