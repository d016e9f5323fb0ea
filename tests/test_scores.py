from collections import Counter

import pytest
from river import metrics

from streams.scores import ClassScores
from streams.trees.settings import LearnerSettings
from tests.support.data import mixed_stream
from tests.support.runs import EAGER, blocks_of, predictions
from topologies.embedded import EmbeddedModel


def test_scores_agree_with_river_and_skip_unlabelled_rows():
    stream, scores = mixed_stream(3_000), ClassScores()
    for block in EmbeddedModel(LearnerSettings(**EAGER), 1).run(blocks_of(stream, 100)):
        scores.add(block)

    accuracy, kappa, majority, no_change = (
        kind()
        for kind in (metrics.Accuracy, metrics.CohenKappa, metrics.Accuracy, metrics.Accuracy)
    )
    counts, leader, previous = Counter(), "none", "none"
    for event, (_, label) in zip(predictions(stream, **EAGER), stream, strict=True):
        if label is not None:
            accuracy.update(label, event["prediction"] or "none")
            kappa.update(label, event["prediction"] or "none")
            majority.update(label, leader)
            no_change.update(label, previous)
            counts[label] += 1
            leader, previous = label if counts[label] > counts[leader] else leader, label

    assert (scores.rows, scores.labelled_rows) == (3_000, counts.total())
    assert scores.accuracy == pytest.approx(accuracy.get())
    assert scores.summary()["kappa"] == pytest.approx(kappa.get())
    assert scores.summary()["majority_accuracy"] == pytest.approx(majority.get())
    assert scores.summary()["no_change_accuracy"] == pytest.approx(no_change.get())
