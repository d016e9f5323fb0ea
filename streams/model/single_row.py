"""Encoding one ordinary row in plain Python, for a request that waits for it.

Setting up the array operations of `FeatureEncoder` takes up to 3 ms, whatever the number of rows.
The rules stay the encoder's: a row with anything unusual in it is declined, and left to that.
"""

import math
import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np

from streams.events.rows import LONG_INTEGER, NUMERAL, RowBlock
from streams.values.dates import days_meant_by, may_have_times
from streams.values.event_times import TimeColumn
from streams.values.labels import class_name
from streams.values.numerals import IsColumn

PARTS = ("hour", "weekday", "day", "month", "year")
WEEKDAYS = ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"]
YEAR_DAYS = 365.2425
LEAST_ACCOUNT = 4e12

_MOST_CELLS, _LONGEST_DATE = 256, 128
_DAY_SECONDS, _EPOCH = 86_400, datetime(1970, 1, 1)
_ISO = re.compile(
    r"([1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d)?)"
    r"(?:(?<=:\d\d)(?:\.(\d{1,6})\d{0,6})?(?:Z|([+-])(\d\d):(\d\d))?)?",
    re.ASCII,
).fullmatch
_HAS_CLOCK = re.compile(r"\d:\d\d|\d{8}T").search


class _Time(NamedTuple):
    seconds: int  # since 1970, as written
    instant_ms: float


class _UnusualError(Exception):
    pass


def encoded_alone(
    row: RowBlock, is_code: IsColumn, is_epoch: IsColumn, time: TimeColumn | None
) -> RowBlock | None:
    if row.rows != 1 or len(row.cell_feature) > _MOST_CELLS or (time and row.times is not None):
        return None
    cells: list[tuple[str, str | None, float]] = []
    time_field, instant_ms = time and time.name, math.nan
    try:
        for at, number in zip(row.cell_feature.tolist(), row.cell_number.tolist(), strict=True):
            name, text = row.names[at], row.texts[at]
            own_time = time if name == time_field else None
            if is_code(name):
                _require(not own_time)
                cells.append((name, _code_of(text, number), 0.0))
            elif text is None and not is_epoch(name):
                _require(number < LEAST_ACCOUNT)
                cells.append((name, None, number))
            elif told := _time_in(text) if text else _time_of(number, own_time):
                cells += _parts_of(name, told.seconds)
                instant_ms = told.instant_ms if own_time else instant_ms
            else:
                cells.append((name, text, 0.0))
        names = [name for name, _, _ in cells]
        _require(len(set(names)) == len(names))
    except _UnusualError:
        return None
    return row._replace(
        names=names,
        texts=[text for _, text, _ in cells],
        row_starts=np.array([0, len(cells)], np.int64),
        cell_feature=np.arange(len(cells), dtype=np.int32),
        cell_number=np.array([number for _, _, number in cells], np.float64),
        times=np.array([instant_ms]) if time else row.times,
    )


def plain_key(
    name: str, text: str | None, number: float, is_code: IsColumn, is_epoch: IsColumn
) -> tuple[str, str | None] | None:
    """The feature of a cell that is sure to stay one cell, in a model with no time field."""
    if is_code(name):
        return name, _code_of(text, number)
    try:
        _require(not is_epoch(name) and number < LEAST_ACCOUNT and not (text and _time_in(text)))
    except _UnusualError:
        return None
    return name, text


def _require(condition: object) -> None:
    if not condition:
        raise _UnusualError


def _code_of(text: str | None, number: float) -> str:
    if text is None:
        return class_name(number)
    return text.lstrip(LONG_INTEGER) if text.startswith(NUMERAL) else text


def _time_of(number: float, column: TimeColumn | None) -> _Time:
    """Only seconds and milliseconds of this century, which cannot be taken for anything else."""
    per_second = 1 if number < 4e9 else 1_000
    _require(1e9 <= number / per_second < 4e9 and not (column and column.has_digit_dates))
    instant_ms = round(number * (1e6 / per_second)) / 1_000
    seconds = instant_ms / 1_000 if column else number / per_second + 1e-5
    return _Time(math.floor(seconds), instant_ms)


def _time_in(text: str) -> _Time | None:
    """None for a text that is surely none."""
    _require(not text.startswith(NUMERAL))
    if not (match := _ISO(text)):
        may_be_time = len(text) <= _LONGEST_DATE and may_have_times([text])
        _require(not (may_be_time and (_HAS_CLOCK(text) or days_meant_by(text))))
        return None
    written, fraction, sign, hours, minutes = match.groups("")
    try:
        seconds = (datetime.fromisoformat(written) - _EPOCH) // timedelta(seconds=1)
    except ValueError:
        raise _UnusualError from None
    ahead = int(f"{sign}{60 * int(hours) + int(minutes)}") if sign else 0
    return _Time(seconds, (1e6 * seconds + (int(fraction.ljust(6, "0")) - 60e6 * ahead)) / 1_000)


def _parts_of(name: str, seconds: int) -> list[tuple[str, str | None, float]]:
    days, clock = divmod(seconds, _DAY_SECONDS)
    day = date.fromordinal(_EPOCH.toordinal() + days)
    numbers = clock / 3_600, 0.0, day.day, day.month, 1970 + days / YEAR_DAYS
    return [
        (f"{name}.{part}", WEEKDAYS[days % 7] if part == "weekday" else None, number)
        for part, number in zip(PARTS, numbers, strict=True)
    ]
