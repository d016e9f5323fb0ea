from itertools import pairwise

import numpy as np
import pytest

from streams.profiling.boundaries import boundaries_of
from streams.profiling.sketches import ValueSketch
from tests.support.profiling import rank_error

ROWS = 100_000
SHAPES = {
    "skewed": lambda rng: rng.lognormal(sigma=3, size=ROWS),
    "sorted": lambda rng: np.sort(rng.normal(size=ROWS)),
    "far apart": lambda rng: rng.normal(size=ROWS) + 1e9 * rng.integers(3, size=ROWS),
    "epoch milliseconds": lambda rng: 1.8e12 + rng.integers(10**6, size=ROWS),
    "mostly zero": lambda rng: rng.exponential(size=ROWS) * (rng.random(ROWS) < 0.1),
    "capped": lambda rng: rng.normal(size=ROWS).clip(max=0.5),
    "late tie": lambda rng: np.append(rng.random(ROWS), np.full(ROWS // 2, 0.3)),
    "tiny": lambda rng: rng.normal(size=ROWS) * 1e-200,
}


def sketched(*parts):
    sketch = ValueSketch(has_order=True)
    for part in parts:
        sketch.add(np.array(part, np.float64))
    return sketch


def boundaries(values, buckets):
    sketch = sketched(values)
    return boundaries_of(*sketch.distribution(), buckets, sketch.is_exact)


@pytest.mark.parametrize("shape", SHAPES)
def test_boundaries_rise_and_are_within_a_percent_of_the_quantiles(shape):
    values = SHAPES[shape](np.random.default_rng(1))
    found = boundaries(values, 10)
    assert all(low < high for low, high in pairwise(found))
    assert values.min() < found[0] and found[-1] <= values.max()
    assert rank_error(values, found, 10) < 0.01


def test_the_measure_of_rank_error_sees_a_moved_or_absent_boundary():
    values = np.arange(100.0)
    assert rank_error(values, [25, 50, 75], 4) <= 0.01
    assert rank_error(values, [25, 55, 75], 4) > 0.03
    assert rank_error(values, [25, 75], 4) > 0.2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (range(8), [2, 4, 6]),
        ([0] * 999 + [1], [1]),
        ([0] + [1] * 999, [1]),
        ([1, 2] + [40] * 96 + [41.5, 60], [40, 41.5]),
        ([7] * 5, [7]),
    ],
)
def test_a_heavy_tie_has_a_bucket_to_itself(values, expected):
    assert boundaries(values, 4) == expected


def test_a_sketch_is_the_same_however_its_values_are_cut():
    values = np.random.default_rng(2).normal(size=50_000).round(4)
    whole, cut = sketched(values), sketched(*np.array_split(values, 77))
    assert np.array_equal(whole.distribution(), cut.distribution())
    assert whole.distinct == cut.distinct == pytest.approx(len(np.unique(values)), rel=0.03)


def test_a_sketch_stays_small_however_many_values_it_has_had():
    sketch = sketched(np.arange(300_000))
    assert sketch.count == 300_000
    assert len(sketch.distribution()[0]) < 3_100
