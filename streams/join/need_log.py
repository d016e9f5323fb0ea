"""The part of a ring that changes, its needs and labels, as a log of changes for snapshots.

A record that is still just waiting is not in it. Each record changes only a few times, so the log
needs no compaction: a part goes when all of its records have left the ring.
"""

import numpy as np

from streams.base.arrays import Bytes, Int64s, Records
from streams.base.state import Arrays, State
from streams.join import pages
from streams.join.ring import GIVEN_LABEL, RELABELLED, WAITING, Ring, has_label
from streams.store.store import Store


def changes(positions: Int64s, needs: Bytes, labels: Records) -> Arrays:
    """`labels` are only of those that have one."""
    return {"positions": positions, "needs": needs, "labels": labels}


def _no_changes() -> Arrays:
    return changes(np.zeros(0, np.int64), np.zeros(0, np.uint8), np.zeros(0, GIVEN_LABEL))


class NeedLog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next_part = 0
        self.start_again()

    def start_again(self) -> None:
        """Call it when all labels have changed."""
        self._parts: list[tuple[str, int, Arrays]] = []  # with names and last positions
        self._open = _no_changes()
        # The needs that the log gives to the positions before `_end`, as a ring.
        self._logged, self._end = np.zeros(0, np.uint8), 0

    def snapshot(self, ring: Ring) -> State:
        first, end = ring.count("first"), ring.count("end")
        if len(self._logged) != len(ring.needs):
            logged = self._store.zeros(ring.needs.shape, np.uint8)
            pages.copy_records(self._logged, logged, first, self._end)
            self._logged = logged
        for _, (logged,) in pages.stretches(max(first, self._end), end, self._logged):
            logged[:] = WAITING
        self._end = end
        self._parts = [part for part in self._parts if part[1] >= first]
        arrays = (ring.needs, ring.labels, self._logged)
        for start, (needs, labels, logged) in pages.stretches(first, end, *arrays):
            if len(at := np.flatnonzero(needs != logged)):
                needs[at] &= ~np.uint8(RELABELLED)
                self._add(changes(start + at, needs[at], labels[at[has_label(needs[at])]]))
                logged[at] = needs[at]
        facts = {"parts": [part[:2] for part in self._parts], "next_part": self._next_part}
        return State(facts, self._open, {name: part for name, _, part in self._parts})

    @classmethod
    def replayed(cls, state: State, ring: Ring, store: Store) -> "NeedLog":
        """Onto a ring whose records are all waiting."""
        log, first, size = cls(store), ring.count("first"), len(ring.needs)
        log._next_part, log._open = state.facts["next_part"], state.arrays
        for name, last in state.facts["parts"]:
            log._parts.append((name, last, store.settled(state.settled[name])))
        for part in (*(part for _, _, part in log._parts), log._open):
            positions, needs = part["positions"], part["needs"]
            _set(ring.needs, positions, needs, first)
            _set(ring.labels, positions[has_label(needs)], part["labels"], first)
        log._logged, log._end = store.zeros((size,), np.uint8), ring.count("end")
        pages.copy_records(ring.needs, log._logged, first, log._end)
        return log

    def _add(self, new: Arrays) -> None:
        part = {name: np.concatenate([self._open[name], new[name]]) for name in new}
        if len(part["positions"]) >= pages.PAGE_ROWS:
            last = int(part["positions"].max())
            self._parts.append((str(self._next_part), last, self._store.settled(part)))
            part, self._next_part = _no_changes(), self._next_part + 1
        self._open = part


def _set(ring: Records, positions: Int64s, values: Records, first: int) -> None:
    """Of the values for one position, the last counts."""
    positions, newest = np.unique(positions[::-1], return_index=True)
    is_live = positions >= first
    ring[positions[is_live] % len(ring)] = values[::-1][newest[is_live]]
