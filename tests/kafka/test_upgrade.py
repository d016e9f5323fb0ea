"""A model that a released worker was running goes on under this one."""

import json

import pytest

from streams.base.state import SNAPSHOT_FORMAT
from streams.model.embedded import EmbeddedModel
from tests.support.released_models import (
    KILLED_AT,
    OUTPUT_PARTITIONS,
    ROWS,
    SEQUENCED_AT,
    ReleasedModel,
)
from tests.support.runs import blocks_of, lines_of

JUDGED_ROWS = 150


@pytest.fixture
def released(request, broker, tmp_path):
    with ReleasedModel(broker, tmp_path, request.param) as model:
        model.put_back(version=1)
        yield model


def predictions_of(model, count):
    records = model.consume(count, partitions=OUTPUT_PARTITIONS)
    return sorted((json.loads(each.value) for each in records), key=lambda each: each["seq"])


def error_of(events, stream):
    pairs = [(each["prediction"], stream[each["id"]][1]) for each in events]
    errors = [abs(a - b) if isinstance(b, float) else a != b for a, b in pairs if b is not None]
    return sum(errors) / len(errors)


@pytest.mark.parametrize(
    "released",
    [
        "stopped",
        "killed",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("young", "oza")),
    ],
    indirect=True,
)
def test_each_row_is_predicted_once_and_meets_its_label(released):
    stream = released.case.stream
    released.send_rows(SEQUENCED_AT, ROWS)
    released.start_worker()
    events = predictions_of(released, ROWS)
    assert [(each["id"], each["seq"]) for each in events] == [(row, row) for row in range(ROWS)]

    labelled = sum(label is not None for _, label in stream)
    report = released.wait_for_metric("labels", learned_rows=labelled)
    assert (report["matched"], report["waiting_rows"]) == (labelled, ROWS - labelled)
    letters = [json.loads(each.value) for each in released.consume(3, "dead-letters")]
    assert [each["seq"] for each in letters] == [0, 1, 2]

    before, after = (events[at : at + JUDGED_ROWS] for at in (KILLED_AT - JUDGED_ROWS, KILLED_AT))
    assert error_of(after, stream) < 1.15 * error_of(before, stream)
    assert released.export().rows_predicted == ROWS


@pytest.mark.parametrize("released", ["killed"], indirect=True)
def test_a_worker_that_is_killed_in_the_upgrade_leaves_a_model_that_earlier_ones_refuse(released):
    saved = released.export()
    assert saved.rows_predicted == SEQUENCED_AT
    stream = released.case.stream
    lines = lines_of(EmbeddedModel(saved, 1).run(blocks_of(stream[:JUDGED_ROWS])))
    assert error_of(map(json.loads, lines), stream) < 0.4

    first = released.start_worker()
    released.consume(SEQUENCED_AT, partitions=OUTPUT_PARTITIONS)
    first.kill()
    records = released.consume(0, "snapshots")
    manifests = [json.loads(each.value) for each in records if each.key == b"manifest"]
    assert [each["version"] for each in manifests[-2:]] == [1, SNAPSHOT_FORMAT]

    released.send_rows(SEQUENCED_AT, ROWS)
    released.start_worker()
    assert [each["id"] for each in predictions_of(released, ROWS)] == list(range(ROWS))


@pytest.mark.parametrize("released", ["full"], indirect=True)
def test_rows_that_a_full_model_refused_shift_no_later_prediction(released):
    released.send_rows(SEQUENCED_AT, ROWS)
    released.start_worker()
    events = predictions_of(released, ROWS - KILLED_AT + OUTPUT_PARTITIONS)
    assert all(each["id"] == each["seq"] for each in events)
    assert [each["id"] for each in events[OUTPUT_PARTITIONS:]] == list(range(KILLED_AT, ROWS))

    letters = [json.loads(each.value) for each in released.consume(5, "dead-letters")]
    assert [each["seq"] for each in letters] == list(range(len(letters)))
    assert [each["kind"] for each in letters].count("no_features") == 3


@pytest.mark.parametrize("released", ["stopped"], indirect=True)
def test_surplus_offsets_in_an_expired_output_hide_no_row_that_came_after_the_upgrade(released):
    for partition in range(OUTPUT_PARTITIONS):
        released.produce([(None, b"a repeat")] * 100, "predictions", partition)
        released.delete_records("predictions", -1, partition)
    released.send_rows(SEQUENCED_AT, ROWS)
    ingest = released.start_worker(roles="ingest")
    ingest.wait_until(lambda: released.committed_offset("instances") >= ROWS)
    released.start_worker(roles="aggregator,statistics")
    events = predictions_of(released, ROWS - SEQUENCED_AT)
    assert [each["id"] for each in events] == list(range(SEQUENCED_AT, ROWS))


def test_a_worker_stops_at_a_snapshot_of_a_newer_release(model):
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    worker.stop()
    model.produce([(b"manifest", b'{"version": 99}')], "snapshots")
    assert "snapshot format 99" in (words := model.start_worker().last_words())
    assert "Upgrade Riparian" in words
