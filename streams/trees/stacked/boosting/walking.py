"""One row's scores from the boosted trees, by following its paths.

A tile takes every split, and so costs one row as much as it costs dozens.
"""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Int32s, Records
from streams.kernels.compiled import inlined, kernel
from streams.kernels.lanes import FLOAT32_LANES, load, spread, store
from streams.trees.stacked.boosting.bins import MOST_COLUMNS, bin_row
from streams.trees.stacked.boosting.forest import MOST_SPLITS, NODES, TREES
from streams.trees.stacked.boosting.head import Head
from streams.trees.stacked.inputs import Inputs

# A row goes left if its bin is from `low` to `high`. A leaf's `left` is itself, and takes all bins.
_NODE = np.dtype([(name, "u1") for name in ("column", "low", "high", "left")], align=True)
_LAST_BIN = 255


class Walk(NamedTuple):
    """The splits by the node that they split, and working space."""

    nodes: Records  # by tree and node
    order: Int32s  # the trees, from the shallowest
    depths: Int32s  # likewise
    bins: Bytes
    places: Int32s  # in that order: the node that the row has reached, counted among all trees'

    @classmethod
    def empty(cls) -> "Walk":
        order, depths, places = np.zeros((3, TREES), np.int32)
        nodes, bins = np.zeros(TREES * NODES, _NODE), np.zeros(MOST_COLUMNS, np.uint8)
        return cls(nodes, order, depths, bins, places)


@kernel
def index_nodes(head: Head, walk: Walk) -> None:
    """After every change to the trees."""
    forest, trees, depth_of = head.forest, min(head.clock[0].trees, TREES), walk.bins
    for tree in range(trees):
        nodes, depth_of[0], deepest = walk.nodes[tree * NODES :], 0, 0
        for at in range(2 * forest.sizes[tree] + 1):
            nodes[at].column, nodes[at].low, nodes[at].high, nodes[at].left = 0, 0, _LAST_BIN, at
        for number in range(forest.sizes[tree]):
            split = forest.splits[tree, number]
            node, depth = nodes[split.parent], depth_of[split.parent] + 1
            node.left, deepest = 2 * number + 2, max(deepest, depth)
            if split.low <= split.high:  # An empty range sends all rows to the right.
                node.column, node.low, node.high = split.column, split.low, split.high
                node.left = 2 * number + 1
            depth_of[2 * number + 1] = depth_of[2 * number + 2] = depth
        walk.places[tree] = deepest
    done = 0
    for depth in range(MOST_SPLITS + 1):
        for tree in range(trees if done < trees else 0):
            if walk.places[tree] == depth:
                walk.order[done], walk.depths[done], done = tree, depth, done + 1


@inlined
def score_row(head: Head, inputs: Inputs, walk: Walk, scores: Float32s) -> None:
    """Of the first of `inputs`, into the first row of `scores`."""
    bin_row(head.bins, inputs.rows[0], (inputs.cell_column, inputs.cell_value), walk.bins)
    trees, values = min(head.clock[0].trees, TREES), head.forest.values
    for at in range(trees):
        walk.places[at] = walk.order[at] * NODES
    # Level by level through trees of like depth, so that no step waits for the one before.
    first = 0
    for level in range(walk.depths[trees - 1] if trees else 0):
        while walk.depths[first] <= level:
            first += 1
        for at in range(np.uint64(first), np.uint64(trees)):
            node = walk.nodes[np.uint32(walk.places[at])]
            is_right = np.uint8(walk.bins[node.column] - node.low) > np.uint8(node.high - node.low)
            walk.places[at] = walk.order[at] * NODES + node.left + is_right
    if values.shape[1] == 1:
        total = np.float32(0.0)
        for at in range(trees):
            total += values[np.uint32(walk.places[at]), 0]
        scores[0, 0] = total
    for lane in range(0, values.shape[1] & -FLOAT32_LANES, FLOAT32_LANES):
        totals = spread(np.float32(0.0))
        for at in range(trees):
            totals = totals + load(values, walk.places[at], lane)
        store(scores, 0, lane, totals)
