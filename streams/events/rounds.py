"""What the aggregator and the local statistics of the `stacked` preset exchange.

At the end of each round, every slice gets the round's questions and its columns of the round's
rows. Blocks are cut the same way on every replay, so a repeat is always a whole block.
"""

from typing import Annotated, NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int32s, Records, UInt16s, UInt64s

# The columns to try are `first_column` and those after it at steps of `column_step`, in a ring.
# When rows are sparse, the question lists its `candidates` instead.
QUESTION = np.dtype(
    [
        ("digest", "<u8"),  # a rolling hash of the aggregator's decisions so far
        ("rows", "<i4"),
        ("first_column", "<i4"),
        ("column_step", "<i4"),
        ("node", "<i4"),
        ("candidates", "<i8"),
    ]
)

SLICED_ROW = np.dtype(
    [
        ("cells", "<u4"),
        ("is_listed", "<u4"),  # If not, it has a cell for each of the slice's first columns.
        ("target", "<f8"),  # a class, or the number to predict
    ]
)

RANKING = np.dtype(
    [
        ("digest", "<u8"),  # echoes the question, which exposes a replay that went another way
        ("gain", "<f8"),  # in nats, summed over the rows; 0 if no column splits them
        ("threshold", "<f8"),
        ("column", "<i4"),
        ("turn", "<u2"),  # the column's place among those to try, which breaks ties
        ("missing_left", "<u2"),
    ]
)


class RowSlice(NamedTuple):
    """One slice's columns of consecutive learned rows.

    Column `c` belongs to slice `c % P`, and is column `c // P` there.
    """

    slice: int
    first_row: int
    rows: Annotated[Records, SLICED_ROW]
    cell_column: Int32s  # of listed rows, ascending within each
    cell_value: Floats  # a number, a category's place in its column, or NaN for none
    epoch: int = 0


class QuestionBlock(NamedTuple):
    """Leaves that ask for their best split. Every slice gets the same ones."""

    number: int
    first_split: int
    digest: int
    oldest_row: int  # no later question is about a row before this
    end_row: int
    classes: int  # 0 for regression
    columns: int  # in the ring, which is empty when rows are sparse
    columns_to_try: int
    category_words: int
    text_columns: Int32s  # of the ring
    questions: Annotated[Records, QUESTION]
    row_ages: UInt16s  # for each question in turn, its rows, counted back from `end_row`
    candidates: Int32s  # likewise its columns: each doubled, plus one if it holds categories
    epoch: int = 0
    slices: int = 1  # that get it


class RankingBlock(NamedTuple):
    """One slice's best splits, for consecutive split ids."""

    slice: int
    first_split: int
    answers: Annotated[Records, RANKING]
    category_bits: UInt64s  # for each answer on a text column, the categories that go left
    epoch: int = 0
