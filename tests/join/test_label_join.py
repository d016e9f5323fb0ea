"""Which rows the join sends to be predicted and learned, and what it counts."""

import random

import pytest

from streams.base.state import packed
from streams.join.label_join import LabelJoin
from streams.join.settings import JoinSettings
from tests.support.joined import HOUR, Joined
from tests.support.late import INSTANCES, LABELS, Sent, instance, label, sequenced


def test_a_label_is_learned_with_its_instances_features_before_the_next_instance():
    run = Joined([instance("a"), instance("b"), label("a", 7), instance("c")])
    assert run.steps == [("predict", "a"), ("predict", "b"), ("learn", "#a", 7), ("predict", "c")]
    assert run.counts == {"matched": 1, "waiting_rows": 2}


def test_a_label_that_comes_first_waits_and_is_learned_after_the_prediction():
    run = Joined([label("a"), label("a", "no"), label("b"), instance("a")])
    assert run.steps == [("predict", "a"), ("learn", "#a", "yes")]
    assert run.counts == {"matched": 1, "repeated": 1, "waiting_labels": 1}


def test_a_repeated_label_is_learned_once():
    run = Joined([instance(1), instance(2, label="own"), *[label(1), label(2)] * 2])
    assert sorted(run.learned) == [("#1", "yes"), ("#2", "own")]
    assert run.counts == {"matched": 1, "repeated": 3}


@pytest.mark.parametrize(
    ("one", "other"), [(12, "12"), ("12", 12.0), (2**63, str(2**63)), ("é", "é")]
)
def test_ids_match_whatever_their_type(one, other):
    assert Joined([instance(one), label(other)]).counts == {"matched": 1}


def test_a_label_meets_the_latest_instance_with_its_id():
    run = Joined(
        [instance(1, features={"of": "old"}), instance(1, features={"of": "new"}), label(1)]
    )
    assert run.learned == [("new", "yes")]


def test_the_weights_of_an_instance_and_its_label_multiply():
    assert Joined([instance(1, weight=3), label(1, weight=0.5)]).learned == [("#1", "yes", 1.5)]


def test_rows_and_labels_expire_by_the_timestamps():
    later = [instance(f"later{at}", at=2 * HOUR) for at in range(3)]
    events = [instance(1, at=0), label("none", at=0), *later, label(1, at=2 * HOUR)]
    run = Joined(events, label_wait_seconds=3_600)
    assert run.counts == {"expired": 1, "unmatched": 1, "waiting_rows": 3, "waiting_labels": 1}


def test_with_a_label_for_expired_rows_all_are_learned_in_order_as_they_expire():
    later = [instance(f"later{at}", at=2 * HOUR) for at in range(3)]
    events = [*map(instance, range(3)), label(1, True), instance("soon")]
    settings = {"label_wait_seconds": 3_600, "expired_label": "FALSE"}
    assert Joined(events, **settings).learned == []
    assert Joined(events + later, **settings).learned == [
        ("#0", False),
        ("#1", True),
        ("#2", False),
        ("#soon", False),
    ]


def test_a_label_with_features_is_learned_with_no_instance_and_no_prediction():
    own = label(1, features={"of": "own"})
    anonymous = Sent(LABELS, {"label": "no", "features": {"of": "anon"}})
    run = Joined([own, own, label(1, features={"of": "other"}), anonymous, anonymous])
    assert [step[:2] for step in run.steps] == [
        ("learn", f) for f in ("own", "other", "anon", "anon")
    ]
    assert run.counts == {"with_features": 4, "repeated": 1}


def test_a_label_with_features_spares_its_instance_the_label_for_expired_rows():
    events = [instance(1), label(1, features={"of": "own"}), instance(2)]
    events += [instance(f"later{at}", at=2 * HOUR) for at in range(3)]
    run = Joined(events, label_wait_seconds=3_600, expired_label="no")
    assert run.learned == [("own", "yes"), ("#2", "no")]


def test_an_instance_waits_behind_few_of_a_burst_which_is_learned_in_order_of_prediction():
    rows = list(range(5_000))
    burst = [label(row, row % 2, at=5_000) for row in sorted(rows, key=lambda row: row % 2)]
    run = Joined([*map(instance, rows), *burst, instance("live", at=5_001)])
    assert run.steps.index(("predict", "live")) == 5_000 + 512
    assert run.learned == [(f"#{row}", row % 2) for row in rows]


def test_in_a_backlog_a_burst_is_learned_in_the_lull_that_followed_it():
    rows = range(5_000)
    run = Joined([*map(instance, rows), *map(label, rows), instance("next day", at=24 * HOUR)])
    assert run.steps[-1] == ("predict", "next day")


@pytest.mark.slow
def test_settled_parts_are_the_same_in_a_later_snapshot_and_hold_nearly_all():
    features = {f"x{at}": at / 7 for at in range(20)} | {"of": "#"}
    join, states = LabelJoin(JoinSettings(), False), []
    for block in sequenced([instance(row, features=features) for row in range(40_000)], 500):
        list(join.on_block(block))
        if join.count("records") in (39_000, 40_000):
            state = join.snapshot()
            states.append({name: bytes(packed(part)) for name, part in state.settled.items()})
    assert states[0].items() <= states[1].items()
    assert len(state.packed()) < sum(map(len, states[1].values())) / 8


@pytest.mark.slow
def test_the_features_of_learned_rows_are_let_go():
    events = [each for row in range(30_000) for each in (instance(row), label(row - 100))]
    state = Joined(events, 1_000).join.snapshot().part("rows")
    assert sum(len(part["numbers"]) for part in (state.arrays, *state.settled.values())) < 14_000


def plain_join(events, wait_ms, default):
    """The rules of docs/guides/late-labels.md, with lists, for true timestamps and room for all."""
    rows, early, learned = [], [], []

    def expire(row):
        if "of" in row and not row.get("is_learned") and (row["label"] or default):
            learned.append((row["of"], row["label"] or default))

    def give(row, value):
        if row["label"] is None:
            row |= {"label": value, "is_learned": not default}
            learned.extend([] if default else [(row["of"], value)])

    for source, event, now in events:
        for waiting in (rows, early):
            while waiting and waiting[0]["stamp"] < now - wait_ms:
                expire(waiting.pop(0))
        new = {"id": event["id"], "stamp": now, "label": event.get("label")}
        held = [each for each in early if each["id"] == event["id"] and each["label"]]
        if source == INSTANCES:
            rows.append(new | event["features"])
            for each in held:
                give(rows[-1], each["label"])
                each["label"] = None
        elif same := [row for row in rows if row["id"] == event["id"]]:
            give(same[-1], event["label"])
        elif not held:
            early.append(new)
    return learned


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_it_agrees_with_a_plain_join_whatever_the_batches_and_restarts(seed):
    rng, events, time_ms = random.Random(seed), [], 0
    for number in range(600):
        time_ms += rng.choice([0, 1, 2, 3])
        id_ = number // 3 + rng.randrange(-25, 5)
        if rng.random() < 0.5:
            events.append(instance(id_, time_ms, {"of": f"#{number}", "x": rng.random()}))
        else:
            events.append(label(id_, rng.choice("abc"), time_ms))
    wait_ms, most_rows = rng.choice([200, 10**6]), rng.choice([15, 10**6, 10**6])
    default = rng.choice([None, "z"])
    settings = {
        "label_wait_seconds": wait_ms / 1_000,
        "waiting_rows": most_rows,
        "expired_label": default,
    }

    run = Joined(events, **settings)
    if most_rows > len(events):
        assert sorted(run.learned) == sorted(plain_join(events, wait_ms, default))
    labels = sum(each.source == LABELS for each in events)
    counts = ("matched", "repeated", "unmatched", "waiting_labels")
    assert sum(run.counts.get(name, 0) for name in counts) == sum(run.fates.values()) == labels
    for batch_size, restarts in ((1, False), (37, True)):
        other = Joined(events, batch_size, restarts, **settings)
        assert (other.steps, other.figures) == (run.steps, run.figures)


@pytest.mark.slow
def test_rows_are_found_after_the_ring_has_grown_wrapped_and_been_resumed():
    events = [each for row in range(50_000) for each in (instance(row), label(row - 17_000))]
    run = Joined(events, 7_000, restarts=True, waiting_rows=20_000)
    assert run.learned == [(f"#{row}", "yes") for row in range(33_000)]
