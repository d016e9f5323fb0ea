"""Predictions as the aggregator makes them, and as users read them."""

from itertools import pairwise
from operator import itemgetter, mul
from typing import Any, NamedTuple

import numpy as np
import orjson

from streams.base.arrays import Floats, Int32s, Int64s, Records
from streams.events.public import Id, Label, keys_of
from streams.events.rows import NULL_KEY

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
_BY_ALERT = (b"", b',"alert":false', b',"alert":true')
_EXACT_MS = 2**53  # A Kafka timestamp can be larger than a float holds.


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
    shard: int | None = None  # if the model has several

    @property
    def estimates(self) -> Floats:
        """In regression. NaN until a label has been seen."""
        return np.where(self.classes_seen > 0, self.probabilities[:, 0], np.nan)

    def to_json(self) -> list[bytes]:
        """One `Prediction` event for each row."""
        # Filling in a template is twice as fast as building and dumping a dictionary for each row.
        names, ending = self.class_names, self._ending()
        if names is None:
            return self._estimates_as_json(*ending)
        return self._classes_as_json(names, *ending)

    def to_json_lines(self) -> bytes:
        return b"\n".join([*self.to_json(), b""])

    def record_keys(self) -> list[bytes | None] | None:
        """By row. None if each is its id."""
        if self.carried is None or all(key is None for _, _, key in self.carried):
            return None
        return [
            of_id if key is None else None if key is NULL_KEY else key.encode("latin-1")
            for (_, _, key), of_id in zip(self.carried, keys_of(self.ids), strict=True)
        ]

    def record_headers(self) -> list[list[tuple[str, bytes | None]]] | None:
        """By row. None if no row has any."""
        if self.carried is None or not any(map(itemgetter(1), self.carried)):
            return None
        return [
            [(name, None if text is None else text.encode("latin-1")) for name, text in pairs or ()]
            for _, pairs, _ in self.carried
        ]

    def _ending(self) -> tuple[bytes, list[list[bytes]]]:
        """The template of what follows the prediction itself, and a column for each of its gaps."""
        template, columns = b"", []
        if self.ranked is not None and self.ranked["alert"].any():
            template += b"%b"
            columns.append(list(map(_BY_ALERT.__getitem__, self.ranked["alert"].tolist())))
        template += b',"model_version":%d' % self.model_version
        if self.shard is not None:
            template += b',"shard":%d' % self.shard
        optional: dict[bytes, list[bytes]] = {}  # with nothing for a row that lacks the field
        if self.times is not None:
            optional[b"event_time_ms"] = _json_times(self.times)
        if self.carried is not None:
            optional[b"pass_through"] = [(text or "").encode() for text, _, _ in self.carried]
        if self.effects is not None:
            optional[b"explanation"] = list(map(orjson.dumps, self.effects.by_row()))
        for name, values in optional.items():
            if all(values):
                template += b',"%b":%%b' % name
                columns.append(values)
            elif any(values):
                template += b"%b"
                columns.append([value and b',"%b":%b' % (name, value) for value in values])
        return template + b"}", columns

    def _estimates_as_json(self, ending: bytes, columns: list[list[bytes]]) -> list[bytes]:
        seqs = range(self.first_seq, self.first_seq + len(self.ids))
        template, numbers = b'{"id":%b,"seq":%d,"prediction":%b', [self.estimates]
        if self.bounds is not None:
            template += b',"lower":%b,"upper":%b'
            numbers += [np.where(self.classes_seen > 0, each, np.nan) for each in self.bounds.T]
        ids = map(orjson.dumps, self.ids)
        fields = zip(ids, seqs, *map(json_numbers, numbers), *columns, strict=True)
        return list(map((template + ending).__mod__, fields))

    def _classes_as_json(
        self, class_names: list[str], ending: bytes, columns: list[list[bytes]]
    ) -> list[bytes]:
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
                *(column[start:stop] for column in columns),
                strict=True,
            )
            events += map((_template(class_names[:classes]) + ending).__mod__, fields)
        return events


def _json_times(times: Floats) -> list[bytes]:
    """In whole milliseconds. Empty for a row with no time, or an impossible one."""
    is_known = np.abs(times) < _EXACT_MS
    texts = json_numbers(np.floor(np.where(is_known, times, 0)).astype(np.int64))
    return texts if is_known.all() else list(map(mul, texts, is_known.tolist()))


def json_numbers(values: Floats | Int64s) -> list[bytes]:
    """NaN becomes null."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")


def _template(class_names: list[str]) -> bytes:
    entries = b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in class_names)
    return b'{"id":%b,"seq":%d,"prediction":%b,"probabilities":{' + entries + b"}"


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
