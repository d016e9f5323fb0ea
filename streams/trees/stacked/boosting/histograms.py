"""A node's sums by column and bin, and the best split that they show.

Columns go in fours. One line of a histogram has the sums of a sketch for the same bin of each, so
adding a row takes one vector addition a column, and the search covers several columns at once.
"""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Index, Record, Records, UInt16s
from streams.kernels.compiled import inlined
from streams.kernels.draws import mix
from streams.kernels.lanes import (
    FLOAT32_LANES,
    Lanes,
    larger,
    largest,
    last_by_four,
    last_by_two,
    load,
    load_four,
    load_two,
    smaller,
    store,
    total_by_four,
    where_at_most,
)
from streams.trees.stacked.groups import all_of

COLUMNS_PER_LINE = 4
# The fours that a tree may split on.
FOUR = np.dtype([(name, "u4") for name in ("first_column", "first_line", "lines", "has_text")])
# Its column is a place among those of the tree's fours.
CANDIDATE = np.dtype([("gain", "f4"), ("column", "u1"), ("low", "u1"), ("high", "u1")], align=True)

_L2_PENALTY, _LEAST_CURVATURE = 1.0, 0.3
_SHARE_OF_COLUMNS = 0.7  # that a node may split on, so that trees differ more
_NARROW, _WIDE = 2, 4  # a sketch's numbers
_IS_GRADIENT = np.array([[1, 1, 1, 0] * 2], np.float32)  # of wide sketches
_FROM_MISSING, _FROM_LOWEST, _EACH_ALONE = range(3)  # the bins that go left


class Tree(NamedTuple):
    """What a tree is grown on. Its rows are copied together, so that they stay in the cache."""

    bins: Bytes  # by drawn row, and column of `fours`
    sketches: Float32s  # by drawn row
    fours: Records
    histograms: Float32s  # by leaf: line after line
    lanes: Float32s  # working space


@inlined
def _size_of(tree: Tree) -> int:
    """Of a histogram."""
    lines = tree.fours[-1].first_line + tree.fours[-1].lines
    return int(np.int64(lines) * COLUMNS_PER_LINE * tree.sketches.shape[1])


@inlined
def fill(tree: Tree, rows: UInt16s, own: int) -> None:
    sums, bins = tree.histograms, tree.bins
    for lane in range(0, _size_of(tree), FLOAT32_LANES):
        store(sums, own, lane, all_of(0.0))
    for row in rows if tree.sketches.shape[1] == _NARROW else rows[:0]:
        narrow = load_two(tree.sketches, 0, _NARROW * row)
        for four in range(len(tree.fours)):
            first = _NARROW * COLUMNS_PER_LINE * tree.fours[four].first_line
            for column in range(COLUMNS_PER_LINE):
                line = bins[row, np.uint64(COLUMNS_PER_LINE * four + column)]
                at = first + _NARROW * (COLUMNS_PER_LINE * line + column)
                store(sums, own, at, load_two(sums, own, at) + narrow)
    for row in rows if tree.sketches.shape[1] == _WIDE else rows[:0]:
        wide = load_four(tree.sketches, 0, _WIDE * row)
        for four in range(len(tree.fours)):
            first = _WIDE * COLUMNS_PER_LINE * tree.fours[four].first_line
            for column in range(COLUMNS_PER_LINE):
                line = bins[row, np.uint64(COLUMNS_PER_LINE * four + column)]
                at = first + _WIDE * (COLUMNS_PER_LINE * line + column)
                store(sums, own, at, load_four(sums, own, at) + wide)


@inlined
def subtract(tree: Tree, own: int, part: int) -> None:
    sums = tree.histograms
    for lane in range(0, _size_of(tree), FLOAT32_LANES):
        store(sums, own, lane, load(sums, own, lane) - load(sums, part, lane))


@inlined
def _curvatures(sums: Lanes, width: int) -> Lanes:
    return last_by_two(sums) if width == _NARROW else last_by_four(sums)


@inlined
def _summed(gains: Lanes, width: int) -> Lanes:
    """Each column's first lane gets the sum over its directions."""
    return gains if width == _NARROW else total_by_four(gains * load(_IS_GRADIENT, 0, 0))


@inlined
def _most_curvature(lower: Lanes, upper: Lanes, width: int) -> float:
    return float(largest(larger(_curvatures(lower, width), _curvatures(upper, width))))


@inlined
def find_split(tree: Tree, own: int, salt: np.uint64, best: Record) -> None:
    """Its gain is 0 if there is none. Bin 0 has the rows that lack the column."""
    sums, width, best.gain = tree.histograms, tree.sketches.shape[1], 0.0
    line = COLUMNS_PER_LINE * width
    rest = line - FLOAT32_LANES  # A narrow line is one vector, and a wide one is two.
    for at in range(len(tree.fours)):
        four, lower, upper = tree.fours[at], all_of(0.0), all_of(0.0)
        first, lines = four.first_line * line, np.int64(four.lines)
        for level in range(lines):
            lower = lower + load(sums, own, first + level * line)
            upper = upper + load(sums, own, first + level * line + rest)
        if not _most_curvature(lower, upper, width) >= 2 * _LEAST_CURVATURE:
            return
        missing = _most_curvature(load(sums, own, first), load(sums, own, first + rest), width)
        bits, column = mix(salt, four.first_column), COLUMNS_PER_LINE * at
        for kind in range(_EACH_ALONE + (four.has_text != 0)):
            if kind == _FROM_LOWEST and not missing > 0.1 * _LEAST_CURVATURE:
                continue
            if width == _NARROW:
                _search(tree, _NARROW, (own, first, lines), lower, (kind, column, bits), best)
                continue
            for half in range(2):
                span, whole = (own, first + half * rest, lines), upper if half else lower
                _search(tree, _WIDE, span, whole, (kind, column + 2 * half, bits), best)


@inlined
def _search(
    tree: Tree,
    width: int,
    span: tuple[int, int, Index],
    whole: Lanes,
    choice: tuple[int, int, np.uint64],
    best: Record,
) -> None:
    """Of the columns in one vector.

    `span` has a histogram, a first lane and a count of lines. `choice` has the kind of split, the
    first column, and random bits.
    """
    (own, first, lines), (kind, first_column, bits) = span, choice
    left = gains = highs = all_of(0.0)
    low, penalty, curvature = min(kind, 1), all_of(_L2_PENALTY), _curvatures(whole, width)
    high = all_of(low)
    for level in range(low, lines):
        sums = load(tree.histograms, own, first + level * COLUMNS_PER_LINE * width)
        left = sums if kind == _EACH_ALONE else left + sums
        right, on_left = whole - left, _curvatures(left, width)
        on_right = curvature - on_left
        above, below = on_left + penalty, on_right + penalty
        gain = _summed((left * left * below + right * right * above) / (above * below), width)
        least = smaller(on_left, on_right)
        gain = where_at_most(all_of(_LEAST_CURVATURE), least, gain, all_of(0.0))
        highs, gains = where_at_most(gain, gains, highs, high), larger(gain, gains)
        high = high + all_of(1.0)
    store(tree.lanes, 0, 0, gains - _summed(whole * whole, width) / (curvature + penalty))
    store(tree.lanes, 1, 0, highs)
    for at in range(FLOAT32_LANES // width):
        column = first_column + at
        may_split = np.uint8(bits >> np.uint64(8 * (column & 3))) < 256 * _SHARE_OF_COLUMNS
        if may_split & (tree.lanes[0, width * at] > best.gain):
            best.gain, best.column = tree.lanes[0, width * at], column
            best.high = np.uint8(tree.lanes[1, width * at])
            best.low = best.high if kind == _EACH_ALONE else low
