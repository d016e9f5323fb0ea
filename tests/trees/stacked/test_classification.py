"""What the `stacked` preset learns of classes."""

import math
import random
from statistics import mean

import numpy as np
import pytest

from streams.events.predictions import PredictionBlock
from streams.events.public import DriftReport
from streams.files.reading import Reading
from streams.files.row_file import RowFile
from streams.metrics.scores import ClassScores
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.data import STREAMS, best_peers, drifting_stream, mixed_stream
from tests.support.runs import accuracy, blocks_of, predictions, trained


def drifts_in(stream, batch_size=4096, **settings):
    outputs = EmbeddedModel(LearnerSettings(**settings), 1).run(blocks_of(stream, batch_size))
    return [each for each in outputs if isinstance(each, DriftReport)]


@pytest.mark.long
def test_it_is_ahead_of_the_best_peers_on_real_streams(shared):
    leads = {}
    for name, (_, theirs) in best_peers().items():
        scores, blocks = ClassScores(), RowFile(Reading(STREAMS / f"{name}.csv.gz")).blocks(4096)
        for output in EmbeddedModel(LearnerSettings(), 1).run(blocks):
            if isinstance(output, PredictionBlock):
                scores.add(output)
        leads[name] = 100 * scores.accuracy - theirs
    assert sum(lead > 0 for lead in leads.values()) >= 11
    assert min(leads.values()) > -0.3
    assert mean(lead for name, lead in leads.items() if name not in ("mnist", "outdoor")) > 1


def test_trees_learn_what_a_line_cannot():
    rng = random.Random(0)
    rows = [{name: rng.gauss(0, 1) for name in "abc"} for _ in range(4_000)]
    stream = [(row, row["a"] * row["b"] > 0) for row in rows]
    assert accuracy(stream, 1_000) > 0.97
    assert accuracy(stream, 1_000, max_leaves=1) < 0.6


def test_probabilities_are_calibrated():
    rng = random.Random(0)
    rows = [{name: rng.gauss(0, 1) for name in "xy"} for _ in range(30_000)]
    labels = [rng.random() < 1 / (1 + math.exp(-row["x"] * (1 + 2 * row["y"]))) for row in rows]
    events = predictions(list(zip(rows, labels, strict=True)))[3_000:]
    chances = np.array([event["probabilities"]["true"] for event in events])
    for fifth in range(5):
        chosen = (5 * chances).astype(int) == fifth
        assert np.mean(labels[3_000:], where=chosen) == pytest.approx(
            chances[chosen].mean(), abs=0.025
        )


def test_thousands_of_categories_are_told_apart():
    rng = random.Random(0)
    sides = [rng.random() < 0.5 for _ in range(3_000)]
    shops = [rng.randrange(3_000) for _ in range(20_000)]
    assert accuracy([({"shop": f"s{shop}"}, sides[shop]) for shop in shops], 2_000) > 0.97


def test_a_split_parts_hundreds_of_categories_at_once():
    rng = random.Random(0)
    sides = [rng.random() < 0.5 for _ in range(200)]
    rows = [(rng.randrange(200), rng.random()) for _ in range(15_000)]
    stream = [({"shop": f"s{shop}", "x": x}, sides[shop] != (x > 0.3)) for shop, x in rows]
    assert accuracy(stream, 2_000, max_depth=4) > 0.9


def test_an_id_like_column_does_not_lure_the_splits():
    rng = random.Random(0)
    rows = [{"id": f"i{rng.randrange(4_000)}", "x": rng.random()} for _ in range(4_000)]
    stream = [(row, (row["x"] > 0.5) != (rng.random() < 0.3)) for row in rows]
    learner = trained(stream).aggregator.learner
    assert {root.column for member in range(10) if (root := learner.branch(member))} == {"x"}


def test_sparse_flags_are_learned():
    rng = random.Random(0)
    texts = [rng.sample(range(1_000), 9) for _ in range(10_000)]
    stream = [({f"w{w}": 1 for w in words}, sum(w % 2 for w in words) > 4) for words in texts]
    assert accuracy(stream, 1_000) > 0.9


@pytest.mark.parametrize("at", [0, 1, 50, 2_000])
def test_a_wild_value_does_not_spoil_its_column(at):
    rng = random.Random(0)
    rows = [{name: rng.gauss(0, 1) for name in "xy"} for _ in range(4_000)]
    stream = [(row, row["x"] + row["y"] > 0) for row in rows]
    rows[at]["x"] = 1e12
    assert accuracy(stream, 1_000, max_leaves=1) > 0.97


def test_only_the_ratios_of_weights_count():
    stream = [(row, label, 1.0 + at % 3) for at, (row, label) in enumerate(mixed_stream(1_500))]
    assert predictions([(*row, 1024 * weight) for *row, weight in stream]) == predictions(stream)


@pytest.mark.parametrize("at", [0, 3_000])
def test_one_huge_weight_does_not_slow_later_learning(at):
    stream = [
        (*row, 1e12 if row_at == at else 1.0)
        for row_at, row in enumerate(drifting_stream(8_000, [6_000]))
    ]
    events = predictions(stream)[-1_000:]
    assert (
        sum(e["prediction"] == row[1] for e, row in zip(events, stream[-1_000:], strict=True)) > 900
    )


def test_extreme_weights_give_sound_probabilities():
    weights = [1e-300, 1e12, 1.0, 5e-324, 1e-3]
    stream = [
        (*row, weights[at * at % 5]) for at, row in enumerate(mixed_stream(3_000, unlabelled=0))
    ]
    assert all(
        sum(e["probabilities"].values()) == pytest.approx(1) for e in predictions(stream)[1:]
    )


def test_each_drift_is_reported_once_and_soon_whatever_the_batches():
    stream = drifting_stream(18_000, [6_000, 12_000])
    first, second = reports = drifts_in(stream)
    assert 6_000 < first.rows_predicted < 6_200 and 12_000 < second.rows_predicted < 12_200
    assert [(each.seq, each.members_replaced) for each in reports] == [(0, 1), (1, 1)]
    assert first.error_now > first.error_before
    assert drifts_in(stream, 37) == reports


@pytest.mark.slow
def test_a_steady_stream_has_no_drift():
    assert drifts_in(drifting_stream(40_000, [])) == []


def test_it_recovers_from_a_drift_within_a_thousand_rows():
    assert accuracy(drifting_stream(21_500, [20_000]), 500) > 0.92


@pytest.mark.slow
def test_members_that_no_longer_help_are_replaced():
    learner = trained(drifting_stream(60_000, [10_000])).aggregator.learner
    roots = [root.column for member in range(10) if (root := learner.branch(member))]
    assert learner.model.members["born_at_row"].min() > 10_000
    assert sum(root in ("x2", "x3") for root in roots) >= 8
