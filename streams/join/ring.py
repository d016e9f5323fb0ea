"""Records in order of arrival, which can be found by key. Record `n` is at place `n % size`."""

from typing import NamedTuple

import numpy as np

from streams.arrays import Bytes, Int64s, Record, Records
from streams.compiled import inlined, kernel
from streams.state import State

# What a record still needs: a label, a time or an instance, to be learned, or nothing.
WAITING, HELD, READY, DONE = range(4)
NOT_FOUND = -1

# Fixed once the record's block is done, so that a page of these is stored only once.
ENTRY = np.dtype(
    [
        ("key", "u8"),
        ("stamp_ms", "i8"),
        ("weight", "f8"),
        ("sent", "f8"),  # the class or number that was predicted, or NaN
        # What the baselines said, less `sent`. A difference needs only half the bits.
        ("no_change", "f4"),
        ("usual", "f4"),
        ("slot", "i4"),
        ("bytes", "i4"),  # of its features, if they are kept
    ]
)
LESSON = np.dtype([("label", "f8"), ("weight", "f8")])
# Records from `first` are kept, those from `unexpired` can be found, and `end` is the next.
MARKS = np.dtype([(name, "i8") for name in ("first", "unexpired", "end", "bytes", "ready")])

_PAGE_ROWS = 8_192


class Ring(NamedTuple):
    marks: Records  # one record
    entries: Records
    needs: Bytes
    lessons: Records  # of those that are held or ready
    buckets: Int64s  # by hash: the newest record. Old ones drop out by their number alone.
    previous: Int64s  # the next older record in the same bucket
    ready: Int64s  # a heap, so that the oldest is learned first

    @classmethod
    def empty(cls, rows: int = 0) -> "Ring":
        size = max(_PAGE_ROWS, 1 << rows.bit_length())
        return cls(
            np.zeros(1, MARKS),
            np.zeros(size, ENTRY),
            np.full(size, DONE, np.uint8),
            np.zeros(size, LESSON),
            np.full(size, NOT_FOUND),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
        )

    def count(self, mark: str) -> int:
        return int(self.marks[mark][0])

    def with_room(self, rows: int) -> "Ring":
        fits = self.count("end") - self.count("first") + rows <= len(self.entries)
        return self if fits else Ring.resumed(self.checkpoint(), rows)

    def checkpoint(self) -> State:
        first, end, size = self.count("first"), self.count("end"), len(self.entries)
        pages = {
            str(start): {"entries": self.entries[start % size :][: min(_PAGE_ROWS, end - start)]}
            for start in range(first - first % _PAGE_ROWS, end + 1, _PAGE_ROWS)
        }
        _, open_page = pages.popitem()
        needs = np.roll(self.needs, -first)[: end - first]
        places = (first + np.flatnonzero((needs == HELD) | (needs == READY))) % size
        arrays = {"marks": self.marks, "needs": needs, "lessons": self.lessons[places]}
        return State({}, arrays | open_page, pages)

    @classmethod
    def resumed(cls, state: State, more_rows: int = 0) -> "Ring":
        needs, first = state.arrays["needs"], int(state.arrays["marks"]["first"][0])
        ring = cls.empty(len(needs) + more_rows)
        size, start = len(ring.entries), first - first % _PAGE_ROWS
        ring.marks[:] = state.arrays["marks"]
        for page in (
            *(state.settled[name] for name in sorted(state.settled, key=int)),
            state.arrays,
        ):
            ring.entries[start % size :][: len(page["entries"])] = page["entries"]
            start += _PAGE_ROWS
        places = np.arange(first, first + len(needs)) % size
        ring.needs[places] = needs
        ring.lessons[places[(needs == HELD) | (needs == READY)]] = state.arrays["lessons"]
        _index(ring)
        return ring


@kernel
def _index(ring: Ring) -> None:
    marks = ring.marks[0]
    marks.ready = 0
    for number in range(marks.first, marks.end):
        _link(ring, number)
        if ring.needs[place_of(ring, number)] == READY:
            make_ready(ring, number)


@inlined
def place_of(ring: Ring, number: int) -> int:
    return number & (len(ring.entries) - 1)


@inlined
def entry_of(ring: Ring, number: int) -> Record:
    return ring.entries[place_of(ring, number)]


@inlined
def _bucket_of(ring: Ring, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(ring.buckets) - 1)


@inlined
def _link(ring: Ring, number: int) -> None:
    key = entry_of(ring, number).key
    if key != np.uint64(0):
        ring.previous[place_of(ring, number)] = ring.buckets[_bucket_of(ring, key)]
        ring.buckets[_bucket_of(ring, key)] = number


@inlined
def append(ring: Ring, key: np.uint64, stamp_ms: int, size: int, need: int) -> int:
    """A record with key 0 cannot be found."""
    marks = ring.marks[0]
    number, entry = marks.end, entry_of(ring, marks.end)
    entry.key, entry.stamp_ms, entry.bytes = key, stamp_ms, size
    ring.needs[place_of(ring, number)] = need
    marks.end, marks.bytes = number + 1, marks.bytes + size
    _link(ring, number)
    return int(number)


@inlined
def find(ring: Ring, key: np.uint64) -> int:
    """The newest unexpired record with this key."""
    number = ring.buckets[_bucket_of(ring, key)]
    while number >= ring.marks[0].unexpired:
        if entry_of(ring, number).key == key:
            return int(number)
        number = ring.previous[place_of(ring, number)]
    return NOT_FOUND


@inlined
def need_of(ring: Ring, number: int) -> int:
    return DONE if number == NOT_FOUND else int(ring.needs[place_of(ring, number)])


@inlined
def drop_done(ring: Ring) -> None:
    marks = ring.marks[0]
    while marks.first < marks.unexpired and need_of(ring, marks.first) == DONE:
        marks.first, marks.bytes = marks.first + 1, marks.bytes - entry_of(ring, marks.first).bytes


@inlined
def make_ready(ring: Ring, number: int) -> None:
    ring.needs[place_of(ring, number)] = READY
    at = ring.marks[0].ready
    ring.marks[0].ready += 1
    while at and ring.ready[(at - 1) >> 1] > number:
        ring.ready[at], at = ring.ready[(at - 1) >> 1], (at - 1) >> 1
    ring.ready[at] = number


@inlined
def take_ready(ring: Ring) -> int:
    """The oldest record that is ready. It is done from now on."""
    marks, oldest = ring.marks[0], ring.ready[0]
    marks.ready -= 1
    at, last = 0, ring.ready[marks.ready]
    while 2 * at + 1 < marks.ready:
        child = 2 * at + 1
        child += child + 1 < marks.ready and ring.ready[child + 1] < ring.ready[child]
        if ring.ready[child] > last:
            break
        ring.ready[at], at = ring.ready[child], child
    ring.ready[at] = last
    ring.needs[place_of(ring, oldest)] = DONE
    return int(oldest)
