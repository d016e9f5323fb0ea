"""Each point's nearest centroid, and the sums of a round.

A point keeps its cluster while its distance is below a lower bound on that to any other centroid
(Hamerly, "Making k-means even faster", 2010). Bounds and estimates only save work: the answer is
always the centroid with the least `squared_distance`, and of several the first.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats, Index, Int32s, UInt16s
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import load_line, prefetch, spread_line, store
from streams.kmeans.distances import (
    CLUSTER,
    DOUBLES,
    GROUP,
    LENGTH,
    SECOND,
    UNDERFLOW,
    Screen,
    estimate,
    screen_of,
    squared_distance,
)

# A cluster's sums are those of the points' differences from its centroid, and then these.
WEIGHT, SIZE, LOSS = -3, -2, -1

_MARGIN = 1e-9  # far above the rounding of a distance
_LARGEST_LENGTH = 1e30  # in float32
_TILE_CELLS, _MOST_TILE_ROWS = 32_768, 2_048  # A tile is read twice, so it should stay in cache.
_NO_SUMS = np.zeros((0, 0))


class Bounds(NamedTuple):
    """What some points remember from one round to the next."""

    clusters: UInt16s
    lower: Floats

    @classmethod
    def unknown(cls, points: int) -> "Bounds":
        return cls(np.zeros(points, np.uint16), np.zeros(points))


class _Guide(NamedTuple):
    centroids: Floats
    scale: Floats
    drift: Floats  # by cluster: the farthest that any other centroid has moved
    reach: Floats  # by cluster: half the way to the nearest other centroid, or less
    unsettled: Int32s  # room for the rows of a tile


class Finder:
    """For one thread. `earlier` are the centroids that the bounds it gets were last used with."""

    def __init__(
        self, centroids: Floats, scale: Floats, earlier: Floats | None = None, *, once: bool = False
    ) -> None:
        """If bounds are used only `once`, it is not worth measuring between the centroids."""
        count, width = centroids.shape
        tile = np.empty(min(max(_TILE_CELLS // width, 4 * GROUP), _MOST_TILE_ROWS), np.int32)
        self.centroids = centroids = np.array(centroids, np.float64, order="C")
        self._screen = screen_of(centroids, scale)
        self._guide = _Guide(centroids, scale[None].copy(), np.zeros(count), np.zeros(count), tile)
        if not once:
            self.find(centroids, among_themselves := Bounds.unknown(count))
            self._guide.reach[:] = among_themselves.lower / 2
        if earlier is not None and count > 1:
            moves = np.sqrt(np.square((centroids - earlier) * scale).sum(axis=1)) * (1 + _MARGIN)
            runner_up, farthest = np.argsort(moves)[-2:]
            self._guide.drift[:] = moves[farthest]
            self._guide.drift[farthest] = moves[runner_up]

    def find(self, points: Floats, bounds: Bounds) -> Floats:
        """Update the bounds' clusters, and return the squared distances."""
        squares = np.empty(len(points))
        fixed = read_only(points), read_only(squares)
        _assign(*fixed, self._guide, self._screen, *bounds, squares, _NO_SUMS)
        return squares

    def add_up(self, points: Floats, weights: Floats, bounds: Bounds) -> Floats:
        """Update the bounds' clusters, and return each cluster's sums."""
        count, width = self.centroids.shape
        squares, sums = np.empty(len(points)), np.zeros((count, width - WEIGHT))
        fixed = read_only(points), read_only(weights)
        _assign(*fixed, self._guide, self._screen, *bounds, squares, sums)
        return sums


def read_only(array: Floats) -> Floats:
    """As mapped files are. numba would compile a kernel once for each kind."""
    if not array.flags.writeable and array.flags.c_contiguous:
        return array
    view = np.ascontiguousarray(array, np.float64).view()
    view.flags.writeable = False
    return view


def means_of(centroids: Floats, sums: Floats) -> Floats:
    """A cluster with no weight stays where it is."""
    weights = sums[:, WEIGHT, None]
    steps = np.divide(sums[:, :WEIGHT], weights, np.zeros_like(centroids), where=weights > 0)
    return centroids + steps


@kernel
def _assign(
    points: Floats,
    weights: Floats,
    guide: _Guide,
    screen: Screen,
    clusters: UInt16s,
    lower: Floats,
    squares: Floats,
    sums: Floats,
) -> None:
    unsettled, width = guide.unsettled, points.shape[1]
    for start in range(0, len(points), len(unsettled)):
        first_row, end = np.uint64(start), np.uint64(min(start + len(unsettled), len(points)))
        # The same call each time, but in the first two the compiler knows the width.
        if width == 2:  # noqa: SIM114
            _measure(points, first_row, end, guide, clusters, squares)
        elif width == 3:
            _measure(points, first_row, end, guide, clusters, squares)
        else:
            _measure(points, first_row, end, guide, clusters, squares)
        to_settle = 0
        for row in range(first_row, end):
            lower[row] = bound = lower[row] - guide.drift[clusters[row]]
            bound = max(bound, guide.reach[clusters[row]])
            unsettled[np.uint64(to_settle)] = row
            to_settle += squares[row] >= bound * bound
        for first in range(0, to_settle, GROUP):
            count = min(GROUP, to_settle - first)
            estimate(points, unsettled, first, count, screen)
            for lane in range(count):
                point = np.uint64(unsettled[first + lane])
                _settle(points, point, lane, guide, screen, clusters, lower, squares)
        if len(sums) and width == 2:  # noqa: SIM114
            _add_up(points, first_row, end, weights, guide, clusters, squares, sums)
        elif len(sums) and width == 3:  # noqa: SIM114
            _add_up(points, first_row, end, weights, guide, clusters, squares, sums)
        elif len(sums):
            _add_up(points, first_row, end, weights, guide, clusters, squares, sums)


@inlined
def _measure(
    points: Floats, start: Index, end: Index, guide: _Guide, clusters: UInt16s, squares: Floats
) -> None:
    for row in range(start, end):
        squares[row] = squared_distance(points, row, guide.centroids, clusters[row], guide.scale)


@inlined
def _settle(
    points: Floats,
    row: Index,
    lane: int,
    guide: _Guide,
    screen: Screen,
    clusters: UInt16s,
    lower: Floats,
    squares: Floats,
) -> None:
    """Measure the centroid that the estimate likes best, and any that it cannot rule out."""
    length, cluster, square = screen.found[LENGTH, lane], int(clusters[row]), squares[row]
    own = length * screen.trust - UNDERFLOW if length < _LARGEST_LENGTH else -math.inf
    liked = int(screen.found[CLUSTER, lane]) if length < _LARGEST_LENGTH else cluster
    if liked != cluster:
        cluster, square = liked, squared_distance(points, row, guide.centroids, liked, guide.scale)
    second = (own + screen.found[SECOND, lane]) * screen.unit
    if not second > square:
        second = math.inf
        for other in range(len(guide.centroids)):
            if other == liked:
                continue
            rival = (own + screen.scores[other, lane]) * screen.unit
            if not rival > square:
                rival = squared_distance(points, row, guide.centroids, other, guide.scale)
            if rival < square or (rival == square and other < cluster):
                cluster, square, rival = other, rival, square
            second = min(second, rival)
    clusters[row], squares[row], lower[row] = cluster, square, math.sqrt(second) * (1 - _MARGIN)


@inlined
def _add_up(
    points: Floats,
    start: Index,
    end: Index,
    weights: Floats,
    guide: _Guide,
    clusters: UInt16s,
    squares: Floats,
    sums: Floats,
) -> None:
    """It also starts to fetch the next tile."""
    centroids, width, ahead = guide.centroids, points.shape[1], np.uint64(len(guide.unsettled))
    whole, last = width - width % DOUBLES, width - WEIGHT
    for row in range(start, end):
        cluster, weight = clusters[row], weights[row]
        for column in range(0, whole, DOUBLES):
            prefetch(points, row + ahead, column)
            gaps = load_line(points, row, column) - load_line(centroids, cluster, column)
            added = load_line(sums, cluster, column) + gaps * spread_line(weight)
            store(sums, cluster, column, added)
        for at in range(np.uint64(whole), np.uint64(width)):
            sums[cluster, at] += (points[row, at] - centroids[cluster, at]) * weight
        sums[cluster, np.uint64(last + WEIGHT)] += weight
        sums[cluster, np.uint64(last + SIZE)] += 1.0
        sums[cluster, np.uint64(last + LOSS)] += weight * squares[row]
