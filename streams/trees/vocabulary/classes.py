"""Which labels are the model's classes. Time is counted in labelled rows.

A label is on trial from its admission until it has recurred enough. Only so many are on trial at
once, so ids and typos cannot fill the model. Labels outside it are remembered by hash, so one that
recurs gets in, and one that returns is given longer the next time.
"""

from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import compress

import numpy as np

from streams.base.array_checks import stored_counts
from streams.base.arrays import Booleans, Int32s, Record, Records, grown
from streams.base.errors import Warnings
from streams.base.limits import MAX_CLASSES
from streams.base.state import Arrays
from streams.events.predictions import NO_CLASS
from streams.events.public import Label
from streams.events.translation import ClassEviction
from streams.kernels.compiled import inlined, kernel
from streams.values.labels import class_name
from streams.values.spellings import SpellingChecks

CLASS = np.dtype([(name, "i8") for name in ("rows", "last_row", "longest_gap", "is_on_trial")])
OUTSIDER = np.dtype([(name, "i8") for name in ("key", "rows", "last_row", "longest_gap")])
CLOCK = np.dtype(
    [(name, "i8") for name in ("rows", "review_at_row", "crowded_until_row", "on_trial")]
    + [("shut_out_gap", "i8")]  # of the commonest label that a full model has refused, or 0
)

# So many may be on trial when a label comes for the first time, and four times as many each time.
TRIALS, _TRIALS_WHILE_YOUNG, _YOUNG_ROWS = 8, 64, 1_024
# An id may come a few times too, mostly close together. A trial ends with more rows than that.
_RUN_ROWS, _ROWS_APART_OF_PROOF = 8, 4
# With fewer rows for each class than this, a stream is still showing which classes it has.
_ROWS_PER_KNOWN_CLASS = 16
# A class leaves after the longer of these absences. One of 1 in 10,000 then seldom does.
PATIENCE_ROWS, _PATIENCE_IN_GAPS = 30_000, 8
_ROWS_PER_REVIEW = 1_024
_FEWEST_CLASSES = 2
_MOST_OUTSIDERS, _OUTSIDER_ROWS = 30_000, 1_000_000
_ROWS_TO_DISPLACE, _MOST_DISPLACED = 8, MAX_CLASSES // 16

# Every block brings its labels again. Typed, since True, 1 and 1.0 are equal.
_name_of = lru_cache(maxsize=256, typed=True)(class_name)


class Classes:
    def __init__(self, warnings: Warnings) -> None:
        # Both lists are replaced when classes leave, since predictions refer to them.
        self.labels: list[Label] = []
        self.names: list[str] = []
        self.affordable = MAX_CLASSES  # More would cost the trees nodes.
        self._ids: dict[str, int] = {}
        self._warnings, self._spellings = warnings, SpellingChecks(warnings)
        self._clock: Records = np.zeros(1, CLOCK)
        self._records: Records = np.zeros(0, CLASS)
        self._outsiders: dict[int, tuple[int, int, int]] = {}  # the longest absent first

    @property
    def labels_until_review(self) -> int:
        rows, review_at_row, *_ = self._clock.item()
        return int(review_at_row - rows)

    def arrays(self) -> Arrays:
        outsiders = [(key, *rest) for key, rest in self._outsiders.items()]
        return {
            "classes.clock": self._clock,
            "classes.records": self._records[: len(self.labels)],
            "classes.outsiders": np.array(outsiders, OUTSIDER),
        }

    def load(self, labels: list[Label], arrays: Arrays) -> None:
        self._clock = stored_counts(arrays, "classes.clock", CLOCK, 1)
        self._records = stored_counts(arrays, "classes.records", CLASS, len(labels))
        outsiders = stored_counts(arrays, "classes.outsiders", OUTSIDER).tolist()
        self._outsiders = {each[0]: each[1:] for each in outsiders}
        self._name(labels)
        if not len(labels) == len(self._ids) <= MAX_CLASSES:
            raise ValueError("its labels are not a model's classes")

    def number(
        self, labels: list[Label], row_label: Int32s, row_class: Int32s
    ) -> Iterator[tuple[int, int] | ClassEviction]:
        """Fill in `row_class`. Yields the spans of rows between evictions, each before the next."""
        names = list(map(_name_of, labels))
        start = row = 0
        class_of_label = self.ids_of(names)
        while True:
            tables = self._clock, self._records[: len(self.labels)], bool(self._outsiders)
            row = _count(*tables, class_of_label, row_label, row_class, row)
            if row == len(row_label):
                break
            clock = self._clock[0]
            if clock["rows"] < clock["review_at_row"]:
                code = row_label[row]
                if self._admit(names[code], labels[code]):
                    class_of_label = self.ids_of(names)
                    row_class[row] = class_of_label[code]
                row += 1
            elif not (stays := self._review()).all():
                if start < row:
                    yield start, row
                self._evict(stays)
                yield ClassEviction(stays)
                start, class_of_label = row, self.ids_of(names)
        yield start, row

    def ids_of(self, names: list[str]) -> Int32s:
        return np.array([self._ids.get(name, NO_CLASS) for name in names], np.int32)

    def _admit(self, name: str, label: Label) -> bool:
        """Count a row whose label is no class."""
        clock, key = self._clock[0], _key_of(name)
        clock["rows"] = now = int(clock["rows"]) + 1
        rows, last_row, longest_gap = self._outsiders.pop(key, (0, now, 0))
        history = (rows + 1, now, max(longest_gap, now - last_row))
        if not self._has_place_for(rows + 1, history[2]):
            self._outsiders[key] = history
            return False
        self._spellings.check_label(name)
        self._ids[name] = at = len(self.labels)
        self.labels.append(label)
        self.names.append(name)
        self._records = grown(self._records, at + 1)
        self._records[at] = (*history, True)
        clock["on_trial"] += 1
        return True

    def _has_place_for(self, rows: int, longest_gap: int) -> bool:
        clock = self._clock[0]
        now, _, crowded_until_row, on_trial, shut_out_gap = clock.item()
        if rows == 1 and (now < crowded_until_row or on_trial >= self._trials(1)):
            if now >= crowded_until_row:
                clock["review_at_row"] = now
            self._note_crowd()
            return False
        # Rows that come close together, as an id's may, are little more proof than one.
        is_apart = longest_gap > _RUN_ROWS or rows >= _RUN_ROWS
        if on_trial >= self._trials(rows + 1 if is_apart else min(rows, 2)):
            return False
        if len(self.labels) >= MAX_CLASSES:
            self._warnings.add(
                f"The model has {MAX_CLASSES:,} classes, so a new one must wait for another to "
                "leave. To predict a quantity, start a model with the task regression.",
                subject="classes",
            )
            if rows >= _ROWS_TO_DISPLACE:
                clock["shut_out_gap"] = min(shut_out_gap or longest_gap, longest_gap)
            return False
        return bool(rows > 1 or now <= _YOUNG_ROWS or len(self.labels) < self.affordable)

    def _trials(self, rows: int) -> int:
        """How many classes may be on trial for a label to get in with its `rows`th row."""
        now, proven = int(self._clock["rows"][0]), len(self.labels) - self._clock["on_trial"][0]
        trials = TRIALS << 2 * min(rows - 1, 8)
        if now < _YOUNG_ROWS:
            trials = max(trials, _TRIALS_WHILE_YOUNG)
        return int(trials + proven * (now < max(_YOUNG_ROWS, _ROWS_PER_KNOWN_CLASS * proven)))

    def _note_crowd(self) -> None:
        self._clock["crowded_until_row"] = self._clock["rows"] + PATIENCE_ROWS
        self._warnings.add(
            "Many labels have occurred only once, as ids or typos do. While that goes on, a new "
            "label becomes a class only when it recurs.",
            subject="labels",
        )

    def _review(self) -> Booleans:
        """Which classes stay."""
        clock, records = self._clock[0], self._records[: len(self.labels)]
        now, _, crowded_until_row, on_trial, shut_out_gap = clock.item()
        clock["review_at_row"], clock["shut_out_gap"] = now + _ROWS_PER_REVIEW, 0
        self._forget_outsiders(now)
        absence = now - records["last_row"]
        patience = np.maximum(PATIENCE_ROWS, _PATIENCE_IN_GAPS * records["longest_gap"])
        stays: Booleans = absence <= patience
        if on_trial:
            is_one_off = records["rows"] == 1
            if is_crowd := is_one_off.sum() > self._trials(1):
                self._note_crowd()
            if is_crowd or now < crowded_until_row:
                stays &= ~is_one_off
        if shut_out_gap:
            idlest = np.argsort(-absence, kind="stable")[:_MOST_DISPLACED]
            stays[idlest] &= absence[idlest] <= _PATIENCE_IN_GAPS * shut_out_gap
        if not stays.all():
            # A model of fraud is not to forget fraud because the reports have paused.
            commonest = np.argsort(-records["rows"], kind="stable")
            stays[commonest[~stays[commonest]][: max(0, _FEWEST_CLASSES - stays.sum())]] = True
        return stays

    def _forget_outsiders(self, now: int) -> None:
        oldest = next(iter(self._outsiders.values()), (0, now, 0))[1]
        if len(self._outsiders) > 1.25 * _MOST_OUTSIDERS or now - oldest > 1.25 * _OUTSIDER_ROWS:
            newest = list(self._outsiders.items())[-_MOST_OUTSIDERS:]
            self._outsiders = {key: each for key, each in newest if now - each[1] <= _OUTSIDER_ROWS}

    def _evict(self, stays: Booleans) -> None:
        records = self._records[: len(stays)]
        for at in np.flatnonzero(~stays).tolist():
            self._outsiders[_key_of(self.names[at])] = records[at].item()[:3]
        self._records = records[stays]
        self._clock["on_trial"] = self._records["is_on_trial"].sum()
        self._name(list(compress(self.labels, stays)))

    def _name(self, labels: list[Label]) -> None:
        self.labels, self.names = list(labels), list(map(class_name, labels))
        self._ids = {name: at for at, name in enumerate(self.names)}
        self._spellings.forget()
        for name in self.names:
            self._spellings.check_label(name)


def _key_of(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(), digest_size=7).digest())


@inlined
def _may_any_leave(clock: Record, records: Records) -> bool:
    """Mostly not, which spares the review in Python."""
    may_leave = clock.on_trial > 0 or clock.shut_out_gap > 0
    for label in range(len(records)):
        may_leave |= clock.rows - records[label].last_row > PATIENCE_ROWS
    return bool(may_leave)


@kernel
def _count(
    clocks: Records,
    records: Records,
    has_outsiders: bool,
    class_of_label: Int32s,
    row_label: Int32s,
    row_class: Int32s,
    first_row: int,
) -> int:
    """Returns the first row that is due a review or has a label that is no class, or the end."""
    clock = clocks[0]
    for row in range(first_row, len(row_label)):
        if clock.rows >= clock.review_at_row:
            if has_outsiders or _may_any_leave(clock, records):
                return row
            clock.review_at_row = clock.rows + _ROWS_PER_REVIEW
        if row_label[row] >= 0:
            label = class_of_label[row_label[row]]
            if label == NO_CLASS:
                return row
            record, row_class[row] = records[label], label
            clock.rows += 1
            record.longest_gap = max(record.longest_gap, clock.rows - record.last_row)
            record.rows, record.last_row = record.rows + 1, clock.rows
            if record.is_on_trial:
                is_enough = record.rows >= _ROWS_APART_OF_PROOF or clock.rows < _YOUNG_ROWS
                if record.rows >= _RUN_ROWS or (is_enough and record.longest_gap > _RUN_ROWS):
                    record.is_on_trial, clock.on_trial = 0, clock.on_trial - 1
    return len(row_label)
