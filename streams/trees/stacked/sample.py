"""The rows of one question, laid out for the search."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Floats, Int32s, Records, UInt16s
from streams.compiled import inlined
from streams.lanes import FLOAT64_LANES
from streams.limits import MAX_CATEGORIES_PER_COLUMN, MAX_CLASSES
from streams.trees.stacked.rounds import MAX_SAMPLE
from streams.trees.stacked.window import ROW, Window, row_at, value_in

CUTS = FLOAT64_LANES
MOST_ROWS = 2 * MAX_SAMPLE
MISSING = MAX_CATEGORIES_PER_COLUMN  # counts as one more category


class Scope(NamedTuple):
    """What is the same for all of a block's questions."""

    slice: int
    slices: int
    end_row: int
    is_regression: bool
    columns: int
    columns_to_try: int


class Search(NamedTuple):
    """Working space. The rows are in groups by class; in regression they are one group."""

    rows: Records
    group_ends: Int32s
    group_of_class: Int32s  # all -1 between questions
    leans: Floats  # by row: what categories are ordered by, and in regression the target
    values: Floats
    near: Floats  # the values around the winning cut
    categories: Int32s
    category_sums: Floats  # rows and their total lean; all zero between columns
    cuts: Floats  # one row of lanes
    left: Floats  # by group, rows at or below each cut; in regression, then their targets' sum
    gains: Floats  # the gain of each cut, and the rows that it sends left

    @classmethod
    def empty(cls) -> "Search":
        return cls(
            np.zeros(MOST_ROWS, ROW),
            np.zeros(MOST_ROWS + 1, np.int32),
            np.full(MAX_CLASSES, -1, np.int32),
            np.zeros(MOST_ROWS),
            np.zeros(MOST_ROWS),
            np.zeros(MOST_ROWS + 1),
            np.zeros(MOST_ROWS, np.int32),
            np.zeros((MISSING + 1, 2)),
            np.zeros((1, CUTS)),
            np.zeros((MOST_ROWS, CUTS)),
            np.zeros((2, CUTS)),
        )


@inlined
def take_rows(window: Window, search: Search, scope: Scope, ages: UInt16s) -> int:
    """Returns the number of groups."""
    if scope.is_regression:
        _take_targets(window, search, scope, ages)
        return 1
    groups = 0
    for age in ages:
        label = int(row_at(window, scope.end_row - age).target)
        if search.group_of_class[label] < 0:
            search.group_of_class[label] = groups
            search.group_ends[groups] = 0
            groups += 1
        search.group_ends[search.group_of_class[label]] += 1
    # Categories lean towards or away from one class, that of the newest row.
    first_share, start = search.group_ends[0] / len(ages), 0
    for group in range(groups):
        search.group_ends[group], start = start, start + search.group_ends[group]
    for age in ages:
        row = row_at(window, scope.end_row - age)
        group = search.group_of_class[int(row.target)]
        search.rows[search.group_ends[group]] = row
        search.leans[search.group_ends[group]] = (group == 0) - first_share
        search.group_ends[group] += 1
    for group in range(groups):
        search.group_of_class[int(search.rows[search.group_ends[group] - 1].target)] = -1
    return groups


@inlined
def _take_targets(window: Window, search: Search, scope: Scope, ages: UInt16s) -> None:
    """With mean 0 and variance 1. They are rounded, so that their scale cannot tip a tie."""
    rows, origin = len(ages), row_at(window, scope.end_row - ages[0]).target
    total = squares = 0.0
    for place in range(rows):
        search.rows[place] = row_at(window, scope.end_row - ages[place])
        total += search.rows[place].target - origin
    for place in range(rows):
        search.leans[place] = search.rows[place].target - origin - total / rows
        squares += search.leans[place] ** 2
    scale = 2.0**20 * math.sqrt(rows / squares) if squares > 1e-290 else 0.0
    for place in range(rows):
        search.leans[place] = np.rint(search.leans[place] * scale) / 2.0**20
    search.group_ends[0] = rows


@inlined
def take_values(window: Window, search: Search, rows: int, column: int, whole_columns: int) -> int:
    """Returns how many rows have the column."""
    if column < whole_columns:
        values = window.cell_value[column:]
        for place in range(rows):
            search.values[place] = values[np.uint64(search.rows[place].start)]
        return rows
    present = 0
    for place in range(rows):
        search.values[place] = value = value_in(window, search.rows[place], column)
        present += not math.isnan(value)
    return present
