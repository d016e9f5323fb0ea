"""Real workers with shards, beside `evaluate` and a server that follows them."""

import asyncio
import json
import time
from pathlib import Path

import pytest

from tests.support.cluster import WAIT_SECONDS
from tests.support.payments import payments, write_table
from topologies.commands.cli import cli
from topologies.serving.answering import Instances, answer
from topologies.serving.sources import LiveSource
from topologies.settings.environment import load_settings

ROWS = payments(900)


@pytest.mark.long
def test_evaluate_and_a_live_server_agree_with_the_workers_also_after_a_raise(model, monkeypatch):
    def riparian(*arguments):
        cli(list(map(str, arguments)), standalone_mode=False)

    async def until(condition, pause=0.02):
        async with asyncio.timeout(WAIT_SECONDS):
            while not condition():
                assert not following.done(), following.result()
                await asyncio.sleep(pause)

    async def ask(rows):
        return list(map(json.loads, await answer(source, None, Instances(rows, len(rows), 0), {})))

    def instances(day):
        features = {"time": f"2018-04-{day}T00:00:00Z", "amount": 5.0, "card": "c1"}
        return [
            {"id": f"{day}-{at}", "features": features | {"shop": f"s{at}"}} for at in range(40)
        ]

    async def check_against_workers(day, shards):
        """A shard's first row is the one that no other has come before."""
        since = time.monotonic()
        await until(lambda: not source.problem and time.monotonic() - source.seconds_behind > since)
        await until(lambda: len(source._live.aggregators) == shards)
        said = {each["shard"]: each for each in reversed(await ask(instances(day)))}
        assert len(said) == shards
        chosen = [(None, json.dumps(instances(day)[e["seq"]]).encode()) for e in said.values()]
        await asyncio.to_thread(model.produce, chosen)
        produced.extend(chosen)
        found = await asyncio.to_thread(
            model.consume, 900 + len(produced), "predictions", shards, 0.2
        )
        by_id = {each["id"]: each for each in (json.loads(record.value) for record in found)}
        for each in said.values():
            assert by_id[each["id"]] | {"seq": each["seq"]} == each

    async def follow():
        nonlocal following
        following = asyncio.create_task(source.run())
        await check_against_workers(20, 2)
        before = [each["shard"] for each in await ask(instances(21))]
        raising = asyncio.create_task(asyncio.to_thread(riparian, "model", "configure", "shards=4"))
        await until(lambda: source._live.aggregator.layout.count == 4, pause=0.001)
        assert [each["shard"] for each in await ask(instances(21))] == before  # by the parents
        await raising
        await check_against_workers(21, 4)
        following.cancel()

    options = write_table(Path("rows.csv"), ROWS, ["settled"]), "--id", "id", "--label-delay", "12h"
    settings = {"time_field": "time", "entities": "shop", "shards": 2, "shard_by": "shop"}
    for name, value in (settings | {"broker": model.broker, "model": model.name}).items():
        monkeypatch.setenv(f"RIPARIAN_{name.upper()}", str(value))
    model.create_topics(instances=1, labels=1)
    riparian("produce", *options)
    model.start_worker(**settings)
    riparian("evaluate", *options, "--predictions", "out.jsonl")
    lines = Path("out.jsonl").read_bytes().splitlines()
    assert [json.loads(each)["id"] for each in lines] == [row["id"] for row in ROWS]
    found = model.consume(900, partitions=2)
    assert sorted(each.value for each in found) == sorted(lines)

    source, following, produced = LiveSource(load_settings()), None, []
    asyncio.run(follow())
