"""Bounds, estimates and the order of sums change no result."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streams.kmeans.chunks import Chunks
from streams.kmeans.exact_sums import add_terms, no_sums, totals_of
from streams.kmeans.nearest import Bounds, Finder
from tests.support.kmeans import blobs, squares_to


def total_of(*groups):
    parts = [no_sums(1, 1) for _ in groups]
    for part, terms in zip(parts, groups, strict=True):
        for term in terms:
            add_terms(part, np.array([[term]]))
    return totals_of(parts).item()


@given(st.lists(st.floats(-1e300, 1e300), min_size=1), st.randoms(use_true_random=False))
def test_a_sum_is_the_same_however_its_terms_are_shared_out(terms, rng):
    shuffled, cut = rng.sample(terms, len(terms)), rng.randint(0, len(terms))
    total = total_of(terms)
    assert total_of(shuffled[:cut], shuffled[cut:]) == total
    exact, largest = sum(map(Fraction, terms)), Fraction(max(map(abs, terms)))
    assert abs(Fraction(total) - exact) <= abs(exact) / 2**51 + len(terms) * largest / 2**80


def test_a_sum_keeps_what_a_float_would_lose():
    assert total_of([1e18, 1.0], [-1e18]) == 1.0


@given(st.integers(1, 20_000), st.integers(0, 10**5), st.integers(0, 10**4), st.integers(1, 9))
def test_the_partitions_have_each_point_once(width, start, count, partitions):
    chunks, stop = Chunks(width), start + count
    spans = [chunks.spans(start, stop, each, partitions) for each in range(partitions)]
    ordered = sorted(span for each in spans for span in each)
    assert [start] + [end for *_, end in ordered] == [first for _, first, _ in ordered] + [stop]


def _on_a_grid(points):
    return np.round(points)  # Many distances tie, and some centroids are the same.


def _tight_and_far_apart(points):
    return np.round(points * 8) / 1024 + 2.0**30 * (np.arange(len(points)) % 3)[:, None]


def _with_an_outlier(points):
    return np.vstack([np.round(points[1:] * 64), np.full(points.shape[1], 2.0**130)])


@pytest.mark.parametrize("width", [1, 2, 8, 21])
@pytest.mark.parametrize("size", [2.0**-200, 1, 2.0**190])
@pytest.mark.parametrize("shaped", [_on_a_grid, _tight_and_far_apart, _with_an_outlier])
def test_the_first_nearest_centroid_is_found_as_centroids_move(shaped, size, width):
    """The values have few bits, so that NumPy's distances are the same numbers."""
    rng, points = np.random.default_rng(width), shaped(blobs(700, width)) * size
    centroids, earlier, bounds = points[-17:].copy(), None, Bounds.unknown(len(points))
    for _ in range(6):
        squares = Finder(centroids, np.ones(width), earlier).find(points, bounds)
        expected = squares_to(points, centroids)
        assert bounds.clusters.tolist() == expected.argmin(axis=1).tolist()
        np.testing.assert_allclose(squares, expected.min(axis=1), rtol=1e-14)
        earlier, centroids = centroids, centroids.copy()
        centroids[rng.integers(17, size=2)] = points[rng.integers(len(points), size=2)]


def test_bounds_spare_most_points_a_search_after_a_small_move():
    points, bounds = blobs(2_000, 8, spread=2), Bounds.unknown(2_000)
    Finder(points[:9], np.ones(8)).find(points, bounds)
    before = bounds.lower.copy()
    Finder(points[:9] + 0.001, np.ones(8), points[:9]).find(points, bounds)
    was_spared = np.isclose(before - bounds.lower, 0.001 * math.sqrt(8), rtol=1e-6, atol=0)
    assert was_spared.mean() > 0.95
