"""Growing trees, each on what the others have left. The leaf that gains most splits first."""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Int32s, Record, Records, UInt16s, aligned_zeros
from streams.kernels.compiled import inlined, kernel
from streams.kernels.draws import mix, uniform_of
from streams.kernels.lanes import FLOAT32_LANES, load, load_four, spread, store
from streams.trees.stacked.boosting import histograms
from streams.trees.stacked.boosting.forest import (
    LARGEST_VALUE,
    MOST_SPLITS,
    NODES,
    STEP,
    TILE,
    TREES,
    Forest,
    add_values,
    find_leaves,
    score_tile,
)
from streams.trees.stacked.boosting.gradients import (
    DIRECTIONS,
    Rows,
    curvature_of,
    draw_rows,
    find_residuals,
    sketch_rows,
    sketch_width,
)
from streams.trees.stacked.boosting.histograms import CANDIDATE, COLUMNS_PER_LINE, FOUR, Tree

_LEARNING_RATE, _LEAF_PENALTY = 0.12, 0.3
# In units of the mean gain by chance, which is passed less often if it is a sum over directions.
_LEAST_GAIN, _LEAST_SKETCHED_GAIN = 7.0, 2.5
# The first splits need less: once the other trees have taken each column's own effect, only the
# splits below them gain much.
_EASY_SPLITS = 16
MOST_FOURS = 16
_FEWEST_ROWS_TO_SPLIT = 10

_NODE = np.dtype([(name, "i4") for name in ("start", "end", "histogram", "depth")])


class Space(NamedTuple):
    """The limits to a tree, and working space."""

    most_splits: int
    max_depth: int
    fours: Records  # all of them; a tree's are moved to the front of `chosen`
    chosen: Records
    bins: Bytes  # these four as in a `Tree`
    sketches: Float32s
    histograms: Float32s
    lanes: Float32s
    nodes: Records  # each one's rows in `drawn`
    candidates: Records  # by node
    drawn: UInt16s
    rights: UInt16s
    directions: Float32s
    leaves: Bytes  # by tile or tree, and row
    sums: Float32s  # by node: the gradient of each output, then its curvature

    @classmethod
    def sized(cls, limits: tuple[int, int], rows: int, outputs: int, fours: Records) -> "Space":
        lines = int(np.sort(fours["lines"])[-MOST_FOURS:].sum())
        columns, width = COLUMNS_PER_LINE * min(len(fours), MOST_FOURS), sketch_width(outputs)
        return cls(
            *limits,
            fours,
            np.zeros(len(fours), FOUR),
            aligned_zeros((rows, columns), np.dtype("u1")),
            aligned_zeros((rows, width), np.dtype("f4")),
            aligned_zeros((MOST_SPLITS + 1, lines * COLUMNS_PER_LINE * width), np.dtype("f4")),
            np.zeros((2, FLOAT32_LANES), np.float32),
            np.zeros(NODES, _NODE),
            np.zeros(NODES, CANDIDATE),
            np.zeros(rows + 1, np.uint16),
            np.zeros(rows + 1, np.uint16),
            np.zeros((DIRECTIONS, outputs), np.float32),
            aligned_zeros((max(rows // TILE, TREES), TILE), np.dtype("u1")),
            np.zeros((NODES, 2 * outputs), np.float32),
        )


@kernel
def take_rows(rows: Rows, forest: Forest, trees: int, first: int, end: int, space: Space) -> None:
    """Lay out and score the rows whose bins have been written."""
    for tile in range(first // TILE, (end + TILE - 1) // TILE):
        own = slice(tile * TILE, (tile + 1) * TILE)
        bins, by_column = rows.bins[own], rows.tiles[tile]
        for row in range(TILE):
            for column in range(bins.shape[1]):
                by_column[column, row] = bins[row, column]
        score_tile(forest, trees, by_column, space.leaves, rows.scores[own])


@kernel
def grow_trees(
    rows: Rows,
    count: int,
    classes: int,
    forest: Forest,
    places: Int32s,
    seed: np.uint64,
    space: Space,
) -> None:
    """On the first `count` rows. The trees that were in those places leave the scores."""
    for turn in range(len(places)):
        place, salt, sizes = places[turn], mix(seed, turn), 0.0
        for first in range(0, count, TILE):
            find_leaves(forest, place, rows.tiles[first // TILE], space.leaves, 0)
            add_values(forest, place, space.leaves[0], -1.0, rows.scores[first : first + TILE])
            sizes += find_residuals(rows, classes, first, first + TILE)
        drawn = space.drawn[: draw_rows(rows, count, sizes, mix(salt, 0), space.drawn)]
        chance = sketch_rows(rows, classes, drawn, mix(salt, 1), space.directions, space.sketches)
        least = chance * (_LEAST_GAIN if forest.values.shape[1] == 1 else _LEAST_SKETCHED_GAIN)
        fours = space.chosen[: _choose_columns(space, mix(salt, 2))]
        tree = Tree(space.bins, space.sketches, fours, space.histograms, space.lanes)
        _copy_bins(rows, drawn, tree)
        forest.sizes[place] = _grow(
            tree, len(drawn), least, mix(salt, 3), forest.splits[place], space
        )
        _sum_leaves(rows, count, classes, forest, place, space)
        _set_values(forest, place, space.sums)
        for first in range(0, count, TILE):
            leaves = space.leaves[first // TILE]
            add_values(forest, place, leaves, 1.0, rows.scores[first : first + TILE])


@inlined
def _choose_columns(space: Space, salt: np.uint64) -> int:
    """Of very many, a random part. Returns how many fours it has written."""
    fours, count, lines = len(space.fours), 0, 0
    for at in range(fours):
        if uniform_of(mix(salt, at)) * (fours - at) < MOST_FOURS - count:
            space.chosen[count] = space.fours[at]
            space.chosen[count].first_line = lines
            count, lines = count + 1, lines + space.fours[at].lines
    return count


@inlined
def _copy_bins(rows: Rows, drawn: UInt16s, tree: Tree) -> None:
    """From here on, the drawn rows go by their places in the tree's copy."""
    for at in range(len(drawn)):
        row, drawn[at] = drawn[at], at
        for four in range(len(tree.fours)):
            bins = load_four(rows.bins, row, tree.fours[four].first_column)
            store(tree.bins, at, COLUMNS_PER_LINE * four, bins)


@inlined
def _grow(
    tree: Tree, drawn: int, least_gain: float, salt: np.uint64, splits: Records, space: Space
) -> int:
    """Returns how many splits it has written."""
    nodes, candidates = space.nodes, space.candidates
    nodes[0].start, nodes[0].end, nodes[0].histogram = 0, drawn, 0
    small = large = 0
    for split in splits:  # so that equal trees are equal bytes
        split.parent = split.column = split.low = split.high = 0
    for number in range(space.most_splits):
        # The larger child has its parent's histogram, less that of the smaller.
        of_small = nodes[small].histogram
        histograms.fill(tree, space.drawn[nodes[small].start : nodes[small].end], of_small)
        if number:
            histograms.subtract(tree, nodes[large].histogram, of_small)
        for node in range(max(0, 2 * number - 1), 2 * number + 1):
            candidates[node].gain = 0.0
            rows = nodes[node].end - nodes[node].start
            if rows >= _FEWEST_ROWS_TO_SPLIT and nodes[node].depth < space.max_depth:
                histograms.find_split(
                    tree, nodes[node].histogram, mix(salt, node), candidates[node]
                )
        parent = 0
        for node in range(1, 2 * number + 1):
            parent = node if candidates[node].gain > candidates[parent].gain else parent
        best, split = candidates[parent], splits[number]
        if not best.gain > least_gain * min(1.0, number / _EASY_SPLITS):
            return number
        four, column = divmod(best.column, COLUMNS_PER_LINE)
        split.parent, split.column = parent, tree.fours[four].first_column + column
        split.low, split.high, best.gain = best.low, best.high, 0.0
        small, large = _part(tree.bins[:, best.column], split, number, space)
    return space.most_splits


@inlined
def _part(bins: Bytes, split: Record, number: int, space: Space) -> tuple[int, int]:
    """Give the split's rows to its children. Returns the smaller and the larger."""
    left, right = 2 * number + 1, 2 * number + 2
    parent, low, high = space.nodes[split.parent], split.low, split.high
    rows, rights, lefts = space.drawn[parent.start : parent.end], space.rights, 0
    for at in range(len(rows)):
        row = rows[at]
        is_left = np.uint8(bins[row] - low) <= np.uint8(high - low)
        rows[np.uint64(lefts)] = rights[np.uint64(at - lefts)] = row
        lefts += int(is_left)
    # With no missing values to learn from, future ones follow the larger branch.
    if low == 0 and 2 * lefts < len(rows):
        split.low = 1
        for row in rows[:lefts]:
            if not bins[row]:
                split.low = 0
                break
    for at in range(len(rows) - lefts):
        rows[np.uint64(lefts + at)] = rights[at]
    space.nodes[left].start, space.nodes[right].end = parent.start, parent.end
    space.nodes[left].end = space.nodes[right].start = parent.start + lefts
    space.nodes[left].depth = space.nodes[right].depth = parent.depth + 1
    small, large = (left, right) if 2 * lefts < len(rows) else (right, left)
    space.nodes[small].histogram, space.nodes[large].histogram = number + 1, parent.histogram
    return small, large


@inlined
def _sum_leaves(
    rows: Rows, count: int, classes: int, forest: Forest, place: int, space: Space
) -> None:
    """Over all rows. Those that were not drawn correct a split that was luck."""
    sums, outputs = space.sums, forest.values.shape[1]
    for node in range(NODES):
        for at in range(2 * outputs):
            sums[node, at] = 0.0
    for first in range(0, count, TILE):
        find_leaves(forest, place, rows.tiles[first // TILE], space.leaves, first // TILE)
    leaves, weights = space.leaves.reshape(-1), rows.weights.reshape(-1)
    if outputs == 1:
        residuals, pairs = rows.residuals.reshape(-1), sums.reshape(-1, 2)
        for row in range(count):
            size = abs(residuals[row])
            curvature = size * (np.float32(1.0) - size) if classes else np.float32(1.0)
            pairs[leaves[row], 0] += weights[row] * residuals[row]
            pairs[leaves[row], 1] += weights[row] * curvature
    for row in range(count if outputs > 1 else 0):
        leaf, weight = leaves[row], spread(weights[row])
        for lane in range(0, outputs, FLOAT32_LANES):
            own, other = load(rows.residuals, row, lane), outputs + lane
            store(sums, leaf, lane, load(sums, leaf, lane) + weight * own)
            store(sums, leaf, other, load(sums, leaf, other) + weight * curvature_of(own))


@inlined
def _set_values(forest: Forest, place: int, sums: Float32s) -> None:
    """A part of Newton's step. Inner nodes get one too, which explanations need."""
    outputs, values = forest.values.shape[1], forest.values[place * NODES :]
    for number in range(forest.sizes[place] - 1, -1, -1):
        for at in range(2 * outputs):
            both = sums[2 * number + 1, at] + sums[2 * number + 2, at]
            sums[forest.splits[place, number].parent, at] = both
    for node in range(NODES):
        for output in range(outputs):
            value = (
                _LEARNING_RATE * sums[node, output] / (sums[node, outputs + output] + _LEAF_PENALTY)
            )
            values[node, output] = (
                np.rint(min(max(value, -LARGEST_VALUE), LARGEST_VALUE) / STEP) * STEP
            )
