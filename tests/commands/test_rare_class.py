"""What the commands say of a rare class, and `predict` as the stream's continuation."""

import json

import numpy as np
import pytest

from streams.base.errors import RiparianError
from streams.events.public import Detection, DetectionScore
from streams.files.reading import Reading
from streams.model.model_file import load_shards
from tests.support.commands import write_csv
from topologies.commands.cluster.status import lines_of
from topologies.commands.learning.evaluate import evaluate_file
from topologies.commands.learning.evaluation import Evaluation
from topologies.commands.learning.predict import predict_file
from topologies.monitoring.page.charts import time_axis
from topologies.monitoring.status.comparison import comparisons
from topologies.monitoring.status.history import History
from topologies.monitoring.status.models import ModelStatus, Status
from topologies.settings.environment import Settings

SETTINGS = {"time_field": "at", "entities": "card", "members": 2, "alert_rate": 0.05}


def payments(rows):
    """One an hour. Fraud is an amount far above the card's usual one."""
    rng = np.random.default_rng(0)
    cards, is_fraud = rng.integers(40, size=rows), rng.random(rows) < 0.05
    amounts = 1.3**cards * np.where(is_fraud, 6, 1) * rng.uniform(0.8, 1.2, rows)
    times = np.datetime64("2025-01-01T00:00:00") + np.arange(rows) * 3_600
    return [
        ({"at": str(at), "card": f"c{card}", "amount": amount}, "fraud" if bad else "ok")
        for at, card, amount, bad in zip(times, cards, amounts, is_fraud, strict=True)
    ]


def evaluation_of(file, start=None, **settings):
    warnings = []
    return Evaluation(
        Reading(file), Settings(**settings), 999, start, warn=warnings.append
    ), warnings


@pytest.mark.slow
def test_predict_carries_history_and_alerts_on_as_the_model_would(tmp_path, capsys):
    stream = payments(2_500)
    evaluation, _ = evaluation_of(write_csv(tmp_path / "past.csv", stream[:2_000]), **SETTINGS)
    evaluate_file(evaluation, None, path := tmp_path / "model", None)
    saved, content = load_shards(path), path.read_bytes()
    unlabelled = [(cells, None) for cells, _ in stream[2_000:-1]]
    rest = write_csv(tmp_path / "rest.csv", [*unlabelled, stream[-1]])
    evaluate_file(evaluation_of(rest, saved)[0], tmp_path / "expected", None, None)

    # The file's labels must play no part.
    reading = Reading(write_csv(rest, stream[2_000:]), labelled=False, is_timed=True)
    predict_file(saved, reading, 0, tmp_path / "predicted")
    expected, predicted = (
        [line.partition(b'"prediction"')[2] for line in (tmp_path / name).read_bytes().splitlines()]
        for name in ("expected", "predicted")
    )
    assert predicted == expected
    assert 15 < sum(b'"alert":true' in line for line in predicted) < 40
    assert (capsys.readouterr().err, path.read_bytes()) == ("", content)


@pytest.mark.slow
def test_evaluate_leads_with_the_positive_class_from_the_time_that_is_given(tmp_path):
    stream = payments(1_200)
    evaluation, warnings = evaluation_of(write_csv(tmp_path / "rows.csv", stream), **SETTINGS)
    report = evaluate_file(evaluation.scored_from("10d"), None, None, page := tmp_path / "out.html")
    figures, positives = json.loads(report.to_json()), sum(y == "fraud" for _, y in stream[240:])
    assert (figures["positive"], figures["positives"], warnings) == ("fraud", positives, [])
    assert figures["base_rate"] == figures["recent_base_rate"] == positives / 960
    assert figures["recent_span_seconds"] == 959 * 3_600
    names = [line[:20].strip() for line in report.for_people().splitlines()]
    assert names[3:9] == [
        "scored",
        "positive",
        "average precision",
        "ROC AUC",
        "precision",
        "recall",
    ]
    assert "event time, from 2025-01-11" in page.read_text()

    with pytest.raises(RiparianError, match=r"Nothing was scored.*before 2026-01-01"):
        evaluate_file(evaluation.scored_from("2026-01-01"), None, None, None)

    evaluation, warnings = evaluation_of(tmp_path / "rows.csv", positive="Fraud", members=1)
    evaluate_file(evaluation, None, None, page)
    assert 'is "Fraud"' in warnings[-1] and "No positive has met" in page.read_text()


@pytest.mark.parametrize("span_ms", [1, 7e3, 1e6, 1e8, 1e10, 1e12, 1e17])
def test_an_axis_of_time_has_a_few_ticks_within_any_span(span_ms):
    axis = time_axis(1.7e12, 1.7e12 + span_ms)
    assert 1 <= len(axis.ticks) <= 6
    assert axis.low <= min(axis.ticks) <= max(axis.ticks) <= axis.high


def test_status_names_the_entities_and_compares_challengers_by_average_precision():
    def model(name, precision, positives):
        counts = {"base_rate": 0.01, "positives": positives, "scored": 100 * positives}
        recent = DetectionScore(average_precision=precision, span_seconds=3e5, **counts)
        overall = recent.model_copy(update={"scored": 10**6})
        return ModelStatus(
            name=name,
            task="classification",
            input_topic="payments",
            report_age_seconds=1,
            entities=["card", "shop"],
            detection=Detection(positive=True, overall=overall, recent=recent),
        )

    models = [model("old", 0.75, 220), model("new", 0.5, 30)]
    compared = comparisons(models, {"old": History(), "new": History()})
    lines = [
        " ".join(line.split()) for line in lines_of(Status(models=models, comparisons=compared))
    ]
    assert {"entities card, shop", "class true recent overall"} < set(lines)
    assert {"average precision 0.7500 0.5000", "event time 3.5 days 3.5 days"} < set(lines)
    assert lines[-1] == "new has scored too few positives to be judged by them."
