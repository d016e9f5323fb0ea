"""History's clock: the time of each row, and when the next review is due."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Floats, Int64s
from streams.events.rows import NO_LABEL, NO_SERIAL, RowBlock
from streams.history.layout import Clock, Layout
from streams.kernels.compiled import kernel

# A review comes when the rows have grown by half or the labels by an eighth, within these bounds.
_MOST_BETWEEN_REVIEWS, _FEWEST_ROWS, _FEWEST_LABELS = 65_536, 384, 64
_FIRST_ROWS = 64  # The first reviews come sooner, for the columns that the first row lacks.
_GAP_MEMORY_ROWS = 1_000
_ROWS, _LABELS, _REVIEW_AT_ROW, _REVIEW_AT_LABEL, _LAST_TIME, _USUAL_GAP, _NEXT_SERIAL = range(7)
_fields_of = attrgetter(
    "rows", "labels", "review_at_row", "review_at_label", "last_time", "usual_gap"
)


class Timeline(NamedTuple):
    """By row."""

    is_new: Booleans  # It has not been here before.
    has_label: Booleans
    times: Floats  # For one that is not new, it is that of the last new one.
    rows: Floats  # These two count up to it.
    labels: Floats
    next_serial: int


def stamps_of(layout: Layout, block: RowBlock, rows: slice = slice(None)) -> Floats:
    if block.times is None or layout.unit == "rows":
        return np.full(len(block.offsets[rows]), np.nan)
    return block.times[rows] / 1_000


def next_reviews(clock: Clock) -> None:
    rows = max(clock.rows // 2, min(3 * clock.rows + _FIRST_ROWS, _FEWEST_ROWS))
    clock.review_at_row = clock.rows + min(rows, _MOST_BETWEEN_REVIEWS)
    labels = max(clock.labels // 8, _FEWEST_LABELS)
    clock.review_at_label = clock.labels + min(labels, _MOST_BETWEEN_REVIEWS)


def follow_time(layout: Layout, block: RowBlock, rows: slice, next_serial: int) -> Timeline:
    """Move the clock over these rows of the block, until a review is due."""
    has_label = block.row_label[rows] != NO_LABEL
    if block.weights is not None:
        has_label &= block.weights[rows] > 0
    given = (
        np.zeros(0, np.int64) if block.serials is None else block.serials[rows],
        np.zeros(0, np.bool_) if block.learn_only is None else block.learn_only[rows],
        has_label & bool(layout.entities),
        stamps_of(layout, block, rows),
    )
    clock = np.array((*_fields_of(layout.clock), next_serial), np.float64)
    is_new, table = np.empty(len(has_label), np.bool_), np.empty((3, len(has_label)))
    rows = slice(_follow(clock, given, is_new, table))
    count, labels, _, _, last_time, usual_gap, serial = clock.tolist()
    vars(layout.clock).update(
        rows=int(count), labels=int(labels), last_time=last_time, usual_gap=usual_gap
    )
    times, counts, label_counts = table[:, rows]
    return Timeline(is_new[rows], has_label[rows], times, counts, label_counts, int(serial))


@kernel
def _follow(
    clock: Floats,
    given: tuple[Int64s, Booleans, Booleans, Floats],
    is_new: Booleans,
    table: Floats,
) -> int:
    """A row with no time comes a usual gap after the one before. In a file, that gap stays 1."""
    serials, learn_only, has_label, stamps = given
    for row in range(len(is_new)):
        serial = serials[row] if len(serials) else NO_SERIAL
        is_again = serial < clock[_NEXT_SERIAL] or (len(learn_only) > 0 and learn_only[row])
        is_new[row] = serial == NO_SERIAL or not is_again
        if is_new[row]:
            # Only here, so that a label is the same whether it comes with its row or right after.
            if clock[_ROWS] >= clock[_REVIEW_AT_ROW] or clock[_LABELS] >= clock[_REVIEW_AT_LABEL]:
                return row
            last, gap, rows = (
                clock[_LAST_TIME],
                clock[_USUAL_GAP],
                min(clock[_ROWS], _GAP_MEMORY_ROWS),
            )
            clock[_LAST_TIME] = last + gap if np.isnan(stamps[row]) else stamps[row]
            if rows and not np.isnan(stamps[row]):
                # It may at most double, so that one wrong time counts for little.
                clock[_USUAL_GAP] += (
                    min(max(stamps[row] - last, 0.0), rows * gap + 1.0) - gap
                ) / rows
            clock[_ROWS], clock[_NEXT_SERIAL] = (
                clock[_ROWS] + 1,
                max(clock[_NEXT_SERIAL], serial + 1),
            )
        clock[_LABELS] += has_label[row]
        table[0, row], table[1, row], table[2, row] = (
            clock[_LAST_TIME],
            clock[_ROWS],
            clock[_LABELS],
        )
    return len(is_new)
