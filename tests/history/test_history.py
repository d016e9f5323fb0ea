import io
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.base.errors import DataWarning, RiparianError
from streams.base.state import State, packed, unpacked
from streams.events.reordering import with_late_labels
from streams.join.settings import JoinSettings
from streams.model.embedded import EmbeddedModel
from streams.model.model_file import read_model, write_model
from streams.model.predictor import Predictor
from streams.trees.settings import LearnerSettings
from tests.support.entities import payments, run_late
from tests.support.late import instance, label, sequenced, with_labels_late
from tests.support.runs import EAGER, blocks_of, lines_of

STREAM = payments(4_000)
TARGETS = payments(2_500, kind="numbers")
TIMED = {"time_field": "time"}
CASES = pytest.mark.parametrize(
    ("stream", "options"),
    [(STREAM, TIMED), (STREAM, EAGER), (TARGETS, TIMED | {"task": "regression"})],
    ids=["stacked", "oza by rows", "regression"],
)


def accuracy_of(lines, stream, last=1_000):
    pairs = list(zip(lines, stream, strict=True))[-last:]
    return np.mean([json.loads(line)["prediction"] == label for line, (_, label) in pairs])


def through_a_file(saved):
    write_model(saved, content := io.BytesIO())
    return read_model(io.BytesIO(content.getvalue()), "the model")


@pytest.mark.parametrize("delay", [0, 300])
def test_a_signal_in_each_entitys_past_is_learned_with_no_setting(delay):
    stream = payments(6_000, cards=300)
    lines, model = run_late(stream, delay)
    assert model.aggregator.history.entities == ["card"]
    assert accuracy_of(lines, stream) > 0.98
    assert accuracy_of(run_late(stream, delay, entities="none")[0], stream) < 0.96


def test_explanations_name_the_entity_and_the_number():
    lines, _ = run_late(STREAM, explain=1, **TIMED)
    events = [json.loads(line) for line in lines[-500:]]
    names = [each["explanation"][0]["feature"] for each in events if each["prediction"] == "fraud"]
    assert np.mean(["amount" in name and "card's" in name for name in names]) > 0.9


def test_numbers_that_look_like_ids_are_called_an_entity_only_if_their_history_is_of_use():
    stream = [(row | {"card": int(row["card"][5:])}, y) for row, y in payments(6_000, cards=300)]
    assert run_late(stream)[1].aggregator.history.entities == ["card"]
    unrelated = [(row, row["shop"] == "s1") for row, _ in stream]
    assert run_late(unrelated)[1].aggregator.history.entities == []


def test_history_that_explains_nothing_changes_no_prediction():
    rng = np.random.default_rng(1)
    stream = [(features, features["shop"] == "s1" or rng.random() < 0.2) for features, _ in STREAM]
    lines, model = run_late(stream)
    assert model.aggregator.history.entities == ["card"]
    assert lines == run_late(stream, entities="none")[0]


@CASES
@pytest.mark.parametrize("delay", [0, 250])
def test_blocks_and_slices_change_nothing(stream, options, delay):
    lines, model = run_late(stream, delay, **options)
    other_lines, other = run_late(stream, delay, batch_size=97, slices=3, **options)
    assert model.aggregator.history.feature_names
    assert lines == other_lines
    arrays, others = (each.aggregator.history.arrays() for each in (model, other))
    assert {name: each.tobytes() for name, each in arrays.items()} == {
        name: each.tobytes() for name, each in others.items()
    }


@settings(max_examples=8)
@given(st.integers(1_200, 2_400), st.sampled_from([1, 40, 500]), st.integers(1, 99), st.booleans())
def test_changing_the_future_changes_no_earlier_prediction(now, delay, seed, is_regression):
    """The future is every later row, and every label that has yet to arrive."""
    stream, kind = (TARGETS, "numbers") if is_regression else (STREAM[:2_500], "classes")
    options = TIMED | {"task": "regression" if is_regression else "classification"}
    other = payments(len(stream), seed, kind=kind)
    unlabelled = range(now - delay - 1, now)
    changed = [*stream[: unlabelled[0]], *((stream[at][0], other[at][1]) for at in unlabelled)]
    lines, model = run_late(stream, delay, **options)
    changed_lines, _ = run_late(changed + other[now:], delay, **options)
    assert model.aggregator.history.feature_names
    assert lines[:now] == changed_lines[:now]
    assert lines[now:] != changed_lines[now:]


@CASES
def test_it_goes_on_from_any_snapshot_with_its_waiting_rows(stream, options):
    blocks = list(with_late_labels(blocks_of(stream, 450), 250))
    model, lines = EmbeddedModel(LearnerSettings(**options), 1, threads=False), []
    for block in blocks:
        lines += lines_of(model.run([block]))
        state = model.aggregator.history.snapshot()
        settled = {name: unpacked(packed(part)) for name, part in state.settled.items()}
        history = model.aggregator.history = EmbeddedModel(
            model.aggregator.settings, 1
        ).aggregator.history
        history.restore(State.unpacked(state.packed(), settled))
    assert lines == run_late(stream, 250, **options)[0]


@CASES
def test_a_model_file_goes_on_as_the_model_would(stream, options):
    _, model = run_late(stream[:2_000], **options)
    loaded = EmbeddedModel(through_a_file(model.saved()), 2)
    rest = [json.loads(line) for line in lines_of(loaded.run(blocks_of(stream[2_000:])))]
    whole = [json.loads(line) for line in run_late(stream, **options)[0][2_000:]]
    assert [each | {"id": 0} for each in rest] == [each | {"id": 0} for each in whole]


@pytest.mark.parametrize("options", [{}, {"entities": "card"}])
def test_a_model_file_holds_no_key(options):
    _, model = run_late(STREAM, **options)
    write_model(model.saved(), content := io.BytesIO())
    assert b"card's" in content.getvalue()
    assert b"card-" not in content.getvalue()


@CASES
def test_the_predictor_reads_history_and_leaves_it_alone(stream, options):
    saved = through_a_file(run_late(stream[:2_000], **options)[1].saved())
    predictor, rows = Predictor(saved), [(features, None) for features, _ in stream[2_000:2_005]]
    [block] = blocks_of(rows)
    together = predictor.predict(block).probabilities
    assert (predictor.predict(block).probabilities == together).all()
    for at, row in enumerate(rows):
        [line] = lines_of(EmbeddedModel(saved, 1).run(blocks_of([row])))
        event = json.loads(line)
        expected = (
            [*event["probabilities"].values()]
            if "probabilities" in event
            else [event["prediction"]]
        )
        assert together[at].tolist() == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda layout: layout["entities"][0]["numbers"].update(amount=10**6),
        lambda layout: layout["entities"][0]["links"].update(shop=2),
        lambda layout: layout["entities"][0]["classes"].update({"7": 40}),
        lambda layout: layout["entities"][0].update(target=400),
        lambda layout: layout["places"].append("more"),
        lambda layout: layout["watched"].append("unheard of"),
        lambda layout: layout["clock"].update(rows=-1),
    ],
)
def test_a_file_whose_layout_does_not_fit_its_tables_is_refused(damage):
    saved = run_late(STREAM[:1_000])[1].saved()
    damage(layout := json.loads(saved.arrays["history.layout"].tobytes()))
    saved.arrays["history.layout"] = np.frombuffer(json.dumps(layout).encode(), np.uint8)
    with pytest.raises(RiparianError, match="damaged"):
        through_a_file(saved)


def warnings_of(stream, **options):
    model = EmbeddedModel(LearnerSettings(**options), 1)
    return [each.message for each in model.run(blocks_of(stream)) if isinstance(each, DataWarning)]


def with_features_in_labels(stream, delay):
    return [
        label(each.event["id"], each.event["label"], features=stream[each.event["id"]][0])
        if "label" in each.event
        else each
        for each in with_labels_late(stream, delay)
    ]


def joined_run(events, batch_size=4096, **join):
    model = EmbeddedModel(LearnerSettings(entities="card", **TIMED), 1, join=JoinSettings(**join))
    lines = lines_of(model.run(sequenced(events, batch_size)))
    return lines, model.aggregator.history


@pytest.mark.parametrize("batch_size", [97, 4096])
def test_a_label_that_repeats_its_features_gives_the_same_history(batch_size):
    stream = STREAM[:2_000]

    def in_bursts(events):
        """So that labels are still queued when a block ends."""
        chunks = (events[at : at + 1_400] for at in range(0, len(events), 1_400))
        return [each for chunk in chunks for each in sorted(chunk, key=lambda each: each.source)]

    runs = [
        joined_run(in_bursts(events(stream, 50)), batch_size)[1]
        for events in (with_labels_late, with_features_in_labels)
    ]
    plain, repeated = (
        [each.tobytes() for name, each in run.arrays().items() if "tables" in name] for run in runs
    )
    assert runs[0].feature_names and plain == repeated
    assert accuracy_of(joined_run(with_features_in_labels(STREAM, 50))[0], STREAM) > 0.98


def test_an_instances_history_is_kept_while_a_label_with_its_features_is_queued():
    model = EmbeddedModel(LearnerSettings(), 1)
    labels = [label(id_, features={"x": 1}) for id_ in (2, "unheard of", 0)]
    list(model.run(sequenced([*map(instance, range(4)), label(3), instance(4), *labels])))
    assert model.aggregator.join.waiting_serials().tolist() == [0, 1, 2, 3, 5]


def test_a_label_with_features_is_a_new_row_only_if_its_instance_never_came():
    events = with_features_in_labels(STREAM[:300], 5)
    for sent, join in ((events, {"waiting_rows": 0}), ([e for e in events if e.source], {})):
        _, history = joined_run([*sent, *with_labels_late(STREAM[:200], 0)[::2]], **join)
        assert json.loads(history.arrays()["history.layout"].tobytes())["clock"]["rows"] == 500


def test_the_numbers_of_a_named_entity_are_no_quantity():
    stream = [(row | {"card": 7_000 + int(row["card"][5:])}, y) for row, y in STREAM[:500]]
    _, model = run_late(stream, entities="card+shop")
    features = model.aggregator.vocabulary.keys
    assert ("card", None) not in features and ("card", "7001") in features


def test_rows_from_before_a_saved_history_get_a_warning():
    saved = run_late(STREAM[:2_000], **TIMED)[1].saved()
    for start, count in ((1_000, 1), (1_990, 0)):
        outputs = EmbeddedModel(saved, 1).run(blocks_of(STREAM[start:], 500))
        warnings = [each.message for each in outputs if isinstance(each, DataWarning)]
        assert ["from their future" in each for each in warnings] == [True] * count


def test_a_misspelt_entity_is_named():
    [warning] = warnings_of(STREAM[:500], entities="Card+shop")
    assert warning.endswith('for the entity "Card+shop". Did you mean "card"?')


def test_a_combination_has_one_history():
    rng = np.random.default_rng(0)
    pairs, usual = rng.integers(20, size=(6_000, 2)), rng.random((20, 20)) < 0.5
    stream = [({"a": f"a{a}", "b": f"b{b}"}, bool(usual[a, b])) for a, b in pairs]
    lines, model = run_late(stream, entities=" a + b ")
    assert model.aggregator.history.entities == ["a+b"]
    assert accuracy_of(lines, stream) > 0.99


def test_many_classes_follow_an_entitys_last_label():
    rng = np.random.default_rng(0)
    keys, topic, stream = rng.integers(200, size=12_000), rng.integers(40, size=200), []
    for key in keys:
        topic[key] = rng.integers(40) if rng.random() < 0.15 else topic[key]
        stream.append(({"user": f"u{key}"}, f"t{topic[key]}"))
    assert accuracy_of(run_late(stream)[0], stream) > 0.78


def test_idle_entities_leave_first_when_room_runs_out():
    def row(at):
        return {"key": f"busy{at % 40}" if at % 2 else f"once{at}", "x": 1.0 * at}, None

    model = EmbeddedModel(LearnerSettings(entities="key", history_mb=1), 1)
    outputs = list(model.run(blocks_of(list(map(row, range(30_000))))))
    assert any("history_mb" in each.message for each in outputs if isinstance(each, DataWarning))
    history = model.aggregator.history
    assert sum(each.nbytes for each in history.arrays().values()) < 2_500_000
    probe = blocks_of([({"key": key}, None) for key in ("busy1", "once0", "once29998")])
    history._layout.selected.append("key's rows so far (log)")
    history._prepare()
    counts = history.read(probe[0]).cell_number[1::2]
    assert (10**counts - 1).tolist() == pytest.approx([750, 0, 1], rel=0.01)


def test_a_column_with_a_features_name_gives_way():
    _, model = run_late(STREAM)
    name = next(iter(model.aggregator.history.feature_names))
    [plain], [clashing] = (blocks_of([(STREAM[0][0] | more, None)]) for more in ({}, {name: 1e9}))
    predictor = Predictor(model.saved())
    assert predictor.predict(plain).to_json() == predictor.predict(clashing).to_json()
