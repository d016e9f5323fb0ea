"""The one distance that decides anything, and a quick estimate that only rules centroids out."""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Float32s, Floats, Index, Int32s, aligned_zeros
from streams.kernels.compiled import inlined
from streams.kernels.lanes import (
    LINE_BYTES,
    Lanes,
    load_line,
    multiply_add,
    spread_line,
    store,
    store_down,
    total,
    where_at_most,
)

DOUBLES, GROUP = LINE_BYTES // 8, LINE_BYTES // 4  # A group of points is estimated at once.
# The rows of `Screen.found`. Scores and a point's own length add up to less than its distance.
LENGTH, SECOND, CLUSTER = range(3)
UNDERFLOW = 1e-30  # more than a length can lose in float32 by being too small

AT_ONCE = 6  # centroids, whose sums just fit the registers of AVX2


class Screen(NamedTuple):
    """Centroids as float32, moved to the origin and shrunk to a size of about 1."""

    origin: Floats  # this and the next are tables of one row
    factors: Floats
    unit: float  # of its squared distances
    trust: float  # the share of a squared length that no rounding can have added
    doubled: Float32s  # times -2
    lengths: Float32s
    group: Float32s  # column by point
    scores: Float32s  # centroid by point
    found: Float32s


def work_of(points: int, centroids: int, width: int) -> int:
    """Of all their distances. One costs about as much as 16 more columns, however few it has."""
    return points * centroids * (width + 16)


def screen_of(centroids: Floats, scale: Floats) -> Screen:
    count, width = centroids.shape
    origin = np.partition(centroids, count // 2, axis=0)[count // 2]
    moved = (centroids - origin) * scale
    shrink = 2.0 ** -int(np.clip(np.frexp(np.abs(moved).max())[1], -500, 500))
    moved *= shrink
    padded, trust = count + -count % AT_ONCE, 1 - (width + 8) * 2.0**-22
    doubled, lengths = np.zeros((padded, width), np.float32), np.full(padded, np.inf, np.float32)
    doubled[:count], lengths[:count] = -2 * moved, trust * np.square(moved).sum(axis=1)
    buffers = (aligned_zeros((rows, GROUP), np.dtype(np.float32)) for rows in (width, padded, 3))
    return Screen(origin[None], shrink * scale[None], shrink**-2, trust, doubled, lengths, *buffers)


@inlined
def squared_distance(
    points: Floats, row: Index, others: Floats, other: Index, scale: Floats
) -> float:
    """From differences, which lose nothing far from the origin. `scale` is a table of one row."""
    width = points.shape[1]
    whole, square = width - width % DOUBLES, 0.0
    if whole:
        squares = spread_line(0.0)
        for column in range(0, whole, DOUBLES):
            gaps = load_line(points, row, column) - load_line(others, other, column)
            gaps = gaps * load_line(scale, 0, column)
            squares = squares + gaps * gaps
        square = total(squares)
    for at in range(np.uint64(whole), np.uint64(width)):
        gap = (points[row, at] - others[other, at]) * scale[0, at]
        square += gap * gap
    return square


@inlined
def estimate(points: Floats, rows: Int32s, first: int, count: int, screen: Screen) -> None:
    """Fill the screen's `scores` and `found` for `count` of the `rows`."""
    group, doubled, width = screen.group, screen.doubled, np.uint64(points.shape[1])
    origin, factors, whole = screen.origin, screen.factors, points.shape[1] // DOUBLES * DOUBLES
    for lane in range(np.uint64(count)):
        row = np.uint64(rows[np.uint64(first) + lane])
        for first_column in range(0, whole, DOUBLES):
            line = load_line(points, row, first_column) - load_line(origin, 0, first_column)
            store_down(group, first_column, lane, line * load_line(factors, 0, first_column))
        for column in range(np.uint64(whole), width):
            moved = points[row, column] - origin[0, column]
            group[column, lane] = moved * factors[0, column]
    length = cluster = spread_line(np.float32(0))
    for column in range(width):
        values = load_line(group, column, 0)
        length = multiply_add(values, values, length)
    best = second = spread_line(np.float32(np.inf))
    for start in range(0, len(doubled), AT_ONCE):
        a, b, c = np.uint64(start), np.uint64(start + 1), np.uint64(start + 2)
        d, e, f = np.uint64(start + 3), np.uint64(start + 4), np.uint64(start + 5)
        of_a, of_b = spread_line(screen.lengths[a]), spread_line(screen.lengths[b])
        of_c, of_d = spread_line(screen.lengths[c]), spread_line(screen.lengths[d])
        of_e, of_f = spread_line(screen.lengths[e]), spread_line(screen.lengths[f])
        for column in range(width):
            values = load_line(group, column, 0)
            of_a = multiply_add(values, spread_line(doubled[a, column]), of_a)
            of_b = multiply_add(values, spread_line(doubled[b, column]), of_b)
            of_c = multiply_add(values, spread_line(doubled[c, column]), of_c)
            of_d = multiply_add(values, spread_line(doubled[d, column]), of_d)
            of_e = multiply_add(values, spread_line(doubled[e, column]), of_e)
            of_f = multiply_add(values, spread_line(doubled[f, column]), of_f)
        best, second, cluster = _ranked(screen.scores, start, of_a, best, second, cluster)
        best, second, cluster = _ranked(screen.scores, start + 1, of_b, best, second, cluster)
        best, second, cluster = _ranked(screen.scores, start + 2, of_c, best, second, cluster)
        best, second, cluster = _ranked(screen.scores, start + 3, of_d, best, second, cluster)
        best, second, cluster = _ranked(screen.scores, start + 4, of_e, best, second, cluster)
        best, second, cluster = _ranked(screen.scores, start + 5, of_f, best, second, cluster)
    store(screen.found, LENGTH, 0, length)
    store(screen.found, SECOND, 0, second)
    store(screen.found, CLUSTER, 0, cluster)


@inlined
def _ranked(
    scores: Float32s, centroid: int, score: Lanes, best: Lanes, second: Lanes, cluster: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    store(scores, centroid, 0, score)
    loser = where_at_most(best, score, score, best)
    return (
        where_at_most(best, score, best, score),
        where_at_most(second, loser, second, loser),
        where_at_most(best, score, cluster, spread_line(np.float32(centroid))),
    )
