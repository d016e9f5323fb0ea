"""Reading many JSON records of one shape at once, with Arrow's parser.

The rules stay those of `RecordReader`: it reads one record that has a number in every field, and
where each number ends up says what that field is. Any batch that might read otherwise is declined.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json

from streams.base.errors import UnusableRecordError
from streams.base.limits import MAX_ID_CHARACTERS
from streams.events.public import Label
from streams.events.rows import INSTANCE, LABEL, NO_LABEL, RowBlock
from streams.records.carrying import Carrier
from streams.records.envelopes import may_be_envelope
from streams.records.instances import checked_weight, parse_object
from streams.records.reader import SURE_TO_FIT_BYTES, RecordReader
from streams.values.cells import (
    NOT_TEXT,
    Cells,
    Tagged,
    distinct_of,
    mask_of,
    pack_cells,
    table_places,
)
from streams.values.labels import checked_label, label_table
from streams.values.numerals import (
    FIRST_INEXACT,
    are_long,
    have_long,
    tag_cells,
    with_long_integers,
)
from streams.values.wrapped_values import may_hold_wrapped

# With fewer, setting Arrow up takes longer than reading them one by one.
FEWEST_RECORDS = 24
_MOST_FIELDS, _MOST_BACKOFF_BATCHES = 5_000, 256
_FIRST_NUMBER = 2  # A weight of 1 is that of a record with none.
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_TYPES |= {np.int64: pa.int64(), np.uint64: pa.uint64()}  # of features that a float would round
_NUMBER_TYPES = (int, np.int64, np.uint64, float)  # A field that has had several is the last.
_LONG_INTEGER = re.compile(rb":\s*-?[0-9]{16,}\s*[,}]")

# By name, a field's type, None if it has only been null, or the fields of an object.
_Fields = dict[str, Any]


class _Shape(NamedTuple):
    """Fields are known by their place among all that hold no object."""

    options: pyarrow.json.ParseOptions
    fields: int
    longest_record: int
    id: int | None
    label: int | None
    weight: int | None
    replaces: int | None
    names: list[str]  # of the features: first those that hold no texts
    numbers: list[int]
    texts: list[int]
    passed: list[int | None] | None  # for each name of `pass_through`, unless one is no such field


class _UnfitError(Exception):
    pass


class ShapeReader:
    """It learns the shape from a batch that it declines, and seldom if that does not help."""

    def __init__(
        self, reader: RecordReader, is_label: bool, carrier: Carrier | None = None
    ) -> None:
        self._reader, self._is_label = reader, is_label
        self._carrier = carrier if carrier and carrier.names else None
        self.passed: list[bytes] = []  # by row of the last block, if the carrier names any fields
        self._shape: _Shape | None = None
        self._failures = self._backoff_batches = 0

    @property
    def width(self) -> int:
        """How many features a row of the last block can have."""
        return len(self._shape.names) if self._shape else 0

    def block_of(self, records: Sequence[bytes | None]) -> RowBlock | None:
        """Its offsets count from 0, and it has no ids if the records have no such field."""
        if None in records:
            return None
        if self._backoff_batches:
            self._backoff_batches -= 1
            return None
        values: Any = records
        try:
            self._shape = self._shape or self._shape_of(values)
            block = self._read(self._shape, values)
        except (_UnfitError, UnusableRecordError, pa.ArrowException):
            self._backoff_batches = min(2**self._failures - 1, _MOST_BACKOFF_BATCHES)
            self._shape, self._failures = None, min(self._failures + 1, _MOST_BACKOFF_BATCHES)
            return None
        self._failures = 0
        return block

    def _shape_of(self, records: list[bytes]) -> _Shape:
        fields: _Fields = {}
        seen = count()
        for record in records:
            _add_fields(fields, parse_object(record), seen)
        names = list(_dotted_names(fields))
        _require(len(set(names)) == len(names))
        _require(not may_be_envelope(fields) and not may_hold_wrapped(fields))
        numbered = _numbered(fields, count(_FIRST_NUMBER))
        passed = _passed_places(self._carrier, numbered) if self._carrier else None
        replaces = None
        if self._is_label and "replaces" in fields:  # The reader takes no number for it.
            _require(fields["replaces"] in (bool, None))
            replaces, numbered["replaces"] = _place_of(numbered["replaces"]), False
        kind, id_, features, label, weight = self._reader.row_of(numbered, 0, self._is_label)
        _require(replaces is None or "replaces" in numbered)  # or it is the id or the target
        _require(kind == (LABEL if self._is_label else INSTANCE))
        roles = list(map(_place_of, (id_, label, weight)))
        types = list(_types_in(fields))
        # 1 and 1.0 would become one, and an id or a class keeps its spelling.
        exact = roles[: 1 if self._reader.is_regression else 2]
        _require(all(types[at] is not float for at in exact if at is not None))
        exact += passed or []
        _require(roles[0] is None or types[roles[0]] is not bool)
        types = [
            float if each is int and at not in exact else each for at, each in enumerate(types)
        ]
        places = {name: number - _FIRST_NUMBER for name, number in features.items()}
        numbers = {name: at for name, at in places.items() if types[at] is not str}
        texts = {name: at for name, at in places.items() if types[at] is str}
        schema = pa.schema(_arrow_fields(fields, iter(types)))
        return _Shape(
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
            len(types),
            SURE_TO_FIT_BYTES - len(orjson.dumps(names)),
            roles[0],
            roles[1],
            roles[2],
            replaces,
            [*numbers, *texts],
            list(numbers.values()),
            list(texts.values()),
            passed,
        )

    def _read(self, shape: _Shape, records: list[bytes]) -> RowBlock:
        columns, rows = _columns_of(shape, records), len(records)
        labels: list[Label] = []
        ids, row_label, weights = [], np.full(rows, NO_LABEL, np.int32), None
        if shape.id is not None:
            _require(columns[shape.id].null_count == 0)
            ids = columns[shape.id].to_pylist()
            _require(type(ids[0]) is int or max(map(len, ids)) <= MAX_ID_CHARACTERS)
        if shape.label is not None:
            distinct, places = distinct_of(columns[shape.label])
            labels, codes = label_table(
                [checked_label(each, self._reader.is_regression) for each in distinct.to_pylist()]
            )
            row_label = codes[places]
        _require(not (self._is_label and NO_LABEL in row_label))
        if shape.weight is not None:
            distinct, places = distinct_of(columns[shape.weight])
            if set(checked := list(map(checked_weight, distinct.to_pylist()))) != {1.0}:
                weights = np.array(checked)[places]
        if self._carrier:
            self.passed = _passed_of(self._carrier, shape.passed, columns, records)
        cells = _cells_of(shape, columns, records)
        block = RowBlock(np.arange(rows), ids, labels, row_label, *cells, weights=weights)
        if shape.replaces is not None:
            replaces = mask_of(columns[shape.replaces].cast(pa.bool_()))
            block = block._replace(replaces=replaces if replaces.any() else None)
        return block


def _require(condition: bool) -> None:
    if not condition:
        raise _UnfitError


def _place_of(number: Any) -> int | None:
    return None if number in (None, 1) else int(number) - _FIRST_NUMBER


def _passed_places(carrier: Carrier, numbered: dict[str, Any]) -> list[int | None] | None:
    matches = [list(each) or [None] for each in carrier.matches_in(numbered)]
    if any(others or type(first) is dict for first, *others in matches):
        return None
    return [_place_of(number) for [number] in matches]


def _passed_of(
    carrier: Carrier, places: list[int | None] | None, columns: list[pa.Array], records: list[bytes]
) -> list[bytes]:
    if places is None:
        return [carrier.passed_in(parse_object(record)) for record in records]
    own = [pa.nulls(len(records)) if at is None else columns[at] for at in places]
    passed = carrier.passed_of([column.to_pylist() for column in own])
    for column in own:
        if type(column) is pa.DoubleArray:  # Only the record tells 1 from 1.0.
            numbers = column.to_numpy(False)
            for row in np.flatnonzero(numbers == np.floor(numbers)).tolist():
                passed[row] = carrier.passed_in(parse_object(records[row]))
    return passed


def _add_fields(fields: _Fields, record: dict[str, Any], seen: Iterator[int]) -> None:
    for name, value in record.items():
        if name not in fields:
            _require(next(seen) < _MOST_FIELDS)
        known, kind = fields.setdefault(name, None), type(value)
        if kind is int and abs(value) >= FIRST_INEXACT:
            kind = np.int64 if value < 2**63 else np.uint64
        if kind is dict:
            fields[name] = {} if known is None else known
            _require(type(fields[name]) is dict)
            _add_fields(fields[name], value, seen)
        elif value is not None and known is not kind:
            is_number = known in _NUMBER_TYPES and kind in _NUMBER_TYPES
            _require(kind in _TYPES and (known is None or is_number))
            fields[name] = max(known, kind, key=_NUMBER_TYPES.index) if is_number else kind


def _dotted_names(fields: _Fields) -> Iterator[str]:
    """Those of objects too."""
    for name, inner in fields.items():
        yield name
        if type(inner) is dict:
            yield from (f"{name}.{each}" for each in _dotted_names(inner))


def _types_in(fields: _Fields) -> Iterator[type | None]:
    for inner in fields.values():
        yield from _types_in(inner) if type(inner) is dict else [inner]


def _numbered(fields: _Fields, numbers: Iterator[int]) -> dict[str, Any]:
    return {
        name: _numbered(inner, numbers) if type(inner) is dict else next(numbers)
        for name, inner in fields.items()
    }


def _arrow_fields(fields: _Fields, types: Iterator[Any]) -> list[tuple[str, pa.DataType]]:
    return [
        (name, pa.struct(_arrow_fields(inner, types)))
        if type(inner) is dict
        else (name, _TYPES.get(next(types), pa.null()))
        for name, inner in fields.items()
    ]


def _columns_of(shape: _Shape, records: list[bytes]) -> list[pa.Array]:
    lengths = np.fromiter(map(len, records), np.int64, len(records))
    _require(lengths.min() > 0 and lengths.max() <= shape.longest_record)
    _require(len(records) * shape.fields <= lengths.sum())  # or most cells would be null
    text, ends = b"\n".join(records), (lengths + 1).cumsum() - 1
    # Then no object spans two records, so if there are as many of each, they are the same.
    letters = np.frombuffer(text, np.uint8)
    _require((letters[ends - lengths] == ord("{")).all() and (letters[ends - 1] == ord("}")).all())
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(text), whole, shape.options)
    _require(table.num_rows == len(records))
    return _leaves([column.combine_chunks() for column in table.columns])


def _leaves(columns: list[pa.Array]) -> list[pa.Array]:
    leaves = []
    for column in columns:
        if isinstance(column, pa.StructArray):
            _require(column.null_count == 0)
            leaves += _leaves(column.flatten())
        else:
            leaves.append(column)
    return leaves


def _cells_of(shape: _Shape, columns: list[pa.Array], records: list[bytes]) -> Cells:
    rows, width, first_text = len(records), len(shape.names), len(shape.numbers)
    numbers, codes = np.empty((rows, width)), np.full((rows, width), NOT_TEXT, np.int32)
    texts: list[str] = []
    if shape.numbers:
        given = map(columns.__getitem__, shape.numbers)
        floats = [
            each if type(each) is pa.DoubleArray else each.cast("f8", safe=False) for each in given
        ]
        numbers[:, :first_text] = pa.concat_arrays(floats).to_numpy(False).reshape(-1, rows).T
    if shape.texts:
        strings = pa.concat_arrays([columns[at] for at in shape.texts])
        tagged = tag_cells(*distinct_of(strings.fill_null("")), may_be_code=True)
        numbers[:, first_text:] = tagged.numbers.reshape(-1, rows).T
        codes[:, first_text:], texts = tagged.text_codes.reshape(-1, rows).T, tagged.texts
    cells = Tagged(numbers.ravel(), codes.ravel(), texts)
    if have_long(numbers):
        cells = _with_digits(cells, [columns[at] for at in shape.numbers], records)
    return pack_cells(shape.names, *table_places(rows, width), cells)


def _with_digits(cells: Tagged, columns: list[pa.Array], records: list[bytes]) -> Tagged:
    """The columns of numbers are the table's first."""
    is_long = are_long(cells.numbers).reshape(len(records), -1)
    for place in np.flatnonzero(is_long.any(axis=0)).tolist():
        rows, column = np.flatnonzero(is_long[:, place]), columns[place]
        if type(column) is pa.DoubleArray:  # The parser has rounded any that were integers.
            _require(not _LONG_INTEGER.search(b"".join(map(records.__getitem__, rows.tolist()))))
        else:
            digits = column.take(rows).cast(pa.string())
            cells = with_long_integers(cells, rows * is_long.shape[1] + place, digits)
    return cells
