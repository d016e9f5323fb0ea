"""Rows of plain Python values, packed into a block."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa

from streams.events.public import Id, Label
from streams.events.rows import RowBlock
from streams.limits import MAX_MAGNITUDE
from streams.sources.cells import NOT_TEXT, Cells, Tagged, pack_cells, tag_strings
from streams.sources.flattening import Features
from streams.sources.labels import label_table

_FEW_CELLS, _CACHED_CHARACTERS = 256, 100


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
                numbers.append(number + 0.0)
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
    return (math.nan if value is None else _clipped(value)), None


def _clipped(number: int) -> float:
    """A whole number may be too large for a float."""
    return float(max(-MAX_MAGNITUDE, min(number, MAX_MAGNITUDE)))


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
        clipped = [_clipped(value) if type(value) is int else value for value in objects]
        numbers = np.array(clipped, np.float64)
    text_codes = np.full(len(values), NOT_TEXT, np.int32)
    if len(strings) == 0:
        return Tagged(numbers, text_codes, [])
    distinct = pa.array(strings, pa.string()).dictionary_encode()
    tagged = tag_strings(distinct.dictionary).take(distinct.indices.to_numpy())
    numbers[is_string], text_codes[is_string] = tagged.numbers, tagged.text_codes
    return Tagged(numbers, text_codes, tagged.texts)
