"""What a row costs each role over Kafka, and what one aggregator could do with that."""

import asyncio
import math
from functools import partial
from statistics import median

from benchmarks.generated import wide_stream
from benchmarks.tables import at_most, print_header, print_row
from benchmarks.workers import AGENTS_APART, AGENTS_TOGETHER, cost_of, running
from tests.support.broker import LocalBroker
from tests.support.cluster import instance_records
from topologies.topics.model import ModelTopics

ROWS_BY_ATTRIBUTES = {10: 500_000, 100: 150_000, 1_000: 20_000}
ROUNDS = 3
WRITTEN_BY_ROLE = (["sequenced"], ["slices", "control", "predictions", "metrics"], ["results"])


def run():
    costs, together = {}, {}
    with LocalBroker() as broker:
        for attributes, rows in ROWS_BY_ATTRIBUTES.items():
            records = instance_records(wide_stream(rows, attributes))
            rounds = [
                (_time_in_one_worker(broker, records), *_cost_of_a_row(broker, records))
                for _ in range(ROUNDS)
            ]
            together[attributes], *costs[attributes] = map(median, zip(*rounds, strict=True))
    written = [f"{role} writes, B" for role in AGENTS_APART]
    timed = [f"{role}, µs" for role in AGENTS_APART]
    print_header("attributes", "one worker, µs", *timed, "instance, B", *written, "snapshots, B")
    for attributes, figures in costs.items():
        times = [together[attributes], *figures[:3]]
        print_row(attributes, *(f"{each:.1f}" for each in times), *figures[3:])
    print_header("attributes", "ceiling, rows/s", "ingest workers", "statistics workers", "MB/s")
    for attributes, (ingest, aggregator, statistics, *sizes) in costs.items():
        workers = (math.ceil(ingest / aggregator), math.ceil(statistics / aggregator))
        print_row(attributes, round(1e6 / aggregator, -2), *workers, sum(sizes) / aggregator)
    return [
        at_most(
            f"three workers against one: CPU time for a row of {attributes:,} attributes",
            sum(figures[:3]) / together[attributes],
            1.25,
        )
        for attributes, figures in costs.items()
    ]


def _time_in_one_worker(broker, records):
    with running(broker.address, AGENTS_TOGETHER) as model:
        return sum(asyncio.run(cost_of(model, records)).cpu_microseconds)


def _cost_of_a_row(broker, records):
    with running(broker.address, AGENTS_APART) as model:
        times = asyncio.run(cost_of(model, records)).cpu_microseconds
        topics = ModelTopics(model.name)
        kinds = [["instances"], *WRITTEN_BY_ROLE, ["snapshots", "waiting"]]
        sizes = [broker.stored_bytes(map(partial(getattr, topics), each)) for each in kinds]
    return times + [each / len(records) for each in sizes]
