"""Labels that replace an earlier one, as a chargeback does.

An earlier label that has yet to be learned is overwritten, and `holding.py` sees to it that most
are. One that has been learned cannot be taken out of the model. So its row is learned again with
the new label, at a weight that cancels the old.
"""

import numpy as np

from streams.base.arrays import Records
from streams.base.limits import MAX_WEIGHT
from streams.join.fates import LATE, LEFT_OUT, REPEATED, USED, count_label
from streams.join.history import UNHEARD_OF
from streams.join.holding import note_correction
from streams.join.ring import (
    NOT_FOUND,
    RELABELLED,
    RETAINED,
    WAITING,
    Ring,
    find_current,
    label_of,
    make_ready,
    need_of,
    set_flag,
    stop_retaining,
)
from streams.join.tables import (
    EXAMPLES,
    Given,
    Rules,
    Tables,
    is_in_time,
    note_known_label,
    put_label,
    recall,
    recall_example,
    remember_example,
    turn_away,
)
from streams.kernels.compiled import inlined


@inlined
def correct(tables: Tables, rules: Rules, key: np.uint64, given: Given) -> bool:
    """Returns False if the id has no row with a label here, so that it goes on as other labels."""
    if not tables.habits[0].has_corrections:
        tables.habits[0].has_corrections, tables.instances.marks[0].horizon = 1, 0
    ring, at = tables.instances, find_current(tables.instances, key)
    if need_of(ring, at) == WAITING:
        return False
    if at == NOT_FOUND:
        if recall_example(tables, key).turn == given.hash:
            turn_away(tables, REPEATED)
            return True
        ring, at = tables.examples, find_current(tables.examples, key)
        if at == NOT_FOUND:
            return False
        remember_example(tables, rules, key, given.hash)
    count_label(tables.fates, replace_label(tables, rules, ring, at, given))
    return True


@inlined
def replace_label(tables: Tables, rules: Rules, ring: Ring, at: int, given: Given) -> int:
    """Of a row that has one. Returns the fate of the new one."""
    if label_of(ring, at).hash == given.hash:
        tables.tally[0].repeated += 1
        return REPEATED
    tables.tally[0].corrected += 1
    note_known_label(tables, given.hash)
    put_label(tables, ring, at, given)
    note_correction(tables, rules, given.hash, int(np.int64(label_of(ring, at).delay)))
    set_flag(ring, at, RELABELLED, True)
    if need_of(ring, at) == RETAINED:
        stop_retaining(ring, at)
        make_ready(ring, at)
    return USED


@inlined
def fate_without_row(tables: Tables, key: np.uint64) -> int:
    """Of a correction whose row has had a label, and is gone."""
    trace = recall(tables, key)
    return LEFT_OUT if trace.outcome == UNHEARD_OF or is_in_time(tables, trace) else LATE


def starts_of_parts(plan: Records, most_rows: int) -> list[int]:
    """A correction's weight is known once the label before it is scored, in an earlier part."""
    former_of: dict[int, int] = {}  # by place in the plan
    if np.count_nonzero(plan["is_correction"]):
        places = np.flatnonzero(plan["origin"] != EXAMPLES)
        places = places[np.isin(plan["at"][places], plan["at"][plan["is_correction"]])]
        places = places[plan["at"][places].argsort(kind="stable")]
        follows = (np.diff(plan["at"][places]) == 0) & plan["is_correction"][places[1:]]
        former_of = dict(
            zip(places[1:][follows].tolist(), places[:-1][follows].tolist(), strict=True)
        )
    starts = [0]
    for place, former in [*sorted(former_of.items()), (len(plan), -1)]:
        starts += range(starts[-1] + most_rows, place, most_rows)
        if former >= starts[-1]:
            starts.append(place)
    return starts if len(plan) else []


def weigh_corrections(plan: Records, labels: Records) -> None:
    """Of a part that is next to be learned. `labels` are those of the instances' ring."""
    if len(rows := plan["is_correction"].nonzero()[0]):
        factors = labels["undoing"][plan["at"][rows] % len(labels)]
        plan["weight"][rows] = np.minimum(plan["weight"][rows] * factors, MAX_WEIGHT)
