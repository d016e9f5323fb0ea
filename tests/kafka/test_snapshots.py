"""Snapshots in a real broker, with two owners in one process."""

import asyncio
import logging
import re
import shutil

import numpy as np
import pytest

from streams.base.state import State
from streams.store.part_cache import PartCache
from streams.store.store import Store
from tests.support.small_store import all_on_disk
from topologies.kafka.admin import TP, ensure_topics
from topologies.kafka.cluster import Cluster
from topologies.kafka.errors import StaleError
from topologies.kafka.outbox import Outbox
from topologies.runtime.snapshots import Local
from topologies.runtime.snapshotter import Snapshotter
from topologies.topics.model import ModelTopics


class Owner:
    def __init__(self, model, local=None):
        self.local = local
        self.connection, self.topics = model.connection, ModelTopics(model.name)

    async def __aenter__(self):
        await ensure_topics(
            self.connection, self.topics.output_specs() + self.topics.internal_specs(1)
        )
        inputs = [TP(self.topics.sequenced, 0), TP(self.topics.results, 0)]
        storage = self.topics.aggregator_storage()
        self.snapshotter = Snapshotter(Cluster(self.connection), storage, inputs, None, self.local)
        await self.snapshotter.owner.claim()
        self.state = (await self.snapshotter.begin()).state
        self.outbox = Outbox(self.connection)
        await self.outbox.start(owner=self.snapshotter.owner)
        return self

    async def __aexit__(self, *_):
        await self.snapshotter.close()
        await self.outbox.stop()

    async def save(self, name, settled=()):
        """The state is larger than a message."""
        parts = {str(each): {"rows": np.full(10, each)} for each in settled}
        state = State({"name": name}, {"bulk": np.arange(300_000)}, parts)
        self.snapshotter.save(state, [0, 0], self.outbox.flush)
        await self.snapshotter.wait()

    async def predict(self, value):
        await self.outbox.send(self.topics.predictions, 0, value)
        await self.outbox.flush()


def test_a_former_owner_can_write_neither_a_snapshot_nor_a_prediction(model):
    async def run():
        async with Owner(model) as former:
            await former.save("former")
            await former.predict(b"0")
            async with Owner(model) as present:
                assert present.state.facts == {"name": "former"}
                with pytest.raises(StaleError):
                    await former.save("stale")
                await present.predict(b"1")
                with pytest.raises(StaleError):
                    await former.predict(b"stale")
        async with Owner(model) as last:
            assert last.state.facts == {"name": "former"}
            assert np.array_equal(last.state.arrays["bulk"], np.arange(300_000))

    asyncio.run(run())
    assert [each.value for each in model.consume(2, quiet_seconds=0.2)] == [b"0", b"1"]


def test_a_settled_part_is_written_once_even_by_the_next_owner_and_later_trimmed(model):
    async def run():
        async with Owner(model) as first:
            await first.save("a", range(10))
            await first.save("b", range(5, 15))
        async with Owner(model) as second:
            await second.save("c", range(10, 20))
            await second.snapshotter.finish()
        async with Owner(model) as third:
            return {name: part["rows"][0] for name, part in third.state.settled.items()}

    assert asyncio.run(run()) == {str(each): each for each in range(10, 20)}
    # Parts 5 to 9 are kept for the spare snapshot.
    assert len(model.consume(15, "waiting", quiet_seconds=0.2)) == 15
    assert model.span("waiting")[0] == 5


@all_on_disk()
def test_a_restart_fetches_only_the_parts_that_its_disk_lacks(model, tmp_path, caplog):
    caplog.set_level(logging.INFO, "riparian")
    directory = tmp_path / "state"

    async def parts_fetched(is_first=False):
        caplog.clear()
        async with Owner(model, Local(Store(directory), PartCache(directory, "m"))) as owner:
            if is_first:
                await owner.save("in several transactions", range(100))
            else:
                parts = owner.state.settled
                assert [parts[str(each)]["rows"][9] for each in range(100)] == list(range(100))
        return sum(map(int, re.findall(r"Fetching (\d+) of", caplog.text)))

    async def run():
        await parts_fetched(is_first=True)
        assert await parts_fetched() == 0
        for path in (files := list(directory.rglob("*.parts"))):
            path.write_bytes(path.read_bytes()[:-1])
        assert await parts_fetched() == len(files) > 1
        shutil.rmtree(directory)
        assert [await parts_fetched(), await parts_fetched()] == [100, 0]

    asyncio.run(run())
