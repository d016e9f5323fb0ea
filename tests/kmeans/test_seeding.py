"""Balls and estimates change no choice of seeding. Stored logs depend on that."""

import numpy as np
import pytest

from streams.kmeans.background import carry_on
from streams.kmeans.balls import balls_of, two_nearest
from streams.kmeans.greedy import Greedy
from streams.kmeans.nearest import read_only
from streams.kmeans.seeding import Seeder
from tests.support.kmeans import blobs, squares_to

# The values have few bits, so that NumPy's distances are the same numbers.
SHAPES = {
    "fine": lambda points: np.round(points * 1_024),
    "with ties": np.round,
    "few distinct": lambda points: np.round(points / 16),
    "tight and far apart": lambda points: (
        np.round(points * 8) / 1_024 + 2.0**10 * (np.arange(len(points)) % 3)[:, None]
    ),
    "with an outlier": lambda points: np.vstack([np.round(points[1:]), points[0] * 0 + 2.0**130]),
}
cases = pytest.mark.parametrize(
    ("shape", "width"), [(shape, width) for shape in SHAPES for width in (1, 2, 9)]
)


def chosen_plainly(points, weights, draws):
    squares, chances, chosen = np.full(len(points), np.inf), weights, []
    for shares in draws:
        running = chances.cumsum()
        rows = running.searchsorted(shares * running[-1], "right").clip(max=len(points) - 1)
        tried = np.minimum(squares, squares_to(points[rows], points))
        best = (weights * tried).cumsum(axis=1)[:, -1].argmin()
        squares, chances = tried[best], weights * tried[best]
        chosen.append(rows[best])
    return chosen


@cases
def test_greedy_seeding_chooses_as_if_it_measured_every_distance(shape, width):
    rng, scale = np.random.default_rng(width), np.ones(width)
    points, draws = read_only(SHAPES[shape](blobs(1_000, width))), rng.random((60, 11))
    # Beside a heavy point, rounding decides between losses.
    for weights in map(read_only, (np.full(1_000, 0.1), 10 ** rng.uniform(-12, 12, 1_000))):
        greedy = Greedy(points, weights, scale, balls_of(points, scale))
        chosen = greedy.choose(draws, np.full(1_000, np.inf), weights, carry_on)
        assert chosen.tolist() == chosen_plainly(points, weights, draws)


@cases
def test_the_two_nearest_centroids_are_those_of_a_full_search(shape, width):
    points, scale = read_only(SHAPES[shape](blobs(1_000, width))), np.ones(width)
    centroids = points[-80:].copy()
    *found, extra = two_nearest(points, balls_of(points, scale), centroids, scale)
    squares = squares_to(points, centroids)
    assert np.transpose(found).tolist() == squares.argsort(kind="stable")[:, :2].tolist()
    assert extra.tolist() == np.diff(np.sort(squares)[:, :2]).ravel().tolist()


def test_centroids_settle_alike_with_balls_and_with_bounds(monkeypatch):
    points, found = np.round(blobs(1_000) * 4), set()
    for share in (0, 2):
        monkeypatch.setattr("streams.kmeans.seeding._SMALL_SHARE", share)
        found.add(Seeder(points, np.full(1_000, 0.1), np.ones(2), 0, 0).searched(30).tobytes())
    assert len(found) == 1
