"""`riparian serve` as a process: of a file, and of a live model."""

import asyncio
import json
import socket
import time
from functools import partial
from http.client import HTTPResponse
from pathlib import Path
from threading import current_thread, main_thread

import pytest
from aiohttp import web
from aiokafka.conn import AIOKafkaConnection

from streams.base.errors import RiparianError
from streams.events.shards import Layout
from streams.model.model_file import write_model
from streams.model.predictor import Predictor
from streams.records.settings import FieldSettings
from streams.values.packing import pack_rows
from tests.support.cluster import BIN, WAIT_SECONDS, Worker, environment_with
from tests.support.commands import error_of
from tests.support.operating import purchases
from tests.support.serving import classifier, client_of
from topologies.boosted_vht.stored_settings import FoundModel, find_model
from topologies.commands.cli import cli
from topologies.commands.serving.serve import _serve
from topologies.serving.answering import Instances, answer
from topologies.serving.recorder import Recorder
from topologies.serving.refusals import RequestError
from topologies.serving.server import listening
from topologies.serving.sources import LiveSource
from topologies.settings.environment import load_settings
from topologies.topics.model import ModelTopics

SERVE = [BIN / "riparian", "serve", "--port", "0"]


@pytest.mark.slow
def test_a_file_is_served_until_sigterm_and_a_begun_request_is_answered(tmp_path):
    with (path := tmp_path / "shop.model").open("wb") as file:
        write_model(classifier(), file)
    server = Worker([*SERVE, path], environment_with(), tmp_path)
    try:
        client = client_of(server)
        assert client.ask("/v2/models/shop/ready")[0] == 200
        host, port = client.address.split(":")
        assert host == "127.0.0.1"
        with pytest.raises(RiparianError, match=f"port {port}: Address already in use"):
            asyncio.run(listening(web.Application(), host, int(port)).__aenter__())

        body = json.dumps([{"features": {"x": 1}}] * 10_000).encode()
        with socket.create_connection((host, int(port)), timeout=30) as connection:
            start = f"POST /predict HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall(start.encode() + body)
            client.ask("/v2/health/live")
            server.process.terminate()
            (response := HTTPResponse(connection)).begin()
            assert len(json.load(response)) == 10_000
        assert server.process.wait(30) == 0
        assert len(server.log.splitlines()) == 1
    finally:
        server.kill()


@pytest.mark.slow
def test_what_cannot_be_served_is_refused_at_the_start(tmp_path):
    with (path := tmp_path / "shop.model").open("wb") as file:
        write_model(classifier(), file)
        file.truncate(1_000)
    assert "shop.model is damaged" in error_of("serve", path)
    assert "RIPARIAN_SERVE_TOKEN" in error_of("serve", path, "--host", "0.0.0.0")


def test_a_file_that_records_keeps_the_columns_that_the_live_model_ignores(monkeypatch):
    fields, said = FieldSettings(id_field="n", ignore=("x",)), []

    async def find_model(_):
        return FoundModel(None, ModelTopics("m"), None, [], fields, 1, Layout())

    async def serve(source, *_):
        said.extend(await answer(source, None, Instances([row | {"n": "a"}], 1, 0), {}))

    monkeypatch.setattr("topologies.commands.serving.serve.find_model", find_model)
    monkeypatch.setattr("topologies.commands.serving.serve.serve", serve)
    with (path := Path("shop.model")).open("wb") as file:
        write_model(classifier(), file)
    row = {"x": 1.5, "y": 2.0}
    for ignore, features in (((), row), (("y",), {"x": 1.5})):
        asyncio.run(_serve(path, load_settings(ignore=ignore or None), None, 0, records=True))
        expected = Predictor(classifier()).predict(pack_rows([0], ["a"], [features], [None]))
        assert [said.pop()] == expected.to_json()


async def check_an_outage(monkeypatch, row, meanwhile):
    """Of this thread's connections to Kafka."""
    source = LiveSource(settings := load_settings())
    recorder, send = Recorder(await find_model(settings)), AIOKafkaConnection.send

    async def until(condition):
        async with asyncio.timeout(WAIT_SECONDS):
            while not condition():
                assert not following.done(), following.result()
                await asyncio.sleep(0.02)

    async def ask(recorder=None):
        [event] = await answer(source, recorder, Instances([dict(row)], 1, 0), {})
        return json.loads(event)

    def cut_off(connection, *arguments, **options):
        if current_thread() is main_thread():
            connection.close()
        return send(connection, *arguments, **options)

    with pytest.raises(RequestError, match="yet to catch up"):
        await ask()
    following = asyncio.create_task(source.run())
    await recorder.start()
    await until(lambda: source.problem is None)
    before, aggregator = await ask(), source._live.aggregator
    with monkeypatch.context() as patch:
        patch.setattr(AIOKafkaConnection, "send", cut_off)
        patch.setattr("topologies.serving.recorder._PATIENCE_SECONDS", 0.2)
        await until(lambda: source.problem)
        await asyncio.to_thread(meanwhile)
        assert (await ask())["model_version"] == before["model_version"]
        with pytest.raises(RequestError, match="Kafka has not confirmed"):
            await ask(recorder)
    await until(lambda: source.problem is None)
    assert source._live.aggregator is not aggregator
    assert (await ask(recorder))["model_version"] > before["model_version"]
    following.cancel()
    await recorder.stop()


def test_a_live_model_is_followed_and_takes_recorded_rows(model, monkeypatch):
    monkeypatch.setenv("RIPARIAN_BROKER", model.broker)
    monkeypatch.setenv("RIPARIAN_MODEL", model.name)
    assert f'There is no model "{model.name}"' in model.start(SERVE).last_words()

    def operate(*arguments):
        cli(["model", *arguments], standalone_mode=False)

    def produce(first, end):
        rows = [each | {"n": at, "truth": truth} for at, (each, truth) in enumerate(stream)]
        model.produce([(None, json.dumps(each).encode()) for each in rows[first:end]])
        model.events_until("predictions", id=end - 1)

    def assert_agrees_with_the_model(row):
        """The server is asked once it has been level with the model at a later time than now."""
        since = time.monotonic()
        server.wait_until(lambda: time.monotonic() - client.metric("seconds_behind") > since + 0.1)
        said = client.predict(row)
        event = model.events_until("predictions", id=said["id"])[-1]
        assert said == event | {"seq": 0}
        return said

    stream, row = purchases(3_000), {"card": "card-007", "shop": "shop-1", "amount": 85.0}
    model.create_topics(instances=1, labels=1)
    fields = {"id_field": "n", "target": "truth", "pass_through": "shop"}
    worker = model.start_worker(**fields, entities="card", snapshot_seconds=1)
    produce(0, 1_500)
    server = model.start([*SERVE, "--record"])
    client = client_of(server)
    produce(1_500, 3_000)
    said = assert_agrees_with_the_model(row)
    assert (said["prediction"], said["pass_through"]) == ("fraud", {"shop": "shop-1"})
    assert said["event_time_ms"] == pytest.approx(1_000 * time.time(), abs=60_000)
    assert client.ask("/v2/health/ready")[0] == 200

    model.produce([(None, json.dumps({"id": said["id"], "label": "ok"}).encode())], "labels")
    model.wait_for_metric("labels", matched=1)
    assert client.ask("/predict", [row, row | {"n": []}])[0] == 422
    assert client.metric("recorded_rows_total") == 1
    assert model.span("instances")[1] == 3_001

    # A purge trims the log, so a server that was cut off has to start again from a snapshot.
    purge = partial(operate, "configure", "ignore=amount", "explain=2", "alert_rate=0.1")
    asyncio.run(check_an_outage(monkeypatch, row, meanwhile=purge))
    said = assert_agrees_with_the_model(row | {"n": "own", "amount": [0] * 30_000})
    assert (said["id"], len(said["explanation"]), "alert" in said) == ("own", 2, True)
    assert client.metric("model_version") > 0

    worker.kill()
    assert client.predict(row)["probabilities"]
    assert server.stop() == 0
    assert "Traceback" not in server.log
