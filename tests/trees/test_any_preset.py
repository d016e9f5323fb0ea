"""What every preset learns, and what it says about the data."""

import random
from statistics import mean

import pytest

from streams.base.errors import DataWarning
from streams.base.limits import MAX_CATEGORIES_PER_COLUMN, MAX_COLUMNS_FOR_OZA
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.data import mixed_stream
from tests.support.runs import accuracy, blocks_of, predictions, trained


def threshold_stream(rows, offset=0.0, scale=1.0):
    rng = random.Random(0)
    values = [rng.random() for _ in range(rows)]
    return [({"x": offset + scale * x, "noise": rng.random()}, x > 0.5) for x in values]


def warnings_of(blocks, **settings):
    outputs = list(EmbeddedModel(LearnerSettings(members=2, **settings), 1).run(blocks))
    return [each for each in outputs if isinstance(each, DataWarning)], outputs[-1]


def test_prediction_is_null_until_a_label_is_seen_and_comes_before_learning(preset):
    events = predictions([({"x": 1}, None), ({"x": 1}, "a"), ({"x": 1}, "b"), ({}, None)], **preset)
    assert events[:3] == [
        {"id": 0, "seq": 0, "prediction": None, "probabilities": {}, "model_version": 0},
        {"id": 1, "seq": 1, "prediction": None, "probabilities": {}, "model_version": 0},
        {"id": 2, "seq": 2, "prediction": "a", "probabilities": {"a": 1.0}, "model_version": 0},
    ]
    assert list(events[3]["probabilities"]) == ["a", "b"]


def test_unlabelled_rows_leave_no_trace(preset):
    labelled = mixed_stream(3_000, unlabelled=0)
    unlabelled_row = ({"a new column": 1.0, "shop": "elsewhere", "x": 1e9}, None)
    mixed = [row for each in labelled for row in (unlabelled_row, each)]
    assert [event["probabilities"] for event in predictions(mixed, **preset)[1::2]] == [
        event["probabilities"] for event in predictions(labelled, **preset)
    ]


@pytest.mark.slow
def test_late_columns_categories_and_classes_are_learned(preset):
    stream = mixed_stream(12_000, unlabelled=0)
    events = predictions(stream, **preset)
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


def test_many_classes_are_learned(preset):
    stream = [({"x": float(row * 7 % 12)}, row * 7 % 12) for row in range(15_000)]
    assert accuracy(stream, 1_000, **preset) > 0.95


def test_being_missing_can_be_the_signal(preset):
    stream = [({"x": 1.0} if row % 3 else {}, bool(row % 3)) for row in range(2_000)]
    assert accuracy(stream, 500, **preset) == 1


@pytest.mark.parametrize("at", [0, 1_000])
def test_a_stray_word_does_not_spoil_a_numeric_column(preset, at):
    stream = threshold_stream(4_000)
    stream[at][0]["x"] = "unknown"
    assert accuracy(stream, 1_000, **preset) > 0.95


def test_large_offsets_lose_no_precision(preset):
    shifted = accuracy(threshold_stream(4_000, offset=1.7e12, scale=1_000), 1_000, **preset)
    assert shifted == pytest.approx(accuracy(threshold_stream(4_000), 1_000, **preset), abs=0.01)


@pytest.mark.parametrize("extremes", [(1.7e308, -1.7e308), (5e-324, 1e-323), (10**400, -(10**400))])
def test_extreme_values_give_finite_probabilities(preset, extremes):
    stream = [({"x": extremes[row % 2]}, row % 4 == 0) for row in range(1_500)]
    for event in predictions(stream, **preset)[1:]:
        assert sum(event["probabilities"].values()) == pytest.approx(1)


@pytest.mark.parametrize("spellings", [(1, 1.0, "1"), ("1", 1, "1.0"), (True, "true", "TRUE")])
def test_spellings_of_a_label_are_one_class_spelled_as_first_seen(spellings):
    last = predictions([({}, label) for label in (*spellings, None)])[-1]
    assert (last["prediction"], type(last["prediction"])) == (spellings[0], type(spellings[0]))
    assert list(last["probabilities"].values()) == [1.0]


def test_true_one_and_a_padded_code_are_different_classes():
    last = predictions([({}, label) for label in (True, 1, "01", 0, False, None)])[-1]
    assert list(last["probabilities"]) == ["true", "1", "01", "0", "false"]


def test_an_id_like_column_is_reported_once():
    stream = [({"order": f"o{row}"}, row % 2) for row in range(3 * MAX_CATEGORIES_PER_COLUMN)]
    [reached], _ = warnings_of(blocks_of(stream, 1_000))
    assert '"order"' in reached.message


@pytest.mark.parametrize("name", ["stacked", "oza"])
def test_columns_past_the_limit_are_reported_once(name, monkeypatch):
    monkeypatch.setattr(
        "streams.trees.vocabulary.capacity.MAX_COLUMNS", 20_000 if name == "stacked" else 10**6
    )
    width = MAX_COLUMNS_FOR_OZA // 4
    stream = [({f"c{row}.{i}": 1 for i in range(width)}, row % 2) for row in range(6)]
    [reached], last = warnings_of(blocks_of(stream, 1), preset=name)
    assert (reached.subject, last.first_seq) == ("columns", 5)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([({}, "ok"), ({}, "OK"), ({}, "Ok.")], 'labels include both "ok" and "OK"'),
        ([({}, "it's"), ({}, "it\u2019s")], 'labels include both "it\'s" and'),
        ([({}, "EU"), ({}, "NA")], 'label "NA" counts as a class'),
        ([({"x": "$1,234.00"}, 0), ({"x": "0,5"}, 0)], 'Column "x" has numbers with a comma'),
        ([({"x": 1}, 0), ({"X": "a"}, 1)], 'column names include both "x" and "X"'),
        (
            [({"shop": "New York", "was": "NEW YORK"}, 0), ({"shop": "new  york."}, 1)],
            'texts of column "shop" include both "New York" and "new  york."',
        ),
    ],
)
def test_suspect_spellings_are_reported_once(rows, said):
    [warning], _ = warnings_of(blocks_of(rows * 2, 1))
    assert said in warning.message


def test_a_weight_counts_as_that_many_rows(preset):
    rng = random.Random(0)
    labels = rng.choices("ab", k=6_000)
    weighted = [({"x": 1.0}, label, 4.0 if label == "a" else 1.0) for label in labels]
    chances = [
        event["probabilities"]["a"]
        for event in predictions(weighted, **preset | {"members": 1})[3_000:]
    ]
    assert mean(chances) == pytest.approx(0.8, abs=0.03)


def test_a_row_of_weight_zero_is_an_unlabelled_one(preset):
    stream = mixed_stream(2_000, unlabelled=0)
    weighted = [(row, label, at % 3 and 1.0) for at, (row, label) in enumerate(stream)]
    unlabelled = [(row, label if weight else None) for row, label, weight in weighted]
    assert predictions(weighted, **preset) == predictions(unlabelled, **preset)


def test_missing_values_take_the_side_that_their_labels_do(preset):
    rng = random.Random(0)
    values = [rng.random() for _ in range(4_000)]
    for hidden in (lambda x: x < 0.2, lambda x: x > 0.8):
        stream = [({} if hidden(x) else {"x": x}, x > 0.5) for x in values]
        model = trained(stream, **preset | {"members": 1, "max_depth": 1, "grace_period": 200})
        assert model.aggregator.learner.branch(0).missing_left == hidden(0.0)


def test_no_tree_is_deeper_than_the_limit(preset):
    def depth(learner, node):
        branch = learner.branch(node)
        return 1 + max(depth(learner, branch.left), depth(learner, branch.right)) if branch else 0

    learner = trained(mixed_stream(6_000), **preset | {"max_depth": 3}).aggregator.learner
    assert max(depth(learner, member) for member in range(10)) == 3


@pytest.mark.slow
def test_at_its_budget_a_model_stays_within_it_and_keeps_learning(preset):
    rng = random.Random(0)
    rows = [{f"x{i}": rng.random() for i in range(60)} for _ in range(16_000)]
    stream = [
        (row, (row["x0"] > 0.5) != (at > 6_000 and rng.random() < 0.9))
        for at, row in enumerate(rows)
    ]
    stream = [(row, label if rng.random() < 0.9 else rng.choice("abc")) for row, label in stream]

    def stored_bytes(**settings):
        arrays = trained(stream, **preset | settings).saved().arrays
        return sum(array.nbytes for array in arrays.values())

    assert stored_bytes(memory_mb=2) < 2e6 < stored_bytes() / 2
    assert accuracy(stream, 500, memory_mb=2, **preset) > 0.7


def test_names_and_categories_have_a_share_of_the_budget(preset):
    stream = [({"note": f"n{row:03}" * 500}, row % 2) for row in range(200)]
    model = EmbeddedModel(LearnerSettings(memory_mb=1, **preset), 1)
    [warning] = [each for each in model.run(blocks_of(stream)) if isinstance(each, DataWarning)]
    assert "share of memory_mb" in warning.message
    assert 0 < len(model.aggregator.vocabulary.ids) < 50
