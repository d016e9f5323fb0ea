"""Rows as the model takes them: cells in order of column for the trees, and linear terms.

This depends on the rows before, but not on the trees, so it can run ahead of them.
"""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Float32s, Floats, Int32s, Int64s, Record, Records, grown
from streams.base.limits import MAX_FEATURES, MAX_MAGNITUDE
from streams.events.predictions import NO_CLASS
from streams.events.rows import RowBlock
from streams.events.same_features import rows_alike
from streams.events.translation import NOT_A_CATEGORY, UNKNOWN, Translation
from streams.kernels.compiled import checked_once, inlined, kernel
from streams.kernels.second_thread import on_second_thread
from streams.trees.stacked.scaling import (
    FILL,
    SCALER,
    counts_from_zero,
    from_zero,
    note_presence,
    note_row,
    standardised,
    track,
)
from streams.trees.stacked.steady_scaling import (
    FEWEST_COLUMNS,
    FEWEST_ROWS,
    FIELDS,
    scale_run,
    steady_rows,
)

INPUT = np.dtype(
    [(name, "i4") for name in ("start", "list_start", "cells", "is_listed")]  # as in the window
    + [(name, "i4") for name in ("first_term", "end_term")]
    + [(name, "i4") for name in ("features", "is_sparse")]  # of the rows learned, with this one
)

# In standard deviations. An estimate may have to follow a long tail; a class need not.
_CLASS_INPUT_LIMIT, _REGRESSION_INPUT_LIMIT = 3.0, 20.0
# A row has a cell for every column if it lacks at most this many, and half as many as it has.
_FREE_GAPS = 8

# Enough to be worth a hand-over, and at most a few megabytes.
_FEWEST_CELLS_PER_PART, _ROWS_PER_PART, _MOST_CELLS_PER_PART = 1 << 15, 512, 1 << 19
_PARTS_AHEAD = 2


class Cells(NamedTuple):
    """The last fields of a `RowBlock`."""

    row_starts: Int64s
    feature: Int32s
    number: Floats


class Scales(NamedTuple):
    """What the learned rows have shown of their columns."""

    fill: Records  # one record
    scalers: Records  # by column

    @classmethod
    def empty(cls) -> "Scales":
        return cls(np.zeros(1, FILL), np.zeros(0, SCALER))


class Sorting(NamedTuple):
    """Working space, by column. Between rows, every feature is UNKNOWN."""

    feature: Int32s
    number: Floats
    columns: Int32s
    scalers: Floats  # for `steady_scaling`

    @classmethod
    def sized(cls, columns: int) -> "Sorting":
        return cls(
            np.full(columns, UNKNOWN, np.int32),
            np.zeros(columns),
            np.zeros(columns + 1, np.int32),
            np.empty((FIELDS, min(columns, MAX_FEATURES))),
        )


class Inputs(NamedTuple):
    rows: Records
    cell_column: Int32s  # these two as in the window
    cell_value: Floats
    term_row: Int32s  # in the model's `linear`
    term_input: Float32s

    @classmethod
    def sized(cls, rows: int, cells: int) -> "Inputs":
        return cls(
            np.empty(rows, INPUT),
            np.empty(cells, np.int32),
            np.empty(3 * cells // 2 + rows * _FREE_GAPS + 1),
            np.empty(rows + cells + 1, np.int32),
            np.empty(rows + cells + 1, np.float32),
        )


@kernel
def prepare(
    scales: Scales,
    sorting: Sorting,
    cells: Cells,
    translation: Translation,
    span: tuple[int, int],
    is_regression: bool,
    inputs: Inputs,
) -> tuple[int, int]:
    """Fill `inputs` with a block's rows from one place to another.

    Returns how many cells they have, and how many columns they list.
    """
    limit = _REGRESSION_INPUT_LIMIT if is_regression else _CLASS_INPUT_LIMIT
    fill, start, list_start, terms = scales.fill[0], 0, 0, 0
    at, end = span
    while at < end:
        row, is_learned = inputs.rows[at - span[0]], translation.row_class[at] != NO_CLASS
        known = fill.features
        count = _take_cells(fill, sorting, cells, translation, at, is_learned)
        row.start, row.list_start, row.first_term = start, list_start, terms
        run = _steady_run(scales, sorting, cells, (at, end), count)
        if run:
            own = inputs.rows[at - span[0] :][:run]
            classes, numbers = (
                translation.row_class[at:][:run],
                cells.number[cells.row_starts[at] :],
            )
            _write_run(scales, sorting, classes, numbers, limit, inputs, own)
            at, start, terms = at + run, start + run * count, own[run - 1].end_term
            continue
        row.is_listed = fill.columns - count > _FREE_GAPS + count // 2
        row.cells = count if row.is_listed else fill.columns
        _put_in_order(sorting, count, fill.columns)
        for cell in range(row.cells if count < fill.columns else 0):
            if row.is_listed:
                inputs.cell_column[list_start + cell] = sorting.columns[cell]
            else:
                inputs.cell_value[start + cell] = math.nan
        _write_values(scales, sorting, translation, (count, known, is_learned), limit, inputs, row)
        if is_learned:
            note_row(fill, count)
        row.features, row.is_sparse = fill.features, fill.is_sparse
        at, start, terms = at + 1, start + row.cells, row.end_term
        list_start += row.cells * row.is_listed
    return start, list_start


@inlined
def _steady_run(
    scales: Scales, sorting: Sorting, cells: Cells, span: tuple[int, int], count: int
) -> int:
    """How many rows can be scaled together, from one that has `count` known cells. It may be 0."""
    (at, end), fill, starts = span, scales.fill[0], cells.row_starts
    is_full = count == fill.columns and count == starts[at + 1] - starts[at]
    is_wide = count >= FEWEST_COLUMNS and count <= sorting.scalers.shape[1]
    if not (is_full and is_wide and end - at >= FEWEST_ROWS):
        return 0
    most = steady_rows(fill, scales.scalers)
    rows = rows_alike(starts, cells.feature, at, min(end, at + most))
    return rows if rows >= FEWEST_ROWS else 0


@inlined
def _write_run(
    scales: Scales,
    sorting: Sorting,
    row_class: Int32s,
    numbers: Floats,
    limit: float,
    inputs: Inputs,
    rows: Records,
) -> None:
    """`sorting` has the first row's cells, and that row says where the run starts."""
    fill, start, list_start = scales.fill[0], rows[0].start, rows[0].list_start
    columns, end_term = int(fill.columns), np.int64(rows[0].first_term)
    values, terms = inputs.cell_value[start:], inputs.term_input[end_term:]
    for at in range(len(rows)):
        own, given = values[at * columns :], numbers[at * columns :]
        for cell in range(columns):
            value = min(max(given[np.uint64(cell)], -MAX_MAGNITUDE), MAX_MAGNITUDE)
            own[np.uint32(sorting.columns[np.uint64(cell)])] = value
    has_zeros = scale_run(fill, scales.scalers, row_class, values, limit, terms, sorting.scalers)
    for at in range(len(rows)):
        row, scaled = rows[at], terms[at * (columns + 1) + 1 :]
        row.start, row.list_start, row.first_term = start + at * columns, list_start, end_term
        inputs.term_row[end_term], inputs.term_input[end_term] = 0, 1.0
        term_row, term_input = inputs.term_row[end_term + 1 :], inputs.term_input[end_term + 1 :]
        kept = 0 if has_zeros else columns
        for column in range(kept):
            term_row[np.uint64(column)] = sorting.feature[np.uint64(column)] + 1
        for column in range(columns - kept):
            term = term_input[np.uint64(kept)] = scaled[np.uint64(column)]
            term_row[np.uint64(kept)] = sorting.feature[np.uint64(column)] + 1
            kept += not math.isnan(term)
        if row_class[at] != NO_CLASS:
            note_row(fill, columns)
        row.end_term = end_term = end_term + 1 + kept
        row.cells, row.is_listed = columns, False
        row.features, row.is_sparse = fill.features, fill.is_sparse
    for column in range(columns):
        sorting.feature[np.uint64(column)] = UNKNOWN


@inlined
def _take_cells(
    fill: Record,
    sorting: Sorting,
    cells: Cells,
    translation: Translation,
    at: int,
    is_learned: bool,
) -> int:
    """Ids go up in the order of learning. A row that is not learned sees only those before it."""
    count, features, columns = 0, fill.features, fill.columns
    end_feature = np.uint32(len(translation.features) if is_learned else features)
    for cell in range(cells.row_starts[at], cells.row_starts[at + 1]):
        feature = translation.id_of_feature[np.uint32(cells.feature[np.uint64(cell)])]
        if np.uint32(feature) < end_feature:
            column = translation.features[np.uint32(feature)].column
            sorting.feature[np.uint32(column)] = feature
            sorting.number[np.uint32(column)] = cells.number[np.uint64(cell)]
            sorting.columns[np.uint64(count)] = column
            count += 1
            features, columns = max(features, feature + 1), max(columns, column + 1)
    fill.features, fill.columns = features, columns
    return count


@inlined
def _put_in_order(sorting: Sorting, count: int, columns: int) -> None:
    """Sums run in order of column, so that the order of a record's fields changes no bit."""
    if count == columns:
        for column in range(columns):
            sorting.columns[np.uint64(column)] = column
    elif columns > 16 * (count + 4):
        _sort(sorting.columns, count)
    else:
        count = 0
        for column in range(columns):
            sorting.columns[np.uint64(count)] = column
            count += sorting.feature[np.uint64(column)] != UNKNOWN


@inlined
def _sort(columns: Int32s, count: int) -> None:
    """Shell's sort, which needs no memory."""
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for at in range(gap, count):
            column, place = columns[at], at
            while place >= gap and columns[place - gap] > column:
                columns[place] = columns[place - gap]
                place -= gap
            columns[place] = column


@inlined
def _write_values(
    scales: Scales,
    sorting: Sorting,
    translation: Translation,
    facts: tuple[int, int, bool],
    limit: float,
    inputs: Inputs,
    row: Record,
) -> None:
    """The first term is the bias. To the trees, a category is missing until it has been learned."""
    (count, known, is_learned), fill = facts, scales.fill[0]
    learned_rows, omits_zeros, has_zero = fill.rows, fill.omits_zeros, False
    start, is_listed, terms = row.start, row.is_listed, row.first_term + 1
    inputs.term_row[terms - 1], inputs.term_input[terms - 1] = 0, 1.0
    for cell in range(count):
        column = np.uint32(sorting.columns[np.uint64(cell)])
        feature, sorting.feature[column] = sorting.feature[column], UNKNOWN
        category = translation.features[np.uint32(feature)].category
        if category == NOT_A_CATEGORY:
            value = min(max(sorting.number[column], -MAX_MAGNITUDE), MAX_MAGNITUDE)
            scaler = scales.scalers[column]
            if counts_from_zero(scaler, omits_zeros):
                term = from_zero(scaler, value, limit)
            else:
                term = standardised(scaler, value, limit)
            if is_learned:
                note_presence(scaler, learned_rows, value)
                track(scaler, value)
                has_zero |= value == 0.0
        else:
            value, term = float(category) if feature < known else math.nan, 1.0
        inputs.cell_value[np.uint64(start + (cell if is_listed else np.int64(column)))] = value
        inputs.term_row[np.uint64(terms)] = feature + 1
        inputs.term_input[np.uint64(terms)] = term
        terms += term != 0.0
    row.end_term = terms
    fill.has_zero |= has_zero


class Part(NamedTuple):
    first_row: int  # in the block
    end_row: int
    inputs: Inputs
    sizes: tuple[int, int]  # its cells, and the columns that it lists


class Preparer:
    """Prepares a block's rows in parts: those of a large block on the second thread."""

    def __init__(self, scales: Scales, is_regression: bool) -> None:
        self.scales = scales
        self._is_regression = is_regression
        self._sorting, self._prepare = Sorting.sized(0), checked_once(prepare)
        self._buffers = [Inputs.sized(0, 0)] * (_PARTS_AHEAD + 1)

    def take_scales(self, scales: Scales) -> None:
        self.scales, self._sorting, self._prepare = scales, Sorting.sized(0), checked_once(prepare)

    def parts(self, block: RowBlock, translation: Translation, columns: int) -> Iterator[Part]:
        """Each is overwritten once the next is taken. `scales` is whole after the last."""
        cells, (first, *others) = self._divided(block, columns)
        ready, coming = self._prepared(cells, translation, 0, first), deque[Future[Part]]()
        for number, span in enumerate(others, 1):
            coming.append(on_second_thread(self._prepared, cells, translation, number, span))
            if len(coming) == _PARTS_AHEAD:
                yield ready
                ready = coming.popleft().result()
        yield ready
        for part in coming:
            yield part.result()

    def parts_in_turn(
        self, block: RowBlock, translation: Translation, columns: int
    ) -> Iterator[Part]:
        """The same on the calling thread alone, so that callers do not queue for the second."""
        cells, spans = self._divided(block, columns)
        return (self._prepared(cells, translation, 0, span) for span in spans)

    def _divided(self, block: RowBlock, columns: int) -> tuple[Cells, list[tuple[int, int]]]:
        """Makes room for the columns, and returns the rows that each part spans."""
        if len(self._sorting.feature) < columns:
            self.scales = self.scales._replace(scalers=grown(self.scales.scalers, columns))
            self._sorting = Sorting.sized(len(self.scales.scalers))
        cells = Cells(*block.cells)
        size = _ROWS_PER_PART * len(cells.feature) // max(1, block.rows)
        size = min(max(size, _FEWEST_CELLS_PER_PART), _MOST_CELLS_PER_PART)
        if len(cells.feature) <= size:
            return cells, [(0, block.rows)]
        # The trees wait for the first part, so that one is short.
        marks = cells.row_starts.searchsorted(np.arange(size // 4, len(cells.feature), size))
        return cells, list(pairwise(sorted({0, *marks.tolist(), block.rows})))

    def _prepared(
        self, cells: Cells, translation: Translation, number: int, span: tuple[int, int]
    ) -> Part:
        first, end = map(int, span)
        count = int(cells.row_starts[end] - cells.row_starts[first])
        turn = number % len(self._buffers)
        inputs = self._buffers[turn]
        if len(inputs.rows) < end - first or len(inputs.cell_column) < count:
            inputs = self._buffers[turn] = Inputs.sized(2 * (end - first), 2 * count)
        sizes = self._prepare(
            self.scales,
            self._sorting,
            cells,
            translation,
            (first, end),
            self._is_regression,
            inputs,
        )
        return Part(first, end, inputs, sizes)
