"""What one shard's join does about the records of others, and what it hands to a new one."""

import numpy as np

from streams.base.arrays import Booleans, Records, UInt64s
from streams.events.public import Label
from streams.events.rows import (
    ARRIVAL,
    AWAY,
    ELSEWHERE,
    EXAMPLE_ELSEWHERE,
    LABEL,
    UPDATE_ELSEWHERE,
    RowBlock,
)
from streams.join.fates import UNCOUNTED, recount_label
from streams.join.history import LABELLED
from streams.join.ring import NOT_FOUND, WAITING, entry_of, find, find_current, need_of
from streams.join.tables import (
    IS_LATE,
    REPLACES,
    Rules,
    Tables,
    drop_instance,
    let_go_of_label,
    stop_waiting,
)
from streams.kernels.compiled import inlined, kernel


@inlined
def _awaits_update(tables: Tables, key: np.uint64) -> bool:
    is_waiting = need_of(tables.instances, find_current(tables.instances, key)) == WAITING
    return bool(is_waiting and tables.habits[0].updates >= 0)


@kernel
def find_updatable(tables: Tables, keys: UInt64s, found: Booleans) -> None:
    for at in range(len(keys)):
        found[at] = _awaits_update(tables, keys[at])


@kernel
def claim_updates(tables: Tables, arrivals: Records) -> None:
    """That of a row that has waited here since before a raise is its label."""
    for at in range(len(arrivals)):
        if arrivals[at].kind == UPDATE_ELSEWHERE:
            arrivals[at].kind = LABEL if _awaits_update(tables, arrivals[at].key) else ELSEWHERE


@kernel
def take_notes(tables: Tables, rules: Rules, notes: Records) -> None:
    """An early label need not wait for a row that is elsewhere, nor a row for such an example."""
    for note in range(len(notes)):
        if notes[note].kind == EXAMPLE_ELSEWHERE:
            at = find_current(tables.instances, notes[note].key)
            if need_of(tables.instances, at) == WAITING:
                stop_waiting(tables, rules, at, LABELLED)
                drop_instance(tables, at)
        else:
            held = find(tables.early, notes[note].key)
            if held != NOT_FOUND and not entry_of(tables.early, held).traits & IS_LATE:
                recount_label(tables.fates, entry_of(tables.early, held).fate, UNCOUNTED)
                let_go_of_label(tables, held)


def early_labels(tables: Tables, spellings: list[Label] | None) -> RowBlock:
    """As if they came now, and were for another shard to count. Regression has no spellings."""
    ring = tables.early
    entries = np.concatenate([ring.entries[:0], *ring.live_entries()])
    given = np.concatenate([ring.labels[:0], *(own[in_use] for own, in_use in ring.labelled())])
    entries, given = (each[entries["traits"] & IS_LATE == 0] for each in (entries, given))
    codes, row_label = np.unique(given["label"], return_inverse=True)
    arrivals, now_ms = np.zeros(len(entries), ARRIVAL), int(tables.watermark.now["latest_ms"][0])
    arrivals["key"], arrivals["kind"], arrivals["content_key"] = entries["key"], LABEL, AWAY
    arrivals["time_ms"] = now_ms
    return RowBlock(
        np.arange(len(entries)),
        [0] * len(entries),
        codes.tolist() if spellings is None else [spellings[int(code)] for code in codes],
        row_label.astype(np.int32),
        [],
        [],
        np.zeros(len(entries) + 1, np.int64),
        np.zeros(0, np.int32),
        np.zeros(0),
        given["weight"].astype(np.float64),
        arrivals=arrivals,
        read_at_ms=now_ms,
        replaces=entries["traits"] & REPLACES > 0,
    )
