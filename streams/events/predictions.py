"""Predictions as the aggregator makes them, and as users read them."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from streams.arrays import Floats, Int32s
from streams.events.public import Id, Label

NO_CLASS = -1


class PredictionBlock(NamedTuple):
    first_seq: int
    ids: list[Id]
    labels: list[Label]  # by class, as first spelled
    class_names: list[str]
    predicted: Int32s  # a class, or NO_CLASS
    actual: Int32s
    classes_seen: Int32s  # how many of each row's probabilities count
    probabilities: Floats

    def to_json(self) -> list[bytes]:
        """One `Prediction` event for each row."""
        # Filling in a template is twice as fast as building and dumping a dictionary for each row.
        labels = [*map(orjson.dumps, self.labels), b"null"]
        new_class_rows = (np.flatnonzero(np.diff(self.classes_seen)) + 1).tolist()
        events: list[bytes] = []
        for start, stop in pairwise([0, *new_class_rows, len(self.ids)]):
            classes = int(self.classes_seen[start])
            table = self.probabilities[start:stop, :classes].ravel()
            numbers = orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",")
            fields = zip(
                map(orjson.dumps, self.ids[start:stop]),
                range(self.first_seq + start, self.first_seq + stop),
                map(labels.__getitem__, self.predicted[start:stop].tolist()),
                *[iter(numbers)] * classes,
                strict=True,
            )
            events += map(_template(self.class_names[:classes]).__mod__, fields)
        return events


def _template(class_names: list[str]) -> bytes:
    entries = b",".join(orjson.dumps(name).replace(b"%", b"%%") + b":%b" for name in class_names)
    return b'{"id":%b,"seq":%d,"prediction":%b,"probabilities":{' + entries + b"}}"
