"""`evaluate` on a file in which only the positives have a label."""

import json

import pytest

from streams.events.rows import Tick
from streams.files.reading import Reading
from streams.join.settings import JoinSettings
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import load_model, load_shards
from streams.trees.settings import LearnerSettings
from tests.support.commands import error_of, output_of, write_csv
from tests.support.late import instance, label, sequenced
from topologies.commands.learning.evaluate import evaluate_file
from topologies.commands.learning.evaluation import Evaluation
from topologies.settings.environment import load_settings

STREAM = [({"x": row * 37 % 101}, "fraud" if row * 37 % 101 > 90 else None) for row in range(3_000)]
UNLABELLED = sum(truth is None for _, truth in STREAM)


@pytest.fixture
def file(tmp_path):
    return write_csv(tmp_path / "rows.csv", STREAM)


@pytest.mark.slow
def test_rows_with_no_label_are_learned_and_scored_as_they_are_live(file):
    options = "--expired-label ok --label-delay 300 --json"
    ours = json.loads(output_of("evaluate", file, *options.split()))
    assert (ours["expired_rows"], ours["labelled_rows"]) == (UNLABELLED, len(STREAM))
    assert ours["accuracy"] > ours["majority_accuracy"] > 0.85

    events = []
    for row, (features, truth) in enumerate(STREAM):
        events.append(instance(row, 1_000 * row, features))
        events += [label(row, truth, 1_000 * row + 1)] * bool(truth)
    # Later instances end the last waits. Their own do not end.
    events += [instance(row, 1_000 * row) for row in range(3_000, 3_310)]
    model = EmbeddedModel(LearnerSettings(), 1)
    model.aggregator.join.configure(JoinSettings(expired_label="ok", label_wait_seconds=300))
    *_, live = model.run([*sequenced(events), Tick(report=True)])
    # The join's clock runs a few records behind, so its waits are that much longer.
    assert live.overall.scored == pytest.approx(ours["scored_rows"], abs=10)
    assert live.unscored == pytest.approx(ours["unpredicted_rows"], abs=5)
    for name in ("accuracy", "majority_accuracy"):
        assert getattr(live.overall, name) == pytest.approx(ours[name], abs=0.005)


def test_the_label_is_kept_with_the_model_and_changes_only_on_purpose(file, tmp_path, monkeypatch):
    def saved_after(start):
        evaluation = Evaluation(Reading(file), load_settings(), 4_096, start, warn=lambda _: None)
        report = evaluate_file(evaluation, None, path := tmp_path / "model", None)
        assert path.stat().st_mode & 0o077 == 0
        return report.expired_rows, load_shards(path)

    (settings := tmp_path / "riparian.toml").write_text('expired_label = "ok"')
    rows, first = saved_after(None)
    assert (rows, first.first.expired_label) == (UNLABELLED, "ok")
    settings.unlink()
    rows, second = saved_after(first)
    assert (rows, second.first.expired_label) == (UNLABELLED, "ok")
    monkeypatch.setenv("RIPARIAN_EXPIRED_LABEL", "null")
    rows, third = saved_after(second)
    assert (rows, third.first.expired_label) == (0, None)


@pytest.mark.slow
def test_in_regression_the_label_must_be_a_number(tmp_path):
    (file := tmp_path / "claims.csv").write_text("x,y\n" + "1,\n1,\n1,\n2,8\n" * 100)
    arguments = ["evaluate", file, "--task", "regression", "--json"]
    assert "not a number" in error_of(*arguments, expired_label="ok")
    report = json.loads(output_of(*arguments, expired_label=0))
    assert (report["expired_rows"], report["mean_mae"]) == (300, pytest.approx(3, abs=0.1))


@pytest.mark.slow
def test_a_training_job_takes_it_as_config(file, tmp_path):
    options = "--output trained --config expired_label=ok --json"
    last = output_of("job", "run", "--data", file, *options.split()).splitlines()[-1]
    metrics = json.loads(last)["metrics"]
    assert (metrics["classes"], metrics["unpredicted_rows"]) == (2, 1)
    assert load_model(tmp_path / "trained/riparian.model").expired_label == "ok"
