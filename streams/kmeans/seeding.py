"""Starting centroids from a weighted sample: greedy k-means++, and then a local search.

The search adds a few centroids where the loss is high, lets all settle, and takes away as many of
those that are missed least (after Fritzke's "breathing k-means"). That frees Lloyd's rounds from
their usual trap, with two centroids in one cluster and one between two others.
"""

import math

import numpy as np

from streams.base.arrays import Floats
from streams.kernels.compiled import kernel
from streams.kernels.draws import mix, uniform_of
from streams.kmeans.background import Check, carry_on
from streams.kmeans.balls import balls_of, share_in_reach, two_nearest
from streams.kmeans.distances import work_of
from streams.kmeans.greedy import Greedy
from streams.kmeans.nearest import LOSS, Bounds, Finder, means_of, read_only

# Seeding runs on one core, so it takes a sample, which thins out where k or the columns are many.
_POINTS_PER_CLUSTER, _FEWEST_PER_CLUSTER, _FEWEST_POINTS = 256, 8, 4_096
# 32 MB in the controller, unless the fewest for each cluster need more.
_MOST_SAMPLE_CELLS = 4_000_000
_WORK_PER_PASS = 500_000_000
# The search is bounded. A large k gets fewer swaps still.
_MOST_SWAPS, _MOST_ROUNDS, _TOLERANCE = 24, 20, 1e-4
# Balls beat estimates and bounds if they rule out all but this share of the centroids.
_SMALL_SHARE = 0.012


def sample_size(k: int, width: int) -> int:
    wanted = max(_FEWEST_POINTS, _POINTS_PER_CLUSTER * k)
    affordable = min(_affordable_points(k, width), _MOST_SAMPLE_CELLS // width)
    return max(_FEWEST_PER_CLUSTER * k, min(wanted, affordable))


def _affordable_points(k: int, width: int) -> int:
    return _WORK_PER_PASS // work_of(1, k, width)


def uniforms(seed: int, stream: int, first: int, count: int) -> Floats:
    """Each depends on its own number alone, so not on who draws it."""
    drawn = np.empty(count)
    _fill_uniforms(seed, stream, first, drawn)
    return drawn


class Seeder:
    def __init__(
        self,
        points: Floats,
        weights: Floats,
        scale: Floats,
        seed: int,
        stream: int,
        check: Check = carry_on,
    ) -> None:
        self._points, self._weights, self._scale = read_only(points), read_only(weights), scale
        self._seed, self._stream, self._draws = seed, stream, 0
        self._check, self._balls = check, balls_of(self._points, scale)
        self._greedy = Greedy(self._points, self._weights, scale, self._balls)

    def greedy(self, k: int) -> Floats:
        """With fewer than k distinct points, some centroids repeat."""
        return self._extended(self._points[:0], k)

    def searched(self, k: int) -> Floats:
        centroids, loss = self._settled(self.greedy(k))
        count, (points, width) = max(3, k // 10), self._points.shape
        swaps = min(_MOST_SWAPS, _MOST_SWAPS * _affordable_points(k, width) // points)
        for _ in range(swaps if k > 1 else 0):
            if not (count and loss):
                break
            crowded, _ = self._settled(self._extended(centroids, min(count, k)))
            tried, tried_loss = self._settled(self._thinned(crowded, k))
            if tried_loss > loss * (1 - _TOLERANCE):
                count = 2 * count // 3
            if tried_loss < loss:
                centroids, loss = tried, tried_loss
        return centroids

    def _extended(self, centroids: Floats, count: int) -> Floats:
        points, trials = self._points, 2 + (len(centroids) + count).bit_length() * 2 // 3
        squares = np.full(len(points), np.inf)
        if len(centroids):
            finder = Finder(centroids, self._scale, once=True)
            squares = finder.find(points, Bounds.unknown(len(points)))
        draws = uniforms(self._seed, self._stream, self._draws, count * trials)
        self._draws += len(draws)
        chances = self._weights * squares if len(centroids) else self._weights
        chosen = self._greedy.choose(draws.reshape(count, trials), squares, chances, self._check)
        return np.concatenate([centroids, points[chosen]])

    def _settled(self, centroids: Floats) -> tuple[Floats, float]:
        bounds, earlier, loss = Bounds.unknown(len(self._points)), None, math.inf
        uses_balls = share_in_reach(self._balls, centroids, self._scale) < _SMALL_SHARE
        for _ in range(_MOST_ROUNDS):
            self._check()
            finder = Finder(centroids, self._scale, earlier, once=uses_balls)
            if uses_balls:
                nearest = two_nearest(self._points, self._balls, centroids, self._scale)[0]
                bounds.clusters[:], bounds.lower[:] = nearest, np.inf
            sums = finder.add_up(self._points, self._weights, bounds)
            earlier, centroids = centroids, means_of(centroids, sums)
            loss, loss_before = math.fsum(sums[:, LOSS]), loss
            if loss >= loss_before * (1 - _TOLERANCE):
                break
        return centroids, loss

    def _thinned(self, centroids: Floats, k: int) -> Floats:
        """Of two neighbours only one goes, since each is cheap only while the other stays."""
        scale, own = self._scale, read_only(centroids)
        clusters, _, extra = two_nearest(self._points, self._balls, centroids, scale)
        _, neighbours, _ = two_nearest(own, balls_of(own, scale), centroids, scale)
        costs = np.bincount(clusters, self._weights * extra, len(centroids))
        is_kept = np.ones(len(centroids), np.bool_)
        for _ in range(len(centroids) - k):
            cheapest = np.flatnonzero(is_kept)[costs[is_kept].argmin()]
            is_kept[cheapest], costs[neighbours[cheapest]] = False, np.inf
        return centroids[is_kept]


@kernel
def _fill_uniforms(seed: int, stream: int, first: int, drawn: Floats) -> None:
    state = mix(mix(np.uint64(0), seed), stream)
    for at in range(len(drawn)):
        drawn[at] = uniform_of(mix(state, first + at))
