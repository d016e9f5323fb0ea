"""From the verdicts on windows to shifts, which begin, last, and end or become the new normal."""

import math
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Records
from streams.base.state import State
from streams.kernels.compiled import checked_once
from streams.metrics.input_drift.references import (
    CALM,
    COLUMN,
    FEWEST_WINDOWS,
    FIRST_OF_ASPECT,
    PRESENT,
    REFERENCE,
    SIZE,
    STATISTICS,
    TEXTS,
    judge,
)
from streams.metrics.input_drift.tallies import TALLY

_HOUR, _DAY, _WEEK = 60, 24 * 60, 7 * 24 * 60  # in minutes
# A shift is the new normal once it has lasted for a day of event time and so many rows.
_LASTING_ROWS = 5_000
# A reference remembers its range for one to two generations, so that it covers a weekly cycle.
_GENERATION_MINUTES, _GENERATION_ROWS = _WEEK + _DAY, 20_000
_PATIENCE, _CALM_WINDOWS = 3, 2  # So many windows in a row begin a shift, and end it.
_ONSETS_KEPT = 4
# No clock or calendar leaps by such a factor to such a size, but a change of unit does.
_LEAP_OCTAVES, _LEAP_SIZE = math.log2(30), math.log2(100)


class Moment(NamedTuple):
    rows: int
    minute: float  # of event time, or infinite if rows have none

    def is_past(self, earlier: "Moment", rows: int = _LASTING_ROWS, minutes: int = _DAY) -> bool:
        # Either way, since a clock that was wrong may be set back.
        return self.rows - earlier.rows >= rows and not abs(self.minute - earlier.minute) < minutes


class Manner(NamedTuple):
    """Of a watch."""

    tolerance: float = 1.0  # multiplies the least distance that matters
    # Its shifts have been learned from, so they matter after they are over.
    is_latching: bool = False
    has_clocks: bool = False  # A column that moves in runs may be a date or a batch's number.


@dataclass
class Shift:
    statistic: int
    before: float
    now: float
    latest: float
    seq: int = 0  # at which it was raised
    rows: int = 0  # and the moment
    minute: float | None = None
    strikes: int = 0
    calm: int = 0


class Level(NamedTuple):
    """One that a statistic has shifted to."""

    statistic: int
    value: float
    minute: float | None  # None for the one that was normal before a lasting shift


class Watch:
    """Some columns, whose windows end together. Its owner fills `tallies`."""

    def __init__(self, columns: int, manner: Manner) -> None:
        self.columns: Records = np.zeros(columns, COLUMN)
        self.tallies: Records = np.zeros(columns, TALLY)
        self.references: Records = np.zeros((columns, STATISTICS), REFERENCE)
        self.now = self._generation = Moment(0, math.inf)
        self._manner, self._judge = manner, checked_once(judge)
        self._shifts: dict[tuple[int, int], Shift] = {}  # by column and aspect
        self._onsets: dict[tuple[int, int], list[Level]] = {}
        self._minutes: list[float] = []

    @property
    def shifts(self) -> list[tuple[int, Shift]]:
        """Each with its column."""
        shifts = sorted(self._shifts.items())
        return [(at, each) for (at, _), each in shifts if each.strikes >= _PATIENCE]

    def end_window(self, columns: int, rows: int, seq: int, time_ms: float) -> bool:
        """For so many of the first columns. Returns whether `shifts` may have changed."""
        self._minutes = [*self._minutes[-2:], time_ms // 60_000 if time_ms >= 0 else math.inf]
        # The median passes over one bad timestamp.
        self.now = Moment(self.now.rows + rows, sorted(self._minutes)[len(self._minutes) // 2])
        used = self.columns[:columns]
        if self.now.is_past(self._generation, _GENERATION_ROWS, _GENERATION_MINUTES):
            self._generation, own = self.now, self.references[:columns]
            own["earlier_low"], own["earlier_high"] = own["low"], own["high"]
            own["low"] = own["high"] = own["level"]
        deviating = self._judge(used, self.tallies, self.references, self._manner.tolerance, rows)
        if not (deviating or self._shifts):
            return False
        verdicts = used["verdicts"]
        for at, aspect in {*map(tuple, np.argwhere(verdicts >= 0).tolist()), *self._shifts}:
            self._follow(at, aspect, int(verdicts[at, aspect]), seq)
        return True

    def expect_share(self, columns: Records, angle: float) -> None:
        """As if they had been present up to that often from the start."""
        own = (angle, angle, 0, 0, 0, 0, FEWEST_WINDOWS, *(0, angle) * 2)
        self.references[columns, PRESENT] = own

    def end_shifts(self) -> None:
        """With the windows that have begun. The references stay."""
        self._shifts.clear()
        self.columns["is_held"], self.tallies[:], self.references["has_pending"] = False, 0, 0

    def start_again(self, columns: Records | slice) -> None:
        gone = set(np.arange(len(self.columns))[columns].tolist())
        self._shifts = {key: each for key, each in self._shifts.items() if key[0] not in gone}
        self._onsets = {key: each for key, each in self._onsets.items() if key[0] not in gone}
        is_used = self.columns["is_used"].copy()
        self.columns[columns] = self.tallies[columns] = self.references[columns] = 0
        self.columns["is_used"] = is_used

    def snapshot(self) -> State:
        facts = {
            "moments": [tuple(self.now), tuple(self._generation)],
            "minutes": self._minutes,
            "shifts": [(*key, astuple(each)) for key, each in sorted(self._shifts.items())],
            "onsets": [
                (*key, list(map(tuple, each))) for key, each in sorted(self._onsets.items())
            ],
        }
        used = np.flatnonzero(self.columns["is_used"])
        arrays = {name: getattr(self, name)[used] for name in ("columns", "tallies", "references")}
        return State(facts, arrays | {"used": used}, {})

    def restore(self, state: State) -> None:
        facts = state.facts
        self.now, self._generation = (moment_of(*each) for each in facts["moments"])
        self._minutes = [moment_of(0, each).minute for each in facts["minutes"]]
        self._shifts = {(at, aspect): Shift(*each) for at, aspect, each in facts["shifts"]}
        self._onsets = {
            (at, aspect): [Level(*each) for each in own] for at, aspect, own in facts["onsets"]
        }
        for name in ("columns", "tallies", "references"):
            getattr(self, name)[state.arrays["used"]] = state.arrays[name]

    def _follow(self, at: int, aspect: int, verdict: int, seq: int) -> None:
        shift, manner = self._shifts.get((at, aspect)), self._manner
        is_raised = shift is not None and shift.strikes >= _PATIENCE
        if verdict >= 0:
            own = self.references[at, verdict]
            before, now = float(own["level"]), float(own["value"])
            # Not in its first window, which may have rows from before it.
            if shift and not is_raised and self._is_a_clocks_step(at, verdict, before, now):
                return self._end(at, aspect, is_usual=True)
            if shift is None:
                shift = self._shifts[at, aspect] = Shift(verdict, before, now, now)
                self.columns["is_held"][at, aspect] = True
            # A counter that is back in its unit has gone on counting meanwhile.
            is_size = is_raised and verdict == shift.statistic == SIZE and not manner.is_latching
            if is_size and abs(shift.now - before) > max(4 * abs(now - before), _LEAP_OCTAVES):
                return self._end(at, aspect, is_usual=True)
            # The window in which it ends is partly back, and would give it another name.
            is_settled = abs(now - shift.latest) < abs(now - before) / 4
            if not is_raised or (is_settled and not manner.is_latching):
                shift.statistic, shift.before, shift.now = verdict, before, now
            shift.latest, shift.strikes, shift.calm = now, shift.strikes + 1, 0
        assert shift
        if not is_raised:
            shift.seq, (shift.rows, shift.minute) = seq, self.now
            if verdict == CALM:
                self._end(at, aspect)
            elif shift.strikes >= _PATIENCE and self._has_come_round(at, aspect, shift):
                self._end(at, aspect, is_usual=True)
            return None
        shift.calm += verdict == CALM
        if shift.calm >= _CALM_WINDOWS and not manner.is_latching:
            self._end(at, aspect)
        elif self.now.is_past(moment_of(shift.rows, shift.minute)):
            self._end(at, aspect)
            if verdict != CALM:
                self._of_aspect(at, aspect)[:] = 0
                self._note_level(at, aspect, Level(shift.statistic, shift.before, None))
        return None

    def _is_a_clocks_step(self, at: int, statistic: int, before: float, now: float) -> bool:
        column = self.columns[at]
        if not self._manner.has_clocks or statistic in (PRESENT, TEXTS) or column["runs"] < 0.5:
            return False
        if statistic != SIZE:
            return bool(column["is_in_runs"])
        is_leap = abs(now - before) >= _LEAP_OCTAVES and now >= _LEAP_SIZE
        return not is_leap and bool(column["is_in_runs"] or now < before)

    def _has_come_round(self, at: int, aspect: int, shift: Shift) -> bool:
        """Whether it is a late repair, or the same began a day or a week ago, as in a cycle."""
        minute, reach = self.now.minute, abs(shift.now - shift.before) / 2
        alike = [
            each.minute
            for each in self._onsets.get((at, aspect), [])
            if each.statistic == shift.statistic and abs(each.value - shift.now) < reach
        ]
        if None in alike:
            self._onsets[at, aspect] = []  # Or the same fault would pass for a repair in its turn.
            return True
        if math.isfinite(minute):
            self._note_level(at, aspect, Level(shift.statistic, shift.now, minute))
        # What breaks a column may be a release that is tried again the next morning.
        is_broken = shift.statistic == SIZE or (shift.statistic == PRESENT and not shift.now)
        return any(
            all(
                any(abs(minute - (each or 0) - cycles * gap) <= _HOUR for each in alike)
                for cycles in range(1, 2 + is_broken)
            )
            for gap in (_DAY, _WEEK)
        )

    def _note_level(self, at: int, aspect: int, level: Level) -> None:
        self._onsets[at, aspect] = [*self._onsets.get((at, aspect), [])[1 - _ONSETS_KEPT :], level]

    def _end(self, at: int, aspect: int, is_usual: bool = False) -> None:
        self._shifts.pop((at, aspect), None)
        self.columns["is_held"][at, aspect] = False
        if is_usual:
            own = self._of_aspect(at, aspect)
            own["level"] = value = own["value"]
            own["low"], own["high"] = np.minimum(own["low"], value), np.maximum(own["high"], value)

    def _of_aspect(self, at: int, aspect: int) -> Records:
        return self.references[at, FIRST_OF_ASPECT[aspect] : FIRST_OF_ASPECT[aspect + 1]]


def moment_of(rows: int, minute: float | None) -> Moment:
    """As it was stored. JSON has null for infinity."""
    return Moment(rows, math.inf if minute is None else minute)
