"""From the instances of one request to their prediction events."""

import time
import uuid
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_json

from streams.base.errors import UnusableRecordError
from streams.base.limits import MAX_BLOCK_BYTES
from streams.events.public import Id, keys_of
from streams.events.rows import RowBlock
from streams.values.flattening import Features
from streams.values.packing import pack_rows
from topologies.runtime.turns import give_way
from topologies.serving.recorder import Recorder
from topologies.serving.refusals import MAX_ANSWERED_VALUES, RequestError
from topologies.serving.sources import Source

# Other requests wait for at most so much of a list.
_ROWS_PER_TURN, _VALUES_PER_TURN = 128, 4_096
_TOO_LARGE = ("too_large", "too_many_features")


class Instances(NamedTuple):
    """Parsed JSON, which has yet to be checked."""

    each: Iterable[Any]
    rows: int
    json_bytes: int  # No one of them is larger.
    is_list: bool = True


async def answer(
    source: Source, recorder: Recorder | None, instances: Instances, headers: Mapping[str, str]
) -> list[bytes]:
    """If any is refused, none is recorded."""
    served, now_ms = source.current(), int(1_000 * time.time())
    width = max(1, len(served.predictor.vocabulary.labels) + served.explain)
    if instances.rows * width > MAX_ANSWERED_VALUES:
        reason = f"with so many classes and effects, send at most {MAX_ANSWERED_VALUES // width:,}"
        raise RequestError(413, "too_large", f"{reason} rows at once")
    rest, size = iter(instances.each), min(_ROWS_PER_TURN, 1 + _VALUES_PER_TURN // width)
    events: list[bytes] = []
    keys: list[bytes] = []
    values: list[bytes] | None = [] if recorder else None
    for first in range(0, instances.rows, size):
        if first:
            await give_way()
        block = _block_of(source, instances._replace(each=islice(rest, size)), first, values)
        events += source.predict(block, first, now_ms)
        keys += keys_of(block.ids) if recorder else ()
    # Only now, so that no row is in its own history.
    if recorder and values:
        await recorder.record(keys, values, now_ms, headers)
    return events


def _block_of(
    source: Source, instances: Instances, first: int, recorded: list[bytes] | None
) -> RowBlock:
    """It adds to `recorded` the values to be produced, if there are to be any."""
    parser = source.current().parser
    ids: list[Id] = []
    rows: list[Features] = []
    carried = []
    for place, instance in enumerate(instances.each, first):
        try:
            if type(instance) is not dict:
                raise UnusableRecordError("JSON, but not an object", "not_object")
            if recorded is not None:
                recorded.append(_value_of(instance))
            id_, features, passed = parser.parsed(instance, instances.json_bytes)
            source.check_columns(features)
        except UnusableRecordError as error:
            status = 413 if error.kind in _TOO_LARGE else 422
            row = place if instances.is_list else None
            raise RequestError(status, error.kind, str(error), row) from None
        if id_ is None:  # The key of its record gives it the same one in the model.
            id_ = place if recorded is None else uuid.uuid4().hex
        ids.append(id_)
        rows.append(features)
        if passed:
            carried.append((passed, None, None))
    block = pack_rows(range(len(rows)), ids, rows, [None] * len(rows))
    return block._replace(carried=carried) if carried else block


def _value_of(instance: dict[str, Any]) -> bytes:
    """A number that is not finite is missing to a model, and no JSON to other consumers."""
    if len(value := to_json(instance, inf_nan_mode="null")) > MAX_BLOCK_BYTES:
        reason = f"an instance to be recorded may have at most {MAX_BLOCK_BYTES:,} bytes"
        raise UnusableRecordError(reason, "too_large")
    return value
