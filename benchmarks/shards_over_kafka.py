"""What shards add to a worker's CPU time for a row."""

import asyncio
import json
import random
import time

from aiokafka import AIOKafkaProducer

from benchmarks.tables import at_most, print_header, print_row
from benchmarks.workers import AGENTS_TOGETHER, cpu_seconds, running
from tests.support.broker import real_broker
from topologies.kafka.admin import TP
from topologies.kafka.logs import log_reader

_SHARDS, _KEYS = 16, 100_000
# A model grows fewer trees as it ages, so every shard is timed over the same rows of its own.
_YOUNG_ROWS, _TIMED_ROWS, _LABEL_DELAY = 100_000, 100_000, 5_000
_CASES = {
    "labels with their rows": (False, {"shard_by": "key"}),
    "late labels, by id": (True, {}),
    "late labels, by a field": (True, {"shard_by": "key"}),
}


def run():
    results, of_one = [], {}
    print_header("µs of CPU time for a row", "one shard", f"{_SHARDS} shards", "ratio")
    with real_broker() as broker:
        for name, (is_late, settings) in _CASES.items():
            if is_late not in of_one:
                of_one[is_late] = _microseconds(broker, is_late, 1)
            one, many = of_one[is_late], _microseconds(broker, is_late, _SHARDS, **settings)
            print_row(name, f"{one:.1f}", f"{many:.1f}", f"{many / one:.2f}")
            results.append(at_most(f"CPU time at {_SHARDS} shards, {name}", many / one, 1.2))
    return results


def _microseconds(broker, is_late, shards, **settings):
    """One worker has all shards, and gets a backlog."""
    with running(broker, AGENTS_TOGETHER, shards=shards, entities="none", **settings) as model:
        young, timed = shards * _YOUNG_ROWS, shards * _TIMED_ROWS
        asyncio.run(_cpu_seconds_for(model, shards, range(young), is_late))
        ids = range(young, young + timed)
        return 1e6 * asyncio.run(_cpu_seconds_for(model, shards, ids, is_late)) / timed


def _rows():
    """Their features as JSON, and labels that a few of them explain."""
    rng = random.Random(0)
    for _ in range(_KEYS + 3):
        numbers = [round(rng.gauss(0, 1), 3) for _ in range(9)]
        features = {f"x{at}": each for at, each in enumerate(numbers)} | {
            "key": rng.randrange(_KEYS)
        }
        score = numbers[0] * numbers[1] + numbers[2] + rng.gauss(0, 0.5)
        yield json.dumps(features).encode(), b"true" if score > 0 else b"false"


async def _cpu_seconds_for(model, shards, ids, is_late):
    rows, start_ms = list(_rows()), int(1_000 * time.time()) - len(ids) // 100
    producer = AIOKafkaProducer(
        bootstrap_servers=model.broker,
        transactional_id=model.name,
        max_batch_size=1 << 18,
        transaction_timeout_ms=600_000,
    )
    instances, labels = f"{model.name}.instances", f"{model.name}.labels"
    async with producer, producer.transaction():
        for id_ in ids:
            (features, truth), at = rows[id_ % len(rows)], start_ms + (id_ - ids.start) // 100
            own = b"null" if is_late else truth
            event = b'{"id":%d,"features":%b,"label":%b}' % (id_, features, own)
            await producer.send(instances, event, partition=0, timestamp_ms=at)
            if is_late and (old := id_ - _LABEL_DELAY) >= 0:
                event = b'{"id":%d,"label":%b}' % (old, rows[old % len(rows)][1])
                await producer.send(labels, event, partition=0, timestamp_ms=at)
        await producer.flush()
        [before] = cpu_seconds(model)
    outputs = [TP(f"{model.name}.predictions", shard) for shard in range(shards)]
    async with log_reader(model.connection) as reader:
        while sum(end for _, end in (await reader.spans(outputs)).values()) < ids.stop:
            assert model.workers[0].process.poll() is None, model.workers[0].log
            await asyncio.sleep(0.02)
    return cpu_seconds(model)[0] - before
