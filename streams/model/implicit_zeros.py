"""Counts come in two forms: dictionaries leave zeros out, and data frames write them.

To a model an absent cell is missing, which is not zero. So a row is put into the form in which the
model has learned each column. Rows that are learned in one form alone are never changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import ne
from typing import Any

import numpy as np

from streams.base.array_checks import json_of
from streams.base.arrays import Booleans
from streams.base.limits import MAX_COLUMNS, MAX_FEATURES
from streams.base.state import Arrays, json_array
from streams.events.rows import RowBlock
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.vocabulary import Vocabulary
from streams.values.cells import NO_VALUE_WORDS
from streams.values.flattening import Features
from streams.values.numerals import are_among, columns_named

ZERO, GAP = 1, 2  # the forms of a value that matter here, as bits

_ARRAY = "estimator.zeros"
_ZEROS = frozenset({0, "0", "0.0"})
_NO_VALUES = frozenset({None, "NA", *NO_VALUE_WORDS})
_ZEROS_AND_NO_VALUES = _ZEROS | _NO_VALUES
# Unless all columns are counts, a good share of a row's cells have to tell its form. A cell or two
# are a value that is new, or a gap. Within one kind of container, the model must have seen enough.
_FEWEST_ROWS, _FEWEST_CELLS, _CELLS_PER_CHANGE = 100, 2, 3


@dataclass
class _Learned:
    """A column in both sets writes its zeros, and one in neither omits them."""

    rows: int = 0
    has_dictionaries: bool = False
    has_frames: bool = False
    in_every_row: set[str] = field(default_factory=set)
    explicit: set[str] = field(default_factory=set)  # They have had a zero or a missing value.


class ImplicitZeros:
    def __init__(self, settings: LearnerSettings, vocabulary: Vocabulary, arrays: Arrays) -> None:
        """`arrays` are those of the saved model that it has started from, if any."""
        self._learned = _learned_from(arrays, vocabulary.numeric_columns)
        self._is_code = columns_named(settings.codes)

    def arrays(self) -> Arrays:
        return {_ARRAY: json_array(vars(self._learned))}

    def row_to_learn(self, row: Features) -> Features:
        learned = self._learned
        if learned.has_frames:
            row = self._in_learned_form(row, is_other_container=True)
        if not learned.rows:
            learned.in_every_row = set(row)
        elif not learned.in_every_row <= row.keys():
            learned.in_every_row &= row.keys()
        values = row.values()
        if not _ZEROS_AND_NO_VALUES.isdisjoint(values) or any(map(ne, values, values)):
            missing = [name for name, each in row.items() if each in _NO_VALUES or each != each]
            learned.in_every_row.difference_update(missing)
            self._note_explicit([*missing, *compress(row, map(_ZEROS.__contains__, values))])
        self.count_row()
        return row

    def count_row(self) -> None:
        """For a row with usual names and forms, this is all that `row_to_learn` does."""
        learned = self._learned
        learned.rows, learned.has_dictionaries = learned.rows + 1, True

    def has_usual_names(self, row: Features) -> bool:
        """If its forms are usual too, a row is learned and predicted as it is, now and later."""
        return bool(self._learned.rows) and self._learned.in_every_row <= row.keys()

    def usual_forms(self, name: str) -> int:
        if name not in self._learned.explicit:
            return 0
        return ZERO if name in self._learned.in_every_row else ZERO | GAP

    def row_to_predict(self, row: Features) -> Features:
        if self._learned.has_frames or self._learned.rows >= _FEWEST_ROWS:
            return self._in_learned_form(row, self._learned.has_frames)
        return row

    def table_to_learn(self, block: RowBlock, columns: Sequence[str]) -> RowBlock:
        is_learned = block.is_learned
        if not is_learned.any():
            return block
        learned, training_rows = self._learned, block.subset(np.flatnonzero(is_learned))
        counts = dict.fromkeys([*columns, *training_rows.names], 0)
        for name, count in zip(
            training_rows.names, np.bincount(training_rows.cell_feature), strict=False
        ):
            counts[name] += count
        full = {name for name, count in counts.items() if count == training_rows.rows}
        self._note_explicit(list(counts.keys() - full))
        has_zero = np.zeros(len(training_rows.names), np.bool_)
        has_zero[training_rows.cell_feature[training_rows.cell_number == 0]] = True
        with_zeros = [
            training_rows.names[at]
            for at in np.flatnonzero(has_zero)
            if not training_rows.texts[at]
        ]
        is_needless = self._needless_zeros(block) if learned.has_dictionaries else np.zeros(0, bool)
        if is_needless.any() and (
            self._omits_all or _are_many(is_needless.sum(), len(is_needless))
        ):
            block = _without(block, is_needless)
            with_zeros = [name for name in with_zeros if not self._omits_zeros(name)]
        self._note_explicit(with_zeros)
        learned.in_every_row = learned.in_every_row & full if learned.rows else full
        learned.rows, learned.has_frames = learned.rows + training_rows.rows, True
        return block

    def table_to_predict(self, block: RowBlock) -> RowBlock:
        if not (self._learned.has_dictionaries or self._learned.rows >= _FEWEST_ROWS):
            return block
        is_needless = self._needless_zeros(block)
        if is_needless.any() and not (self._learned.has_dictionaries and self._omits_all):
            cells = np.diff(block.row_starts)
            zeros = np.diff(np.append(0, is_needless.cumsum())[block.row_starts])
            is_needless &= np.repeat(_are_many(zeros, cells), cells)
        return _without(block, is_needless)

    def _in_learned_form(self, row: Features, is_other_container: bool) -> Features:
        learned, zeros = self._learned, []
        if not _ZEROS.isdisjoint(row.values()):
            zeros = list(compress(row, map(_ZEROS.__contains__, row.values())))
        if not learned.in_every_row <= row.keys():
            absent = learned.in_every_row.difference(row) & learned.explicit
            is_clear = _are_many(len(absent), len(learned.in_every_row))
            is_clear |= is_other_container and self._writes_all
            if is_clear and len(zeros) < len(absent) <= MAX_FEATURES - len(row):
                row = row | dict.fromkeys(sorted(absent), 0.0)
        if not learned.explicit.issuperset(zeros):
            needless = set(filter(self._omits_zeros, zeros))
            is_mixed = is_other_container and learned.has_dictionaries
            is_ambiguous = learned.has_dictionaries or not is_other_container
            if (is_mixed and self._omits_all) or (
                is_ambiguous and _are_many(len(needless), len(row))
            ):
                row = {name: value for name, value in row.items() if name not in needless}
        return row

    @property
    def _omits_all(self) -> bool:
        """Every column has had gaps, and none a zero."""
        return not (self._learned.explicit or self._learned.in_every_row)

    @property
    def _writes_all(self) -> bool:
        """Every column has had zeros."""
        full = self._learned.in_every_row
        return len(full) >= _FEWEST_CELLS and full <= self._learned.explicit

    def _omits_zeros(self, name: str) -> bool:
        learned = self._learned
        return not (name in learned.explicit or name in learned.in_every_row or self._is_code(name))

    def _needless_zeros(self, block: RowBlock) -> Booleans:
        is_number = np.array([text is None for text in block.texts], np.bool_)
        numbers = np.flatnonzero(is_number)
        is_number[numbers] = are_among([block.names[at] for at in numbers], self._omits_zeros)
        if not is_number.any():
            return np.zeros(len(block.cell_number), np.bool_)
        return np.asarray(is_number[block.cell_feature] & (block.cell_number == 0))

    def _note_explicit(self, names: list[str]) -> None:
        if len(self._learned.explicit) < MAX_COLUMNS:
            self._learned.explicit.update(names)


def form_of(value: Any) -> int:
    return ZERO * (value in _ZEROS) + GAP * (value in _NO_VALUES or value != value)


def _are_many(changes: Any, cells: Any) -> Any:
    return (changes >= _FEWEST_CELLS) & (_CELLS_PER_CHANGE * changes >= cells)


def _without(block: RowBlock, is_dropped: Booleans) -> RowBlock:
    if not is_dropped.any():
        return block
    kept = np.flatnonzero(~is_dropped)
    return block._replace(
        row_starts=kept.searchsorted(block.row_starts),
        cell_feature=block.cell_feature[kept],
        cell_number=block.cell_number[kept],
    ).take(np.arange(block.rows))


def _learned_from(arrays: Arrays, columns: dict[str, int]) -> _Learned:
    if _ARRAY in arrays:
        stored: _Learned = json_of(arrays, _ARRAY, _Learned)
        return stored
    if "scales.scalers" not in arrays:
        return _Learned()
    # It was trained on a file or a topic, and its scalers tell nearly as much.
    scalers, rows = arrays["scales.scalers"], int(arrays["scales.fill"]["rows"][0])
    has_no_gap = (scalers["absence"] == 0) & (scalers["next_row"] == rows)
    full, with_zeros = (set(np.flatnonzero(each)) for each in (has_no_gap, scalers["has_zero"]))
    return _Learned(
        rows=rows,
        in_every_row={name for name, column in columns.items() if column in full},
        explicit={name for name, column in columns.items() if column in with_zeros},
    )
