"""JSON instances: checking them one by one, and packing many into a block.

`streams.events.public.Instance` describes the same format, but is too slow for this path.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from streams.errors import UnusableRecordError
from streams.events.public import Id, Label
from streams.events.rows import RowBlock
from streams.limits import MAX_COLUMNS, MAX_ID_CHARACTERS, MAX_MAGNITUDE, MAX_RECORD_BYTES
from streams.sources.cells import NOT_TEXT, Tagged, pack_cells, tag_strings
from streams.sources.labels import label_table

Features = dict[str, Any]

_SCALARS = frozenset({float, int, bool, str, type(None)})


def parse_object(record: bytes | str) -> dict[str, Any]:
    if len(record) > MAX_RECORD_BYTES:
        raise UnusableRecordError(f"the record is larger than {MAX_RECORD_BYTES:,} bytes")
    try:
        parsed = from_json(record)
    except ValueError as error:
        raise UnusableRecordError(f"not JSON: {error}") from None
    if type(parsed) is not dict:
        raise UnusableRecordError("JSON, but not an object")
    return parsed


def checked_features(features: object) -> Features:
    if type(features) is not dict:
        problem = 'no "features" field' if features is None else '"features" is not an object'
        raise UnusableRecordError(f'{problem}: expected {{"features": {{"name": value, ...}}}}')
    if len(features) > MAX_COLUMNS:
        raise UnusableRecordError(f"more than {MAX_COLUMNS:,} features")
    if not _SCALARS.issuperset(map(type, features.values())):
        name = next(name for name, value in features.items() if type(value) not in _SCALARS)
        raise UnusableRecordError(
            f"feature {name[:100]!r} is nested: send a string, a number, a boolean or null"
        )
    return features


def checked_id(value: object) -> Id:
    if type(value) is str:
        if len(value) > MAX_ID_CHARACTERS:
            raise UnusableRecordError(f"the id is longer than {MAX_ID_CHARACTERS:,} characters")
        return value
    if type(value) is int:
        if not -(2**63) <= value < 2**64:
            raise UnusableRecordError("the id is a number beyond 64 bits; send it as a string")
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise UnusableRecordError("the id is not a string or a finite number")


def pack_rows(
    partition: int,
    offsets: Sequence[int],
    ids: list[Id],
    rows: Sequence[Features],
    labels: Sequence[Label | None],
) -> RowBlock:
    """Pack rows that have passed the checks."""
    row_starts = np.fromiter(chain([0], map(len, rows)), np.int64, len(rows) + 1).cumsum()
    names: defaultdict[str, int] = defaultdict(count().__next__)
    cell_name = np.fromiter(
        map(names.__getitem__, chain.from_iterable(rows)), np.int32, row_starts[-1]
    )
    values = _tag_values(list(chain.from_iterable(map(dict.values, rows))))
    cells = pack_cells(list(names), row_starts, cell_name, values)
    table, row_label = label_table(labels)
    return RowBlock(partition, np.array(offsets, np.int64), ids, table, row_label, *cells)


def _tag_values(values: list[Any]) -> Tagged:
    objects = np.fromiter(values, object, len(values))
    is_string = np.frombuffer(bytes(map(str.__instancecheck__, values)), np.bool_)
    strings = objects[is_string]
    objects[is_string] = None
    try:
        numbers = objects.astype(np.float64)  # None becomes NaN
    except OverflowError:
        clipped = (
            max(-MAX_MAGNITUDE, min(value, MAX_MAGNITUDE)) if type(value) is int else value
            for value in objects
        )
        numbers = np.array(list(clipped), np.float64)
    text_codes = np.full(len(values), NOT_TEXT, np.int32)
    if len(strings) == 0:
        return Tagged(numbers, text_codes, [])
    distinct = pa.array(strings, pa.string()).dictionary_encode()
    tagged = tag_strings(distinct.dictionary).take(distinct.indices.to_numpy())
    numbers[is_string], text_codes[is_string] = tagged.numbers, tagged.text_codes
    return Tagged(numbers, text_codes, tagged.texts)
