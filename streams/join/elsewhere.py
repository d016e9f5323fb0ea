"""The ids whose newest instance another shard has, so that their labels can be passed over."""

import numpy as np

from streams.base.arrays import Booleans, Int64s, Records, UInt64s
from streams.base.state import State
from streams.events.rows import AWAY, ELSEWHERE, EXAMPLE_ELSEWHERE, INSTANCE, LABEL
from streams.join.history import UNHEARD_OF, History, add_trace, trace_of
from streams.join.tables import TRACES_PER_WITNESS, is_witness
from streams.kernels.compiled import inlined, kernel
from streams.store.store import Store

_THERE, _HERE, _AWAITS_UPDATE_THERE = 1, 2, 3  # The last has waited at a parent since a raise.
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

    def sift(self, arrivals: Records, may_be_updates: Booleans, most: int) -> Booleans:
        """Which rows are this shard's business. It marks labels that it should not count."""
        self._make_room(len(arrivals), most)
        stays = np.ones(len(arrivals), np.bool_)
        _sift(
            self._ids, self._witnesses, self._are_forgotten, most, arrivals, may_be_updates, stays
        )
        return stays

    def add(self, keys: UInt64s, await_updates: Booleans, most: int) -> None:
        self._make_room(len(keys), most)
        _add(self._ids, self._witnesses, most, keys, await_updates)

    def snapshot(self) -> State:
        state = State({}, {"are_forgotten": self._are_forgotten}, {})
        return state.including(ids=self._ids.snapshot(), witnesses=self._witnesses.snapshot())

    def restore(self, state: State) -> None:
        self._are_forgotten = state.arrays["are_forgotten"].copy()
        self._ids = History.resumed(state.part("ids"), self._store)
        self._witnesses = History.resumed(state.part("witnesses"), self._store)

    def _make_room(self, keys: int, most: int) -> None:
        self._ids = self._ids.with_room(self._store, keys, most)
        self._witnesses = self._witnesses.with_room(self._store, keys, most // TRACES_PER_WITNESS)


@kernel
def _add(
    ids: History, witnesses: History, most: int, keys: UInt64s, await_updates: Booleans
) -> None:
    for at in range(len(keys)):
        _note(ids, witnesses, most, keys[at], _AWAITS_UPDATE_THERE if await_updates[at] else _THERE)


@kernel
def _sift(
    ids: History,
    witnesses: History,
    are_forgotten: Int64s,
    most: int,
    arrivals: Records,
    may_be_updates: Booleans,
    stays: Booleans,
) -> None:
    for row in range(len(arrivals)):
        key, kind = arrivals[row].key, arrivals[row].kind
        place = trace_of(ids, key).outcome
        is_there = place != UNHEARD_OF and place != _HERE
        if kind == ELSEWHERE or (may_be_updates[row] and place == _AWAITS_UPDATE_THERE):
            stays[row] = False
            _note(ids, witnesses, most, key, _THERE)
        elif kind == INSTANCE and is_there:
            _note(ids, witnesses, most, key, _HERE)
        elif kind == EXAMPLE_ELSEWHERE:
            stays[row] = False
        elif kind == LABEL:
            stays[row] = not is_there
            if place == UNHEARD_OF and is_witness(key) and arrivals[row].content_key != AWAY:
                was = trace_of(witnesses, key).outcome
                was_there = was != UNHEARD_OF and was != _HERE
                are_forgotten[0] = _PATIENCE if was_there else max(0, are_forgotten[0] - 1)
            if place == UNHEARD_OF and are_forgotten[0]:
                arrivals[row].content_key = AWAY


@inlined
def _note(ids: History, witnesses: History, most: int, key: np.uint64, place: int) -> None:
    add_trace(ids, most, key).outcome = place
    if is_witness(key):
        add_trace(witnesses, most // TRACES_PER_WITNESS, key).outcome = place
