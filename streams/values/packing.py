"""Rows of plain Python values, packed into a block."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa

from streams.base.arrays import Booleans
from streams.base.limits import MAX_MAGNITUDE
from streams.events.public import Id, Label
from streams.events.rows import LONG_INTEGER, RowBlock
from streams.values.cells import NOT_TEXT, NUMBER, Cells, Tagged, is_word, pack_cells, tag_strings
from streams.values.flattening import Features
from streams.values.labels import label_table
from streams.values.numerals import (
    FIRST_INEXACT,
    IsColumn,
    any_column,
    are_long,
    cells_among,
    have_long,
    numeral_of,
    with_long_integers,
    with_numerals,
)

_FEW_CELLS, _CACHED_CHARACTERS = 256, 100
_IS_NUMBER = re.compile(NUMBER).match


def pack_rows(
    offsets: Sequence[int],
    ids: list[Id],
    rows: Sequence[Features],
    labels: Sequence[Label | None],
    weights: Sequence[float] = (),
    may_be_code: IsColumn = any_column,
) -> RowBlock:
    """Pack rows that have passed the checks."""
    cells = (_pack_few if sum(map(len, rows)) <= _FEW_CELLS else _pack_many)(rows, may_be_code)
    table, row_label = label_table(labels)
    row_weight = None if weights.count(1.0) == len(weights) else np.array(weights, np.float64)
    offset_array = np.array(offsets, np.int64)
    return RowBlock(offset_array, ids, table, row_label, *cells, weights=row_weight)


def _pack_few(rows: Sequence[Features], may_be_code: IsColumn) -> Cells:
    """For a row or two, setting up Arrow's kernels takes ten times as long as this loop."""
    features: dict[tuple[str, str | None], int] = {}
    row_starts, codes, numbers = [0], [], []
    for row in rows:
        for name, value in row.items():
            number, text = value, None
            if type(value) is not float:
                number, text = cell_of(name, value, may_be_code)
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


def cell_of(
    name: str, value: str | float | None, may_be_code: IsColumn
) -> tuple[float, str | None]:
    """Its number and its text. It is missing unless the number is finite."""
    if isinstance(value, float):
        return value + 0.0, None
    number, text, code = _tag_value(value)
    return (0.0, code) if code and may_be_code(name) else (number + 0.0, text)


def _tag_value(value: str | int | None) -> tuple[float, str | None, str | None]:
    """Its number and its text, and the numeral that it is if it may be a code."""
    if isinstance(value, str):
        return (_tag_string if len(value) <= _CACHED_CHARACTERS else _tag_string.__wrapped__)(value)
    if value is None:
        return math.nan, None, None
    if abs(value) < FIRST_INEXACT:
        return float(value), None, None
    return _clipped(value), None, f"{LONG_INTEGER}{value}" if is_long_integer(value) else None


def is_long_integer(value: object) -> bool:
    """Whether a block may hold its digits."""
    return type(value) is int and FIRST_INEXACT <= abs(value) < MAX_MAGNITUDE


def _clipped(number: int) -> float:
    """A whole number may be too large for a float."""
    return float(max(-MAX_MAGNITUDE, min(number, MAX_MAGNITUDE)))


@lru_cache(maxsize=16_384)
def _tag_string(value: str) -> tuple[float, str | None, str | None]:
    # Ids are new in most rows, and Arrow takes half a millisecond over one.
    if value.isascii() and value.isprintable() and value == value.strip():
        if not _IS_NUMBER(value):
            if is_word(value):
                return 0.0, value, None
        elif abs(number := float(value)) < FIRST_INEXACT:
            return number, None, numeral_of(value)
    strings, places = pa.array([value], pa.string()), np.zeros(1, np.int32)
    tagged = with_numerals(tag_strings(strings), strings, places, may_be_code=False)
    if tagged.texts:
        return 0.0, tagged.texts[0], None
    return float(tagged.numbers[0]), None, numeral_of(value)


def _pack_many(rows: Sequence[Features], may_be_code: IsColumn) -> Cells:
    row_starts = np.fromiter(chain([0], map(len, rows)), np.int64, len(rows) + 1).cumsum()
    names: defaultdict[str, int] = defaultdict(count().__next__)
    cell_name = np.fromiter(
        map(names.__getitem__, chain.from_iterable(rows)), np.int32, row_starts[-1]
    )
    values = list(chain.from_iterable(map(dict.values, rows)))
    tagged = tag_values(values, cells_among(list(names), cell_name, may_be_code))
    return pack_cells(list(names), row_starts, cell_name, tagged)


def tag_values(values: list[Any], may_be_code: Booleans | bool | None = None) -> Tagged:
    """With no word on codes, there are no numerals: whatever spells a number is that number."""
    objects = np.fromiter(values, object, len(values))
    is_string = np.frombuffer(bytes(map(str.__instancecheck__, values)), np.bool_)
    strings = objects[is_string]
    objects[is_string] = None
    try:
        numbers = objects.astype(np.float64)  # None becomes NaN
    except OverflowError:
        clipped = [_clipped(value) if type(value) is int else value for value in objects]
        numbers = np.array(clipped, np.float64)
    cells = Tagged(numbers, np.full(len(values), NOT_TEXT, np.int32), [])
    if len(strings):
        distinct = pa.array(strings, pa.string()).dictionary_encode()
        places = distinct.indices.to_numpy()
        tagged = tag_strings(distinct.dictionary).take(places)
        if may_be_code is not None:
            of_strings = may_be_code if isinstance(may_be_code, bool) else may_be_code[is_string]
            tagged = with_numerals(tagged, distinct.dictionary, places, of_strings)
        numbers[is_string], cells.text_codes[is_string] = tagged.numbers, tagged.text_codes
        cells = cells._replace(texts=tagged.texts)
    if may_be_code is not None and may_be_code is not False and have_long(numbers):
        at = np.flatnonzero(are_long(numbers) & may_be_code)
        at = at[np.fromiter(map(is_long_integer, objects[at]), np.bool_)]
        cells = with_long_integers(cells, at, pa.array(map(str, objects[at]), pa.string()))
    return cells
