"""Telling from the rows so far what each column is: an entity, a category or a number.

Each column that is still in question has a uniform sample of its distinct values, with their
counts: a value's hash chooses a slot, and the highest hash keeps the slot. Most columns are settled
within a thousand rows, and cost nothing from then on.
"""

import math
import re
from collections.abc import Iterable
from itertools import count
from typing import Literal

import numpy as np

from streams.base.array_checks import array_of, require
from streams.base.arrays import Booleans, Floats, Record, Records
from streams.base.state import Arrays
from streams.events.editing import IsDropped
from streams.events.rows import RowBlock
from streams.history.columns import NO_KEY, Columns, columns_of
from streams.kernels.compiled import inlined, kernel
from streams.store.table import KEY_BITS

# A presumed entity is a column of numbers that only look like ids.
Kind = Literal["entity", "presumed", "category", "number", "other"]

_SLOTS = 512
_MOST_WATCHED, _MOST_NUMBERS, _MOST_KNOWN, _LONGEST_NAME = 96, 192, 2_048, 100
_ROWS_TO_JUDGE, _ROWS_TO_SETTLE = 200, 1_000
# Below this, a category's own effect is soon learned, and says most of what its history would.
_MANY_VALUES = 30
# Whole numbers must show that they are no quantity, and that takes more of them.
_MANY_NUMBERS = 50
VERY_MANY_VALUES = 1_000
# A scale of a few hundred levels, such as a percentage or a byte, often piles up at one end.
_MOST_LEVELS, _CLIPPED_PEAK = 300, 5
_RECURRING_SHARE, _FEW_VALUES, _DOMINANT_LEAD = 0.2, 10, 0.4
# Chance exceeds these about once in a thousand times. Both are over the root of the sample's size.
_UNEVENNESS, _SMOOTHNESS = 2.0, 3.0
_NAMED_AS_ID = re.compile(r"(?i:(?:^|[\W_])(?:id|key|uid|uuid))$|[a-z](?:Id|ID|Key)$").search

# `place` is where a number lies among the others. It keeps too few digits to tell whose it is.
_SLOT = np.dtype([("key", "f8"), ("rows", "f4"), ("place", "f4")])
_TALLY = np.dtype(
    [
        (name, "f8")
        for name in ("rows", "texts", "fractions", "rounds", "rises", "falls", "new_at_row")
    ]
    + [(name, "f8") for name in ("lowest", "at_lowest", "highest", "at_highest")]
    + [(name, "f8") for name in ("origin", "last_place", "leader", "lead")]
)


class Census:
    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        self.values: dict[str, int] = {}  # about how many distinct ones
        self.watched: list[str] = []
        self._tallies: Records = np.zeros(0, _TALLY)
        self._slots: Records = np.zeros((0, _SLOTS), _SLOT)

    def admit(self, cells: Iterable[tuple[str, bool]], is_second_look: bool) -> None:
        """The columns of one row, each with whether it has a text."""
        watched, kinds = set(self.watched), self.kinds
        if len(watched) >= _MOST_WATCHED:
            return
        if len(kinds) >= _MOST_NUMBERS and not is_second_look:
            cells = [(name, True) for name, is_text in cells if is_text or _is_named_as_id(name)]
        for is_number, name in sorted((not (text or _is_named_as_id(n)), n) for n, text in cells):
            has_room = len(kinds) < (_MOST_NUMBERS if is_number else _MOST_KNOWN)
            is_new = name not in kinds and has_room and len(name) <= _LONGEST_NAME
            is_due = is_second_look and kinds.get(name) in ("category", "number")
            if (is_new or is_due) and name not in watched and len(watched) < _MOST_WATCHED:
                kinds.setdefault(name, "number" if is_number else "category")
                self.values.setdefault(name, 1)
                self.watched.append(name)
                watched.add(name)
        if more := len(self.watched) - len(self._tallies):
            self._tallies = np.append(self._tallies, np.zeros(more, _TALLY))
            self._slots = np.vstack([self._slots, np.zeros((more, _SLOTS), _SLOT)])

    def count(self, block: RowBlock, is_new: Booleans) -> None:
        if self.watched:
            columns = columns_of(block, dict(zip(self.watched, count())))
            _count(self._tallies, self._slots, columns, is_new)

    def judge(self, has_entities: bool) -> None:
        tallies, stays = self._tallies, np.ones(len(self.watched), np.bool_)
        is_due = tallies["rows"] >= _ROWS_TO_JUDGE
        # It is too soon for these to be entities, so their verdicts matter only beside one.
        is_early = (tallies["rows"] < _ROWS_TO_SETTLE) & (tallies["texts"] == 0)
        is_early &= tallies["fractions"] == 0
        for at in np.flatnonzero(is_due)[is_early[is_due].argsort(kind="stable")].tolist():
            name = self.watched[at]
            if has_entities or not is_early[at] or self.kinds[name] != "number":
                verdict = _verdict(name, tallies[at], self._slots[at])
                self.kinds[name], self.values[name], is_sure = verdict
                stays[at], has_entities = not is_sure, has_entities or verdict[0] == "entity"
        if not stays.all():
            self.watched = [name for name, kept in zip(self.watched, stays, strict=True) if kept]
            self._tallies, self._slots = self._tallies[stays], self._slots[stays]

    def forget(self, keys: dict[str, Floats]) -> None:
        for at, name in enumerate(self.watched):
            if name in keys:
                self._slots[at, np.isin(self._slots[at]["key"], keys[name])] = 0
                if self._tallies["leader"][at] in keys[name]:
                    self._tallies["leader"][at] = self._tallies["lead"][at] = 0

    def drop_columns(self, is_dropped: IsDropped) -> None:
        for name in list(filter(is_dropped, self.kinds)):
            del self.kinds[name], self.values[name]
        stays = np.array([name in self.kinds for name in self.watched], np.bool_)
        self.watched = [name for name in self.watched if name in self.kinds]
        self._tallies, self._slots = self._tallies[stays], self._slots[stays]

    def arrays(self) -> Arrays:
        return {"tallies": self._tallies, "slots": self._slots}

    def load(self, arrays: Arrays) -> None:
        """After the other fields."""
        require(set(self.watched) <= self.kinds.keys() == self.values.keys(), "the census")
        require(len(set(self.watched)) == len(self.watched), "the census")
        self._tallies = array_of(arrays, "tallies", _TALLY, len(self.watched)).copy()
        self._slots = array_of(arrays, "slots", _SLOT, len(self.watched), _SLOTS).copy()


def _is_named_as_id(name: str) -> bool:
    """Only its end is searched, since wide rows have thousands of names."""
    return bool(_NAMED_AS_ID(name, max(0, len(name) - len("_uuid\n"))))


def _verdict(name: str, tally: Records, slots: Records) -> tuple[Kind, int, bool]:
    """Its kind, its distinct values, and whether more rows would say the same."""
    rows, texts, fractions, rounds, rises, falls, new_at_row, _, lowest, _, highest, *_, lead = (
        tally.item()
    )
    is_code = 2 * texts > rows or (not fractions and _is_named_as_id(name))
    if fractions and not is_code:
        return "number", _SLOTS, True
    sample = slots[slots["key"] != NO_KEY]
    values, is_old = _distinct(sample, rows), rows >= _ROWS_TO_SETTLE
    has_all = is_old and 2 * new_at_row < rows
    # Where a few values have most rows, many others come only once. But one placeholder is not few.
    again = int(np.count_nonzero(sample["rows"] > 1))
    recurs = again >= _RECURRING_SHARE * len(sample) or (rows > 2 * values and again >= _FEW_VALUES)
    is_dominated = lead > _DOMINANT_LEAD * rows
    if is_code:
        if recurs and values >= _MANY_VALUES and not is_dominated:
            return "entity", values, has_all or values >= VERY_MANY_VALUES
        return "category" if recurs and values > 1 else "other", values, has_all
    is_in_order = 10 * min(rises, falls) < max(rises, falls)  # as a counter or a time is
    is_clipped = values < _MOST_LEVELS and max(lowest, highest) * values > _CLIPPED_PEAK * rows
    if is_dominated or is_in_order or is_clipped or 2 * rounds > rows:
        return "number", values, is_old
    if values < _MANY_NUMBERS or not is_old:
        return "number", values, has_all
    doubt = _evidence_of_quantity(sample)
    if doubt < 1 and recurs and rows >= 3 * values:
        return "presumed", values, True
    return "number", values, doubt > 2 or has_all


def _distinct(sample: Records, rows: float) -> int:
    if 10 * len(sample) < 9 * _SLOTS:  # linear counting
        return round(-_SLOTS * math.log1p(-len(sample) / _SLOTS))
    shortfall = 1 - float(sample["key"].sum()) / (_SLOTS * 2.0**KEY_BITS)
    return round(min(rows, _SLOTS / max(shortfall, 1e-12)))


def _evidence_of_quantity(sample: Records) -> float:
    """Ids fill their range evenly, and how common one is says nothing of its neighbours.

    Above 1, a Kolmogorov-Smirnov test rejects the first, or serial correlation the second.
    """
    sample, root = np.sort(sample, order="place"), len(sample) ** 0.5
    places, counts = sample["place"].astype(np.float64), np.log(sample["rows"])
    even = np.linspace(places[0], places[-1], len(places))
    unevenness = np.abs(places - even).max() / max(places[-1] - places[0], 1.0)
    counts -= counts.mean()
    smoothness = (counts[1:] * counts[:-1]).sum() / max((counts * counts).sum(), 1e-9)
    return float(root * max(unevenness / _UNEVENNESS, smoothness / _SMOOTHNESS))


@kernel
def _count(tallies: Records, slots: Records, columns: Columns, is_new: Booleans) -> None:
    for row in range(len(is_new)):
        for column in range(len(tallies) if is_new[row] else 0):
            key, number = columns.keys[row, column], columns.numbers[row, column]
            if key == NO_KEY:
                continue
            tally, slot, place = tallies[column], slots[column, int(key) & (_SLOTS - 1)], 0.0
            if np.isnan(number):
                tally.texts += 1
            else:
                if tally.rows == tally.texts:
                    tally.origin = np.float32(min(max(number, -1e30), 1e30))
                place = float(np.float32(min(max(number - tally.origin, -1e30), 1e30)))
                tally.fractions += number != np.floor(number)
                tally.rounds += number == 5 * np.floor(number / 5)
                _count_ends(tally, place)
                tally.rises += place > tally.last_place
                tally.falls += place < tally.last_place
                tally.last_place = place
            tally.rows += 1
            # Boyer and Moore's majority vote.
            tally.leader = tally.leader if tally.lead else key
            tally.lead += 1 if tally.leader == key else -1
            if key > slot.key:
                slot.key, slot.rows, slot.place, tally.new_at_row = key, 0.0, place, tally.rows
            slot.rows += key == slot.key


@inlined
def _count_ends(tally: Record, place: float) -> None:
    if place < tally.lowest:
        tally.lowest, tally.at_lowest = place, 0
    if place > tally.highest:
        tally.highest, tally.at_highest = place, 0
    tally.at_lowest += place == tally.lowest
    tally.at_highest += place == tally.highest
