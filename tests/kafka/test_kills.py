"""`kill -9` of every role and a broker restart, while rows flow. `--long` is the full form."""

import asyncio
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from aiokafka import AIOKafkaProducer, TopicPartition

from streams.join.settings import JoinSettings
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.cluster import Model, instance_records
from tests.support.data import mixed_stream
from tests.support.late import instance, sequenced
from tests.support.runs import behaviour_of, lines_of, untimed

ROLES = ("aggregator", "statistics", "ingest")
# So short that a worker with rows to do is nearly always storing a snapshot.
SETTINGS = {"snapshot_seconds": 0.01}
# A fifth of the rows come on top of the labelled ones, wait, and are learned when they leave.
JOIN = {"waiting_rows": 15_000, "expired_label": "flat"}


class Feeder:
    """One idempotent client, which sends as many rows as it has been allowed."""

    def __init__(self, model, records):
        self.allowed, self._model, self._records = 0, model, records

    async def run(self):
        producer = AIOKafkaProducer(bootstrap_servers=self._model.broker, enable_idempotence=True)
        async with producer:
            deliveries = []
            for row, (_, value) in enumerate(self._records):
                while row >= self.allowed:
                    await asyncio.sleep(0.01)
                deliveries.append(await producer.send(f"{self._model.name}.instances", value))
            await asyncio.gather(*deliveries)


def test_kills_and_a_broker_restart_change_no_prediction(own_broker, tmp_path, request):
    rows, kills = (252_000, 20) if request.config.getoption("long") else (40_000, 4)
    stream, rng = mixed_stream(rows, unlabelled=0.2), random.Random(0)
    with Model(own_broker.address, tmp_path) as model, ThreadPoolExecutor(1) as thread:
        workers = {role: model.start_worker(roles=role, **SETTINGS, **JOIN) for role in ROLES}
        workers["aggregator"].wait_for_log("Reading")
        feeder = Feeder(model, instance_records(stream))
        feeding = thread.submit(asyncio.run, feeder.run())
        kills_in_a_snapshot = 0
        try:
            for turn in range(kills + 1):
                # Each blow falls while a new lot of rows is being predicted.
                done, feeder.allowed = feeder.allowed, (turn + 1) * rows // (kills + 2)
                deadline = time.monotonic() + 120
                while model.span("predictions")[1] <= done + rng.randrange(2_000):
                    assert all(each.process.poll() is None for each in workers.values()), logs(
                        workers
                    )
                    assert time.monotonic() < deadline, logs(workers)
                if turn == kills:
                    own_broker.run("restart")
                    continue
                role = ROLES[turn % len(ROLES)]
                kills_in_a_snapshot += kill(
                    workers[role], model, during_snapshot=role != "ingest" and turn % 2 == 0
                )
                workers[role] = model.start_worker(roles=role, **SETTINGS, **JOIN)
        finally:
            feeder.allowed = rows
        feeding.result()

        lines, final_model = undisturbed(stream)
        assert model.untimed_predictions(rows) == lines
        assert all(each.process.poll() is None for each in workers.values()), logs(workers)
        assert_same_model(model.export(), final_model)
        assert model.span("waiting")[1] > 0
        assert kills_in_a_snapshot >= kills // 4
        print(f"{kills_in_a_snapshot} of {kills} kills fell in the middle of a snapshot")

        for worker in workers.values():
            assert worker.stop() == 0
        last = model.start_worker(patience_seconds=3)
        last.wait_for_log("Reading")
        own_broker.run("stop")
        assert last.process.wait(30) == 1
        assert last.log.endswith("No progress for 3 s. Kafka does not answer.\n")


def undisturbed(stream):
    model = EmbeddedModel(LearnerSettings(), slices=1)
    model.aggregator.join.configure(JoinSettings(**JOIN))
    events = [
        instance(row, None, values, label=truth) for row, (values, truth) in enumerate(stream)
    ]
    return untimed(lines_of(model.run(sequenced(events)))), model.saved()


def kill(worker, model, during_snapshot):
    """Returns whether it has left a snapshot unfinished."""

    async def watch():
        partitions = [TopicPartition(f"{model.name}.snapshots", at) for at in range(3)]
        own = partitions[:1] if "sequenced" in worker.partitions else partitions[1:]
        async with (
            model.consumer() as written,
            model.consumer(isolation_level="read_committed") as whole,
        ):

            async def is_open():
                return await whole.end_offsets(own) != await written.end_offsets(own)

            deadline = time.monotonic() + 2 * during_snapshot
            while time.monotonic() < deadline:
                if await is_open():
                    worker.process.send_signal(signal.SIGSTOP)
                    await asyncio.sleep(0.1)
                    if await is_open():
                        break
                    worker.process.send_signal(signal.SIGCONT)
            worker.kill()
            await asyncio.sleep(0.2)
            return "instances" not in worker.partitions and await is_open()

    return asyncio.run(watch())


def logs(workers):
    return "\n".join(each.log[-3_000:] for each in workers.values())


def assert_same_model(one, other):
    """Arrays may differ in the room that they have to spare."""
    assert one._replace(arrays=None) == other._replace(arrays=None)
    # History's clock has the broker's timestamps, which differ from run to run.
    for name in other.arrays.keys() - {"history.layout"}:
        array = other.arrays[name]
        rows = min(len(array), len(one.arrays[name]))
        assert np.array_equal(array[:rows], one.arrays[name][:rows], array.dtype.kind == "f"), name
    assert behaviour_of(one) == behaviour_of(other)
