"""What the `oza` preset learns."""

import math
import random
import re
from collections import Counter
from statistics import mean, variance

import numba
import numpy as np
import pytest

from streams.limits import MAX_CATEGORIES_PER_COLUMN, MAX_CLASSES, MAX_COLUMNS
from streams.scores import ClassScores
from streams.sources.files import RowFile
from streams.sources.reading import Reading
from streams.trees.draws import mix, poisson
from streams.trees.notices import Notice
from streams.trees.settings import LearnerSettings
from tests.support.data import mixed_stream
from tests.support.runs import EAGER, Transcript, accuracy, blocks_of, predictions
from topologies.embedded import EmbeddedModel


def threshold_stream(rows, offset=0.0, scale=1.0):
    rng = random.Random(0)
    values = [rng.random() for _ in range(rows)]
    return [({"x": offset + scale * x, "noise": rng.random()}, x > 0.5) for x in values]


def notices_of(blocks):
    outputs = list(EmbeddedModel(LearnerSettings(members=2), 1).run(blocks))
    return [each for each in outputs if isinstance(each, Notice)], outputs[-1]


def test_oza_is_within_two_points_of_moa_on_two_class_streams(shared):
    table = (shared / "data" / "PEERS.md").read_text().split("## Speed")[0]
    leads = []
    for name in ("elec", "weather", "nomao", "phishing", "gmsc", "adult", "airlines"):
        scores = ClassScores()
        blocks = RowFile(Reading(shared / "data" / "streams" / f"{name}.csv.gz")).blocks(4096)
        for block in EmbeddedModel(LearnerSettings(preset="oza"), 2).run(blocks):
            scores.add(block)
        oza_boost_mc = float(re.search(rf"^\| {name} .*", table, re.M)[0].split("|")[5])
        leads.append(100 * scores.accuracy - oza_boost_mc)
    assert mean(leads) >= -2


def test_boosting_beats_one_tree_on_a_diagonal():
    rng = random.Random(0)
    rows = [{name: rng.gauss(0, 1) for name in "abcd"} for _ in range(10_000)]
    stream = [(row, sum(row.values()) > 0) for row in rows]
    stumps = EAGER | {"max_leaves": 2}
    assert accuracy(stream, 2_000, **stumps) > accuracy(stream, 2_000, members=1, **stumps) + 0.1


def test_votes_and_weights_follow_the_published_formulas():
    """With trees that never split, the whole ensemble is a few lines."""
    rng, members = random.Random(0), 4
    labels = rng.choices("abc", [5, 3, 2], k=300)
    events = predictions(
        [({}, label) for label in labels], preset="oza", members=members, seed=7, max_leaves=1
    )
    draw = numba.njit(lambda m, row, k: poisson(m, mix(mix(mix(np.uint64(0), 7), row), k)))
    counts, right, wrong = [Counter() for _ in range(members)], [0.0] * members, [0.0] * members
    for row, (label, event) in enumerate(zip(labels, events, strict=True)):
        classes, votes = list(dict.fromkeys(labels[:row])), Counter()
        for k in range(members if len(classes) > 1 else 0):
            say = max(0, math.log((right[k] + 1) / (wrong[k] + 1)) + math.log(len(classes) - 1))
            votes += Counter({c: say * w / counts[k].total() for c, w in counts[k].items() if w})
        for k in range(0 if votes else members):
            votes += Counter({c: w / counts[k].total() for c, w in counts[k].items() if w})
        votes = votes or Counter(labels[:row])
        assert event["probabilities"] == pytest.approx(
            {c: votes[c] / votes.total() for c in classes}
        )
        boost = 1.0
        for k in range(members):
            counts[k][label] += draw(boost, row + 1, k)
            majority = max(dict.fromkeys(labels[: row + 1]), key=counts[k].__getitem__)
            tally = right if majority == label else wrong
            tally[k] += boost
            boost *= (row + 1) / (2 * tally[k])


@pytest.mark.parametrize("expected", [0.05, 1.0, 6.0, 60.0, 5_000.0])
def test_poisson_draws_have_the_right_mean_and_variance(expected):
    draw = numba.njit(lambda expected, row: poisson(expected, mix(np.uint64(1), row)))
    draws = [draw(expected, row) for row in range(40_000)]
    assert abs(mean(draws) - expected) < 4 * math.sqrt(expected / len(draws))
    assert variance(draws) == pytest.approx(expected, rel=0.08)


def test_prediction_is_null_until_a_label_is_seen_and_comes_before_learning():
    events = predictions([({"x": 1}, None), ({"x": 1}, "a"), ({"x": 1}, "b"), ({}, None)])
    assert events[:3] == [
        {"id": 0, "seq": 0, "prediction": None, "probabilities": {}},
        {"id": 1, "seq": 1, "prediction": None, "probabilities": {}},
        {"id": 2, "seq": 2, "prediction": "a", "probabilities": {"a": 1.0}},
    ]
    assert list(events[3]["probabilities"]) == ["a", "b"]


def test_unlabelled_rows_leave_no_trace():
    labelled = mixed_stream(3_000, unlabelled=0)
    stranger = ({"a new column": 1.0, "shop": "elsewhere", "x": 1e9}, None)
    mixed = [row for each in labelled for row in (stranger, each)]
    assert [event["probabilities"] for event in predictions(mixed, **EAGER)[1::2]] == [
        event["probabilities"] for event in predictions(labelled, **EAGER)
    ]


def test_late_columns_categories_and_classes_are_learned():
    stream = mixed_stream(12_000, unlabelled=0)
    events = predictions(stream, **EAGER)
    assert "new" not in events[3_000]["probabilities"]

    def share_right(is_chosen, label):
        pairs = zip(events[-2_000:], stream[-2_000:], strict=True)
        return mean(event["prediction"] == label for event, (row, _) in pairs if is_chosen(row))

    assert share_right(lambda row: row.get("late", 0) > 0.85, "new") > 0.8
    assert (
        share_right(lambda row: row.get("shop") == "west" and row.get("late", 1) < 0.7, "flat")
        > 0.8
    )
    assert all(sum(event["probabilities"].values()) == pytest.approx(1) for event in events[1:])


def test_many_classes_are_learned():
    stream = [({"x": float(row * 7 % 12)}, row * 7 % 12) for row in range(15_000)]
    assert accuracy(stream, 1_000, **EAGER) > 0.95


def test_being_missing_can_be_the_signal():
    stream = [({"x": 1.0} if row % 3 else {}, bool(row % 3)) for row in range(2_000)]
    assert accuracy(stream, 500) == 1


@pytest.mark.parametrize("at", [0, 1_000])
def test_a_stray_word_does_not_spoil_a_numeric_column(at):
    stream = threshold_stream(4_000)
    stream[at][0]["x"] = "unknown"
    assert accuracy(stream, 1_000) > 0.95


def test_large_offsets_lose_no_precision():
    shifted = accuracy(threshold_stream(4_000, offset=1.7e12, scale=1_000), 1_000)
    assert shifted == pytest.approx(accuracy(threshold_stream(4_000), 1_000), abs=0.01)


@pytest.mark.parametrize("extremes", [(1.7e308, -1.7e308), (5e-324, 1e-323), (10**400, -(10**400))])
def test_extreme_values_give_finite_probabilities(extremes):
    stream = [({"x": extremes[row % 2]}, row % 4 == 0) for row in range(1_500)]
    for event in predictions(stream, **EAGER)[1:]:
        assert sum(event["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("spellings", [(1, 1.0, "1"), ("1", 1, "1.0"), (True, "true", "TRUE")])
def test_spellings_of_a_label_are_one_class_spelled_as_first_seen(spellings):
    last = predictions([({}, label) for label in (*spellings, None)])[-1]
    assert (last["prediction"], type(last["prediction"])) == (spellings[0], type(spellings[0]))
    assert list(last["probabilities"].values()) == [1.0]


def test_true_one_and_a_padded_code_are_different_classes():
    last = predictions([({}, label) for label in (True, 1, "01", 0, False, None)])[-1]
    assert list(last["probabilities"]) == ["true", "1", "01", "0", "false"]


def test_a_tree_stops_at_its_leaf_limit():
    run = Transcript(blocks_of(mixed_stream(5_000)), LearnerSettings(max_leaves=4, **EAGER), 1)
    assert run.aggregator.learner.forest.members["leaves"].tolist() == [4] * 10


def test_an_id_like_column_is_reported_once():
    stream = [({"order": f"o{row}"}, row % 2) for row in range(3 * MAX_CATEGORIES_PER_COLUMN)]
    [reached], _ = notices_of(blocks_of(stream, 1_000))
    assert '"order"' in reached.message


def test_columns_past_the_limit_are_reported_once():
    stream = [({f"c{row}.{i}": 1 for i in range(MAX_COLUMNS // 4)}, row % 2) for row in range(6)]
    [reached], last = notices_of(blocks_of(stream, 1))
    assert (reached.subject, last.first_seq) == ("columns", 5)


def test_classes_past_the_limit_are_predicted_but_not_learned():
    [reached], last = notices_of(blocks_of([({}, row) for row in range(MAX_CLASSES + 50)]))
    assert (reached.subject, last.ids[-1]) == ("classes", MAX_CLASSES + 49)
    assert last.classes_seen[-1] == MAX_CLASSES


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([({}, "ok"), ({}, "OK"), ({}, "Ok.")], 'labels include both "ok" and "OK"'),
        ([({}, "EU"), ({}, "NA")], 'label "NA" counts as a class'),
        ([({"x": "$1,234.00"}, 0), ({"x": "0,5"}, 0)], 'Column "x" has numbers with a comma'),
        ([({"x": 1}, 0), ({"X": "a"}, 1)], 'column names include both "x" and "X"'),
        (
            [({"shop": "New York", "was": "NEW YORK"}, 0), ({"shop": "new  york."}, 1)],
            'texts of column "shop" include both "New York" and "new  york."',
        ),
    ],
)
def test_doubtful_spellings_are_reported_once(rows, said):
    [notice], _ = notices_of(blocks_of(rows * 2, 1))
    assert said in notice.message
