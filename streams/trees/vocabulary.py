"""Ids for columns, categories and classes, given in the order in which rows are learned.

Only labelled rows add to it, so an unlabelled row leaves no trace on the model. A name's numbers
and its texts are two columns to the trees, so no first value fixes a column's type for good.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streams.arrays import Int32s, Int64s, grown
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.limits import MAX_CATEGORIES, MAX_CATEGORIES_PER_COLUMN, MAX_CLASSES, MAX_COLUMNS
from streams.sources.labels import class_name
from streams.trees.notices import Notices

UNKNOWN = -1
_NEVER = np.iinfo(np.int64).max


@inlined
def holds_categories(column: int) -> bool:
    return column & 1 == 1


class Translation(NamedTuple):
    """From a block's own codes to the model's ids."""

    class_of_label: Int32s  # ends in NO_CLASS, which is where NO_LABEL points
    id_of_feature: Int32s  # or UNKNOWN. A category's id is its feature id.
    column_of_id: Int32s


class Vocabulary:
    def __init__(self) -> None:
        self.labels: list[Label] = []
        self.class_names: list[str] = []
        self.features: dict[tuple[str, str | None], int] = {}
        self.numeric_columns: dict[str, int] = {}
        self.text_columns: dict[str, int] = {}
        self.notices = Notices()
        self._classes: dict[str, int] = {}
        self._column_of_id: Int32s = np.zeros(0, np.int32)
        self._category_counts: Counter[str] = Counter()

    @property
    def column_id_bound(self) -> int:
        return 2 * max(len(self.numeric_columns), len(self.text_columns))

    def translate(self, block: RowBlock) -> Translation:
        class_of_label = self._classes_of(block)
        features = list(zip(block.names, block.texts, strict=True))
        ids = [self.features.get(feature, UNKNOWN) for feature in features]
        if UNKNOWN in ids:
            first_rows = np.full(len(features), _NEVER)
            row_class = class_of_label[block.row_label]
            _find_first_learned_rows(row_class, block.row_starts, block.cell_feature, first_rows)
            new = np.flatnonzero((np.array(ids) == UNKNOWN) & (first_rows != _NEVER)).tolist()
            # By name within a row, so that the order of a record's fields changes nothing.
            for index in sorted(new, key=lambda index: (first_rows[index], block.names[index])):
                ids[index] = self._add_feature(*features[index])
        return Translation(class_of_label, np.array(ids, np.int32), self._column_of_id)

    def _classes_of(self, block: RowBlock) -> Int32s:
        names = [class_name(label) for label in block.labels]
        if not all(name in self._classes for name in names):
            for code in dict.fromkeys(block.row_label[block.row_label >= 0].tolist()):
                if names[code] not in self._classes:
                    self._add_class(names[code], block.labels[code])
        classes = [self._classes.get(name, NO_CLASS) for name in names]
        return np.array([*classes, NO_CLASS], np.int32)

    def _add_class(self, name: str, label: Label) -> None:
        if len(self.labels) == MAX_CLASSES:
            self.notices.add(
                "classes", f"Past {MAX_CLASSES:,} classes, rows of new ones aren't learned."
            )
            return
        self.notices.check_label(name)
        self._classes[name] = len(self.labels)
        self.labels.append(label)
        self.class_names.append(name)

    def _add_feature(self, name: str, text: str | None) -> int:
        is_text = text is not None
        columns = self.text_columns if is_text else self.numeric_columns
        if (
            name not in columns
            and len(self.numeric_columns) + len(self.text_columns) == MAX_COLUMNS
        ):
            self.notices.add("columns", f"Past {MAX_COLUMNS:,} columns, new ones are ignored.")
            return UNKNOWN
        if is_text and not self._count_category(name):
            return UNKNOWN
        if name not in columns:
            self.notices.check_column(name)
        if text is not None:
            self.notices.check_category(name, text)
        feature = self.features[name, text] = len(self.features)
        self._column_of_id = grown(self._column_of_id, feature + 1)
        self._column_of_id[feature] = columns.setdefault(name, 2 * len(columns) + is_text)
        return feature

    def _count_category(self, name: str) -> bool:
        if self._category_counts[name] == MAX_CATEGORIES_PER_COLUMN:
            self.notices.add(
                "categories",
                f'Column "{name}" has over {MAX_CATEGORIES_PER_COLUMN:,} different texts, '
                "and new ones count as missing. Is it an id?",
            )
        elif len(self.features) - len(self.numeric_columns) == MAX_CATEGORIES:
            self.notices.add(
                "categories", f"Past {MAX_CATEGORIES:,} texts, new ones count as missing."
            )
        else:
            self._category_counts[name] += 1
            return True
        return False


@kernel
def _find_first_learned_rows(
    row_class: Int32s, row_starts: Int64s, cell_feature: Int32s, first_rows: Int64s
) -> None:
    for row in range(len(row_class) - 1, -1, -1):
        if row_class[row] != NO_CLASS:
            for cell in range(row_starts[row], row_starts[row + 1]):
                first_rows[cell_feature[cell]] = row
