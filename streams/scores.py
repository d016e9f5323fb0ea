"""Test-then-train scores, over the rows that have a label."""

import numpy as np

from streams.arrays import Int32s, Records, grown
from streams.compiled import kernel
from streams.events.predictions import NO_CLASS, PredictionBlock

_TALLY = np.dtype(
    [
        (name, "i8")
        for name in ("rows", "right", "majority_right", "no_change_right", "majority", "previous")
    ]
)
_BY_CLASS = np.dtype([("actual", "i8"), ("predicted", "i8")])


class Scores:
    """A null prediction counts as wrong, for the model and the baselines alike."""

    def __init__(self) -> None:
        self.rows = 0
        self._tally = np.zeros(1, _TALLY)
        self._by_class = np.zeros(0, _BY_CLASS)

    def add(self, block: PredictionBlock) -> None:
        self.rows += len(block.ids)
        self._by_class = grown(self._by_class, len(block.labels))
        _count(self._tally, self._by_class, block.predicted, block.actual)

    @property
    def labelled_rows(self) -> int:
        return int(self._tally["rows"][0])

    @property
    def accuracy(self) -> float:
        return self._share("right")

    @property
    def majority_accuracy(self) -> float:
        """Of always predicting the most frequent label so far."""
        return self._share("majority_right")

    @property
    def no_change_accuracy(self) -> float:
        """Of always predicting the previous label."""
        return self._share("no_change_right")

    @property
    def kappa(self) -> float:
        """Cohen's kappa. Chance stays below 1, because the first prediction is null."""
        rows = max(self.labelled_rows, 1)
        chance = float((self._by_class["actual"] / rows) @ (self._by_class["predicted"] / rows))
        return (self.accuracy - chance) / (1.0 - chance)

    def _share(self, name: str) -> float:
        return int(self._tally[name][0]) / max(self.labelled_rows, 1)


@kernel
def _count(tallies: Records, by_class: Records, predicted: Int32s, actual: Int32s) -> None:
    tally = tallies[0]
    for row in range(len(actual)):
        label = actual[row]
        if label == NO_CLASS:
            continue
        if predicted[row] != NO_CLASS:
            by_class[predicted[row]].predicted += 1
            tally.right += predicted[row] == label
            tally.majority_right += tally.majority == label
            tally.no_change_right += tally.previous == label
        tally.rows += 1
        tally.previous = label
        by_class[label].actual += 1
        if by_class[label].actual > by_class[tally.majority].actual:
            tally.majority = label
