"""The heads' scores for classes, and what a label teaches them."""

import math

import numpy as np

from streams.arrays import Floats
from streams.compiled import inlined
from streams.trees.stacked import kalman, mixing
from streams.trees.stacked.mixing import MIXED
from streams.trees.stacked.model import (
    BOOSTED,
    CURRENT,
    LINEAR,
    LONG_VOTE,
    SHORT_VOTE,
    UNKEPT,
    Model,
)
from streams.trees.stacked.row import Row
from streams.trees.stacked.votes import SHARE_FLOOR, count_class, judge_member, sum_shares

_LOWEST_SCORE = -9.0


@inlined
def score(model: Model, row: Row, probabilities: Floats) -> int:
    """Each head's score is a log probability. Returns the likeliest class."""
    scores, lanes, classes = model.sent_scores, model.steps.shape[1] // 2, model.clock[0].classes
    sum_shares(model, row)
    for head in (LINEAR, BOOSTED):
        divisor = kalman.softmax(row, head, classes)
        for label in range(classes):
            scores[CURRENT, head * lanes + label] = max(
                row.sums[head, label] - divisor, _LOWEST_SCORE
            )
    for head in (LONG_VOTE, SHORT_VOTE):
        for label in range(classes):
            share = row.sums[head, label] + np.float32(SHARE_FLOOR)
            scores[CURRENT, head * lanes + label] = math.log(share)
    mixing.mix_classes(model, row, CURRENT)
    best = 0
    for label in range(classes):
        probabilities[label] = row.probabilities[MIXED, label]
        best = label if probabilities[label] > probabilities[best] else best
    return best


@inlined
def learn(model: Model, row: Row, slot: int, label: int, weight: float, is_judged: bool) -> float:
    """Returns the error of the prediction that was sent: the probability of other classes."""
    error = 1.0
    if is_judged:
        if slot > CURRENT:
            mixing.mix_classes(model, row, slot)
        error = 1.0 - row.probabilities[MIXED, label]
        if slot != UNKEPT:
            mixing.fit_class(model, row, slot, label, weight)
    kalman.set_class_gains(row, model.clock[0].classes, label, weight)
    for at in range(len(model.members)):
        index = np.uint32(row.leaves[at])
        member = model.members[np.uint32(model.leaves[index].member)]
        judge_member(member, 1.0 - model.shares[index, label], weight)
        count_class(model, index, label, weight)
    return error
