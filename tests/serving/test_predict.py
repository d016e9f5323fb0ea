"""`POST /predict`, and the routes that tell of the server."""

import asyncio
import gzip
import json
import socket
import zlib
from http.client import HTTPResponse

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from streams.files.reading import Reading
from streams.model.saved_model import SavedShards
from streams.records.settings import FieldSettings
from tests.support.data import mixed_stream, sparse_stream
from tests.support.entities import payments, run_late
from tests.support.runs import trained
from tests.support.serving import classifier, regressor, serving
from topologies.commands.learning.predict import predict_file
from topologies.serving import answering
from topologies.serving.answering import Instances, answer
from topologies.serving.refusals import MAX_BODY_BYTES, MAX_ROWS
from topologies.serving.sources import FileSource

ROW = {"id": "a", "features": {"x": 1.5, "shop": "south"}}


@pytest.fixture(scope="module")
def client(_compiled_kernels):
    with serving(classifier()) as own:
        yield own


def predicted_alone(saved, instance, directory, explain=0):
    rows, output = directory / "row.jsonl", directory / "predicted.jsonl"
    rows.write_text(json.dumps(instance))
    reading = Reading(rows, labelled=False, keep_ids=True, is_timed=True)
    predict_file(SavedShards.alone(saved), reading, explain, output)
    return json.loads(output.read_text())


@pytest.mark.slow
def test_each_row_gets_what_predict_gives_for_it_alone_history_included(tmp_path):
    stream = payments(2_006)
    saved = run_late(stream[:2_000], time_field="time", entities=["card"])[1].saved()
    saved = saved._replace(alert_rate=0.1, model_version=3)
    rows = [{"id": at, "features": each} for at, (each, _) in enumerate(stream[2_000:])]
    rows[1]["features"]["card"] = rows[0]["features"]["card"]
    rows[2]["features"]["time"] = "2023-11-17T10:00:00+01:00"
    expected = [predicted_alone(saved, row, tmp_path, 3) for row in rows]
    assert any("card's" in each["feature"] for each in expected[0]["explanation"])
    assert {"alert", "event_time_ms"} <= expected[0].keys()
    assert expected[0]["model_version"] == 3
    with serving(saved, explain=3) as client:
        assert client.predict(rows) == [each | {"seq": at} for at, each in enumerate(expected)]
        assert list(map(client.predict, rows)) == expected


def test_a_row_without_an_id_is_named_by_its_place(tmp_path):
    row = {"features": ROW["features"]}
    with serving(regressor()) as client:
        assert client.predict(row) == predicted_alone(regressor(), row, tmp_path)
        assert [each["id"] for each in client.predict([row, ROW, row])] == [0, "a", 2]
        assert client.predict([]) == []


def test_records_are_read_by_the_settings_of_their_fields(client):
    flat = {"key": "a", "x": 1.5, "shop": "south", "y": 9.5, "truth": "up"}
    with serving(classifier(), id_field="key", target="truth", ignore="y") as of_flat:
        assert of_flat.predict(flat) == client.predict(ROW)
        assert of_flat.predict({"schema": None, "payload": flat}) == client.predict(ROW)
        status, problem = of_flat.ask("/predict", {"op": "d", "before": flat})
        assert (status, problem["kind"]) == (422, "bad_envelope")


def test_named_fields_are_passed_through(client):
    with serving(classifier(), pass_through="order.total,shop") as passing:
        own = {"pass_through": {"order.total": 12, "shop": "south"}}
        assert passing.predict(ROW | {"order": {"total": 12}}) == client.predict(ROW) | own
        assert passing.ask("/predict", ROW | {"order": {"total": "x" * 20_000}})[0] == 413


def test_zeros_that_a_model_has_learned_without_are_left_out(tmp_path):
    saved = trained(sparse_stream(600)).saved()
    row = {"id": 0, "features": {"good": 0, "w1": 0, "w2": 0, "mood": "plain"}}
    with serving(saved) as client:
        assert client.predict(row) == client.predict([row, row])[0]
        assert client.predict(row) == predicted_alone(saved, row, tmp_path)


def test_other_requests_are_answered_within_a_long_list():
    source = FileSource("m", SavedShards.alone(classifier()), FieldSettings(), 0)
    rows = [{"id": at, "features": each} for at, (each, _) in enumerate(mixed_stream(1_000))]

    async def ask(instances):
        return await answer(source, None, Instances(instances, len(instances), 0), {})

    async def both():
        long, singles = asyncio.create_task(ask(rows)), []
        while not long.done():
            singles += await asyncio.create_task(ask(rows[-1:]))
        return await long, singles

    events, singles = asyncio.run(both())
    assert len(singles) > 5
    assert [json.loads(each)["seq"] for each in events] == list(range(1_000))
    assert json.loads(events[-1]) == json.loads(singles[0]) | {"seq": 999}


@pytest.mark.parametrize(
    ("body", "status", "kind", "words"),
    [
        (b"", 400, "not_json", "not JSON"),
        (b'{"features": {"x": "\xff"}}', 400, "not_json", "column"),
        (b'{"features": {"x": "\\ud800"}}', 400, "not_json", "column"),
        (b"[" * 5_000, 400, "too_deep", "recursion"),
        (b"3", 422, "not_object", "not an object"),
        ({"x": 1}, 422, "no_features", 'no "features" field'),
        ({"features": {"X": 1}}, 422, "no_features", "none of the model's columns"),
        ([ROW] * 200 + [ROW | {"id": []}], 422, "bad_id", "row 200: the id is not"),
        ([ROW, ROW | {"weight": -1}], 422, "bad_weight", "row 1: the weight"),
        ({"features": [0] * 20_001}, 413, "too_many_features", "20,000"),
        ([{}] * (MAX_ROWS + 1), 413, "too_large", "10,001 rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(client, body, status, kind, words):
    given, problem = client.ask("/predict", body)
    assert (given, problem["kind"]) == (status, kind)
    assert words in problem["error"]
    assert problem.get("row") == (int(words[4:].split(":")[0]) if words[:4] == "row " else None)


def test_odd_values_are_taken_as_on_a_topic(client):
    odd = b'{"id": 1e300, "features": {"x": NaN, "y": 1' + b"0" * 400 + b', "shop": {"a": [[]]}}}'
    assert sum(client.predict(odd)["probabilities"].values()) == pytest.approx(1)


def test_an_answer_has_a_limit_too(client, monkeypatch):
    monkeypatch.setattr(answering, "MAX_ANSWERED_VALUES", 40)
    assert len(client.predict([ROW] * 10)) == 10
    status, problem = client.ask("/predict", [ROW] * 11)
    assert (status, "at most 10 rows" in problem["error"]) == (413, True)


def connected(client):
    host, port = client.address.split(":")
    return socket.create_connection((host, int(port)), timeout=10)


def head(*lines):
    return "\r\n".join(["POST /predict HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


@pytest.mark.parametrize(
    "start",
    [
        head(f"Content-Length: {MAX_BODY_BYTES + 1}"),
        head(f"Content-Length: {10**12}", "Expect: 100-continue"),
        head("Transfer-Encoding: chunked") + b"ffffff\r\n" + b" " * (MAX_BODY_BYTES + 1),
    ],
    ids=["declared", "expecting", "chunked"],
)
def test_a_body_over_the_limit_is_refused_before_it_has_come(client, start):
    with connected(client) as connection:
        connection.sendall(start)
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
        (response := HTTPResponse(connection)).begin()
        assert response.will_close
        assert "1,000,000 bytes" in json.load(response)["error"]


def test_a_client_that_waits_is_asked_for_its_body(client):
    body = json.dumps(ROW).encode()
    with connected(client) as connection:
        connection.sendall(head(f"Content-Length: {len(body)}", "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        (response := HTTPResponse(connection)).begin()
        assert json.load(response) == client.predict(ROW)


def test_the_limit_is_on_what_a_body_unpacks_to(client):
    full, expected = json.dumps(ROW).encode().ljust(MAX_BODY_BYTES), client.predict(ROW)
    assert client.predict(full) == client.predict(iter([full[:9], full[9:]])) == expected
    assert client.predict(gzip.compress(full), Content_Encoding="gzip") == expected
    assert client.predict(zlib.compress(full), Content_Encoding="deflate") == expected
    for body, encoding, status in [
        (gzip.compress(full + b" "), "gzip", 413),
        (gzip.compress(full)[:-4], "gzip", 400),
        (b"{}", "gzip", 400),
        (b"{}", "br", 415),
    ]:
        assert client.ask("/predict", body, Content_Encoding=encoding)[0] == status


def test_metrics_count_requests_by_route_and_rows():
    with serving(classifier()) as client:
        client.predict([ROW, ROW])
        assert [client.ask(path)[0] for path in ("/predict", "/a", "/b")] == [405, 404, 404]
        client.ask("/predict", b"{")
        assert client.metric("requests_total", route="/predict", code="200") == 1
        assert client.metric("requests_total", route="other", code="404") == 2
        assert client.metric("request_seconds_count", route="/predict") == 2
        figures = [client.metric(name) for name in ("rows_total", "ready", "model_version")]
        assert figures == [2, 1, 7]


def test_the_description_is_valid_and_fits_the_answers(client):
    _, description = client.ask("/openapi.json")
    validate(description)
    tensor = {"name": "x", "shape": [1], "datatype": "FP64", "data": [1]}
    bodies = {"/predict": [ROW, [ROW], b"{"], "/infer": [{"inputs": [tensor]}, {}]}

    def check(value, place):
        schema = next(iter(place["content"].values()))["schema"]
        Draft202012Validator(schema | {"components": description["components"]}).validate(value)

    assert len(description["paths"]) == 12
    for path, operations in description["paths"].items():
        [operation] = operations.values()
        for at, body in enumerate(bodies.get(path[path.rindex("/") :], [None])):
            status, given = client.ask(path.format(name="m", version=7), body)
            assert status == 200 or at
            check(given, operation["responses"]["200" if status == 200 else "default"])
            if body and status == 200:
                check(body, operation["requestBody"])
