"""What a worker does for a model by itself, on Kafka in memory."""

import json
from unittest.mock import patch

from streams.model.operations.changes import Configuration
from tests.support.cluster import instance_records
from tests.support.operating import purchases
from tests.support.simulator import World, simulated
from topologies.boosted_vht.model import Model
from topologies.boosted_vht.topology import topology
from topologies.kafka.admin import TP
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics

SETTINGS = {"model": "m", "members": 1, "slices": 1}


async def after_rows(world, rows, seconds=0):
    for _, value in instance_records(purchases(rows)):
        world.broker.append(TP("m.instances", 0), value)
    await world.settle()
    for pause in (seconds, 2, 2):
        world.seconds += pause
        world.do_chores()
        await world.settle()


def test_it_keeps_a_version_each_hour_with_news_and_lets_old_ones_go():
    world = World(topology, Settings(**SETTINGS))

    async def story():
        worker = world.start()
        for rows, hours in ((5, 0.5), (5, 0.6), (0, 5), (5, 1.1), (5, 1.1), (5, 24 * 40)):
            await after_rows(world, rows, 3_600 * hours)
        return worker.host.tasks[1].processor.operations.versions.kept

    with simulated(world) as run:
        kept = run(story())
    reports = [
        each for each in map(json.loads, world.broker.values("m.metrics")) if "command" in each
    ]
    assert [each["rows_predicted"] for each in reports] == [10, 15, 20, 25]
    assert [(each.number, each.reason) for each in kept] == [(3, "hourly"), (4, "hourly")]


def test_a_worker_shows_no_counter_until_it_has_replayed_what_the_last_one_counted():
    world = World(topology, Settings(**SETTINGS, snapshot_seconds=1e9))

    def predictions_counted(worker):
        families = worker.host.tasks[1].supervisor.metrics()
        return [each.samples[0].value for each in families if each.name == "riparian_predictions"]

    async def story():
        first = world.start()
        await after_rows(world, 20)
        counts = [predictions_counted(first)]
        first.kill()
        second = world.start()
        with patch.object(second.consumer, "fetchable", list):
            await world.settle()
        counts.append(predictions_counted(second))
        await world.settle()
        return [*counts, predictions_counted(second)]

    with simulated(world) as run:
        assert run(story()) == [[20], [], [20]]


def test_a_commands_ignore_replaces_only_one_that_the_model_has_had():
    def ignored(variable):
        model = Model(Settings(ignore="email"), ModelTopics("m"))
        model._settings = Settings(ignore=variable)
        model.changes.append(Configuration(learner=model.learner, slices=2, ignore="phone"))
        return model.fields.ignore

    assert ignored("email") == ignored("phone") == ("phone",)
    assert ignored("name") == ("name", "phone")
