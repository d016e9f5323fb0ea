"""A predictor only reads its model, and threads can share it."""

import json
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain

import numpy as np
import pytest

from streams.base.errors import Warnings
from streams.join.settings import JoinSettings
from streams.model.aggregator import Aggregator
from streams.model.encoder import FeatureEncoder
from streams.model.predictor import Predictor
from streams.trees.settings import LearnerSettings
from streams.values.inherited_codes import inherited_from
from streams.values.numerals import NUMERAL
from streams.values.packing import pack_rows
from tests.support.data import mixed_stream, numeric_stream, sparse_stream
from tests.support.entities import payments
from tests.support.runs import EAGER, Transcript, blocks_of, lines_of, trained

DMY, MDY, OPEN = "31/01/2026", "01/31/2026", "01/02/2026"
ODD_ROWS = [
    {},
    {"shop": "elsewhere", "a new column": 1.0, "x": "text", "y": 1e300},
    {"day": OPEN},
    {"day": MDY},
    {"day": OPEN, "other day": MDY},
    {"day": OPEN, "other day": DMY},
    {"day": OPEN},
]


def dated_stream(rows, seed=0):
    """No date shows the order of day and month, so any row to predict could settle it."""
    rng = random.Random(seed)
    months = [rng.randint(1, 12) for _ in range(rows)]
    return [({"day": f"2026-{month:02}-15"}, month == 1) for month in months]


MODELS = {
    "stacked": (mixed_stream, {}),
    "oza": (mixed_stream, EAGER),
    "regression": (numeric_stream, {"task": "regression"}),
    "sparse": (sparse_stream, {}),
    "full memory": (sparse_stream, {"memory_mb": 1}),
    "dates": (dated_stream, {}),
}


@cache
def saved_and_rows(name):
    stream_of, settings = MODELS[name]
    rows = [(row, None) for row in ODD_ROWS] + stream_of(300, seed=1)
    return trained(stream_of(2_000), **settings).saved(), rows


@pytest.fixture(params=MODELS)
def case(request):
    """A saved model, and rows to predict, of which most have a label."""
    return saved_and_rows(request.param)


def lines(predictor, rows, batch_size=4096):
    blocks = blocks_of(rows, batch_size)
    return lines_of(predictor.predict(block, 3, block.ids[0]) for block in blocks)


def next_prediction(saved, features):
    aggregator = Aggregator(saved.settings, 1, explain=3)
    aggregator.load(saved._replace(rows_predicted=0))
    return lines_of(aggregator.process(*blocks_of([(features, None)])))


@pytest.mark.slow
def test_a_row_gets_what_the_aggregator_would_predict_for_it_next(case):
    saved, rows = case
    predictor = Predictor(saved)
    for row in rows[:15]:
        assert lines(predictor, [row]) == next_prediction(saved, row[0])


@pytest.mark.slow
def test_a_row_gets_the_same_alone_in_a_block_and_in_any_order(case):
    saved, rows = case
    predictor = Predictor(saved)
    expected = lines(predictor, rows)
    assert lines(predictor, rows, 1) == lines(predictor, rows, 7) == expected
    [block] = blocks_of(rows)
    backwards = predictor.predict(block.take(np.arange(block.rows)[::-1]))
    assert np.array_equal(backwards.probabilities[::-1], predictor.predict(block).probabilities)


def test_a_block_of_many_parts_gets_the_same_as_its_rows(case):
    saved, rows = case
    predictor = Predictor(saved)
    few, many = (predictor.predict(*blocks_of(rows * times, 10**6)) for times in (1, 50))
    assert np.array_equal(many.probabilities, np.tile(few.probabilities, (50, 1)))


@pytest.mark.slow
def test_predicting_changes_no_bit_of_the_model(case):
    saved, rows = case
    predictor = Predictor(saved)

    def state():
        vocabulary = dict(vars(predictor.vocabulary))
        del vocabulary["_free_typed_columns"]  # iterators
        arrays = [saved.arrays, predictor._learner.snapshot(), predictor._encoder.arrays()]
        as_bytes = [{name: array.tobytes() for name, array in each.items()} for each in arrays]
        return as_bytes, pickle.dumps([vocabulary, predictor._encoder._warnings])

    before = state()
    lines(predictor, rows)
    lines(predictor, rows, 1)
    assert state() == before


@pytest.mark.slow
def test_threads_that_share_a_predictor_get_what_one_thread_gets(case):
    saved, rows = case
    predictor, interval = Predictor(saved), sys.getswitchinterval()
    expected = lines(Predictor(saved), rows)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            sizes = [3, 20, 100, 4096] * 6
            results = list(pool.map(lambda size: lines(predictor, rows, size), sizes))
    finally:
        sys.setswitchinterval(interval)
    assert results == [expected] * len(sizes)


def test_a_model_that_has_learned_nothing_predicts_null(preset):
    saved = trained([], **preset).saved()
    [line] = lines(Predictor(saved), [({"x": 1.0}, "a")])
    assert [line] == next_prediction(saved, {"x": 1.0})
    assert json.loads(line)["prediction"] is None


def test_splits_that_were_due_when_the_model_was_saved_are_made_first():
    saved, rows = saved_and_rows("oza")
    questions = saved.arrays["forest.questions"].copy()
    questions["due_at_row"] = 0
    due = saved._replace(arrays=saved.arrays | {"forest.questions": questions})
    aggregator = Aggregator(due.settings, 1, explain=3)
    aggregator.load(due._replace(rows_predicted=0))
    expected = lines_of(aggregator.process(*blocks_of([(row, None) for row, _ in rows])))
    assert lines(Predictor(due), rows) == expected != lines(Predictor(saved), rows)


def test_a_block_may_have_no_rows(case):
    saved, rows = case
    [block] = blocks_of(rows)
    assert Predictor(saved).predict(block.cut(0, 0)).ids == []


def features_of(block):
    return [json.loads(line)["features"] for line in block.to_json()]


def assert_each_is_read_as_if_it_came_next(settings, arrays, rows):
    def encoder():
        (fresh := FeatureEncoder(settings, Warnings())).load(arrays)
        return fresh

    stream = [(row, None) for row in rows]
    expected = [features_of(encoder().take(block))[0] for block in blocks_of(stream, 1)]
    assert features_of(encoder().read(*blocks_of(stream))) == expected
    return expected


@pytest.mark.parametrize("history", [[], [DMY], [DMY] * 3 + [MDY], [MDY] * 51 + [DMY] * 13])
def test_only_the_model_and_the_row_itself_settle_the_order_of_a_date(history):
    encoder, rng = FeatureEncoder(LearnerSettings(), Warnings()), random.Random(0)
    for block in blocks_of([({"t": text}, None) for text in history]):
        encoder.take(block)
    rows = [
        {name: rng.choice([DMY, MDY, OPEN]) for name in rng.sample("tuvw", 3)} for _ in range(40)
    ]
    assert_each_is_read_as_if_it_came_next(LearnerSettings(), encoder.arrays(), rows)


def test_no_row_takes_an_inherited_code_away_from_another():
    settings, arrays = LearnerSettings(categorical=["zip"]), inherited_from([("zip", "1234")])
    rows = [{"zip": NUMERAL + "01234"}, {"zip": NUMERAL + "001234"}, {"zip": 1234.0}]
    read = assert_each_is_read_as_if_it_came_next(settings, arrays, rows)
    assert read[0] == read[1] == read[2]


def arrays_of(aggregator):
    """All that a prediction reads."""
    learner = aggregator.learner
    parts = (
        [learner.forest]
        if hasattr(learner, "forest")
        else [learner.model, *learner._preparer.scales]
    )
    arrays = [array for part in parts for array in (part if isinstance(part, tuple) else [part])]
    return [array.tobytes() for array in (*arrays, *aggregator.positive.arrays().values())]


LIVE = {name: MODELS[name] for name in ("stacked", "oza", "regression", "full memory")}
LIVE["history"] = (payments, {"time_field": "time", "entities": ["card"]})


@pytest.mark.slow
@pytest.mark.parametrize("name", LIVE)
def test_an_aggregator_can_be_read_between_any_two_outputs_and_is_not_changed(name):
    stream_of, settings = LIVE[name]
    stream, settings = stream_of(700), LearnerSettings(**settings)
    join = JoinSettings(alert_rate=0.1, interval=0.9)
    answers = Transcript(blocks := blocks_of(stream, 150), settings, 1).answers
    # The newest features and classes are those that a block in hand has yet to teach.
    [asked] = blocks_of([(row, None) for row in ODD_ROWS] + stream[::25])

    def run(aggregator, reads):
        waits = 0
        # All rows come first, so it waits within a block for each of the answers.
        for event in [*blocks, *answers]:
            for output in chain(aggregator.process(event), [None]):
                if reads:
                    before = arrays_of(aggregator)
                    assert np.isfinite(Predictor(aggregator).predict(asked, 3).probabilities).all()
                    assert arrays_of(aggregator) == before
                yield output
            waits += bool(aggregator.awaited_slices)
        assert waits > 3

    aggregator = Aggregator(settings, 1, explain=3, join=join)
    expected = lines_of(run(Aggregator(settings, 1, explain=3, join=join), reads=False))
    assert lines_of(run(aggregator, reads=True)) == expected
    assert len(expected) == len(stream)
    row = pack_rows([len(stream)], ["next"], [stream[-1][0]], [None])
    said = Predictor(aggregator).predict(row, 3, len(stream)).to_json()
    assert said == lines_of(aggregator.process(row))


def test_predictions_name_the_version_and_the_times_of_their_rows():
    stream = payments(100)
    saved = trained(stream, time_field="time").saved()._replace(model_version=5)
    predictions = Predictor(saved).predict(*blocks_of(stream[:2]))
    assert predictions.model_version == 5
    assert predictions.times.tolist() == [1_000 * row["time"] for row, _ in stream[:2]]


@pytest.mark.slow
def test_a_predictor_that_expects_single_rows_gives_them_the_same(case):
    saved, rows = case
    saved = saved._replace(interval=0.8) if saved.settings.is_regression else saved
    predictor, blocks = Predictor(saved), blocks_of(rows[:40] * 2, 1)
    expected = lines_of(map(predictor.predict, blocks))
    predictor.expect_single_rows()
    assert lines_of(map(predictor.predict, blocks)) == expected
