"""Turning away the records that would give a full model another class."""

from collections.abc import Iterator

import numpy as np

from streams.errors import UnusableRecordError, quoted
from streams.events.rows import RejectedRecord, RowBlock
from streams.limits import MAX_CLASSES
from streams.rejecting import rejected_row
from streams.sources.labels import class_name


def within_class_limit(
    block: RowBlock, classes: list[str], labels_waiting: int, topics: tuple[str, str]
) -> Iterator[RowBlock | RejectedRecord]:
    """Each part must be learned, which may add to `classes`, before the next is asked for.

    So a record's fate depends on the rows before it, and not on where blocks end.
    """
    if len(classes) + labels_waiting + len(block.labels) <= MAX_CLASSES:
        yield block
        return
    known, names = set(classes), list(map(class_name, block.labels))
    is_new = np.array([*(name not in known for name in names), False])[block.row_label]
    if block.weights is not None:
        is_new &= block.weights > 0
    start = 0
    for row in np.flatnonzero(is_new).tolist():
        if row > start:
            yield block.cut(start, row)
        known.update(classes[len(known) :])
        start = row
        if len(classes) == MAX_CLASSES and (name := names[block.row_label[row]]) not in known:
            yield _rejected(block.cut(row, row + 1), name, topics)
            start = row + 1
    if start < block.rows:
        yield block.cut(start, block.rows)


def _rejected(row: RowBlock, name: str, topics: tuple[str, str]) -> RejectedRecord:
    error = UnusableRecordError(
        f"the model has {MAX_CLASSES:,} classes, and the label {quoted(name)} would be another. "
        "To predict a quantity, start a model with the task regression",
        "too_many_classes",
    )
    return rejected_row(row, topics, error)
