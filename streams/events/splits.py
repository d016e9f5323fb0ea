"""What the aggregator and the local statistics of the `oza` preset exchange.

Three streams flow for each slice: entries, control events and answers. Each numbers its items
from 0, and a block says where it starts, so a receiver can trim a repeat and notice a gap
however the blocks were cut. Entries and control events also have a position, (learned row,
ordinal), packed into one integer; it gives the order in which a slice applies the two.
"""

from typing import Annotated, NamedTuple

import numpy as np

from streams.base.arrays import Bytes, Float32s, Floats, Int32s, Int64s, Records, UInt16s

ORDINAL_BITS = 24

COMPUTE_CONTENT = 0
DROP_LEAF = 1
# These have an id in `leaf`, and come in blocks of their own. Higher classes or features move down.
DROP_CLASS, DROP_FEATURE, DROP_COLUMN = 2, 3, 4
CONTROL = np.dtype(
    [
        ("position", "<i8"),
        ("split_id", "<i8"),
        ("digest", "<u8"),  # a rolling hash of the aggregator's decisions so far
        ("leaf", "<i4"),
        ("member", "<i2"),
        ("kind", "<i2"),
    ]
)

NO_COLUMN = -1
ANSWER = np.dtype(
    [
        ("digest", "<u8"),  # echoes the question, which exposes a replay that went another way
        ("gain", "<f8"),
        ("second_gain", "<f8"),  # the best gain of any other column
        ("threshold", "<f8"),  # a number to be at most, or the id of a category to equal
        ("column", "<i4"),
        ("missing_left", "<i4"),
    ]
)


class SliceBlock(NamedTuple):
    """One slice's columns of some rows, sent once for all members.

    An entry is a row with its updates: the leaves that it counts at, and its weight at each.
    A column id is twice the column's index, plus one if it holds categories. The column with
    index `i` belongs to slice `i % P`, and its index there is `i // P`.
    """

    slice: int
    first_entry: int
    controls_before_end: int
    nodes: int  # these four bound the ids that the block uses
    classes: int
    numeric_columns: int
    features: int
    positions: Int64s
    entry_class: Int32s
    update_starts: Int32s
    update_leaf: Int32s
    update_weight: Float32s
    cell_starts: Int32s
    cell_column: UInt16s  # the id within this slice
    cell_value: Floats  # a number, or the id of a category
    epoch: int = 0


class ControlBlock(NamedTuple):
    """Compute-content and drop events. Every slice gets the same ones."""

    first_event: int
    events: Annotated[Records, CONTROL]
    class_weights: Floats  # for each event, the weight of each class that its leaf has observed
    epoch: int = 0
    slices: int = 1  # that get it


class AnswerBlock(NamedTuple):
    """One slice's local results, for consecutive split ids."""

    slice: int
    first_split: int
    answers: Annotated[Records, ANSWER]
    left_weights: Floats  # for each answer, the weight of each class that would go left
    epoch: int = 0


class StatePart(NamedTuple):
    """A piece of the statistics that a slice starts from, when the model comes from a file."""

    slice: int
    part: int
    parts: int
    content: Bytes
    epoch: int = 0
