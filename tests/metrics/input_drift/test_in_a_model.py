import logging
import random
import struct
import time
from unittest.mock import patch

import pytest

from streams.events.public import ProgressReport
from streams.events.rows import Tick
from streams.metrics.input_drift.monitor import InputMonitor
from tests.support.input_drift import DAY_MS
from tests.support.late import instance, label
from tests.support.operating import Operated, file_of, flipped, purchases, upload
from topologies.boosted_vht.progress import Progress, model_metrics

STREAM = purchases(12_000)

pytestmark = pytest.mark.slow


def reported(model):
    """By the newest report, which nothing has asked for."""
    report = [each for each in model.outputs if isinstance(each, ProgressReport)][-1]
    return [(each.kind, each.column) for each in report.input_problems]


def edited(stream, **changes):
    return [
        (row | {name: change(row[name]) for name, change in changes.items()}, truth)
        for row, truth in stream
    ]


def in_cents(stream):
    return edited(stream, amount=lambda amount: 100 * amount)


def samples(model, of_type):
    return {
        (each.name, *each.labels.values()): each.value
        for family in model_metrics("m", model.aggregator)
        if family.type == of_type
        for each in family.samples
    }


def trained(rows=3_000, **settings):
    model = Operated(**settings)
    model.feed(STREAM[:rows])
    model.do("tag", name="good")
    return model


def test_a_change_of_unit_shows_at_once_in_the_report_the_log_and_prometheus(caplog):
    model = trained()
    progress = Progress(model.aggregator)
    model.feed(STREAM[3_000:6_000], labelled=False)
    with patch("streams.model.reports.is_report_due", return_value=False):
        model.feed(in_cents(STREAM[6_000:8_000]), labelled=False)
        assert reported(model) == [("scores", None), ("scale", "amount")]
        assert samples(model, "gauge")["riparian_input_problem", "m", "scale", "amount"] == 1
        model.feed(STREAM[8_000:9_500], labelled=False)
        assert reported(model) == []
    assert samples(model, "counter")["riparian_input_problems_raised_total", "m", "scale"] == 1
    with caplog.at_level(logging.INFO):
        progress.check(model.aggregator, time.monotonic())
    assert 'At seq 7500: Column "amount" may have another unit' in caplog.text
    assert "The problem scale of 'amount' is over." in caplog.text


@pytest.mark.parametrize("are_late", [False, True])
def test_bad_labels_are_a_problem_until_a_rollback(are_late, preset):
    model = trained(3_100, **preset)
    assert reported(model) == []
    if are_late:
        model.feed(STREAM[3_100:6_000], labelled=False)
        model.label(3_100, flipped(STREAM[3_100:6_000]))
    else:
        model.feed(flipped(STREAM[3_100:6_000]))
    model.feed(STREAM[6_000:7_000], labelled=False)
    model.restart()
    model.do("configure", values={"ignore": ["email"]})
    assert ("score_collapse", None) in reported(model)
    assert "riparian model rollback" in model.aggregator.monitor.problems[0].message
    model.do("rollback", wanted="good")
    assert reported(model) == []
    model.label(6_000, STREAM[6_000:7_000])  # The poisoned model predicted these.
    model.feed(STREAM[7_000:8_000])
    assert reported(model) == []
    model.feed(flipped(STREAM[8_000:8_600]))
    assert ("score_collapse", None) in reported(model)


def test_labels_that_are_all_of_one_class_are_a_problem_though_the_score_is_perfect():
    model = trained()
    model.do("freeze")
    model.feed([(row, "ok") for row, _ in STREAM[3_000:4_000]])
    assert ("label_shift", None) in reported(model)


def test_a_days_frauds_that_are_labelled_together_are_no_problem():
    rng, model = random.Random(0), Operated()
    stream = [(row, "fraud" if rng.random() < 0.01 else "ok") for row, _ in STREAM[:4_000]]
    model.feed(stream[:3_000] + [(row, "fraud") for row, _ in STREAM[4_000:4_100]] + stream[3_000:])
    assert not model.aggregator.monitor.newly_raised


def test_a_collapse_that_nobody_undoes_ends_after_a_day():
    model = trained()
    model.feed(flipped(STREAM[3_000:8_500]))
    assert ("score_collapse", None) in reported(model)
    rows = enumerate(flipped(STREAM[8_500:9_200]), 8_500)
    model.send([instance(at, DAY_MS + at, row, label=truth) for at, (row, truth) in rows])
    assert reported(model) == []


def test_targets_in_another_unit_are_a_problem():
    rng, model = random.Random(0), Operated(task="regression")
    stream = [(row, row["amount"] + rng.gauss(0, 5)) for row, _ in STREAM[:5_000]]
    model.feed(stream[:4_000])
    assert not model.aggregator.monitor.newly_raised
    model.feed([(row, 100 * target) for row, target in stream[4_000:]])
    assert reported(model)[:2] == [("score_collapse", None), ("label_shift", None)]


def test_commands_raise_no_problem():
    model, other = trained(), Operated(members=2)
    other.feed(flipped(STREAM[:1_500]))
    model.feed(STREAM[3_000:6_000], labelled=False)
    model.do("configure", values={"ignore": ["email"]})
    assert b'"email"' not in bytes(model.aggregator.monitor.snapshot().packed())
    model.report_of(upload(file_of(other.model.saved())))
    model.feed(STREAM[6_000:9_000], labelled=False)
    model.do("configure", values={"categorical": ["amount"]})
    model.feed(STREAM[9_000:], labelled=False)
    assert not model.aggregator.monitor.newly_raised


def test_times_and_free_text_are_steady_and_a_time_that_goes_is_one_problem():
    rng, model = random.Random(0), Operated()
    words = [f"word{at}" for at in range(500)]

    def rows(first, count, has_time=True):
        for row in range(first, first + count):
            # Across the midnight that ends a year.
            moment = time.gmtime(1_798_761_600 - 4_000 + row + 86_400 * rng.randrange(3))
            due = time.strftime("%Y-%m-%dT%H:%M:%SZ", moment) if has_time else None
            features = {"due": due, "note": " ".join(rng.sample(words, 8))}
            yield instance(row, None, features)

    model.send(list(rows(0, 7_000)))
    assert not model.aggregator.monitor.newly_raised
    model.send(list(rows(7_000, 2_000, has_time=False)))
    assert reported(model) == [("vanished_column", "due")]
    assert model.aggregator.monitor.problems[0].message.startswith('Column "due" is now null')


def test_it_stores_no_value_and_changes_no_prediction():
    stream = edited(STREAM[:2_100], amount=lambda amount: amount + 0.123456789)
    watched, plain = Operated(), Operated()
    predictions = watched.feed(stream)
    with patch.object(InputMonitor, "take_rows"):
        assert plain.feed(stream) == predictions
    stored = bytes(watched.aggregator.monitor.snapshot().packed())
    assert b"amount" in stored and b"card-0" not in stored and b"example.com" not in stored
    for row, _ in stream[-200:]:
        assert all(struct.pack(form, row["amount"]) not in stored for form in ("<d", "<f"))


def test_blocks_change_nothing_of_scores_and_labels():
    model = trained()
    model.feed(flipped(STREAM[3_000:4_000]))
    other = model.fresh()
    for event in model.log:
        list(other.run(event.batches(37) if hasattr(event, "batches") else [event]))
    one, two = (each.aggregator.monitor for each in (model, other))
    assert one.problems == two.problems != []
    assert one.snapshot().packed() == two.snapshot().packed()


def test_a_snapshot_with_no_monitor_is_restored():
    model = trained(1_000)
    state, fresh = model.snapshot().without("monitor"), model.fresh()
    fresh.send(fresh.aggregator.restore(state))
    [*_, report] = fresh.run([Tick(report=True)])
    assert (report.rows_predicted, report.input_problems) == (1_000, [])


def test_no_counter_goes_back_at_a_command_or_a_restart():
    model, other = trained(join={"alert_rate": 0.1}), Operated()
    other.feed(STREAM[:300])
    steps = [
        lambda: model.feed(flipped(STREAM[3_000:4_000])),
        lambda: model.feed(STREAM[4_000:4_500], labelled=False),
        lambda: model.label(4_000, flipped(STREAM[4_000:4_100])),
        lambda: model.label(4_100, STREAM[4_100:4_200]),
        lambda: model.send(
            [
                label(at, flipped(STREAM[at : at + 1])[0][1], replaces=True)
                for at in range(4_100, 4_200)
            ]
        ),
        lambda: model.take(Tick(learn=True)),
        lambda: model.label(4_200, STREAM[4_200:4_300], learn=False),
        lambda: model.do("rollback", wanted="good"),
        model.restart,
        lambda: model.do("forget", values=[("card", "card-007")]),
        lambda: model.do("configure", values={"members": 2, "ignore": ["email"]}),
        lambda: model.report_of(upload(file_of(other.model.saved()))),
        lambda: model.do("rollback", wanted=0),
        model.restart,
    ]
    before = samples(model, "counter")
    for step in steps:
        step()
        now = samples(model, "counter")
        assert [key for key, value in before.items() if now[key] < value] == []
        before = now
    assert before["riparian_input_problems_raised_total", "m", "score_collapse"] == 1
    assert before["riparian_alerts_total", "m"] > 300
