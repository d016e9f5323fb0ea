"""Scaling a run of rows that have a number in every column, four columns at a time.

Between two of its checks, a scaler that is neither young nor used to gaps only takes a few sums.
This gives the same bits as `standardised`, `note_presence` and `track` would for each cell.
"""

import math

import numpy as np

from streams.base.arrays import Float32s, Floats, Int32s, Record, Records
from streams.events.predictions import NO_CLASS
from streams.kernels.compiled import inlined
from streams.kernels.lanes import (
    Lanes,
    larger,
    largest,
    load_four,
    singles,
    smaller,
    spread_four,
    store,
    where_at_most,
)
from streams.trees.stacked.scaling import NO_ABSENCE, ROWS_PER_CHECK, YOUNG_ROWS

# With fewer, laying the scalers out in lanes costs more than it saves.
FEWEST_COLUMNS, FEWEST_ROWS = 16, 4
_LANES = 4

# The rows of the working space. The first six of the scalers' fields change.
_CENTRE, _VARIANCE, _LAST, _LOWEST, _HIGHEST, _FAR, _INVERSE, _REACH, _RATE = range(9)
_AFTER, _SMALLEST = 9, 15
FIELDS = 16


@inlined
def steady_rows(fill: Record, scalers: Records) -> int:
    """How many more rows can be learned before any check."""
    rows: int = fill.check_at_row - fill.rows - 1
    for scaler in scalers[: fill.columns]:
        rows = min(rows, ROWS_PER_CHECK - 1 - (scaler.rows & (ROWS_PER_CHECK - 1)))
        has_gaps = scaler.absence > NO_ABSENCE or scaler.next_row != fill.rows
        if rows < FEWEST_ROWS or scaler.rows < YOUNG_ROWS or has_gaps:
            return 0
    return rows


@inlined
def scale_run(
    fill: Record,
    scalers: Records,
    row_class: Int32s,
    values: Floats,
    limit: float,
    terms: Float32s,
    space: Floats,
) -> bool:
    """Each row has a place in `terms` before those of its values.

    A term of exactly zero is written as NaN. Returns whether there is one.
    """
    columns, learned, has_nan = int(fill.columns), 0, False
    for column in range(columns):
        scaler, own = scalers[column], space[:, column]
        own[_CENTRE], own[_VARIANCE], own[_LAST] = scaler.centre, scaler.variance, scaler.last
        own[_LOWEST], own[_HIGHEST], own[_FAR] = scaler.lowest, scaler.highest, scaler.far_rows
        own[_INVERSE], own[_REACH], own[_RATE] = scaler.inverse_spread, scaler.reach, scaler.rate
    for column in range(0, columns, _LANES):
        first = min(column, columns - _LANES)  # The last four may overlap those before.
        has_nan |= _scale_four(first, columns, row_class, values, limit, terms, space)
    for label in row_class:
        learned += label != NO_CLASS
    for column in range(columns):
        scaler, own = scalers[column], space[_AFTER:, column]
        scaler.centre, scaler.variance, scaler.last = own[_CENTRE], own[_VARIANCE], own[_LAST]
        scaler.lowest, scaler.highest, scaler.far_rows = own[_LOWEST], own[_HIGHEST], own[_FAR]
        scaler.rows, scaler.next_row = scaler.rows + learned, scaler.next_row + learned
        scaler.has_zero |= space[_SMALLEST, column] == 0.0
        fill.has_zero |= space[_SMALLEST, column] == 0.0
    return has_nan


@inlined
def _size_of(lanes: Lanes) -> Lanes:
    return larger(lanes, spread_four(0.0) - lanes)


@inlined
def _scale_four(
    first: int,
    columns: int,
    row_class: Int32s,
    values: Floats,
    limit: float,
    terms: Float32s,
    space: Floats,
) -> bool:
    centre, variance = load_four(space, _CENTRE, first), load_four(space, _VARIANCE, first)
    lowest, highest = load_four(space, _LOWEST, first), load_four(space, _HIGHEST, first)
    last, far = load_four(space, _LAST, first), load_four(space, _FAR, first)
    inverse, reach = load_four(space, _INVERSE, first), load_four(space, _REACH, first)
    rate, zero = load_four(space, _RATE, first), spread_four(0.0)
    smallest = smallest_term = spread_four(math.inf)
    for row in range(len(row_class)):
        value = load_four(values, row * columns + first, 0)
        distance = value - centre
        term = smaller(larger(distance * inverse, spread_four(-limit)), spread_four(limit))
        smallest_term = smaller(smallest_term, _size_of(term))
        term = where_at_most(_size_of(term), zero, spread_four(np.nan), term)
        store(terms, row * (columns + 1) + 1 + first, 0, singles(term))
        if row_class[row] != NO_CLASS:
            step = smaller(larger(distance, zero - reach), reach)
            centre = centre + rate * step
            far = where_at_most(reach, _size_of(step), far + spread_four(1.0), zero)
            change = rate * (step * step - variance)
            variance = variance + where_at_most(_size_of(value - last), zero, zero, change)
            last, lowest, highest = value, smaller(value, lowest), larger(value, highest)
            smallest = smaller(smallest, _size_of(value))
    for field, lanes in enumerate((centre, variance, last, lowest, highest, far, smallest)):
        store(space, _AFTER + field, first, lanes)
    return bool(largest(zero - smallest_term) == 0.0)
