"""Records that wait, in order of arrival. The one at position `at` is at place `at % size`.

Any of them may leave, and leaves a hole. Between blocks, a ring with many holes moves its records
to new positions. Their order stays, and no decision depends on more than that.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Bytes, Int64s, Record, Records
from streams.base.state import State
from streams.join.heap import NODE, pop, push
from streams.join.pages import as_pages, copy_records, next_page, page_start, read_pages, stretches
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import prefetch
from streams.store.store import Store

# What a record still needs: a label, a time or an instance, to be learned, or nothing. An instance
# that is retained has been learned, and stays in case its label is corrected.
WAITING, HELD, READY, DONE, RETAINED = range(5)
NEED_BITS = 7
# Flags beside a need. An instance is superseded when its id has come again, so that no label can
# meet it. A record is relabelled until the next snapshot, which would not see that from its need.
SUPERSEDED, RELABELLED = 8, 16
NOT_FOUND = -1

# Fixed once the record's block is done, so that a page of these is stored only once.
ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("serial", "i8"),  # how many records the join had taken before it
        ("weight", "f8"),
        ("sent", "f8"),  # the class or number that was predicted, or NaN
        # What the baselines said, less `sent`. A difference needs only half the bits.
        ("no_change", "f4"),
        ("usual", "f4"),
        ("chance", "f4"),  # what the scores need to know of the probabilities that were sent
        ("bytes", "i4"),  # of its features, or of a label's text
        ("turn", "u4"),  # its place among all the instances that have waited, which wraps
        ("rank", "u4"),  # When room runs out, the lowest leaves.
        ("slot", "i2"),
        ("traits", "u1"),
        ("fate", "u1"),  # as which a label has been counted
    ]
)
GIVEN_LABEL = np.dtype(
    [
        ("label", "f8"),
        ("weight", "f8"),
        ("hash", "i4"),
        ("delay", "u4"),  # how many records after its row it came, up to MOST_DELAY
        # These four are of the label that the row was last learned with.
        ("learned", "i4"),  # its hash, or one of the two below
        ("scored", "f4"),  # its class or number, or NaN
        ("turn", "u4"),  # how many labels had been scored before the row's first, which wraps
        ("undoing", "f4"),  # the factor on the weight of its correction
    ]
)
MOST_DELAY = (1 << 32) - 1
NOT_YET, UNLEARNED = 0, -1  # The second has had its turn, but the model knows nothing of it.
# Positions are in use from `first` to `end`. Those from `unexpired` on can be found, and those
# before `exposed` are among the `losers`. None before `horizon` is retained, and none before
# `released` is held for corrections.
_MARKS = ("first", "unexpired", "exposed", "end", "rows", "bytes", "ready", "losers")
_MARKS_OF_CORRECTIONS = ("horizon", "released", "retained", "retained_bytes")
MARKS = np.dtype([(name, "i8") for name in _MARKS + _MARKS_OF_CORRECTIONS])


class Discarded(NamedTuple):
    needs: Bytes  # without flags
    slots: Records  # those that they still had


class Ring(NamedTuple):
    marks: Records  # one record
    entries: Records
    needs: Bytes
    labels: Records  # of those that are held, ready or retained
    # By hash: the position after the newest record. Old ones drop out by their position alone.
    buckets: Int64s
    previous: Int64s  # likewise, of the next older record in the same bucket
    ready: Records  # a heap, so that the oldest is learned first
    losers: Records  # a heap of those that may have to make room, and of some that have left

    @classmethod
    def empty(cls, store: Store, rows: int = 0) -> "Ring":
        size = next_page(rows)
        return cls(
            np.zeros(1, MARKS),
            buckets=store.zeros((1 << (size.bit_length() - 1),), np.int64, is_index=True),
            needs=store.zeros((size,), np.uint8, is_index=True),
            previous=store.zeros((size,), np.int64),
            entries=store.zeros((size,), ENTRY),
            labels=store.zeros((size,), GIVEN_LABEL),
            ready=store.zeros((size,), NODE),
            losers=np.zeros(0, NODE),
        )

    def count(self, mark: str) -> int:
        return int(self.marks[mark][0])

    @property
    def first_serial(self) -> float:
        first, _, _, end, *_ = self.marks[0].item()
        return int(self.entries["serial"][first % len(self.entries)]) if first < end else math.inf

    def live_serials(self, lowest: int, highest: int, room: Int64s) -> Int64s:
        """In order, at the start of `room`."""
        return room[: _list_serials(self, lowest, highest, room)]

    def live_entries(self) -> Iterator[Records]:
        first, _, _, end, *_ = self.marks[0].item()
        for _, (needs, entries) in stretches(first, end, self.needs, self.entries):
            yield entries[needs != DONE]

    def labelled(self) -> Iterator[tuple[Records, Booleans]]:
        """Stretches of `labels`, and which of each are in use."""
        first, _, _, end, *_ = self.marks[0].item()
        for _, (needs, labels) in stretches(first, end, self.needs, self.labels):
            yield labels, has_label(needs)

    def with_room(self, store: Store, rows: int, most_rows: int, may_overflow: bool) -> "Ring":
        """If the store has no room, this one can still be used."""
        first, _, _, end, live, _, _, losers, *_ = self.marks[0].item()
        size, start = len(self.entries), next_page(end)
        if next_page(end + rows) - first <= size and losers <= size:
            return self._with_losers(store) if may_overflow else self
        # Records that move are stored again. So only a full ring is content with few holes.
        full_size = most_rows + most_rows // 4
        holes = live // 8 if size >= full_size else live
        if start - first <= size and next_page(live + holes + rows) < size:
            ring = self._with_losers(store) if may_overflow else self
            close_holes(ring, start)  # on pages that have not been used, since those are stored
        else:
            span = end - first + rows
            ring = Ring.empty(store, next_page(max(min(2 * span, full_size), span + span // 8)))
            ring.marks[:] = self.marks
            ring = ring._with_losers(store) if may_overflow or len(self.losers) else ring
            copy_records(self.entries, ring.entries, page_start(first), end)
            copy_records(self.needs, ring.needs, first, end)
            for _, (needs, old, new) in stretches(first, end, self.needs, self.labels, ring.labels):
                in_use = np.flatnonzero(has_label(needs))
                new[in_use] = old[in_use]
        _index(ring)
        return ring

    def snapshot(self) -> State:
        """Without the needs and labels, which go on changing. A `NeedLog` has those."""
        pages = as_pages(self.entries, self.count("first"), self.count("end"))
        return pages._replace(arrays=pages.arrays | {"marks": self.marks})

    @classmethod
    def resumed(cls, state: State, store: Store) -> "Ring":
        """Set its needs and labels, and then call `indexed`."""
        first, _, _, end, live, *_ = state.arrays["marks"][0].item()
        # With room to go on, since growing takes about as long as a restart.
        ring = cls.empty(store, next_page(max(end - first, live + live // 2)))
        ring.marks[:] = state.arrays["marks"]
        read_pages(state, first, ring.entries)
        return ring

    def indexed(self, store: Store) -> "Ring":
        ring = self._with_losers(store) if self.count("exposed") > self.count("first") else self
        _index(ring)
        return ring

    def discard(self, is_leaving: Callable[[Bytes, Records, Records], Booleans]) -> Discarded:
        """`is_leaving` gets stretches of the needs, entries and labels."""
        (marks,), gone, slots = self.marks, [self.needs[:0]], [self.entries["slot"][:0]]
        first, end, new_first = int(marks["first"]), int(marks["end"]), None
        for start, views in stretches(first, end, self.needs, self.entries, self.labels):
            needs, entries, labels = views
            leaves = is_leaving(*views) & (needs != DONE)
            has_had_turn = has_label(needs) & (labels["learned"] != NOT_YET)
            slots.append(entries["slot"][leaves & ~has_had_turn & (entries["slot"] >= 0)])
            gone.append(needs[leaves] & NEED_BITS)
            needs[leaves] = DONE
            marks["rows"] -= len(gone[-1])
            marks["bytes"] -= entries["bytes"][leaves].sum()
            if new_first is None and (is_live := needs != DONE).any():
                new_first = start + int(is_live.argmax())
        marks["first"] = end if new_first is None else new_first
        for mark in ("unexpired", "exposed"):
            marks[mark] = max(marks[mark], marks["first"])
        self.buckets[:] = 0
        _index(self)
        return Discarded(np.concatenate(gone), np.concatenate(slots))

    def _with_losers(self, store: Store) -> "Ring":
        if len(self.losers):
            return self
        return self._replace(losers=store.zeros((2 * len(self.entries),), NODE))


def has_label(needs: Bytes) -> Booleans:
    return np.asarray((needs & NEED_BITS != WAITING) & (needs != DONE))


@kernel
def _list_serials(ring: Ring, lowest: int, highest: int, serials: Int64s) -> int:
    at, after, found = ring.marks[0].first, ring.marks[0].end, 0
    while at < after:  # A hole keeps its entry, so serials go up.
        middle = (at + after) >> 1
        at, after = (middle + 1, after) if entry_of(ring, middle).serial < lowest else (at, middle)
    while at < ring.marks[0].end and found < len(serials) and entry_of(ring, at).serial <= highest:
        serials[found] = entry_of(ring, at).serial
        at, found = at + 1, found + (need_of(ring, at) != DONE)
    return found


@kernel
def close_holes(ring: Ring, start: int) -> None:
    """Move the records to the positions from `start` on. None overtakes another in the arrays."""
    marks, end = ring.marks[0], start
    unexpired = exposed = horizon = released = start
    for at in range(marks.first, marks.end):
        if need_of(ring, at) != DONE:
            old, new = place_of(ring, at), place_of(ring, end)
            ring.entries[new], ring.needs[new] = ring.entries[old], ring.needs[old]
            if need_of(ring, at) != WAITING:
                ring.labels[new] = ring.labels[old]
            unexpired, exposed = unexpired + (at < marks.unexpired), exposed + (at < marks.exposed)
            horizon, released = horizon + (at < marks.horizon), released + (at < marks.released)
            end += 1
    marks.first, marks.unexpired, marks.exposed, marks.end = start, unexpired, exposed, end
    marks.horizon, marks.released = horizon, released


@kernel
def _index(ring: Ring) -> None:
    marks = ring.marks[0]
    marks.ready = marks.losers = marks.retained = marks.retained_bytes = 0
    for at in range(marks.first, marks.end):
        need = need_of(ring, at)
        if need != DONE:
            _link(ring, at)
        if need == READY:
            make_ready(ring, at)
        elif need == RETAINED:
            retain(ring, at)
        elif need != DONE and at < marks.exposed:
            expose(ring, at)


@inlined
def place_of(ring: Ring, at: int) -> int:
    return int(np.uint64(at) % np.uint64(len(ring.entries)))


@inlined
def entry_of(ring: Ring, at: int) -> Record:
    return ring.entries[place_of(ring, at)]


@inlined
def label_of(ring: Ring, at: int) -> Record:
    return ring.labels[place_of(ring, at)]


@inlined
def need_of(ring: Ring, at: int) -> int:
    return DONE if at == NOT_FOUND else int(np.int64(ring.needs[place_of(ring, at)]) & NEED_BITS)


@inlined
def set_need(ring: Ring, at: int, need: int) -> None:
    """Its flags stay."""
    place = place_of(ring, at)
    ring.needs[place] = np.int64(ring.needs[place]) & ~NEED_BITS | need


@inlined
def set_flag(ring: Ring, at: int, flag: int, is_set: bool) -> None:
    place = place_of(ring, at)
    ring.needs[place] = np.int64(ring.needs[place]) & ~flag | flag * is_set


@inlined
def is_superseded(ring: Ring, at: int) -> bool:
    return bool(np.int64(ring.needs[place_of(ring, at)]) & SUPERSEDED)


@inlined
def _bucket_of(ring: Ring, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(ring.buckets) - 1)


@inlined
def fetch(ring: Ring, key: np.uint64, has_bucket: bool) -> None:
    """Start to bring a key's bucket into the CPU's cache, or after that, its newest record."""
    if has_bucket:
        place = place_of(ring, ring.buckets[_bucket_of(ring, key)] - 1)
        prefetch(ring.entries, place, 0)
        prefetch(ring.needs, place, 0)
        prefetch(ring.previous, place, 0)
    else:
        prefetch(ring.buckets, _bucket_of(ring, key), 0)


@inlined
def _link(ring: Ring, at: int) -> None:
    key = entry_of(ring, at).key
    if key != np.uint64(0):
        ring.previous[place_of(ring, at)] = ring.buckets[_bucket_of(ring, key)]
        ring.buckets[_bucket_of(ring, key)] = at + 1


@inlined
def append(ring: Ring, key: np.uint64, serial: int, size: int, need: int) -> int:
    """A record with key 0 cannot be found."""
    marks = ring.marks[0]
    at, entry = marks.end, entry_of(ring, marks.end)
    entry.key, entry.serial, entry.bytes = key, serial, size
    ring.needs[place_of(ring, at)] = need
    marks.end, marks.rows, marks.bytes = at + 1, marks.rows + 1, marks.bytes + size
    _link(ring, at)
    return int(at)


@inlined
def remove(ring: Ring, at: int) -> None:
    marks = ring.marks[0]
    ring.needs[place_of(ring, at)] = DONE
    marks.rows, marks.bytes = marks.rows - 1, marks.bytes - entry_of(ring, at).bytes
    while marks.first < marks.end and need_of(ring, marks.first) == DONE:
        marks.first += 1
    marks.unexpired = max(marks.unexpired, marks.first)
    marks.exposed = max(marks.exposed, marks.first)


@inlined
def _find(ring: Ring, key: np.uint64, takes_any_need: bool) -> int:
    """On its way, it unlinks the records that can never be found again."""
    marks, bucket, newer = ring.marks[0], _bucket_of(ring, key), NOT_FOUND
    at = ring.buckets[bucket] - 1 if marks.rows else NOT_FOUND
    while at >= marks.unexpired:
        older, need = ring.previous[place_of(ring, at)], need_of(ring, at)
        if need <= HELD or (need != DONE and not is_superseded(ring, at)):
            if entry_of(ring, at).key == key and (takes_any_need or need <= HELD):
                return int(at)
            newer = at
        elif newer == NOT_FOUND:
            ring.buckets[bucket] = older
        else:
            ring.previous[place_of(ring, newer)] = older
        at = older - 1
    return NOT_FOUND


@inlined
def find(ring: Ring, key: np.uint64) -> int:
    """The newest record with this key that is waiting or held."""
    return _find(ring, key, False)


@inlined
def find_current(ring: Ring, key: np.uint64) -> int:
    """The last record that had this key, whatever it needs, unless it has left."""
    at = _find(ring, key, True)
    return NOT_FOUND if at == NOT_FOUND or is_superseded(ring, at) else at


@inlined
def find_latest(ring: Ring, key: np.uint64) -> int:
    """As `find`, but nothing if a later record had the key, whatever has become of that."""
    at = find(ring, key)
    return NOT_FOUND if at == NOT_FOUND or is_superseded(ring, at) else at


@inlined
def make_ready(ring: Ring, at: int) -> None:
    set_need(ring, at, READY)
    push(ring.ready, ring.marks[0].ready, 0, at)
    ring.marks[0].ready += 1


@inlined
def take_ready(ring: Ring) -> int:
    """The oldest record that is ready. The caller removes or retains it."""
    ring.marks[0].ready -= 1
    return pop(ring.ready, ring.marks[0].ready)


@inlined
def may_retain(ring: Ring, at: int) -> bool:
    marks = ring.marks[0]
    return bool(at >= max(marks.horizon, marks.unexpired) and not is_superseded(ring, at))


@inlined
def retain(ring: Ring, at: int) -> None:
    set_need(ring, at, RETAINED)
    ring.marks[0].retained += 1
    ring.marks[0].retained_bytes += entry_of(ring, at).bytes


@inlined
def stop_retaining(ring: Ring, at: int) -> None:
    """The caller removes it, or makes it ready."""
    ring.marks[0].retained -= 1
    ring.marks[0].retained_bytes -= entry_of(ring, at).bytes


@inlined
def drop_retained(ring: Ring, at: int) -> None:
    stop_retaining(ring, at)
    remove(ring, at)


@inlined
def drop_oldest_retained(ring: Ring) -> None:
    """There must be one. Older rows are not retained from now on, so no search goes back."""
    at = max(ring.marks[0].horizon, ring.marks[0].first)
    while need_of(ring, at) != RETAINED:
        at += 1
    ring.marks[0].horizon = at + 1
    drop_retained(ring, at)


@inlined
def expose(ring: Ring, at: int) -> None:
    push(ring.losers, ring.marks[0].losers, int(np.int64(entry_of(ring, at).rank)), at)
    ring.marks[0].losers += 1


@inlined
def take_loser(ring: Ring) -> int:
    """The exposed record of the lowest rank that is waiting or held, if there is one."""
    marks = ring.marks[0]
    while marks.losers:
        marks.losers -= 1
        at = pop(ring.losers, marks.losers)
        if at >= marks.first and need_of(ring, at) <= HELD:
            return at
    return NOT_FOUND
