"""`riparian export`, from the topics that simulated workers have written."""

import asyncio
from pathlib import Path

import pytest

from streams.base.errors import RiparianError
from streams.events.codec import decode, encode
from streams.events.shards import Layout
from streams.model.model_file import load_shards
from streams.model.operations.changes import Configuration
from streams.model.predictor import Predictor
from tests.support.cluster import instance_records
from tests.support.memory_kafka import MemoryCluster
from tests.support.operating import command, purchases
from tests.support.runs import blocks_of
from tests.support.simulated_shards import replayed
from tests.support.simulator import NOW_SECONDS, World, simulated
from topologies.boosted_vht.stored_settings import FoundModel, StoredSettings
from topologies.boosted_vht.topology import topology
from topologies.commands.cluster.export import export_model
from topologies.kafka.admin import TP
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics

RAISED, STREAM = Layout(counts=(1, 2), by="card"), purchases(500)


@pytest.mark.slow
def test_a_raised_model_is_exported_whole_with_every_command(monkeypatch, capsys):
    # The second slice's partitions become those of the second shard.
    settings = Settings(model="m", members=2, slices=2, entities="none")
    world, topics, path = World(topology, settings), ModelTopics("m"), Path("m.model")
    broker, records = world.broker, instance_records(STREAM)

    def give(event):
        broker.append(TP("m.sequenced", 0), encode(event._replace(time_ms=1_000 * NOW_SECONDS)))

    def export(layout):
        async def find_model(_):
            stored = StoredSettings(learner=settings.learner, join=settings.join, slices=2)
            own = topics.with_layout(layout)
            return FoundModel(None, own, stored, [], settings.fields, 2, Layout())

        cluster = MemoryCluster(broker, lambda: asyncio.sleep(0))
        monkeypatch.setattr("topologies.boosted_vht.replay.find_model", find_model)
        monkeypatch.setattr("topologies.boosted_vht.replay.Cluster", lambda _: cluster)
        export_model(settings, path)

    async def work(first, end):
        for _, value in records[first:end]:
            broker.append(TP("m.instances", 0), value)
        worker = world.start()
        worker.topology.watch.__self__.changes = list(
            map(Configuration.model_validate_json, broker.values("m.settings"))
        )
        world.needs_rebalance = True
        await world.settle()
        worker.begin("stop", worker.stop)
        await world.settle()

    with simulated(world) as run:
        run(work(0, 300))
        raised = topics.with_layout(RAISED)
        for spec in raised.output_specs() + raised.internal_specs(2):
            for number in range(spec.partitions):
                broker.logs.setdefault(TP(spec.name, number), [])
        give(command("configure", values={"shards": 2, "shard_by": "card"}, rewind={}, raises=0))
        with pytest.raises(RiparianError, match="are being raised"):
            export(Layout())
        assert not path.exists()
        run(work(300, 300))
        run(work(300, 500))
    logs = [[decode(r.value) for r in broker.records(TP("m.sequenced", at))] for at in range(2)]
    give(change := command("configure", values={"members": 3}))  # No worker passes it on.
    export(RAISED)

    saved = load_shards(path)
    assert "after 500 predictions" in capsys.readouterr().out
    assert (saved.layout, [each.settings.members for each in saved.models]) == (RAISED, [3, 3])
    [rows] = blocks_of(STREAM[:50])
    _, models = replayed(settings, [[*log, change] for log in logs])
    for own, model in zip(saved.models, models, strict=True):
        assert own.rows_predicted == model.aggregator.rows_predicted > 0
        said, expected = (Predictor(each).predict(rows) for each in (own, model.saved()))
        assert said.to_json() == expected.to_json()
