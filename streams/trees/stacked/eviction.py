"""Taking classes, categories and columns out of the model and the window, and closing the gaps."""

from typing import Any

import numpy as np

from streams.base.arrays import Booleans, Float32s, Int32s, Int64s, Records, aligned_zeros
from streams.events.translation import UNKNOWN, FeatureEviction, new_ids
from streams.kernels.compiled import kernel
from streams.trees.stacked.groups import GROUP
from streams.trees.stacked.heads import salt_of, start_term
from streams.trees.stacked.inputs import Scales
from streams.trees.stacked.loop import LEAST_WEIGHT
from streams.trees.stacked.model import (
    FLAG_BITS,
    IS_LEAF,
    IS_TEXT,
    MISSING_LEFT,
    NEVER,
    Model,
    Rules,
)
from streams.trees.stacked.pairs import keeping_pairs
from streams.trees.stacked.window import END_CELL, END_LIST, FIRST_ROW, Window


def without_classes(model: Model, rules: Rules, window: Window, stays: Booleans) -> Model:
    """The rows of a class that leaves keep their place in the window, but count for nothing."""
    kept, groups = np.flatnonzero(stays), max(1, -(-int(stays.sum()) // GROUP))
    targets = new_ids(stays)[window.rows["target"].astype(np.int64)]
    window.rows["target"] = targets.clip(0)
    window.rows["weight"][targets == UNKNOWN] = LEAST_WEIGHT
    model.sent["classes"] = _staying_below(stays, model.sent["classes"])
    answers = np.nan_to_num(model.sent["answers"]).clip(0, len(stays) - 1).astype(np.int64)
    model.sent["answers"] = new_ids(stays)[answers]
    model.clock["classes"] = len(kept)
    # A pair's terms stand in the order of the classes.
    model = keeping_pairs(model, np.full(len(model.pairs), stays[: len(kept)].all()))
    tables: dict[str, Any] = {
        name: _with_classes(getattr(model, name), model.groups, kept, groups)
        for name in ("linear", "steps", "shares", "sent_scores")
    }
    return _with_terms(model._replace(**tables), rules, np.ones(model.clock["features"][0], bool))


def without_features(model: Model, rules: Rules, eviction: FeatureEviction) -> Model:
    clock, column_stays = model.clock, eviction.column_stays
    clock["features"] = eviction.stays.sum()
    for name in ("columns", "round_columns"):
        clock[name] = _staying_below(column_stays, clock[name])
    members, nodes = len(model.members), model.nodes
    place, member = np.divmod(np.arange(len(nodes)), members)
    nodes[place >= model.members["nodes"][member]] = (0.0, IS_LEAF, 0)
    splits = np.flatnonzero(nodes["left"] != IS_LEAF)
    columns = nodes["test"][splits] >> FLAG_BITS
    _drop_categories(model, splits, columns, eviction)
    flags = nodes["test"][splits] & (IS_TEXT | MISSING_LEFT)
    nodes["test"][splits] = (new_ids(column_stays).clip(0)[columns] << FLAG_BITS) + flags
    for index in splits[~column_stays[columns]][::-1].tolist():
        _bypass(model, index)
    pairs = model.pairs
    model = keeping_pairs(model, column_stays[pairs["first"]] & column_stays[pairs["second"]])
    for field in ("first", "second"):
        model.pairs[field] = new_ids(column_stays)[model.pairs[field]]
    return _with_terms(model, rules, eviction.stays)


def scales_without(scales: Scales, eviction: FeatureEviction) -> Scales:
    stays = eviction.column_stays
    scales.fill[["features", "columns"]] = (eviction.stays.sum(), stays.sum())
    return Scales(scales.fill, scales.scalers[: len(stays)][stays])


def drop_cells(window: Window, eviction: FeatureEviction) -> None:
    """A category that leaves becomes a missing value."""
    features, stays = eviction.features, eviction.stays
    order = features["column"].argsort(kind="stable")
    ends = np.bincount(features["column"]).cumsum()
    starts, before = np.append(0, ends[:-1]), np.append(0, stays[order].cumsum())
    places = before[:-1] - before[starts].repeat(ends - starts)
    is_text = features["category"][order[starts]] >= 0
    columns = new_ids(eviction.column_stays), np.where(is_text, starts, UNKNOWN)
    _drop_cells(window, *columns, np.where(stays[order], places, np.nan).astype(np.float32))


def blank_rows(
    window: Window, cells: list[tuple[int, float]], numbers: Int64s, target: float
) -> Int64s:
    """Those with these numbers or cells keep only their place. Returns their numbers.

    The window must have no spare rows.
    """
    rows, values = window.rows, window.cell_value
    row_of = np.arange(len(rows)).repeat(rows["cells"])
    columns = np.arange(len(values)) - rows["start"][row_of]
    columns[rows["is_listed"][row_of] == 1] = window.cell_column
    own_numbers = window.marks[FIRST_ROW] + np.arange(len(rows))
    leaves = np.isin(own_numbers, numbers)
    for column in {column for column, _ in cells}:
        own = np.flatnonzero(columns == column)
        wanted = [value for each, value in cells if each == column]
        leaves[row_of[own[np.isin(values[own], wanted)]]] = True
    values[leaves[row_of]] = np.nan
    rows["target"][leaves], rows["weight"][leaves], rows["error"][leaves] = target, LEAST_WEIGHT, 0
    return np.asarray(own_numbers[leaves])


def _staying_below(stays: Booleans, bounds: Int64s) -> Int64s:
    return np.asarray(np.append(0, stays.cumsum())[bounds])


def _with_classes(table: Float32s, groups: int, kept: Int64s, new_groups: int) -> Float32s:
    parts = table.shape[1] // (groups * GROUP)
    new = aligned_zeros((len(table), new_groups, parts, GROUP), table.dtype)
    old, places = table.reshape(len(table), groups, parts, GROUP), np.arange(len(kept))
    new[:, places // GROUP, :, places % GROUP] = old[:, kept // GROUP, :, kept % GROUP]
    return new.reshape(len(table), -1)


def _with_terms(model: Model, rules: Rules, stays: Booleans) -> Model:
    """Features that were past the linear terms' share of memory may now get terms."""
    rows = np.flatnonzero(np.append(True, stays)[: len(model.linear)])
    linear = aligned_zeros((len(rows), model.linear.shape[1]), model.linear.dtype)
    linear[:] = model.linear[rows]
    model = model._replace(linear=linear, salts=model.salts[rows]).with_room(
        rules, int(stays.sum()), 0, model.groups
    )
    _start_terms(model, len(rows))
    return model


def _drop_categories(
    model: Model, splits: Int64s, columns: Records, eviction: FeatureEviction
) -> None:
    owners = eviction.features["column"]
    is_text = model.nodes["test"][splits] & IS_TEXT != 0
    for column in np.intersect1d(columns[is_text], owners[~eviction.stays]).tolist():
        own = splits[columns == column]
        bits = np.unpackbits(model.category_bits[own].view(np.uint8), axis=1, bitorder="little")
        kept = bits[:, np.flatnonzero(eviction.stays[owners == column][: bits.shape[1]])]
        bits[:, : kept.shape[1]], bits[:, kept.shape[1] :] = kept, 0
        packed = np.packbits(bits, axis=1, bitorder="little")
        model.category_bits[own] = packed.view(np.uint64)


def _bypass(model: Model, index: int) -> None:
    """Every row now lacks the node's column, so the child that such rows go to takes its place."""
    _, left, test = model.nodes[index].item()
    children = [left, left + len(model.members)]
    child = children[0 if test & MISSING_LEFT else 1]
    values = model.steps[index].reshape(-1, 2, GROUP)[:, 0]
    values += model.steps[child].reshape(-1, 2, GROUP)[:, 0]
    for table in (
        model.nodes,
        model.leaves,
        model.rows_until_try,
        model.shares,
        model.category_bits,
    ):
        table[index] = table[child]
    model.nodes[children], model.rows_until_try[children] = (0.0, IS_LEAF, 0), NEVER


@kernel
def _start_terms(model: Model, first: int) -> None:
    for at in range(first, min(model.clock[0].features + 1, len(model.linear))):
        model.salts[at] = salt_of(model.clock[0], at - 1)
        for label in range(model.clock[0].classes):
            start_term(model, at, label)


@kernel
def _drop_cells(
    window: Window, new_columns: Int32s, category_starts: Int64s, new_categories: Float32s
) -> None:
    """The window must have no spare rows."""
    filled = listed = 0
    for row in window.rows:
        start, list_start = filled, listed
        for cell in range(np.int64(row.cells)):
            column = window.cell_column[row.list_start + cell] if row.is_listed else cell
            value = window.cell_value[row.start + cell]
            if new_columns[column] != UNKNOWN:
                if category_starts[column] != UNKNOWN and not np.isnan(value):
                    value = new_categories[category_starts[column] + int(value)]
                window.cell_value[filled], filled = value, filled + 1
                if row.is_listed:
                    window.cell_column[listed], listed = new_columns[column], listed + 1
        row.start, row.list_start, row.cells = start, list_start, filled - start
    window.marks[END_CELL], window.marks[END_LIST] = filled, listed
