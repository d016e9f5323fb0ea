import numpy as np
import pytest

from streams.base.limits import MAX_TAGS, MAX_VERSIONS
from streams.events.public import ProgressReport
from streams.model.operations.versions import HOUR_MS
from tests.support.late import START_MS
from tests.support.operating import Operated, command, flipped, purchases

STREAM = purchases(9_000)
NO_HISTORY = {"entities": ["none"]}


def chances(predictions):
    return [each["probabilities"] for each in predictions]


def test_after_a_rollback_it_learns_as_if_the_bad_labels_had_never_come():
    poisoned, spared = Operated(**NO_HISTORY), Operated(**NO_HISTORY)
    for each in (poisoned, spared):
        each.feed(STREAM[:3_000])
    poisoned.do("tag", name="good")
    poisoned.feed(flipped(STREAM[3_000:5_000]))
    assert poisoned.accuracy_on(STREAM[5_000:5_200], labelled=False) < 0.4
    report = poisoned.do("rollback", wanted="good")
    assert (report.rows_predicted, report.model_version) == (5_200, 3)
    after = poisoned.feed(STREAM[6_000:])
    assert chances(after) == chances(spared.feed(STREAM[6_000:]))
    assert [each["seq"] for each in after] == list(range(5_200, 8_200))


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_history_keeps_the_rows_since_then_and_loses_their_labels(task):
    def targets(stream):
        is_number = task == "regression"
        return [(row, 5.0 * (truth == "ok") if is_number else truth) for row, truth in stream]

    poisoned, unlabelled = (Operated(entities=["card"], task=task) for _ in range(2))
    for each in (poisoned, unlabelled):
        each.feed(targets(STREAM[:4_000]))
    poisoned.do("tag", name="good")
    poisoned.feed(targets(flipped(STREAM[4_000:6_000])))
    unlabelled.feed(STREAM[4_000:6_000], labelled=False)
    assert len(poisoned.do("rollback", wanted="good").notes) == 1
    assert any("label" in name for name in poisoned.aggregator.history.feature_names)
    one, other = (each.feed(STREAM[6_000:6_500], labelled=False) for each in (poisoned, unlabelled))
    said = [[(p["prediction"], p.get("probabilities")) for p in each] for each in (one, other)]
    assert said[0] == said[1]
    poisoned.checked_file()


def test_waiting_rows_stay_and_meet_their_labels(preset):
    model = Operated(**preset)
    model.feed(STREAM[:2_000])
    model.do("tag", name="good")
    model.feed(flipped(STREAM[2_000:3_000]))
    model.feed(STREAM[3_000:4_000], labelled=False)
    model.do("rollback", wanted="good")
    assert model.aggregator.join.count("waiting_rows") == 1_000
    model.label(3_000, STREAM[3_000:4_000])
    assert model.aggregator.learned_rows == 4_000
    assert model.aggregator.learner.count("learned_rows") == 3_000
    assert model.accuracy_on(STREAM[4_000:5_000]) > 0.75


def test_bad_labels_that_wait_their_turn_are_dropped_and_can_be_sent_again():
    model = Operated(join={"expired_label": "ok"}, **NO_HISTORY)
    model.feed(STREAM[:100], labelled=False)
    model.label(0, STREAM[:10])
    model.do("tag", name="good")
    model.label(10, flipped(STREAM[10:40]))
    model.label(500, STREAM[:5])  # Their rows have not come.
    report = model.do("rollback", wanted="good")
    assert "Dropped 35 labels that had yet to be learned." in report.notes
    join = model.aggregator.join
    assert (join.count("waiting_rows"), join.count("waiting_labels")) == (90, 0)
    model.label(0, STREAM[:40])
    assert (join.count("waiting_rows"), join.count("repeated")) == (60, 10)


def test_a_rollback_can_be_undone_and_no_count_goes_back():
    model = Operated(join={"alert_rate": 0.1})
    model.feed(STREAM[:2_000])
    model.do("rollback", wanted=0)
    assert model.feed(STREAM[2_000:2_001], labelled=False)[0]["prediction"] is None
    model.do("rollback", wanted=1)
    assert model.accuracy_on(STREAM[2_000:3_000]) > 0.8
    reports = [each for each in model.outputs if isinstance(each, ProgressReport)]
    counts = [[r.rows_predicted, r.learned_rows, r.alerts, r.overall.scored] for r in reports]
    assert (np.diff(counts, axis=0) >= 0).all() and counts[-1][2] > 100


def test_a_time_means_the_last_version_before_it():
    model = Operated()
    for hour in range(1, 4):
        model.feed(STREAM[:100])
        model.do("keep", START_MS + hour * (HOUR_MS + 1_000))
    assert model.do("rollback", before_ms=START_MS + 3 * HOUR_MS).summary.endswith("version 2.")
    refusal = model.do("rollback", before_ms=START_MS - 1)
    assert refusal.is_refused and "The oldest is from" in refusal.summary


def test_a_refused_or_repeated_command_changes_nothing():
    model = Operated()
    model.feed(STREAM[:100])
    model.take(tagging := command("tag", name="good"), tagging)
    assert "Did you mean good?" in model.do("rollback", wanted="god").summary
    assert "These are: 0, 1." in model.do("rollback", wanted=7).summary
    assert model.aggregator.model_version == 1


def kept_over(hours, model):
    versions = model.aggregator.operations.versions
    for hour in range(1, hours + 1):
        model.feed(STREAM[:1])
        model.do("keep", now := START_MS + hour * (HOUR_MS + 1_000))
        model.do("prune", numbers=versions.surplus(now, 10**9))
    return versions, now


@pytest.mark.long
def test_versions_are_hourly_and_then_daily_for_a_month():
    model = Operated(members=1)
    model.do("tag", name="first")
    versions, now = kept_over(24 * 33, model)
    ages = [(now - each.time_ms) // HOUR_MS for each in versions.kept if not each.tags]
    assert ages[-24:] == list(range(23, -1, -1))
    assert set(np.diff(ages[:-25])) <= {-23, -24, -25} and 29 * 24 <= ages[0] < 30 * 24
    assert versions.kept[0].tags == ["first"] and len(ages) <= MAX_VERSIONS


def test_versions_beyond_their_room_thin_out_but_two_stay():
    versions, now = kept_over(12, Operated(members=1))
    size = len(versions.snapshot().settled["12"]["content"])
    staying = sorted(set(range(13)) - set(versions.surplus(now, 5 * size)))
    assert (staying[0], staying[-1]) == (0, 12) and 4 <= len(staying) <= 6
    assert len(versions.surplus(now, 0)) == 11


def test_an_idle_model_keeps_no_more_versions():
    model = Operated()
    model.feed(STREAM[:10])
    assert model.do("keep", START_MS + 2 * HOUR_MS).summary == "Kept version 1."
    assert model.do("keep", START_MS + 9 * HOUR_MS) is None


def test_a_history_too_large_to_keep_loses_only_its_labels():
    model = Operated(entities=["card"], join={"versions_mb": 1})
    model.feed(purchases(3_000, cards=3_000))
    model.do("tag", name="good")
    size = model.aggregator.history.record_bytes
    assert "kept without history" in model.do("rollback", wanted="good").notes[-1]
    assert model.aggregator.history.record_bytes == size > 250_000


def test_tags_move_are_bounded_and_can_be_deleted():
    model = Operated(members=1)
    for at in range(MAX_TAGS):
        model.do("tag", name=f"t{at}")
    assert model.do("tag", name="more").is_refused
    assert model.do("tag", name="t0").notes == ["The tag has moved from version 1."]
    model.do("untag", name="t1")
    assert not model.do("tag", name="more").is_refused


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_frozen_model_is_scored_and_follows_rows_but_learns_nothing(task):
    stream = [(row, row["amount"] % 7) for row, _ in STREAM] if task == "regression" else STREAM
    settings = {"task": task, "entities": ["card"]}
    frozen, unlabelled = Operated(**settings), Operated(**settings)
    for each in (frozen, unlabelled):
        each.feed(stream[:2_000])
    frozen.do("freeze")
    board = frozen.aggregator.join.scoreboard
    scored = board.scored
    said = frozen.feed(stream[2_000:2_400]) + frozen.feed(stream[2_400:2_500], labelled=False)
    frozen.label(2_400, stream[2_400:2_500])
    assert said == unlabelled.feed(stream[2_000:2_500], labelled=False)
    assert board.scored == scored + 500
    learned = frozen.aggregator.learned_rows
    assert learned == unlabelled.aggregator.learned_rows
    frozen.feed(stream[2_600:2_900], labelled=False)
    frozen.label(2_500, stream[2_600:2_900], learn=False)
    frozen.do("resume")
    assert (frozen.aggregator.join.queued, frozen.aggregator.learned_rows) == (0, learned)
    frozen.feed(stream[2_500:2_600])
    assert frozen.aggregator.learned_rows > learned
