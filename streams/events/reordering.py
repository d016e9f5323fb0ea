"""A stream in another order, or with its labels late."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streams.base.arrays import Booleans, Int32s, Int64s
from streams.events.public import Label
from streams.events.rows import NO_LABEL, NOTHING_CARRIED, RowBlock

Item = TypeVar("Item")

_CELLS_PER_BLOCK = 1 << 20


def joined(blocks: Sequence[RowBlock]) -> RowBlock:
    """One block with all the rows, without their slots, serials and arrivals."""
    names, texts, cell_feature = _joined_features(blocks)
    labels: list[Label] = []
    row_label, row_cells = [], [np.zeros(1, np.int64)]
    for block in blocks:
        row_label.append(
            np.where(block.row_label == NO_LABEL, NO_LABEL, block.row_label + len(labels))
        )
        row_cells.append(np.diff(block.row_starts))
        labels += block.labels
    weights = [np.ones(block.rows) if block.weights is None else block.weights for block in blocks]
    carried = None
    if any(block.carried for block in blocks):
        parts = (block.carried or [NOTHING_CARRIED] * block.rows for block in blocks)
        carried = list(chain.from_iterable(parts))
    return RowBlock(
        np.concatenate([block.offsets for block in blocks]),
        list(chain.from_iterable(block.ids for block in blocks)),
        labels,
        np.concatenate(row_label),
        names,
        texts,
        np.concatenate(row_cells).cumsum(),
        cell_feature,
        np.concatenate([block.cell_number for block in blocks]),
        weights=np.concatenate(weights),
        times=_joined_column(blocks, "times", np.nan),
        carried=carried,
        replaces=_joined_column(blocks, "replaces", False),
    )


def _joined_column(blocks: Sequence[RowBlock], field: str, default: object) -> Any:
    """None if no block has it."""
    parts = [(getattr(block, field), block.rows) for block in blocks]
    if all(part is None for part, _ in parts):
        return None
    return np.concatenate(
        [np.full(rows, default) if part is None else part for part, rows in parts]
    )


def picked(items: Sequence[Item], places: Int64s | Int32s) -> list[Item]:
    """Several times faster than a loop, which makes an object of each place."""
    chosen: list[Item] = np.fromiter(items, object, len(items)).take(places).tolist()
    return chosen


def _joined_features(blocks: Sequence[RowBlock]) -> tuple[list[str], list[str | None], Int32s]:
    """Each once, in the order in which they come, and each cell's place among them."""
    names = list(chain.from_iterable(block.names for block in blocks))
    texts = list(chain.from_iterable(block.texts for block in blocks))
    distinct_names = pa.array(names, pa.string()).dictionary_encode()
    name_codes = distinct_names.indices.to_numpy()
    text_codes = pa.array(texts, pa.string()).dictionary_encode("encode").indices.to_numpy()
    pairs = pa.array(name_codes.astype(np.int64) << 32 | text_codes).dictionary_encode()
    codes, holders = pairs.indices.to_numpy(), np.empty(len(pairs.dictionary), np.int64)
    holders[codes] = np.arange(len(codes))
    own_codes = np.split(codes, np.cumsum([len(block.names) for block in blocks[:-1]], dtype=int))
    cells = [own[block.cell_feature] for own, block in zip(own_codes, blocks, strict=True)]
    # One object for each name stays in the CPU's cache, and is hashed once.
    names = picked(distinct_names.dictionary.to_pylist(), name_codes[holders])
    return names, picked(texts, holders), np.concatenate(cells)


def shuffled(blocks: Iterable[RowBlock], seed: int, batch_size: int) -> Iterator[RowBlock]:
    """Holds the whole stream in memory. Rows keep their ids."""
    whole = joined(list(blocks))
    # The legacy generator, because numpy promises that its draws never change.
    order = np.random.RandomState(seed).permutation(whole.rows)
    rows = 0
    for block in _in_batches(whole, order, batch_size):
        yield block._replace(offsets=rows + np.arange(block.rows))
        rows += block.rows


def sorted_by_time(blocks: Iterable[RowBlock], batch_size: int) -> Iterator[RowBlock]:
    """Holds the whole stream in memory. Rows keep their offsets, and at one time their order."""
    whole = joined(list(blocks))
    assert whole.times is not None
    return _in_batches(whole, whole.times.argsort(kind="stable"), batch_size)


def _in_batches(whole: RowBlock, order: Int64s, batch_size: int) -> Iterator[RowBlock]:
    step = min(batch_size, 1 + _CELLS_PER_BLOCK * whole.rows // (len(whole.cell_feature) + 1))
    for start in range(0, whole.rows, step):
        yield whole.take(order[start : start + step])


def with_late_labels(blocks: Iterable[RowBlock], delay: int) -> Iterator[RowBlock]:
    """Each row is learned right after the row `delay` later is predicted, or else at the end."""
    waiting: deque[RowBlock] = deque()
    predicted = learned = 0
    for block in blocks:
        waiting.append(block)
        due = max(0, predicted + block.rows - delay) - learned
        both = joined([block, *_take_oldest(waiting, due)])
        numbers = np.append(predicted + np.arange(block.rows), learned + np.arange(due))
        learn_only = np.arange(both.rows) >= block.rows
        order = np.argsort(2 * numbers + (2 * delay + 1) * learn_only)
        yield _scheduled(
            both.take(order), numbers[order], learn_only[order], delay, predicted + learned
        )
        predicted, learned = predicted + block.rows, learned + due
    for block in waiting:
        numbers = learned + np.arange(block.rows)
        yield _scheduled(block, numbers, np.ones(block.rows, np.bool_), delay, predicted + learned)
        learned += block.rows


def _take_oldest(waiting: deque[RowBlock], rows: int) -> Iterator[RowBlock]:
    while rows:
        oldest = waiting.popleft()
        if oldest.rows > rows:
            waiting.appendleft(oldest.cut(rows, oldest.rows))
        yield oldest.cut(0, rows)
        rows -= min(rows, oldest.rows)


def _scheduled(
    block: RowBlock, numbers: Int64s, learn_only: Booleans, delay: int, first_offset: int
) -> RowBlock:
    # A row that is only predicted keeps its label, for the scores, but has no weight.
    return block._replace(
        offsets=first_offset + np.arange(block.rows),
        weights=np.where(learn_only, 1.0 if block.weights is None else block.weights, 0.0),
        learn_only=learn_only,
        slots=(numbers % (delay + 1)).astype(np.int32),
        serials=numbers,
    )
