"""Whether a worker predicts months of payments as `evaluate` does, with labels a week late."""

import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

from aiokafka import TopicPartition

from benchmarks.history import CARDS
from benchmarks.tables import Result, print_header, print_row
from tests.support.broker import real_broker
from tests.support.cluster import BIN, Model, environment_with

OPTIONS = ["--id", "id", "--time", "time", "--label-delay", "7d"]
PATIENCE_SECONDS = 900


def run():
    results = []
    with tempfile.TemporaryDirectory() as directory, real_broker() as broker:
        path = Path(directory) / "cards.jsonl"
        _riparian(environment_with(), "evaluate", "--predictions", path)
        expected = path.read_bytes().splitlines()
        print_header("cards over Kafka", "predictions", "unlike evaluate's", "rows/s")
        for name, is_backlog in (("a backlog", True), ("while it is produced", False)):
            with Model(broker, Path(directory)) as model:
                seconds = _replay(model, is_backlog, len(expected))
                values = [each.value for each in model.consume(len(expected))]
            unlike = sum(map(bytes.__ne__, values, expected)) + len(values) - len(expected)
            print_row(name, len(values), unlike, len(values) / seconds)
            measure = f"cards over Kafka, {name}: predictions unlike evaluate's"
            results.append(Result(measure, f"{unlike:,}", "0", unlike == 0))
    return results


def _replay(model, is_backlog, rows):
    """The seconds from when both the worker and the first rows are there."""
    model.create_topics(instances=1, labels=1)
    if is_backlog:
        _riparian(model.environment(), "produce")
    model.start_worker(time_field="time").wait_for_log("Reading")
    started = time.perf_counter()
    if not is_backlog:
        _riparian(model.environment(), "produce")
    asyncio.run(_wait_for_predictions(model, rows))
    return time.perf_counter() - started


async def _wait_for_predictions(model, rows):
    output = TopicPartition(f"{model.name}.predictions", 0)
    async with asyncio.timeout(PATIENCE_SECONDS), model.consumer() as watcher:
        while (await watcher.end_offsets([output]))[output] < rows:
            assert model.workers[0].process.poll() is None, model.workers[0].log
            await asyncio.sleep(0.1)


def _riparian(environment, command, *arguments):
    line = [BIN / "riparian", command, CARDS, *OPTIONS, *arguments]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
