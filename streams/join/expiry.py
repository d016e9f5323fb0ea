"""The join's time, and the records that outstay a bound. They leave in the order they came."""

import math

from streams.arrays import Int64s
from streams.compiled import inlined
from streams.join.ring import (
    DONE,
    HELD,
    WAITING,
    Ring,
    drop_done,
    entry_of,
    make_ready,
    need_of,
    place_of,
)
from streams.join.tables import (
    INSTANCES,
    LABELS,
    RECENT_TIMES,
    Rules,
    Tables,
    free_slot,
    learn_oldest,
)


@inlined
def time_after(recent_ms: Int64s, time_ms: int) -> int:
    """The median of the newest timestamps, so that one or two wild ones move nothing."""
    for at in range(RECENT_TIMES - 1):
        recent_ms[at] = recent_ms[at + 1]
    recent_ms[RECENT_TIMES - 1] = time_ms
    return time_of(recent_ms)


@inlined
def time_of(recent_ms: Int64s) -> int:
    a, b, c, d, e = recent_ms[0], recent_ms[1], recent_ms[2], recent_ms[3], recent_ms[4]
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return int(max(min(low, high), min(max(low, high), e)))


@inlined
def expire_by_age(tables: Tables, rules: Rules, now_ms: int) -> None:
    for origin in (INSTANCES, LABELS):
        ring = tables.instances if origin == INSTANCES else tables.labels
        latest_ms = max(now_ms, time_of(tables.recent_ms[origin - INSTANCES]))
        while _oldest_is_due(ring, latest_ms, now_ms - rules.wait_ms):
            _expire_oldest(tables, rules, origin)
        drop_done(ring)


@inlined
def _oldest_is_due(ring: Ring, latest_ms: int, oldest_ms: int) -> bool:
    """Records stamped in the future go with one soon after them, which they would else block."""
    marks, ahead = ring.marks[0], 0
    while marks.unexpired + ahead < marks.end:
        stamp_ms = entry_of(ring, marks.unexpired + ahead).stamp_ms
        if stamp_ms <= latest_ms:
            return bool(stamp_ms < oldest_ms)
        ahead += 1 + ahead // 4
    return False


@inlined
def fit_bounds(tables: Tables, rules: Rules, origin: int) -> None:
    ring = tables.instances if origin == INSTANCES else tables.labels
    marks = ring.marks[0]
    while marks.end - marks.first > rules.most_rows or marks.bytes > rules.most_bytes:
        if marks.first == marks.unexpired:
            is_waiting = need_of(ring, marks.first) == (WAITING if origin == INSTANCES else HELD)
            tables.tally[0].cut_short += is_waiting
            _expire_oldest(tables, rules, origin)
        if need_of(ring, marks.first) != DONE:
            learn_oldest(tables, origin)
        drop_done(ring)


@inlined
def _expire_oldest(tables: Tables, rules: Rules, origin: int) -> None:
    ring, tally = tables.instances if origin == INSTANCES else tables.labels, tables.tally[0]
    number = ring.marks[0].unexpired
    ring.marks[0].unexpired += 1
    need, place = need_of(ring, number), place_of(ring, number)
    if need == HELD and origin == LABELS:
        tally.waiting_labels, tally.unmatched = tally.waiting_labels - 1, tally.unmatched + 1
        ring.needs[place] = DONE
    elif need == HELD:
        make_ready(ring, number)
    elif need == WAITING:
        tally.waiting_rows, tally.expired = tally.waiting_rows - 1, tally.expired + 1
        if math.isnan(rules.expired_label):
            ring.needs[place] = DONE
            free_slot(tables, ring.entries[place].slot)
        else:
            lesson = ring.lessons[place]
            lesson.label, lesson.weight = rules.expired_label, ring.entries[place].weight
            make_ready(ring, number)
