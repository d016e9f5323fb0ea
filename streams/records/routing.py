"""Dealing rows out to shards.

A label has only an id, so it goes to every shard that could have its instance. Those shards also
get a note of each instance that is elsewhere, and so know which labels to pass over. A label that
meets no instance anywhere is counted by one shard alone: its home, which the id chooses.

After a raise, rows still wait in the shards that had their keys. So those hear of any other record
that could end such a wait.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.base.arrays import Booleans, Floats, Int32s, Int64s, UInt64s
from streams.base.errors import Warnings, quoted
from streams.events.reordering import picked
from streams.events.rows import (
    AWAY,
    ELSEWHERE,
    EXAMPLE,
    EXAMPLE_ELSEWHERE,
    INSTANCE,
    LABEL,
    LONG_INTEGER,
    NO_LABEL,
    NOTHING_CARRIED,
    NUMERAL,
    UPDATE_ELSEWHERE,
    RowBlock,
)
from streams.events.shards import Layout
from streams.kernels.compiled import kernel
from streams.kernels.draws import mix
from streams.kernels.hashing import hashes_of_texts
from streams.records.keys import keys_to_join_by
from streams.values.cells import mask_of, tag_strings
from streams.values.numerals import are_whole

_ROWS_TO_JUDGE_BY = 1_000
_LARGEST_INTEGER = 2.0**64
_UNSENT = -1


class Router:
    """A row's shard depends on that row alone. One that lacks the field goes by its id."""

    def __init__(self, layout: Layout, has_late_labels: bool = True) -> None:
        self.layout, self.warnings = layout, Warnings()
        self.rows = self.rows_with_field = 0  # Labels are not counted.
        self._has_late_labels = has_late_labels
        self._lineage = layout.lineage
        everyone = np.ones((layout.count, layout.count), np.bool_)
        # By an id's home: the shards that may have its instance.
        self._candidates = everyone if layout.by else self._lineage

    def owners(self, block: RowBlock) -> Int64s:
        """By row: the shard that predicts or learns it."""
        return self._owners(block, _keys_of(block))

    def split(self, block: RowBlock) -> Iterator[tuple[int, RowBlock]]:
        """Each shard's part, if it has any."""
        if self.layout.count == 1:
            yield 0, block
            return
        block, keys = block._replace(shards=self.layout.count), _keys_of(block)
        owners, homes = self._owners(block, keys), self._shards_of(keys)
        for shard in range(self.layout.count):
            is_own = owners == shard
            if block.arrivals is None:
                part = block.subset(np.flatnonzero(is_own))
            else:
                kinds = self._kinds_for(shard, block, owners, homes)
                part = _part(block, kinds, is_own, homes == shard)
            if part.rows:
                yield shard, part

    def _kinds_for(self, shard: int, block: RowBlock, owners: Int64s, homes: Int64s) -> Int32s:
        """By row: as what the shard gets it, or `_UNSENT`."""
        assert block.arrivals is not None
        given = block.arrivals["kind"]
        kinds = np.full(block.rows, _UNSENT, np.int32)
        if self._has_late_labels:
            is_candidate = self._candidates[homes, shard]
            is_awaited = is_candidate & (block.row_label == NO_LABEL)
            kinds[(given == INSTANCE) & (is_awaited | (homes == shard))] = ELSEWHERE
            kinds[(given == LABEL) & is_candidate] = LABEL
        if len(self.layout.counts) > 1:
            was_owner = self._lineage[owners, shard]
            kinds[was_owner & block.may_be_updates] = UPDATE_ELSEWHERE
            kinds[was_owner & (given == EXAMPLE)] = EXAMPLE_ELSEWHERE
        return np.where((owners == shard) & (given != LABEL), given, kinds)

    def _owners(self, block: RowBlock, keys: UInt64s) -> Int64s:
        if self.layout.by is None:
            return self._shards_of(keys)
        is_field = np.array([name == self.layout.by for name in block.names], np.bool_)
        features, cells = np.flatnonzero(is_field), np.flatnonzero(is_field[block.cell_feature])
        hashes, numbers = _values_of(picked(block.texts, features))
        places = features.searchsorted(block.cell_feature[cells])
        hashes, numbers = hashes[places], block.cell_number[cells] + numbers[places]  # -0 is 0.
        has_value, keys = np.isfinite(numbers), keys.copy()
        of_cells = np.where(hashes, hashes, numbers.view(np.uint64))
        keys[block.rows_of(cells[has_value])] = of_cells[has_value]
        self._count(block, int(has_value.sum()))
        return self._shards_of(keys)

    def _count(self, block: RowBlock, rows_with_field: int) -> None:
        labels = 0 if block.arrivals is None else int((block.arrivals["kind"] == LABEL).sum())
        before, self.rows = self.rows, self.rows + block.rows - labels
        self.rows_with_field += rows_with_field
        if before < _ROWS_TO_JUDGE_BY <= self.rows and not self.rows_with_field:
            self.warnings.add(
                f"No row has had the field {quoted(self.layout.by or '')}, which shard_by names. "
                "Rows without it are spread by their ids. Case counts."
            )

    def _shards_of(self, keys: UInt64s) -> Int64s:
        hashes = np.array(keys)
        _spread(hashes)
        return self.layout.shards_of(hashes)


def _values_of(texts: list[str | None]) -> tuple[UInt64s, Floats]:
    """For each a hash, or else 0 and its number.

    Whether a numeral keeps its spelling depends on its way here, so it counts as what it is on any
    way: 01234 as 1234, NA as no value, and a 64-bit integer as its float. Longer ones are text.
    """
    hashes, numbers = hashes_of_texts(texts), np.zeros(len(texts))
    if "\0" + NUMERAL in "\0".join(["", *filter(None, texts)]):
        array = pa.array(texts, pa.string())
        is_numeral = mask_of(pc.starts_with(array, NUMERAL))
        spellings = pc.ascii_ltrim(array.filter(is_numeral), LONG_INTEGER)
        own = tag_strings(spellings).numbers
        keeps_digits = (np.abs(own) > _LARGEST_INTEGER) & are_whole(spellings)
        hashes[is_numeral] = hashes_of_texts(spellings.to_pylist()) * keeps_digits
        numbers[is_numeral] = np.where(keeps_digits, 0.0, own)
    return hashes, numbers


def _keys_of(block: RowBlock) -> UInt64s:
    if block.arrivals is None:
        return keys_to_join_by(block.ids)
    keys = block.arrivals["key"]  # An example with no id has none.
    return np.where(keys, keys, block.offsets.astype(np.uint64))


def _part(block: RowBlock, kinds: Int32s, is_own: Booleans, is_home: Booleans) -> RowBlock:
    """Labels and notes travel without their cells and ids."""
    rows = np.flatnonzero(kinds != _UNSENT)
    kinds, is_label = kinds[rows], kinds[rows] == LABEL
    if (is_own := is_own[rows] & ~is_label).all():
        return block.subset(rows)
    assert block.arrivals is not None
    own, arrivals = block.take(rows[is_own]), block.arrivals[rows]
    arrivals["kind"] = kinds
    arrivals["content_key"][is_label & ~is_home[rows]] = AWAY
    is_note = (kinds == ELSEWHERE) | (kinds == EXAMPLE_ELSEWHERE)
    places = np.where(is_own, is_own.cumsum(), 0)
    columns: dict[str, Any] = {
        name: None if (column := getattr(block, name)) is None else column[rows]
        for name in ("weights", "times", "replaces")
    }
    return own._replace(
        offsets=block.offsets[rows],
        ids=picked([0, *own.ids], places),
        labels=block.labels,
        row_label=np.where(is_note, NO_LABEL, block.row_label[rows]),
        row_starts=own.row_starts[np.append(0, is_own.cumsum())],
        arrivals=arrivals,
        carried=None if own.carried is None else picked([NOTHING_CARRIED, *own.carried], places),
        **columns,
    ).with_used_labels()


@kernel
def _spread(hashes: UInt64s) -> None:
    """The join samples ids by their own high bits, and a number's bits are no hash at all."""
    for at in range(len(hashes)):
        hashes[at] = mix(hashes[at], 1)
