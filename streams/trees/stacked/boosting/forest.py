"""The boosted trees, and how a tile of binned rows goes down them.

Split `s` of a tree has the children `2s + 1` and `2s + 2`. All rows of a tile take each split in
turn with a few vector instructions, which is many times as fast as following each row's path.
"""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Int32s, Int64s, Records, aligned_zeros, as_opaque
from streams.base.limits import MAX_BLOCK_BYTES
from streams.events.boosting import SPLIT
from streams.kernels.compiled import inlined
from streams.kernels.lanes import (
    BYTE_LANES,
    FLOAT32_LANES,
    LINE_BYTES,
    load,
    prefetch,
    spread,
    store,
    where_equal,
    where_within,
)

TILE = BYTE_LANES
TREES = 256
MOST_SPLITS = 47
NODES = 2 * MOST_SPLITS + 1

# Values are multiples of a step and bounded, so float32 adds all trees' values without rounding.
# A row's score is then the same in whatever order trees were added to it and taken from it.
STEP, LARGEST_VALUE = 2.0**-14, 4.0
_NEW_CLASS_SCORE = -6.0
# The first trees carry most of the signal, so they must not be replaced one after the other.
_STRIDE = 97
_ROWS_WORTH_A_FETCH = 32  # Fewer reach only some of a tree's leaves.


class Forest(NamedTuple):
    sizes: Int32s  # by tree: its splits
    splits: Records  # by tree and split
    values: Float32s  # by tree and node, then by output. A row's score is the sum of its leaves'.

    @classmethod
    def empty(cls, trees: int, outputs: int) -> "Forest":
        values = aligned_zeros((trees * NODES, outputs), np.dtype("f4"))
        return cls(np.zeros(trees, np.int32), np.zeros((trees, MOST_SPLITS), SPLIT), values)

    @property
    def outputs(self) -> int:
        return int(self.values.shape[1])

    def take(self, places: Int32s) -> "Forest":
        outputs = self.outputs
        values = self.values.reshape(-1, NODES, outputs).take(places, 0).reshape(-1, outputs)
        return Forest(self.sizes.take(places), self.splits.take(places, 0), values)

    def with_classes(self, kept: Int64s, known: int, trees: int) -> "Forest":
        """These classes, of which those from `known` on are new, and start as unlikely."""
        values = self.values if self.outputs > 1 else self.values * np.array([-0.5, 0.5])
        own, outputs = kept[kept < known], outputs_for(len(kept))
        new = np.zeros((len(values), max(outputs, 2)), np.float32)
        new[:, : len(own)] = values[:, own]
        new[: trees * NODES, len(own) : len(kept)] = _NEW_CLASS_SCORE / max(trees, 1)
        forest = Forest.empty(len(self.sizes), outputs)
        forest.values[:] = rounded(new if outputs > 1 else new[:, 1:] - new[:, :1])
        return self._replace(values=forest.values)

    def put(self, places: Int32s, trees: "Forest") -> None:
        self.sizes[places], as_opaque(self.splits)[places] = trees.sizes, as_opaque(trees.splits)
        shape = (-1, NODES, self.outputs)
        self.values.reshape(shape)[places] = trees.values.reshape(shape)


def outputs_for(classes: int) -> int:
    """One for a quantity or the log odds of the second class, or else one for each class."""
    return 1 if classes <= 2 else classes + -classes % FLOAT32_LANES


def tree_bytes(outputs: int) -> int:
    return 4 * (NODES * outputs + MOST_SPLITS + 1)


def trees_per_block(outputs: int) -> int:
    return MAX_BLOCK_BYTES // tree_bytes(outputs)


def places_of(first: int, count: int) -> Int32s:
    """Of the trees with these numbers. Once the forest is full, each takes an old one's place."""
    numbers = range(first, first + count)
    return np.array([each if each < TREES else each * _STRIDE % TREES for each in numbers], "i4")


def rounded(values: Records) -> Float32s:
    return np.asarray(np.rint(values.clip(-LARGEST_VALUE, LARGEST_VALUE) / STEP) * STEP, np.float32)


@inlined
def find_leaves(forest: Forest, tree: int, tile: Bytes, leaves: Bytes, at: int) -> None:
    """`tile` has a row for each column. The nodes that it reaches go in row `at` of `leaves`."""
    nodes = spread(np.uint8(0))
    for number in range(forest.sizes[tree]):
        split = forest.splits[np.uint64(tree), np.uint64(number)]
        # An empty range sends all rows to the right.
        left = spread(np.uint8(2 * number + 1 + (split.low > split.high)))
        bins, right = load(tile, split.column, 0), spread(np.uint8(2 * number + 2))
        child = where_within(bins, spread(split.low), spread(split.high), left, right)
        nodes = where_equal(nodes, spread(split.parent), child, nodes)
    store(leaves, at, 0, nodes)


@inlined
def add_values(forest: Forest, tree: int, leaves: Bytes, sign: float, scores: Float32s) -> None:
    """Each row of `scores` gains or loses the values of its leaf."""
    values, factor = forest.values[tree * NODES :], np.float32(sign)
    if values.shape[1] == 1:
        flat, own = scores.reshape(-1), values.reshape(-1)
        for row in range(len(flat)):
            flat[row] += factor * own[leaves[row]]
        return
    for lane in range(0, values.shape[1], FLOAT32_LANES):
        for row in range(len(scores)):
            change = spread(factor) * load(values, leaves[row], lane)
            store(scores, row, lane, load(scores, row, lane) + change)


@inlined
def _add_four(
    values: Float32s, outputs: int, leaves: tuple[Bytes, Bytes, Bytes, Bytes], scores: Float32s
) -> None:
    (a, b, c, d), tree = leaves, NODES * outputs
    for lane in range(0, outputs, FLOAT32_LANES):
        for row in range(len(scores)):
            some = load(values, 0, lane + outputs * a[row])
            some = some + load(values, 0, lane + tree + outputs * b[row])
            more = load(values, 0, lane + 2 * tree + outputs * c[row])
            more = more + load(values, 0, lane + 3 * tree + outputs * d[row])
            at = lane + outputs * row
            store(scores, 0, at, load(scores, 0, at) + some + more)


@inlined
def score_tile(forest: Forest, trees: int, tile: Bytes, leaves: Bytes, scores: Float32s) -> None:
    """By the first so many trees. `leaves` is working space, with a row for each."""
    values, outputs = forest.values, forest.values.shape[1]
    for row in range(len(scores)):
        for output in range(outputs):
            scores[row, output] = 0.0
    # Four trees at once spare most of the loads and stores of the scores.
    for tree in range(0, trees, 4):
        for each in range(tree, min(tree + 4, trees)):
            # The values of many classes do not fit the cache. They come while the leaves are found.
            used = (2 * forest.sizes[each] + 1) * outputs * (len(scores) >= _ROWS_WORTH_A_FETCH)
            for lane in range(0, used, LINE_BYTES // 4):
                prefetch(values, each * NODES, lane)
            find_leaves(forest, each, tile, leaves, each)
        if tree + 4 > trees:
            break
        a, b, c, d = leaves[tree], leaves[tree + 1], leaves[tree + 2], leaves[tree + 3]
        own, one, two, three = values[tree * NODES :], NODES, 2 * NODES, 3 * NODES
        if outputs == 1:
            for row in range(len(scores)):
                first = own[a[row], 0] + own[np.uint64(one + b[row]), 0]
                second = own[np.uint64(two + c[row]), 0] + own[np.uint64(three + d[row]), 0]
                scores[row, 0] += first + second
        elif outputs == FLOAT32_LANES:  # A width that is known spares a product for each value.
            _add_four(own, FLOAT32_LANES, (a, b, c, d), scores)
        else:
            _add_four(own, outputs, (a, b, c, d), scores)
    for tree in range(trees & ~3, trees):
        add_values(forest, tree, leaves[tree], 1.0, scores)
