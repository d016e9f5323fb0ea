"""The best cut of one column. Sixteen, taken from the rows' own values, are counted at once."""

import math

import numpy as np

from streams.arrays import Record
from streams.compiled import inlined
from streams.lanes import largest, load, look_up, spread, store, where_at_most
from streams.trees.stacked.sample import CUTS, MOST_ROWS, Scope, Search

_LEAST_BRANCH_ROWS = 2.0
_CUT_PLACES = np.arange(CUTS).reshape(1, CUTS) / CUTS
_TIMES_LOG = np.array([count * math.log(max(count, 1)) for count in range(MOST_ROWS + 1)])


@inlined
def best_cut(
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
def refine_cut(search: Search, scope: Scope, sizes: tuple[int, int, int], answer: Record) -> None:
    """Try values next to the winning cut. The gain stays, since only a slice's winner gets this."""
    rows, present, groups = sizes
    for zoom in range(1 if rows <= CUTS * CUTS // 2 else 2):
        below, above = -math.inf, math.inf
        for lane in range(CUTS):
            cut = search.values[lane * rows // CUTS] if zoom == 0 else search.cuts[0, lane]
            below = cut if below < cut < answer.threshold else below
            above = cut if answer.threshold < cut < above else above
        near = 0
        for place in range(rows):
            search.near[near] = search.values[place]
            near += (below < search.values[place]) & (search.values[place] < above)
        store(
            search.cuts, 0, 0, look_up(search.near, load(_CUT_PLACES, 0, 0) * spread(float(near)))
        )
        search.cuts[0, 0] = answer.threshold
        _count_left(search, scope, groups)
        if present < rows and answer.missing_left:
            _send_missing_left(search, scope, groups)
        answer.threshold = search.cuts[0, _best_lane(search, scope, rows, groups, 0.0)[1]]


@inlined
def move_half_way_up(search: Search, rows: int, answer: Record) -> None:
    """From the cut towards the next value."""
    cut, above = answer.threshold, math.inf
    for place in range(rows):
        value = search.values[place]
        above = value if (cut < value) & (value < above) else above
    middle = 0.5 * (cut + above)
    answer.threshold = middle if middle < above or above == math.inf else cut
