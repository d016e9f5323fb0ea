"""A worker that cannot go on says why, and exits."""

import socket

import pytest

from tests.support.broker import unused_address
from tests.support.cluster import Model, instance_records
from tests.support.data import mixed_stream
from topologies.kafka.connection import Connection


@pytest.mark.slow
def test_an_unreachable_broker_is_one_line(tmp_path):
    with unused_address() as address, Model(address, tmp_path) as model:
        assert f"No Kafka broker answers at {address}" in model.start_worker().last_words()


def test_a_silent_broker_among_those_given_holds_up_no_client(model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        model.connection = Connection([f"127.0.0.1:{silent.getsockname()[1]}", model.broker])
        for _ in range(10):  # Each client tries them in a random order.
            model.list_topics()


@pytest.mark.slow
def test_a_bad_setting_is_one_line(tmp_path):
    with unused_address() as address, Model(address, tmp_path) as model:
        assert "RIPARIAN_ROLES is not valid" in model.start_worker(roles="stats").last_words()


def test_a_worker_with_other_settings_than_the_model_stops(model):
    first = model.start_worker(members=3)
    first.wait_for_log("Reading")
    other_members, other_slices = model.start_worker(members=4), model.start_worker(slices=5)
    assert "was started with RIPARIAN_MEMBERS=3" in other_members.last_words()
    assert "has 2 slices, but this worker has RIPARIAN_SLICES=5" in other_slices.last_words()
    assert first.stop() == 0


def test_a_new_model_refuses_the_outputs_of_an_old_one(model):
    model.create_topics(predictions=1)
    model.produce([(None, b'{"seq": 7}')], "predictions")
    assert "already has records" in model.start_worker().last_words()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda model: model.produce([(None, b"hello")], "sequenced"), "not a Riparian event"),
        (lambda model: model.delete_topic("snapshots"), "cannot be rebuilt"),
    ],
    ids=["foreign record", "lost snapshots"],
)
def test_a_damaged_internal_topic_stops_the_worker(model, damage, words):
    first = model.start_worker(snapshot_seconds=0.001)
    first.wait_for_log("Reading")
    model.produce_slowly(instance_records(mixed_stream(40)))
    model.consume(40, quiet_seconds=0.1)
    assert first.stop() == 0
    damage(model)
    assert words in model.start_worker().last_words()


@pytest.mark.parametrize("rows_before", [0, 20])
@pytest.mark.long
def test_a_worker_whose_predictions_find_no_partition_stops(model, rows_before):
    records = instance_records(mixed_stream(60))
    model.create_topics(predictions=2)
    worker = model.start_worker(patience_seconds=8)
    worker.wait_for_log("Reading")
    model.produce(records[:rows_before])
    model.consume(rows_before, partitions=2)
    model.delete_topic("predictions")
    model.produce(records[rows_before:])
    # Which it is depends on whether the producer has heard of the change.
    words = ("has lost partitions. Was it deleted?", "Kafka does not accept records.")
    assert worker.last_words().endswith(words)
