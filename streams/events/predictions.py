"""Predictions as the aggregator makes them, and as users read them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import orjson

from streams.base.arrays import Floats, Int32s, Int64s, Records
from streams.events.public import Id, Label

NO_CLASS = -1

NO_ALERT, ALERT = 1, 2  # or 0 for a model that raises none
# What a prediction said of the positive class. streams/metrics/positive.py explains sides.
RANKED = np.dtype(
    [
        ("rank", "i2"),
        ("positive", "i2"),  # the class, or NO_CLASS while the model knows none
        ("all_but", "i2"),  # NO_CLASS, or the only class that counts as negative
        ("side", "i1"),  # of the positive class
        ("alert", "i1"),
        ("era", "u1"),  # It moves on when earlier ranks turn out to have been of another class.
    ]
)
_ENDS_BY_ALERT = (b"}", b',"alert":false}', b',"alert":true}')


class Effects(NamedTuple):
    names: list[str]
    columns: Int32s  # by row: indices into `names`, then -1s
    sizes: Floats

    def by_row(self) -> list[list[dict[str, str | float]]]:
        return [
            [
                {"feature": self.names[column], "effect": size}
                for column, size in zip(columns, sizes, strict=True)
                if column >= 0
            ]
            for columns, sizes in zip(self.columns.tolist(), self.sizes.tolist(), strict=True)
        ]


class PredictionBlock(NamedTuple):
    first_seq: int
    ids: list[Id]
    labels: list[Label]  # by class, as first spelled
    class_names: list[str] | None  # None in regression
    predicted: Int32s  # a class, or NO_CLASS
    classes_seen: Int32s  # how many of each row's probabilities count
    probabilities: Floats  # or, in regression, the one estimate
    effects: Effects | None
    given_labels: list[Label]
    given: Int32s  # the label that each row came with, for scores, or NO_LABEL
    times: Floats | None = None  # each row's event time, as in a `RowBlock`
    label_times: Floats | None = None  # when each given label arrives, if that is later
    ranked: Records | None = None  # in classification
    bounds: Floats | None = None  # by row: the ends of its interval, in regression
    model_version: int = 0
    carried: list[Any] | None = None  # by row, as in a `RowBlock`

    @property
    def estimates(self) -> Floats:
        """In regression. NaN until a label has been seen."""
        return np.where(self.classes_seen > 0, self.probabilities[:, 0], np.nan)

    def to_json(self) -> list[bytes]:
        """One `Prediction` event for each row."""
        names = self.class_names
        events = self._estimates_as_json() if names is None else self._classes_as_json(names)
        if self.ranked is not None and self.ranked["alert"].any():
            ends = map(_ENDS_BY_ALERT.__getitem__, self.ranked["alert"].tolist())
            events = [event[:-1] + end for event, end in zip(events, ends, strict=True)]
        if self.effects is None:
            return events
        return [
            b'%b,"explanation":%b}' % (event[:-1], orjson.dumps(effects))
            for event, effects in zip(events, self.effects.by_row(), strict=True)
        ]

    def to_json_lines(self) -> bytes:
        return b"\n".join([*self.to_json(), b""])

    def _estimates_as_json(self) -> list[bytes]:
        seqs = range(self.first_seq, self.first_seq + len(self.ids))
        template, numbers = b'{"id":%b,"seq":%d,"prediction":%b}', [self.estimates]
        if self.bounds is not None:
            template = template[:-1] + b',"lower":%b,"upper":%b}'
            numbers += [np.where(self.classes_seen > 0, each, np.nan) for each in self.bounds.T]
        fields = zip(map(orjson.dumps, self.ids), seqs, *map(json_numbers, numbers), strict=True)
        return list(map(template.__mod__, fields))

    def _classes_as_json(self, class_names: list[str]) -> list[bytes]:
        # Filling in a template is twice as fast as building and dumping a dictionary for each row.
        labels = [*map(orjson.dumps, self.labels), b"null"]
        new_class_rows = (np.flatnonzero(np.diff(self.classes_seen)) + 1).tolist()
        events: list[bytes] = []
        for start, stop in pairwise([0, *new_class_rows, len(self.ids)]):
            classes = int(self.classes_seen[start])
            numbers = json_numbers(self.probabilities[start:stop, :classes].ravel())
            fields = zip(
                map(orjson.dumps, self.ids[start:stop]),
                range(self.first_seq + start, self.first_seq + stop),
                map(labels.__getitem__, self.predicted[start:stop].tolist()),
                *[iter(numbers)] * classes,
                strict=True,
            )
            events += map(_template(class_names[:classes]).__mod__, fields)
        return events


def json_numbers(values: Floats) -> list[bytes]:
    """NaN becomes null."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def _template(class_names: list[str]) -> bytes:
    entries = b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in class_names)
    return b'{"id":%b,"seq":%d,"prediction":%b,"probabilities":{' + entries + b"}}"


class Votes(NamedTuple):
    """The outputs for a run of rows."""

    predicted: Int32s
    classes_seen: Int32s
    probabilities: Floats  # or, in regression, the one estimate
    effect_columns: Int32s  # the columns that moved each row most, then -1s
    effects: Floats
    bounds: Floats  # in regression, the ends of an interval that should hold this share of targets
    coverage: float  # or 0 for no interval

    @classmethod
    def blank(cls, rows: int, classes: int, effects: int, coverage: float = 0.0) -> "Votes":
        return cls(
            np.empty(rows, np.int32),
            np.empty(rows, np.int32),
            np.zeros((rows, classes)),
            np.empty((rows, effects), np.int32),
            np.empty((rows, effects)),
            np.empty((rows, 2 if coverage else 0)),
            coverage,
        )

    def take(self, rows: slice | Int64s) -> "Votes":
        predicted, seen, chances, columns, effects, bounds, coverage = self
        of_effects = columns[rows], effects[rows]
        return Votes(
            predicted[rows], seen[rows], chances[rows], *of_effects, bounds[rows], coverage
        )
