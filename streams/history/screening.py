"""Choosing the few candidate features that the learner gets: those that explain its mistakes.

For each learned row, one class is drawn from the probabilities that the model gave it. If the model
is right about its own doubt, the label and the draw are alike whatever a feature says. So only the
rows in which they differ are kept, and a feature is selected if it tells the two apart by more than
chance would, in a chi-square test on its quantiles. In regression the two are the target and the
estimate.
"""

import numpy as np

from streams.base.array_checks import MOST, array_of, require_within
from streams.base.arrays import Booleans, Bytes, Float32s, Floats, Int32s, Int64s, UInt16s
from streams.base.state import Arrays
from streams.events.predictions import Votes
from streams.history.layout import MOST_CLASSES
from streams.history.packing import blank, rearranged, unpacked
from streams.kernels.compiled import kernel
from streams.kernels.draws import mix, uniform_of

_KEPT_MISTAKES, _FEWEST_MISTAKES = 4_096, 24
_QUANTILES = 8
_BINS = MOST_CLASSES + 2  # A class has its own, and one is for missing values.
# In standard deviations of chance, which exceeds it about once in 75,000 tests.
_EVIDENCE = 4.2
# The learner gets time to use these, after which their likes no longer explain its mistakes.
_MOST_AT_ONCE = 8
_SHORTLIST = 64
# A tree tries only some columns, so a strong signal should come in by more than one.
_SHARE_EXPLAINED = 0.5
# After a screening that finds nothing, the next waits for twice as many new mistakes.
_MOST_PATIENCE = 8 * _KEPT_MISTAKES

_LABEL, _DRAW, _LIKELIEST = range(3)
_MISTAKES = 0  # the first of a screen's counts


class Screen:
    def __init__(self) -> None:
        self._counts = np.zeros(3, np.int64)
        self._features = blank(0, 0)  # These two are a ring.
        self._classes = np.zeros((0, 3), np.int32)

    def note(
        self,
        features: UInt16s,
        labels: tuple[Floats, Floats],
        votes: Votes,
        number_of_class: Int32s,
    ) -> None:
        """`labels` are by row, with how many came before each. Regression has no classes."""
        rows = min(_KEPT_MISTAKES, int(self._counts[_MISTAKES]) + len(features))
        if rows > len(self._classes) or features.shape[1] > self._features.shape[1]:
            self._resize(min(_KEPT_MISTAKES, max(2 * rows, len(self._classes))), features.shape[1])
        _note(self._counts, self._features, self._classes, features, labels, votes, number_of_class)

    @property
    def is_due(self) -> bool:
        mistakes, screened_at, patience = self._counts.tolist()
        return bool(mistakes >= screened_at + max(patience, _FEWEST_MISTAKES))

    def select(self, places: Int32s, is_class: Booleans, classes: list[int]) -> list[int]:
        """Among some candidates. `classes` are those that have summaries."""
        mistakes, _, patience = self._counts.tolist()
        self._resize(len(self._classes), max(self._features.shape[1], int(places.max()) + 1))
        rows = min(mistakes, _KEPT_MISTAKES)
        values = unpacked(self._features[:rows], places)
        chosen = _forward_selection(values, is_class, self._classes[:rows], classes)
        patience = rows // 4 if chosen else max(rows // 4, 2 * patience * (mistakes > rows))
        self._counts[1:] = mistakes, min(patience, _MOST_PATIENCE)
        return chosen

    def rearrange(self, old_places: Int64s) -> None:
        self._features = rearranged(self._features, old_places)

    def arrays(self, width: int) -> Arrays:
        self._resize(len(self._classes), width)
        rows = self._counts[_MISTAKES]
        kept: Arrays = {"features": self._features[:rows], "classes": self._classes[:rows]}
        return {"counts": self._counts} | kept

    def load(self, arrays: Arrays, width: int) -> None:
        self._counts = array_of(arrays, "counts", np.int64, 3).copy()
        require_within(self._counts, 0, MOST, "history.screen")
        rows = min(int(self._counts[_MISTAKES]), _KEPT_MISTAKES)
        self._features = array_of(arrays, "features", np.uint16, rows, width).copy()
        self._classes = array_of(arrays, "classes", np.int32, rows, 3).copy()

    def _resize(self, rows: int, width: int) -> None:
        old, classes = self._features, self._classes
        if (rows, width) != old.shape:
            self._features, self._classes = blank(rows, width), np.zeros((rows, 3), np.int32)
            self._features[: len(old), : old.shape[1]], self._classes[: len(old)] = old, classes


@kernel
def _note(
    counts: Int64s,
    kept_features: UInt16s,
    kept_classes: Int32s,
    features: UInt16s,
    labels: tuple[Floats, Floats],
    votes: Votes,
    number_of_class: Int32s,
) -> None:
    for row in range(len(features)):
        label, chances = labels[0][row], votes.probabilities[row]
        if np.isnan(label) or not votes.classes_seen[row]:
            continue
        if len(number_of_class):
            left, drawn = uniform_of(mix(np.uint64(0), int(labels[1][row]))) - chances[0], 0
            while left > 0 and drawn + 1 < votes.classes_seen[row]:
                drawn += 1
                left -= chances[drawn]
            actual, draw = int(label), int(number_of_class[drawn])
            likeliest = int(number_of_class[votes.predicted[row]])
        else:  # Above and below, as if they were classes.
            actual, draw, likeliest = 1 + int(label > chances[0]), 1 + int(label < chances[0]), 1
        if actual != draw:
            at = counts[_MISTAKES] % _KEPT_MISTAKES
            kept_classes[at, _LABEL], kept_classes[at, _DRAW] = actual, draw
            kept_classes[at, _LIKELIEST] = likeliest
            for place in range(features.shape[1]):
                kept_features[at, place] = features[row, place]
            counts[_MISTAKES] += 1


def _forward_selection(
    values: Float32s, is_class: Booleans, mistakes: Int32s, classes: list[int]
) -> list[int]:
    """Each is tested on what those before it leave unexplained, so that few say the same."""
    bins, (label, draw, likeliest) = _binned(values, is_class, classes), mistakes.T
    # First whether the model is too sure or not sure enough, and then whether of each class.
    wanted = [likeliest, *(classes if len(classes) > 2 else classes[:1])]
    residuals = np.stack([1.0 * (label == each) - (draw == each) for each in wanted], axis=1)
    residuals -= residuals.mean(axis=0)
    # Among hundreds of classes, all that shows is that a label comes again.
    right, wrong = (values[is_class][:, None] == [label, draw]).sum(axis=2).T
    again = np.zeros(len(values))
    again[is_class] = (right - wrong) / np.sqrt(right + wrong + 1)
    left, chosen = np.arange(len(values)), list[int]()
    while len(chosen) < _MOST_AT_ONCE:
        evidence = np.maximum(_evidence(bins[left], residuals), again[left]).round(6)
        order = np.argsort(-evidence, kind="stable")[:_SHORTLIST]
        if not len(left := left[order[evidence[order] >= _EVIDENCE]]):
            break
        chosen.append(int(left[0]))
        own, left = bins[left[0]], left[1:]
        for each in residuals.T:
            each -= _SHARE_EXPLAINED * (np.bincount(own, each) / (np.bincount(own) + 1.0))[own]
    return chosen


def _evidence(bins: Bytes, residuals: Floats) -> Floats:
    """By feature, in standard deviations of chance."""
    scores = np.zeros((2, len(bins), 2))
    _score(bins, residuals, np.empty((_BINS, 2, residuals.shape[1])), scores)
    freedom = np.maximum(scores[1], 1.0)
    ratio = np.maximum(scores[0] / freedom, 1.0)
    evidence: Floats = np.sqrt((freedom * np.abs(ratio - 1.0 - np.log(ratio))).max(axis=1))
    return evidence


def _binned(values: Float32s, is_class: Booleans, classes: list[int]) -> Bytes:
    ordered, present = np.sort(values, axis=1), np.count_nonzero(values == values, axis=1)
    ranks = present[:, None] * np.arange(1, _QUANTILES) // _QUANTILES
    bins = np.empty(values.shape, np.uint8)
    _bin(values, np.take_along_axis(ordered, ranks, axis=1), bins)
    of_classes = values[is_class]
    places = np.where(np.isnan(of_classes), 0, 1)
    for at, number in enumerate(classes):
        places[of_classes == number] = 2 + at
    bins[is_class] = places
    return bins


@kernel
def _bin(values: Float32s, edges: Float32s, bins: Bytes) -> None:
    """A value that is an edge has a bin of its own, since that is often one that stands out."""
    for feature in range(len(values)):
        own, out = values[feature], bins[feature]
        for row in range(len(own)):
            out[row] = own[row] == own[row]
        for at in range(edges.shape[1]):
            edge = edges[feature, at]
            is_common = at + 1 < edges.shape[1] and edges[feature, at + 1] == edge
            for row in range(len(own)):
                out[row] += (own[row] > edge) + (is_common & (own[row] >= edge))


@kernel
def _score(bins: Bytes, residuals: Floats, sums: Floats, scores: Floats) -> None:
    """A chi-square and its degrees of freedom: for the first residual, and for all the others."""
    for feature in range(len(bins)):
        sums[:] = 0.0
        for row in range(bins.shape[1]):
            at = bins[feature, row]
            for each in range(residuals.shape[1]):
                sums[at, 0, each] += residuals[row, each]
                sums[at, 1, each] += residuals[row, each] ** 2
        for at in range(_BINS):
            for each in range(residuals.shape[1]):
                total, squares = sums[at, 0, each], sums[at, 1, each]
                scores[0, feature, min(each, 1)] += total**2 / (squares + 1.0)
                scores[1, feature, min(each, 1)] += min(squares, 1.0)
