"""A whole model at one row, as a model file or a kept version holds it."""

from typing import NamedTuple

from streams.base.state import Arrays
from streams.events.public import Label
from streams.trees.settings import LearnerSettings
from streams.trees.vocabulary.vocabulary import SavedVocabulary

SAVED_JOIN_SETTINGS = ("expired_label", "positive", "alert_rate", "interval")


class SavedModel(NamedTuple):
    """Statistics are included. Nothing in it depends on the slices."""

    settings: LearnerSettings
    vocabulary: SavedVocabulary
    rows_predicted: int
    arrays: Arrays
    target: str | None = None  # the column that it was trained on, if that was in a file
    weight: str | None = None  # and the one that held weights
    expired_label: Label | None = None
    positive: Label | None = None
    alert_rate: float | None = None
    interval: float | None = None
    model_version: int = 0
