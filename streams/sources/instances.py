"""JSON instances: checking them one by one, and packing many into a block.

`streams.events.public.Instance` describes the same format, but is too slow for this path.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from streams.errors import UnusableRecordError
from streams.events.public import Id, Label
from streams.events.rows import RowBlock
from streams.limits import (
    MAX_FEATURES,
    MAX_ID_CHARACTERS,
    MAX_MAGNITUDE,
    MAX_RECORD_BYTES,
    MAX_WEIGHT,
)
from streams.sources.cells import NOT_TEXT, Cells, Tagged, pack_cells, tag_strings
from streams.sources.flattening import SCALARS, IsIgnored, flattened, too_deep
from streams.sources.flattening import Features as Features
from streams.sources.labels import label_table, number_of

_FEW_CELLS, _CACHED_CHARACTERS = 256, 100


def too_large_a_record() -> UnusableRecordError:
    return UnusableRecordError(f"the record is larger than {MAX_RECORD_BYTES:,} bytes", "too_large")


def parse_object(record: bytes | str) -> dict[str, Any]:
    if len(record) > MAX_RECORD_BYTES:
        raise too_large_a_record()
    try:
        parsed = from_json(record)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep() from None
        raise UnusableRecordError(f"not JSON: {error}", "not_json") from None
    if type(parsed) is not dict:
        raise UnusableRecordError("JSON, but not an object", "not_object")
    return parsed


def checked_features(
    features: object, is_ignored: IsIgnored | None = None, keeps_nulls: bool = False
) -> Features:
    """Flat ones. They are the same object if nothing had to change."""
    if type(features) is dict and SCALARS.issuperset(map(type, features.values())):
        if is_ignored:
            features = {name: value for name, value in features.items() if not is_ignored(name)}
        if len(features) <= MAX_FEATURES:
            return features
    if type(features) is dict or type(features) is list:
        return flattened(features, is_ignored, keeps_nulls)
    if features is None:
        raise UnusableRecordError(
            'no "features" field. For flat events, name their fields with the settings target and '
            "id_field (RIPARIAN_TARGET, RIPARIAN_ID_FIELD)"
        )
    raise UnusableRecordError('"features" is not an object or an array')


def checked_id(value: object) -> Id:
    if type(value) is str:
        if len(value) > MAX_ID_CHARACTERS:
            raise UnusableRecordError(
                f"the id is longer than {MAX_ID_CHARACTERS:,} characters", "bad_id"
            )
        return value
    if type(value) is int:
        if not -(2**63) <= value < 2**64:
            raise UnusableRecordError(
                "the id is a number beyond 64 bits; send it as a string", "bad_id"
            )
        return value
    if type(value) is float and math.isfinite(value):
        return value
    raise UnusableRecordError("the id is not a string or a finite number", "bad_id")


def checked_weight(value: object) -> float:
    if value is None:
        return 1.0
    number = number_of(value) if isinstance(value, str) else value
    if not (isinstance(number, int | float) and 0 <= number <= MAX_WEIGHT):
        raise UnusableRecordError(
            f"the weight is not a number from 0 to {MAX_WEIGHT:g}", "bad_weight"
        )
    return float(number)


def pack_rows(
    offsets: Sequence[int],
    ids: list[Id],
    rows: Sequence[Features],
    labels: Sequence[Label | None],
    weights: Sequence[float] = (),
) -> RowBlock:
    """Pack rows that have passed the checks."""
    cells = _pack_few(rows) if sum(map(len, rows)) <= _FEW_CELLS else _pack_many(rows)
    table, row_label = label_table(labels)
    row_weight = None if weights.count(1.0) == len(weights) else np.array(weights, np.float64)
    offset_array = np.array(offsets, np.int64)
    return RowBlock(offset_array, ids, table, row_label, *cells, weights=row_weight)


def _pack_few(rows: Sequence[Features]) -> Cells:
    """For a row or two, setting up Arrow's kernels takes ten times as long as this loop."""
    features: dict[tuple[str, str | None], int] = {}
    row_starts, codes, numbers = [0], [], []
    for row in rows:
        for name, value in row.items():
            number, text = (value, None) if type(value) is float else _tag_value(value)
            if math.isfinite(number):
                codes.append(features.setdefault((name, text), len(features)))
                numbers.append(number)
        row_starts.append(len(codes))
    return Cells(
        [name for name, _ in features],
        [text for _, text in features],
        np.array(row_starts, np.int64),
        np.array(codes, np.int32),
        np.array(numbers, np.float64),
    )


def _tag_value(value: str | int | None) -> tuple[float, str | None]:
    if isinstance(value, str):
        return (_tag_string if len(value) <= _CACHED_CHARACTERS else _tag_string.__wrapped__)(value)
    return math.nan if value is None else float(
        max(-MAX_MAGNITUDE, min(value, MAX_MAGNITUDE))
    ), None


@lru_cache(maxsize=16_384)
def _tag_string(value: str) -> tuple[float, str | None]:
    tagged = tag_values([value])
    return float(tagged.numbers[0]), tagged.texts[0] if tagged.texts else None


def _pack_many(rows: Sequence[Features]) -> Cells:
    row_starts = np.fromiter(chain([0], map(len, rows)), np.int64, len(rows) + 1).cumsum()
    names: defaultdict[str, int] = defaultdict(count().__next__)
    cell_name = np.fromiter(
        map(names.__getitem__, chain.from_iterable(rows)), np.int32, row_starts[-1]
    )
    values = tag_values(list(chain.from_iterable(map(dict.values, rows))))
    return pack_cells(list(names), row_starts, cell_name, values)


def tag_values(values: list[Any]) -> Tagged:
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
