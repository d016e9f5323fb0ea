"""What the trees so far have left to explain, and which rows a new tree's splits are chosen on.

Rows are drawn by the size of their gradient and weighted back, as in minimal variance sampling.
Many classes' gradients are projected on three random directions, as in SketchBoost, so a split
costs the same however many classes there are.
"""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, UInt16s
from streams.kernels.compiled import inlined
from streams.kernels.draws import mix, uniform_of
from streams.kernels.lane_math import exp
from streams.kernels.lanes import (
    FLOAT32_LANES,
    Lanes,
    larger,
    largest,
    load,
    smaller,
    spread,
    spread_four,
    store,
    total,
    totals_of,
    where_at_most,
)
from streams.trees.stacked.groups import all_of

DIRECTIONS = 3

_LARGEST_EXPONENT = 20.0
# A chance is at most 1, so a small sample loses only the rows that are predicted very well.
_DRAWS_PER_ROW, MOST_DRAWN = 2.0, 16_000
_EVEN_SHARE = 0.2  # of the draws, which go to all rows alike
_LANE = np.arange(FLOAT32_LANES, dtype=np.float32).reshape(1, -1)


def sketch_width(outputs: int) -> int:
    return 2 if outputs == 1 else DIRECTIONS + 1


class Rows(NamedTuple):
    """The sample, by place. Its room is a whole number of tiles, and spare rows have no weight."""

    bins: Bytes  # by row and column
    tiles: Bytes  # the same by tile, column and row
    targets: Float32s  # these two have one column, so that lanes can be loaded from them
    weights: Float32s
    scores: Float32s  # by row and output
    residuals: Float32s  # likewise: the target, less what the scores predict
    sizes: Float32s  # of each row's weighted residuals


@inlined
def _size_of(lanes: Lanes) -> Lanes:
    return larger(lanes, all_of(0.0) - lanes)


@inlined
def curvature_of(residuals: Lanes) -> Lanes:
    """Of the log loss."""
    return _size_of(residuals) * (all_of(1.0) - _size_of(residuals))


@inlined
def find_residuals(rows: Rows, classes: int, first: int, end: int) -> float:
    """Of one tile's rows. Returns the sum of their sizes."""
    if rows.scores.shape[1] > 1:
        return _find_softmax_residuals(rows, classes, first, end)
    sizes = all_of(0.0)
    for row in range(first, end, FLOAT32_LANES):
        predicted = load(rows.scores, row, 0)
        if classes:
            bounded = smaller(
                larger(predicted, all_of(-_LARGEST_EXPONENT)), all_of(_LARGEST_EXPONENT)
            )
            predicted = all_of(1.0) / (all_of(1.0) + exp(all_of(0.0) - bounded))
        residual = load(rows.targets, row, 0) - predicted
        size = _size_of(residual) * load(rows.weights, row, 0)
        store(rows.residuals, row, 0, residual)
        store(rows.sizes, row, 0, size)
        sizes = sizes + size
    return float(total(sizes))


@inlined
def _find_softmax_residuals(rows: Rows, classes: int, first: int, end: int) -> float:
    """In short loops over the rows, so that the CPU can work on several rows at once."""
    scores, residuals, outputs = rows.scores, rows.residuals, rows.scores.shape[1]
    lanes, sizes = load(_LANE, 0, 0), 0.0
    for row in range(first, end):
        highest = all_of(-math.inf)
        for lane in range(0, outputs, FLOAT32_LANES):
            own = where_at_most(lanes, all_of(classes - 1 - lane), load(scores, row, lane), highest)
            highest = larger(own, highest)
        rows.sizes[np.uint64(row), 0] = largest(highest)
    for lane in range(0, outputs, FLOAT32_LANES):
        for row in range(first, end):
            lead = smaller(
                load(scores, row, lane) - all_of(rows.sizes[np.uint64(row), 0]), all_of(0.0)
            )
            power = exp(larger(lead, all_of(-_LARGEST_EXPONENT)))
            power = where_at_most(lanes, all_of(classes - 1 - lane), power, all_of(0.0))
            store(residuals, row, lane, power)
    for row in range(first, end):
        powers = all_of(0.0)
        for lane in range(0, outputs, FLOAT32_LANES):
            powers = powers + load(residuals, row, lane)
        factor = spread(np.float32(-1.0) / total(powers))
        for lane in range(0, outputs, FLOAT32_LANES):
            store(residuals, row, lane, load(residuals, row, lane) * factor)
    for row in range(np.uint64(first), np.uint64(end)):
        label = np.uint32(rows.targets[row, 0])
        residuals[row, label] += np.float32(1.0)
        rows.sizes[row, 0] = residuals[row, label] * rows.weights[row, 0]
        sizes += rows.sizes[row, 0]
    return sizes


@inlined
def draw_rows(rows: Rows, count: int, sizes: float, salt: np.uint64, drawn: UInt16s) -> int:
    """Returns how many it has written. Their `sizes` become their chances of being drawn."""
    wanted, found = min(_DRAWS_PER_ROW * count, MOST_DRAWN), 0
    by_size = np.float32((1.0 - _EVEN_SHARE) * wanted / max(sizes, 1e-20))
    even, chances, bits = np.float32(_EVEN_SHARE * wanted / count), rows.sizes.reshape(-1), salt
    for row in range(0, count, FLOAT32_LANES):
        chance = load(rows.sizes, row, 0) * spread(by_size) + spread(even)
        store(rows.sizes, row, 0, smaller(chance, all_of(1.0)))
    for row in range(count):
        # Knuth's linear congruential generator, whose high bits are good enough here.
        bits = bits * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        drawn[np.uint64(found)] = row
        found += np.float32(np.int32(bits >> np.uint64(40))) < chances[row] * np.float32(2**24)
    return found


@inlined
def sketch_rows(
    rows: Rows,
    classes: int,
    drawn: UInt16s,
    salt: np.uint64,
    directions: Float32s,
    sketches: Float32s,
) -> float:
    """Each has a row's gradient, or that in each direction, and then its curvature.

    Returns the gain that a split has by chance.
    """
    outputs, squares, curvatures = rows.scores.shape[1], 0.0, 1e-20
    weights, chances = rows.weights.reshape(-1), rows.sizes.reshape(-1)
    for at in range(len(drawn) if outputs == 1 else 0):
        row, one = drawn[at], np.float32(1.0)
        weight, residual = weights[row] / chances[row], rows.residuals[row, 0]
        gradient = weight * residual
        curvature = weight * (abs(residual) * (one - abs(residual)) if classes else one)
        sketches[at, 0], sketches[at, 1] = gradient, curvature
        squares, curvatures = squares + gradient * gradient, curvatures + curvature
    _choose_directions(classes, salt, directions)
    for at in range(len(drawn) if outputs > 1 else 0):
        row = drawn[at]
        a = b = c = d = all_of(0.0)
        for lane in range(0, outputs, FLOAT32_LANES):
            residuals = load(rows.residuals, row, lane)
            a = a + residuals * load(directions, 0, lane)
            b = b + residuals * load(directions, 1, lane)
            c = c + residuals * load(directions, 2, lane)
            d = d + curvature_of(residuals)
        store(sketches, at, 0, totals_of(a, b, c, d) * spread_four(weights[row] / chances[row]))
        first, second, third = sketches[at, 0], sketches[at, 1], sketches[at, 2]
        squares += first * first + second * second + third * third
        curvatures += sketches[at, DIRECTIONS]
    return squares / curvatures


@inlined
def _choose_directions(classes: int, salt: np.uint64, directions: Float32s) -> None:
    """Three classes need no projection."""
    for direction in range(DIRECTIONS):
        for label in range(directions.shape[1]):
            at_random = 2.0 * uniform_of(mix(mix(salt, direction), label)) - 1.0
            directions[direction, label] = at_random if classes > DIRECTIONS else label == direction
