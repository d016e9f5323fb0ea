"""A file's rows as batches, in columns that are named as a template's `input_names` are.

So a date stays one column of text, and the items of a list share the list's column.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.arrays import Bytes, Floats, Int32s, Int64s
from streams.errors import RiparianError
from streams.events.rows import RowBlock
from streams.hashing import hashes_of
from streams.limits import MAX_CLASSES, MAX_MAGNITUDE, MAX_PROFILED_COLUMNS
from streams.profiling.batch import MISSING, NUMBER, TEXT, Batch, evenly_cut
from streams.sources.cells import NOT_TEXT, tag_strings
from streams.sources.files import RowFile
from streams.sources.labels import class_name, numbers_of
from streams.sources.reading import Reading
from streams.sources.words import UNKNOWN_VALUE, spread

_ITEM_SEPARATOR = "|"  # EasyRec's default
_PLACE_IN_LIST = re.compile(r"\.[0-9]+(?=\.|\Z)")


def values_of_texts(texts: list[str]) -> Floats:
    """As many bits of each hash as a float holds."""
    return (hashes_of(list(map(str.encode, texts))) >> np.uint64(11)).astype(np.float64)


class FileBatches:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.file = RowFile(reading)
        self._header = set(self.file.columns)
        self.columns: dict[str, int] = {}  # those that have had a cell
        self.classes: dict[str, int] = {}

    def __iter__(self) -> Iterator[Batch]:
        return evenly_cut(map(self._batch_of, self.file.blocks_as_read()))

    def feature_names(self) -> list[str]:
        """In the file's order, with those that never had a value. Known once all is read."""
        names = {*self.columns, *map(self._input_name, self.file.plain_features)}
        self._check_width(len(names))
        in_order = dict.fromkeys([*map(self._input_name, self.file.columns), *self.columns])
        return [name for name in in_order if name in names] + sorted(names - in_order.keys())

    def absent_cell(self, name: str) -> tuple[int, float]:
        """The kind and the value of what a row leaves out."""
        if not (self.file.is_sparse and self.file.is_zero_if_absent(name)):
            return MISSING, 0.0
        if declared := self.file.declared_categories.get(name):
            return TEXT, float(values_of_texts([declared[0]])[0])
        return NUMBER, 0.0

    def _input_name(self, name: str) -> str:
        if name in self._header or self.file.is_zero_if_absent(name):
            return name
        return _PLACE_IN_LIST.sub("", name)

    def _batch_of(self, block: RowBlock) -> Batch:
        columns, counts = self._columns_of(block.names), np.diff(block.row_starts)
        item_counts, kinds, values = self._items_of(block.texts)
        items, features, numbers = block.cell_feature, block.cell_feature, block.cell_number
        if (item_counts != 1).any():
            cells, places = spread(item_counts[features])
            counts = np.diff(cells.searchsorted(block.row_starts))
            features, numbers = features[cells], numbers[cells]
            items = ((item_counts.cumsum() - item_counts)[features] + places).astype(np.int32)
        # A cell has either a number or an item's value, and the other is 0. The sum is never -0.
        cell_values = (values[items] + numbers).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        weights = np.ones(block.rows) if block.weights is None else block.weights
        of_rows = block.offsets, self._targets_of(block), weights, counts
        return Batch(*of_rows, columns[features], kinds[items], cell_values)

    def _columns_of(self, names: list[str]) -> Int32s:
        encoded = pa.array(names, pa.string()).dictionary_encode()
        distinct = map(self._input_name, encoded.dictionary.to_pylist())
        columns = [self.columns.setdefault(name, len(self.columns)) for name in distinct]
        self._check_width(len(self.columns))
        places: Int32s = encoded.indices.to_numpy()
        return np.array(columns, np.int32)[places]

    def _items_of(self, texts: list[str | None]) -> tuple[Int64s, Bytes, Floats]:
        """How many items each of a block's features has, and all their kinds and values."""
        lists = pc.split_pattern(pa.array(texts, pa.string()).fill_null(""), _ITEM_SEPARATOR)
        counts, items = pc.list_value_length(lists).to_numpy().astype(np.int64), lists.flatten()
        kinds, values = np.full(len(items), NUMBER, np.uint8), np.zeros(len(items))
        is_listed = (counts > 1).repeat(counts)
        is_whole_text = ~is_listed & (pc.binary_length(items).to_numpy() > 0)
        kinds[is_whole_text] = TEXT
        values[is_whole_text] = values_of_texts(items.filter(is_whole_text).to_pylist())
        if is_listed.any():
            encoded = items.filter(is_listed).dictionary_encode()
            tagged = tag_strings(encoded.dictionary).take(encoded.indices.to_numpy())
            is_text, is_given = tagged.text_codes != NOT_TEXT, np.isfinite(tagged.numbers)
            hashes = np.append(values_of_texts(tagged.texts), 0.0)[tagged.text_codes]
            kinds[is_listed] = np.select([is_text, is_given], [TEXT, NUMBER], MISSING)
            values[is_listed] = np.select([is_text, is_given], [hashes, tagged.numbers], 0.0)
        if self.file.is_sparse:
            is_unknown = pc.equal(items, UNKNOWN_VALUE).to_numpy(zero_copy_only=False)
            kinds[is_unknown], values[is_unknown] = MISSING, 0.0
        return counts, kinds, values

    def _targets_of(self, block: RowBlock) -> Floats:
        if self._reading.is_regression:
            return numbers_of(block.labels)[block.row_label]
        names = map(class_name, block.labels)
        classes = [self.classes.setdefault(name, len(self.classes)) for name in names]
        if len(self.classes) > MAX_CLASSES:
            raise RiparianError(
                f'Column "{self.file.target}" of {self._reading.name} has over {MAX_CLASSES:,} '
                "classes. For a quantity, pass --task regression. Otherwise check --target."
            )
        return np.array([*classes, np.nan])[block.row_label]

    def _check_width(self, columns: int) -> None:
        if columns > MAX_PROFILED_COLUMNS:
            raise RiparianError(
                f"{self._reading.name} has over {MAX_PROFILED_COLUMNS:,} features, which is too "
                "many to profile. Leave some out with --ignore."
            )
