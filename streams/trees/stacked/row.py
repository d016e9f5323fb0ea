"""The row in hand: its cells in order of column, and its way through the trees."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Float32s, Floats, Index, Int32s, Int64s, Record
from streams.compiled import inlined
from streams.limits import MAX_MAGNITUDE
from streams.trees.stacked.model import (
    HEADS,
    IS_LEAF,
    IS_TEXT,
    MISSING_LEFT,
    Model,
    Rules,
    column_of,
)
from streams.trees.stacked.omitted_zeros import counts_from_zero, from_zero
from streams.trees.stacked.scaling import standardised
from streams.trees.vocabulary import NOT_A_CATEGORY, UNKNOWN, Translation

CELLS, TERMS, PATH = range(3)

# In standard deviations. An estimate may have to follow a long tail; a class need not.
_CLASS_INPUT_LIMIT, _REGRESSION_INPUT_LIMIT = 3.0, 20.0


class Cells(NamedTuple):
    """The last fields of a `RowBlock`."""

    row_starts: Int64s
    feature: Int32s
    number: Floats


class Row(NamedTuple):
    """Working space. Between rows, the two arrays that are by column hold NaN and UNKNOWN."""

    counts: Int64s  # of cells, linear terms, and nodes on the path
    value_of_column: Floats  # what the trees see: NaN for a feature not yet learned
    feature_of_column: Int32s
    columns: Int32s
    numbers: Floats  # by column
    term_row: Int32s  # in the model's `linear`
    term_input: Float32s
    path: Int32s  # every node that the row passes, in all members
    leaves: Int32s
    child_offsets: Int32s  # right, left. The compiler would make a choice into a branch.
    sums: Float32s  # by head: a score and its variance
    probabilities: Floats  # by head, and last the mix
    system: Floats
    effect_of_column: Floats

    @classmethod
    def sized(cls, members: int, max_depth: int, columns: int, lanes: int) -> "Row":
        columns += 1  # Leaves look at column 0, and the bias is a term.
        return cls(
            np.zeros(3, np.int64),
            np.full(columns, np.nan),
            np.full(columns, UNKNOWN, np.int32),
            np.zeros(columns, np.int32),
            np.zeros(columns),
            np.zeros(columns, np.int32),
            np.zeros(columns, np.float32),
            np.zeros(members * (max_depth + 1) + 1, np.int32),
            np.zeros(members + 1, np.int32),
            np.array([members, 0], np.int32),
            np.zeros((HEADS, 2 * lanes), np.float32),
            np.zeros((HEADS + 1, lanes)),
            np.zeros((HEADS, HEADS + 1)),
            np.zeros(columns),
        )


@inlined
def take_cells(row: Row, cells: Cells, translation: Translation, at: int) -> None:
    count = 0
    for cell in range(cells.row_starts[at], cells.row_starts[at + 1]):
        feature = translation.id_of_feature[np.uint32(cells.feature[np.uint64(cell)])]
        if feature != UNKNOWN:
            column = np.uint32(translation.features[np.uint32(feature)].column)
            row.feature_of_column[column] = feature
            row.numbers[column] = cells.number[np.uint64(cell)]
            row.columns[np.uint64(count)] = column
            count += 1
    row.counts[CELLS] = count
    # Sums run in order of column, so that the order of a record's fields changes no bit.
    if len(row.columns) > 16 * (count + 4):
        _sort(row.columns, count)
        return
    count = 0
    for each in range(len(row.columns) - 1):
        row.columns[np.uint64(count)] = each
        count += row.feature_of_column[each] != UNKNOWN


@inlined
def _sort(columns: Int32s, count: int) -> None:
    """Shell's sort, which needs no memory."""
    gap = count
    while gap > 1:
        gap = max(1, gap * 5 // 11)
        for at in range(gap, count):
            column, place = columns[at], at
            while place >= gap and columns[place - gap] > column:
                columns[place] = columns[place - gap]
                place -= gap
            columns[place] = column


@inlined
def find_terms(model: Model, rules: Rules, row: Row, translation: Translation) -> None:
    """List the linear terms, and show the trees the features that have been learned before."""
    clock = model.clock[0]
    limit = _REGRESSION_INPUT_LIMIT if rules.is_regression else _CLASS_INPUT_LIMIT
    row.term_row[0], row.term_input[0] = 0, 1.0
    terms = 1
    for cell in range(row.counts[CELLS]):
        column = np.uint32(row.columns[cell])
        feature = row.feature_of_column[column]
        category = translation.features[np.uint32(feature)].category
        if category == NOT_A_CATEGORY:
            value = min(max(row.numbers[column], -MAX_MAGNITUDE), MAX_MAGNITUDE)
            scaler = model.scalers[column]
            if counts_from_zero(scaler, clock.omits_zeros):
                term = from_zero(scaler, value, limit)
            else:
                term = standardised(scaler, value, limit)
        else:
            value, term = float(category), 1.0
        row.numbers[column] = value
        is_known = feature < clock.features
        row.value_of_column[column] = value if is_known else math.nan
        row.term_row[np.uint64(terms)] = feature + 1
        row.term_input[np.uint64(terms)] = term
        terms += is_known & (term != 0.0) & (feature + 1 < len(model.linear))
    row.counts[TERMS] = terms


@inlined
def put_down(row: Row) -> None:
    for cell in range(row.counts[CELLS]):
        column = np.uint32(row.columns[cell])
        row.value_of_column[column] = math.nan
        row.feature_of_column[column] = UNKNOWN


@inlined
def goes_left(model: Model, index: Index, node: Record, value: float) -> bool:
    is_left: bool = (value <= node.threshold) | (
        math.isnan(value) & (node.test & MISSING_LEFT != 0)
    )
    # A text node's threshold is below every category.
    if node.test & IS_TEXT and value < 64 * model.category_bits.shape[1]:
        word = model.category_bits[index, np.uint32(int(value) >> 6)]
        is_left = (word >> np.uint64(int(value) & 63)) & np.uint64(1) != 0
    return is_left


@inlined
def find_path(model: Model, row: Row) -> None:
    """All members go down together, so that the CPU overlaps their waits for memory."""
    members = len(model.members)
    for member in range(members):
        row.path[member] = member
    at, end, leaves = 0, members, 0
    while at < end:
        index = np.uint32(row.path[np.uint64(at)])
        node = model.nodes[index]
        is_left = goes_left(model, index, node, row.value_of_column[column_of(node)])
        row.path[np.uint64(end)] = node.left + row.child_offsets[np.uint8(is_left)]
        row.leaves[np.uint64(leaves)] = index
        end += node.left != IS_LEAF
        leaves += node.left == IS_LEAF
        at += 1
    row.counts[PATH] = end
