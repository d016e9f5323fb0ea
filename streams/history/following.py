"""The row loop of history, for one entity."""

import math
from typing import NamedTuple

from streams.base.arrays import Bytes, Floats, Int32s, UInt16s
from streams.history import summaries
from streams.history.columns import NO_KEY, Columns, joint_key
from streams.history.packing import pack
from streams.history.summaries import LINK_FEATURES, NUMBER_FEATURES, ROW_FEATURES, TAG, bounded
from streams.kernels.compiled import inlined, kernel
from streams.store.table import KEY_BITS, Rows, fetch, to_change, to_read

# What to do with a row, as bits.
READ, ADD, LEARN = 1, 2, 4
NO_TARGET = -1

_ROWS_AHEAD = 4
# A pair's tag has the start of its link, and so many bits of each of its two keys.
PAIR_TAG_BITS = 21
PAIR_TAG_MASK = (1 << PAIR_TAG_BITS) - 1


class Program(NamedTuple):
    """One entity's layout."""

    key_columns: Int32s
    numbers: Int32s  # for each: its column, and where its summary starts in the record
    links: Int32s  # likewise
    classes: Int32s  # likewise, with its number
    target: int  # where its summary starts, or NO_TARGET if labels are classes
    places: Int32s  # by feature, as `pack` takes them


class Work(NamedTuple):
    """By row."""

    steps: Bytes
    times: Floats  # in seconds, or in rows
    labels: Floats  # a class's number from 1, or a target
    uses: Floats  # how many rows have been added so far


@kernel
def follow(
    entities: Rows,
    pairs: Rows,
    program: Program,
    columns: Columns,
    work: Work,
    features: Floats,
    keys: Floats,
    out: UInt16s,
) -> None:
    """A row's features are read before it or its label is added. It fills in `keys`."""
    for row in range(len(keys)):
        keys[row] = columns.keys[row, program.key_columns[0]]
        for part in range(1, len(program.key_columns)):
            keys[row] = joint_key(keys[row], columns.keys[row, program.key_columns[part]])
    for row in range(len(keys)):
        if not row % _ROWS_AHEAD:
            _fetch_ahead(entities, pairs, program, columns, keys, row)
        steps, time, use, label = work.steps[row], work.times[row], work.uses[row], work.labels[row]
        key = keys[row]
        if key == NO_KEY or not steps:
            continue
        at = _place(entities, key, steps, use)
        words, halves = entities.words[at], entities.halves[at]
        if steps != READ:
            words[TAG] = _tag_of(program, columns.keys[row])
        for feature in range(len(features) if steps & READ else 0):
            features[feature] = math.nan
        end = ROW_FEATURES
        for each in range(len(program.numbers)):
            number, start = columns.numbers[row, program.numbers[each, 0]], program.numbers[each, 1]
            if steps & READ and not math.isnan(number):
                summaries.read_number(halves, start, bounded(number), features[end:])
                if steps & ADD:
                    summaries.add_number(halves[start:], bounded(number))
            end += NUMBER_FEATURES
        for each in range(len(program.links)):
            value, start = columns.keys[row, program.links[each, 0]], program.links[each, 1]
            if value != NO_KEY:
                place = _place(pairs, joint_key(key, value + start), steps, use)
                pair = pairs.words[place], pairs.halves[place]
                if steps != READ:
                    owner, partner = int(key) & PAIR_TAG_MASK, int(value) & PAIR_TAG_MASK
                    pair[0][TAG] = (start << PAIR_TAG_BITS | owner) << PAIR_TAG_BITS | partner
                if steps & READ:
                    summaries.read_link(pair, halves, start, time, features[end:])
                if steps & ADD:
                    summaries.add_link(pair, halves, start, time)
                if steps & LEARN:
                    summaries.label_link(pair[1], bounded(label), program.target != NO_TARGET)
            end += LINK_FEATURES
        if steps & READ:
            summaries.read_rows(words, halves, time, features)
            if program.target == NO_TARGET:
                summaries.read_labels(words, halves, program.classes, time, features[end:])
            else:
                summaries.read_targets(words, halves, program.target, time, features[end:])
            pack(features, program.places, out[row])
        if steps & ADD:
            summaries.add_row(words, halves, time)
        if steps & LEARN and program.target == NO_TARGET:
            summaries.add_label(words, halves, program.classes, label, time)
        elif steps & LEARN:
            summaries.add_target(words, halves, program.target, bounded(label), time)


@inlined
def _fetch_ahead(
    entities: Rows, pairs: Rows, program: Program, columns: Columns, keys: Floats, first: int
) -> None:
    """Waiting for memory is most of the work. The next rows get records, and later ones slots."""
    for row in range(first + _ROWS_AHEAD, min(first + 3 * _ROWS_AHEAD, len(keys))):
        has_slot = row < first + 2 * _ROWS_AHEAD
        fetch(entities, keys[row], has_slot)
        for each in range(len(program.links)):
            value, start = columns.keys[row, program.links[each, 0]], program.links[each, 1]
            fetch(pairs, joint_key(keys[row], value + start), has_slot)


@inlined
def _tag_of(program: Program, keys: Floats) -> int:
    """An equal share of bits from the key of each of its columns, the first one lowest."""
    bits, tag = KEY_BITS // len(program.key_columns), 0
    for part in range(len(program.key_columns)):
        tag |= (int(keys[program.key_columns[part]]) & ((1 << bits) - 1)) << (bits * part)
    return tag


@inlined
def _place(table: Rows, key: float, steps: int, use: float) -> int:
    return to_read(table, key) if steps == READ else to_change(table, key, use)
