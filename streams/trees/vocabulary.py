"""Ids for columns, categories and classes, given in the order in which rows are learned.

Only learned rows add to it, so any other row leaves no trace on the model. A name's numbers and
its texts are two columns to the trees, so no first value fixes a column's type for good.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streams.arrays import Booleans, Floats, Int32s, Int64s, Records, grown
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.limits import (
    MAX_CATEGORIES,
    MAX_CATEGORIES_PER_COLUMN,
    MAX_CLASSES,
    MAX_COLUMNS,
)
from streams.sources.labels import class_name, numbers_of
from streams.trees.notices import Notices
from streams.trees.settings import LearnerSettings

UNKNOWN = -1
NOT_A_CATEGORY = -1
FEATURE = np.dtype(
    [
        ("column", "i4"),  # counted among all columns
        ("typed_column", "i4"),  # twice its place among those of its type, plus one for texts
        ("category", "i4"),  # its place in its column, or NOT_A_CATEGORY
    ]
)

_NEVER = np.iinfo(np.int64).max
_SHARE_OF_MEMORY = 0.1
_BYTES_PER_FEATURE = 400  # besides its text, of which the check of spellings keeps a copy


@inlined
def holds_categories(typed_column: int) -> bool:
    return typed_column & 1 == 1


class Words(NamedTuple):
    labels: list[Label]
    features: list[tuple[str, str | None]]


class Translation(NamedTuple):
    """From a block's own codes to the model's ids."""

    row_class: Int32s  # NO_CLASS if the row is not learned. Regression has the one class 0.
    row_target: Floats  # the class, or the number to predict
    row_weight: Floats
    id_of_feature: Int32s  # or UNKNOWN
    features: Records  # by id
    name_of_column: Int32s  # the first column with the same name


class Vocabulary:
    def __init__(self, settings: LearnerSettings) -> None:
        self.labels: list[Label] = []
        self.class_names: list[str] = []
        self.ids: dict[tuple[str, str | None], int] = {}
        self.features: Records = np.zeros(0, FEATURE)
        self.column_names: list[str] = []
        self.is_text: Booleans = np.zeros(0, np.bool_)  # by column
        self.name_of_column: Int32s = np.zeros(0, np.int32)
        self.numeric_columns: dict[str, int] = {}  # these two give a name's first feature
        self.text_columns: dict[str, int] = {}
        self.notices = Notices()
        self._is_regression = settings.task == "regression"
        self._has_seen_words = False
        self._bytes_left = int(_SHARE_OF_MEMORY * settings.memory_bytes)
        self._classes: dict[str, int] = {}
        self._category_counts: Counter[str] = Counter()

    @property
    def typed_column_bound(self) -> int:
        return 2 * max(len(self.numeric_columns), len(self.text_columns))

    @property
    def words(self) -> Words:
        return Words(list(self.labels), list(self.ids))

    def restore(self, words: Words) -> None:
        for label in words.labels:
            self._add_class(class_name(label), label)
        for name, text in words.features:
            self._add_feature(name, text)
        self.notices.take()

    def translate(self, block: RowBlock) -> Translation:
        weights = np.ones(block.rows) if block.weights is None else block.weights
        row_label = block.row_label
        if block.weights is not None:
            row_label = np.where(weights > 0, row_label, np.int32(-1))
        if self._is_regression:
            row_target = self._numbers_of(block.labels)[row_label]
            row_class = np.where(np.isnan(row_target), np.int32(NO_CLASS), np.int32(0))
        else:
            row_class = self._classes_of(block.labels, row_label)[row_label]
            row_target = row_class.astype(np.float64)

        features = list(zip(block.names, block.texts, strict=True))
        ids = [self.ids.get(feature, UNKNOWN) for feature in features]
        if UNKNOWN in ids:
            first_rows = np.full(len(features), _NEVER)
            _find_first_learned_rows(row_class, block.row_starts, block.cell_feature, first_rows)
            new = np.flatnonzero((np.array(ids) == UNKNOWN) & (first_rows != _NEVER)).tolist()
            # By name within a row, so that the order of a record's fields changes nothing.
            for index in sorted(new, key=lambda index: (first_rows[index], block.names[index])):
                ids[index] = self._add_feature(*features[index])
        id_of_feature = np.array(ids, np.int32)
        return Translation(
            row_class, row_target, weights, id_of_feature, self.features, self.name_of_column
        )

    def _numbers_of(self, labels: list[Label]) -> Floats:
        numbers = numbers_of(labels)
        if len(words := np.flatnonzero(np.isnan(numbers[:-1]))) and not self._has_seen_words:
            self._has_seen_words = True
            self.notices.add(
                "numbers",
                f"Labels such as {labels[words[0]]!r} aren't numbers, and aren't learned.",
            )
        return numbers

    def _classes_of(self, labels: list[Label], row_label: Int32s) -> Int32s:
        """Ends in NO_CLASS, which is where NO_LABEL points."""
        names = [class_name(label) for label in labels]
        if not all(name in self._classes for name in names):
            for code in dict.fromkeys(row_label[row_label >= 0].tolist()):
                if names[code] not in self._classes:
                    self._add_class(names[code], labels[code])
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
        columns = self.numeric_columns if text is None else self.text_columns
        if not self._has_room(name, text, is_new_column=name not in columns):
            return UNKNOWN
        feature = self.ids[name, text] = len(self.ids)
        self.features = grown(self.features, feature + 1)
        if name in columns:
            self.features[feature] = self.features[columns[name]]
        else:
            typed_column = 2 * len(columns) + (text is not None)
            column = self._add_column(name, text is not None)
            self.features[feature] = (column, typed_column, NOT_A_CATEGORY)
            columns[name] = feature
        if text is not None:
            self.notices.check_category(name, text)
            self.features["category"][feature] = self._category_counts[name]
            self._category_counts[name] += 1
        return feature

    def _add_column(self, name: str, is_text: bool) -> int:
        self.notices.check_column(name)
        column = len(self.column_names)
        self.column_names.append(name)
        self.is_text = grown(self.is_text, column + 1)
        self.is_text[column] = is_text
        namesake = self.numeric_columns.get(name, self.text_columns.get(name))
        self.name_of_column = grown(self.name_of_column, column + 1)
        self.name_of_column[column] = (
            column if namesake is None else self.features["column"][namesake]
        )
        return column

    def _has_room(self, name: str, text: str | None, is_new_column: bool) -> bool:
        needed_bytes = _BYTES_PER_FEATURE + 2 * len(f"{name}{text}".encode())
        if is_new_column and len(self.column_names) == MAX_COLUMNS:
            self.notices.add("columns", f"Past {MAX_COLUMNS:,} columns, new ones are ignored.")
        elif text is not None and self._category_counts[name] == MAX_CATEGORIES_PER_COLUMN:
            self.notices.add(
                "categories",
                f'Column "{name}" has over {MAX_CATEGORIES_PER_COLUMN:,} different texts, '
                "and new ones count as missing. Is it an id?",
            )
        elif text is not None and len(self.ids) - len(self.numeric_columns) == MAX_CATEGORIES:
            self.notices.add(
                "categories", f"Past {MAX_CATEGORIES:,} texts, new ones count as missing."
            )
        elif needed_bytes > self._bytes_left:
            self.notices.add(
                "columns",
                "Names of columns and categories have filled their share of memory_mb, "
                "and new ones count as missing.",
            )
        else:
            self._bytes_left -= needed_bytes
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
