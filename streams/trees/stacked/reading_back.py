"""From the model's ids back to the users' own columns and categories."""

import numpy as np

from streams.events.rows import NO_LABEL, RowBlock
from streams.limits import MAX_CATEGORIES_PER_COLUMN
from streams.trees.learner import Branch
from streams.trees.stacked.model import FLAG_BITS, IS_LEAF, IS_TEXT, MISSING_LEFT, Model
from streams.trees.stacked.window import END_ROW, Window
from streams.trees.vocabulary import NOT_A_CATEGORY, Vocabulary

_NEWEST_ROWS = 2_000


def branch_at(model: Model, vocabulary: Vocabulary, index: int) -> Branch | None:
    threshold, left, test = model.nodes[index].item()
    column, is_text, missing_left = test >> FLAG_BITS, test & IS_TEXT, bool(test & MISSING_LEFT)
    if left == IS_LEAF:
        return None
    name, categories = vocabulary.column_names[column], []
    if is_text:
        texts = [text for each, text in vocabulary.ids if each == name and text is not None]
        bits = np.unpackbits(model.category_bits[index].view(np.uint8), bitorder="little")
        categories = [texts[category] for category in bits.nonzero()[0]]
    right = left + len(model.members)
    return Branch(name, None if is_text else threshold, categories, missing_left, left, right)


def newest_rows(window: Window, oldest_row: int, vocabulary: Vocabulary) -> RowBlock:
    """With no labels."""
    window = window.trimmed(max(oldest_row, int(window.marks[END_ROW]) - _NEWEST_ROWS))
    features, rows = vocabulary.features[: len(vocabulary.ids)], len(window.rows)
    per_column = MAX_CATEGORIES_PER_COLUMN + 1
    keys = features["column"].astype(np.int64) * per_column + features["category"]
    is_text = vocabulary.is_text[window.cell_column]
    category = np.where(is_text, window.cell_value, NOT_A_CATEGORY).astype(np.int32)
    order = keys.argsort()
    places = keys.searchsorted(
        window.cell_column.astype(np.int64) * per_column + category, sorter=order
    )
    return RowBlock(
        np.arange(rows),
        list(range(rows)),
        [],
        np.full(rows, NO_LABEL, np.int32),
        [name for name, _ in vocabulary.ids],
        [text for _, text in vocabulary.ids],
        np.append(window.rows["start"], len(window.cell_value)),
        order[places].astype(np.int32),
        window.cell_value,
    )
