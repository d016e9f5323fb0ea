"""Columns of free text: finding them in the learned rows, and giving the learner their words.

This comes after the label join, so that a waiting row keeps only its text.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel, Field

from streams.base.array_checks import json_of
from streams.base.arrays import Booleans, Int64s
from streams.base.errors import Warnings
from streams.base.limits import MAX_TEXT_COLUMNS
from streams.base.state import Arrays, json_array
from streams.events.editing import IsDropped
from streams.events.rows import RowBlock
from streams.events.same_features import ForSameFeatures
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.identifiers import (
    fingerprints,
    name_of_count,
    name_of_word,
    text_column_of,
)
from streams.values.numerals import are_among, columns_named
from streams.values.spellings import about_column
from streams.values.words import WORD_BITS, are_prose, words_of

_ARRAY = "free_text"
# Up to here, a column's sentences may be the names of its categories.
_SENTENCES_OF_A_TEXT_COLUMN = 32
_MOST_WATCHED = 256
_WORD_MASK = (1 << WORD_BITS) - 1
_LONGEST_CATEGORY = 64  # A short text may well come again, so it stays a category too.


class _Found(BaseModel):
    columns: list[str] = Field(default=[], max_length=MAX_TEXT_COLUMNS)
    sentences: dict[str, list[int]] = {}  # of the others, as hashes


class FreeText:
    def __init__(self, settings: LearnerSettings, warnings: Warnings) -> None:
        self._found, self._warnings = _Found(), warnings
        self._is_off = settings.text == ("none",) or (
            settings.preset == "oza" and not settings.text
        )
        self._is_named = columns_named(settings.text) if settings.text else None
        self._is_code = columns_named(settings.codes)
        self._signs = ForSameFeatures[list[int]]()

    @property
    def columns(self) -> list[str]:
        return self._found.columns

    def take(self, block: RowBlock) -> RowBlock:
        """Give it every row in order. A column has words from the row after that which tells."""
        first_rows = dict.fromkeys(self.columns, 0)
        if not self._is_off and len(self.columns) < MAX_TEXT_COLUMNS:
            for row, name in sorted(self._tell(block))[: MAX_TEXT_COLUMNS - len(self.columns)]:
                first_rows[name] = row
                self.columns.append(name)
                self._warnings.silence(about_column(name))
        return _with_words(block, first_rows)

    def read(self, block: RowBlock) -> RowBlock:
        """Each row as `take` would give it if it came next, with no label."""
        return _with_words(block, dict.fromkeys(self.columns, 0))

    def drop_columns(self, is_dropped: IsDropped) -> None:
        found = self._found
        found.columns = [name for name in found.columns if not is_dropped(name)]
        found.sentences = {key: own for key, own in found.sentences.items() if not is_dropped(key)}

    def arrays(self) -> Arrays:
        return {_ARRAY: json_array(self._found.model_dump())}

    def load(self, arrays: Arrays) -> None:
        """Raises a ValueError if they are damaged."""
        if _ARRAY in arrays:
            self._found = json_of(arrays, _ARRAY, _Found)
        is_named = self._is_named or (lambda _: True)
        self.drop_columns(lambda name: self._is_off or not is_named(name) or self._is_code(name))
        for name in self.columns:
            self._warnings.silence(about_column(name))

    def _signs_in(self, block: RowBlock) -> list[int]:
        """The features that suggest a column of text."""
        if self._is_named:
            is_sign = are_among(block.names, self._is_named)
            is_sign &= np.array([text is not None for text in block.texts], np.bool_)
        else:
            is_sign = are_prose(block.texts)
        return list(is_sign.nonzero()[0].tolist())

    def _tell(self, block: RowBlock) -> Iterator[tuple[int, str]]:
        """The new columns of text, each with its first row that has words."""
        if not (signs := self._signs.get(block, self._signs_in)):
            return
        known, sentences, told = set(self.columns), self._found.sentences, set[str]()
        is_sign = np.zeros(len(block.names), np.bool_)
        for at in signs:
            is_sign[at] = block.names[at] not in known and not self._is_code(block.names[at])
        for row, at in _first_learned(block, is_sign) if is_sign.any() else ():
            if (name := block.names[at]) in told:
                continue
            if self._is_named:
                told.add(name)
                yield row, name
            elif name in sentences or len(sentences) < _MOST_WATCHED:
                own = sentences.setdefault(name, [])
                if (hash_ := int(fingerprints([(name, block.texts[at])])[0])) not in own:
                    own.append(hash_)
                if len(own) >= _SENTENCES_OF_A_TEXT_COLUMN:
                    told.add(name)
                    del sentences[name]
                    yield row + 1, name


def _first_learned(block: RowBlock, is_wanted: Booleans) -> list[tuple[int, int]]:
    """Each wanted feature's first learned row, by row and then by name."""
    cells = np.flatnonzero(is_wanted[block.cell_feature])
    rows, is_learned = block.rows_of(cells), block.is_learned
    features, firsts = np.unique(block.cell_feature[cells[is_learned[rows]]], return_index=True)
    pairs = zip(rows[is_learned[rows]][firsts].tolist(), features.tolist(), strict=True)
    return sorted(pairs, key=lambda pair: (pair[0], block.names[pair[1]]))


def _with_words(block: RowBlock, first_rows: dict[str, int]) -> RowBlock:
    """A text gives its number of words, and a 1 for each word."""
    if not first_rows:
        return block
    columns, names, texts = list(first_rows), block.names, block.texts
    own = [at for at, name in enumerate(names) if name in first_rows and texts[at] is not None]
    own_texts = [str(texts[at]) for at in own]
    column = np.array([columns.index(names[at]) for at in own], np.int64)
    starts, words = words_of(own_texts)
    keys, word_places = np.unique(
        column.repeat(np.diff(starts)) << WORD_BITS | words, return_inverse=True
    )
    cells, text = _cells_from(block, {at: first_rows[names[at]] for at in own})
    counts = np.diff(starts)[text]

    # Each of those cells is followed by that of its count, and then by those of its words.
    sizes = np.ones(len(block.cell_feature), np.int64)
    is_kept = np.array([len(each) <= _LONGEST_CATEGORY for each in own_texts], np.bool_)
    sizes[cells] = is_kept[text] + 1 + counts
    # A row has one cell for a name, so a column of the user's that has such a name gives way.
    owners = enumerate(map(text_column_of, names))
    taken = {at: first_rows[owner] for at, owner in owners if owner and owner in first_rows}
    sizes[_cells_from(block, taken)[0]] = 0
    cells, text, counts = (each[sizes[cells] > 0] for each in (cells, text, counts))
    ends = sizes.cumsum()
    features, numbers = block.cell_feature.repeat(sizes), block.cell_number.repeat(sizes)
    count_cells = ends[cells] - counts - 1
    features[count_cells], numbers[count_cells] = len(names) + column[text], counts
    turns = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    word_cells = (count_cells + 1).repeat(counts) + turns
    places = word_places[starts[text].repeat(counts) + turns]
    features[word_cells], numbers[word_cells] = len(names) + len(columns) + places, 1.0

    added = list(map(name_of_count, columns))
    added += [name_of_word(columns[key >> WORD_BITS], key & _WORD_MASK) for key in keys.tolist()]
    for at in taken:  # Its earlier rows keep it, and a block lists a feature only once.
        if texts[at] is None and names[at] in added:
            features[features == len(names) + added.index(names[at])] = at
    return block._replace(
        names=[*names, *added],
        texts=[*texts, *[None] * len(added)],
        row_starts=np.append(0, ends)[block.row_starts],
        cell_feature=features,
        cell_number=numbers,
    )


def _cells_from(block: RowBlock, first_rows: dict[int, int]) -> tuple[Int64s, Int64s]:
    """Those of some features, each from a row on, and their features' places among these."""
    place_of_feature = np.full(len(block.names), -1)
    place_of_feature[list(first_rows)] = np.arange(len(first_rows))
    cells = np.flatnonzero(place_of_feature[block.cell_feature] >= 0)
    places = place_of_feature[block.cell_feature[cells]]
    is_due = block.rows_of(cells) >= np.array([*first_rows.values()], np.int64)[places]
    return cells[is_due], places[is_due]
