"""Header names that are not UTF-8, which a broker stores without a look."""

import asyncio
import json
from operator import attrgetter

import pytest
from aiokafka import TopicPartition
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from tests.support.cluster import instance_records
from tests.support.commands import output_of
from tests.support.data import mixed_stream
from tests.support.runs import prediction_lines
from topologies.kafka.logs import log_reader
from topologies.kafka.whole_batches import WholeBatches


class RawName(bytes):
    def encode(self, _):
        return bytes(self)


ODD = [(RawName(b"\xff\xfeid\xc3"), b"x"), ("schéma", b"\x00\xff"), ("null", None), ("", b"")]


@pytest.fixture(autouse=True)
def _any_name_can_be_sent(monkeypatch):
    class Builder(_DefaultRecordBatchBuilderPy):
        def size_in_bytes(self, *_):
            return 0

    module = "aiokafka.producer.message_accumulator"
    monkeypatch.setattr(f"{module}.DefaultRecordBatchBuilder", Builder)


async def send_batch(producer, topic, values, headers):
    """The headers go on every other record."""
    batch = producer.create_batch()
    for at, value in enumerate(values):
        batch.append(timestamp=None, key=None, value=value, headers=headers if at % 2 else [])
    await (await producer.send_batch(batch, topic, partition=0))


@pytest.mark.parametrize("compression", [None, "gzip", "snappy", "lz4", "zstd"])
def test_each_committed_record_is_read_once_with_its_other_headers(model, compression, monkeypatch):
    model.create_topics(odd=1)
    partition = TopicPartition(f"{model.name}.odd", 0)

    async def write_and_read():
        options = {"transactional_id": model.name, "compression_type": compression}
        async with model.producer(**options) as producer:
            for values, headers, is_kept in [
                ([b"x"], [], False),
                ([b"0", b"1"], [], True),
                ([b"2", b"3", b"4"], ODD, True),
                ([b"x", b"x"], ODD, False),
                ([b"5", b"6"], ODD, True),
                ([b"7", b"8"], [], True),
            ]:
                await producer.begin_transaction()
                await send_batch(producer, partition.topic, [each * 99 for each in values], headers)
                await (producer.commit_transaction if is_kept else producer.abort_transaction)()
            await producer.begin_transaction()  # Kafka first finishes the one before.
            await send_batch(producer, partition.topic, [b"x"], [])
        async with log_reader(model.connection) as reader:
            return [each async for each in reader.read_what_is_there(partition)]

    async def read_from(offset):
        async with log_reader(model.connection) as reader:
            return [each async for each in reader.read(partition, offset, records[-1].offset + 1)]

    records = asyncio.run(write_and_read())
    assert [each.value for each in records] == [b"%d" % at * 99 for at in range(9)]
    mended = [("??id?", b"x"), *ODD[1:]]
    assert [list(each.headers) for each in records] == [
        mended if at in (3, 6) else [] for at in range(9)
    ]

    # As a worker reads them, from the start and from the middle of a batch.
    monkeypatch.setattr("aiokafka.consumer.fetcher.FetchResult", WholeBatches)
    fields = attrgetter("offset", "timestamp", "key", "value")
    for first, offset in (0, 0), (3, records[3].offset):
        taken = asyncio.run(read_from(offset))
        assert not any(hasattr(each, "topic") for each in taken)
        assert [(*fields(each), *each.headers) for each in taken] == [
            (*fields(each), *each.headers) for each in records[first:]
        ]


def test_such_records_are_predicted_and_printed_as_any_other(model):
    stream = mixed_stream(40)
    values = [value for _, value in instance_records(stream)]
    model.create_topics(instances=1)

    async def send(topic, values):
        async with model.producer() as producer:
            await send_batch(producer, f"{model.name}.{topic}", values, ODD)

    asyncio.run(send("instances", values[:20]))
    worker = model.start_worker()
    model.consume(20, quiet_seconds=0.1)
    assert worker.stop() == 0

    # As a tool that copies a topic, and adds its own headers, would leave the output's end.
    lines = prediction_lines(stream)
    asyncio.run(send("predictions", lines[20:22]))
    asyncio.run(send("instances", values[20:]))
    model.start_worker()
    assert model.untimed_predictions(40, quiet_seconds=0.2) == lines
    printed = output_of("tail", "--limit", 40, broker=model.broker, model=model.name)
    assert [json.loads(each)["seq"] for each in printed.splitlines()] == list(range(40))
