"""What the `stacked` preset learns of numbers."""

import math
import random
from statistics import mean

import pytest

from tests.support.data import numeric_stream
from tests.support.runs import predictions

STREAM = [(row, target) for row, target in numeric_stream(5_000) if target is not None]


def misses(stream, last=1_000):
    pairs = zip(predictions(stream, task="regression"), stream, strict=True)
    return [event["prediction"] - target for event, (_, target) in list(pairs)[-last:]]


def mae(stream):
    return mean(map(abs, misses(stream)))


def test_an_event_has_a_number_and_no_probabilities():
    events = predictions([({"x": 1}, None), ({"x": 1}, "2.5"), ({}, None)], task="regression")
    assert events == [
        {"id": 0, "seq": 0, "prediction": None, "model_version": 0},
        {"id": 1, "seq": 1, "prediction": None, "model_version": 0},
        {"id": 2, "seq": 2, "prediction": 2.5, "model_version": 0},
    ]


def test_a_slope_and_an_interaction_are_learned():
    assert mae(STREAM) < 0.3


@pytest.mark.parametrize("scale", [1e6, 1e-6, 1e90])
def test_the_scale_of_the_target_changes_nothing(scale):
    scaled = [(row, scale * target) for row, target in STREAM]
    assert mae(scaled) / scale == pytest.approx(mae(STREAM), rel=0.01)


def test_a_target_far_from_zero_keeps_its_precision():
    assert mae([(row, 1.7e12 + target) for row, target in STREAM]) < 1.1 * mae(STREAM)


@pytest.mark.parametrize("at", [0, 2, 100, 3_000])
def test_a_wild_target_does_no_lasting_harm(at):
    assert mae([*STREAM[:at], (STREAM[at][0], 1e50), *STREAM[at:]]) < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
def test_it_recovers_from_a_change_of_unit(scale, offset):
    changed = [(row, offset + scale * target) for row, target in STREAM]
    assert mae(STREAM + 2 * changed) / scale < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.02, 0.002])
def test_it_predicts_the_mean_of_a_target_that_is_mostly_zero(share):
    rng = random.Random(0)
    stream = [
        ({"x": rng.random()}, rng.lognormvariate(8, 0.5) * (rng.random() < share))
        for _ in range(60_000)
    ]
    assert abs(mean(misses(stream, 50_000))) < 0.15 * mean(target for _, target in stream)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.03, 0.003])
def test_rare_huge_targets_are_learned_where_they_can_be_foreseen(share):
    rng = random.Random(0)
    rows = [{"x": rng.random()} for _ in range(40_000)]
    stream = [(row, 1_000 * (row["x"] < share) + rng.gauss(0, 1)) for row in rows]
    assert abs(misses([*stream, ({"x": share / 2}, 1_000)], 1)[0]) < 50


def test_rare_huge_targets_count_towards_the_mean_where_they_cannot():
    rng = random.Random(0)
    stream = [
        ({"x": rng.random()}, 1_000 * (rng.random() < 0.02) + rng.gauss(0, 1))
        for _ in range(30_000)
    ]
    assert abs(mean(misses(stream, 20_000))) < 3


def test_a_constant_is_predicted_exactly():
    assert mae([(row, 5.0) for row, _ in STREAM]) == 0


def test_extreme_targets_give_finite_predictions():
    targets = [1.7e308, -1.7e308, 5e-324, 0.0, 1e-200, 3]
    stream = [(row, targets[at // 300 % 6] * (at % 2)) for at, (row, _) in enumerate(STREAM)]
    assert all(map(math.isfinite, misses(stream, len(stream) - 1)))
