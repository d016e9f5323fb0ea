"""Single scenes for a worker's host, on Kafka in memory."""

import asyncio
import hashlib
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from streams.base.limits import MAX_QUEUED_BLOCKS
from streams.events.predictions import PredictionBlock
from streams.kmeans.partition import PartitionWorker
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import write_model
from tests.support.data import mixed_stream
from tests.support.late import instance, sequenced
from tests.support.runs import lines_of, trained, untimed
from tests.support.simulator import World, simulated
from topologies.boosted_vht.stored_settings import StoredModel
from topologies.boosted_vht.topology import topology
from topologies.kafka.admin import TP
from topologies.kmeans.topology import topology as kmeans_topology
from topologies.settings.environment import Settings

INSTANCES = TP("m.instances", 0)
STREAM = [(row, truth) for row, truth in mixed_stream(1_400) if truth is not None]
EVENTS = [instance(at, None, row, label=truth) for at, (row, truth) in enumerate(STREAM)]


def test_a_take_over_that_is_cancelled_amid_its_first_outputs_is_done_again(preset):
    learner = preset | {"members": 3, "split_lag": 30}
    saved = trained(STREAM[:700], **learner).saved()
    write_model(saved, file := io.BytesIO())
    start = StoredModel(sha256=hashlib.sha256(file.getvalue()).hexdigest(), key="k")

    def from_the_file(settings):
        app = topology(settings)
        app.sync_settings.__self__._stored.start = start
        return app

    world = World(from_the_file, Settings(model="m", slices=2, **learner))
    world.broker.append(TP("m.start", 0), file.getvalue(), b"k")

    async def story():
        worker = world.start()
        outbox, sent = worker.host.tasks[1].outbox, []
        send = outbox.send

        async def send_until_cancelled(topic, *record):
            sent.append(topic)
            if topic == "m.slices" and sent.count(topic) == 2:
                world.needs_rebalance = True
                worker.running["take over"].cancel()
                await asyncio.sleep(0)
            return await send(topic, *record)

        outbox.send = send_until_cancelled
        await world.settle()
        for event in EVENTS[700:]:
            world.broker.append(INSTANCES, event.value)
        await world.settle()

    with simulated(world) as run:
        run(story())
    assert world.broker.generation == 2
    expected = lines_of(EmbeddedModel(saved, 2).run(sequenced(EVENTS[700:])))
    assert untimed(world.broker.values("m.predictions")) == untimed(expected)


def test_rows_are_not_handed_to_an_aggregator_that_is_full():
    world = World(topology, Settings(model="m", members=1, slices=1, split_lag=0))

    async def story():
        worker = world.start(["ingest", "aggregator"])  # With no statistics it soon waits.
        await world.settle()
        for event in EVENTS[: 2 * MAX_QUEUED_BLOCKS]:
            world.broker.append(INSTANCES, event.value)
            worker.fetch(INSTANCES, 1)
            while worker.is_busy:
                worker.cluster.land()
                await asyncio.sleep(0)
        return worker.host.tasks[1].processor.queued_inputs

    with simulated(world) as run:
        assert run(story()) == MAX_QUEUED_BLOCKS


def test_predictions_that_are_held_for_answers_go_out_when_none_come():
    world = World(topology, Settings(model="m", members=1, slices=1))

    async def story():
        worker = world.start(["ingest", "aggregator"])
        await world.settle()
        for event in EVENTS:
            world.broker.append(INSTANCES, event.value)
        with patch.object(world, "do_chores"):
            await world.settle()
        held = world.broker.values("m.predictions")
        await worker.host.on_time()
        worker.cluster.land()
        return held, worker.host.tasks[1].processor.learner.count("learned_rows")

    with simulated(world) as run:
        held, learned_rows = run(story())
    assert held == [] and 0 < learned_rows < len(EVENTS)
    assert len(world.broker.values("m.predictions")) == learned_rows


def test_a_backlog_goes_out_in_one_block_and_its_last_answers_before_a_snapshot(monkeypatch):
    world, blocks = World(topology, Settings(model="m", members=3, slices=2)), []
    to_json = PredictionBlock.to_json
    monkeypatch.setattr(PredictionBlock, "to_json", lambda b: blocks.append(b) or to_json(b))

    async def story():
        worker = world.start()
        await world.settle()
        for event in EVENTS:
            world.broker.append(INSTANCES, event.value)
        with patch.object(world, "do_chores"):  # No round may have to wait for the clock.
            await world.settle(fetch_sizes=[len(EVENTS)])
            answers = len(world.broker.values("m.results"))
            worker.begin("stop", worker.stop)
            await world.settle()
        return answers

    with simulated(world) as run:
        answers = run(story())
    assert [len(each.ids) for each in blocks] == [len(EVENTS)]
    assert len(world.broker.values("m.results")) > answers


def test_long_work_pauses_every_partition_of_its_agent_until_it_is_done(monkeypatch):
    world, is_done = World(kmeans_topology, Settings(model="m", partitions=2)), threading.Event()
    monkeypatch.setattr(PartitionWorker, "_answer", lambda _: [] if is_done.wait() else None)
    world.broker.append(TP("m.points", 0), b'{"features": [1]}')
    world.broker.append(TP("m.kmeans.requests", 0), b'{"k": 1}')

    async def story():
        world.start(["ingest", "controller"])
        await world.settle()
        worker = world.start(["partition"])
        worker.consumer.fetchable = list  # The story fetches for it.
        await world.settle()
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        await worker.host.deliver(worker.consumer.fetch(TP("m.kmeans.partitions", 0), 9))
        asked = worker.consumer.fetch(TP("m.kmeans.control", 0), 9)
        working = asyncio.create_task(worker.host.deliver(asked))
        for _ in range(10):
            world.seconds += 0.1
            await asyncio.sleep(0)
        held = set(worker.consumer.held)
        is_done.set()
        await working
        return held == worker.assigned, len(held), worker.consumer.held

    with simulated(world) as run:
        assert run(story()) == (True, 4, set())
