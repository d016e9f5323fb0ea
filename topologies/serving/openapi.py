"""The server's description in OpenAPI 3.1, made from its own list of routes."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiohttp.typedefs import Handler
from pydantic import TypeAdapter

from topologies.serving.refusals import MAX_BODY_BYTES, MAX_ROWS, Problem

_JSON = "application/json"
_ABOUT = (
    "Predictions from one model. A model of flat records takes those in place of instance events. "
    f"A body may have {MAX_BODY_BYTES:,} bytes, also once decompressed, and {MAX_ROWS:,} rows."
)


class Route(NamedTuple):
    path: str
    handler: Handler
    summary: str
    gives: Any  # the type of its JSON, or None for text
    takes: Any = None  # With none, it is a GET.
    is_probe: bool = False

    @property
    def method(self) -> str:
        return "POST" if self.takes else "GET"


def description_of(routes: Iterable[Route], version: str, needs_token: bool) -> dict[str, Any]:
    routes = list(routes)
    types = {Problem, *(each for route in routes for each in (route.gives, route.takes) if each)}
    schemas, shared = TypeAdapter.json_schemas(
        [(each, "validation", TypeAdapter(each)) for each in types],
        ref_template="#/components/schemas/{model}",
    )

    def content(kind: Any) -> dict[str, Any]:
        if kind is None:
            return {"content": {"text/plain": {"schema": {"type": "string"}}}}
        return {"content": {_JSON: {"schema": schemas[kind, "validation"]}}}

    paths = {}
    for route in routes:
        operation: dict[str, Any] = {
            "summary": route.summary,
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in re.findall(r"{(\w+)}", route.path)
            ],
            "responses": {
                "200": {"description": "Done."} | content(route.gives),
                "default": {"description": "Refused, or not ready."} | content(Problem),
            },
            "security": [{"token": []}] if needs_token and not route.is_probe else [],
        }
        if route.takes:
            operation["requestBody"] = {"required": True} | content(route.takes)
        paths[route.path] = {route.method.lower(): operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Riparian", "version": version, "description": _ABOUT},
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
