"""Taking classes, categories and columns out of the trees and the slices, and closing the gaps.

A column's id says which slice has it, so columns keep their ids, and new ones fill the gaps.
"""

import numpy as np

from streams.base.arrays import Booleans, Records
from streams.base.state import Arrays
from streams.events.splits import CONTROL, DROP_CLASS, DROP_COLUMN, DROP_FEATURE, NO_COLUMN
from streams.events.translation import UNKNOWN, ClassEviction, FeatureEviction, new_ids
from streams.trees.oza.forest import BY_NODE_AND_CLASS, IS_LEAF, Forest
from streams.trees.oza.observers import Observers
from streams.trees.oza.window import Window


def without_classes(forest: Forest, window: Window, stays: Booleans) -> Forest:
    kept, by_class = np.flatnonzero(stays), ("label_counts", *BY_NODE_AND_CLASS)
    forest = forest._replace(**{name: getattr(forest, name).take(kept, -1) for name in by_class})
    forest.clock["classes"], leaves = len(kept), forest.leaves
    leaves["weight"] = forest.class_weights.sum(1)
    leaves["majority"] = forest.class_weights.argmax(1)
    leaves["observed"] = forest.observed_weights.sum(1)
    leaves["observed_at_last_try"] = np.minimum(leaves["observed_at_last_try"], leaves["observed"])
    classes = new_ids(stays)[window.row_class]
    window.row_class[:], window.row_weight[classes == UNKNOWN] = classes.clip(0), 0.0
    return forest


def drop_splits(forest: Forest, eviction: FeatureEviction) -> None:
    """A split on what has left sends every row the way of a missing value."""
    nodes, stays = forest.nodes, eviction.stays
    forest.clock["features"] = stays[: forest.clock["features"][0]].sum()
    is_split = (nodes["left"] != IS_LEAF) & np.isfinite(nodes["low"]) & (nodes["column"] & 1 == 1)
    ids = new_ids(stays)[nodes["low"][is_split].astype(np.int64)]
    nodes["low"][is_split] = nodes["high"][is_split] = ids
    is_void = np.isin(nodes["column"], _typed_columns_leaving(eviction)) & (
        nodes["left"] != IS_LEAF
    )
    is_void[is_split] |= ids == UNKNOWN
    nodes["low"][is_void] = np.where(nodes["missing_left"][is_void], -np.inf, np.nan)
    nodes["high"][is_void], nodes["column"][is_void] = np.inf, 0


def window_without(window: Window, eviction: FeatureEviction) -> Window:
    """It must have no spare room."""
    columns, values = window.cell_column, window.cell_value
    is_text = columns & 1 == 1
    values[is_text] = new_ids(eviction.stays)[values[is_text].astype(np.int64)]
    stays = ~np.where(
        is_text, values == UNKNOWN, np.isin(columns, _typed_columns_leaving(eviction))
    )
    row_starts = np.append(0, stays.cumsum())[window.row_starts]
    return window._replace(
        row_starts=row_starts, cell_column=columns[stays], cell_value=values[stays]
    )


def void_questions(forest: Forest) -> None:
    """Their answers have the old ids. None beats this one, which splits nothing."""
    waiting, best = forest.leaves["waiting"], forest.best_answers
    best["gain"][waiting], best["column"][waiting] = np.inf, NO_COLUMN


def drop_events(forest: Forest, eviction: ClassEviction | FeatureEviction) -> Records:
    """The highest ids first, so that no event changes the meaning of a later one."""
    leaving = np.flatnonzero(~eviction.stays)[::-1]
    kinds = np.full(
        len(leaving), DROP_CLASS if isinstance(eviction, ClassEviction) else DROP_FEATURE
    )
    if isinstance(eviction, FeatureEviction):
        columns = _typed_columns_leaving(eviction)
        leaving, kinds = np.append(leaving, columns), np.append(kinds, [DROP_COLUMN] * len(columns))
    events = np.zeros(len(leaving), CONTROL)
    events["leaf"], events["kind"] = leaving, kinds
    events["position"], events["digest"] = forest.clock["position"], forest.clock["digest"]
    return events


def observers_without(observers: Observers, events: Records, place: tuple[int, int]) -> Observers:
    """In the slice at `place`, which is its index and the number of slices."""
    ids, kinds, used = events["leaf"], events["kind"], observers.used[0]
    leaving = np.isin(np.arange(observers.slot_of.shape[1]), ids[kinds == DROP_CLASS])
    slots = observers.slot_of[:, leaving][observers.slot_of[:, leaving] > 0]
    observers.gaussians[slots] = observers.category_weights[slots] = 0
    observers.free_slots[used["free_slots"] :][: len(slots)] = slots
    used["free_slots"] += len(slots)

    columns = ids[(kinds == DROP_COLUMN) & (ids & 1 == 0)] >> 1
    own = columns[columns % place[1] == place[0]] // place[1]
    observers.gaussians[:, own[own < observers.gaussians.shape[1]]] = 0

    features, categories = ids[kinds == DROP_FEATURE][::-1], observers.categories
    kept = np.flatnonzero(~np.isin(categories["id"][: used["categories"]], features))
    used["categories"], categories[: len(kept)] = len(kept), categories[kept]
    new = categories["id"][: len(kept)]
    new -= features.searchsorted(new)
    observers.places_after[:] = 0
    observers.places_after[new] = np.arange(1, len(kept) + 1)
    return observers._replace(
        slot_of=observers.slot_of.compress(~leaving, 1),
        category_weights=observers.category_weights.take(kept, 1),
    )


def _typed_columns_leaving(eviction: FeatureEviction) -> Records:
    features = eviction.features
    return np.unique(features["typed_column"][~eviction.column_stays[features["column"]]])


def without_statistics(arrays: Arrays) -> Arrays:
    """Only the slices have those. Its leaves predict as before, and observe afresh."""
    clock, leaves = arrays["forest.clock"].copy(), arrays["forest.leaves"].copy()
    clock["answered"] = clock["decided"] = clock["asked"]
    leaves[["observed", "observed_at_last_try", "waiting"]] = 0
    observed = np.zeros_like(arrays["forest.observed_weights"])
    return {"forest.clock": clock, "forest.leaves": leaves, "forest.observed_weights": observed}
