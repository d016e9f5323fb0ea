"""The boosted trees: what they learn, and that they last through every change to the model."""

import math
import random

import numpy as np
import pytest

from streams.base.limits import MAX_BLOCK_BYTES
from streams.events.boosting import NewSample, SampleBlock, SampleRows, TreeRequest
from streams.events.codec import encode
from streams.events.translation import FeatureEviction
from streams.model.embedded import EmbeddedModel
from streams.model.predictor import Predictor
from streams.trees.settings import LearnerSettings
from streams.trees.stacked.boosting import pace
from streams.trees.stacked.boosting.binning import new_bins
from streams.trees.stacked.boosting.bins import BINNED, Bins
from streams.trees.stacked.boosting.forest import NODES, TREES
from streams.trees.stacked.boosting.sample import Sample
from streams.trees.stacked.model import BOOSTED
from streams.trees.stacked.window import Window
from streams.trees.statistics import LocalStatistics
from tests.support.data import drifting_stream, mixed_stream, numeric_stream
from tests.support.runs import Transcript, accuracy, blocks_of, lines_of, predictions, trained
from tests.support.turnover import turnover_stream


def waves(rows, seed=0):
    """A sum of many small effects, which no single tree can hold."""
    rng = random.Random(seed)
    values = [[rng.uniform(-3, 3) for _ in range(8)] for _ in range(rows)]
    return [
        ({f"x{at}": x for at, x in enumerate(row)}, sum(math.sin(2 * x) for x in row))
        for row in values
    ]


def mean_miss(stream, last, **settings):
    pairs = zip(predictions(stream, task="regression", **settings), stream, strict=True)
    return np.mean([abs(event["prediction"] - y) for event, (_, y) in list(pairs)[-last:]])


def booster_of(model):
    return model.aggregator.learner.booster


def score_of(booster, row):
    """By following the trees one row at a time, from the model's columns."""
    (clock,), bins, forest = booster.head
    binned = []
    for (column, count, is_text), levels in zip(bins.columns.tolist(), bins.levels, strict=True):
        distances = np.abs(levels[:count] - row[column])
        is_missing = np.isnan(row[column]) or (is_text and distances.min() > 0)
        binned.append(0 if is_missing else 1 + distances.argmin())
    total = np.zeros(forest.outputs)
    for tree in range(min(clock["trees"], TREES)):
        node, splits = 0, forest.splits[tree, : forest.sizes[tree]].tolist()
        for number, (parent, column, low, high) in enumerate(splits):
            if parent == node:
                node = 2 * number + (1 if low <= binned[column] <= high else 2)
        total += forest.values[tree * NODES + node]
    return total


def test_each_tree_fits_what_the_others_have_left(monkeypatch):
    boosted = mean_miss(stream := waves(6_000), 1_000)
    monkeypatch.setattr(pace, "capacity", lambda *_: 0)
    assert boosted < 0.6 * mean_miss(stream, 1_000)


@pytest.mark.parametrize("classes", [2, 3, 11])
def test_classes_gain_from_it_too(classes, monkeypatch):
    stream = waves(6_000)
    cuts = np.quantile([y for _, y in stream], np.arange(1, classes) / classes)
    stream = [(row, f"c{cuts.searchsorted(y)}") for row, y in stream]
    boosted = accuracy(stream, 2_000)
    monkeypatch.setattr(pace, "capacity", lambda *_: 0)
    assert boosted > accuracy(stream, 2_000) + 0.02


def test_a_tile_of_rows_gets_what_each_row_would_get_by_its_path():
    model = trained(numeric_stream(2_000), task="regression")
    learner, vocabulary = model.aggregator.learner, model.aggregator.vocabulary
    learner.model.mix[:] = np.eye(5)[BOOSTED]
    rows = [row for row, _ in numeric_stream(300, seed=1)]
    [block] = blocks_of([(row, None) for row in rows])
    estimates = Predictor(model.saved()).predict(block).probabilities[:, 0]

    def value(row, name):
        if isinstance(cell := row.get(name, math.nan), str):
            return vocabulary.features[vocabulary.ids[name, cell]]["category"]
        return cell

    [clock] = learner.booster.head.clock
    cells = [[value(row, name) for name in vocabulary.column_names] for row in rows]
    scores = np.array([score_of(learner.booster, each)[0] for each in cells])
    assert clock["trees"] > TREES
    assert estimates == pytest.approx(clock["centre"] + clock["unit"] * scores, abs=1e-4)


@pytest.mark.parametrize("rare", [0, 9])
def test_a_gap_that_was_never_learned_follows_most_rows(rare):
    stream = [({"x": at % 7, "credit": at % 10}, at % 10 == rare) for at in range(2_000)]
    assert predictions([*stream, ({"x": 3}, None)])[-1]["probabilities"]["true"] < 0.05


def test_max_leaves_and_max_depth_hold_for_them():
    forest = booster_of(trained(waves(1_500), task="regression", max_leaves=5)).head.forest
    assert forest.sizes.max() == 4
    forest = booster_of(trained(waves(1_500), task="regression", max_depth=2)).head.forest
    assert forest.sizes.max() == 3 and forest.splits["parent"].max() == 2


def test_a_full_sample_keeps_a_rare_class_and_weights_the_rest_back():
    rng = random.Random(0)
    stream = [
        ({"x": rng.random()}, "rare" if rng.random() < 0.01 else "usual") for _ in range(30_000)
    ]
    model = trained(stream, memory_mb=5)
    rows = booster_of(model).sample.rows
    is_rare = rows["target"] == model.aggregator.vocabulary.labels.index("rare")
    first, last = rows["row"].min(), rows["row"].max()
    assert last - first > 3 * len(rows)
    assert is_rare.sum() == sum(label == "rare" for _, label in stream[first : last + 1])
    assert rows["weight"].sum() == pytest.approx(last - first, rel=0.1)


def test_a_column_that_begins_to_vary_or_comes_late_is_soon_binned():
    stream = waves(5_400)
    for row, _ in stream:
        row["flag"] = 0
    for at, (row, _) in enumerate(stream[4_200:]):
        row |= {"flag": at % 2, "late": at % 3}
    model = trained(stream, task="regression")
    columns = booster_of(model).head.bins.columns["column"]
    assert {"flag", "late"} <= {model.aggregator.vocabulary.column_names[at] for at in columns}


def test_wide_rows_get_the_columns_that_the_slices_have_found_useful():
    rng = np.random.default_rng(0)
    values = rng.random((2_000, 400))
    names = [f"x{at:03}" for at in range(400)]
    stream = [
        (dict(zip(names, row, strict=True)), row[390] * row[399] > 0.2) for row in values.tolist()
    ]
    columns = booster_of(trained(stream)).head.bins.columns["column"]
    assert len(columns) <= 256 and {390, 399} <= set(columns.tolist())


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1, 1e6), (10, 0), (-1, 0)])
def test_after_the_target_has_changed_they_soon_do_as_well_as_new_ones(factor, shift):
    stream = waves(20_000)
    stream[12_000:] = [(row, factor * y + shift) for row, y in stream[12_000:]]
    assert mean_miss(stream, 1_000) < 1.3 * mean_miss(stream[12_000:], 1_000)


@pytest.mark.slow
def test_a_stray_label_gets_no_probability_to_speak_of():
    stream = [(row, y > 0) for row, y in waves(42_000)]
    stream[40_000] = (stream[40_000][0], "oops")
    chances = [each["probabilities"].get("oops", 0.0) for each in predictions(stream)[40_100:]]
    assert 0 < np.mean(chances) < 0.005


def test_a_rare_flag_keeps_its_bins_when_the_rows_that_are_read_lack_it():
    old = Bins.of(np.array([(0, 2, 0)], BINNED), np.append([0.0, 1.0], np.full(254, np.inf))[None])
    sample = Sample.sized(100, 1)
    sample.bins[:] = 1
    new = new_bins(old, sample, Window.empty(1), 1, np.arange(1), np.zeros(1, np.bool_))
    assert new.levels[0, :3].tolist() == [0, 1, np.inf]


def test_they_say_the_same_of_the_columns_and_categories_that_stay():
    model = trained(mixed_stream(2_000))
    booster, vocabulary = booster_of(model), model.aggregator.vocabulary
    features = vocabulary.features[: len(vocabulary.keys)]
    gone = [vocabulary.ids["noise", None], vocabulary.ids["shop", "north"]]
    (noise, shop), north = features["column"][gone], features["category"][gone[1]]
    rows = np.random.default_rng(0).random((40, len(vocabulary.column_names)))
    rows[:, shop], rows[:, noise] = np.resize(np.delete(np.arange(4), north), 40), math.nan
    before = [score_of(booster, row) for row in rows]

    stays = ~np.isin(np.arange(len(features)), gone)
    booster.without_features(FeatureEviction(stays, np.arange(rows.shape[1]) != noise, features))
    rows[:, shop] -= rows[:, shop] > north
    assert np.array_equal([score_of(booster, row) for row in np.delete(rows, noise, 1)], before)


def test_they_go_on_through_a_turnover_of_classes_and_categories():
    model = trained(stream := turnover_stream(4_000, name_bytes=5_000), memory_mb=20)
    [clock], vocabulary = booster_of(model).head.clock, model.aggregator.vocabulary
    assert (
        "shop",
        stream[1][0]["shop"],
    ) not in vocabulary.ids and "id1200" not in vocabulary.labels
    assert clock["trees"] > TREES and clock["classes"] == len(vocabulary.labels)


def test_with_too_many_classes_the_other_heads_go_on_alone():
    stream = [
        ({"x": at % 200, "y": at % 7}, f"c{at % 200 if at > 1_000 else at % 2}")
        for at in range(4_000)
    ]
    assert booster_of(trained(stream[:1_000])).head.clock["trees"] > 0
    assert booster_of(trained(stream)).head.clock["trees"] == 0
    assert accuracy(stream, 500) > 0.9


@pytest.mark.slow
def test_only_the_first_slice_gets_the_sample_and_every_block_fits_a_message():
    stream = [(row, f"c{round(4 * y)}") for row, y in waves(3_000)]
    run = Transcript(blocks_of(stream), LearnerSettings(), 2)
    first, second = ([each for each in own if isinstance(each, SampleBlock)] for own in run.inputs)
    assert {NewSample, SampleRows} <= set(map(type, first)) and not second
    assert max(len(encode(each)) for each in first + run.answers) < MAX_BLOCK_BYTES + 1_000


def test_a_slice_that_is_restored_at_any_point_grows_the_same_trees():
    run = Transcript(blocks_of(drifting_stream(2_500, [])), LearnerSettings(memory_mb=4), 1)
    statistics, answers = LocalStatistics(0, 1), []
    for at, event in enumerate(run.inputs[0]):
        if at % 7 == 0:
            [(state, *_)] = statistics.snapshot()
            (statistics := LocalStatistics(0, 1)).restore(type(state).unpacked(state.packed(), {}))
        answers += statistics.process(event)
    assert sum(isinstance(each, TreeRequest) for each in run.inputs[0]) > 20
    assert list(map(encode, answers)) == list(map(encode, run.answers))


def test_a_sample_that_has_wrapped_around_is_saved_whole():
    stream, settings = drifting_stream(6_000, []), LearnerSettings(memory_mb=4)
    first, rest = blocks_of(stream, 4_000)
    model = EmbeddedModel(settings, 1)
    list(model.run([first]))
    [clock] = booster_of(model).head.clock
    assert clock["taken"] > clock["capacity"] > 0
    assert lines_of(EmbeddedModel(model.saved(), 2).run([rest])) == lines_of(model.run([rest]))
