"""Servers of `riparian serve`, and a plain client for them."""

import asyncio
import json
import re
from concurrent.futures import Future
from contextlib import closing, contextmanager
from functools import cache
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr

from streams.model.saved_model import SavedShards
from streams.records.settings import FieldSettings
from tests.support.data import mixed_stream, numeric_stream
from tests.support.runs import trained
from topologies.serving.access import Access
from topologies.serving.routes import Routes
from topologies.serving.server import listening
from topologies.serving.sources import FileSource


@cache
def classifier():
    return trained(mixed_stream(600)).saved()._replace(model_version=7)


@cache
def regressor():
    return trained(numeric_stream(600), task="regression").saved()._replace(interval=0.9)


class Client:
    def __init__(self, url):
        self.url, self.address = url, urlsplit(url).netloc

    def ask(self, path, body=None, **headers):
        """The status and the JSON. A dictionary or a list is sent as JSON."""
        content = json.dumps(body) if isinstance(body, dict | list) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection(self.address, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            is_json = response.headers["Content-Type"] == "application/json"
            return response.status, (json.loads if is_json else bytes.decode)(response.read())

    def predict(self, body, **headers):
        status, answer = self.ask("/predict", body, **headers)
        assert status == 200, answer
        return answer

    def metric(self, name, **labels):
        [value] = [
            sample.value
            for family in text_string_to_metric_families(self.ask("/metrics")[1])
            for sample in family.samples
            if sample.name == f"riparian_serve_{name}" and labels.items() <= sample.labels.items()
        ]
        return value


@contextmanager
def serving(saved, token=None, public_name=None, explain=0, **fields):
    """A file's server on a thread of this process."""
    shards = saved if isinstance(saved, SavedShards) else SavedShards.alone(saved)
    source = FileSource("m", shards, FieldSettings(**fields), explain)
    access = Access("127.0.0.1", public_name, token and SecretStr(token))
    started, stop = Future(), Future()

    async def serve():
        async with listening(Routes(source, None, access).application(), access.bind, 0) as url:
            started.set_result(url)
            await asyncio.wrap_future(stop)

    (thread := Thread(target=asyncio.run, args=[serve()])).start()
    try:
        yield Client(started.result(30))
    finally:
        stop.set_result(None)
        thread.join()


def client_of(process):
    """Of a `Worker` that runs `riparian serve`, once it is ready."""
    process.wait_for_log("Serving ")
    return Client(re.search(r"Serving .* at (http://\S+)", process.log)[1])
