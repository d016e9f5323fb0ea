"""Instances in and predictions out, through a real broker and real workers."""

import asyncio
import base64
import json

import pytest
from aiokafka import AIOKafkaProducer

from tests.support.cluster import instance_records
from tests.support.commands import output_of, write_csv
from tests.support.data import mixed_stream, read_stream
from tests.support.runs import EAGER, prediction_lines, untimed


def values(records):
    return [record.value for record in records]


@pytest.mark.parametrize("source", [pytest.param("elec", marks=pytest.mark.long), "generated"])
def test_three_workers_predict_what_evaluate_does(source, model, tmp_path, request):
    if source == "elec":
        path = request.getfixturevalue("shared") / "data" / "streams" / "elec.csv.gz"
        stream = read_stream(path)
        assert len(stream) == 45_312
    else:
        stream = mixed_stream(20_000)
        path = write_csv(tmp_path / "rows.csv", stream)
    model.start_worker(roles="ingest,aggregator", broker=f"kafka://{model.broker}")
    statistics = [model.start_worker(roles="statistics") for _ in range(2)]
    output_of("evaluate", path, "--predictions", "expected.jsonl")
    model.wait_until_each_reads_one_slice(statistics)

    model.produce(instance_records(stream))
    records = model.consume(len(stream))

    assert untimed(values(records)) == (tmp_path / "expected.jsonl").read_bytes().splitlines()
    assert [record.key for record in records] == [b"%d" % row for row in range(len(stream))]
    assert [worker.stop() for worker in model.workers] == [0, 0, 0]


def test_one_worker_reads_every_compression_and_skips_aborted_records(model):
    stream = mixed_stream(2_500)
    records = instance_records(stream)
    model.start_worker(**EAGER).wait_for_log("Reading")
    for part, compression in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        model.produce(records[500 * part : 500 * (part + 1)], compression_type=compression)

    async def abort_then_commit():
        producer = AIOKafkaProducer(bootstrap_servers=model.broker, transactional_id=model.name)
        async with producer:
            for end in (producer.abort_transaction, producer.commit_transaction):
                await producer.begin_transaction()
                for _, value in records[2_000:]:
                    await producer.send(f"{model.name}.instances", value)
                await producer.flush()
                await end()

    asyncio.run(abort_then_commit())
    assert model.untimed_predictions(len(stream)) == prediction_lines(stream, **EAGER)


def test_unusable_records_go_to_dead_letters_and_the_stream_goes_on(model):
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    model.produce(
        [
            (None, b'{"id": "a", "features": {"x": 1}, "label": "yes"}'),
            (b"broken", b"\xff{"),
            (b"tombstone", None),
            (b"from-key", b'{"features": {"x": NaN}}'),
            (None, b'{"features": 1}'),
            (None, b'{"features": {"x": 2}}'),
        ]
    )

    events = [json.loads(value) for value in values(model.consume(3))]
    assert [(event["id"], event["seq"], event["prediction"]) for event in events] == [
        ("a", 0, None),
        ("from-key", 1, "yes"),
        ("0:5", 2, "yes"),
    ]
    first, second = map(json.loads, values(model.consume(2, "dead-letters")))
    assert base64.b64decode(first["value_base64"]) == b"\xff{"
    assert (first["topic"], first["partition"]) == (f"{model.name}.instances", 0)
    assert (first["offset"], second["offset"]) == (1, 4)
    assert first["reason"].startswith("not JSON")
    worker.wait_for_log("1 tombstones skipped")


def test_partitioned_topics_give_one_prediction_for_each_instance_in_one_order(model):
    model.create_topics(instances=3, predictions=2)
    stream = mixed_stream(6_000)
    records = instance_records(stream)
    for partition in range(3):
        model.produce(records[partition::3], partition=partition)
    first = model.start_worker(slices=3, **EAGER)
    model.start_worker(slices=3, roles="ingest")
    model.consume(len(stream), partitions=2, quiet_seconds=0.2)

    # The replay must find its place in each output partition.
    first.stop()
    model.start_worker(slices=3, **EAGER)
    stream.append(({"x": 1.0}, None))
    model.produce(instance_records(stream[-1:], len(stream) - 1))
    received = model.consume(len(stream), partitions=2)

    assert {record.partition for record in received} == {0, 1}
    events = sorted(map(json.loads, untimed(values(received))), key=lambda event: event["seq"])
    order = [event.pop("id") for event in events]
    assert sorted(order) == list(range(len(stream)))
    expected = map(json.loads, prediction_lines([stream[row] for row in order], **EAGER))
    assert events == [{key: event[key] for key in events[0]} for event in expected]
