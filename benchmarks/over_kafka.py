"""JSON in to JSON out through a real broker, with everything on this machine."""

import asyncio
import json
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from benchmarks.learners import river_ada_boost, run_river
from benchmarks.tables import Result, at_least, print_header, print_row
from tests.support.broker import real_broker
from tests.support.cluster import Model, instance_records
from tests.support.data import STREAMS, read_stream
from topologies.kafka.admin import ensure_topics
from topologies.topics import Topics

ROWS, ROUNDS = 500_000, 3
EVENTS_PER_SECOND, DELAY_SECONDS = 100, 60
BARE, ONE_WORKER = "bare aiokafka loop", "`oza`, one worker"
ROLES_TOGETHER, ROLES_APART = (
    ["ingest,aggregator,statistics"],
    ["ingest", "aggregator", "statistics"],
)
LAYOUTS = {
    "`stacked`, one worker": ("stacked", ROLES_TOGETHER),
    "`stacked`, three workers": ("stacked", ROLES_APART),
    ONE_WORKER: ("oza", ROLES_TOGETHER),
    "`oza`, three workers": ("oza", ROLES_APART),
}


def run_throughput():
    stream = list(islice(cycle(read_stream(STREAMS / "elec.csv.gz")), ROWS))
    records = instance_records(stream)
    speeds = {layout: [] for layout in (BARE, *LAYOUTS)}
    with real_broker() as broker:
        # The first round warms the broker up.
        for _ in range(1 + ROUNDS):
            for layout, rounds in speeds.items():
                with _running(broker, layout) as model:
                    rounds.append(asyncio.run(rows_per_second(model, records)))
    print_header("elec, 500,000 rows", "rows/s", "slowest round", "fastest round")
    for layout, (_, *rounds) in speeds.items():
        print_row(layout, median(rounds), min(rounds), max(rounds))
    river = run_river(stream, river_ada_boost).rows_per_second
    print_row("river, in process", river, "", "")
    ours, bare = median(speeds[ONE_WORKER][1:]), median(speeds[BARE][1:])
    return [
        at_least("`oza`: Kafka speed, against river in process", ours / river, 3),
        at_least("`oza`: Kafka speed, against a bare aiokafka loop", ours / bare, 0.5),
    ]


def run_delay():
    records = instance_records(read_stream(STREAMS / "elec.csv.gz"))
    del records[EVENTS_PER_SECOND * DELAY_SECONDS :]
    results = []
    print_header(f"delay at {EVENTS_PER_SECOND} events/s, ms", "p50", "p99", "longest")
    with real_broker() as broker:
        # For its first minute a broker compiles itself, on the cores that the workers need.
        with _running(broker, BARE) as model:
            asyncio.run(delays(model, records))
        for layout in LAYOUTS:
            with _running(broker, layout) as model:
                seconds = asyncio.run(delays(model, records))
            p50, p99, longest = 1000 * np.percentile(seconds, [50, 99, 100])
            print_row(layout, f"{p50:.1f}", f"{p99:.1f}", f"{longest:.1f}")
            results.append(Result(f"p99 delay, {layout}", f"{p99:.1f} ms", "under 50 ms", p99 < 50))
    return results


@contextmanager
def _running(broker, layout):
    with tempfile.TemporaryDirectory() as directory, Model(broker, Path(directory)) as model:
        topics = Topics.of(model.name)
        asyncio.run(ensure_topics(model.connection, topics.input_specs() + topics.output_specs()))
        if layout == BARE:
            model.start([sys.executable, Path(__file__).with_name("bare_loop.py")])
        else:
            preset, workers = LAYOUTS[layout]
            for roles in workers:
                model.start_worker(preset=preset, roles=roles)
        for worker in model.workers:
            worker.wait_for_log("Worker ready")
        time.sleep(2)  # for the rebalance that the last worker set off
        yield model


async def rows_per_second(model, records):
    """The input is one transaction, so it appears at once and producing it is not timed."""
    output = TopicPartition(f"{model.name}.predictions", 0)
    producer = AIOKafkaProducer(
        bootstrap_servers=model.broker, transactional_id=model.name, max_batch_size=1 << 18
    )
    async with producer, model.consumer() as watcher:
        async with producer.transaction():
            for _, value in records:
                await producer.send(f"{model.name}.instances", value)
            await producer.flush()
            started = time.perf_counter()
        while (written := (await watcher.end_offsets([output]))[output]) < len(records):
            assert time.perf_counter() < started + 300, [each.log for each in model.workers]
            await asyncio.sleep(0.02)
        assert written == len(records)
        return len(records) / (time.perf_counter() - started)


async def delays(model, records, first_offset=0):
    sent_at, seconds = [], []
    async with (
        AIOKafkaProducer(bootstrap_servers=model.broker) as producer,
        model.consumer() as consumer,
    ):
        consumer.assign([output := TopicPartition(f"{model.name}.predictions", 0)])
        consumer.seek(output, first_offset)

        async def receive():
            while len(seconds) < len(records):
                record = await consumer.getone()
                seconds.append(time.perf_counter() - sent_at[json.loads(record.value)["id"]])

        receiving = asyncio.create_task(receive())
        started = time.perf_counter()
        for row, (_, value) in enumerate(records):
            await asyncio.sleep(started + row / EVENTS_PER_SECOND - time.perf_counter())
            sent_at.append(time.perf_counter())
            await producer.send(f"{model.name}.instances", value)
        await asyncio.wait_for(receiving, 60)
    return seconds
