"""The ids whose newest instance another shard has, so that their labels can be passed over."""

import numpy as np

from streams.base.arrays import Booleans, Int64s, Records, UInt64s
from streams.base.state import State
from streams.events.rows import ARRIVAL, AWAY, ELSEWHERE, INSTANCE, LABEL
from streams.join.history import UNHEARD_OF, History, add_trace, trace_of
from streams.join.tables import TRACES_PER_WITNESS, is_witness
from streams.kernels.compiled import inlined, kernel
from streams.store.store import Store

_THERE, _HERE = 1, 2
# The labels of this shard's own rows are unheard of too, and come in between.
_PATIENCE = 16


class Elsewhere:
    """It remembers the newest. A label of one that it has forgotten waits, and meets no row."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._ids, self._witnesses = History.empty(store), History.empty(store)
        # Above 0 while witnesses show that labels come for ids that `_ids` has forgotten.
        self._are_forgotten = np.zeros(1, np.int64)

    @property
    def is_empty(self) -> bool:
        return not self._ids.marks["end"][0]

    def sift(self, arrivals: Records, most: int) -> Booleans:
        """Which rows are this shard's business. It marks labels that it should not count."""
        self._ids = self._ids.with_room(self._store, len(arrivals), most)
        self._witnesses = self._witnesses.with_room(
            self._store, len(arrivals), most // TRACES_PER_WITNESS
        )
        stays = np.ones(len(arrivals), np.bool_)
        _sift(self._ids, self._witnesses, self._are_forgotten, most, arrivals, stays)
        return stays

    def add(self, keys: UInt64s, most: int) -> None:
        notes = np.zeros(len(keys), ARRIVAL)
        notes["key"], notes["kind"] = keys, ELSEWHERE
        self.sift(notes, most)

    def snapshot(self) -> State:
        state = State({}, {"are_forgotten": self._are_forgotten}, {})
        return state.including(ids=self._ids.snapshot(), witnesses=self._witnesses.snapshot())

    def restore(self, state: State) -> None:
        self._are_forgotten = state.arrays["are_forgotten"].copy()
        self._ids = History.resumed(state.part("ids"), self._store)
        self._witnesses = History.resumed(state.part("witnesses"), self._store)


@kernel
def _sift(
    ids: History,
    witnesses: History,
    are_forgotten: Int64s,
    most: int,
    arrivals: Records,
    stays: Booleans,
) -> None:
    for row in range(len(arrivals)):
        key, kind = arrivals[row].key, arrivals[row].kind
        if kind == ELSEWHERE:
            stays[row] = False
            _note(ids, witnesses, most, key, _THERE)
        elif kind == INSTANCE and trace_of(ids, key).outcome == _THERE:
            _note(ids, witnesses, most, key, _HERE)
        elif kind == LABEL:
            place = trace_of(ids, key).outcome
            stays[row] = place != _THERE
            if place == UNHEARD_OF and is_witness(key) and arrivals[row].content_key != AWAY:
                is_there = trace_of(witnesses, key).outcome == _THERE
                are_forgotten[0] = _PATIENCE if is_there else max(0, are_forgotten[0] - 1)
            if place == UNHEARD_OF and are_forgotten[0]:
                arrivals[row].content_key = AWAY


@inlined
def _note(ids: History, witnesses: History, most: int, key: np.uint64, place: int) -> None:
    add_trace(ids, most, key).outcome = place
    if is_witness(key):
        add_trace(witnesses, most // TRACES_PER_WITNESS, key).outcome = place
