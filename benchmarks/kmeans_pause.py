"""How long assignments wait while one worker, with all agents, makes a run with the largest k."""

import asyncio
import json
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
from aiokafka import TopicPartition

from benchmarks.tables import Result, print_header, print_row
from streams.base.limits import MAX_CENTROID_CELLS, MAX_CLUSTERS
from tests.support.broker import real_broker
from tests.support.cluster import Model

# Points and columns. The second has the most columns that this k allows.
SHAPES = [(200_000, 2), (12_000, MAX_CENTROID_CELLS // MAX_CLUSTERS)]
POINTS_PER_SECOND, SECONDS_AFTER, MOST_SECONDS = 100, 2, 1_800
FIRST = {"id": "first", "k": 10}
SECOND = {"id": "second", "k": MAX_CLUSTERS, "max_rounds": 1}  # Later rounds are like the first.


def run(shapes=SHAPES):
    columns = ("run, s", "assignments", "median wait, ms", "p99", "longest")
    print_header(f"a run with k = {MAX_CLUSTERS:,}", *columns)
    longest = 0
    with real_broker() as broker:
        for count, width in shapes:
            with tempfile.TemporaryDirectory() as folder, Model(broker, Path(folder)) as model:
                seconds, waits = measure(model, blobs(count, width))
            in_ms = 1_000 * np.percentile(waits, [50, 99, 100])
            print_row(f"{count:,} x {width}", f"{seconds:.1f}", len(waits), *in_ms)
            longest = max(longest, *waits)
    measure_name = "longest wait of an assignment during a k-means run"
    return [Result(measure_name, f"{longest:.2f} s", "at most 1 s", longest <= 1)]


def blobs(count, width):
    rng = np.random.default_rng(width)
    centres = rng.uniform(-100, 100, (1_000, width))
    return (centres[rng.integers(1_000, size=count)] + rng.normal(size=(count, width))).round(4)


def record_of(id_, point):
    return orjson.dumps({"id": id_, "features": point}, option=orjson.OPT_SERIALIZE_NUMPY)


def measure(model, points):
    model.create_topics(points=1, assignments=1, **{"kmeans.requests": 1, "kmeans.runs": 1})
    model.produce([(None, record_of("old", each)) for each in points], "points")
    model.produce([(None, orjson.dumps(FIRST))], "kmeans.requests")
    model.start_worker(app="topologies.kmeans")
    model.events_until("kmeans.runs", kind="finished")
    return asyncio.run(waits_during_a_run(model, points))


async def waits_during_a_run(model, points):
    """From when each point was due, until the new centroids have been in use for a while."""
    waits, ended = [], None
    async with model.producer() as producer, model.consumer() as consumer:
        consumer.assign([TopicPartition(f"{model.name}.assignments", 0)])
        await producer.send_and_wait(f"{model.name}.kmeans.requests", orjson.dumps(SECOND))
        started = time.perf_counter()

        async def receive():
            nonlocal ended
            async for record in consumer:
                event, now = json.loads(record.value), time.perf_counter()
                assert event["id"] == len(waits), "an assignment is lost or repeated"
                waits.append(now - started - event["id"] / POINTS_PER_SECOND)
                ended = ended or (now if event["run"] == SECOND["id"] else None)

        receiving, sent = asyncio.create_task(receive()), 0
        while not receiving.done() and time.perf_counter() < (ended or math.inf) + SECONDS_AFTER:
            assert time.perf_counter() < started + MOST_SECONDS, model.workers[0].log
            await asyncio.sleep(started + sent / POINTS_PER_SECOND - time.perf_counter())
            await producer.send(f"{model.name}.points", record_of(sent, points[sent % len(points)]))
            sent += 1
        async with asyncio.timeout(MOST_SECONDS):
            while len(waits) < sent and not receiving.done():
                await asyncio.sleep(0.05)
        if not receiving.cancel():
            receiving.result()
    return ended - started, waits
