"""The history that each waiting row was predicted with, so that it is learned with the same."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streams.base.array_checks import array_of, require
from streams.base.arrays import Booleans, Floats, Int64s, Records, UInt16s
from streams.base.state import Arrays, State
from streams.events.rows import RowBlock
from streams.history.packing import MISSING
from streams.kernels.addresses import array_at
from streams.kernels.compiled import kernel
from streams.store.store import Store

_PAGE_ROWS = 8_192
# A sweep looks at every waiting row, so it waits until it can free a good share of them.
_FEWEST_ROWS_TO_SWEEP, _ROWS_PER_ROW_ADDED = _PAGE_ROWS // 4, 4

# A page as a kernel finds it. Labels in any order touch thousands, too many to pass one by one.
_LISTING = np.dtype(
    [(name, "i8") for name in ("serials", "times", "values", "rows", "width", "last")]
)


class Page(NamedTuple):
    serials: Int64s  # ascending
    times: Floats
    values: UInt16s  # Features that came later are beyond its width.

    @property
    def name(self) -> str:
        """Only a command, after which all is stored anew, changes a page under its name."""
        return f"{self.serials[0]}-{self.serials[-1]}-{len(self.serials)}"

    @property
    def listing(self) -> tuple[int, ...]:
        """It is valid for as long as the arrays are kept."""
        last = self.serials[-1] if len(self.serials) else -1
        return *(each.ctypes.data for each in self), *self.values.shape, last

    @classmethod
    def checked(cls, arrays: Arrays, width: int, end_serial: int) -> "Page":
        serials = array_of(arrays, "serials", np.int64, None)
        values = array_of(arrays, "values", np.uint16, len(serials), None)
        require(np.diff(serials, prepend=-1, append=end_serial) > 0, "the waiting history")
        require(values.shape[1] <= width, "the waiting history")
        return cls(serials, array_of(arrays, "times", np.float64, len(serials)), values)

    def rows(self, chosen: slice | Int64s) -> "Page":
        return Page(self.serials[chosen], self.times[chosen], self.values[chosen])


class WaitingHistory:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: list[tuple[str, Arrays]] = []  # These go by page, oldest first.
        self._pages: list[Page] = []
        self._untaken = np.zeros(0, np.int64)
        self._listings = np.zeros(1, _LISTING)  # The last is for the open page.
        self._open, self._open_rows, self._open_untaken = _blank(0, 0), 0, 0
        self._rows_to_sweep = _FEWEST_ROWS_TO_SWEEP

    @property
    def rows(self) -> int:
        return int(self._untaken.sum()) + self._open_untaken

    @property
    def needs_sweep(self) -> bool:
        return self._rows_to_sweep < 0

    def add(self, rows: Page) -> None:
        self._rows_to_sweep -= (count := len(rows.serials))
        width, start = rows.values.shape[1], self._open_rows
        if start + count > len(self._open.serials) or width != self._open.values.shape[1]:
            self._close()
            self._open, start = _blank(max(_PAGE_ROWS, count), width), 0
        room = self._open.rows(slice(start, start + count))
        room.serials[:], room.times[:], room.values[:] = rows
        self._open_rows, self._open_untaken = start + count, self._open_untaken + count

    def find(self, block: RowBlock, is_wanted: Booleans, times: Floats, values: UInt16s) -> None:
        """Fill in those of the wanted rows that are here.

        One that is learned is needed no more, unless its block can have corrections. Such rows stay
        until a sweep.
        """
        if block.serials is None or not is_wanted.any():
            return
        rows, last = np.flatnonzero(is_wanted), len(self._pages)
        rows = rows[block.serials[rows].argsort()]
        self._listings[last] = self._open.rows(slice(self._open_rows)).listing
        places = np.empty(len(rows), np.int64)
        _copy(
            self._listings[: last + bool(self._open_rows)],
            block.serials,
            rows,
            (times, values),
            places,
        )
        if block.learn_only is None or block.replaces is not None:
            return
        taken = np.bincount(places[block.learn_only[rows] & (places >= 0)], minlength=last + 1)
        self._open_untaken -= int(taken[last])
        self._open_rows *= self._open_untaken > 0
        self._untaken -= taken[:last]
        if len(done := np.flatnonzero((self._untaken == 0) & (taken[:last] > 0))):
            for at in done[::-1].tolist():
                del self._stored[at], self._pages[at]
            self._untaken = np.delete(self._untaken, done)
            self._listings = np.delete(self._listings, done)

    def sweep(self, needed: Int64s) -> None:
        """Let go of rows that are not among these ascending serials, where that pays."""
        self._close()
        old = zip(self._pages, self._stored, strict=True)
        self._stored, self._pages = [], []
        self._untaken, self._listings = self._untaken[:0], self._listings[-1:]
        thinned: list[Page] = []
        for page, (_, settled) in old:
            start, end = needed.searchsorted([page.serials[0], page.serials[-1] + 1])
            places = page.serials.searchsorted(needed[start:end])
            places = places[page.serials[places] == needed[start:end]]
            is_thin = 2 * len(places) < _PAGE_ROWS
            if not is_thin or sum(len(each.serials) for each in thinned) > _PAGE_ROWS // 2:
                self._put_joined(thinned)
                thinned = []
            if not is_thin:
                self._put(settled, len(places))
            elif len(places):
                thinned.append(page.rows(places))
        self._put_joined(thinned)
        self._rows_to_sweep = max(_FEWEST_ROWS_TO_SWEEP, self.rows // _ROWS_PER_ROW_ADDED)

    def rewrite(self, needed: Int64s, edited: Callable[[Page], UInt16s]) -> None:
        """Keep only the rows with these ascending serials, and give them other values."""
        self._close()
        old, self._stored, self._pages = zip(self._pages, self._stored, strict=True), [], []
        self._untaken, self._listings = self._untaken[:0], self._listings[-1:]
        self._open = _blank(0, 0)
        for page, (_, settled) in old:
            near = needed[slice(*needed.searchsorted([page.serials[0], page.serials[-1] + 1]))]
            rows = page.rows(np.flatnonzero(np.isin(page.serials, near)))
            if len(rows.serials):
                values = edited(rows)
                is_same = np.array_equal(values, page.values)
                self._put(
                    settled if is_same else rows._replace(values=values)._asdict(), len(values)
                )

    def snapshot(self) -> State:
        settled = dict(self._stored)
        facts = {"pages": list(settled), "untaken": [*self._untaken.tolist(), self._open_untaken]}
        return State(facts, self._open.rows(slice(self._open_rows))._asdict(), settled)

    def restore(self, state: State) -> None:
        *untaken, open_untaken = state.facts["untaken"]
        for name, rows in zip(state.facts["pages"], untaken, strict=True):
            self._put(state.settled[name], rows)
        self.add(Page(**state.arrays))
        self._open_untaken = open_untaken

    def whole(self) -> Page:
        return _joined([*self._pages, self._open.rows(slice(self._open_rows))])

    def _close(self) -> None:
        if self._open_rows:
            self._put_joined([self._open.rows(slice(self._open_rows))], self._open_untaken)
        self._open_rows = self._open_untaken = 0

    def _put_joined(self, pages: list[Page], untaken: int | None = None) -> None:
        if pages:
            page = pages[0] if len(pages) == 1 else _joined(pages)
            self._put(page._asdict(), len(page.serials) if untaken is None else untaken)

    def _put(self, arrays: Arrays, untaken: int) -> None:
        page = Page(**(settled := self._store.settled(arrays)))
        self._stored.append((page.name, settled))
        self._pages.append(page)
        self._untaken = np.append(self._untaken, untaken)
        self._listings = np.insert(self._listings, -1, page.listing)


def _blank(rows: int, width: int) -> Page:
    return Page(np.empty(rows, np.int64), np.empty(rows), np.empty((rows, width), np.uint16))


def _joined(pages: list[Page]) -> Page:
    serials, times, tables = zip(*pages, strict=True)
    values = np.empty((sum(map(len, serials)), max(t.shape[1] for t in tables)), np.uint16)
    start = 0
    for table in tables:
        rows, start = values[start : start + len(table)], start + len(table)
        rows[:, : table.shape[1]], rows[:, table.shape[1] :] = table, MISSING
    return Page(np.concatenate(serials), np.concatenate(times), values)


@kernel
def _copy(
    listings: Records, serials: Int64s, rows: Int64s, out: tuple[Floats, UInt16s], places: Int64s
) -> None:
    """`rows` go by ascending serial. It writes the place of each one's page, or -1."""
    (times, values), place = out, 0
    for turn in range(len(rows)):
        row, places[turn] = rows[turn], -1
        while place < len(listings) and listings[place].last < serials[row]:
            place += 1
        if place == len(listings):
            continue
        listing = listings[place]
        own, low, high = array_at(listing.serials, listing.rows, np.int64), 0, listing.rows - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if own[middle] < serials[row] else (low, middle)
        if own[low] == serials[row]:
            places[turn], times[row] = place, array_at(listing.times, listing.rows, np.float64)[low]
            kept = array_at(listing.values + 2 * low * listing.width, listing.width, np.uint16)
            for at in range(listing.width):
                values[row, at] = kept[at]
