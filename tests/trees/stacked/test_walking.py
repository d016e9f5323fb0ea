import pandas as pd
import pytest

from streams import BoostedVHTClassifier
from tests.support.data import drifting_stream


@pytest.mark.slow
def test_one_row_goes_down_the_boosted_trees_as_a_tile_does_also_past_empty_ranges():
    model, stream = BoostedVHTClassifier(), drifting_stream(1_000, [])
    for row, label in stream:
        model.learn_one(row, label)
    model.predict_one(row)
    before = model.predict_proba_one(row)
    splits = model._model.aggregator.learner.booster.head.forest.splits
    splits["low"][::2, 0], splits["high"][::2, 0] = 1, 0
    rows = [row for row, _ in stream[-20:]]
    by_tile = model.predict_proba_many(pd.DataFrame(rows)).to_dict("records")
    assert list(map(model.predict_proba_one, rows)) == by_tile
    assert by_tile[-1] != before
