"""From dictionaries straight to arrays of cells, for plain rows.

In a plain row, every value is missing, or else is one cell of a feature that the model knows. So it
has no time, no free text and no number that may be an account.
"""

import math
import struct
from typing import Any, NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int32s, Records
from streams.events.rows import NO_LABEL, RowBlock
from streams.events.translation import UNKNOWN
from streams.kernels.compiled import checked_once, kernel
from streams.model.aggregator import Aggregator
from streams.model.implicit_zeros import GAP, ZERO, ImplicitZeros, form_of
from streams.model.late_labels import code_of, fingerprint_of_cell
from streams.model.single_row import LEAST_ACCOUNT, plain_key
from streams.trees.stacked.inputs import Cells
from streams.values.flattening import Features
from streams.values.numerals import FIRST_INEXACT, columns_named
from streams.values.packing import cell_of, pack_rows
from streams.values.words import are_prose

# What `take` makes of a row. A usual one would also come out of `ImplicitZeros` as it is.
NOT_PLAIN, PLAIN, USUAL = range(3)
MOST_ROWS = 4_096

_MOST_VALUES, _MOST_SHAPES, _LONGEST_TEXT = 1 << 15, 256, 256
_NUMBERS = frozenset({float, int, bool})
_DECLINED = NOT_PLAIN, 0
# A value that is looked up, or else any number of a column.
_VALUE = np.dtype(
    [(name, "i8") for name in ("feature", "code", "form", "is_category")] + [("number", "f8")]
)
_write_value = struct.Struct("4qd").pack_into
_LOOKED_UP, _OF_UNKNOWN_COLUMN = -1, 0


class _Shape(NamedTuple):
    """Of the rows that have the same names, in the same order and with values of the same types."""

    write: Any  # the values, as floats. Those that are looked up give their place among all values.
    columns: Int32s  # for each: the place of its numbers or _LOOKED_UP, and its usual forms
    looked_up: list[tuple[int, str, dict[Any, int]]]
    has_usual_names: bool


class PlainRows:
    """The caller says at which row of `cells` each goes, and keeps it by going on to the next."""

    def __init__(self, aggregator: Aggregator, zeros: ImplicitZeros, most_cells: int) -> None:
        settings, self._vocabulary, self._zeros = aggregator.settings, aggregator.vocabulary, zeros
        self._is_code = columns_named(settings.codes)
        self._is_epoch = columns_named(settings.timestamps)
        starts = np.zeros(MOST_ROWS + 1, np.int64)
        self.cells = Cells(starts, np.empty(most_cells, np.int32), np.empty(most_cells))
        self.id_of_feature = np.empty(_MOST_VALUES, np.int32)
        self._values, self._given = np.empty(_MOST_VALUES, _VALUE), np.empty(_MOST_VALUES)
        self._value_bytes, self._given_bytes = self._values.view(np.uint8).data, self._given.data
        self._add_cells = checked_once(_add_cells)
        self._shapes: dict[tuple[Any, ...], _Shape] = {}
        self._value_count = self._columns = 0
        self._forget()

    def reset(self) -> None:
        """After the model has had a block. No row of `cells` is needed any more."""
        # An eviction gives the vocabulary a new table of ids.
        if self._ids is not self._vocabulary.ids or 2 * self._value_count > _MOST_VALUES:
            self._forget()
        elif self._columns != len(self._vocabulary.column_names):
            self._columns, self._shapes = len(self._vocabulary.column_names), {}

    def take(self, row: Features, at: int, is_checked: bool) -> tuple[int, int]:
        """Returns what it is, and its fingerprint.

        Unless the row has passed the checks, all of its names and texts must have been here before.
        """
        values = [*row.values()]
        if (shape := self._shapes.get(key := (*row, *map(type, values)))) is None:
            if not is_checked or len(row) > _MOST_VALUES // 4:
                return _DECLINED
            if len(self._shapes) == _MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = self._shape_of(row)
        write, columns, looked_up, has_usual_names = shape
        for column, name, places in looked_up:
            if (place := places.get(value := values[column])) is None:
                if not is_checked or (place := self._add_value(name, value)) is None:
                    return _DECLINED
                places[value] = place
            values[column] = place
        try:
            write(self._given_bytes, 0, *values)
        except (struct.error, OverflowError):  # A whole number may be too large for a float.
            return _DECLINED
        return self._add_cells(self._given, columns, has_usual_names, self._values, self.cells, at)

    def forget_shape(self, row: Features) -> None:
        """Once `ImplicitZeros` has learned from it, more of its forms may be usual."""
        self._shapes.pop((*row, *map(type, row.values())), None)

    def block_of(self, rows: int) -> RowBlock:
        """The first so many, as the encoder would give them."""
        offsets, labels = np.arange(rows + 1), np.full(rows + 1, NO_LABEL, np.int32)
        # Cutting off a spare row leaves only the features that are used.
        return RowBlock(offsets, [0] * rows, [], labels, self._names, self._texts, *self.cells).cut(
            0, rows
        )

    def _forget(self) -> None:
        self._ids, self._columns = self._vocabulary.ids, len(self._vocabulary.column_names)
        self._names: list[str] = []  # these two by feature
        self._texts: list[str | None] = []
        self._features: dict[tuple[str, str | None], int] = {}
        self._places_of_numbers: dict[str, int] = {}  # these two by name
        self._places_of_values: dict[str, dict[Any, int]] = {}
        self._shapes, self._value_count = {}, 0
        self._new_value(UNKNOWN, 0, 0, False, 0.0)

    def _shape_of(self, row: Features) -> _Shape:
        columns, looked_up = [], []
        for at, (name, value) in enumerate(row.items()):
            if type(value) in _NUMBERS and not (self._is_code(name) or self._is_epoch(name)):
                place = self._places_of_numbers.get(name) or self._add_numbers(name)
            else:
                looked_up.append((at, name, self._places_of_values.setdefault(name, {})))
                place = _LOOKED_UP
            columns.append((place, self._zeros.usual_forms(name)))
        table, write = np.array(columns, np.int32).reshape(-1, 2), struct.Struct(f"{len(row)}d")
        return _Shape(write.pack_into, table, looked_up, self._zeros.has_usual_names(row))

    def _add_numbers(self, name: str) -> int:
        if self._value_count == _MOST_VALUES or (feature := self._feature_of(name, None)) is None:
            return _OF_UNKNOWN_COLUMN
        place = self._new_value(feature, code_of(name, None), 0, False, 0.0)
        return self._places_of_numbers.setdefault(name, place)

    def _add_value(self, name: str, value: Any) -> int | None:
        """None if it is not plain."""
        if isinstance(value, str):
            is_long = len(value) > _LONGEST_TEXT
        else:  # Such an integer equals a float, yet is another code.
            is_long = value is not None and abs(value) >= FIRST_INEXACT
        if is_long or self._value_count == _MOST_VALUES:
            return None
        number, text = cell_of(name, value, self._is_code)
        if not math.isfinite(number):
            return self._new_value(UNKNOWN, 0, form_of(value), False, math.nan)
        key = plain_key(name, text, number, self._is_code, self._is_epoch)
        if key is None or (feature := self._feature_of(*key)) is None:
            return None
        is_category = key[1] is not None
        return self._new_value(feature, code_of(name, text), form_of(value), is_category, number)

    def _feature_of(self, name: str, text: str | None) -> int | None:
        if (name, text) not in self._features:
            vocabulary = self._vocabulary
            block = pack_rows([], [], [], [])._replace(names=[name], texts=[text])
            # A sentence counts towards its column being free text.
            if (id_ := vocabulary.ids_of(block)[0]) == UNKNOWN or (text and are_prose([text])[0]):
                return None
            self.id_of_feature[len(self._names)], self._features[name, text] = id_, len(self._names)
            self._names.append(name)
            self._texts.append(text)
        return self._features[name, text]

    def _new_value(self, *fields: float) -> int:
        _write_value(self._value_bytes, self._value_count * _VALUE.itemsize, *fields)
        self._value_count += 1
        return self._value_count - 1


@kernel
def _add_cells(
    given: Floats, columns: Int32s, is_usual: bool, values: Records, cells: Cells, row: int
) -> tuple[int, int]:
    start = end = cells.row_starts[row]
    if start + len(columns) > len(cells.feature):
        return NOT_PLAIN, 0
    fingerprint = np.uint64(0)
    for column in range(len(columns)):
        if columns[column, 0] == _LOOKED_UP:
            value = values[int(given[column])]
            number, form = value.number, value.form
        else:
            value, number = values[columns[column, 0]], given[column] + 0.0
            form = ZERO * (number == 0.0) + GAP * math.isnan(number)
        is_usual &= form & ~columns[column, 1] == 0
        if math.isfinite(number):
            if value.feature == UNKNOWN or not (value.is_category or abs(number) < LEAST_ACCOUNT):
                return NOT_PLAIN, 0
            cells.feature[end], cells.number[end] = (
                value.feature,
                0.0 if value.is_category else number,
            )
            fingerprint += fingerprint_of_cell(value.code, number)
            end += 1
    cells.row_starts[row + 1] = end
    return (PLAIN + is_usual) * (end > start), int(np.int64(fingerprint))
