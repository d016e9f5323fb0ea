"""The server's routes, and what every request goes through."""

import time
from importlib.metadata import version
from typing import Any

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from streams.base.errors import quoted
from streams.events.public import Instance, Prediction
from topologies.serving import open_inference
from topologies.serving.access import Access
from topologies.serving.answering import Instances, answer
from topologies.serving.bodies import body_of, hold_back_continue, json_of
from topologies.serving.metrics import ServerMetrics
from topologies.serving.open_inference import (
    JSON_LENGTH_HEADER,
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ServerMetadata,
)
from topologies.serving.openapi import Route, description_of
from topologies.serving.recorder import Recorder
from topologies.serving.refusals import RequestError, check_row_count
from topologies.serving.sources import Served, Source

_JSON_HEADERS = {"Content-Type": "application/json", "X-Content-Type-Options": "nosniff"}


class Routes:
    def __init__(self, source: Source, recorder: Recorder | None, access: Access) -> None:
        self._source, self._recorder, self._access = source, recorder, access
        self._metrics, self._version = ServerMetrics(source, recorder), version("riparian")
        flags, anything = dict[str, bool], dict[str, Any]
        routes = [
            Route(
                "/predict",
                self._predict,
                "Predict an instance, or each of a list.",
                gives=Prediction | list[Prediction],
                takes=Instance | list[Instance],
            ),
            Route("/metrics", self._scrape, "Metrics for Prometheus.", None),
            Route("/openapi.json", self._describe, "This description.", anything),
            Route("/v2", self._about_server, "The server's name and version.", ServerMetadata),
            Route("/v2/health/live", self._live, "Whether it runs.", flags, is_probe=True),
            Route("/v2/health/ready", self._ready, "Whether it is current.", flags, is_probe=True),
        ]
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            of_inference = InferenceResponse, InferenceRequest
            routes += [
                Route(model, self._about_model, "The model's inputs and outputs.", ModelMetadata),
                Route(f"{model}/ready", self._model_ready, "Whether it is current.", anything),
                Route(f"{model}/infer", self._infer, "Predict a table's rows.", *of_inference),
            ]
        self._routes = routes
        self._probes = {route.path for route in routes if route.is_probe}
        self._description = orjson.dumps(description_of(routes, self._version, access.needs_token))

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._around])
        for route in self._routes:
            app.router.add_route(
                route.method,
                route.path,
                route.handler,
                expect_handler=hold_back_continue,
            )
        return app

    @web.middleware
    async def _around(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started, resource = time.perf_counter(), request.match_info.route.resource
        route, status = resource.canonical if resource else "other", 500
        try:
            try:
                self._access.check(request, route in self._probes)
                response = await handler(request)
            except RequestError as error:
                response = _refusal(error, request)
            except web.HTTPError as error:  # The router has no such path, or no such method.
                reason = f"{error.reason}. /openapi.json lists the routes"
                response = _refusal(RequestError(error.status, "no_route", reason), request)
                response.headers.extend(
                    ("Allow", each) for each in error.headers.getall("Allow", ())
                )
            status = response.status
            return response
        finally:
            self._metrics.note(route, status, time.perf_counter() - started)

    async def _predict(self, request: web.Request) -> web.Response:
        given = json_of(body := await body_of(request))
        if type(given) is not list:
            [event] = await self._answer(Instances([given], 1, len(body), is_list=False), request)
            return _json(event)
        check_row_count(len(given))
        events = await self._answer(Instances(given, len(given), len(body)), request)
        return _json(b"[%b]" % b",".join(events))

    async def _infer(self, request: web.Request) -> web.Response:
        self._named(request)
        body, length = await body_of(request), request.headers.get(JSON_LENGTH_HEADER)
        (asked, binary), served = open_inference.parsed(body, length), self._named(request)
        wanted = open_inference.wanted_outputs(asked, served)
        events = await self._answer(open_inference.instances_of(asked, binary, served), request)
        response = {
            "model_name": self._source.name,
            "model_version": str(served.predictor.model_version),
            "outputs": await open_inference.tensors_of(events, wanted),
        }
        return _json(orjson.dumps(response if asked.id is None else {"id": asked.id} | response))

    async def _answer(self, instances: Instances, request: web.Request) -> list[bytes]:
        events = await answer(self._source, self._recorder, instances, request.headers)
        self._metrics.rows += len(events)
        return events

    async def _live(self, _: web.Request) -> web.Response:
        return _json(b'{"live":true}')

    async def _ready(self, _: web.Request) -> web.Response:
        self._check_ready()
        return _json(b'{"ready":true}')

    async def _model_ready(self, request: web.Request) -> web.Response:
        self._named(request)
        self._check_ready()
        return _json(orjson.dumps({"name": self._source.name, "ready": True}))

    async def _about_server(self, _: web.Request) -> web.Response:
        return _json(ServerMetadata(version=self._version).model_dump_json().encode())

    async def _about_model(self, request: web.Request) -> web.Response:
        metadata = open_inference.metadata_of(self._source.name, self._named(request))
        return _json(metadata.model_dump_json().encode())

    async def _describe(self, _: web.Request) -> web.Response:
        return _json(self._description)

    async def _scrape(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        body = encode(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": content_type})

    def _check_ready(self) -> None:
        if problem := self._source.problem:
            raise RequestError(503, "not_ready", problem)

    def _named(self, request: web.Request) -> Served:
        name, own = request.match_info["name"], self._source.name
        if name != own:
            reason = f"there is no model {quoted(name)} here, only {quoted(own)}"
            raise RequestError(404, "no_model", reason)
        served = self._source.current()
        number = str(served.predictor.model_version)
        if request.match_info.get("version", number) != number:
            raise RequestError(404, "no_model", f"only the model's version {number} is served")
        return served


def _json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, headers=_JSON_HEADERS)


def _refusal(error: RequestError, request: web.Request) -> web.Response:
    response = _json(error.problem.model_dump_json(exclude_none=True).encode(), error.status)
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if not request.content.is_eof():  # What comes next on the connection is no request.
        response.force_close()
    return response
