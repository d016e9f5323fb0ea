"""The positive class, its scores and its alerts, in a file and through the label join."""

import io
import json
import re

import numpy as np
import pytest
from sklearn import metrics as exact

from streams.base.state import State
from streams.events.predictions import NO_CLASS, PredictionBlock, Votes
from streams.events.public import ProgressReport
from streams.events.reordering import with_late_labels
from streams.events.rows import Tick
from streams.join.scoring import Scoreboard
from streams.join.settings import JoinSettings
from streams.metrics.positive import PositiveClass
from streams.metrics.scores import ClassScores, RegressionScores
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import read_model, write_model
from streams.model.predictor import Predictor
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.vocabulary import Vocabulary
from tests.support import simulated_model
from tests.support.late import instance, sequenced, with_labels_late
from tests.support.runs import blocks_of, lines_of, untimed
from topologies.boosted_vht.progress import model_metrics

SMALL = LearnerSettings(members=2)
LAST_REPORT = [Tick(learn=True), Tick(report=True)]


def payments(rows, offset=-5.5, seed=0):
    """About 2 % are fraud."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 2))
    is_fraud = rng.random(rows) < 1 / (1 + np.exp(-offset - 2 * x[:, 0]))
    labels = np.where(is_fraud, "fraud", "ok").tolist()
    return [({"a": a, "b": b}, label) for (a, b), label in zip(x.tolist(), labels, strict=True)]


def model_with(start=SMALL, **join):
    return EmbeddedModel(start, 1, threads=False, join=JoinSettings(**join))


def evaluated(stream, delay=0, batch_size=4_096, **join):
    scores, blocks = ClassScores(delay, None, join.get("positive")), blocks_of(stream, batch_size)
    outputs = list(model_with(**join).run(with_late_labels(blocks, delay)))
    for each in outputs:
        if isinstance(each, PredictionBlock):
            scores.add(each)
    return scores.summary(), list(map(json.loads, lines_of(outputs)))


def last_report(outputs):
    return [each for each in outputs if isinstance(each, ProgressReport)][-1]


def by_scikit_learn(events, stream, positive, last=None):
    pairs = [
        (e, y) for e, (_, y) in zip(events, stream, strict=True) if e["prediction"] is not None
    ]
    events, labels = zip(*pairs[-(last or 0) :], strict=True)
    truth = np.array(labels) == positive
    chances = [event["probabilities"].get(positive, 0.0) for event in events]
    said = [event["prediction"] == positive for event in events]
    figures = {
        "average_precision": exact.average_precision_score(truth, chances),
        "roc_auc": exact.roc_auc_score(truth, chances),
        "precision": exact.precision_score(truth, said),
        "recall": exact.recall_score(truth, said),
        "base_rate": truth.mean(),
        "positives": truth.sum(),
    }
    if "alert" in events[0]:
        alerts = [event["alert"] for event in events]
        figures["alert_precision"] = exact.precision_score(truth, alerts)
        figures["alert_recall"] = exact.recall_score(truth, alerts)
        figures["alert_share"] = np.mean(alerts)
    return figures


def assert_agrees(summary, events, stream, positive):
    assert summary.positive == positive
    for prefix, last in (("", None), ("recent_", summary["recent_scored_rows"])):
        expected = by_scikit_learn(events, stream, positive, last)
        assert {name: summary[prefix + name] for name in expected} == pytest.approx(
            expected, abs=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("positive", [None, "fraud", "ok"])
def test_scores_agree_with_scikit_learn_whatever_strays_come(positive):
    stream = payments(16_000)
    for row, stray in ((900, "OK"), (5_000, "?"), (5_001, "?"), (15_000, "Fraud")):
        stream[row] = (stream[row][0], stray)
    summary, events = evaluated(stream, 50, positive=positive, alert_rate=0.02)
    assert_agrees(summary, events, stream, positive or "fraud")
    rarer = min(
        summary["recent_positives"], summary["recent_scored_rows"] - summary["recent_positives"]
    )
    assert 200 <= rarer <= 250


def test_a_stray_that_comes_first_does_not_stay_the_positive_class():
    stream = [({}, "OK"), *payments(2_000, offset=-3)]
    summary, _ = evaluated(stream)
    assert summary.positive == "fraud"
    assert summary["positives"] == sum(label == "fraud" for _, label in stream)


@pytest.mark.parametrize("first", ["ok", "fraud"])
def test_the_scores_start_again_when_a_stray_has_passed_for_the_positive_class(first):
    stream = [*[({}, first)] * 3, *[({}, "unknown")] * 2, *[({}, first)] * 300]
    stream += payments(4_000, offset=-2)
    summary, events = evaluated(stream, 50)
    rows = round(summary["positives"] / summary["base_rate"])
    assert summary.positive == "fraud" and 3_800 < rows < 4_000
    expected = by_scikit_learn(events, stream, "fraud", rows)
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    inputs = [*sequenced(with_labels_late(stream, 50)), *LAST_REPORT]
    live = last_report(model_with().run(inputs)).detection.overall
    assert (live.scored, live.positives) == (rows, summary["positives"])


def test_the_scores_follow_when_the_other_class_becomes_the_rarer():
    stream = payments(1_000, offset=-2) + payments(3_000, offset=2)
    assert_agrees(*evaluated(stream), stream, "ok")


def test_many_classes_have_such_scores_only_for_a_class_that_is_named():
    stream = [(x, 1 if x["a"] > 1 else 2 if x["b"] > 0 else 3) for x, _ in payments(2_000)]
    summary, _ = evaluated(stream)
    assert summary.positive is summary["roc_auc"] is None
    summary, events = evaluated(stream, positive=" 1.0")
    chances = [event["probabilities"].get("1", 0) for event in events[1:]]
    expected = exact.average_precision_score([y == 1 for _, y in stream[1:]], chances)
    assert (summary.positive, summary["average_precision"]) == (
        1,
        pytest.approx(expected, abs=1e-3),
    )


def test_a_positive_class_that_never_comes_is_named_beside_the_classes():
    model = model_with(positive="Fraud", alert_rate=0.1)
    outputs = list(model.run([*sequenced(with_labels_late(payments(500), 5)), *LAST_REPORT]))
    report = last_report(outputs)
    assert 'is "Fraud"' in report.positive_problem and '"ok", "fraud"' in report.positive_problem
    assert (report.alerts, report.detection.overall.positives) == (0, 0)


def test_a_worker_scores_as_evaluate_does_in_any_blocks():
    stream = payments(3_000, offset=-1)
    summary, events = evaluated(stream, 100, alert_rate=0.05)
    assert evaluated(stream, 100, 97, alert_rate=0.05) == (summary, events)
    model = model_with(alert_rate=0.05)
    outputs = list(model.run([*sequenced(with_labels_late(stream, 100), 1_300), *LAST_REPORT]))
    assert list(map(json.loads, untimed(lines_of(outputs)))) == events
    live, without_times = last_report(outputs).detection, {"span_seconds"}
    assert live.overall.model_dump(exclude=without_times) == summary.detection.overall.model_dump(
        exclude=without_times
    )
    assert live.recent.scored == summary["recent_scored_rows"] < live.overall.scored

    scraped = {
        (each.name, each.labels.get("positive"), each.labels.get("window")): each.value
        for family in model_metrics("m", model.aggregator)
        for each in family.samples
    }
    assert scraped["riparian_alerts_total", None, None] == sum(each["alert"] for each in events)
    assert scraped["riparian_average_precision", "fraud", "overall"] == summary["average_precision"]
    assert scraped["riparian_alert_recall", "fraud", "recent"] == summary["recent_alert_recall"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "positive"), [(0, None), (1, "down")])
def test_alerts_and_scores_are_the_same_through_crashes(seed, positive, monkeypatch):
    usual, own = simulated_model.any_settings, {"task": "classification", "alert_rate": 0.1}
    own |= {"positive": positive, "expired_label": None}
    monkeypatch.setattr(
        simulated_model, "any_settings", lambda *each: usual(*each).model_copy(update=own)
    )
    assert simulated_model.simulate(seed)


@pytest.mark.parametrize(("positive", "scored"), [("ok", 1_899), ("third", 1_000)])
def test_naming_another_class_keeps_the_scores_only_if_they_hold_for_it(positive, scored):
    stream = payments(2_000, offset=-2)
    inputs = sequenced(with_labels_late(stream, 100), 1_900)
    inputs.insert(1, Tick(settings={"positive": positive}))
    outputs = list(model_with().run([*inputs, *LAST_REPORT]))
    detection = last_report(outputs).detection
    assert (detection.positive, detection.overall.scored) == (positive, scored)
    if positive == "ok":
        expected = by_scikit_learn(list(map(json.loads, lines_of(outputs))), stream, "ok")
        assert detection.overall.model_dump(include=set(expected)) == pytest.approx(
            expected, abs=1e-3
        )


def test_rows_that_waited_in_a_snapshot_of_format_1_count_for_accuracy_alone():
    inputs, model = sequenced(with_labels_late(payments(2_000, -2), 100), 1_900), model_with()
    list(model.run(inputs[:1]))
    join = model.aggregator.join
    join.scoreboard = Scoreboard.resumed(State({}, join.scoreboard.totals._asdict(), {}))
    join._tables.instances.entries["chance"] = 0
    report = last_report(model.run([*inputs[1:], *LAST_REPORT]))
    assert (report.overall.scored, report.detection.overall.scored) == (1_899, 1_000)


@pytest.mark.parametrize("gap_ms", [1, 86_400_000])
def test_the_recent_scores_say_their_span_at_any_pace_and_despite_a_wrong_time(gap_ms):
    events = [
        instance(row, row * gap_ms, cells, label=label)
        for row, (cells, label) in enumerate(payments(3_000, offset=-1))
    ]
    events[-1] = events[-1]._replace(time_ms=10**13)
    recent = last_report(model_with().run([*sequenced(events), *LAST_REPORT])).detection.recent
    assert 2_000 <= recent.scored <= 2_500
    assert recent.span_seconds == pytest.approx(recent.scored * gap_ms / 1_000, rel=0.002)


def alerts_for(chances, rate):
    classes = Vocabulary(SMALL).classes
    classes.names = ["ok", "fraud"]
    positive, votes = PositiveClass(classes, False), Votes.blank(len(chances), 2, 0)
    positive.configure("fraud", rate)
    votes.classes_seen[:], votes.probabilities[:, 1] = 2, chances
    return positive.rank(votes, np.full(len(chances), NO_CLASS, np.int32))["alert"] == 2


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.3, 0.95])
@pytest.mark.parametrize("shape", ["steady", "tied", "constant", "rising", "falling", "jumping"])
def test_alerts_keep_their_share(shape, rate):
    rows = int(2_000 / min(rate, 1 - rate))
    noise, along = np.random.default_rng(0).normal(size=rows), np.linspace(-1, 1, rows)
    log_odds = {
        "steady": noise - 12,
        "tied": noise.round(),
        "constant": 0 * noise,
        "rising": noise + 10 * along,
        "falling": noise - 4 * along,
        "jumping": noise + 8 * (np.abs(along) < 0.3),
    }[shape]
    alerts = alerts_for(1 / (1 + np.exp(-log_odds)), rate)
    assert alerts.mean() == pytest.approx(rate, abs=0.15 * min(rate, 1 - rate))
    if shape == "steady":
        assert alerts[: rows // 10].mean() == pytest.approx(rate, rel=0.2)
        assert (log_odds[alerts] > np.quantile(log_odds, 1 - rate)).mean() > 0.9


def test_alerts_change_nothing_else_and_go_on_from_a_model_file():
    stream = payments(3_000, offset=-3)
    blocks, settings = blocks_of(stream, 2_000), {"positive": "fraud", "alert_rate": 0.05}
    whole = lines_of(model_with(**settings).run(blocks))
    plain = [re.sub(rb',"alert":\w+', b"", line) for line in whole]
    assert plain == lines_of(model_with().run(blocks))

    model, file = model_with(**settings), io.BytesIO()
    list(model.run(blocks[:1]))
    write_model(model.saved(), file)
    saved = read_model(io.BytesIO(file.getvalue()), "model")
    assert (saved.positive, saved.alert_rate) == ("fraud", 0.05)
    assert lines_of(model_with(saved, **settings).run(blocks[1:])) == whole[2_000:]

    [unlabelled] = blocks_of([(cells, None) for cells, _ in stream[2_000:]])
    predictor = Predictor(saved)
    alone = predictor.predict(unlabelled).to_json()
    assert alone == predictor.predict(unlabelled).to_json()
    assert 30 < sum(b'"alert":true' in line for line in alone) < 90
    in_turn = predictor.predict_encoded(unlabelled, first_seq=2_000, is_stream=True).to_json()
    assert in_turn == lines_of(model_with(saved, **settings).run([unlabelled]))


def timed_scores(scores, labels, times, label_times, batch_size):
    """The model always says its first class, or 0."""
    for start in range(0, len(labels), batch_size):
        rows = slice(start, start + batch_size)
        count, classes = len(labels[rows]), isinstance(scores, ClassScores)
        votes = np.zeros(count, np.int32), np.ones(count, np.int32), np.zeros((count, 1))
        ranked = PositiveClass(Vocabulary(SMALL).classes, False).rank(
            Votes(*votes, None, None, None, 0.0), np.full(count, NO_CLASS, np.int32)
        )
        named = [0] * count, [0], ["0"] if classes else None
        given = labels[rows].tolist(), np.arange(count, dtype=np.int32)
        scores.add(
            PredictionBlock(0, *named, *votes, None, *given, times[rows], label_times[rows], ranked)
        )
    return scores.summary()


@pytest.mark.parametrize("batch_size", [7, 1_000])
def test_baselines_get_each_label_at_its_time_and_early_rows_are_not_scored(batch_size):
    rng = np.random.default_rng(1)
    labels, times = rng.integers(3, size=300), rng.integers(3, size=300).cumsum().astype(float)
    label_times = times + rng.integers(20, size=300)
    in_order = label_times.argsort(kind="stable")
    scored = np.flatnonzero(times >= 100)
    last = np.array([labels[in_order[label_times[in_order] < times[row]][-1]] for row in scored])
    timing = labels, times, label_times, batch_size

    summary = timed_scores(ClassScores(0, 100), *timing)
    assert summary["no_change_accuracy"] == (last == labels[scored]).mean()
    assert summary["accuracy"] == (labels[scored] == 0).mean()
    assert (summary["early_rows"], summary["unpredicted_rows"]) == (300 - len(scored), 0)
    summary = timed_scores(RegressionScores(0, 100), *timing)
    assert summary["no_change_mae"] == pytest.approx(np.abs(last - labels[scored]).mean())
    assert summary["scored_rows"] == len(scored)
