"""Holding labels back until their corrections have mostly come.

If most frauds are "ok" at first, the newest rows that a model has learned have no fraud. From any
feature that grows with time, it then learns that what is new is safe, and all that it predicts is
new. No weight can mend that. So labels are held for as long as it takes until little of any class
is still to come. Where corrections are a small part of each class, that is no time at all.

The hold is counted in records, so that it needs no clock.
"""

import math

from streams.join.ring import HELD, Ring, entry_of, make_ready, need_of
from streams.join.tables import Rules, Tables
from streams.kernels.compiled import inlined

# One in so many of a class's labels may come after the hold. A handful prove nothing.
_LABELS_PER_STRAGGLER, _FEWEST_STRAGGLERS = 10, 5
_MARGIN = 1.125  # for delays that are nearly all alike
_RECORDS_PER_ESTIMATE = 512


@inlined
def count_in_class(tables: Tables, rules: Rules, label_hash: int) -> None:
    """Any label that is used, a correction too."""
    tables.class_counts[label_hash & rules.class_mask] += 1


@inlined
def note_correction(tables: Tables, rules: Rules, label_hash: int, delay: int) -> None:
    tally, place = tables.tally[0], label_hash & rules.class_mask
    own = tables.corrections[tally.corrected % len(tables.corrections)]
    own.serial, own.delay, own.place = tally.records - 1, delay, place
    own.labels_before = tables.class_counts[place]
    count_in_class(tables, rules, label_hash)


@inlined
def is_held_back(tables: Tables, at: int) -> bool:
    return bool(tables.habits[0].hold > 0 and at >= tables.instances.marks[0].released)


@inlined
def release_what_is_due(tables: Tables, rules: Rules) -> None:
    """Before each record. With `expired_label`, labels are held for the whole wait instead."""
    habits, records, ring = tables.habits[0], tables.tally[0].records, tables.instances
    if not (habits.has_corrections and math.isnan(rules.expired_label)):
        habits.hold = 0
        return
    if records % _RECORDS_PER_ESTIMATE == 0:
        habits.wanted_hold = _wanted_hold(tables)
    # At half the stream's pace, or else the model would learn nothing but corrections meanwhile.
    habits.hold = min(habits.hold + records % 2, habits.wanted_hold)
    marks = ring.marks[0]
    marks.released = max(marks.released, marks.first)
    while marks.released < marks.end:
        if entry_of(ring, marks.released).serial + habits.hold >= records:
            return
        release_next(ring)


@inlined
def release_next(ring: Ring) -> None:
    at = max(ring.marks[0].released, ring.marks[0].first)
    if at < ring.marks[0].end and need_of(ring, at) == HELD:
        make_ready(ring, at)
    ring.marks[0].released = min(at + 1, ring.marks[0].end)


@inlined
def _wanted_hold(tables: Tables) -> int:
    """The longest delay that too many of some class's recent labels have had."""
    recent, due, longest = tables.corrections, tables.watermark.now[0].due, 0
    for at in range(len(recent)):
        own, stragglers, labels = recent[at], 0, 0
        if own.serial < due or own.delay <= longest:
            continue
        for place in range(len(recent)):
            other = recent[place]
            if other.delay and other.serial >= due and other.place == own.place:
                stragglers += other.delay >= own.delay
                labels = max(labels, tables.class_counts[own.place] - other.labels_before)
        if stragglers >= _FEWEST_STRAGGLERS and stragglers * _LABELS_PER_STRAGGLER > labels:
            longest = own.delay
    return int(longest * _MARGIN)
