"""Which records leave: those whose wait has ended, and some others when room runs out.

Records expire in the order in which they came, once the watermark has passed their wait.

To make room, each instance draws a rank by a hash, and the lowest leaves. Those that last a whole
wait are thus a uniform sample (a bottom-k sample), which grows again by itself when load falls. The
newest are spared for as long as labels have lately taken to come, so that prompt labels all meet
their rows.

Learned rows are retained for corrections only in the room that is left, and the oldest goes first.
"""

import math

import numpy as np

from streams.base.arrays import Index
from streams.join.fates import (
    DELAY,
    HIGHEST_LOST_RANK,
    LEFT_OUT,
    OUT_OF_REACH,
    UNCOUNTED,
    USED,
    clear,
    events_in,
    recount_label,
    total,
)
from streams.join.history import CUT_SHORT, EXPIRED
from streams.join.holding import release_next
from streams.join.ring import (
    HELD,
    NOT_FOUND,
    NOT_YET,
    RETAINED,
    WAITING,
    Ring,
    drop_oldest_retained,
    drop_retained,
    entry_of,
    expose,
    label_of,
    make_ready,
    need_of,
    take_loser,
)
from streams.join.tables import (
    EXAMPLES,
    INSTANCES,
    REVISION,
    Rules,
    Tables,
    drop_instance,
    drop_label,
    learn_oldest,
    stop_waiting,
)
from streams.kernels.compiled import inlined
from streams.kernels.draws import mix

TURNS = (1 << 32) - 1
# If more than one label in so many comes too late for any window, the sample keeps some room.
_LABELS_PER_STRAGGLER = 32


@inlined
def expire(tables: Tables, rules: Rules) -> None:
    due, instances, early = tables.watermark.now[0].due, tables.instances, tables.early
    while _is_due(instances, due):
        instances.marks[0].unexpired += 1
        _expire_instance(tables, rules, instances.marks[0].unexpired - 1)
    while _is_due(early, due):
        drop_label(tables, early.marks[0].unexpired)
    if 0 < tables.habits[0].label_serial <= due:
        tables.habits[0].label_serial = 0
        clear(tables.fates.labels)


@inlined
def _is_due(ring: Ring, due: int) -> bool:
    marks = ring.marks[0]
    return bool(marks.unexpired < marks.end and entry_of(ring, marks.unexpired).serial < due)


@inlined
def _expire_instance(tables: Tables, rules: Rules, at: int) -> None:
    ring, entry = tables.instances, entry_of(tables.instances, at)
    if need_of(ring, at) == WAITING:
        tables.tally[0].expired += 1
        stop_waiting(tables, rules, at, EXPIRED)
        # Had its row got a label, this version would not have been learned.
        is_update = entry.traits & REVISION and tables.habits[0].updates > 0
        if is_update or math.isnan(rules.expired_label):
            drop_instance(tables, at)
        else:
            given = label_of(ring, at)
            given.label, given.weight = rules.expired_label, entry.weight
            given.hash, given.delay, given.learned = 0, 0, NOT_YET
            make_ready(ring, at)
    elif need_of(ring, at) == HELD:
        make_ready(ring, at)
    elif need_of(ring, at) == RETAINED:
        drop_retained(ring, at)


@inlined
def rank_of(key: np.uint64, serial: int) -> np.uint64:
    """With the serial, so that ids that recur are sampled too, and not kept or lost for good."""
    return mix(key, serial) >> np.uint64(32)


@inlined
def is_sampling(tables: Tables) -> bool:
    return bool(tables.habits[0].cut_serial > tables.watermark.now[0].due)


@inlined
def note_delay(tables: Tables, rules: Rules, turn: Index) -> None:
    """A label has come for the instance that had this turn."""
    delay, window = (tables.tally[0].turns - turn) & TURNS, tables.fates.labels
    if delay <= (tables.habits[0].room if is_sampling(tables) else rules.most_rows):
        window[0, DELAY] = max(window[0, DELAY], delay)
    else:
        window[0, OUT_OF_REACH] += 1


@inlined
def make_room(tables: Tables, rules: Rules) -> None:
    """A row that has its label is learned out of turn before any is left out."""
    marks = tables.instances.marks[0]
    while _is_over(tables.instances, rules.most_rows, rules.most_bytes) or (
        not tables.habits[0].has_corrections
        and (
            marks.retained > rules.most_retained or marks.retained_bytes > rules.most_retained_bytes
        )
    ):
        if marks.retained:
            drop_oldest_retained(tables.instances)
        elif marks.ready:
            learn_oldest(tables, INSTANCES)
        elif tables.habits[0].hold and marks.released < marks.end:
            release_next(tables.instances)
        else:
            _leave_out_instance(tables, rules)
    while _is_over(tables.examples, rules.most_labels, rules.most_label_bytes):
        learn_oldest(tables, EXAMPLES)
    while _is_over(tables.early, rules.most_labels, rules.most_label_bytes):
        at = _loser(tables.early, 0, -1)
        tables.tally[0].cut_short += entry_of(tables.early, at).fate != UNCOUNTED
        drop_label(tables, at)


@inlined
def _is_over(ring: Ring, most_rows: int, most_bytes: int) -> bool:
    return bool(ring.marks[0].rows > most_rows or ring.marks[0].bytes > most_bytes)


@inlined
def _leave_out_instance(tables: Tables, rules: Rules) -> None:
    ring, tally, habits, fates = tables.instances, tables.tally[0], tables.habits[0], tables.fates
    habits.room, habits.cut_serial = ring.marks[0].rows - 1, tally.records
    at = _loser(ring, tally.turns, _spared(tables, rules))
    lost_rank = np.int64(entry_of(ring, at).rank)
    fates.rows[0, HIGHEST_LOST_RANK] = max(fates.rows[0, HIGHEST_LOST_RANK], lost_rank)
    if need_of(ring, at) == WAITING:
        tally.expired, tally.cut_short = tally.expired + 1, tally.cut_short + 1
        stop_waiting(tables, rules, at, CUT_SHORT)
    else:
        recount_label(fates, USED, LEFT_OUT)
    drop_instance(tables, at)


@inlined
def _spared(tables: Tables, rules: Rules) -> int:
    """How many of the newest instances."""
    if not math.isnan(rules.expired_label):
        return 0  # Only those that last a whole wait are learned.
    room, window = tables.habits[0].room, tables.fates.labels
    has_stragglers = total(window, OUT_OF_REACH) * _LABELS_PER_STRAGGLER > events_in(window)
    wanted = max(window[0, DELAY], window[1, DELAY]) + (room + 3) // 4
    return int(min(wanted, room - room // 4 * has_stragglers))


@inlined
def _loser(ring: Ring, turns: int, spared: int) -> int:
    """Of all but the newest `spared`, or else the oldest of those."""
    marks = ring.marks[0]
    while marks.exposed < marks.end:
        if need_of(ring, marks.exposed) <= HELD:
            if (turns - entry_of(ring, marks.exposed).turn) & TURNS <= spared:
                break
            expose(ring, marks.exposed)
        marks.exposed += 1
    at = take_loser(ring)
    return int(marks.exposed) if at == NOT_FOUND else at
