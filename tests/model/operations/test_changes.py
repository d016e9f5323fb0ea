import random

import pytest

from streams.events.public import DriftReport
from streams.events.rows import Tick
from streams.model.predictor import Predictor
from tests.support.late import START_MS
from tests.support.operating import Operated, command, file_of, flipped, purchases, upload
from tests.support.runs import EAGER, lines_of

STREAM = purchases(6_000)


def trained(rows=3_000, **settings):
    model = Operated(**settings)
    model.feed(STREAM[:rows])
    return model


def test_another_number_of_slices_changes_no_prediction():
    changed, plain = trained(slices=2), trained(slices=2)
    for at, slices in enumerate((5, 1, 3)):
        assert changed.do("configure", values={"slices": slices}).notes == []
        rows = STREAM[3_000 + 1_000 * at :][:1_000]
        assert changed.feed(rows) == plain.feed(rows)
    assert [each.saved() for each in changed.model.statistics] == [{}] * 5


@pytest.mark.parametrize(
    ("values", "loss"),
    [
        ({"delta": 0.01, "seed": 4, "memory_mb": 64, "max_leaves": 8, "split_lag": 50}, None),
        ({"members": 3}, "The members start again"),
        ({"members": 20, "max_depth": 2}, "The members start again"),
        ({"entities": ["card"]}, 'The history of "email" is dropped'),
        ({"history_mb": 5}, "history_mb is lower"),
        ({"categorical": ["amount"]}, 'categorical changes how "amount"'),
        (EAGER, "Nothing that was learned"),
    ],
)
def test_it_says_first_what_it_cannot_keep_and_keeps_the_rest(values, loss):
    model = trained()
    plan = model.do("configure", START_MS, True, values=values)
    assert model.aggregator.model_version == 0
    assert [note.startswith(loss) for note in plan.notes] == [True] * bool(loss)
    model.do("configure", values=values)
    assert values.items() <= model.checked_file().settings.model_dump(mode="json").items()
    accuracy = model.accuracy_on(STREAM[3_000:3_100], labelled=False)
    if values is EAGER:
        assert accuracy == 0
    elif not {"entities", "categorical"} & values.keys():
        assert accuracy > 0.85
    model.feed(STREAM[3_100:])
    model.checked_file()
    model.do("rollback", wanted=1)
    assert model.aggregator.settings == trained(0).aggregator.settings
    assert model.accuracy_on(STREAM[3_000:3_300]) > 0.75


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"task": "regression"}, "cannot become regression"),
        ({"time_field": "at"}, "is not set, and cannot become at"),
        ({"members": 0}, "members is not valid"),
        ({"branches": 2}, 'no setting "branches"'),
    ],
)
def test_what_cannot_change_is_refused(values, reason):
    report = trained(10).do("configure", values=values)
    assert report.is_refused and reason in report.summary


def test_it_says_first_that_waiting_rows_would_go():
    plan = trained(10).do("configure", START_MS, True, values={"waiting_rows": 5, "delta": None})
    assert plan.notes == [
        "waiting_rows is lower than it was. Waiting rows beyond that are dropped."
    ]


def test_a_restart_with_the_same_variables_does_not_undo_a_command():
    model = trained(10)
    model.take(Tick(settings={"alert_rate": 0.1, "explain": 0}))
    model.do("configure", values={"alert_rate": 0.3, "explain": 2})
    model.take(Tick(settings={"explain": 0}), Tick(settings={"alert_rate": 0.1, "explain": 0}))
    assert (model.aggregator.join.settings.alert_rate, model.aggregator.explain) == (0.3, 2)
    model.take(Tick(settings={"alert_rate": 0.2, "explain": 0}))
    assert (model.aggregator.join.settings.alert_rate, model.aggregator.explain) == (0.2, 2)


def test_a_loaded_file_predicts_as_it_would_alone_and_waiting_rows_stay(preset):
    other = Operated(entities=["card"], **preset)
    other.feed(sorted(STREAM[:2], key=lambda row: row[1]) + STREAM[:3_000])
    saved, model = other.checked_file(), Operated(slices=2)
    model.feed(flipped(STREAM[:2_000]))
    model.feed(STREAM[2_000:3_000], labelled=False)
    assert model.report_of(upload(file_of(saved))).model_version == 2
    said = model.feed(STREAM[3_000:3_001], labelled=False)
    block = model.log[-1]._replace(times=model.log[-1].arrivals["time_ms"].astype(float))
    assert [*said[0]["probabilities"].values()] == [
        *Predictor(saved).predict(block).probabilities[0]
    ]
    model.label(2_000, STREAM[2_000:3_000])
    assert model.aggregator.learned_rows == 3_000
    assert model.accuracy_on(STREAM[3_000:]) > 0.75
    # They were scored by the names of their classes, as the poisoned model had predicted them.
    assert model.aggregator.join.scoreboard.scored > 5_990
    assert not [each for each in model.outputs[-50:] if isinstance(each, DriftReport)]


def test_a_damaged_or_unfit_file_is_refused():
    model, events = trained(10), upload(file_of(trained(500).checked_file()))
    assert "is damaged" in model.report_of([*events[:1], *events[2:]]).summary
    of_numbers = Operated(task="regression").checked_file()
    assert "cannot become regression" in model.report_of(upload(file_of(of_numbers))).summary
    assert model.aggregator.model_version == 0


def any_commands(rng, saved):
    return rng.choice(
        [
            [command("tag", name=rng.choice("ab"))],
            [command("rollback", wanted=rng.choice(["a", "b", 0, 1, 2, 3]))],
            [command(rng.choice(["freeze", "resume", "resume"]))],
            [command("configure", values={"slices": rng.randint(1, 4)})],
            [command("configure", values={"members": rng.randint(1, 4), "max_depth": 6})],
            [command("configure", values={"preset": rng.choice(["oza", "stacked"])})],
            [command("configure", values={"entities": rng.choice([[], ["none"], ["card+shop"]])})],
            [command("configure", values={"ignore": rng.sample(["card", "amount", "*", "x"], 1)})],
            [command("configure", values={"ignore": []})],
            [
                command(
                    "forget", values=[("card", f"card-00{rng.randrange(9)}"), ("shop", "shop-1")]
                )
            ],
            upload(file_of(saved)),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_commands_leave_a_sound_model_that_a_replay_repeats(seed):
    rng, saved = random.Random(seed), trained(1_500, entities=["card"], members=2).checked_file()
    join = rng.choice([{}, {"expired_label": "ok", "label_wait_seconds": 1}, {"waiting_rows": 200}])
    model = Operated(2, join, members=3, **rng.choice([{}, {"entities": ["card"]}, EAGER]))
    for turn in range(10):
        rows = purchases(rng.choice([5, 300, 900]), seed + turn)
        first, half = model.rows, len(rows) // 2
        model.feed(rows[:half], labelled=False)
        model.feed(rows[half:])
        model.label(first, rows[: half // 2], learn=rng.random() < 0.5)
        model.take(*any_commands(rng, saved))
        model.label(first + half // 2, rows[half // 2 : half])
        model.checked_file()
        if rng.random() < 0.5:
            model.restart()
    assert lines_of(model.fresh().run(model.log)) == lines_of(model.outputs)
    assert model.aggregator.rows_predicted == model.rows
