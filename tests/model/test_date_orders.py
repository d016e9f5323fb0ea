"""The order of day and month, as earlier rows settle it."""

import io
import json
import random
from datetime import date, timedelta

import numpy as np
import pytest

from streams import BoostedVHTClassifier
from streams.base.errors import RiparianError, Warnings
from streams.base.state import State
from streams.model.aggregator import Aggregator
from streams.model.encoder import FeatureEncoder
from streams.model.model_file import read_model, write_model
from streams.trees.settings import LearnerSettings
from tests.support.commands import error_of, output_of, write_csv
from tests.support.runs import blocks_of, prediction_lines, trained

DMY, MDY, OPEN = "31/01/2026", "01/31/2026", "01/02/2026"


def months(*rows, batch_size=99, encoder=None):
    """Of column t. A text stands for a row with that column alone."""
    encoder = encoder or FeatureEncoder(LearnerSettings(), Warnings())
    stream = [(row if isinstance(row, dict) else {"t": row}, None) for row in rows]
    blocks = map(encoder.take, blocks_of(stream, batch_size))
    return [
        json.loads(line)["features"].get("t.month") for each in blocks for line in each.to_json()
    ]


def dated_stream(rows, pattern="%d/%m/%Y"):
    rng = random.Random(0)
    days = [date(2026, 1, 1) + timedelta(rng.randrange(365)) for _ in range(rows)]
    return [({"t": f"{day:{pattern}}"}, day.month <= 6) for day in days]


def test_a_date_settles_the_order_for_the_rows_after_it_alone():
    assert months(OPEN, DMY, OPEN) == [None, 1, 2]
    assert months(OPEN, MDY, OPEN) == [None, 1, 1]


def test_a_column_goes_by_the_others_until_it_shows_its_own_order():
    assert months({"u": DMY}, OPEN, MDY, {"u": DMY}, OPEN) == [None, 2, 1, None, 1]
    assert months({"t": OPEN, "u": DMY}) == months({"u": DMY, "t": OPEN}) == [2]


def test_a_stray_date_changes_nothing_and_a_new_format_takes_over():
    assert months(*[DMY] * 9, MDY, OPEN)[-1] == months(MDY, *[DMY] * 9, OPEN)[-1] == 2
    assert months(*[DMY] * 500, *[MDY] * 60, OPEN)[-1] == 1


def test_producers_that_disagree_leave_the_order_open_with_a_warning():
    encoder = FeatureEncoder(LearnerSettings(), warnings := Warnings())
    assert months(DMY, OPEN, encoder=encoder)[-1] == 2
    assert not warnings.take()
    assert months(*[DMY, MDY] * 50, OPEN, encoder=encoder)[-1] is None
    assert ["date_order" in each.message for each in warnings.take()] == [True]


@pytest.mark.slow
def test_the_order_never_depends_on_blocks():
    rng, rows = random.Random(0), []
    for at in range(900):
        texts = [OPEN, OPEN, *[DMY] * (9 - at // 100), *[MDY] * (at // 100)]
        rows.append({name: rng.choice(texts) for name in rng.sample("tuv", 2)})
    expected = months(*rows, batch_size=900)
    assert {None, 1, 2} == set(expected)
    assert months(*rows, batch_size=1) == months(*rows, batch_size=37) == expected


def test_a_model_learns_as_if_it_had_been_told_the_order():
    stream = [({"t": DMY}, True), *dated_stream(500)]
    assert prediction_lines(stream, batch_size=50) == prediction_lines(stream, date_order="dmy")


def test_a_snapshot_holds_the_order_and_reading_leaves_no_trace():
    first, second = Aggregator(LearnerSettings(), 1), Aggregator(LearnerSettings(), 1)
    first.encoder.read(*blocks_of([({"t": MDY}, None)]))
    list(first.process(*blocks_of([({"t": DMY}, None)])))
    [(state, *_)] = first.snapshot()
    second.restore(State.unpacked(state.packed(), state.settled))
    assert months(OPEN, encoder=second.encoder) == [2]


@pytest.mark.slow
def test_the_order_of_a_training_file_serves_files_and_rows_that_do_not_show_it(tmp_path):
    model, rows = tmp_path / "model", [({"t": "02/11/2026"}, False), ({"t": "11/02/2026"}, True)]
    output_of("evaluate", write_csv(tmp_path / "old.csv", dated_stream(2_000)), "--save", model)
    lines = output_of("predict", model, write_csv(tmp_path / "new.csv", rows))
    assert [json.loads(line)["prediction"] for line in lines.splitlines()] == [False, True]
    estimator = BoostedVHTClassifier.load(model)
    assert [estimator.predict_one(row) for row, _ in rows] == [False, True]

    with model.open("wb") as file:
        write_model(trained(rows).saved(), file)
    assert "--date-order" in error_of("predict", model, tmp_path / "new.csv")


def test_damaged_votes_are_refused():
    saved = trained([({"t": DMY}, True)]).saved()
    saved.arrays["meanings.date_votes"] = np.frombuffer(b"[[7], {}]", np.uint8)
    write_model(saved, file := io.BytesIO())
    with pytest.raises(RiparianError, match="is damaged"):
        read_model(io.BytesIO(file.getvalue()), "my.model")
