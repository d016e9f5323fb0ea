import asyncio
from itertools import count
from unittest.mock import patch

import pytest

from streams.base.errors import RiparianError
from streams.base.state import State
from tests.support.memory_kafka import Broker, MemoryCluster
from topologies.boosted_vht.topology import topology
from topologies.runtime.snapshotter import Snapshotter
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics

pytestmark = pytest.mark.own_kernels


def test_a_state_dir_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(RiparianError, match=r"RIPARIAN_STATE_DIR: .*file cannot .* It is a file"):
        topology(Settings(state_dir=file))
    topology(Settings(state_dir=file, roles="ingest"))


def test_a_state_dir_may_be_under_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    topology(Settings(state_dir="~/new/state"))
    assert (tmp_path / "home" / "new" / "state").is_dir()


def test_work_gets_only_a_little_ahead_of_a_snapshot_that_is_being_written():
    async def run():
        cluster, flushed = MemoryCluster(Broker(), lambda: asyncio.sleep(0)), asyncio.Event()
        snapshotter = Snapshotter(cluster, ModelTopics("m").aggregator_storage(), [], None)
        await snapshotter.owner.claim()
        await snapshotter.begin()
        snapshotter.save(State({}, {}, {}), [], flushed.wait)
        is_behind = []
        for _ in range(5):
            with patch("time.perf_counter", count().__next__), snapshotter.working():
                pass
            is_behind.append(snapshotter.is_behind)
        flushed.set()
        await snapshotter.wait()
        return [*is_behind, snapshotter.is_behind]

    assert asyncio.run(run()) == [False, False, False, True, True, False]
