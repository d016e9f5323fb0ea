"""Predictions as the aggregator makes them, and as users read them."""

from typing import NamedTuple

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
        labels = [*self.labels, None]
        seen = self.classes_seen.tolist()
        names = {count: self.class_names[:count] for count in set(seen)}
        return [
            orjson.dumps(
                {
                    "id": id_,
                    "seq": seq,
                    "prediction": labels[predicted],
                    "probabilities": dict(zip(names[count], probabilities)),  # noqa: B905
                }
            )
            for seq, id_, predicted, count, probabilities in zip(
                range(self.first_seq, self.first_seq + len(seen)),
                self.ids,
                self.predicted.tolist(),
                seen,
                self.probabilities.tolist(),
                strict=True,
            )
        ]
