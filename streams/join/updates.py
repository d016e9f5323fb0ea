"""Flat records that are a table's rows, and come again whenever they are updated.

Nothing marks such an update, and its other fields may give the label away. But other flat streams
use an id again for each new instance. A table's rows gain a target and keep it, and are seldom
updated after that. Ids that recur lose their target as often as they gain it, and go on coming.
"""

import numpy as np

from streams.base.arrays import Record
from streams.join.eviction import is_sampling
from streams.join.fates import REPEATED, UNKNOWN_ID
from streams.join.history import CUT_SHORT, EXPIRED, LABELLED, OWN_LABEL, UNHEARD_OF
from streams.join.ring import (
    NOT_FOUND,
    SUPERSEDED,
    WAITING,
    entry_of,
    find,
    is_superseded,
    need_of,
    set_flag,
)
from streams.join.tables import (
    REVISION,
    Rules,
    Tables,
    drop_instance,
    fate_after,
    is_forgotten_witness,
    is_in_time,
    recall,
    remember,
    row_of,
)
from streams.kernels.compiled import inlined

# What a flat record with a target is. A suspect is predicted, but neither learned nor scored.
NEW_ROW, UPDATE, SUSPECT = range(3)

# Evidence of recurring ids counts double, since taking them for updates would drop real instances.
_FOR_A_TABLE, _FOR_RECURRING_IDS, _MOST_VOTES = 1, -2, 32
# A table's row seldom comes so many times with its target.
_TARGETS_OF_A_RECURRING_ID = 9


@inlined
def traits_of(tables: Tables, key: np.uint64) -> int:
    """Of a flat record with no target."""
    trace = recall(tables, key)
    if need_of(tables.instances, _open_row(tables, key, trace)) == WAITING:
        return REVISION
    if _has_label(trace):
        _vote(tables, _FOR_RECURRING_IDS)
    return REVISION if trace.outcome == CUT_SHORT and is_in_time(tables, trace) else 0


@inlined
def kind_of_arrival(tables: Tables, rules: Rules, key: np.uint64) -> tuple[int, int, int]:
    """Of a flat record with a target.

    Also returns the fate of a suspect's label, and how many such records its id has had.
    """
    habits, trace = tables.habits[0], recall(tables, key)
    at, votes = _open_row(tables, key, trace), habits.updates
    if need_of(tables.instances, at) == WAITING:
        _vote(tables, _FOR_A_TABLE)
        if votes < 0:
            return NEW_ROW, 0, 1
        _go_back_to_the_insert(tables, rules, at)
        return UPDATE, 0, 1

    targets = min(trace.targets + 1, _TARGETS_OF_A_RECURRING_ID + 1)
    fate = REPEATED if trace.targets or at != NOT_FOUND else fate_after(tables, trace)
    if fate != REPEATED and fate != UNKNOWN_ID:
        _vote(tables, _FOR_A_TABLE)
    elif targets == _TARGETS_OF_A_RECURRING_ID:
        _vote(tables, _FOR_RECURRING_IDS)
    is_new = votes < 0 or (votes == 0 and fate == REPEATED)
    if at == NOT_FOUND and is_forgotten_witness(tables, key):
        habits.forgotten_update = 0 if is_new or fate == UNKNOWN_ID else fate
    if fate == UNKNOWN_ID:
        fate, is_new = habits.forgotten_update, is_new or not habits.forgotten_update
    elif not is_new and trace.outcome != UNHEARD_OF:
        remember(tables, rules, row_of(trace), trace.outcome, targets)
    return NEW_ROW if is_new else SUSPECT, fate, targets


@inlined
def _vote(tables: Tables, votes: int) -> None:
    habits = tables.habits[0]
    habits.updates = min(max(habits.updates + votes, -_MOST_VOTES), _MOST_VOTES)


@inlined
def _has_label(trace: Record) -> bool:
    return bool(trace.outcome == OWN_LABEL or trace.outcome == LABELLED)


@inlined
def _open_row(tables: Tables, key: np.uint64, trace: Record) -> int:
    """The id's newest row that is kept, unless a later one has got a label."""
    at = find(tables.instances, key)
    if at == NOT_FOUND or not (_has_label(trace) and is_superseded(tables.instances, at)):
        return at
    return NOT_FOUND if trace.serial > entry_of(tables.instances, at).serial else at


@inlined
def _go_back_to_the_insert(tables: Tables, rules: Rules, at: int) -> None:
    """The label is for the row as it first came. Its later versions are not learned."""
    ring, row = tables.instances, row_of(entry_of(tables.instances, at))
    while need_of(ring, at) == WAITING and entry_of(ring, at).traits & REVISION:
        tables.tally[0].waiting_rows -= 1
        drop_instance(tables, at)
        at = find(ring, row[0])
    if need_of(ring, at) == WAITING:
        set_flag(ring, at, SUPERSEDED, False)
    else:
        remember(tables, rules, row, CUT_SHORT if is_sampling(tables) else EXPIRED, 0)
