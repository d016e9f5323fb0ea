"""Ids for columns, categories and classes, given in the order in which rows are learned.

Only learned rows add to it, so any other row leaves no trace on the model. A name's numbers and
its texts are two columns to the trees, so no first value fixes a column's type for good.
"""

from array import array
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streams.arrays import Booleans, Floats, Int32s, Int64s, Records, grown
from streams.compiled import inlined, kernel
from streams.events.predictions import NO_CLASS
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.limits import MAX_CLASSES, MAX_COLUMNS
from streams.sources.labels import class_name, numbers_of
from streams.trees.notices import Notices
from streams.trees.repeats import TEXTS_OF_AN_ID, Repeats
from streams.trees.room import Room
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
        self.numeric_columns: dict[str, int] = {}  # these two give a name's column
        self.text_columns: dict[str, int] = {}
        self.notices = Notices()
        self._is_regression = settings.task == "regression"
        self._has_seen_words = False
        self._classes: dict[str, int] = {}
        self._room = Room(settings)
        self._repeats = Repeats()
        self._typed_columns = array("i")
        self._new_features: list[tuple[int, int, int]] = []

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
        self._extend_arrays()
        for name, categories in self._room.categories.items():
            self._repeats.resume(self.text_columns[name], categories)
            if not self._room.takes_texts_for(name):
                self.notices.columns_warned_of.add(name)
        self.notices.forget_unsent()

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

        features = zip(block.names, block.texts, strict=True)
        ids = list(map(self.ids.get, features, repeat(UNKNOWN)))
        id_of_feature, refusals = np.array(ids, np.int32), {}
        if UNKNOWN in ids:
            refusals = self._add_features_of(block, row_class, id_of_feature)
        for column in self._repeats.count(block, row_class, id_of_feature, self.features):
            self.notices.note_id(self.column_names[column], TEXTS_OF_AN_ID)
        self.notices.release_lookalikes(self._has_repeats)
        # Last, so that what is said of an id does not depend on the size of the block.
        for name, message in refusals.items():
            self.notices.add_for_column(name, message)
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

    def _add_features_of(
        self, block: RowBlock, row_class: Int32s, id_of_feature: Int32s
    ) -> dict[str, str]:
        """Those of learned rows that there is room for. Returns why columns were refused texts."""
        names, texts, room = block.names, block.texts, self._room
        first_rows = np.full(len(names), _NEVER)
        _find_first_learned_rows(row_class, block.row_starts, block.cell_feature, first_rows)
        new = np.flatnonzero((id_of_feature == UNKNOWN) & (first_rows != _NEVER)).tolist()
        if room.is_closed_to_columns:
            new = [at for at in new if texts[at] is not None and names[at] in self.text_columns]
        if room.closed_columns:
            new = [at for at in new if texts[at] is None or names[at] not in room.closed_columns]
        # By name within a row, so that the order of a record's fields changes nothing.
        new.sort(key=names.__getitem__)
        new = np.array(new, np.int64)[first_rows[new].argsort(kind="stable")].tolist()
        refusals: dict[str, str] = {}
        ids = []
        for at in new:
            name, text = names[at], texts[at]
            is_new = name not in (self.numeric_columns if text is None else self.text_columns)
            refusal = room.refusal(name, text, is_new)
            ids.append(UNKNOWN if refusal else self._add_feature(name, text))
            if refusal and is_new:
                self.notices.add("columns", refusal)
            elif refusal:
                refusals.setdefault(name, refusal)
        id_of_feature[new] = ids
        self._extend_arrays()
        return refusals

    def _add_feature(self, name: str, text: str | None) -> int:
        """The arrays follow later, for many features at once."""
        columns = self.numeric_columns if text is None else self.text_columns
        if is_new_column := name not in columns:
            self.notices.check_column(name)
            self._typed_columns.append(2 * len(columns) + (text is not None))
            columns[name] = len(self.column_names)
            self.column_names.append(name)
        column = columns[name]
        category = NOT_A_CATEGORY if text is None else self._room.categories[name]
        self._room.take(name, text, is_new_column)
        if text is not None:
            self.notices.check_category(name, text)
        self._new_features.append((column, self._typed_columns[column], category))
        return self.ids.setdefault((self.column_names[column], text), len(self.ids))

    def _extend_arrays(self) -> None:
        added, self._new_features = np.array(self._new_features, FEATURE), []
        if not len(added):
            return
        self.features = grown(self.features, len(self.ids))
        self.features[len(self.ids) - len(added) : len(self.ids)] = added
        firsts = added[added["category"] <= 0]
        columns, is_text = firsts["column"], firsts["category"] == 0
        self.is_text = grown(self.is_text, len(self.column_names))
        self.is_text[columns] = is_text
        self.name_of_column = grown(self.name_of_column, len(self.column_names))
        self.name_of_column[columns] = [
            min(
                self.numeric_columns.get(name, MAX_COLUMNS),
                self.text_columns.get(name, MAX_COLUMNS),
            )
            for name in map(self.column_names.__getitem__, columns.tolist())
        ]
        self._repeats.watch(columns[is_text])

    def _has_repeats(self, name: str) -> bool:
        return self._repeats.are_common(self.text_columns[name])


@kernel
def _find_first_learned_rows(
    row_class: Int32s, row_starts: Int64s, cell_feature: Int32s, first_rows: Int64s
) -> None:
    for row in range(len(row_class) - 1, -1, -1):
        if row_class[row] != NO_CLASS:
            for cell in range(row_starts[row], row_starts[row + 1]):
                first_rows[cell_feature[cell]] = row
