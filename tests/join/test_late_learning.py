"""The aggregator with labels that come late."""

import json
import random

import numpy as np
import pytest

from streams.events.predictions import PredictionBlock
from streams.events.public import LabelReport, ProgressReport
from streams.events.reordering import with_late_labels
from streams.events.rows import Tick
from streams.join.settings import JoinSettings
from streams.metrics.scores import ClassScores, RegressionScores
from streams.model.aggregator import Measure
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.data import mixed_stream, numeric_stream
from tests.support.late import instance, label, sequenced, with_labels_late
from tests.support.runs import EAGER, blocks_of, lines_of, untimed


def run(inputs, learner=None, **join):
    model = EmbeddedModel(LearnerSettings(**learner or {}), 1, False, join=JoinSettings(**join))
    return list(model.run(inputs))


def report_of(outputs, kind=LabelReport):
    return [each for each in outputs if isinstance(each, kind)][-1]


@pytest.mark.slow
def test_predictions_are_those_of_evaluate_with_the_same_delay(learner_and_stream):
    learner, stream = learner_and_stream
    inputs = sequenced(with_labels_late(stream, 300), 777, learner.get("task") == "regression")
    expected = run(with_late_labels(blocks_of(stream), 300), learner)
    assert untimed(lines_of(run(inputs, learner))) == lines_of(expected)


def test_the_score_is_that_of_the_predictions_that_were_sent(learner_and_stream):
    learner, stream = learner_and_stream
    is_regression = learner.get("task") == "regression"
    inputs = sequenced(with_labels_late(stream, 300), 777, is_regression)
    outputs = run([*inputs, Tick(learn=True), Tick(report=True)], learner)
    sent = [json.loads(line)["prediction"] for line in lines_of(outputs)]
    pairs = [(ours, true) for ours, (_, true) in zip(sent, stream, strict=True) if true is not None]
    report, progress = report_of(outputs), report_of(outputs, ProgressReport)
    assert report.matched == report.learned_rows == len(pairs)
    assert progress.unscored == sum(ours is None for ours, _ in pairs) > 250
    pairs = [pair for pair in pairs if pair[0] is not None]
    assert progress.overall.scored == len(pairs)
    if is_regression:
        errors = [abs(ours - true) for ours, true in pairs]
        assert progress.overall.mae == pytest.approx(sum(errors) / len(errors))
        assert progress.recent.mae == pytest.approx(sum(errors[-1_000:]) / 1_000)
    else:
        assert progress.overall.accuracy == sum(a == b for a, b in pairs) / len(pairs)
        assert progress.recent.accuracy == sum(a == b for a, b in pairs[-1_000:]) / 1_000


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 300])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_baselines_are_those_of_evaluate_with_the_same_delay(task, delay):
    is_regression, learner = task == "regression", {"task": task}
    # Runs of one label, so that a baseline that got its labels sooner would score better.
    truths = [1e9 + row // 40 % 7 // 2 if row % 11 else None for row in range(3_000)]
    stream = [(row[0], truth) for row, truth in zip(numeric_stream(3_000), truths, strict=True)]
    expected = (RegressionScores if is_regression else ClassScores)(delay)
    blocks = with_late_labels(blocks_of(stream), delay) if delay else blocks_of(stream)
    for block in run(blocks, learner):
        if isinstance(block, PredictionBlock):
            expected.add(block)
    events = with_labels_late(stream, delay) if delay else labelled_instances(stream)
    inputs = [*sequenced(events, 777, is_regression), Tick(learn=True), Tick(report=True)]
    ours = report_of(run(inputs, learner), ProgressReport).overall.model_dump(exclude={"scored"})
    assert ours == pytest.approx({name: expected.summary()[name] for name in ours})


def labelled_instances(stream):
    return [instance(row, None, cells, label=truth) for row, (cells, truth) in enumerate(stream)]


@pytest.mark.slow
def test_measuring_importance_changes_no_output_and_no_state(learner_and_stream):
    learner, stream = learner_and_stream
    inputs = sequenced(with_labels_late(stream, 300), 333, learner.get("task") == "regression")
    model, outputs = EmbeddedModel(LearnerSettings(**learner), 1, threads=False), []
    aggregator = model.aggregator
    for event in inputs:
        aggregator.wants_to_measure = True
        outputs += model.run([event])
    assert lines_of(outputs) == lines_of(undisturbed := run(inputs, learner))
    assert report_of(outputs, ProgressReport) == report_of(undisturbed, ProgressReport)

    before = {name: each.copy() for name, each in aggregator.learner.snapshot().items()}
    for _ in range(2):  # One may have begun on older rows.
        assert not list(aggregator.process(Measure()))
        while aggregator.importance.is_measuring:
            assert not list(aggregator.process(Measure()))
    for name, array in aggregator.learner.snapshot().items():
        np.testing.assert_equal(array, before[name], name)
    sizes = aggregator.learner.importance()
    shares = {name: size / sum(sizes.values()) for name, size in sizes.items() if size}
    assert aggregator.importance.shares == pytest.approx(shares, abs=0.05)  # on other rows


@pytest.fixture(params=[{}, EAGER, {"task": "regression"}], ids=["stacked", "oza", "regression"])
def learner_and_stream(request):
    return request.param, (numeric_stream if "task" in request.param else mixed_stream)(3_000)


def test_it_learns_from_positives_alone_and_does_not_take_what_is_new_for_positive():
    rng, events, chances = random.Random(0), [], []
    for row in range(12_000):
        features = {"x": rng.random(), "week": f"w{row // 1_000}"}
        chances.append(0.6 if features["x"] > 0.8 else 0.02)
        events.append(instance(row, row, features))
        events += [label(row, "fraud", row)] if rng.random() < chances[-1] else []
    outputs = run(sequenced(events), label_wait_seconds=2, expired_label="ok")
    said = [json.loads(line)["probabilities"]["fraud"] for line in lines_of(outputs)[6_000:]]
    assert sum(abs(a - b) for a, b in zip(said, chances[6_000:], strict=True)) / 6_000 < 0.04


@pytest.mark.parametrize("delay", [50, 1_000])
def test_a_misleading_start_does_not_turn_the_model_against_what_it_has_learned_since(delay):
    rng, labels = random.Random(0), ["ok"] + ["fraud"] * 20 + ["ok"] * 5 * delay
    stream = [({"x": rng.random()}, each) for each in labels]
    sent = map(json.loads, lines_of(run(with_late_labels(blocks_of(stream), delay))))
    assert {each["prediction"] for each in list(sent)[2 * delay + 20 :]} == {"ok"}


@pytest.mark.slow
def test_it_learns_when_more_rows_wait_than_the_model_keeps_predictions_for():
    rng = random.Random(0)
    stream = [({"x": (x := rng.random())}, x > 0.3) for _ in range(90_000)]
    sent = map(json.loads, lines_of(run(sequenced(with_labels_late(stream, 40_000))))[80_000:])
    right = [each["probabilities"][str(stream[each["id"]][1]).lower()] for each in sent]
    assert sum(right) / len(right) > 0.97


def test_a_tick_changes_the_settings_from_its_place_on():
    first, second = sequenced([*map(instance, range(10)), instance(10), label(1), label(9)], 10)
    change = Tick(settings={"waiting_rows": 2})
    report = report_of(run([first, change, second, Tick(report=True)]))
    assert (report.cut_short, report.matched + report.waiting_rows) == (9, 2)
