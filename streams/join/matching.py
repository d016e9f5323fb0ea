"""Meeting instances and labels, record by record. The result is a plan of what to do in turn."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Floats, Int64s, Record, Records
from streams.compiled import inlined, kernel
from streams.events.rows import EXAMPLE, INSTANCE, NO_SLOT
from streams.join.expiry import expire_by_age, fit_bounds, time_after, time_of
from streams.join.ring import (
    DONE,
    HELD,
    NOT_FOUND,
    WAITING,
    Ring,
    append,
    entry_of,
    find,
    make_ready,
    need_of,
    place_of,
)
from streams.join.tables import (
    ARRIVED,
    INSTANCES,
    LABELS,
    Rules,
    Tables,
    free_slot,
    learn_ready,
    plan_row,
    take_slot,
)
from streams.limits import MAX_WEIGHT

# How many labels may be learned ahead of an instance. The rest of a burst waits for a tick.
_CREDIT_PER_INSTANCE, _MOST_CREDIT = 2, 512
# A backlog has no ticks. What they would have done in a lull is told from the timestamps.
_LULL_MS, _ROWS_PER_MS_OF_LULL, _LONGEST_LULL_MS = 2_000, 10, 10**9


class Incoming(NamedTuple):
    """By row of a block."""

    arrivals: Records
    labels: Floats  # NaN for none
    weights: Floats
    sizes: Int64s  # of the features
    kept_as: Int64s  # the kernel writes the ring number of each row whose features must be kept


@kernel
def match(tables: Tables, rules: Rules, incoming: Incoming) -> None:
    for row in range(len(incoming.arrivals)):
        arrival = incoming.arrivals[row]
        now_ms = time_after(tables.recent_ms[int(arrival.kind != INSTANCE)], arrival.time_ms)
        expire_by_age(tables, rules, now_ms)
        stamp_ms = max(arrival.time_ms, now_ms)
        tables.tally[0].records += 1
        if arrival.kind == INSTANCE:
            _learn_what_is_due(tables, arrival.time_ms)
            _on_instance(tables, rules, incoming, row, stamp_ms)
        else:
            tables.pace[0].label_ms = max(arrival.time_ms, time_of(tables.recent_ms[0]))
            tables.pace[0].learned_since_label = 0
            if arrival.kind == EXAMPLE:
                _on_example(tables, incoming, row, stamp_ms)
            else:
                _on_label(
                    tables, rules, arrival, incoming.labels[row], incoming.weights[row], stamp_ms
                )
        fit_bounds(tables, rules, INSTANCES if arrival.kind == INSTANCE else LABELS)


@kernel
def learn_queued(tables: Tables, most: int) -> None:
    learn_ready(tables, most)


@inlined
def _learn_what_is_due(tables: Tables, time_ms: int) -> None:
    pace = tables.pace[0]
    if pace.label_ms and time_ms - pace.label_ms > _LULL_MS:
        lull_ms = min(time_ms - pace.label_ms - _LULL_MS, _LONGEST_LULL_MS)
        learn_ready(tables, max(0, _ROWS_PER_MS_OF_LULL * lull_ms - pace.learned_since_label))
        pace.label_ms *= tables.instances.marks[0].ready + tables.labels.marks[0].ready > 0
    pace.credit = min(pace.credit + _CREDIT_PER_INSTANCE, _MOST_CREDIT)
    pace.credit -= learn_ready(tables, pace.credit)


@inlined
def _on_instance(tables: Tables, rules: Rules, incoming: Incoming, row: int, stamp_ms: int) -> None:
    ring, tally, key = tables.instances, tables.tally[0], incoming.arrivals[row].key
    waits = math.isnan(incoming.labels[row])
    number = append(ring, key, stamp_ms, incoming.sizes[row] * waits, WAITING if waits else DONE)
    entry = entry_of(ring, number)
    entry.weight, entry.slot = incoming.weights[row], take_slot(tables) if waits else NO_SLOT
    incoming.kept_as[row] = number if waits else NOT_FOUND
    tally.waiting_rows += waits
    plan_row(tables, ARRIVED, ring, number)

    early = find(tables.labels, key) if tally.waiting_labels else NOT_FOUND
    if need_of(tables.labels, early) == HELD:
        place = place_of(tables.labels, early)
        tables.labels.needs[place] = DONE
        tally.waiting_labels -= 1
        lesson = tables.labels.lessons[place]
        _give_label(tables, rules, number, lesson.label, lesson.weight)


@inlined
def _on_label(
    tables: Tables, rules: Rules, arrival: Record, label: float, weight: float, stamp_ms: int
) -> None:
    tally, number = tables.tally[0], find(tables.instances, arrival.key)
    if math.isnan(label):
        tally.unmatched += 1
    elif number != NOT_FOUND:
        _give_label(tables, rules, number, label, weight)
    elif need_of(tables.labels, find(tables.labels, arrival.key)) == HELD:
        tally.repeated += 1
    else:
        _teach(tables.labels, append(tables.labels, arrival.key, stamp_ms, 0, HELD), label, weight)
        tally.waiting_labels += 1


@inlined
def _give_label(tables: Tables, rules: Rules, number: int, label: float, weight: float) -> None:
    ring, tally = tables.instances, tables.tally[0]
    if need_of(ring, number) != WAITING:
        tally.repeated += 1
        return
    tally.waiting_rows, tally.matched = tally.waiting_rows - 1, tally.matched + 1
    _teach(ring, number, label, min(weight * entry_of(ring, number).weight, MAX_WEIGHT))
    if math.isnan(rules.expired_label):
        make_ready(ring, number)
    else:
        # Learned sooner than the rows that get no label, it would make all that is new look alike.
        ring.needs[place_of(ring, number)] = HELD


@inlined
def _on_example(tables: Tables, incoming: Incoming, row: int, stamp_ms: int) -> None:
    ring, tally, arrival = tables.labels, tables.tally[0], incoming.arrivals[row]
    if math.isnan(incoming.labels[row]):
        tally.unmatched += 1
        return
    if arrival.content_key and find(ring, arrival.content_key) != NOT_FOUND:
        tally.repeated += 1
        return
    number = append(ring, arrival.content_key, stamp_ms, incoming.sizes[row], DONE)
    entry_of(ring, number).slot, incoming.kept_as[row] = NO_SLOT, number
    _teach(ring, number, incoming.labels[row], incoming.weights[row])
    make_ready(ring, number)
    tally.with_features += 1
    # Its instance, if there is one, must not be learned a second time when it expires.
    instance = find(tables.instances, arrival.key) if arrival.key != np.uint64(0) else NOT_FOUND
    if need_of(tables.instances, instance) == WAITING:
        tables.instances.needs[place_of(tables.instances, instance)] = DONE
        free_slot(tables, entry_of(tables.instances, instance).slot)
        tally.waiting_rows -= 1


@inlined
def _teach(ring: Ring, number: int, label: float, weight: float) -> None:
    lesson = ring.lessons[place_of(ring, number)]
    lesson.label, lesson.weight = label, weight
