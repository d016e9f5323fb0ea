"""Records by key, for kernels. They lie in the order in which their keys first came."""

from typing import NamedTuple

import numpy as np

from streams.base.array_checks import require
from streams.base.arrays import Booleans, Float32s, Floats, Int32s, Int64s
from streams.base.state import Arrays, State
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import prefetch
from streams.store.store import Store

KEY, LAST_USE, FIRST_FREE_WORD = range(3)
KEY_BITS = 52  # A key is a whole number above 0, which a word holds exactly.
BLANK = 0  # the place of a record of zeros, which stands for any key that is absent

_CHANGED = 0
_PART_BYTES = 4_000_000
_FEWEST_BYTES_TO_SETTLE = 250_000
_SAMPLED_USES = 4_096
_WORDS_PER_LINE = 8


class Rows(NamedTuple):
    """A table as kernels take it."""

    end: Int64s  # one number: the place after the last record
    words: Floats
    halves: Float32s  # the same memory, for values that need less precision
    slots: Int32s  # open addressing, from a key to its place
    stored_in: Int32s  # by place: the settled part that has the record as it is now


class KeyedTable:
    def __init__(self, store: Store, width: int) -> None:
        self._store = store
        self._parts: dict[int, Arrays] = {}  # oldest first
        self._next_part = 1
        self._allocate(1, 64, width)

    def __len__(self) -> int:
        return int(self.rows.end[0]) - 1

    @property
    def records(self) -> Floats:
        return self.rows.words[1 : 1 + len(self)]

    def make_room(self, keys: int) -> None:
        old, end = self.rows, 1 + len(self)
        if end + keys > len(old.words):
            self._allocate(end, 2 * (end + keys), old.words.shape[1])
            self.rows.words[:end], self.rows.stored_in[:end] = old.words[:end], old.stored_in[:end]
            _index(self.rows)

    def widen(self, width: int) -> None:
        """The new words of every record are 0."""
        old, end = self.rows, 1 + len(self)
        if width > old.words.shape[1]:
            self._allocate(end, len(old.words), width)
            self.rows.words[:end, : old.words.shape[1]] = old.words[:end]
            self._parts = {}
            _index(self.rows)

    def sampled_uses(self) -> Floats:
        return self.records[:: 1 + len(self) // _SAMPLED_USES, LAST_USE]

    def drop_unused_since(self, use: float) -> None:
        _drop_unused(self.rows, use)
        self._parts = {}
        _index(self.rows)

    def places_of(self, keys: Floats) -> Int64s:
        """Among `records`, or -1 for a key that is absent."""
        own = self.records[:, KEY]
        if not len(own):
            return np.full(len(keys), -1)
        order = own.argsort()
        places = order[own.searchsorted(keys, sorter=order).clip(max=len(own) - 1)]
        return np.where(own[places] == keys, places, -1)

    def drop(self, leaves: Booleans) -> int:
        """By record. Returns how many they are."""
        if leaves.any():
            self.records[leaves, LAST_USE] = -1.0
            self.drop_unused_since(0.0)
        return int(leaves.sum())

    def to_edit(self) -> Float32s:
        """The halves of all records, which then count as changed."""
        self._parts, self.rows.stored_in[: 1 + len(self)] = {}, _CHANGED
        return self.rows.halves[1 : 1 + len(self)]

    def load(self, records: Floats) -> None:
        """Raises a ValueError if they are not a table's."""
        require(records.shape[1] == self.rows.words.shape[1], "a table's width")
        keys = records[:, KEY]
        require((keys > 0) & (keys <= 2**KEY_BITS), "a table's keys")
        self._allocate(1 + len(records), 1 + len(records), records.shape[1])
        self.records[:], self._parts = records, {}
        _index(self.rows)

    def snapshot(self) -> State:
        """What has changed becomes new parts. Old ones go once most of what is stored is stale."""
        words, stored_in = self.rows.words, self.rows.stored_in[: 1 + len(self)]
        changed = np.count_nonzero(stored_in[1:] == _CHANGED)
        stored = changed + sum(len(part["places"]) for part in self._parts.values())
        while stored > 2 * len(self):
            places = self._parts.pop(oldest := next(iter(self._parts)))["places"]
            still_there = places[stored_in[places] == oldest]
            stored_in[still_there] = _CHANGED
            stored -= len(places) - len(still_there)
        places, size = 1 + np.flatnonzero(stored_in[1:] == _CHANGED), words[0].nbytes
        while len(places) * size >= _FEWEST_BYTES_TO_SETTLE:
            part, places = np.split(places, [_PART_BYTES // size])
            self._parts[self._next_part] = self._store.settled(self._copy_of(part))
            stored_in[part], self._next_part = self._next_part, self._next_part + 1
        facts = {"records": len(self), "next_part": self._next_part}
        return State(
            facts, self._copy_of(places), {str(n): each for n, each in self._parts.items()}
        )

    def restore(self, state: State) -> None:
        end, self._next_part = 1 + state.facts["records"], state.facts["next_part"]
        self._allocate(end, end + end // 2, state.arrays["words"].shape[1])
        numbers = sorted(map(int, state.settled))
        self._parts = {n: self._store.settled(state.settled[str(n)]) for n in numbers}
        for number, part in (*self._parts.items(), (_CHANGED, state.arrays)):
            self.rows.words[part["places"]] = part["words"]
            self.rows.stored_in[part["places"]] = number
        _index(self.rows)

    def _copy_of(self, places: Int64s) -> Arrays:
        return {"places": places.astype(np.int32), "words": self.rows.words[places]}

    def _allocate(self, end: int, size: int, width: int) -> None:
        words = self._store.zeros((size, width), np.float64)
        slots = self._store.zeros((1 << (size + size // 2).bit_length(),), np.int32, is_index=True)
        stored_in = self._store.zeros((size,), np.int32, is_index=True)
        self.rows = Rows(np.array([end]), words, words.view(np.float32), slots, stored_in)


@inlined
def _slot_of(rows: Rows, key: float) -> int:
    mask = len(rows.slots) - 1
    slot = int(key) & mask
    while rows.slots[slot] != BLANK and rows.words[rows.slots[slot], KEY] != key:
        slot = (slot + 1) & mask
    return slot


@inlined
def fetch(rows: Rows, key: float, has_slot: bool) -> None:
    """Start to bring a key's slot into the CPU's cache, or after that, its likely record."""
    slot = int(key) & (len(rows.slots) - 1)
    if has_slot:
        at, width = np.int64(rows.slots[slot]), rows.words.shape[1]
        prefetch(rows.stored_in, at, 0)
        for word in range(0, width + _WORDS_PER_LINE - 1, _WORDS_PER_LINE):
            prefetch(rows.words, at, min(word, width - 1))
    else:
        prefetch(rows.slots, slot, 0)


@inlined
def to_read(rows: Rows, key: float) -> int:
    return int(rows.slots[_slot_of(rows, key)])


@inlined
def to_change(rows: Rows, key: float, use: float) -> int:
    """A new key gets a record of zeros, for which there must be room."""
    slot = _slot_of(rows, key)
    if rows.slots[slot] == BLANK:
        rows.slots[slot], rows.words[rows.end[0], KEY] = rows.end[0], key
        rows.end[0] += 1
    at = int(rows.slots[slot])
    rows.words[at, LAST_USE], rows.stored_in[at] = use, _CHANGED
    return at


@kernel
def _index(rows: Rows) -> None:
    """The slots must be empty, and no key needs to be compared."""
    mask = len(rows.slots) - 1
    for at in range(1, rows.end[0]):
        slot = int(rows.words[at, KEY]) & mask
        while rows.slots[slot] != BLANK:
            slot = (slot + 1) & mask
        rows.slots[slot] = at


@kernel
def _drop_unused(rows: Rows, use: float) -> None:
    end, bits = 1, rows.words.view(np.uint64)
    for at in range(1, rows.end[0]):
        stays, rows.stored_in[at] = rows.words[at, LAST_USE] >= use, _CHANGED
        for word in range(bits.shape[1]):
            value, bits[at, word] = bits[at, word], 0
            bits[end, word] = value if stays else np.uint64(0)
        end += stays
    rows.end[0] = end
    for slot in range(len(rows.slots)):
        rows.slots[slot] = BLANK
