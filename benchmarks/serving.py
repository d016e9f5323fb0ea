"""How long `riparian serve` takes over one row, on loopback.

One client keeps its connection, and asks at a steady rate. The times are the client's. With a live
model, the broker, the worker and the producer are on the same machine.
"""

import asyncio
import json
import re
import socket
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count, cycle
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from benchmarks.tables import Result, print_header, print_row
from streams.model.model_file import write_model
from streams.values.event_times import spelled_times
from tests.support.broker import real_broker
from tests.support.cluster import BIN, Model, Worker, environment_with
from tests.support.data import mixed_stream
from tests.support.entities import payments
from tests.support.runs import trained
from tests.support.serving import client_of
from topologies.kafka.connection import Connection
from topologies.kafka.outbox import Outbox

REQUESTS_PER_SECOND, SECONDS, ROWS_PER_SECOND = 200, 10, 10_000
_TRAINING_ROWS, _WARM_SECONDS, _SENDS_PER_SECOND, _REQUESTS_PER_LOOK = 30_000, 5, 100, 23
_SERVE = [BIN / "riparian", "serve", "--port", "0"]
_BARE = """
import socket
from aiohttp import web
async def answer(request):
    return web.Response(body=await request.read(), content_type="application/json")
app, listener = web.Application(), socket.create_server(("127.0.0.1", 0))
app.router.add_post("/predict", answer)
print(f"Serving nothing at http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, access_log=None, print=None)
"""


def _cards(rows):
    return payments(rows, cards=2_000)


def _cards_with_no_time(rows):
    return [({k: v for k, v in row.items() if k != "time"}, label) for row, label in _cards(rows)]


def _cards_with_iso_times(rows):
    stream = _cards(rows)
    texts = spelled_times([int(1_000 * row["time"]) for row, _ in stream])
    return [(row | {"time": text}, label) for (row, label), text in zip(stream, texts, strict=True)]


_TIMED = {"entities": "card", "time_field": "time"}
CASES = {
    "no history": (mixed_stream, {"entities": "none"}),
    "history": (_cards_with_no_time, {"entities": "card"}),
    "history, time as a number": (_cards, _TIMED),
    "history, time as text": (_cards_with_iso_times, _TIMED),
}


def run():
    return [*run_file(), *run_live()]


def run_file(cases=CASES):
    print_header("one row from a file, ms", "p50", "p99", "longest")
    results = []
    with tempfile.TemporaryDirectory() as directory:
        with _started([sys.executable, "-c", _BARE], Path(directory)) as bare:
            print_row("a bare aiohttp handler", *_figures(_ask(bare, mixed_stream(100))[0]))
        for name in cases:
            stream_of, settings = CASES[name]
            stream = stream_of(_TRAINING_ROWS + REQUESTS_PER_SECOND * SECONDS)
            with (path := Path(directory) / "m.model").open("wb") as file:
                write_model(trained(stream[:_TRAINING_ROWS], **settings).saved(), file)
            with _started([*_SERVE, path], Path(directory)) as client:
                seconds, _ = _ask(client, stream[_TRAINING_ROWS:])
            print_row(name, *_figures(seconds))
            results += _results(f"serving a file, {name}", seconds)
    return results


def run_live(cases=CASES):
    figures = "p50", "p99", "longest", "bare p50", "bare p99", "most behind, s", "rows/s"
    print_header("one row from a live model, ms", *figures, "server's CPU", "machine's CPU")
    with real_broker() as broker:
        return [result for name in cases for result in _follow(broker, name)]


def _follow(broker, name):
    """The bare handler is asked under the same load, and so shows what the machine adds."""
    stream_of, settings = CASES[name]
    stream = stream_of(ROWS_PER_SECOND * (_WARM_SECONDS + SECONDS * 3 // 2 + 1))
    with tempfile.TemporaryDirectory() as directory, Model(broker, Path(directory)) as model:
        model.create_topics(instances=1, labels=1)
        model.start_worker(**settings).wait_for_log("Reading")
        bare, server = model.start([sys.executable, "-c", _BARE]), model.start(_SERVE)
        client, process = client_of(server), psutil.Process(server.process.pid)
        values = [
            json.dumps({"id": row, "features": features, "label": label}).encode()
            for row, (features, label) in enumerate(stream)
        ]
        # The rows to ask about are later than those that the model has had.
        stream = stream[-REQUESTS_PER_SECOND * SECONDS :]
        producer = get_context("fork").Process(target=_produce, args=(model, values))
        producer.start()
        try:
            time.sleep(_WARM_SECONDS)
            first_row, started = model.span("predictions")[1], time.monotonic()
            process.cpu_percent(), psutil.cpu_percent()
            seconds, behind = _ask(client, stream, looks=True)
            loads = [f"{process.cpu_percent():.0f}% of a core", f"{psutil.cpu_percent():.0f}%"]
            rate = (model.span("predictions")[1] - first_row) / (time.monotonic() - started)
            floor, _ = _ask(client_of(bare), stream, SECONDS // 2)
        finally:
            producer.terminate()
            producer.join()
    print_row(name, *_figures(seconds), *_figures(floor)[:2], f"{behind:.2f}", rate, *loads)
    measure = f"serving a live model, {name}"
    lag = Result(f"{measure}: behind", f"{behind:.2f} s", "at most 1 s", behind <= 1)
    return [*_results(measure, seconds), lag]


def _produce(model, values):
    async def send():
        await (outbox := Outbox(Connection(model.servers))).start()
        size, started = ROWS_PER_SECOND // _SENDS_PER_SECOND, time.monotonic()
        keys, topic = [None] * len(values), f"{model.name}.instances"
        for first in range(0, len(values), size):
            await asyncio.sleep(started + first / ROWS_PER_SECOND - time.monotonic())
            await outbox.send_rows(topic, 0, range(first, first + size), keys, values)
        await outbox.stop()

    asyncio.run(send())


@contextmanager
def _started(command, directory):
    server = Worker(command, environment_with(), directory)
    try:
        yield client_of(server)
    finally:
        server.kill()


def _ask(client, stream, duration=SECONDS, looks=False):
    """Each request's seconds, and the most that the server said that it was behind."""
    host, port = client.address.split(":")
    bodies = (json.dumps({"id": at, "features": row}) for at, (row, _) in zip(count(), cycle(stream)))
    seconds, behind = [], 0.0
    with socket.create_connection((host, int(port))) as connection:

        def exchange(request):
            connection.sendall(request)
            head, _, body = connection.recv(1 << 16).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), (head, body)
            while len(body) < int(re.search(rb"Content-Length: (\d+)", head)[1]):
                body += connection.recv(1 << 16)
            return body

        started = time.perf_counter()
        for at in range(REQUESTS_PER_SECOND * duration):
            body = next(bodies)
            head = f"POST /predict HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}\r\n\r\n"
            request = (head + body).encode()
            time.sleep(max(0, started + at / REQUESTS_PER_SECOND - time.perf_counter()))
            sent = time.perf_counter()
            exchange(request)
            seconds.append(time.perf_counter() - sent)
            if looks and not at % _REQUESTS_PER_LOOK:
                page = exchange(f"GET /metrics HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
                behind = max(behind, float(re.search(rb"seconds_behind{.*} (.*)", page)[1]))
    return seconds, behind


def _figures(seconds):
    return [f"{each:.2f}" for each in 1_000 * np.percentile(seconds, [50, 99, 100])]


def _results(measure, seconds):
    median, p99 = 1_000 * np.percentile(seconds, [50, 99])
    return [
        Result(f"{measure}: median", f"{median:.2f} ms", "under 1 ms", median < 1),
        Result(f"{measure}: p99", f"{p99:.2f} ms", "under 5 ms", p99 < 5),
    ]
