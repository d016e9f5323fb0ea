"""Drift, regression, weights and model files, through a real broker and real workers."""

import json
import random
from pathlib import Path

import pytest

from streams.base.output_file import replacing
from streams.model.model_file import write_model
from tests.support.cluster import instance_records
from tests.support.commands import output_of, write_csv
from tests.support.data import drifting_stream, mixed_stream, numeric_stream
from tests.support.runs import behaviour_of, prediction_lines, trained


def values(records):
    return [record.value for record in records]


@pytest.mark.long
def test_drift_is_reported_once_even_by_a_worker_that_is_killed(model):
    stream = drifting_stream(9_000, [3_000, 6_000])
    records = instance_records(stream)
    first = model.start_worker()
    model.produce(records[:5_000])
    model.wait_for_metric("drift")
    first.kill()
    model.start_worker()
    model.produce(records[5_000:])

    assert model.untimed_predictions(len(stream)) == prediction_lines(stream)
    assert [each["rows_predicted"] // 200 for each in model.metrics("drift")] == [15, 30]
    reports = [json.loads(value) for value in values(model.consume(2, "metrics"))]
    seqs = [each["seq"] for each in reports if each["kind"] != "worker"]
    assert seqs == list(range(len(seqs)))
    printed = output_of("tail", "--metrics", "--limit", 1, broker=model.broker, model=model.name)
    assert json.loads(printed) == reports[0]


def test_regression_with_weights_and_explanations(model):
    stream = [(*row, 1 + at % 3) for at, row in enumerate(numeric_stream(3_000))]
    write_csv(Path("rows.csv"), [(row | {"w": weight}, label) for row, label, weight in stream])
    settings = {"task": "regression", "explain": 2}
    model.start_worker(**settings).wait_for_log("Reading")
    model.produce([(None, b'{"features": {}, "label": "high"}')])
    flags = ["--weight", "w", "--task", "regression"]
    output_of("produce", "rows.csv", *flags, broker=model.broker, model=model.name)

    assert model.untimed_predictions(len(stream)) == prediction_lines(stream, **settings)
    [letter] = values(model.consume(1, "dead-letters"))
    assert "'high' is not a number" in json.loads(letter)["reason"]


def test_a_worker_starts_from_a_model_file_and_then_needs_it_no_more(model, preset, tmp_path):
    rng = random.Random(0)
    stream = [
        (row | {f"n{i}": rng.random() for i in range(60)}, label)
        for row, label in mixed_stream(6_000)
    ]
    records, path = instance_records(stream), tmp_path / "history.model"
    with replacing(path) as output:
        saved = trained(stream[:3_000], slices=1, **preset | {"seed": 5}).saved()
        write_model(saved._replace(positive="down"), output)
    assert path.stat().st_size > 2**20, "it should need several messages"

    first = model.start_worker(start_from=path, slices=3)
    model.produce(records[3_000:4_500])
    model.consume(1_500, quiet_seconds=0.1)
    exported = model.export()
    assert exported.positive == "down"
    assert behaviour_of(exported) == behaviour_of(
        trained(stream[:4_500], **preset | {"seed": 5}).saved()
    )
    assert first.stop() == 0
    with replacing(path) as output:
        write_model(exported, output)
    assert "another file" in model.start_worker(start_from=path, slices=3).last_words()
    model.start_worker(slices=3)
    model.produce(records[4_500:])
    expected = prediction_lines(stream, **preset | {"seed": 5})[3_000:]
    assert model.untimed_predictions(3_000) == expected
