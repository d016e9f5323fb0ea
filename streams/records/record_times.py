"""The time field of records that are yet to be parsed, by which ingest merges its topics."""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.base.arrays import Bytes, Floats, Int64s
from streams.base.errors import UnusableRecordError
from streams.kernels.compiled import kernel
from streams.records.envelopes import unwrapped
from streams.records.instances import parse_object
from streams.records.json_batches import joined_records
from streams.records.json_tokens import (
    COLON,
    PADDING,
    QUOTE,
    after_space,
    after_word,
    byte_at,
    find,
    number_at,
    starts_number,
    string_at,
)
from streams.records.wire_format import VALUE_HEADER, Message, Schemas, header_of
from streams.values.event_times import TimeColumn
from streams.values.flattening import pop_field
from streams.values.wrapped_values import plain_value

_LONGEST_TEXT, _PADDING_BYTES = 128, len(PADDING)


def times_of_records(
    column: TimeColumn, records: Sequence[Message], schemas: Schemas | None
) -> Floats:
    """NaN for one that has none. A label has it beside its id, and an instance as a feature."""
    text, ends = joined_records(list(map(attrgetter("value"), records)))
    key = np.frombuffer(f'"{column.name}"'.encode() + PADDING, np.uint8)
    numbers, bounds = np.empty(len(ends)), np.empty(2 * len(ends) + 1, np.int64)
    _find_values(np.frombuffer(text, np.uint8), ends, key, numbers, bounds)
    if not np.isnan(numbers).any():
        return column.of_numbers(numbers)
    # Every other piece is a value.
    pieces = pa.Array.from_buffers(
        pa.large_binary(), 2 * len(ends), [None, *map(pa.py_buffer, (bounds, text))]
    )
    texts = pieces.take(np.arange(1, len(pieces), 2)).cast(pa.string())
    # An envelope may have the name twice, and a nested field or Avro does not show it.
    if (is_hidden := bounds[1::2] == bounds[2::2]).any():
        others = [_text_in(each, column.name, schemas) for each in compress(records, is_hidden)]
        texts = pc.replace_with_mask(texts, is_hidden, pa.array(others, pa.string()))
    return column.of_spellings(texts)


@kernel
def _find_values(text: Bytes, ends: Int64s, key: Bytes, numbers: Floats, bounds: Int64s) -> None:
    """Where a record has the key just once, with a number or plain ASCII. Else a span is empty."""
    length = len(key) - _PADDING_BYTES
    bounds[0] = 0
    for row in range(len(ends)):
        end, number = ends[row], np.nan
        start = stop = end
        at = find(text, ends[row - 1] + 1 if row else 0, end, key, length) + length
        if at < end and find(text, at, end, key, length) == end:
            at = after_space(text, at, end)
            if byte_at(text, at) == COLON:
                at = after_space(text, at + 1, end)
                if byte_at(text, at) == QUOTE:
                    after, is_plain = string_at(text, at, end)
                    start, stop = (at + 1, after - 1) if is_plain else (end, end)
                elif starts_number(text, at):
                    start, stop, (number, after) = at, after_word(text, at), number_at(text, at)
                    number = number if after == stop else np.nan  # It may only start as one.
        numbers[row], bounds[2 * row + 1], bounds[2 * row + 2] = number, start, stop


def _text_in(record: Message, name: str, schemas: Schemas | None) -> str:
    if not (value := record.value):
        return ""
    try:
        header = header_of(record, VALUE_HEADER) if schemas else None
        is_framed = schemas and (header or value[0] == 0)
        event = schemas.decode(value, header) if schemas and is_framed else parse_object(value)
        if type(event) is not dict:
            return ""
        _, row = unwrapped(event, ())
        time = pop_field(row, name)
        if time is None and type(features := row.get("features")) is dict:
            time = pop_field(features, name)
        time = plain_value(time)
    except UnusableRecordError:  # Ingest makes a dead letter of it.
        return ""
    text = str(time) if type(time) in (str, int, float) else ""
    return text.encode(errors="replace").decode() if len(text) <= _LONGEST_TEXT else ""
