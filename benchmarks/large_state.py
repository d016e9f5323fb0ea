"""A worker with far more waiting rows and entities than its heap could hold, on a real broker.

This process stands in for ingest, whose work does not depend on the state. Try a smaller size with
`python -m benchmarks.large_state ROWS`. The full size needs about 50 GB of disk.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from aiokafka import TopicPartition

from benchmarks.tables import Result, at_least, print_header, print_row, print_targets
from benchmarks.waiting_rows import ROWS_PER_BLOCK, ROWS_PER_ENTITY, WaitingRows
from streams.events.codec import encode
from tests.support.broker import real_broker
from tests.support.cluster import Model

WAITING_ROWS, SMALL_WAITING_ROWS = 20_000_000, 50_000
WARM_UP_ROWS, TIMED_ROWS = 100_000, 1_000_000
ROWS_AHEAD = 100_000
SETTINGS = {"roles": "aggregator,statistics", "entities": "customer"}


class Figures(NamedTuple):
    in_order: float  # These two are rows a second.
    shuffled: float
    heap_mb: float
    restart_seconds: float


def run(waiting_rows=WAITING_ROWS):
    with real_broker() as broker:
        small, large = (_measure(broker, rows) for rows in (SMALL_WAITING_ROWS, waiting_rows))
    rates = "rows/s, labels in order", "rows/s, labels shuffled"
    print_header("waiting rows", "entities", *rates, "peak heap, MB", "restart, s")
    for rows, figures in ((SMALL_WAITING_ROWS, small), (waiting_rows, large)):
        print_row(rows, rows // ROWS_PER_ENTITY, *figures)
    name, heap, restart = f"{waiting_rows:,} waiting rows", large.heap_mb, large.restart_seconds
    rate = f"{name}: rate against a small state, labels"
    return [
        Result(f"{name}: heap", f"{heap:,.0f} MB", "under 1,500 MB", heap < 1_500),
        at_least(f"{rate} in order", large.in_order / small.in_order, 0.5),
        at_least(f"{rate} shuffled", large.shuffled / small.shuffled, 0.5),
        Result(f"{name}: restart", f"{restart:.1f} s", "within 30 s", restart <= 30),
    ]


def _measure(broker, waiting_rows):
    with tempfile.TemporaryDirectory() as directory, Model(broker, Path(directory)) as model:
        figures = asyncio.run(_Run(model, waiting_rows).measure())
        report = model.metrics("labels")[-1]
        assert report["waiting_rows"] >= waiting_rows and report["unmatched"] == 0, report
        assert model.metrics("progress")[-1]["entities"] == ["customer"]
        return figures


class _Run:
    def __init__(self, model, waiting_rows):
        self._model, self._waiting_rows = model, waiting_rows
        self._rows, self._heap_mb = WaitingRows(waiting_rows, 3 * TIMED_ROWS), 0

    async def measure(self):
        self._worker = self._model.start_worker(**SETTINGS)
        self._worker.wait_for_log("Reading")
        async with (
            self._model.producer() as self._producer,
            self._model.consumer() as self._watcher,
        ):
            await self._predict(self._waiting_rows + WARM_UP_ROWS)
            in_order = await self._rate()

            self._worker.process.kill()
            started = time.perf_counter()
            self._worker.kill()
            self._worker = self._model.start_worker(**SETTINGS)
            await self._predict(ROWS_PER_BLOCK)
            restart_seconds = time.perf_counter() - started

            self._rows.shuffle()
            await self._predict(WARM_UP_ROWS)
            shuffled = await self._rate()
        return Figures(in_order, shuffled, self._heap_mb, restart_seconds)

    async def _rate(self):
        started = time.perf_counter()
        await self._predict(TIMED_ROWS)
        return TIMED_ROWS / (time.perf_counter() - started)

    async def _predict(self, rows):
        output = TopicPartition(f"{self._model.name}.predictions", 0)
        end = self._rows.sent + rows
        # Taking over leaves a marker among the predictions.
        markers = len(self._model.workers) - 1
        while (done := (await self._watcher.end_offsets([output]))[output] - markers) < end:
            assert self._worker.process.poll() is None, self._worker.log
            status = Path(f"/proc/{self._worker.process.pid}/status").read_text()
            heap_kb = int(status.partition("RssAnon:")[2].split()[0])
            self._heap_mb = max(self._heap_mb, heap_kb * 1_024 / 1e6)
            while self._rows.sent < min(end, done + ROWS_AHEAD):
                block = encode(self._rows.next_block())
                await self._producer.send_and_wait(f"{self._model.name}.sequenced", block)
            await asyncio.sleep(0.05)


if __name__ == "__main__":
    print_targets(run(*map(int, sys.argv[1:])))
