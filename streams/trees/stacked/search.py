"""Answering a question: the best split of some rows among one slice's columns.

Sixteen cuts, taken from the rows' own values, are counted at once. A text column is first put in
order of how its categories lean, and then cut like a numeric one.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Booleans, Floats, Int32s, Record, Records, UInt16s, UInt64s
from streams.compiled import inlined, kernel
from streams.lanes import FLOAT64_LANES, largest, load, look_up, spread, store, where_at_most
from streams.limits import MAX_CATEGORIES_PER_COLUMN, MAX_CLASSES
from streams.trees.stacked.rounds import MAX_SAMPLE
from streams.trees.stacked.window import ROW, Window, row_at, value_in

CUTS = FLOAT64_LANES

_MOST_ROWS = 2 * MAX_SAMPLE
_LEAST_BRANCH_ROWS = 2.0
_CUT_PLACES = np.arange(CUTS).reshape(1, CUTS) / CUTS
_MISSING = MAX_CATEGORIES_PER_COLUMN  # counts as one more category
_LEAN_PRIOR_ROWS = 3.0
# The gain that a category brings by chance, and the more that it brings with few rows. The first
# three are free, as a numeric column also gains by chance from its choice of cuts.
_CHANCE_GAIN, _SMALL_CATEGORY_GAIN, _FREE_GAIN = 0.32, 0.4, 1.1
_TIMES_LOG = np.array([count * math.log(max(count, 1)) for count in range(_MOST_ROWS + 1)])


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
    categories: Int32s
    category_sums: Floats  # rows and their total lean; all zero between columns
    cuts: Floats  # one row of lanes
    left: Floats  # by group, rows at or below each cut; in regression, then their targets' sum
    gains: Floats  # the gain of each cut, and the rows that it sends left

    @classmethod
    def empty(cls) -> "Search":
        return cls(
            np.zeros(_MOST_ROWS, ROW),
            np.zeros(_MOST_ROWS + 1, np.int32),
            np.full(MAX_CLASSES, -1, np.int32),
            np.zeros(_MOST_ROWS),
            np.zeros(_MOST_ROWS),
            np.zeros(_MOST_ROWS, np.int32),
            np.zeros((_MISSING + 1, 2)),
            np.zeros((1, CUTS)),
            np.zeros((_MOST_ROWS, CUTS)),
            np.zeros((2, CUTS)),
        )


@kernel
def rank_splits(
    window: Window,
    search: Search,
    scope: Scope,
    is_text: Booleans,
    questions: Records,
    row_ages: UInt16s,
    answers: Records,
    category_bits: UInt64s,
) -> None:
    """Fill in `answers` and `category_bits`, which start as zeros."""
    start = 0
    for at in range(len(questions)):
        question, answer = questions[at], answers[at]
        answer.digest, rows = question.digest, question.rows
        groups = _take_rows(window, search, scope, row_ages[start : start + rows])
        start += rows
        whole_columns, column = scope.columns, question.first_column
        for place in range(rows):
            row = search.rows[place]
            whole_columns = min(whole_columns, 0 if row.gaps else row.cells)
        for turn in range(scope.columns_to_try):
            if column % scope.slices == scope.slice:
                present = _take_values(window, search, rows, column // scope.slices, whole_columns)
                chance = 0.0
                if is_text[column]:
                    chance, present = _order_categories(search, rows), rows
                # A little lower, so that the test below decides alone, whatever was best so far.
                to_beat = 0.999 * (answer.gain + chance)
                gain, cut, missing_left = _best_cut(search, scope, (rows, present, groups), to_beat)
                if gain - chance > answer.gain:
                    answer.gain, answer.column, answer.turn = gain - chance, column, turn
                    if is_text[column]:
                        _choose_categories(search, rows, cut, answer, category_bits[at])
                    else:
                        _choose_threshold(search, rows, cut, missing_left, answer)
            column += question.column_step
            column -= scope.columns if column >= scope.columns else 0


@inlined
def _take_rows(window: Window, search: Search, scope: Scope, ages: UInt16s) -> int:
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
def _order_categories(search: Search, rows: int) -> float:
    """Replace each row's category by its lean. Returns the gain to expect by chance."""
    for place in range(rows):
        value = search.values[place]
        search.categories[place] = category = _MISSING if math.isnan(value) else int(value)
        search.category_sums[category, 0] += 1.0
        search.category_sums[category, 1] += search.leans[place]
    chance = 0.0
    for place in range(rows):
        count = search.category_sums[search.categories[place], 0]
        lean = search.category_sums[search.categories[place], 1]
        search.values[place] = lean / (count + _LEAN_PRIOR_ROWS)
    for place in range(rows):
        count = search.category_sums[search.categories[place], 0]
        if count > 0.0:
            chance += _CHANCE_GAIN + _SMALL_CATEGORY_GAIN / count
            search.category_sums[search.categories[place], 0] = 0.0
            search.category_sums[search.categories[place], 1] = 0.0
    return max(0.0, chance - _FREE_GAIN)


@inlined
def _take_values(window: Window, search: Search, rows: int, column: int, whole_columns: int) -> int:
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


@inlined
def _best_cut(
    search: Search, scope: Scope, sizes: tuple[int, int, int], to_beat: float
) -> tuple[float, float, bool]:
    """Its gain, its value, and whether missing values go left. The gain is 0 if it is too low."""
    rows, present, groups = sizes
    lowest, highest = math.inf, -math.inf
    for place in range(rows):
        value = search.values[place]
        lowest = value if value < lowest else lowest
        highest = value if value > highest else highest
    if present == 0 or (lowest == highest and present == rows):
        return 0.0, 0.0, False
    # The lowest value finds a rare low one. Infinity parts the rows that lack the column.
    cuts = look_up(search.values, load(_CUT_PLACES, 0, 0) * spread(float(rows)))
    cuts = where_at_most(load(_CUT_PLACES, 0, 0), spread(0.0), spread(lowest), cuts)
    store(search.cuts, 0, 0, where_at_most(cuts, spread(math.inf), cuts, spread(math.inf)))
    if present < rows and rows > CUTS:
        search.cuts[0, 1] = math.inf
    _count_left(search, scope, groups)
    gain, lane = _best_lane(search, scope, rows, groups, to_beat)
    if present == rows:
        # With no missing values to learn from, future ones follow the larger branch.
        return gain, search.cuts[0, lane], 2 * search.gains[1, lane] > rows
    _send_missing_left(search, scope, groups)
    other_gain, other_lane = _best_lane(search, scope, rows, groups, max(gain, to_beat))
    if other_gain > gain:
        return other_gain, search.cuts[0, other_lane], True
    return gain, search.cuts[0, lane], False


@inlined
def _count_left(search: Search, scope: Scope, groups: int) -> None:
    cuts, zero, one, start = load(search.cuts, 0, 0), spread(0.0), spread(1.0), 0
    for group in range(groups):
        count = zero
        for place in range(start, search.group_ends[group]):
            count = count + where_at_most(spread(search.values[np.uint64(place)]), cuts, one, zero)
        store(search.left, group, 0, count)
        start = search.group_ends[group]
    if scope.is_regression:
        total = zero
        for place in range(start):
            lean = spread(search.leans[place])
            total = total + where_at_most(spread(search.values[place]), cuts, lean, zero)
        store(search.left, 1, 0, total)


@inlined
def _send_missing_left(search: Search, scope: Scope, groups: int) -> None:
    start = 0
    for group in range(groups):
        count = total = 0.0
        for place in range(start, search.group_ends[group]):
            if math.isnan(search.values[place]):
                count, total = count + 1.0, total + search.leans[place]
        store(search.left, group, 0, load(search.left, group, 0) + spread(count))
        if scope.is_regression:
            store(search.left, 1, 0, load(search.left, 1, 0) + spread(total))
        start = search.group_ends[group]


@inlined
def _best_lane(
    search: Search, scope: Scope, rows: int, groups: int, to_beat: float
) -> tuple[float, int]:
    """The gain is a log likelihood ratio: of classes, or of normal targets with two means."""
    left = gains = zero = spread(0.0)
    before, start = _TIMES_LOG[rows], 0
    for group in range(groups):
        size, start = search.group_ends[group] - start, search.group_ends[group]
        count = load(search.left, group, 0)
        left = left + count
        if size > 1 and not scope.is_regression:
            before -= _TIMES_LOG[size]
            gains = gains + look_up(_TIMES_LOG, count)
            gains = gains + look_up(_TIMES_LOG, spread(float(size)) - count)
    right = spread(float(rows)) - left
    if scope.is_regression:
        total = load(search.left, 1, 0)
        gains = spread(0.5 * rows) * total * total / (left * right)
    else:
        gains = gains + spread(before) - look_up(_TIMES_LOG, left) - look_up(_TIMES_LOG, right)
    least = spread(_LEAST_BRANCH_ROWS)
    gains = where_at_most(least, right, where_at_most(least, left, gains, zero), zero)
    best, lane = largest(gains), 0
    if best <= to_beat:
        return 0.0, 0
    store(search.gains, 0, 0, gains)
    store(search.gains, 1, 0, left)
    while search.gains[0, lane] < best:
        lane += 1
    return best, lane


@inlined
def _choose_threshold(
    search: Search, rows: int, cut: float, missing_left: bool, answer: Record
) -> None:
    """Half way to the next value."""
    above = math.inf
    for place in range(rows):
        value = search.values[place]
        above = value if (cut < value) & (value < above) else above
    middle = 0.5 * (cut + above)
    answer.threshold = middle if middle < above or above == math.inf else cut
    answer.missing_left = missing_left


@inlined
def _choose_categories(
    search: Search, rows: int, cut: float, answer: Record, category_bits: UInt64s
) -> None:
    """The smaller side goes left, so that categories outside the sample join the larger."""
    low_rows = 0
    for place in range(rows):
        low_rows += search.values[place] <= cut
    answer.threshold, answer.missing_left = -1.0, False
    for word in range(len(category_bits)):
        category_bits[word] = 0
    for place in range(rows):
        category = search.categories[place]
        if (search.values[place] <= cut) != (2 * low_rows <= rows):
            continue
        if category == _MISSING:
            answer.missing_left = True
        else:
            category_bits[category >> 6] |= np.uint64(1) << np.uint64(category & 63)
