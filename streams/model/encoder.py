"""Cells as the model takes them: times as their parts, and codes as categories.

The aggregator does this, so that it is the same for every source and is stored with the model.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streams.base.array_checks import json_of
from streams.base.arrays import Booleans, Floats, Int32s, Int64s
from streams.base.errors import Warnings
from streams.base.limits import MAX_TIMES
from streams.base.state import Arrays, json_array
from streams.events.reordering import joined
from streams.events.rows import INSTANCE, RowBlock
from streams.events.same_features import ForSameFeatures
from streams.join.watermark import stamped_by_field
from streams.model.single_row import PARTS, WEEKDAYS, YEAR_DAYS, encoded_alone
from streams.trees.settings import LearnerSettings
from streams.values.account_numbers import with_accounts_as_categories
from streams.values.cells import NOT_TEXT, Tagged, pack_cells
from streams.values.date_orders import DAY_FIRST, MONTH_FIRST, UNKNOWN, DateOrders
from streams.values.dates import (
    DaysByOrder,
    Times,
    may_be_times,
    may_have_times,
    times_of_numbers,
    times_of_texts,
)
from streams.values.event_times import TimeColumn, as_days_and_seconds, instants_of
from streams.values.inherited_codes import InheritedCodes
from streams.values.labels import class_name
from streams.values.numerals import are_among, are_long, columns_named, resolved

_DIGIT_DATES = "meanings.digit_dates"  # its name in stored models

_OrdersOf = Callable[[list[str], Int32s, Int64s, Int64s], Int64s]  # a method of `DateOrders`


class _Cells(NamedTuple):
    rows: Int64s
    names: Int32s
    numbers: Floats  # NaN leaves the cell out
    texts: Int32s


class FeatureEncoder:
    """What earlier rows have settled is part of the model."""

    def __init__(self, settings: LearnerSettings, warnings: Warnings) -> None:
        self.date_orders = DateOrders()
        self._inherited, self._names = InheritedCodes(), ForSameFeatures[list[str]]()
        self._settings, self._warnings = settings, warnings
        self._is_code = columns_named(settings.codes)
        self._is_epoch = is_named = columns_named(settings.timestamps)
        self._time = None
        if field := settings.time_field:
            self._time = TimeColumn(field, settings.date_order)
            self._is_epoch = lambda name: name == field or is_named(name)

    def take(self, block: RowBlock) -> RowBlock:
        """Give it every row once, in order."""
        # With the very same strings, later stages see at once that the features are the same.
        block = block._replace(names=self._names.get(block, lambda first: first.names))
        block = self._encoded(block, self._time, self.date_orders.take, self._warnings)
        if self._time:
            block = _dated(block, self._time.name, self._warnings)
        return self._inherited.take(block, self._is_code) if self._settings.codes else block

    def read(self, block: RowBlock) -> RowBlock:
        """Each row as `take` would give it if it came next. It changes nothing."""
        alone = encoded_alone(block, self._is_code, self._is_epoch, self._time)
        block = alone or self._encoded(block, copy(self._time), self.date_orders.read, Warnings())
        if not (self._settings.codes and self._inherited.heirs and block.rows):
            return block
        # Only models that began in format 1 have these. A row's claim to one ends with the row.
        rows, codes = [], InheritedCodes()
        for row in range(block.rows):
            codes.heirs = ChainMap({}, self._inherited.heirs)  # type: ignore[assignment]
            rows.append(codes.take(block.cut(row, row + 1), self._is_code))
        return joined(rows)

    def arrays(self) -> Arrays:
        arrays = self.date_orders.arrays() | self._inherited.arrays()
        if self._time and self._time.has_digit_dates is not None:
            arrays[_DIGIT_DATES] = json_array(self._time.has_digit_dates)
        return arrays

    def load(self, arrays: Arrays) -> None:
        """Raises a ValueError if they are damaged."""
        self.date_orders.load(arrays)
        self._inherited.load(arrays)
        if self._time and _DIGIT_DATES in arrays:
            self._time.has_digit_dates = json_of(arrays, _DIGIT_DATES, bool)

    def _encoded(
        self, block: RowBlock, time: TimeColumn | None, orders_of: _OrdersOf, warnings: Warnings
    ) -> RowBlock:
        if time and (block.times is None or time.has_digit_dates is None):
            times = time.times_in(block, time.cells_in(block))
            block = block._replace(times=times) if block.times is None else block
        block = resolved(block, self._is_code, self._is_epoch)
        has_hint = may_have_times(block.texts)
        settings = self._settings
        if block.names and (has_hint or time or settings.codes or settings.timestamps):
            block = self._interpreted(block, has_hint, orders_of, warnings)
        return with_accounts_as_categories(block)

    def _interpreted(
        self, block: RowBlock, has_hint: bool, orders_of: _OrdersOf, warnings: Warnings
    ) -> RowBlock:
        name_codes = pa.array(block.names, pa.string()).dictionary_encode()
        text_codes = pa.array(block.texts, pa.string()).dictionary_encode()
        names, texts = name_codes.dictionary.to_pylist(), text_codes.dictionary.to_pylist()
        cells = _Cells(
            np.arange(block.rows).repeat(np.diff(block.row_starts)),
            name_codes.indices.to_numpy()[block.cell_feature],
            block.cell_number.copy(),
            text_codes.indices.fill_null(NOT_TEXT).to_numpy()[block.cell_feature],
        )
        is_code = are_among(names, self._is_code)[cells.names]
        is_number = cells.texts == NOT_TEXT
        times = Times(*np.full((2, len(is_code)), np.nan))
        is_clock = np.array([name == self._settings.time_field for name in names])[cells.names]
        if has_hint:
            of_text, by_order = _times_of(text_codes.dictionary, self._settings)
            times = Times(*(each[cells.texts] for each in of_text))
            is_open = ~np.isnan(np.fmax(*by_order))
            if self._settings.date_order is None and is_open.any():
                at = np.flatnonzero(is_open[cells.texts] & ~is_code)
                _settle_days(times.days, at, cells, names, by_order, orders_of, warnings)
                if len(at := at[is_clock[at]]) and block.times is not None:
                    spelled, instants = (
                        text_codes.dictionary.take(cells.texts[at]),
                        block.times.copy(),
                    )
                    settled = instants_of(spelled, Times(times.days[at], times.seconds[at]))
                    instants[cells.rows[at]] = settled
                    block = block._replace(times=instants)
        is_epoch = are_among(names, self._is_epoch)[cells.names] & is_number
        if len(at := np.flatnonzero(is_epoch & ~is_clock)):
            times.days[at], times.seconds[at] = times_of_numbers(cells.numbers[at])
        if len(at := np.flatnonzero(is_epoch & is_clock)) and block.times is not None:
            times.days[at], times.seconds[at] = as_days_and_seconds(block.times[cells.rows[at]])

        is_time = (is_epoch | ~np.isnan(times.seconds)) & ~is_code
        if not (is_time.any() or (is_code & is_number).any()):
            return block
        for name in np.unique(cells.names[is_code & are_long(cells.numbers)]).tolist():
            warnings.add(
                f'Column "{names[name][:60]}" has codes of 16 digits or more that came as floats, '
                "so close ones count as one category. Give them as integers or as text.",
            )
        _make_categories(cells, is_code & is_number, texts)
        cells.numbers[is_time] = np.nan
        has_too_many = np.bincount(cells.rows[is_time], minlength=block.rows) > MAX_TIMES
        if has_too_many.any():
            is_time &= ~has_too_many[cells.rows]
            warnings.add(
                f"In a row with over {MAX_TIMES:,} dates or times, those count as missing. Leave "
                'some out with the "ignore" setting.',
            )
        if is_time.any():
            cells = _with_parts(cells, is_time, times, names, texts)
        row_starts = cells.rows.searchsorted(np.arange(block.rows + 1))
        tagged = Tagged(cells.numbers, cells.texts, texts)
        return block._replace(**pack_cells(names, row_starts, cells.names, tagged)._asdict())


def _dated(block: RowBlock, field: str, warnings: Warnings) -> RowBlock:
    """The label join goes by the time field too."""
    assert block.times is not None
    lacks_time = np.isnan(block.times)
    if block.arrivals is not None:
        lacks_time &= block.arrivals["kind"] == INSTANCE
    if lacks_time.any():
        warnings.add(
            f'The setting time_field is "{field}", and an instance has no time among its features '
            "under that name. Such a row is dated like its neighbours."
        )
    return block if block.arrivals is None else stamped_by_field(block, block.times)


def _settle_days(
    days: Floats,
    at: Int64s,
    cells: _Cells,
    names: list[str],
    by_order: DaysByOrder,
    orders_of: _OrdersOf,
    warnings: Warnings,
) -> None:
    """The cells `at` some places hold dates that start with a day or a month."""
    if not len(at):
        return
    dmy, mdy = (each[cells.texts[at]] for each in by_order)
    votes = np.select([np.isnan(mdy), np.isnan(dmy)], [DAY_FIRST, MONTH_FIRST], UNKNOWN)
    orders = orders_of(names, cells.names[at], cells.rows[at], votes)
    settled = np.select([orders == DAY_FIRST, orders == MONTH_FIRST], [dmy, mdy], np.nan)
    days[at] = np.where(np.isnan(days[at]), settled, days[at])
    for name in np.unique(cells.names[at][np.isnan(days[at])]).tolist():
        warnings.add(
            f'Column "{names[name][:60]}" has dates that may be day first or month first. '
            "They have only their hour while the dates before them do not agree on the order. "
            "Set date_order to dmy or mdy.",
        )


def _times_of(texts: pa.Array, settings: LearnerSettings) -> tuple[Times, DaysByOrder]:
    """Each ends in an entry for NOT_TEXT."""
    table = np.full((4, len(texts) + 1), np.nan)
    if len(places := np.flatnonzero(may_be_times(texts))):
        times, by_order = times_of_texts(texts.take(places), settings.date_order)
        table[:, places] = *times, *by_order
    return Times(*table[:2]), DaysByOrder(*table[2:])


def _make_categories(cells: _Cells, chosen: Booleans, texts: list[str]) -> None:
    numbers, places = np.unique(cells.numbers[chosen], return_inverse=True)
    cells.texts[chosen] = _codes_of(list(map(class_name, numbers.tolist())), texts)[places]
    cells.numbers[chosen] = 0.0


def _with_parts(
    cells: _Cells, is_time: Booleans, times: Times, names: list[str], texts: list[str]
) -> _Cells:
    given_names, rows = len(names), cells.rows[is_time]
    columns, places = np.unique(cells.names[is_time], return_inverse=True)
    part_names = [f"{names[column]}.{part}" for column in columns.tolist() for part in PARTS]
    name_codes = _codes_of(part_names, names).reshape(-1, len(PARTS))
    weekdays, no_texts = _codes_of(WEEKDAYS, texts), np.full(len(rows), NOT_TEXT, np.int32)
    parts = [cells]
    for at, numbers in enumerate(_parts_of(Times(times.days[is_time], times.seconds[is_time]))):
        codes = no_texts
        if PARTS[at] == "weekday":
            codes, numbers = weekdays[np.nan_to_num(numbers).astype(np.int32)], 0.0 * numbers
        parts.append(_Cells(rows, name_codes[places, at], numbers, codes))
    cells = _Cells(*map(np.concatenate, zip(*parts, strict=True)))
    order = cells.rows.argsort(kind="stable")
    if name_codes.min() < given_names:  # A row has one cell for a name, and its own comes first.
        present = np.flatnonzero(~np.isnan(cells.numbers))
        keys = cells.rows[present] * len(names) + cells.names[present]
        order = present[np.unique(keys, return_index=True)[1]]
    return _Cells._make(each[order] for each in cells)


def _parts_of(times: Times) -> Iterator[Floats]:
    """In the order of `PARTS`. The year has a fraction, so that it tells how late a date is."""
    dates = np.nan_to_num(times.days).astype(np.int64).astype("datetime64[D]")
    months, gaps = dates.astype("datetime64[M]"), 0.0 * times.days
    yield times.seconds / 3_600
    yield times.days % len(WEEKDAYS)
    yield (dates - months).astype(np.int64) + 1 + gaps
    yield months.astype(np.int64) % 12 + 1 + gaps
    yield 1970 + times.days / YEAR_DAYS


def _codes_of(wanted: list[str], table: list[str]) -> Int32s:
    """Their places in the table, which takes those that it lacks."""
    codes = dict(zip(table, range(len(table)), strict=True)) if wanted else {}
    for each in wanted:
        if codes.setdefault(each, len(table)) == len(table):
            table.append(each)
    return np.array([codes[each] for each in wanted], np.int32)
