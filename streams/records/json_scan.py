"""The kernel that splits JSON records into their fields' values.

It reads only the numbers of features itself. Any other value is a *literal*: it is copied, about
once for each distinct one, into a JSON array for the usual parser.
"""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Bytes, Floats, Int32s, Int64s, Records
from streams.base.limits import MAX_FEATURES, MAX_ID_CHARACTERS
from streams.kernels.bits import word_at
from streams.kernels.compiled import inlined, kernel
from streams.kernels.draws import mix
from streams.records.json_tokens import (
    COLON,
    PADDING,
    QUOTE,
    after_space,
    after_word,
    are_same,
    byte_at,
    number_at,
    string_at,
)

# A field's role. Each of the first four has a slot in a row, and passed fields have further ones.
# The numbers of a WATCHED feature are literals too. A TELLTALE is no feature, but its value may
# change what the fields around it mean. A record with an ODD value is left unread.
ID, LABEL, WEIGHT, REPLACES, FEATURE, WATCHED, TELLTALE, IGNORED, ODD = range(9)
OWN_SLOTS = FEATURE
# What is known of a literal. Only the last kind may be invalid.
NUMBER, SHORT_ASCII, UNCHECKED = range(3)
NONE = -1
UNCLEAR = -2  # in the slot of a passed field that holds several values

ROOTS = 2  # The first fields stand for a whole instance and a whole label.
FIELD = np.dtype(
    [
        ("seen_in", "i8"),  # the last record that had it
        *((name, "i8") for name in ("parent", "key_start", "key_length")),
        ("next", "i8"),  # the field that followed it last time
        ("depth", "i4"),
        ("item", "i4"),  # its place in an array, or NONE if it has a key
        ("items", "i4"),  # how many it has had in this record, or NONE if it is an object there
        ("role", "i4"),
        ("passed_slot", "i4"),
        ("column", "i4"),  # the first field that has its name as a feature
        ("level", "i4"),  # A row's cells are in the order of this.
    ],
    align=True,
)
_COUNTS = np.dtype([(name, "i8") for name in ("fields", "key_bytes", "records")])

_MOST_KEY_BYTES, _MOST_DEPTH, _MOST_PROBES = 1 << 19, 32, 32
_CURLY_BIT = ord("{") - ord("[")
_PLACES = 1 << 16  # of each hash table
_OPEN_OBJECT, _OPEN_ARRAY, _CLOSE_OBJECT, _CLOSE_ARRAY, _COMMA = b"{[}],"


class FieldTable(NamedTuple):
    """The fields that records have had, as a tree. The kernel adds new ones, as IGNORED."""

    counts: Records  # one record
    fields: Records
    keys: Bytes  # as records spell them, with their quotes
    by_hash: Int64s
    recent_literals: Int32s  # by hash. An entry may be stale, so it is checked before it is used.

    @classmethod
    def empty(cls) -> "FieldTable":
        counts, fields = np.zeros(1, _COUNTS), np.zeros(MAX_FEATURES, FIELD)
        counts["fields"], fields["role"][:ROOTS] = ROOTS, ODD
        fields["parent"][:ROOTS] = fields["passed_slot"][:ROOTS] = NONE
        keys = np.zeros(_MOST_KEY_BYTES + len(PADDING), np.uint8)
        return cls(counts, fields, keys, np.zeros(_PLACES, np.int64), np.zeros(_PLACES, np.int32))


class Rows(NamedTuple):
    """By record."""

    is_odd: Booleans
    cell_starts: Int64s
    widths: Int32s  # how many features it has, even if they are null
    slots: Int32s  # a literal or NONE for each


class Values(NamedTuple):
    """A cell is a field and its number, or else the complement of a field, and a literal."""

    cell_field: Int32s
    cell_number: Floats
    literal_field: Int32s
    literal_role: Bytes
    literal_kind: Bytes
    literal_starts: Int64s
    literal_text: Bytes  # from its second byte on, with a comma after each

    @classmethod
    def for_text(cls, size: int) -> "Values":
        """A value takes at least two bytes. Pages that are never used cost nothing."""
        arrays = [np.empty(size // 2, kind) for kind in ("i4", "f8", "i4", "u1", "u1", "i8")]
        return cls._make([*arrays, np.empty(size + len(PADDING), np.uint8)])


@kernel
def scan(
    text: Bytes,
    ends: Int64s,
    is_label: Booleans,
    longest: int,
    table: FieldTable,
    rows: Rows,
    values: Values,
) -> int:
    """Each record is followed by a newline, which `ends` point to. Returns the literals' count."""
    rows.cell_starts[0], values.literal_starts[0] = 0, 1
    start = cells = literals = rows.cell_starts[0]  # A plain 0 would compile the rest twice.
    for row in range(len(ends)):
        _clear(rows.slots, row)
        rows.is_odd[row], rows.widths[row] = True, 0
        if ends[row] - start <= longest:
            table.counts[0].records += 1
            span, root = (start, ends[row]), 1 if is_label[row] else 0
            more = _read_record(text, span, root, table, rows, row, values, (cells, literals))
            if more[0] != NONE:
                rows.is_odd[row], (cells, literals) = False, more
        if rows.is_odd[row]:
            _clear(rows.slots, row)
        rows.cell_starts[row + 1], start = cells, ends[row] + 1
    return int(literals)


@inlined
def _clear(slots: Int32s, row: int) -> None:
    for slot in range(slots.shape[1]):
        slots[row, slot] = NONE


@inlined
def _read_record(
    text: Bytes,
    span: tuple[int, int],
    root: int,
    table: FieldTable,
    rows: Rows,
    row: int,
    values: Values,
    counts: tuple[int, int],
) -> tuple[int, int]:
    """The new counts of cells and literals. The first is NONE if the record is odd."""
    (at, end), (cells, literals), odd = span, counts, (NONE, NONE)
    fields, record, width = table.fields, table.counts[0].records, 0
    field = parent = root
    at = after_space(text, at, end)
    if byte_at(text, at) != _OPEN_OBJECT:
        return odd
    while True:
        own, start, first = fields[np.uint64(field)], at, byte_at(text, at)
        if own.seen_in == record:
            return odd
        own.seen_in, number, kind, is_open = record, np.nan, UNCHECKED, False
        if first == QUOTE:
            at, is_plain = string_at(text, at, end)
            kind = SHORT_ASCII if is_plain and at - start <= MAX_ID_CHARACTERS else UNCHECKED
        elif first | _CURLY_BIT == _OPEN_OBJECT:
            at = after_space(text, at + 1, end)
            is_open = byte_at(text, at) != (_CLOSE_ARRAY if first == _OPEN_ARRAY else _CLOSE_OBJECT)
            at += not is_open
        else:
            number, at = number_at(text, at)
            if number == number:
                kind = NUMBER
            else:
                at = after_word(text, start)

        if is_open:
            parent, own.items = field, 0 if first == _OPEN_ARRAY else NONE
            if own.passed_slot != NONE:
                rows.slots[row, own.passed_slot] = UNCLEAR
        else:
            role = own.role
            if role == ODD or at == start or at > end:
                return odd
            width += FEATURE <= role <= WATCHED
            if role == FEATURE and kind == NUMBER:
                values.cell_field[np.uint64(cells)] = field
                values.cell_number[np.uint64(cells)] = number
                cells, role = cells + 1, IGNORED
            if role != IGNORED or kind == UNCHECKED or own.passed_slot != NONE:
                literal = _literal_of(text, start, at - start, field, table, values, literals)
                values.literal_role[literal], values.literal_kind[literal] = role, kind
                literals += literal == literals
                slot = own.passed_slot
                if slot != NONE:
                    rows.slots[row, slot] = literal if rows.slots[row, slot] == NONE else UNCLEAR
                if role < OWN_SLOTS:
                    if rows.slots[row, role] != NONE:
                        return odd
                    rows.slots[row, role] = literal
                elif role != IGNORED or kind == UNCHECKED:
                    values.cell_field[cells], values.cell_number[cells] = ~field, literal
                    cells += 1
            at = after_space(text, at, end)
            while byte_at(text, at) != _COMMA:
                is_object = fields[parent].items == NONE
                if byte_at(text, at) != (_CLOSE_OBJECT if is_object else _CLOSE_ARRAY):
                    return odd
                at, parent = after_space(text, at + 1, end), fields[parent].parent
                if parent == NONE:
                    rows.widths[row] = width
                    return (cells, literals) if at == end else odd
            at = after_space(text, at + 1, end)

        # Records mostly have their fields in one order.
        field, item = own.next, fields[np.uint64(parent)].items
        length = fields[np.uint64(field)].key_length
        if at + length > end or not _is_field(text, at, length, parent, item, table, field):
            field, length = _field_at(text, at, end, parent, item, table)
            if field == NONE:
                return odd
            own.next = field
        if item == NONE:
            at = after_space(text, at + length, end)
            if byte_at(text, at) != COLON:
                return odd
            at = after_space(text, at + 1, end)
        else:
            fields[np.uint64(parent)].items += 1


@inlined
def _is_field(
    text: Bytes, at: int, length: int, parent: int, item: int, table: FieldTable, field: int
) -> bool:
    own = table.fields[np.uint64(field)]
    if own.parent != parent or own.item != item or own.key_length != length:
        return False
    return length == 0 or are_same(text, at, table.keys, own.key_start, length)


@inlined
def _field_at(
    text: Bytes, at: int, end: int, parent: int, item: int, table: FieldTable
) -> tuple[int, int]:
    """The field, or NONE if there is no key or no room, and the length of its key."""
    length, counts = 0, table.counts[0]
    if item == NONE:
        length = string_at(text, at, end)[0] - at
        if byte_at(text, at) != QUOTE or at + length > end:
            return NONE, 0
    place = _place_of(text, at, length, parent * MAX_FEATURES + item)
    for _ in range(_MOST_PROBES):
        field = table.by_hash[place]
        if field == 0:
            break
        if _is_field(text, at, length, parent, item, table, field):
            return int(field), length
        place = (place + 1) % _PLACES
    depth, key_start = table.fields[parent].depth + 1, counts.key_bytes
    has_room = counts.fields < len(table.fields) and key_start + length <= _MOST_KEY_BYTES
    if table.by_hash[place] or depth > _MOST_DEPTH or not has_room:
        return NONE, 0
    table.by_hash[place], own = counts.fields, table.fields[counts.fields]
    own.parent, own.depth, own.item, own.role, own.passed_slot = parent, depth, item, IGNORED, NONE
    own.key_start, own.key_length = key_start, length
    for offset in range(length):
        table.keys[key_start + offset] = text[at + offset]
    counts.fields, counts.key_bytes = counts.fields + 1, key_start + length
    return counts.fields - 1, length


@inlined
def _literal_of(
    text: Bytes, at: int, length: int, field: int, table: FieldTable, values: Values, count: int
) -> int:
    """An equal one of this field, or else a new one, which is number `count`."""
    place, starts = _place_of(text, at, length, field), values.literal_starts
    known = np.int64(table.recent_literals[place])
    if (
        known < count
        and values.literal_field[known] == field
        and starts[known + 1] - starts[known] == length + 1
        and are_same(text, at, values.literal_text, starts[known], length)
    ):
        return int(known)
    table.recent_literals[place], values.literal_field[count], start = count, field, starts[count]
    for offset in range(length):
        values.literal_text[np.uint64(start + offset)] = byte_at(text, at + offset)
    values.literal_text[start + length], starts[count + 1] = _COMMA, start + length + 1
    return count


@inlined
def _place_of(text: Bytes, at: int, length: int, seed: int) -> int:
    state = np.uint64(seed) << np.uint64(32)
    while length > 8:
        state, at, length = mix(state, word_at(text, at)), at + 8, length - 8
    last = word_at(text, at) << np.uint64(64 - 8 * length) if length else np.uint64(0)
    return int(np.int64(mix(state + np.uint64(seed), last) & np.uint64(_PLACES - 1)))
