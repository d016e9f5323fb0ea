"""Labels that replace an earlier one: what the join sends to be learned, and what it counts."""

import random

import pytest

from tests.support.joined import HOUR, Joined
from tests.support.late import INSTANCES, LABELS, instance, label

LATER = [instance(f"later{at}", at=2 * HOUR) for at in range(3)]


def correction(id_, value="fraud", at=None, **fields):
    return label(id_, value, at, replaces=True, **fields)


def learned_as_ok(id_):
    """The next instance makes the join learn the label."""
    return [instance(id_), label(id_, "ok"), instance(f"after {id_}", label="-")]


def labels_of(run, id_):
    return [step[1] for step in run.learned if step[0] == f"#{id_}"]


@pytest.fixture
def _two_retained(monkeypatch):
    monkeypatch.setattr("streams.join.label_join._RETAINED_ROWS", 2)


@pytest.mark.parametrize(
    ("events", "settings"),
    [
        ([instance(1), label(1, "ok"), correction(1)], {}),
        ([label(1, "ok"), correction(1), instance(1)], {}),
        ([instance(1), label(1, "odd"), instance(2), correction(1)], {"expired_label": "ok"}),
        ([label(1, "ok", features={"of": "#1"}), correction(1)], {}),
    ],
    ids=["queued", "early", "held", "with features"],
)
def test_a_label_that_is_yet_to_be_learned_is_replaced(events, settings):
    for batch_size, restarts in ((100, False), (1, True)):
        run = Joined(events + LATER, batch_size, restarts, label_wait_seconds=3_600, **settings)
        assert labels_of(run, 1) == ["fraud"]
        assert (run.counts["corrected"], run.fates) == (1, {"used": 2})


def test_with_no_earlier_label_it_is_an_ordinary_one():
    run = Joined([instance(1), correction(1), correction(2), label(2, "ok"), instance(2)])
    assert run.learned == [("#1", "fraud"), ("#2", "fraud")]
    assert run.counts == {"matched": 2, "repeated": 1}


@pytest.mark.parametrize("first", [learned_as_ok(1), [instance(1, label="ok")]])
def test_a_learned_row_is_learned_again_for_each_change_of_its_label(first):
    events = list(first)
    for at, value in enumerate(["ok", True, "true", True, "ok"]):
        events += [correction(1, value), instance(f"next{at}")]
    run = Joined(events)
    assert labels_of(run, 1) == ["ok", True, "ok"]
    assert (run.counts["corrected"], run.counts["repeated"]) == (2, 3)


def test_a_correction_that_is_taken_back_while_it_is_queued_teaches_nothing():
    assert labels_of(Joined([*learned_as_ok(1), correction(1), correction(1, "ok")]), 1) == ["ok"]


def test_its_weight_multiplies_that_of_the_instance():
    run = Joined([instance(1, label="ok", weight=3), correction(1, weight=0.5)])
    assert run.learned == [("#1", "ok", 3), ("#1", "fraud", 1.5)]


def test_it_meets_the_latest_instance_with_its_id():
    rows = [instance(1, features={"of": of}, label="ok") for of in ("old", "new")]
    assert Joined([*rows, correction(1)]).learned[2:] == [("new", "fraud")]


def test_after_the_wait_it_is_late():
    later = [instance(f"later{at}", at) for at in range(10, 2_000, 10)]
    run = Joined([*learned_as_ok(1), *later, correction(1, at=2_000)], label_wait_seconds=1)
    assert (labels_of(run, 1), run.fates) == (["ok"], {"used": 1, "late": 1})


@pytest.mark.usefixtures("_two_retained")
def test_few_rows_are_retained_until_the_first_correction_and_then_all():
    old, new = ([instance(row, label="ok") for row in range(at, at + 30)] for at in (0, 30))
    run = Joined([*old, *map(correction, range(30))])
    assert run.learned[30:] == [("#28", "fraud"), ("#29", "fraud")]
    assert (run.fates, run.problem) == ({"used": 2, "left_out": 28}, "no_room")
    run = Joined([*old, correction(0), *new, *map(correction, range(30, 60))])
    assert run.fates == {"used": 30, "left_out": 1}


@pytest.mark.usefixtures("_two_retained")
def test_with_features_it_needs_no_row_and_counts_once():
    events = [instance(row, label="ok") for row in range(5)]
    for at, value in enumerate(["fraud", "fraud", "ok", "fraud"]):
        events += [correction(0, value, features={"of": "own"}), instance(f"next{at}")]
    run = Joined([*events, correction(4, features={"of": "unused"})])
    assert run.learned[5:] == [("own", "fraud"), ("own", "ok"), ("own", "fraud"), ("#4", "fraud")]


def test_rows_that_wait_for_a_first_label_have_the_room_first():
    events = [correction("start"), *map(instance, range(8))]
    events += [instance(row, label="ok") for row in range(8, 20)]
    run = Joined([*events, *map(correction, (17, 18, 19)), *map(label, range(8))], waiting_rows=10)
    assert run.fates == {"used": 10, "left_out": 1, "unknown_id": 1}


def chargebacks(rows, one_in, is_fraud_reported):
    """One row in so many is corrected 200 rows later. Other frauds may be reported as such."""
    events = []
    for row in rows:
        is_reported = is_fraud_reported and row % 4 == 1
        events += [instance(row), label(row, "fraud" if is_reported else "ok")]
        events += [correction(row - 200)] * (row >= 200 and row % one_in == 0)
    return events


def test_labels_are_held_while_corrections_bring_much_of_a_class():
    run = Joined(chargebacks(range(2_000), 10, False))
    assert (labels_of(run, 10), labels_of(run, 1_500)) == (["ok", "fraud"], ["fraud"])
    assert labels_of(run, 1_751) == ["ok"] and labels_of(run, 1_801) == []


def test_no_label_is_held_for_corrections_that_are_a_small_part_of_their_class():
    run = Joined(chargebacks(range(2_000), 100, True))
    assert (labels_of(run, 1_500), labels_of(run, 1_999)) == (["ok", "fraud"], ["ok"])


def test_the_hold_ends_when_corrections_do():
    events = chargebacks(range(1_000), 20, False) + chargebacks(range(1_000, 3_500), 9_999, True)
    assert labels_of(Joined(events), 3_499) == ["ok"]


def test_held_labels_are_learned_early_if_their_room_is_needed():
    events = [*chargebacks(range(2_000), 10, False), *map(instance, range(2_000, 2_300))]
    run = Joined(events, waiting_rows=300)
    assert labels_of(run, 1_999) == ["ok"] and "cut_short" not in run.counts


def last_labels(events):
    """By row, if no wait ends."""
    rows, early, labels = {}, {}, {}
    for source, event, _ in events:
        id_, given = event["id"], event
        if source == INSTANCES:
            rows[id_], given = event["features"]["of"], early.pop(id_, None)
            labels |= {rows[id_]: event["label"]} if "label" in event else {}
        if id_ not in rows:
            if id_ not in early or (
                event.get("replaces") and early[id_]["label"] != event["label"]
            ):
                early[id_] = event
        elif given and (given.get("replaces") or rows[id_] not in labels):
            labels[rows[id_]] = given["label"]
    return labels


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_each_row_ends_with_its_last_label_whatever_the_batches_and_restarts(seed, monkeypatch):
    monkeypatch.setattr("streams.join.pages.PAGE_ROWS", 16)
    monkeypatch.setattr("streams.join.kept_rows._FULL_SIZE", 60)
    rng, events = random.Random(seed), []
    for number in range(900):
        id_, value = number // 5 + rng.randrange(-25, 5), rng.choice("abc")
        if rng.random() < 0.3:
            own = {"label": value} if rng.random() < 0.3 else {}
            events.append(instance(id_, number, {"of": f"#{number}"}, **own))
        else:
            events.append(label(id_, value, number, replaces=number > 99 and rng.random() < 0.6))
    tight = (
        {"label_wait_seconds": 0.1},
        {"waiting_rows": 25},
        {"label_wait_seconds": 0.1, "expired_label": "z"},
    )
    settings = ({}, *tight)[seed % 4]
    if settings:
        monkeypatch.setattr("streams.join.label_join._RETAINED_ROWS", 5)

    run = Joined(events, **settings)
    labels = sum(each.source == LABELS for each in events)
    counts = ("matched", "repeated", "corrected", "unmatched", "waiting_labels")
    assert sum(run.counts.get(name, 0) for name in counts) == sum(run.fates.values()) == labels
    assert run.counts["corrected"] > 20
    for batch_size, restarts in ((7, False), (41, True)):
        other = Joined(events, batch_size, restarts, **settings)
        assert (other.steps, other.figures) == (run.steps, run.figures)
    if not settings:
        ended = Joined(events + LATER, label_wait_seconds=3_600)
        assert dict(ended.learned) == last_labels(events)
