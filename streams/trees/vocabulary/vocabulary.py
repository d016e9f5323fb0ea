"""Ids for columns, categories and classes, given in the order in which rows are learned.

Only learned rows add to it, so any other row leaves no trace on the model. A name's numbers and
its texts are two columns to the trees, so no first value fixes a column's type for good.

Within a piece of a block, ids are only added. Between two pieces some may leave, at a row that
depends on the rows alone.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import compress, count, filterfalse, repeat
from typing import NamedTuple

import numpy as np

from streams.base.array_checks import array_of, require, require_distinct, require_within
from streams.base.arrays import Booleans, Floats, Int32s, Int64s, Records, grown
from streams.base.errors import Warnings
from streams.base.limits import MAX_CATEGORIES_PER_COLUMN
from streams.base.state import Arrays
from streams.events.editing import Cell
from streams.events.predictions import NO_CLASS, Effects, PredictionBlock, Votes
from streams.events.public import Id, Label
from streams.events.rows import NO_LABEL, RowBlock
from streams.events.same_features import ForSameFeatures
from streams.events.translation import (
    FEATURE,
    NOT_A_CATEGORY,
    TURNED_AWAY,
    UNKNOWN,
    ClassEviction,
    FeatureEviction,
    Piece,
    Translation,
    new_ids,
)
from streams.kernels.compiled import kernel
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.capacity import Capacity, bytes_of
from streams.trees.vocabulary.classes import Classes
from streams.trees.vocabulary.identifiers import (
    Key,
    as_stored,
    fingerprints,
    name_of_count,
    text_column_of,
)
from streams.trees.vocabulary.repeats import TEXTS_OF_AN_ID, Repeats
from streams.trees.vocabulary.usage import Refused, Usage
from streams.values.labels import class_name, numbers_of
from streams.values.spellings import SpellingChecks, about_column

_NEVER = np.iinfo(np.int64).max
_NONE_REFUSED = Refused(np.zeros(0, np.int64), np.zeros(0, np.int32))


class SavedVocabulary(NamedTuple):
    labels: list[Label]
    features: list[Key]


Step = Piece | ClassEviction | FeatureEviction


class Vocabulary:
    def __init__(self, settings: LearnerSettings) -> None:
        self.warnings = Warnings()
        self._spellings = SpellingChecks(self.warnings)
        self.classes = Classes(self.warnings)
        self.keys: list[Key] = []  # by id
        self.ids: dict[Key, int] = {}
        self.features: Records = np.zeros(0, FEATURE)
        self.column_names: list[str] = []
        self.is_text: Booleans = np.zeros(0, np.bool_)  # by column
        self.name_of_column: Int32s = np.zeros(0, np.int32)
        self.numeric_columns: dict[str, int] = {}  # these two give a name's column
        self.text_columns: dict[str, int] = {}
        self.typed_column_bound = 0
        self._settings = settings
        self._is_regression = settings.task == "regression"
        self._has_seen_words = self._has_hashes = False
        self._capacity = Capacity(settings)
        self._repeats = Repeats()
        self._usage = Usage(settings.memory_bytes)
        self._new_features: list[tuple[int, int, int]] = []
        self._known_ids = ForSameFeatures[Int32s]()  # only while none of them is UNKNOWN
        self._reserve_typed_columns([])

    @property
    def labels(self) -> list[Label]:
        return self.classes.labels

    @property
    def class_names(self) -> list[str]:
        return self.classes.names

    @property
    def labels_until_review(self) -> float:
        """Before that, rows with known features and classes make nothing leave."""
        of_classes = np.inf if self._is_regression else self.classes.labels_until_review
        return min(of_classes, self._usage.labels_until_review)

    def saved(self, of_ids: Collection[str] = ()) -> SavedVocabulary:
        """As they are stored, with hashes for the texts that may identify someone.

        `of_ids` names columns that are known to.
        """
        features, usage = self.features[: len(self.keys)], self._usage
        rows, most_values = usage.uses["rows"][: len(features)], usage.demand["most_values"][1:]
        keys = as_stored(self.keys, features, rows, most_values, of_ids)
        return SavedVocabulary(list(self.labels), keys)

    def arrays(self) -> Arrays:
        own = {
            "vocabulary.columns": self.features["column"][: len(self.keys)].copy(),
            "vocabulary.typed_columns": np.array(self._typed_columns, np.int32),
        }
        return own | self.classes.arrays() | self._usage.arrays()

    def load(self, saved: SavedVocabulary, arrays: Arrays) -> None:
        """Raises a ValueError if the two do not belong together."""
        self.classes.load(saved.labels, arrays)
        keys, name = [(name, text) for name, text in saved.features], "vocabulary.columns"
        owners = array_of(arrays, name, np.int32, len(keys))
        typed = array_of(arrays, "vocabulary.typed_columns", np.int32, None)
        pairs = zip(owners.tolist(), keys, strict=True)
        columns = sorted({(owner, name, text is not None) for owner, (name, text) in pairs})
        kinds = [(owner, is_text) for owner, _, is_text in columns]
        require(kinds == list(enumerate((typed & 1).tolist())), name)
        require(len({each[1:] for each in columns}) == len(columns), name)
        require(len(set(keys)) == len(keys), name)
        require(np.bincount(owners) <= MAX_CATEGORIES_PER_COLUMN, name)
        require_within(typed, 0, 2 * self._capacity.most_columns - 1, name)
        require_distinct(typed, name)
        self._usage.load(arrays, len(keys), len(columns))
        self._index(keys, owners, [name for _, name, _ in columns], typed)
        for name in self.column_names:
            self._spellings.check_column(name)
        for name, text in keys:
            self._has_hashes |= isinstance(text, int)
            if isinstance(text, str):
                self._spellings.check_category(name, text)
        for name, column in self.text_columns.items():
            was_full = (
                self._usage.demand["most_values"][1 + column] > self._capacity.categories[name]
            )
            if was_full or not self._capacity.takes_texts_for(name):
                self.warnings.silence(about_column(name))
        self.warnings.take()  # The run that saved it has reported them.
        self._spellings.drop_lookalikes()

    def take(self, block: RowBlock) -> Iterator[Step]:
        """The learner must be done with each step before the next is asked for."""
        row_label = block.row_label
        if block.weights is not None:
            row_label = np.where(block.weights > 0, row_label, np.int32(NO_LABEL))
        if self._is_regression:
            targets = self._numbers_of(block.labels)[row_label]
            classes = np.where(np.isnan(targets), np.int32(NO_CLASS), np.int32(0))
            yield from self._pieces(block, classes, targets, 0, block.rows)
            return
        classes = np.full(block.rows, NO_CLASS, np.int32)
        for step in self.classes.number(block.labels, row_label, classes):
            if isinstance(step, ClassEviction):
                yield step
                continue
            unlearned = np.where(row_label == NO_LABEL, np.nan, TURNED_AWAY)
            targets = np.where(classes == NO_CLASS, unlearned, classes)
            yield from self._pieces(block, classes, targets, *step)

    def ids_of(self, block: RowBlock) -> Int32s:
        """Of its features, or UNKNOWN. It leaves no trace."""
        ids = self._plain_ids_of(block)
        if self._has_hashes:
            self._find_by_hash(block, ids, np.flatnonzero(ids == UNKNOWN))
        return ids

    def for_predicting(self, rows: int, id_of_feature: Int32s) -> Translation:
        unlearned = np.full(rows, NO_CLASS, np.int32), np.full(rows, np.nan), np.ones(rows)
        return Translation(*unlearned, id_of_feature, self.features, self.name_of_column)

    def for_scoring(self, piece: Piece) -> Piece:
        """As if its labels were learned, though it takes no new class from them."""
        block = piece.block
        if self._is_regression:
            targets = numbers_of(block.labels)[block.row_label]
            classes = np.where(np.isnan(targets), np.int32(NO_CLASS), np.int32(0))
        else:
            ids = self.classes.ids_of(list(map(class_name, block.labels)))
            classes = np.append(ids, np.int32(NO_CLASS))[block.row_label]
            unlearned = np.where(block.row_label == NO_LABEL, np.nan, TURNED_AWAY)
            targets = np.where(classes == NO_CLASS, unlearned, classes)
        translation = piece.translation._replace(row_class=classes, row_target=targets)
        return piece._replace(translation=translation)

    def forget(self, categories: list[Cell]) -> list[int]:
        """Those that found no room. Returns the ids of the others, for `evict`."""
        keys: list[Key] = [(name, text) for name, text, _ in categories]
        self._usage.forget(hashes := fingerprints(keys))
        keys += [(name, hash_) for (name, _), hash_ in zip(keys, hashes.tolist(), strict=True)]
        return [self.ids[key] for key in keys if key in self.ids]

    def last_rows_of(self, ids: list[int]) -> Int64s:
        """Their numbers among the learned rows. A category's first row shows no trace of it."""
        return np.asarray(self._usage.uses["last_row"][ids] - 1)

    def predictions(
        self, votes: Votes, first_seq: int, ids: list[Id], given_labels: list[Label], given: Int32s
    ) -> PredictionBlock:
        """The votes with the names of their classes and columns."""
        effects = None
        if votes.effects.shape[1]:
            effects = Effects(self.column_names, votes.effect_columns, votes.effects)
        return PredictionBlock(
            first_seq,
            ids,
            self.labels,
            None if self._is_regression else self.class_names,
            votes.predicted,
            votes.classes_seen,
            votes.probabilities,
            effects,
            given_labels,
            given,
            bounds=votes.bounds if votes.coverage else None,
        )

    def _pieces(
        self, whole: RowBlock, classes: Int32s, targets: Floats, start: int, stop: int
    ) -> Iterator[Piece | FeatureEviction]:
        while start < stop:
            block, row_class = whole.cut(start, stop), classes[start:stop]
            ids, refused, refusals = self._learn_features(block, row_class)
            given = block.weights
            weights = np.ones(stop - start) if given is None else np.ascontiguousarray(given, "f8")
            translation = Translation(
                row_class, targets[start:stop], weights, ids, self.features, self.name_of_column
            )
            rows, stays = self._usage.count(block, translation, refused)
            for column in self._repeats.count(block, row_class[:rows], ids, self.features):
                name = self.column_names[column]
                self.warnings.add(
                    f'Column "{name}" has had {TEXTS_OF_AN_ID:,} texts with hardly a repeat. '
                    'If it is an id, leave it out with the "ignore" setting.',
                    about_column(name),
                )
            self._spellings.release_lookalikes(self._has_repeats)
            # Last, so that what is said of an id does not depend on the size of the block.
            for name, message in refusals.items():
                self.warnings.add(message, about_column(name))
            if stays is None:
                yield Piece(block, translation, start)
                return
            if rows:
                block = block.cut(0, rows)
                yield Piece(block, translation._replace(id_of_feature=self.ids_of(block)), start)
            yield self.evict(stays)
            start += rows

    def _numbers_of(self, labels: list[Label]) -> Floats:
        numbers = numbers_of(labels)
        if len(words := np.flatnonzero(np.isnan(numbers[:-1]))) and not self._has_seen_words:
            self._has_seen_words = True
            self.warnings.add(
                f"Labels such as {labels[words[0]]!r} aren't numbers, and aren't learned."
            )
        return numbers

    def _plain_ids_of(self, block: RowBlock) -> Int32s:
        keys = zip(block.names, block.texts, strict=True)
        return np.array(list(map(self.ids.get, keys, repeat(UNKNOWN))), np.int32)

    def _find_by_hash(self, block: RowBlock, ids: Int32s, places: Int64s) -> Int64s:
        """Fill in those of `ids` that were loaded as hashes. Returns the hashes of all."""
        names = list(map(block.names.__getitem__, chosen := places.tolist()))
        hashes = fingerprints(zip(names, map(block.texts.__getitem__, chosen), strict=True))
        if self._has_hashes:
            keys = zip(names, hashes.tolist(), strict=True)
            ids[places] = list(map(self.ids.get, keys, repeat(UNKNOWN)))
        return hashes

    def _learn_features(
        self, block: RowBlock, row_class: Int32s
    ) -> tuple[Int32s, Refused, dict[str, str]]:
        """Add those of learned rows that there is room for. Also says why columns were refused."""
        ids = self._known_ids.get(block, self._plain_ids_of)
        if not len(unknown := (ids == UNKNOWN).nonzero()[0]):
            return ids, _NONE_REFUSED, {}
        self._known_ids.forget()
        names, texts = block.names, block.texts
        first_rows = np.full(len(ids), _NEVER)
        _find_first_learned_rows(row_class, block.row_starts, block.cell_feature, first_rows)
        keys = np.zeros(len(ids), np.int64)
        keys[unknown] = self._find_by_hash(block, ids, unknown)
        new = unknown[first_rows[unknown] != _NEVER]
        for at in new[ids[new] != UNKNOWN].tolist():
            # With its text back, `explain` can name it once its column has proved ordinary.
            self.keys[ids[at]] = key = (names[at], texts[at])
            self.ids[key] = self.ids.pop((names[at], int(keys[at])))
        new = new[ids[new] == UNKNOWN]
        refusals = self._add_features(block, new.tolist(), first_rows, ids)
        if not len(new := new[ids[new] == UNKNOWN]):
            return ids, _NONE_REFUSED, refusals
        columns, column_of = np.full(len(ids), UNKNOWN, np.int32), self.text_columns.get
        columns[new] = [
            UNKNOWN if texts[at] is None else column_of(names[at], UNKNOWN) for at in new.tolist()
        ]
        return ids, Refused(keys, columns), refusals

    def _add_features(
        self, block: RowBlock, new: list[int], first_rows: Int64s, id_of_feature: Int32s
    ) -> dict[str, str]:
        names, texts, capacity = block.names, block.texts, self._capacity
        if capacity.is_closed_to_columns:
            new = [at for at in new if texts[at] is not None and names[at] in self.text_columns]
        if capacity.closed_columns:
            new = [
                at for at in new if texts[at] is None or names[at] not in capacity.closed_columns
            ]
        # By name within a row, so that the order of a record's fields changes nothing.
        new.sort(key=lambda at: (names[at], texts[at] is not None))
        new = np.array(new, np.int64)[first_rows[new].argsort(kind="stable")].tolist()
        refusals: dict[str, str] = {}
        ids, sizes = [], []
        for at in new:
            name, text = names[at], texts[at]
            is_new = name not in (self.numeric_columns if text is None else self.text_columns)
            refusal = capacity.refusal(name, text, is_new, size := bytes_of(name, text))
            ids.append(UNKNOWN if refusal else self._add_feature(name, text, size))
            if not refusal:
                sizes.append(size)
            elif is_new:
                self.warnings.add(refusal, "columns")
            else:
                refusals.setdefault(name, refusal)
        id_of_feature[new] = ids
        if sizes:
            added, self._new_features = np.array(self._new_features, FEATURE), []
            self._extend_arrays(added)
            self._usage.extend(len(self.keys), len(self.column_names), sizes)
        return refusals

    def _add_feature(self, name: str, text: str | None, size: int) -> int:
        """The arrays follow later, for many features at once."""
        columns = self.numeric_columns if text is None else self.text_columns
        if is_new_column := name not in columns:
            self._spellings.check_column(name)
            self._typed_columns.append(next(self._free_typed_columns[text is not None]))
            columns[name] = len(self.column_names)
            self.column_names.append(name)
        column = columns[name]
        category = NOT_A_CATEGORY if text is None else self._capacity.categories[name]
        self._capacity.take(name, text, is_new_column, size)
        if text is not None:
            self._spellings.check_category(name, text)
        self._new_features.append((column, self._typed_columns[column], category))
        self.keys.append(key := (self.column_names[column], text))
        return self.ids.setdefault(key, len(self.ids))

    def _extend_arrays(self, added: Records) -> None:
        self.features = grown(self.features, len(self.ids))
        self.features[len(self.ids) - len(added) : len(self.ids)] = added
        firsts = added[added["category"] <= 0]
        columns, is_text = firsts["column"], firsts["category"] == 0
        bound = (int(firsts["typed_column"].max(initial=-1)) | 1) + 1
        self.typed_column_bound = max(self.typed_column_bound, bound)
        self.is_text = grown(self.is_text, len(self.column_names))
        self.is_text[columns] = is_text
        self.name_of_column = grown(self.name_of_column, len(self.column_names))
        self.name_of_column[columns] = list(map(self._naming_column, columns.tolist()))
        self._repeats.watch(columns[is_text])

    def _naming_column(self, column: int) -> int:
        """The first of its name. A word's hash would explain nothing, so it goes by its text."""
        name = number = self.column_names[column]
        if text := text_column_of(name):
            name, number = text, name_of_count(text)
        firsts = self.numeric_columns.get(number), self.text_columns.get(name)
        return min((each for each in firsts if each is not None), default=column)

    def evict(self, stays: Booleans) -> FeatureEviction:
        """Features beyond `stays` are of rows still to come, which will bring them again."""
        features = self.features[: len(stays)]
        columns = features["column"]
        column_stays = np.bincount(columns[stays], minlength=columns.max() + 1) > 0
        self._usage.evict(stays, column_stays, features)
        self._spellings.forget()
        self._index(
            list(compress(self.keys, stays.tolist())),
            new_ids(column_stays)[columns[stays]],
            list(compress(self.column_names, column_stays.tolist())),
            np.array(self._typed_columns, np.int32)[: len(column_stays)][column_stays],
        )
        return FeatureEviction(stays, column_stays, features)

    def _index(self, keys: list[Key], columns: Int32s, names: list[str], typed: Int32s) -> None:
        """Start again from these features, each with its column, and those columns."""
        self.keys, self.column_names = keys, names
        self.ids = dict(zip(keys, count()))
        self._known_ids.forget()
        self._reserve_typed_columns(typed.tolist())
        is_text = (typed & 1).astype(np.bool_)
        self.numeric_columns, self.text_columns = (
            {names[column]: column for column in np.flatnonzero(is_text == kind).tolist()}
            for kind in (False, True)
        )
        features, sizes = np.zeros(len(keys), FEATURE), np.bincount(columns, minlength=len(names))
        features["column"], features["typed_column"] = columns, typed[columns]
        places = np.arange(len(keys)) - (sizes.cumsum() - sizes).repeat(sizes)
        features["category"][columns.argsort(kind="stable")] = places
        features["category"][~is_text[columns]] = NOT_A_CATEGORY
        self.features, self.is_text, self.name_of_column = features, is_text, np.zeros(0, np.int32)
        self._repeats, self._capacity = Repeats(), Capacity(self._settings)
        self._extend_arrays(features)
        categories = Counter({name: int(sizes[at]) for name, at in self.text_columns.items()})
        self._capacity.restore(len(names), categories, int(self._usage.uses["bytes"].sum()))
        for name, column in self.text_columns.items():
            self._repeats.restore(column, categories[name])

    def _reserve_typed_columns(self, taken: list[int]) -> None:
        """A new column gets the lowest id of its type that is free."""
        self._typed_columns, is_taken = taken, set(taken).__contains__
        self._free_typed_columns = [filterfalse(is_taken, count(first, 2)) for first in (0, 1)]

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
