"""The Open Inference Protocol (V2): tensors in, which are a table's columns, and tensors out."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from streams.base.errors import listed, quoted
from topologies.runtime.turns import give_way
from topologies.serving.answering import Instances
from topologies.serving.bodies import json_of
from topologies.serving.refusals import MAX_EXPANDED_BYTES, RequestError, check_row_count
from topologies.serving.sources import Served

# With this header, the JSON is followed by the bytes of tensors. Triton's client does so unasked.
JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

Datatype = Literal[
    "BOOL", "BYTES", "FP16", "FP32", "FP64",
    "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64",
]  # fmt: skip

_TYPES: dict[str, tuple[type, ...]] = {"BYTES": (str,), "BOOL": (bool,)}
_EVENTS_PER_TURN = 256
_BYTES_PER_CELL = 8
_MOST_TENSORS = 2_000


class Tensor(BaseModel):
    name: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = Field(default=None, description="Flat or nested, row by row.")


class WantedOutput(BaseModel):
    name: str


class InferenceRequest(BaseModel):
    id: str | None = None
    inputs: list[Tensor] = Field(
        min_length=1,
        max_length=_MOST_TENSORS,
        description="One for each column, with a value for each row.",
    )
    outputs: list[WantedOutput] | None = Field(
        default=None, max_length=_MOST_TENSORS, description="All if not given."
    )


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Tensor]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "riparian"
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ServerMetadata(BaseModel):
    name: str = "riparian"
    version: str
    extensions: list[str] = []


def metadata_of(name: str, served: Served) -> ModelMetadata:
    predictor = served.predictor
    columns = predictor.given_columns
    # A time is learned as its parts, such as `time.hour` and `time.weekday`.
    known = set(columns)
    times = {each.removesuffix(".hour") for each in columns if each.endswith(".hour")}
    times = {each for each in times if {f"{each}.weekday", f"{each}.year"} <= known}
    sent = (owner if (owner := each.rpartition(".")[0]) in times else each for each in columns)
    numeric = predictor.vocabulary.numeric_columns
    inputs = [
        TensorMetadata(name=each, datatype="FP64" if each in numeric else "BYTES", shape=[-1])
        for each in dict.fromkeys(sent)
    ]
    outputs = [
        TensorMetadata(name=each, datatype=kind, shape=[-1] * (1 + (each == "probabilities")))
        for each, kind in outputs_of(served).items()
    ]
    versions = [str(predictor.model_version)]
    return ModelMetadata(name=name, versions=versions, inputs=inputs, outputs=outputs)


def outputs_of(served: Served) -> dict[str, Datatype]:
    predictor = served.predictor
    own: dict[str, Datatype] = {"prediction": "BYTES", "probabilities": "FP64", "classes": "BYTES"}
    if predictor.is_regression:
        own = {"prediction": "FP64"}
    if predictor.coverage:
        own |= {"lower": "FP64", "upper": "FP64"}
    if predictor.has_alerts:
        own["alert"] = "BOOL"
    return own | {"id": "BYTES", "event": "BYTES"}


def parsed(body: bytes, json_length: str | None) -> tuple[InferenceRequest, memoryview]:
    """With the bytes that follow its JSON."""
    end = len(body)
    if json_length is not None:
        is_number = json_length.isascii() and json_length.isdigit() and len(json_length) < 10
        if not is_number or (end := int(json_length)) > len(body):
            raise _bad(f"{JSON_LENGTH_HEADER} is not a length within the body")
    try:
        return InferenceRequest.model_validate(json_of(body[:end])), memoryview(body)[end:]
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        where = ".".join(map(str, problem["loc"])) or "the request"
        raise _bad(f"{where} is not valid: {problem['msg']}") from None


def wanted_outputs(request: InferenceRequest, served: Served) -> dict[str, Datatype]:
    known = outputs_of(served)
    names = [each.name for each in request.outputs or ()] or list(known)
    if unknown := [name for name in names if name not in known]:
        raise _bad(f"there is no output {quoted(unknown[0])}, only {listed(list(known))}")
    return {name: known[name] for name in names}


def instances_of(request: InferenceRequest, binary: memoryview, served: Served) -> Instances:
    """A tensor of several values for each row is an array, as it would be in JSON."""
    rows = request.inputs[0].shape[0]
    check_row_count(rows)
    columns: dict[str, tuple[list[Any], int]] = {}
    for tensor in request.inputs:
        name, width = quoted(tensor.name), math.prod(tensor.shape[1:])
        if tensor.name in columns:
            raise _bad(f"two inputs are named {name}")
        if tensor.shape[0] != rows:
            raise _bad(f"input {name} has {tensor.shape[0]:,} rows, and the first has {rows:,}")
        if (size := (tensor.parameters or {}).get("binary_data_size")) is None:
            values = _flat(tensor)
        elif type(size) is int and 0 <= size <= len(binary):
            values, binary = _unpacked(tensor, binary[:size]), binary[size:]
        else:
            raise _bad(f"the body does not hold the binary_data_size of input {name}")
        if len(values) != rows * width:
            raise _bad(f"input {name} has {len(values):,} values, which do not fill its shape")
        columns[tensor.name] = values, width
    if binary:
        raise _bad(f"{len(binary):,} bytes at the end belong to no input")
    row_bytes = sum((len(name) + _BYTES_PER_CELL) * width for name, (_, width) in columns.items())
    if rows * row_bytes > MAX_EXPANDED_BYTES:
        reason = f"as instances, the inputs would take over {MAX_EXPANDED_BYTES:,} bytes"
        raise RequestError(413, "too_large", reason)
    id_is_feature = "id" in served.predictor.vocabulary.column_names
    each = _rows_of(columns, rows)
    if not served.parser.is_flat:
        each = (_as_event(row, id_is_feature) for row in each)
    return Instances(each, rows, MAX_EXPANDED_BYTES)


async def tensors_of(lines: list[bytes], wanted: dict[str, Datatype]) -> list[dict[str, Any]]:
    """From prediction events, so that both kinds of answer always agree."""
    events: list[dict[str, Any]] = []
    named: set[str] = set()  # A live model may learn a class while it answers a list.
    for first in range(0, len(lines), _EVENTS_PER_TURN):
        if first:
            await give_way()
        for line in lines[first : first + _EVENTS_PER_TURN]:
            events.append(event := orjson.loads(line))
            named.update(event.get("probabilities", ()))
    classes, tensors = sorted(named), []  # Each shard has met them in an order of its own.
    for name, datatype in wanted.items():
        if len(events) > _EVENTS_PER_TURN:
            await give_way()
        data: list[Any]
        shape = [len(events)]
        if name == "classes":
            data, shape = classes, [len(classes)]
        elif name == "probabilities":
            data = [each[name].get(label, 0.0) for each in events for label in classes]
            shape.append(len(classes))
        elif name == "event":
            data = [line.decode() for line in lines]
        else:
            data = [each.get(name) for each in events]
        if datatype == "BYTES" and name != "event":
            data = list(map(_as_text, data))
        tensors.append({"name": name, "datatype": datatype, "shape": shape, "data": data})
    return tensors


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if type(value) is str else orjson.dumps(value).decode()


def _flat(tensor: Tensor) -> list[Any]:
    if (values := tensor.data) is None:
        raise _bad(f"input {quoted(tensor.name)} has no data")
    if len(tensor.shape) > 1 and set(map(type, values)) == {list}:
        if set(map(len, values)) != {tensor.shape[1]}:
            raise _bad(f"the rows of input {quoted(tensor.name)} do not fit its shape")
        values = list(chain.from_iterable(values))
    if not set(map(type, values)) <= {type(None), *_TYPES.get(tensor.datatype, (int, float))}:
        raise _bad(f"input {quoted(tensor.name)} has a value that is not {tensor.datatype}")
    return values


def _unpacked(tensor: Tensor, content: memoryview) -> list[Any]:
    try:
        if tensor.datatype == "BYTES":
            return list(_texts_in(content))
        dtype = np.dtype(tensor.datatype.lower().replace("fp", "float")).newbyteorder("<")
        values: list[Any] = np.frombuffer(content, dtype).tolist()
    except ValueError:
        kind = "UTF-8 texts" if tensor.datatype == "BYTES" else tensor.datatype
        raise _bad(f"the bytes of input {quoted(tensor.name)} are not {kind}") from None
    return values


def _texts_in(content: memoryview) -> Iterator[str]:
    """Each follows its length, which has four bytes."""
    end = 0
    while end < len(content):
        start = end + 4
        if (end := start + int.from_bytes(content[end:start], "little")) > len(content):
            raise ValueError
        yield str(content[start:end], "utf-8")


def _rows_of(columns: dict[str, tuple[list[Any], int]], rows: int) -> Iterator[dict[str, Any]]:
    for row in range(rows):
        yield {
            name: values[row] if width == 1 else values[row * width : (row + 1) * width]
            for name, (values, width) in columns.items()
        }


def _as_event(row: dict[str, Any], id_is_feature: bool) -> dict[str, Any]:
    event = {"id": row["id"] if id_is_feature else row.pop("id")} if "id" in row else {}
    is_array = len(row) == 1 and type(row.get("features")) is list
    return event | (row if is_array else {"features": row})


def _bad(reason: str) -> RequestError:
    return RequestError(400, "bad_request", reason)
