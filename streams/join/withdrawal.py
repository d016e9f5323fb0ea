"""Taking rows and labels back out of the join's tables, between blocks, for a command."""

import numpy as np

from streams.base.arrays import Booleans, Bytes, Int64s, Records
from streams.base.state import Arrays
from streams.join.pages import stretches
from streams.join.ring import SUPERSEDED, WAITING, has_label
from streams.join.tables import Tables


def labels_so_far(tables: Tables) -> Arrays:
    """Enough to tell later which of the labels that have yet to be learned came before now."""
    ring, serials = tables.instances, [np.zeros(0, np.int64)]
    span = ring.count("first"), ring.count("end")
    for _, (needs, entries) in stretches(*span, ring.needs, ring.entries):
        serials.append(entries["serial"][has_label(needs)])
    return {"records": tables.tally["records"].copy(), "labelled": np.concatenate(serials)}


def withdraw_labels_since(tables: Tables, then: Arrays, expired_label: float) -> int:
    """Their rows wait again, unless their wait has ended. Returns how many labels they are."""
    ring, (tally,), count = tables.instances, tables.tally, 0

    def are_new(needs: Bytes, entries: Records) -> Booleans:
        return has_label(needs) & ~np.isin(entries["serial"], then["labelled"])

    span = ring.count("unexpired"), ring.count("end")
    for _, (needs, entries) in stretches(*span, ring.needs, ring.entries):
        is_new = are_new(needs, entries)
        needs[is_new] = WAITING + (needs[is_new] & SUPERSEDED)
        count += int(is_new.sum())
    tally["waiting_rows"] += count
    ended = ring.discard(lambda n, e, given: are_new(n, e) & (given["label"] != expired_label))
    _free_slots(tables, ended)
    examples, early = (
        len(each.discard(lambda _, entries, __: entries["serial"] >= then["records"][0]))
        for each in (tables.examples, tables.early)
    )
    tally["waiting_labels"] -= early
    tally["unmatched"] += early
    return count + len(ended) + examples + early


def discard_rows(tables: Tables, serials: Int64s) -> int:
    """Returns how many of them were still there."""
    instances, examples = (
        ring.discard(lambda _, entries, __: np.isin(entries["serial"], serials))
        for ring in (tables.instances, tables.examples)
    )
    tables.tally["waiting_rows"] -= np.count_nonzero(instances["fate"] == WAITING)
    _free_slots(tables, instances)
    return len(instances) + len(examples)


def _free_slots(tables: Tables, entries: Records) -> None:
    slots, free = entries["slot"][entries["slot"] >= 0], int(tables.pace["free_slots"][0])
    tables.free_slots[free : free + len(slots)] = slots
    tables.pace["free_slots"] += len(slots)
