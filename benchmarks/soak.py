"""Half of one worker's top rate: its delay, and over half an hour its lag, memory and topics."""

import asyncio
import gc
import json
import time
from itertools import count
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil
from aiokafka import AIOKafkaProducer, TopicPartition

from benchmarks.tables import Result, at_most, print_header, print_row
from benchmarks.workers import AGENTS_TOGETHER, cpu_seconds, repeated_elec, rows_per_second, running
from streams.base.limits import MAX_BLOCK_BYTES
from tests.support.broker import LocalBroker, real_broker
from tests.support.cluster import instance_records
from topologies.kafka.logs import trim
from topologies.topics.model import ModelTopics

MINUTES, PARTS, ROUNDS = 30, 6, 3
BARE_MINUTES, SHORT_SECONDS = 5, 20
SEND_SECONDS, SAMPLE_SECONDS = 0.005, 1.0
LONGEST_COUNTED_MS = 60_000
MOST_GROWTH = 1.1


class Sample(NamedTuple):
    lag_rows: int
    worker_mb: float
    internal_mb: float


def run():
    stream = repeated_elec()
    with LocalBroker() as broker:
        rate = _top_rate(broker.address, stream) / 2
        bare = _under_load(broker.address, [], stream, rate, 60 * BARE_MINUTES)
        with running(broker.address, AGENTS_TOGETHER) as model:
            load = SteadyLoad(model, stream, rate, 60 * MINUTES, broker)
            asyncio.run(load.run())
    results = report(load)
    return [_against_the_bare_loop([load], [bare]), *results]


def run_short():
    stream, loads, bare = repeated_elec(), [], []
    with real_broker() as broker:
        rate = _top_rate(broker, stream) / 2
        for _ in range(ROUNDS):
            bare.append(_under_load(broker, [], stream, rate, SHORT_SECONDS))
            loads.append(_under_load(broker, AGENTS_TOGETHER, stream, rate, SHORT_SECONDS))
    return [_against_the_bare_loop(loads, bare)]


def _top_rate(broker, stream):
    records, rates = instance_records(stream), []
    for _ in range(1 + ROUNDS):
        with running(broker, AGENTS_TOGETHER) as model:
            rates.append(asyncio.run(rows_per_second(model, records)))
    return median(rates[1:])


def _under_load(broker, workers, stream, rate, seconds):
    with running(broker, workers) as model:
        asyncio.run((load := SteadyLoad(model, stream, rate, seconds)).run())
    return load


def _against_the_bare_loop(loads, bare):
    """Every row of every run counts, from a new model's first."""
    figures = ("p50, ms", "p99, ms", "longest, ms", "CPU µs for a row")
    print_header(f"at {loads[0].rate:,.0f} rows/s", *figures)
    p99s = []
    for name, runs in ("one worker", loads), ("bare aiokafka loop", bare):
        counts = sum(each.rows_by_ms.sum(axis=0) for each in runs)
        p50, p99, longest = (_percentile(counts, share) for share in (0.5, 0.99, 1))
        print_row(name, p50, p99, longest, f"{median(e.cpu_microseconds for e in runs):.1f}")
        p99s.append(p99)
    own, peer = p99s
    return Result(
        "p99 delay at half of the top rate",
        f"{own} ms, {own / peer:.2f}x the bare loop's",
        "at most 50 ms, or 1.2x",
        own <= max(50, 1.2 * peer),
    )


def report(load):
    figures = ("p50, ms", "p99, ms", "longest, ms", "lag, rows", "worker, MB", "topics, MB")
    print_header(f"minutes at {load.rate:,.0f} rows/s", *figures)
    parts = [np.mean(each, axis=0) for each in np.array_split(load.samples, PARTS)]
    for part, (counts, means) in enumerate(zip(load.rows_by_ms, parts, strict=True)):
        span = f"{MINUTES * part / PARTS:g} to {MINUTES * (part + 1) / PARTS:g}"
        print_row(span, *(_percentile(counts, share) for share in (0.5, 0.99, 1)), *means)
    # In the first part the bounded tables fill.
    growths = np.mean(parts[-2:], axis=0) / np.mean(parts[1:3], axis=0)
    return [
        at_most(f"soak: {name}, late against early", growth, MOST_GROWTH)
        for name, growth in zip(("lag", "memory", "internal topics"), growths, strict=True)
    ]


def _percentile(rows_by_ms, share):
    totals = rows_by_ms.cumsum()
    return int(totals.searchsorted(share * totals[-1]))


class SteadyLoad:
    """A row's delay runs from when it is due, so a sender that is held up hides nothing."""

    def __init__(self, model, stream, rate, seconds, broker=None):
        """Given the local broker, it takes samples too."""
        self.rate, self.samples = rate, []
        self.rows_by_ms = np.zeros((PARTS, LONGEST_COUNTED_MS + 1), np.int64)
        self._model, self._broker, self._rows = model, broker, int(rate * seconds)
        self._topics = ModelTopics(model.name)
        self._after_ids = [json.dumps({"features": x, "label": y})[1:].encode() for x, y in stream]
        self._received = 0

    async def run(self):
        # A collection of all that this process holds would stop the clients for 100 ms.
        gc.freeze()
        async with (
            AIOKafkaProducer(
                bootstrap_servers=self._model.broker, max_batch_size=MAX_BLOCK_BYTES
            ) as producer,
            self._model.consumer() as consumer,
            asyncio.timeout(self._rows / self.rate + 300),
        ):
            consumer.assign([TopicPartition(self._topics.predictions, 0)])
            await consumer.getmany(timeout_ms=500)
            self._started, [before] = time.perf_counter(), cpu_seconds(self._model)
            sampling = [self._sample()] if self._broker else []
            await asyncio.gather(self._send(producer), self._receive(consumer), *sampling)
            self.cpu_microseconds = 1e6 * (cpu_seconds(self._model)[0] - before) / self._rows

    def _rows_due(self):
        return min(self._rows, int(self.rate * (time.perf_counter() - self._started)))

    async def _send(self, producer):
        sent, rests = 0, self._after_ids
        while sent < self._rows:
            batch = producer.create_batch()
            for row in range(sent, self._rows_due()):
                value = b'{"id": %d, %b' % (row, rests[row % len(rests)])
                if batch.append(timestamp=None, key=None, value=value) is None:
                    break
            if batch.record_count():
                sent += batch.record_count()
                await producer.send_batch(batch, self._topics.instances, partition=0)
            await asyncio.sleep(SEND_SECONDS)

    async def _receive(self, consumer):
        while self._received < self._rows:
            for records in (await consumer.getmany(timeout_ms=1_000)).values():
                rows = np.arange(self._received, self._received + len(records))
                assert json.loads(records[-1].value)["id"] == rows[-1]
                ms = np.ceil(1000 * (time.perf_counter() - self._started - rows / self.rate))
                ms = np.minimum(ms, LONGEST_COUNTED_MS).astype(int)
                np.add.at(self.rows_by_ms, (rows * PARTS // self._rows, ms), 1)
                self._received += len(records)

    async def _sample(self):
        topics, worker = self._topics, psutil.Process(self._model.workers[0].process.pid)
        internal = [spec.name for spec in topics.internal_specs()]
        users = [TopicPartition(name, 0) for name in (topics.instances, topics.predictions)]
        read_a_minute_ago = 0
        for turn in count(1):
            await asyncio.sleep(SAMPLE_SECONDS)
            if self._received == self._rows:
                return
            lag, memory = self._rows_due() - self._received, worker.memory_info().rss
            stored = await asyncio.to_thread(self._broker.stored_bytes, internal)
            self.samples.append(Sample(lag, memory / 1e6, stored / 1e6))
            # In place of a user's retention, so that the disk need not hold the whole run.
            if turn % 60 == 0:
                await trim(self._model.connection, dict.fromkeys(users, read_a_minute_ago))
                read_a_minute_ago = self._received
