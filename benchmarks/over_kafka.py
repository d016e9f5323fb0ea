"""JSON in to JSON out through a real broker, with everything on this machine."""

import asyncio
import json
import time
from statistics import median

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from benchmarks.learners import river_ada_boost, run_river
from benchmarks.tables import Result, at_least, at_most, print_header, print_row
from benchmarks.workers import (
    AGENTS_APART,
    AGENTS_TOGETHER,
    cost_of,
    repeated_elec,
    running,
)
from tests.support.broker import real_broker
from tests.support.cluster import instance_records
from tests.support.data import STREAMS, read_stream

ROUNDS = 3
EVENTS_PER_SECOND, DELAY_SECONDS = 100, 60
BARE, DEFAULT, OZA = "bare aiokafka loop", "`stacked`, one worker", "`oza`, one worker"
APART = "`stacked`, three workers"
LAYOUTS = {
    DEFAULT: ("stacked", AGENTS_TOGETHER),
    "`stacked`, two workers": ("stacked", ["ingest", "aggregator,statistics"]),
    APART: ("stacked", AGENTS_APART),
    OZA: ("oza", AGENTS_TOGETHER),
    "`oza`, three workers": ("oza", AGENTS_APART),
}


def run_throughput():
    stream = repeated_elec()
    records = instance_records(stream)
    costs = {layout: [] for layout in (BARE, *LAYOUTS)}
    with real_broker() as broker:
        # The first round warms the broker up.
        for _ in range(1 + ROUNDS):
            for layout, rounds in costs.items():
                with _running(broker, layout) as model:
                    rounds.append(asyncio.run(cost_of(model, records)))
    figures = ("rows/s", "slowest round", "fastest round", "CPU µs for a row", "by worker")
    print_header("elec, 500,000 rows", *figures)
    speed, cpu = {}, {}
    for layout, (_, *rounds) in costs.items():
        rates, times = zip(*rounds, strict=True)
        speed[layout], cpu[layout] = median(rates), median(map(sum, times))
        by_worker = " + ".join(f"{each:.1f}" for each in np.median(times, axis=0))
        print_row(layout, speed[layout], min(rates), max(rates), f"{cpu[layout]:.1f}", by_worker)
    river = run_river(stream, river_ada_boost).rows_per_second
    print_row("river, in process", river, "", "", "", "")
    bare, default, oza = speed[BARE], speed[DEFAULT], speed[OZA]
    return [
        at_least("Kafka speed, against a bare aiokafka loop", default / bare, 0.7),
        at_most("three workers against one: CPU time for a row", cpu[APART] / cpu[DEFAULT], 1.25),
        at_least("three workers against one: rate", speed[APART] / default, 0.85),
        at_least("`oza`: Kafka speed, against river in process", oza / river, 3),
        at_least("`oza`: Kafka speed, against a bare aiokafka loop", oza / bare, 0.5),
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


def _running(broker, layout):
    preset, workers = LAYOUTS.get(layout, (None, []))
    return running(broker, workers, preset=preset)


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
