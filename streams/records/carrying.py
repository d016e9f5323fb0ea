"""What ingest takes from an instance's record for its prediction: fields, headers and the key."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import orjson
from pydantic_core import to_json

from streams.base.errors import UnusableRecordError, Warnings
from streams.base.limits import MAX_KEPT_KEY_BYTES, MAX_PASSED_BYTES, MAX_TRACE_BYTES
from streams.events.rows import INSTANCE, NOTHING_CARRIED, NULL_KEY, RowBlock
from streams.records.envelopes import payload_of, unwrapped
from streams.records.settings import FieldSettings
from streams.records.wire_format import Message

_TRACE_HEADERS = (
    "traceparent|tracestate|baggage",  # W3C, and so OpenTelemetry
    "b3|x-b3-.+",  # Zipkin
    "uber-trace-id|uberctx-.+|jaeger-(baggage|debug-id)",
    "ot-(tracer|baggage)-.+|grpc-trace-bin",  # OpenTracing and OpenCensus
    "x-amzn-trace-id|x-cloud-trace-context|x-datadog-.+|x_instana_.+",
    "elastic-?apm-?traceparent|newrelic|sentry-trace|sw8(-.+)?",
)
_is_trace = lru_cache(1_024)(re.compile("|".join(_TRACE_HEADERS), re.IGNORECASE).fullmatch)

_Headers = list[tuple[str, str | None]]


class Carrier:
    """It is all settled here, so that a replay writes the same records under any settings."""

    def __init__(self, fields: FieldSettings, warnings: Warnings) -> None:
        self.names, self._keeps_keys = fields.pass_through, fields.output_key == "input"
        self.is_asked = bool(self.names) or self._keeps_keys  # for more than the headers
        self._is_flat, self._own_fields = fields.is_flat, (fields.id_field, fields.target)
        self._warnings = warnings
        names = (orjson.dumps(name).replace(b"%", b"%%") for name in self.names)
        self._template = b"{%b}" % b",".join(name + b":%b" for name in names)

    def passed_in(self, event: dict[str, Any]) -> bytes:
        """The fields of `pass_through` as a JSON object. Call it before `event` is taken apart."""
        values = [next(each, None) for each in self.matches_in(event)]
        try:
            return self._template % tuple(map(orjson.dumps, values))
        except orjson.JSONEncodeError:  # An integer is beyond 64 bits.
            return self._template % tuple(to_json(each, inf_nan_mode="null") for each in values)

    def passed_of(self, columns: list[list[Any]]) -> list[bytes]:
        """The same for many rows, from the values of each name."""
        rows = zip(*(map(orjson.dumps, column) for column in columns), strict=True)
        return list(map(self._template.__mod__, rows))

    def matches_in(self, event: dict[str, Any]) -> list[Iterator[Any]]:
        """For each name, the values that it could mean. The first counts."""
        row = outer = event
        if self._is_flat or "features" not in event:
            outer = payload_of(event)
            row = unwrapped(dict(outer), self._own_fields)[1] if type(outer) is dict else {}
        scopes = [row, None if self._is_flat else row.get("features")]
        if type(outer) is dict and outer.keys() != row.keys():  # such as Debezium's `source.lsn`
            scopes.append(outer)
        return [_values_at(scopes, name) for name in self.names]

    def check(self, passed: Sequence[bytes], records: Iterable[Message]) -> None:
        """Of instances."""
        if passed and max(map(len, passed)) > MAX_PASSED_BYTES:
            raise UnusableRecordError(
                f"the fields that the setting pass_through names take over {MAX_PASSED_BYTES:,} "
                "bytes as JSON",
                "too_large",
            )
        if self._keeps_keys and any(len(each.key or b"") > MAX_KEPT_KEY_BYTES for each in records):
            raise UnusableRecordError(
                f"the key is longer than {MAX_KEPT_KEY_BYTES:,} bytes, which is the most that the "
                "setting output_key can keep",
                "too_large",
            )

    def too_large(self, passed: Sequence[bytes], records: Sequence[Message]) -> list[int]:
        """The places of those that `check` would refuse."""
        places = [at for at, each in enumerate(passed) if len(each) > MAX_PASSED_BYTES]
        if self._keeps_keys:
            places += [
                at for at, it in enumerate(records) if len(it.key or b"") > MAX_KEPT_KEY_BYTES
            ]
        return places

    def added_to(
        self, block: RowBlock, records: Sequence[Message], passed: Sequence[bytes]
    ) -> RowBlock:
        """`records` are of all its rows, and `passed` of its instances, if any field is named."""
        if not (self.is_asked or any(map(attrgetter("headers"), records))):
            return block
        assert block.arrivals is not None
        rows = np.flatnonzero(block.arrivals["kind"] == INSTANCE).tolist()
        if len(rows) < block.rows:
            records = list(map(records.__getitem__, rows))
        traces = [self._trace_in(each.headers) if each.headers else None for each in records]
        if not (rows and (self.is_asked or any(traces))):
            return block
        keys: Any = repeat(None)
        if self._keeps_keys:
            keys = (NULL_KEY if it.key is None else it.key.decode("latin-1") for it in records)
        texts = map(bytes.decode, passed) if passed else repeat(None)
        carried: list[Any] = list(zip(texts, traces, keys, strict=False))
        if len(rows) < block.rows:
            by_row = dict(zip(rows, carried, strict=True))
            carried = list(map(by_row.get, range(block.rows), repeat(NOTHING_CARRIED)))
        return block._replace(carried=carried)

    def _trace_in(self, headers: Sequence[tuple[str, bytes | None]]) -> _Headers | None:
        """Nobody asked for these, so too many of them must not cost a row its prediction."""
        kept: _Headers = []
        room = MAX_TRACE_BYTES
        for name, value in headers:
            if _is_trace(name):
                kept.append((name, None if value is None else value.decode("latin-1")))
                room -= len(name) + len(value or b"")
        if room < 0:
            self._warnings.add(
                f"A record's trace headers take over {MAX_TRACE_BYTES:,} bytes, so its prediction "
                "lacks the longest."
            )
            kept.sort(key=_size_of)
            while room < 0:
                room += _size_of(kept.pop())
        return kept or None


def _size_of(header: tuple[str, str | None]) -> int:
    return len(header[0]) + len(header[1] or "")


def _values_at(scopes: Sequence[Any], name: str) -> Iterator[Any]:
    """Those that are not null, under this name or at this dotted path in objects and arrays."""
    for scope in scopes:
        if (value := _item_of(scope, name)) is not None:
            yield value
        dot = 0
        while (dot := name.find(".", dot) + 1) > 0:
            if inner := _item_of(scope, name[: dot - 1]):
                yield from _values_at([inner], name[dot:])


def _item_of(scope: Any, name: str) -> Any:
    if type(scope) is dict:
        return scope.get(name)
    is_place = type(scope) is list and name.isascii() and name.isdigit() and int(name) < len(scope)
    return scope[int(name)] if is_place else None
