"""Workers on a real broker, and the rate at which they get through a backlog."""

import asyncio
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil
from aiokafka import AIOKafkaProducer, TopicPartition

from streams.events.shards import Layout
from tests.support.cluster import Model
from tests.support.data import STREAMS, read_stream
from topologies.kafka.admin import ensure_topics
from topologies.topics.model import ModelTopics

BACKLOG_ROWS = 500_000
AGENTS_TOGETHER, AGENTS_APART = (
    ["ingest,aggregator,statistics"],
    ["ingest", "aggregator", "statistics"],
)


class Cost(NamedTuple):
    rows_per_second: float
    cpu_microseconds: list[float]  # for a row, of each worker's whole process


def repeated_elec():
    return list(islice(cycle(read_stream(STREAMS / "elec.csv.gz")), BACKLOG_ROWS))


@contextmanager
def running(broker, workers, **settings):
    """With a worker for each list of roles, or else the bare loop."""
    with tempfile.TemporaryDirectory() as directory, Model(broker, Path(directory)) as model:
        topics = ModelTopics(model.name).with_layout(Layout(counts=(settings.get("shards", 1),)))
        asyncio.run(ensure_topics(model.connection, topics.input_specs() + topics.output_specs()))
        if not workers:
            model.start([sys.executable, Path(__file__).with_name("bare_loop.py")])
        for roles in workers:
            model.start_worker(roles=roles, **settings)
        for worker in model.workers:
            worker.wait_for_log("Worker ready")
        time.sleep(2)  # for the rebalance that the last worker set off
        yield model


async def rows_per_second(model, records):
    return (await cost_of(model, records)).rows_per_second


async def cost_of(model, records):
    """The input is one transaction, so it appears at once and producing it is not timed."""
    output = TopicPartition(f"{model.name}.predictions", 0)
    producer = AIOKafkaProducer(
        bootstrap_servers=model.broker,
        transactional_id=model.name,
        transaction_timeout_ms=600_000,  # A busy machine takes over a minute to send it.
        max_batch_size=1 << 18,
    )
    async with producer, model.consumer() as watcher:
        async with producer.transaction():
            for _, value in records:
                await producer.send(f"{model.name}.instances", value)
            await producer.flush()
            started, before = time.perf_counter(), cpu_seconds(model)
        while (written := (await watcher.end_offsets([output]))[output]) < len(records):
            assert time.perf_counter() < started + 300, [each.log for each in model.workers]
            await asyncio.sleep(0.02)
        assert written == len(records)
        rate, after = len(records) / (time.perf_counter() - started), cpu_seconds(model)
    spent = [end - start for start, end in zip(before, after, strict=True)]
    return Cost(rate, [1e6 * each / len(records) for each in spent])


def cpu_seconds(model):
    return [sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in model.workers]
