"""What the aggregator and the local statistics exchange to grow the boosted trees of `stacked`.

The first slice holds a copy of the binned sample and of the trees. The aggregator keeps that copy
up to date with numbered blocks, and asks for a few more trees at the end of a round.
"""

from typing import Annotated, NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Bytes, Float32s, Int32s, Records, UInt64s

FITTING_SLICE = 0
# A row at the node `parent` goes left if its bin in `column` is from `low` to `high`.
SPLIT = np.dtype([(name, "u1") for name in ("parent", "column", "low", "high")])


class NewSample(NamedTuple):
    """The slice drops its sample and trees. The blocks that follow bring them again."""

    slice: int
    number: int
    capacity: int  # in rows
    classes: int  # 0 for regression
    most_splits: int  # of a tree
    max_depth: int
    bin_counts: Int32s  # by column
    is_text: Booleans
    epoch: int = 0


class SampleRows(NamedTuple):
    """Rows that take consecutive places in the sample."""

    slice: int
    number: int
    first_place: int
    bins: Bytes  # by row and column
    targets: Float32s  # a class, or the standardised number to predict
    weights: Float32s
    epoch: int = 0


class KnownTrees(NamedTuple):
    """Trees that take consecutive places in the forest. They come before any row."""

    slice: int
    number: int
    first_place: int
    sizes: Int32s
    splits: Annotated[Records, SPLIT]
    values: Float32s
    epoch: int = 0


class TreeRequest(NamedTuple):
    """Asks for more trees. It takes a split id, which every slice answers."""

    number: int  # among the control blocks
    first_split: int
    digest: int
    blocks_before: int  # of the three kinds above
    seed: int
    first_tree: int
    trees: int
    epoch: int = 0
    slices: int = 1  # that get it


class GrownTrees(NamedTuple):
    """Only the first slice's has any trees."""

    slice: int
    first_split: int
    answers: UInt64s  # the request's digest
    sizes: Int32s
    splits: Annotated[Records, SPLIT]
    values: Float32s
    epoch: int = 0


SampleBlock = NewSample | SampleRows | KnownTrees
