"""Predicting from a saved model, which is only read."""

import threading
from collections import deque

import numpy as np

from streams.events.predictions import NO_CLASS, PredictionBlock, Votes
from streams.events.rows import RowBlock
from streams.metrics.positive import PositiveClass
from streams.model.aggregator import Aggregator
from streams.model.saved_model import SavedModel
from streams.values.packing import pack_rows


class Predictor:
    """A row gets the prediction that the model's aggregator would make if the row came next.

    No other row has an effect on it, in the same block or another. Threads can share one predictor,
    and its kernels release the GIL.
    """

    def __init__(self, saved: SavedModel) -> None:
        aggregator = Aggregator(saved.settings, slices=1)
        aggregator.load(saved)  # Nothing is learned, so no statistics need its outputs.
        # An empty row loads the kernels, and lets `oza` make any split that is already due.
        deque(aggregator.step_through(pack_rows([0], [0], [{}], [None])), maxlen=0)
        self.history, is_regression = aggregator.history, saved.settings.task == "regression"
        self._positive = PositiveClass(aggregator.vocabulary.classes, is_regression)
        self._positive.load(saved.arrays)
        self._positive.configure(saved.positive, saved.alert_rate)
        self._coverage = (is_regression and saved.interval) or 0.0
        self.vocabulary, self.free_text = aggregator.vocabulary, aggregator.free_text
        self._encoder, self._learner = aggregator.encoder, aggregator.learner
        self._per_thread = threading.local()

    def predict(self, block: RowBlock, explain: int = 0, first_seq: int = 0) -> PredictionBlock:
        """With up to `explain` effects for each row. Labels and weights play no part."""
        return self.predict_encoded(
            self.history.read(self._encoder.read(block)), explain, first_seq
        )

    def predict_encoded(
        self, block: RowBlock, explain: int = 0, first_seq: int = 0, is_stream: bool = False
    ) -> PredictionBlock:
        """For a block that has been through a `FeatureEncoder` and a `History` already.

        The rows of a stream move the threshold of alerts, so only one thread may give those.
        """
        own, vocabulary = self._per_thread, self.vocabulary
        if not hasattr(own, "ensemble"):
            own.ensemble = self._learner.ensemble()
        block = self.free_text.read(block)
        votes = Votes.blank(block.rows, max(1, len(vocabulary.labels)), explain, self._coverage)
        own.ensemble.predict(block, vocabulary.ids_of(block), votes)
        named = vocabulary.predictions(votes, first_seq, block.ids, block.labels, block.row_label)
        if self._positive.alerts_sent is None:
            return named
        unlearned = np.full(block.rows, NO_CLASS, np.int32)
        return named._replace(ranked=self._positive.rank(votes, unlearned, read_only=not is_stream))
