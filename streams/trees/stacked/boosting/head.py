"""The boosted trees as a head. They only change between rounds, so rows are scored by the tile."""

from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Floats, Index, Int32s, Records, aligned_zeros
from streams.kernels.compiled import inlined
from streams.trees.stacked.boosting.bins import MOST_COLUMNS, Bins, bin_in, bin_row
from streams.trees.stacked.boosting.forest import NODES, TILE, TREES, Forest, score_tile
from streams.trees.stacked.inputs import Inputs

CLOCK = np.dtype(
    [
        ("trees", "i8"),  # grown so far
        ("asked", "i8"),  # trees, in the open request
        ("classes", "i8"),  # 0 in regression
        ("known", "i8"),  # classes that enough trees have seen. Regression has one.
        ("next_known", "i8"),  # so many will be, once `trees` has reached the next
        ("next_known_at_tree", "i8"),
        ("taken", "i8"),  # rows, into the sample
        ("capacity", "i8"),  # of the sample. With 0 there is no boosting.
        ("first_row", "i8"),  # the learned row that the sample began with
        ("binned_at_row", "i8"),
        ("checked_at_row", "i8"),
        ("alarm_row", "i8"),  # of a drift from which the error has not recovered, or 0
        ("error_before_alarm", "f8"),
        ("trees_due", "f8"),
        ("usual_say", "f8"),  # a fading mean of the head's weight in the mix
        ("mean_error", "f8"),
        ("centre", "f8"),  # these two standardise the target, in regression
        ("unit", "f8"),
    ]
)


class Head(NamedTuple):
    clock: Records  # one record
    bins: Bins
    forest: Forest


class Tile(NamedTuple):
    """Working space."""

    bins: Bytes  # by column and row
    leaves: Bytes  # by tree and row
    scores: Float32s  # by row and output

    @classmethod
    def sized(cls, outputs: int) -> "Tile":
        bins, leaves = (aligned_zeros((n, TILE), np.dtype("u1")) for n in (MOST_COLUMNS, TREES))
        return cls(bins, leaves, aligned_zeros((TILE, outputs), np.dtype("f4")))


@inlined
def knows(head: Head, label: Index) -> bool:
    """If not, the other heads stand in."""
    return bool(label < head.clock[0].known)


@inlined
def score_rows(head: Head, inputs: Inputs, first: int, rows: int, tile: Tile) -> None:
    cells, given = (inputs.cell_column, inputs.cell_value), inputs.rows[first : first + rows]
    listed = 0
    for row in range(rows):
        if given[row].is_listed:
            bin_row(head.bins, given[row], cells, tile.bins[:, row])
            listed += 1
    # Column by column, since the levels of wide rows do not fit the cache.
    for place in range(len(head.bins.columns) if listed < rows else 0):
        for row in range(rows):
            if not given[row].is_listed:
                tile.bins[place, row] = bin_in(head.bins, place, given[row], inputs.cell_value)
    trees = min(head.clock[0].trees, TREES)
    score_tile(head.forest, trees, tile.bins, tile.leaves, tile.scores[:rows])


@inlined
def class_score(scores: Float32s, label: Index) -> float:
    """From a row's or a node's outputs, for a class that the trees know."""
    return float(label * scores[0] if len(scores) == 1 else 1.0 * scores[label])


@inlined
def add_effects(
    head: Head, leaves: Bytes, label: Index, scale: float, names: Int32s, effects: Floats
) -> None:
    """The change from each node on a row's paths to its child belongs to the node's column.

    A single output is that of class 1.
    """
    forest = head.forest
    for tree in range(min(head.clock[0].trees, TREES)):
        node, values = np.int64(leaves[tree]), forest.values[tree * NODES :]
        while node:
            split = forest.splits[tree, (node - 1) >> 1]
            change = class_score(values[node], label) - class_score(values[split.parent], label)
            effects[names[head.bins.columns[split.column].column]] += scale * change
            node = np.int64(split.parent)
