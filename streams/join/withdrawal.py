"""Taking rows and labels back out of the join's tables, between blocks, for a command."""

import numpy as np

from streams.base.arrays import Booleans, Bytes, Int64s, Records
from streams.join.fates import UNCOUNTED
from streams.join.pages import stretches
from streams.join.ring import (
    NEED_BITS,
    NOT_YET,
    RELABELLED,
    RETAINED,
    SUPERSEDED,
    UNLEARNED,
    WAITING,
    Discarded,
    has_label,
)
from streams.join.tables import Tables


def withdraw_labels_since(tables: Tables, serial: int, expired_label: float) -> int:
    """Returns how many of them had yet to be learned.

    A row that loses its first label waits again, unless its wait has ended. One that has been
    learned stays retained, and any correction is news to the model.
    """
    ring, (tally,), (habits,), count = tables.instances, tables.tally, tables.habits, 0

    def are_new(needs: Bytes, entries: Records, given: Records) -> Booleans:
        return np.asarray(has_label(needs) & (entries["serial"] + given["delay"] >= serial))

    span = ring.count("unexpired"), ring.count("end")
    for _, (needs, entries, given) in stretches(*span, ring.needs, ring.entries, ring.labels):
        is_new, is_first = are_new(needs, entries, given), given["learned"] == NOT_YET
        is_retained = needs & NEED_BITS == RETAINED
        count += int(np.count_nonzero(is_new & ~is_retained))
        tally["waiting_rows"] += np.count_nonzero(is_new & is_first)
        new_needs = np.where(is_first, WAITING, RETAINED) | RELABELLED | needs & SUPERSEDED
        needs[is_new] = new_needs[is_new]
        undone = is_new & ~is_first
        given["hash"][undone] = given["learned"][undone] = UNLEARNED
        given["undoing"][undone] = 1.0
    ring.marks["horizon"] = 0
    ended = ring.discard(
        lambda needs, entries, given: (
            are_new(needs, entries, given)
            & (needs & NEED_BITS != RETAINED)
            & (given["label"] != expired_label)
        )
    )
    _free_slots(tables, ended)
    examples = len(tables.examples.discard(are_new).needs)
    tables.early.discard(are_new)
    left = sum(np.count_nonzero(each["fate"] != UNCOUNTED) for each in tables.early.live_entries())
    early = int(tally["waiting_labels"] - left)
    tally["waiting_labels"] -= early
    tally["unmatched"] += early
    tables.corrections["delay"][tables.corrections["serial"] >= serial] = 0
    habits["withdrawn_from"], habits["withdrawn_until"] = serial, tally["records"]
    return count + len(ended.needs) + examples + early


def discard_rows(tables: Tables, serials: Int64s) -> int:
    """Returns how many of them had yet to be learned."""
    instances, examples = (
        ring.discard(lambda _, entries, __: np.isin(entries["serial"], serials))
        for ring in (tables.instances, tables.examples)
    )
    tables.tally["waiting_rows"] -= np.count_nonzero(instances.needs == WAITING)
    _free_slots(tables, instances)
    return int(np.count_nonzero(instances.needs != RETAINED)) + len(examples.needs)


def _free_slots(tables: Tables, rows: Discarded) -> None:
    free = int(tables.pace["free_slots"][0])
    tables.free_slots[free : free + len(rows.slots)] = rows.slots
    tables.pace["free_slots"] += len(rows.slots)
