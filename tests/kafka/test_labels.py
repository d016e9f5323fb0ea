"""Labels on their own topic, through a real broker and real workers."""

import json

import pytest

from streams.events.reordering import with_late_labels
from streams.events.rows import source_of
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.data import STREAMS, mixed_stream, read_stream
from tests.support.late import instance, label, with_labels_late
from tests.support.runs import blocks_of, lines_of


def evaluated(stream, delay):
    model = EmbeddedModel(LearnerSettings(), 1)
    return lines_of(model.run(with_late_labels(blocks_of(stream), delay)))


def accuracy_of(lines, stream):
    pairs = zip(map(json.loads, lines), stream, strict=True)
    return sum(event["prediction"] == truth for event, (_, truth) in pairs) / len(stream)


@pytest.mark.parametrize("source", [pytest.param("elec", marks=pytest.mark.long), "generated"])
def test_live_labels_1000_rows_late_score_as_in_evaluate(source, model, request):
    if source == "elec":
        request.getfixturevalue("shared")
    stream = (
        read_stream(STREAMS / "elec.csv.gz") if source == "elec" else mixed_stream(15_000, 0, 0)
    )
    model.create_topics(labels=2)
    model.start_worker().wait_for_log("Reading")
    events = with_labels_late(stream, 1_000)
    for at, each in enumerate(events):
        if "label" in each.event:
            events[at] = label(str(each.event["id"]), each.event["label"])
            events[at] = events[at]._replace(source=source_of(at % 3 % 2, True))
    # Only timestamps order two topics. At full speed, labels would be up to 1,130 rows late.
    # On elec, a few rows more or less of delay move the accuracy by 0.7 points, offline too.
    model.send(events, live=True, most_per_ms=1 if source == "elec" else 10)

    ours = accuracy_of(model.untimed_predictions(len(stream)), stream)
    expected = accuracy_of(evaluated(stream, 1_000), stream)
    print(f"over Kafka {100 * ours:.2f}, evaluate {100 * expected:.2f}")
    assert ours == pytest.approx(expected, abs=0.005)
    report = model.wait_for_metric("labels", learned_rows=len(stream))
    overall = model.wait_for_metric("progress", learned_rows=len(stream))["overall"]
    assert report["matched"] == len(stream)
    assert overall["accuracy"] * overall["scored"] == pytest.approx(ours * len(stream))
    assert overall["scored"] == pytest.approx(len(stream) - 1_000, abs=200)


def test_a_backlog_joins_as_it_would_have_live_and_waiting_rows_outlive_a_kill(model):
    stream = mixed_stream(30_000)
    events = [each._replace(time_ms=at) for at, each in enumerate(with_labels_late(stream, 9_000))]
    before = next(at for at, each in enumerate(events) if each.event["id"] == 20_000)
    model.create_topics(instances=1, labels=1)
    model.send(events[:before])
    # Far shorter than the backlog, so that reading one topic first would expire most rows.
    settings = {"label_wait_seconds": 20, "snapshot_seconds": 0.05}
    first = model.start_worker(**settings)
    model.wait_for_metric("labels", rows_predicted=20_000, queued=0)
    first.kill()
    model.send(events[before:])
    second = model.start_worker(**settings)

    assert model.untimed_predictions(len(stream)) == evaluated(stream, 9_000)
    assert "aggregator starts from a snapshot" in second.log
    assert model.span("waiting")[1] > 0
    labelled = sum(truth is not None for _, truth in stream)
    assert model.wait_for_metric("labels", learned_rows=labelled)["matched"] == labelled


@pytest.mark.long
def test_two_ingest_workers_keep_step_through_a_backlog(model):
    model.create_topics(instances=2, labels=2)
    # The group waits for a killed member, so the next workers all start in one generation.
    killed = model.start_worker(roles="ingest")
    killed.wait_for_log("Reading")
    killed.kill()
    # One worker has all the instances and the other all the labels, over three times the wait.
    rows, step_ms = 200, 1_000
    events = [instance(row, row * step_ms) for row in range(rows)]
    late = (label(row, at=(row + 5) * step_ms) for row in range(rows))
    model.send(events + [each._replace(source=source_of(1, True)) for each in late])
    for _ in range(2):
        model.start_worker(roles="ingest", label_wait_seconds=60)
    model.start_worker(roles="aggregator,statistics", label_wait_seconds=60)
    report = model.wait_for_metric("labels", rows_predicted=rows, waiting_rows=0)
    assert (report["matched"], report["expired"]) == (rows, 0)


def test_every_label_is_accounted_for_and_a_new_partition_is_read(model):
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    model.send([*map(instance, range(8)), label(7), label(7), label("own", features={"x": 1})])
    model.produce([(b"6", b'{"label": "yes"}'), (b"gone", None), (None, b"{}")], "labels")
    model.add_partitions("labels", 2)
    model.add_partitions("instances", 3)
    worker.wait_until(
        lambda: "instances[2]" in worker.partitions and "labels[1]" in worker.partitions
    )
    model.produce([(None, label("none").value)], "labels", partition=1)
    model.produce([(None, instance(8).value)], partition=2)

    report = model.wait_for_metric("labels", rows_predicted=9, waiting_labels=1, queued=0)
    counts = {"matched": 2, "repeated": 1, "with_features": 1, "waiting_rows": 7}
    assert counts.items() <= report.items()
    assert report["learned_rows"] == 3
    [letter] = model.consume(1, "dead-letters", quiet_seconds=0.1)
    assert json.loads(letter.value)["topic"] == f"{model.name}.labels"


@pytest.mark.long
def test_a_restart_without_the_expired_label_keeps_it_and_null_turns_it_off(model):
    def send(first):
        """The second ten end the wait of all before them."""
        times = [first * 60_000] * 10 + [(first + 10) * 60_000] * 10
        model.send([instance(first + at, time_ms) for at, time_ms in enumerate(times)])

    model.create_topics(instances=1, labels=1)
    given = [{"expired_label": "ok", "label_wait_seconds": 60}, {}, {"expired_label": "null"}]
    for turn, (settings, learned_rows) in enumerate(zip(given, (10, 30, 30), strict=True)):
        worker = model.start_worker(**settings)
        worker.wait_for_log("Reading")
        send(20 * turn)
        report = model.wait_for_metric("labels", expired=10 + 20 * turn, queued=0)
        assert report["learned_rows"] == learned_rows
        assert worker.stop() == 0
