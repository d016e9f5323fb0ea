"""Only reading a model: its predictions, and its trees and rows in the users' terms."""

import numpy as np

from streams.base.arrays import Int32s
from streams.base.limits import MAX_CATEGORIES_PER_COLUMN
from streams.events.predictions import Votes
from streams.events.rows import NO_LABEL, RowBlock
from streams.events.translation import NOT_A_CATEGORY
from streams.kernels.compiled import checked_once
from streams.trees.learner import Branch
from streams.trees.stacked.boosting.head import Head, Tile
from streams.trees.stacked.heads import Sums
from streams.trees.stacked.inputs import Preparer, Scales
from streams.trees.stacked.loop import UNSCHEDULED, run_rows
from streams.trees.stacked.model import (
    CURRENT,
    FLAG_BITS,
    IS_LEAF,
    IS_TEXT,
    MISSING_LEFT,
    Model,
    Rules,
)
from streams.trees.stacked.paths import Paths
from streams.trees.stacked.window import END_ROW, Window
from streams.trees.vocabulary.identifiers import spelled
from streams.trees.vocabulary.vocabulary import Vocabulary

_EFFECTS_PER_ROW = 100
_NEWEST_ROWS = 2_000


class StackedEnsemble:
    def __init__(
        self, model: Model, boosted: Head, scales: Scales, rules: Rules, vocabulary: Vocabulary
    ) -> None:
        # A row with no label writes only to the current slot and to `fill`, so those are copies.
        current = slice(CURRENT, CURRENT + 1)
        self._model = model._replace(
            sent=model.sent[current].copy(), sent_scores=model.sent_scores[current].copy()
        )
        fill = scales.fill.copy()
        # Within a block, the scales are ahead of the model, which must not meet their new features.
        fill["features"], fill["columns"] = model.clock["features"], model.clock["columns"]
        self._preparer = Preparer(scales._replace(fill=fill), rules.is_regression)
        self._rules, self._vocabulary = rules, vocabulary
        members, columns = len(model.members), len(vocabulary.column_names)
        self._window = Window.empty(members)
        self._boosted, self._tile = boosted, Tile.sized(boosted.forest.outputs)
        self._paths = Paths.sized(members, rules.max_depth, columns)
        self._sums = Sums.sized(model.groups, columns)
        self._run_rows = checked_once(run_rows)

    def predict(self, block: RowBlock, id_of_feature: Int32s, votes: Votes) -> None:
        vocabulary = self._vocabulary
        translation = vocabulary.for_predicting(block.rows, id_of_feature)
        for part in self._preparer.parts_in_turn(block, translation, len(vocabulary.column_names)):
            self._run_rows(
                self._model,
                self._rules,
                self._window,
                self._boosted,
                self._tile,
                self._paths,
                self._sums,
                part.inputs,
                translation,
                UNSCHEDULED,
                (part.first_row, 0, part.end_row - part.first_row),
                votes.take(slice(part.first_row, part.end_row)),
            )

    def parts_for_row(self, slots: int, cells: int) -> tuple[Model, Rules, Scales, Window, Head]:
        """For a caller that runs the row loop itself. With no label, a row needs no room."""
        return self._model, self._rules, self._preparer.scales, self._window, self._boosted

    def effect_sizes(self, block: RowBlock, id_of_feature: Int32s) -> dict[str, float]:
        """By column name, the sum over the rows of how far it moved their predictions."""
        names = self._vocabulary.column_names
        classes, effects = max(1, len(self._vocabulary.labels)), min(len(names), _EFFECTS_PER_ROW)
        self.predict(block, id_of_feature, votes := Votes.blank(block.rows, classes, effects))
        is_used = votes.effect_columns >= 0
        columns, places = np.unique(votes.effect_columns[is_used], return_inverse=True)
        sizes = np.bincount(places, np.abs(votes.effects[is_used]))
        return dict(zip(map(names.__getitem__, columns.tolist()), sizes.tolist(), strict=True))


def branch_at(model: Model, vocabulary: Vocabulary, index: int) -> Branch | None:
    threshold, left, test = model.nodes[index].item()
    column, is_text, missing_left = test >> FLAG_BITS, test & IS_TEXT, bool(test & MISSING_LEFT)
    if left == IS_LEAF:
        return None
    name, categories = vocabulary.column_names[column], []
    if is_text:
        texts = [text for each, text in vocabulary.keys if each == name and text is not None]
        bits = np.unpackbits(model.category_bits[index].view(np.uint8), bitorder="little")
        categories = [spelled(texts[category]) for category in bits.nonzero()[0]]
    right = left + len(model.members)
    return Branch(name, None if is_text else threshold, categories, missing_left, left, right)


def newest_rows(window: Window, oldest_row: int, vocabulary: Vocabulary) -> RowBlock:
    """With no labels, and with the model's own ids for features."""
    window = window.trimmed(max(oldest_row, int(window.marks[END_ROW]) - _NEWEST_ROWS))
    features, rows = vocabulary.features[: len(vocabulary.ids)], len(window.rows)
    counts, starts = window.rows["cells"].astype(np.int64), window.rows["start"].astype(np.int64)
    columns = np.arange(len(window.cell_value)) - starts.repeat(counts)
    columns[window.rows["is_listed"].repeat(counts) == 1] = window.cell_column
    present = np.flatnonzero(~np.isnan(window.cell_value))
    columns, values = columns[present], window.cell_value[present]
    per_column = MAX_CATEGORIES_PER_COLUMN + 1
    keys = features["column"].astype(np.int64) * per_column + features["category"]
    category = np.where(vocabulary.is_text[columns], values, NOT_A_CATEGORY).astype(np.int32)
    order = keys.argsort()
    places = keys.searchsorted(columns * per_column + category, sorter=order)
    return RowBlock(
        np.arange(rows),
        list(range(rows)),
        [],
        np.full(rows, NO_LABEL, np.int32),
        [],
        [],
        np.append(present.searchsorted(starts), len(present)),
        order[places].astype(np.int32),
        values,
    )
