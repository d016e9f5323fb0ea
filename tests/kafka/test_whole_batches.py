"""What is left of a fetch once a worker has taken its records."""

import asyncio
import gc

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords

from topologies.kafka.whole_batches import WholeBatches


@pytest.fixture
def _no_collections():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def fetches_in_memory():
    return sum(issubclass(type(each), PartitionRecords) for each in gc.get_objects())


@pytest.mark.usefixtures("_no_collections")
@pytest.mark.parametrize("fate", ["taken", "paused", "sought"])
def test_a_fetch_is_freed_with_no_collection(model, monkeypatch, fate):
    monkeypatch.setattr("aiokafka.consumer.fetcher.FetchResult", WholeBatches)
    model.create_topics(instances=1)
    model.produce([(None, b"x")] * 3)
    partition, before = TopicPartition(f"{model.name}.instances", 0), fetches_in_memory()

    async def read():
        async with model.consumer() as consumer:
            consumer.assign([partition])
            consumer.seek(partition, 0)
            while partition not in consumer._fetcher._records:
                await asyncio.sleep(0.01)
            if fate == "paused":
                consumer.pause(partition)
            if fate == "sought":
                consumer.seek(partition, 3)
            return (await consumer.getmany()).get(partition, [])

    assert len(asyncio.run(read())) == (3 if fate == "taken" else 0)
    assert fetches_in_memory() == before
