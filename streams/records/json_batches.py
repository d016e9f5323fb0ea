"""Reading JSON records a batch at a time, with the same result as one by one.

A kernel takes the records that it can. The caller reads the *odd* ones that are left, and both
kinds of row go into one block.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import orjson
from pydantic_core import from_json

from streams.base.arrays import Booleans, Bytes, Floats, Int32s, Int64s, Records
from streams.base.errors import UnusableRecordError
from streams.base.limits import MAX_MAGNITUDE
from streams.events.rows import NO_LABEL, RowBlock
from streams.kernels.compiled import checked_once, kernel
from streams.records.carrying import Carrier
from streams.records.instances import checked_id, checked_replaces, checked_weight, parse_object
from streams.records.json_scan import (
    FEATURE,
    ID,
    LABEL,
    NONE,
    NUMBER,
    ODD,
    OWN_SLOTS,
    REPLACES,
    TELLTALE,
    UNCHECKED,
    UNCLEAR,
    WATCHED,
    WEIGHT,
    Rows,
    Values,
    scan,
)
from streams.records.json_tokens import PADDING
from streams.records.reader import RecordReader, Row
from streams.records.shapes import Shape
from streams.values.cells import Cells
from streams.values.flattening import SCALARS
from streams.values.labels import checked_label, label_table
from streams.values.numerals import IsColumn, any_column
from streams.values.packing import pack_rows
from streams.values.wrapped_values import UNAVAILABLE, plain_value

# After so many, the shape is learned afresh: it may be full, or a stray field may stand in the way.
_MOST_ODD_RECORDS = 200_000
_ARE_FEATURES = np.isin(np.arange(ODD + 1), (FEATURE, WATCHED))  # by role

_Cells = tuple[Int64s, Int32s, Floats]  # where rows start, and each cell's code and number
_NO_CELLS: _Cells = np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0)


class BatchReader:
    def __init__(self, reader: RecordReader, carrier: Carrier | None = None) -> None:
        self._reader, self._carrier = reader, carrier if carrier and carrier.names else None
        self._shape = Shape(reader, self._carrier)
        self._scan, self._odd_records = checked_once(scan), 0
        self._values = Values.for_text(0)  # kept, since fresh pages cost as much as filling them
        is_point = not reader.is_for_predictions
        self._checks: dict[int, Callable[[Any], Any]] = {
            ID: checked_id,
            LABEL: partial(checked_label, must_be_number=reader.is_regression),
            WEIGHT: checked_weight,
            REPLACES: checked_replaces,
            FEATURE: _checked_coordinate if is_point else _checked_feature,
            WATCHED: partial(_checked_item, _checked_coordinate if is_point else _checked_feature),
            TELLTALE: partial(_checked_item, _checked_scalar),
        }
        self._needs_check = np.zeros((ODD, UNCHECKED + 1), np.bool_)  # by role and kind
        self._needs_check[list(self._checks)] = True
        self._needs_check[ID, :UNCHECKED] = self._needs_check[LABEL, NUMBER] = False
        self._needs_check[FEATURE, :UNCHECKED] = is_point

    def scan(self, text: bytes, ends: Int64s, is_label: Booleans) -> "Batch":
        """`ends` point to a newline after each record, and `PADDING` follows the last.

        The batch is good until the next scan.
        """
        assert len(text) > ends[-1] + len(PADDING)
        if self._odd_records > _MOST_ODD_RECORDS:
            self._shape, self._odd_records = Shape(self._reader, self._carrier), 0
        content, shape, count = np.frombuffer(text, np.uint8), self._shape, len(ends)
        ends, is_label = np.ascontiguousarray(ends, np.int64), np.ascontiguousarray(is_label, bool)
        if len(self._values.literal_text) < len(content) + len(PADDING):
            self._values = Values.for_text(len(content) + len(content) // 4)
        slots = OWN_SLOTS + (len(self._carrier.names) if self._carrier else 0)
        rows = Rows(
            np.empty(count, np.bool_),
            np.empty(count + 1, np.int64),
            np.empty(count, np.int32),
            np.empty((count, slots), np.int32),
        )
        while True:
            longest = shape.longest_record
            literals = self._scan(content, ends, is_label, longest, shape.table, rows, self._values)
            if not shape.learn():
                break
        batch = Batch(text, ends, shape, rows, self._values, literals)
        if self._carrier:
            batch.find_passed(self._carrier)
        batch.check_literals(self._needs_check, self._checks)
        batch.check_rows(is_label, self._reader)
        self._odd_records += int(np.count_nonzero(rows.is_odd))
        return batch


class Batch:
    """Its arrays and lists are by record. The caller may mark more of them as odd."""

    def __init__(
        self, text: bytes, ends: Int64s, shape: Shape, rows: Rows, values: Values, literals: int
    ) -> None:
        self.is_odd, self.lacks_id = rows.is_odd, rows.slots[:, ID] == NONE
        self.passed: list[bytes] = []  # if a carrier names any fields
        self._text, self._ends, self._shape = text, ends, shape
        self._rows, self._values, self._roles = rows, values, values.literal_role[:literals]
        self._literals = self._parsed_literals()  # They end in None, which is where NONE points.
        self.ids = self._literals[rows.slots[:, ID]]

    def record(self, place: int) -> bytes:
        return self._text[self._ends[place - 1] + 1 if place else 0 : self._ends[place]]

    def find_passed(self, carrier: Carrier) -> None:
        """Call it while the literals are still as the records spell them."""
        slots, is_unclear = self._rows.slots[:, OWN_SLOTS:], np.ones_like(self.is_odd)
        self.passed = [b""] * len(slots)
        if self._shape.is_passed_apart:
            with suppress(orjson.JSONEncodeError):  # An integer is beyond 64 bits.
                self.passed = carrier.passed_of(self._literals[slots.T.clip(NONE)].tolist())
                is_unclear = (slots == UNCLEAR).any(axis=1)
        for place in np.flatnonzero(is_unclear & ~self.is_odd).tolist():
            self.passed[place] = carrier.passed_in(parse_object(self.record(place)))

    def check_literals(
        self, needs_check: Booleans, checks: dict[int, Callable[[Any], Any]]
    ) -> None:
        literals, bad = self._literals, []
        [some] = needs_check[self._roles, self._values.literal_kind[: len(self._roles)]].nonzero()
        for at, role in zip(some.tolist(), self._roles[some].tolist(), strict=True):
            try:
                literals[at] = checks[role](literals[at])
            except UnusableRecordError:
                literals[at] = None
                bad.append(at)
        if bad:
            self._mark_odd(bad)

    def check_rows(self, is_label: Booleans, reader: RecordReader) -> None:
        """An instance needs features, a label record its label, and a point all of its columns."""
        self._labels, self._row_label = self._label_codes()
        self.is_odd |= np.where(is_label, self._row_label == NO_LABEL, self._rows.widths == 0)
        if reader.columns:
            fields = self._values.cell_field[: self._rows.cell_starts[-1]]
            used = np.flatnonzero(np.bincount(np.maximum(fields, ~fields)))
            used = used[_ARE_FEATURES[self._shape.table.fields["role"][used]]]
            width = len(used) if self._shape.has_columns(tuple(self._shape.names[used])) else NONE
            self.is_odd |= self._rows.widths != width
        if reader.records_to_check:
            for place in np.flatnonzero(~self.is_odd & ~is_label)[: reader.records_to_check]:
                reader.check_names(parse_object(self.record(place)))

    def block(self, others: Mapping[int, Row], may_be_code: IsColumn = any_column) -> RowBlock:
        """With `others` as the rows of odd records. Offsets are places, and an id may be None."""
        is_kept, odd = ~self.is_odd, list(others)
        ids, labels, row_label = self.ids, self._labels, self._row_label
        weights, replaces = self._column(WEIGHT, 1.0), self._column(REPLACES, False)
        if others:
            _, own_ids, _, more, own_weights = zip(*others.values(), strict=True)
            is_kept[odd], ids[odd] = True, np.array(own_ids, object)
            labels, codes = label_table([*labels, *more])
            row_label[odd] = codes[len(self._labels) :]
            weights = np.ones(len(ids)) if weights is None else weights
            weights[odd] = own_weights
            if replaces is not None:
                replaces[odd] = False
        [places] = is_kept.nonzero()
        block = RowBlock(
            places,
            ids[places].tolist(),
            labels,
            row_label[places],
            *self._cells(places, others, may_be_code),
            weights=None if weights is None or (weights[places] == 1).all() else weights[places],
            replaces=None if replaces is None or not replaces[places].any() else replaces[places],
        )
        return block.with_used_labels() if np.count_nonzero(self.is_odd) else block

    def _parsed_literals(self) -> Any:
        starts = self._values.literal_starts[: len(self._roles) + 1]
        text = self._values.literal_text[1 : starts[-1]]
        try:
            literals = from_json(b"[%bnull]" % text.tobytes(), cache_strings=False)
        except ValueError:
            kinds = self._values.literal_kind[: len(self._roles)]
            spans = {
                at: text[starts[at] - 1 : starts[at + 1] - 2]
                for at in (kinds == UNCHECKED).nonzero()[0]
            }
            bad = [at for at, span in spans.items() if not _is_json(span)]
            for at in bad:
                spans[at][:], spans[at][0] = ord(" "), ord("0")
            self._mark_odd(bad)
            literals = from_json(b"[%bnull]" % text.tobytes(), cache_strings=False)
        return np.fromiter(literals, object, len(literals))

    def _mark_odd(self, literals: list[int]) -> None:
        """The records that have any of them."""
        is_bad, starts = np.zeros(len(self._roles) + 1, np.bool_), self._rows.cell_starts
        is_bad[literals] = True
        self.is_odd |= is_bad[self._rows.slots[:, :OWN_SLOTS]].any(axis=1)
        [cells] = (self._values.cell_field[: starts[-1]] < 0).nonzero()
        cells = cells[is_bad[self._values.cell_number[cells].astype(np.int64)]]
        self.is_odd[starts.searchsorted(cells, "right") - 1] = True

    def _label_codes(self) -> tuple[list[Any], Int32s]:
        [own], codes = (self._roles == LABEL).nonzero(), np.empty(len(self._literals), np.int32)
        labels, codes[own] = label_table(self._literals[own].tolist())
        codes[NONE] = NO_LABEL
        return labels, codes[self._rows.slots[:, LABEL]]

    def _column(self, role: int, default: object) -> Any:
        """None if no record has the field."""
        [own] = (self._roles == role).nonzero()
        if not len(own):
            return None
        by_literal = np.full(len(self._literals), default)
        by_literal[own] = self._literals[own]
        return by_literal[self._rows.slots[:, role]]

    def _cells(self, places: Int64s, others: Mapping[int, Row], may_be_code: IsColumn) -> Cells:
        """What the kernel has not read is packed in the usual way: a row for each literal."""
        shape, rows, values, records = self._shape, self._rows, self._values, len(self.is_odd)
        [own] = _ARE_FEATURES[self._roles].nonzero()
        packed_rows = np.full(records + len(self._roles), NONE)  # by record, and then by literal
        names, texts, packed = shape.names[: shape.size], np.empty(shape.size, object), _NO_CELLS
        if count := len(others) + len(own):
            pairs = zip(shape.names[values.literal_field[own]], self._literals[own], strict=True)
            features = [row[2] for row in others.values()] + [{name: it} for name, it in pairs]
            block = pack_rows(range(count), [], features, [None] * count, (), may_be_code)
            packed_rows[list(others)] = np.arange(len(others))
            packed_rows[records + own] = np.arange(len(others), count)
            # A code is a column of numbers that the shape has, or else it comes after those.
            codes = [
                shape.columns.get(name, code) if text is None else code
                for code, (name, text) in enumerate(
                    zip(block.names, block.texts, strict=True), shape.size
                )
            ]
            cell_codes = np.array(codes, np.int32)[block.cell_feature]
            packed = block.row_starts, cell_codes, block.cell_number
            names = np.concatenate([names, np.fromiter(block.names, object, len(codes))])
            texts = np.concatenate([texts, np.fromiter(block.texts, object, len(codes))])
        most = rows.cell_starts[-1] + len(packed[1])
        out = np.empty(len(places) + 1, np.int64), np.empty(most, np.int32), np.empty(most)
        scanned = rows.cell_starts, values.cell_field, values.cell_number
        tables = np.full((2, len(names)), NONE)
        used, cells = _gather(
            places,
            scanned,
            packed,
            packed_rows,
            shape.table.fields,
            shape.lowest_level,
            tables,
            out,
        )
        codes_used = tables[1, :used]
        return Cells(
            names[codes_used].tolist(),
            texts[codes_used].tolist(),
            out[0],
            out[1][:cells],
            out[2][:cells],
        )


def joined_records(values: Sequence[bytes | None]) -> tuple[bytes, Int64s]:
    """A text and its records' ends, for `scan`."""
    try:
        text = b"\n".join([*values, PADDING])  # type: ignore[list-item]
    except TypeError:  # a tombstone
        return joined_records([value or b"" for value in values])
    lengths = np.fromiter(map(len, values), np.int64, len(values))  # type: ignore[arg-type]
    return text, (lengths + 1).cumsum() - 1


def block_of_rows(rows: Mapping[int, Row], may_be_code: IsColumn = any_column) -> RowBlock:
    """As `Batch.block` gives it, when all records are odd."""
    _, ids, features, labels, weights = zip(*rows.values(), strict=True)
    return pack_rows(list(rows), list(ids), features, labels, weights, may_be_code)


@kernel
def _gather(
    places: Int64s,
    scanned: _Cells,
    packed: _Cells,
    packed_rows: Int64s,
    fields: Records,
    lowest_level: int,
    tables: Int64s,
    out: _Cells,
) -> tuple[int, int]:
    """Cells come level by level, as `flattened` has them. Returns how many features and cells."""
    (starts, cell_field, cell_number), (packed_starts, packed_code, packed_number) = scanned, packed
    feature_of_code, code_of_feature = tables[0], tables[1]
    row_starts, codes, numbers = out
    cells = features = row_starts[0] = 0
    for row in range(len(places)):
        level, source = lowest_level, packed_rows[places[row]]
        if source != NONE:
            for cell in range(packed_starts[source], packed_starts[source + 1]):
                codes[cells], numbers[cells] = packed_code[cell], packed_number[cell]
                cells += 1
        while source == NONE and level != NONE:
            next_level = NONE
            for cell in range(starts[places[row]], starts[places[row] + 1]):
                field, number = cell_field[np.uint64(cell)], cell_number[np.uint64(cell)]
                own = fields[np.uint64(max(field, ~field))]
                if own.level != level:
                    if own.level > level and (next_level == NONE or own.level < next_level):
                        next_level = own.level
                elif field >= 0:
                    codes[np.uint64(cells)], numbers[np.uint64(cells)] = own.column, number + 0.0
                    cells += 1
                else:
                    at = packed_rows[len(starts) - 1 + int(number)]
                    if at != NONE and packed_starts[at] < packed_starts[at + 1]:
                        first = packed_starts[at]
                        codes[cells], numbers[cells] = packed_code[first], packed_number[first]
                        cells += 1
            level = next_level
        row_starts[row + 1] = cells
    for cell in range(cells):
        code = np.uint64(codes[cell])
        if feature_of_code[code] == NONE:
            feature_of_code[code], code_of_feature[features] = features, code
            features += 1
        codes[cell] = feature_of_code[code]
    return features, cells


def _is_json(text: Bytes) -> bool:
    with suppress(ValueError):
        from_json(text.tobytes())
        return True
    return False


def _checked_feature(value: Any) -> Any:
    """An empty object or array is missing."""
    return value if type(value) in SCALARS else None


def _checked_scalar(value: Any) -> Any:
    if type(value) in SCALARS:
        return value
    raise UnusableRecordError("an empty object or array")


def _checked_coordinate(value: Any) -> Any:
    if isinstance(value, int | float) and abs(value) <= MAX_MAGNITUDE:
        return value
    raise UnusableRecordError("no plain coordinate")


def _checked_item(check: Callable[[Any], Any], value: Any) -> Any:
    if value == ord(UNAVAILABLE[-1]) or (type(value) is str and plain_value([value]) is None):
        raise UnusableRecordError("perhaps the end of Debezium's placeholder")
    return check(value)
