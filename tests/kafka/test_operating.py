"""`riparian model` on real workers."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from streams.base.errors import RiparianError
from tests.support.cluster import Model, instance_records, wait_for_broker
from tests.support.operating import Operated, file_of, flipped, purchases
from topologies.commands.cli import cli
from topologies.kafka.admin import TP
from topologies.kafka.logs import log_reader

STREAM = purchases(12_000)
INTERNAL = ("start", "sequenced", "slices", "control", "results", "snapshots", "waiting")


def riparian(model, *arguments, typed=None):
    with patch.dict(os.environ, model.environment()):
        return CliRunner().invoke(cli, arguments, typed, catch_exceptions=False).stdout


def internal_bytes(model):
    async def read():
        async with model.connection.admin() as admin, log_reader(model.connection) as reader:
            found = await admin.describe_topics([f"{model.name}.{name}" for name in INTERNAL])
            places = [TP(t["topic"], p["partition"]) for t in found for p in t["partitions"]]
            return [each.value for at in places async for each in reader.read_what_is_there(at)]

    return b"".join(asyncio.run(read()))


class Shop:
    def __init__(self, model):
        self.model, self.rows = model, 0

    def sell(self, rows, labels=list):
        """Returns the ids."""
        ids = range(self.rows, self.rows + rows)
        self.model.produce(instance_records(labels(STREAM[ids.start : ids.stop]), ids.start))
        self.rows += rows
        return ids

    def predictions(self):
        return [json.loads(each.value) for each in self.model.consume(self.rows, quiet_seconds=0.1)]

    def accuracy(self, ids):
        said = self.predictions()
        return sum(said[row]["prediction"] == STREAM[row][1] for row in ids) / len(ids)


def unlabelled(stream):
    return [(features, None) for features, _ in stream]


def test_a_poisoned_model_is_rolled_back_reconfigured_replaced_and_purged(model, broker, tmp_path):
    shop, first = Shop(model), model.start_worker(snapshot_seconds=0.05)
    with Model(broker, tmp_path) as challenger:
        inputs = {"input_topic": f"{model.name}.instances", "label_topic": f"{model.name}.labels"}
        first.wait_for_log("Reading")
        rival = challenger.start_worker(**inputs, members=4, alert_rate=0.2, ignore="email")
        standby = model.start_worker(roles="aggregator")
        shop.sell(3_000)
        waiting = shop.sell(500, unlabelled)
        assert shop.accuracy(waiting) > 0.8
        assert "From seq 3500 on, with model_version 1." in riparian(model, "model", "tag", "good")
        rival.wait_until(lambda: len(challenger.consume(0, quiet_seconds=0.1)) >= 3_500)
        riparian(challenger, "model", "freeze")

        # Bad labels come, and the model says so.
        shop.sell(2_500, flipped)
        assert shop.accuracy(shop.sell(200, unlabelled)) < 0.5
        # PROBLEM
        [good] = [
            v for v in json.loads(riparian(model, "model", "versions", "--json")) if v["tags"]
        ]
        assert good["seq"] == 3_500 and good["recent"]["accuracy"] > 0.8

        # The aggregator dies just before the command, and the other worker carries it out.
        owner, other = (first, standby) if "sequenced" in first.partitions else (standby, first)
        other.wait_for_log("Standing by")
        owner.kill()
        last = model.start_worker()
        said = riparian(model, "model", "rollback", "good")
        assert "Rolled back to version 1." in said and "From seq 6200 on" in said
        assert shop.accuracy(shop.sell(500)) > 0.8

        # Its slices change and a column goes, while rows flow.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(shop.sell, 1_500)
            said = riparian(model, "model", "configure", "slices=3", "Members=6", "ignore=email")
        assert said.index("The members start again") < said.index("Set ignore, members, slices.")
        assert shop.accuracy(shop.sell(500)) > 0.8
        assert model.span("slices", 2)[1] > 0

        # Every worker dies amid rows. The new one has the old variables.
        shop.sell(800)
        for worker in (other, last):
            worker.kill()
        last = model.start_worker()
        assert "Loaded the state of" in riparian(model, "model", "promote", challenger.name)
    assert shop.accuracy(ids := shop.sell(500)) > 0.8 and "alert" in shop.predictions()[ids[0]]
    assert model.export().settings.members == 4

    assert b"card-007" in internal_bytes(model)
    assert "no longer hold it" in riparian(model, "model", "forget", "card=card-007")
    stored = internal_bytes(model)
    assert b"card-007" not in stored and b"@example.com" not in stored and b"card-008" in stored

    # The rows that have waited through all that meet their labels, but for those of that card.
    labels = [(None, json.dumps({"id": at, "label": STREAM[at][1]}).encode()) for at in waiting]
    model.produce(labels, "labels")
    kept = sum(STREAM[at][0]["card"] != "card-007" for at in waiting)
    model.wait_for_metric("labels", matched=kept)
    said = shop.predictions()
    assert [(each["id"], each["seq"]) for each in said] == [(at, at) for at in range(shop.rows)]
    commands = [each["command"] for each in model.metrics("command") if not each["is_query"]]
    assert commands == ["tag", "rollback", "configure", "promote", "forget"]
    assert any("goes on from its standby" in each.log for each in model.workers)


def test_a_file_is_loaded_and_the_model_is_deleted_but_not_its_inputs(model, tmp_path):
    trained, shop, path = Operated(members=2), Shop(model), tmp_path / "trained.model"
    trained.feed(STREAM[5_000:7_000])
    path.write_bytes(file_of(trained.model.saved()))
    worker = model.start_worker()
    worker.wait_for_log("Reading")
    assert "Loaded trained.model." in riparian(model, "model", "load", str(path))
    assert shop.accuracy(shop.sell(300, unlabelled)) > 0.75
    with pytest.raises(RiparianError, match="No version has the tag 'good'"):
        riparian(model, "model", "rollback", "good")
    with pytest.raises(RiparianError, match="still has workers"):
        riparian(model, "model", "delete", "--yes")
    assert worker.stop() == 0
    assert riparian(model, "model", "versions").split()[-1] == "load"

    def own_topics():
        return sorted(each for each in model.list_topics() if each.startswith(model.name))

    before = own_topics()
    with pytest.raises(RiparianError, match="Nothing was deleted"):
        riparian(model, "model", "delete", typed="\n")
    assert own_topics() == before and model.committed_offset("instances") == 300
    said = riparian(model, "model", "delete", typed="y\n")
    assert all(name in said for name in before)
    wait_for_broker(model.connection)
    assert own_topics() == [f"{model.name}.instances", f"{model.name}.labels"]
    assert model.committed_offset("instances") == 0
