"""`riparian serve` as a process: of a file, and of a live model."""

import json
import socket
import time
from http.client import HTTPResponse

import pytest

from streams.model.model_file import write_model
from tests.support.cluster import BIN, Worker, environment_with
from tests.support.commands import error_of
from tests.support.operating import purchases
from tests.support.serving import classifier, client_of
from topologies.commands.cli import cli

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
        assert f"port {port}: Address already in use" in error_of("serve", path, "--port", port)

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
        answer = client.predict(row)
        event = model.events_until("predictions", id=answer["id"])[-1]
        assert answer == event | {"seq": 0}
        return answer

    stream, row = purchases(3_000), {"card": "card-007", "shop": "shop-1", "amount": 85.0}
    model.create_topics(instances=1, labels=1)
    fields = {"id_field": "n", "target": "truth", "pass_through": "shop"}
    worker = model.start_worker(**fields, entities="card", snapshot_seconds=1)
    produce(0, 1_500)
    server = model.start([*SERVE, "--record"])
    client = client_of(server)
    produce(1_500, 3_000)
    answer = assert_agrees_with_the_model(row)
    assert (answer["prediction"], answer["pass_through"]) == ("fraud", {"shop": "shop-1"})
    assert answer["event_time_ms"] == pytest.approx(1_000 * time.time(), abs=60_000)
    assert client.ask("/v2/health/ready")[0] == 200

    model.produce([(None, json.dumps({"id": answer["id"], "label": "ok"}).encode())], "labels")
    model.wait_for_metric("labels", matched=1)
    assert client.ask("/predict", [row, row | {"n": []}])[0] == 422
    assert client.metric("recorded_rows_total") == 1
    assert model.span("instances")[1] == 3_001

    operate("configure", "ignore=amount", "explain=2", "alert_rate=0.1")
    answer = assert_agrees_with_the_model(row | {"n": "own", "amount": [0] * 30_000})
    assert (answer["id"], len(answer["explanation"]), "alert" in answer) == ("own", 2, True)
    assert client.metric("model_version") > 0

    worker.kill()
    assert client.predict(row)["probabilities"]
    assert server.stop() == 0
    assert "Traceback" not in server.log
