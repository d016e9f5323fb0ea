"""The predictions of several shards, back in the order of their rows."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s
from streams.base.limits import MAX_CLASSES
from streams.events.predictions import NO_CLASS, PredictionBlock, Votes
from streams.events.public import Id, Label
from streams.metrics.positive import PositiveClass
from streams.model.saved_model import SavedModel
from streams.model.shards.replies import ShardVotes
from streams.values.labels import class_name


def in_row_order(parts: Iterable[tuple[Int64s, list[bytes]]], rows: int) -> list[bytes]:
    """Each part is the places of some rows, and their events."""
    ordered = np.empty(rows, object)
    for places, events in parts:
        ordered[places] = np.fromiter(events, object, len(events))
    return list(ordered.tolist())


class ShardPredictions(NamedTuple):
    """Of consecutive rows. All fields but the first are as in a `PredictionBlock`."""

    parts: list[tuple[Int64s, ShardVotes]]  # each after the places of its rows
    ids: list[Id]
    given_labels: list[Label]
    given: Int32s
    times: Floats | None
    label_times: Floats | None = None


class Merger:
    """Makes one block for the scores.

    Each shard numbers the classes and finds the positive one by itself, so their ranks do not
    compare. They are given anew, with the positive class of the whole stream.
    """

    def __init__(self, is_regression: bool, start: SavedModel | None, named: Label | None) -> None:
        self._is_regression, self._rows = is_regression, 0
        self.labels = list(start.vocabulary.labels if start else ())
        self.names = list(map(class_name, self.labels))
        self._ids = {name: at for at, name in enumerate(self.names)}
        self._positive = PositiveClass(self, is_regression)
        if start:
            self._positive.load(start.arrays)
        self._positive.configure(named, None)

    def merged(self, whole: ShardPredictions) -> PredictionBlock:
        first_row, self._rows = self._rows, self._rows + len(whole.ids)
        block = PredictionBlock(
            first_row,
            whole.ids,
            [],
            None,
            np.full(len(whole.ids), NO_CLASS, np.int32),
            np.empty(len(whole.ids), np.int32),
            np.empty((len(whole.ids), 1)),
            None,
            whole.given_labels,
            whole.given,
            whole.times,
            whole.label_times,
        )
        return (_with_estimates if self._is_regression else self._with_classes)(block, whole)

    def _with_classes(self, block: PredictionBlock, whole: ShardPredictions) -> PredictionBlock:
        given = self._classes_given(whole)
        labels, ids = list(self.labels), dict(self._ids)
        for _, part in whole.parts:  # A shard of a loaded model may know more.
            for label, name in zip(part.labels, part.class_names, strict=True):
                if ids.setdefault(name, len(ids)) == len(labels):
                    labels.append(label)
        votes = Votes.blank(len(block.ids), max(1, len(ids)), 0)
        votes.classes_seen[:], alerts = len(ids), np.empty(len(block.ids), np.int8)
        for places, part in whole.parts:
            columns = np.array([*map(ids.__getitem__, part.class_names), NO_CLASS], np.int32)
            votes.probabilities[places[:, None], columns[:-1]] = part.probabilities
            votes.predicted[places], alerts[places] = columns[part.predicted], part.alerts
        ranked = self._positive.rank(votes, given)
        ranked["alert"] = alerts
        return block._replace(
            labels=labels,
            class_names=list(ids),
            predicted=votes.predicted,
            classes_seen=votes.classes_seen,
            probabilities=votes.probabilities,
            ranked=ranked,
        )

    def _classes_given(self, whole: ShardPredictions) -> Int32s:
        """By row. They are numbered in the order in which they come, so blocks change nothing."""
        names, given = list(map(class_name, whole.given_labels)), whole.given
        if not self._ids.keys() >= set(names):
            for code in dict.fromkeys(given[given >= 0].tolist()):
                if names[code] not in self._ids and len(self._ids) < MAX_CLASSES:
                    self._ids[names[code]] = len(self._ids)
                    self.names.append(names[code])
                    self.labels.append(whole.given_labels[code])
        ids = [self._ids.get(name, NO_CLASS) for name in names]
        return np.array([*ids, NO_CLASS], np.int32)[given]


def _with_estimates(block: PredictionBlock, whole: ShardPredictions) -> PredictionBlock:
    bounds = np.empty((len(block.ids), whole.parts[0][1].bounds.shape[1]))
    for places, part in whole.parts:
        block.classes_seen[places] = part.classes_seen
        block.probabilities[places], bounds[places] = part.probabilities[:, :1], part.bounds
    return block._replace(bounds=bounds if bounds.size else None)
