"""How long `riparian status` takes for 50 busy models, in pairs that share their input.

Stand-ins take the place of workers. They join the groups, and commit once a second as workers do.
It is run with no shards, and then with four for each model, which share as many reports.
The topics hold hours of reports, and snapshots. The broker is its own, and goes with its topics.
"""

import asyncio
import json
import logging
import time
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from statistics import median

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.tables import Result
from streams.events.public import (
    ClassScore,
    Detection,
    DetectionScore,
    LabelFates,
    LabelReport,
    ProgressReport,
)
from streams.events.shards import Layout
from streams.model.operations.changes import Configuration
from streams.trees.settings import LearnerSettings
from tests.support.broker import LocalBroker
from tests.support.cluster import BIN, environment_with
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.kafka.admin import ensure_topics
from topologies.kafka.connection import Connection
from topologies.monitoring.status.history import MOST_REPORTS
from topologies.runtime.snapshots import MANIFEST_KEY
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import StoredInputs

SLICES, RUNS, TARGET_SECONDS = 2, 5, 3
ROWS_PER_REPORT, SNAPSHOT_BYTES = 1_000, 500_000
# By the number of shards: by how far the input's timestamps lag the clock. Old ones cannot show
# that an agent keeps up.
CASES = {
    1: {"50 busy models": 0, "the same, with timestamps a day old": 86_400_000},
    4: {"50 busy models of four shards each": 0},
}


def run():
    # It warns of each retry while the broker sets up so many partitions.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    results = []
    for shards, cases in CASES.items():
        with LocalBroker() as broker:
            models, reports = models_of(shards), report_pairs(shards)
            asyncio.run(fill(Connection([broker.address]), models, reports))
            results += asyncio.run(measure(broker.address, models, reports, cases))
    return results


def models_of(shards):
    return [
        ModelTopics(f"model-{at}")
        .with_names({kind: f"model-{at // 2 * 2}.{kind}" for kind in ("instances", "labels")})
        .with_layout(Layout(counts=(shards,)))
        for at in range(50)
    ]


async def fill(connection, models, reports):
    specs = {
        spec.name: spec
        for each in models
        for spec in (*each.input_specs(), *each.output_specs(), *each.internal_specs(SLICES))
    }
    # Topics that users name are never created.
    await ensure_topics(connection, [each._replace(named_by=None) for each in specs.values()])
    # Any other would give up on records while the broker is still setting up their partitions.
    async with connection.connected(AIOKafkaProducer, enable_idempotence=True) as producer:
        for each in models:
            settings = StoredSettings(learner=LearnerSettings(), topics=each.outputs, slices=SLICES)
            names = {"instances": each.instances, "labels": each.labels}
            inputs = StoredInputs(topics=names, start_at="earliest", beginnings={}, mark="mark")
            await producer.send(each.settings, _json(settings))
            await producer.send(each.settings, _json(inputs), b"inputs")
            if each.layout.count > 1:
                change = Configuration(
                    change=1, learner=settings.learner, slices=1, layout=each.layout
                )
                await producer.send(each.settings, _json(change))
        await _write_history(producer, models, reports)
    async with connection.connected(AIOKafkaProducer, transactional_id="snapshots") as producer:
        pieces = [(bytes(SNAPSHOT_BYTES), None), (b"{}", None), (b"{}", MANIFEST_KEY)]
        async with producer.transaction():
            for value, key in pieces:
                for each in models:
                    for topic, partition in _snapshot_partitions(each):
                        await producer.send(topic, value, key, partition)
                await producer.flush()


def _snapshot_partitions(topics):
    shards = topics.layout.count
    yield from (topics.aggregator_storage(at).snapshots for at in range(shards))
    slices = SLICES if shards == 1 else shards
    yield from (topics.partition_storage(at).snapshots for at in range(slices))


async def _write_history(producer, models, reports):
    rounds = MOST_REPORTS // models[0].layout.count
    began_ms = int(1_000 * time.time()) - 5_000 * rounds
    for at in range(1, 1 + rounds):
        await _write_reports(producer, models, next(reports), began_ms + 5_000 * at)
        if at > 0.9 * rounds:  # A worker's reports are each a batch, which is slower to read.
            await producer.flush()
    await producer.flush()


async def _write_reports(producer, models, pair, time_ms=None):
    for place, each in enumerate(models):
        for shard, reports in enumerate(pair[place % 2]):
            for key, value in reports.items():
                await producer.send(each.metrics, value, key, shard, time_ms)


def report_pairs(shards):
    """Of each shard of a model and of its challenger, which is a little worse."""
    numbers = range(shards) if shards > 1 else [None]
    random, right = np.random.default_rng(0), np.zeros(2)
    for at in count(1):
        right += (newly_right := random.binomial(ROWS_PER_REPORT, [0.9, 0.88]))
        pair = zip(right, newly_right, strict=True)
        yield [[_reports(at, shard, *each) for shard in numbers] for each in pair]


def _reports(at, shard, right, newly_right):
    rows = at * ROWS_PER_REPORT
    found = DetectionScore(
        **dict.fromkeys(("average_precision", "roc_auc", "precision", "recall"), right / rows),
        base_rate=1 / 3,
        positives=rows // 3,
        scored=rows,
        span_seconds=5.0 * at,
    )
    counts = {"shard": shard, "rows_predicted": rows, "learned_rows": rows}
    progress = ProgressReport(
        seq=2 * at,
        **counts,
        dead_letters=0,
        drifts=0,
        detection=Detection(positive=True, overall=found, recent=found),
        overall=ClassScore.of(rows, right / rows, 5 / 9, 2 / 3),
        recent=ClassScore.of(ROWS_PER_REPORT, newly_right / ROWS_PER_REPORT, 5 / 9, 2 / 3),
    )
    zeros = {name: 0 for name, each in LabelReport.model_fields.items() if each.is_required()}
    fates = {"overall": LabelFates(used=rows), "recent": LabelFates(used=ROWS_PER_REPORT)}
    labels = LabelReport(**zeros | counts | fates | {"seq": 2 * at + 1})
    return {b"progress": _json(progress), b"labels": _json(labels)}


def _json(record):
    return record.model_dump_json().encode()


async def measure(address, models, reports, cases):
    connection, results = Connection([address]), []
    async with AsyncExitStack() as stack:
        members = [await stack.enter_async_context(_member(connection, each)) for each in models]
        while not all(each.assignment() for each in members):
            await asyncio.sleep(0.1)
        for each in members:
            each.pause(*each.assignment())
        producer = await stack.enter_async_context(connection.connected(AIOKafkaProducer))
        for case, age_ms in cases.items():
            work = asyncio.create_task(_work(producer, models, members, age_ms, reports))
            await asyncio.sleep(6)  # for two reports, and for the last case's records to age
            seconds = [await _seconds(address, models) for _ in range(RUNS)]
            assert work.cancel()
            figure = f"{median(seconds):.2f} s (slowest {max(seconds):.2f} s)"
            is_met = median(seconds) < TARGET_SECONDS
            target = f"under {TARGET_SECONDS} s"
            results.append(Result(f"`riparian status`, {case}", figure, target, is_met))
    return results


@asynccontextmanager
async def _member(connection, topics):
    own = {"group_id": topics.group, "enable_auto_commit": False, "fetch_max_wait_ms": 20}
    async with connection.connected(AIOKafkaConsumer, **own) as consumer:
        consumer.subscribe([*topics.inputs, topics.sequenced, topics.results, *topics.partitioned])
        yield consumer


async def _work(producer, models, members, age_ms, reports):
    """Each second it commits what it wrote a second before, so that every agent has some lag."""
    partitions = {each for member in members for each in member.assignment()}
    inputs = {name for each in models for name in each.inputs}
    ends = {}
    for second in count():
        began, sent = time.time(), {}
        if second % 5 == 0:
            await _write_reports(producer, models, next(reports))
        for each in partitions:
            stamp = int(1_000 * began) - age_ms * (each.topic in inputs)
            for _ in range(ROWS_PER_REPORT // 5 if each.topic in inputs else 1):
                sent[each] = await producer.send(each.topic, bytes(50), None, each.partition, stamp)
        before, ends = ends, {each: (await sending).offset + 1 for each, sending in sent.items()}
        commits = (
            member.commit({each: before.get(each, ends[each]) for each in member.assignment()})
            for member in members
        )
        await asyncio.gather(*commits)
        await asyncio.sleep(began + 1 - time.time())


async def _seconds(address, models):
    started = time.perf_counter()
    command = await asyncio.create_subprocess_exec(
        *(BIN / "riparian", "status", "--json"),
        stdout=asyncio.subprocess.PIPE,
        env=environment_with(broker=address),
    )
    output, _ = await command.communicate()
    seconds, status = time.perf_counter() - started, json.loads(output)
    assert [each["problems"] for each in status["models"]] == [[]] * len(models)
    assert all(each["roles"][1]["snapshot_age_seconds"] for each in status["models"])
    assert any(role["lag"] for each in status["models"] for role in each["roles"])
    verdicts = [each["ahead"] for pair in status["comparisons"] for each in pair["verdicts"]]
    assert sorted(verdicts) == sorted(each.model for each in models[::2])
    return seconds
