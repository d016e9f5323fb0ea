"""When lost labels, rejected records and expired input are a problem, and what is said of them."""

import time

import pytest

from streams.events.public import (
    ClassScore,
    DeadLetter,
    LabelFates,
    LabelReport,
    ProgressReport,
    RegressionScore,
)
from topologies.kafka.admin import TP
from topologies.monitoring.page.markup import MAX_TEXT_CHARACTERS
from topologies.monitoring.page.tables import status_tiles
from topologies.monitoring.status.history import History, Timed
from topologies.monitoring.status.losses import is_recent_expiry, label_loss
from topologies.monitoring.status.models import ModelStatus
from topologies.monitoring.status.rejections import Rejections
from topologies.topics.model import ModelTopics


def report_of(kind, **fields):
    zeros = {name: 0 for name, each in kind.model_fields.items() if each.is_required()}
    return kind(**zeros | fields)


@pytest.mark.parametrize(
    ("fates", "bad_stamps", "cause"),
    [
        ({}, 0, None),
        ({"used": 900, "late": 30, "unknown_id": 70}, 0, None),
        ({"unknown_id": 20}, 0, None),
        ({"used": 1_000}, 1, None),
        ({"late": 10}, 0, "late"),
        ({"late": 40, "repeated": 900}, 0, "late"),
        ({"used": 500, "late": 100, "unknown_id": 400}, 0, "unknown_id"),
        ({"used": 300, "left_out": 700}, 0, "no_room"),
        ({"late": 600}, 0.6, "bad_timestamps"),
    ],
)
def test_a_high_share_of_lost_labels_has_its_likeliest_cause(fates, bad_stamps, cause):
    recent = {"recent": LabelFates(**fates), "recent_bad_timestamp_share": bad_stamps}
    loss = label_loss(report_of(LabelReport, overall=LabelFates(late=10**6), **recent))
    assert (loss and loss.cause) == cause
    assert len(str(loss)) < MAX_TEXT_CHARACTERS


def test_expired_input_is_a_problem_for_a_day():
    hours_ago = [round(1_000 * (time.time() - 3_600 * each)) for each in (1, 25)]
    assert [is_recent_expiry(each) for each in (*hours_ago, None)] == [True, False, False]


def rejection_problems(*totals, topic="m.instances", reason="not JSON", hours_ago=0):
    """Each of the totals is a report's rows predicted, late labels and dead letters."""
    history, rejections = History(), Rejections()
    time_ms = round(1_000 * (time.time() - 3_600 * hours_ago))
    for rows, labels, dead in totals:
        progress = report_of(ProgressReport, rows_predicted=rows, dead_letters=dead)
        history.progress.append(Timed(time_ms, progress))
        fates = report_of(LabelReport, overall=LabelFates(used=labels))
        history.label_reports.append(Timed(time_ms, fates))
    for seq in range(dead if topic else 0):
        rejections.add(letter_at(seq, topic, reason), time_ms)
    return list(rejections.of_model(history, ModelTopics("m")))


def letter_at(offset, topic, reason="not JSON"):
    place = {"topic": topic, "partition": 0, "offset": offset}
    return DeadLetter.model_construct(seq=offset, kind="k", reason=reason, **place)


@pytest.mark.parametrize(
    ("totals", "topic", "said"),
    [
        ([(0, 0, 1)], "m.instances", "m.instances are being rejected: 1 of the last 1."),
        ([(0, 0, 90)], None, "m.instances are being rejected: 90 of the last 90."),
        ([(9_000, 0, 0), (9_002, 0, 15), (9_003, 0, 30)], "m.instances", ": 30 of the last 33."),
        ([(9_000, 0, 0), (18_000, 0, 30)], "m.labels", "m.labels are being rejected: 30 of"),
        ([(9_000, 0, 0), (9_000, 0, 3)], "m.instances", None),
        ([(9_000, 0, 0), (18_000, 900, 30)], "m.labels", None),
        ([(0, 0, 90), (50, 0, 90)], "m.instances", None),
        ([(0, 0, 90), (5, 0, 90)], "m.instances", None),
    ],
)
def test_rejections_are_a_problem_while_they_are_most_of_an_input(totals, topic, said):
    problems = rejection_problems(*totals, topic=topic)
    assert said in problems[0] if said else problems == []


def test_rejections_are_no_problem_once_the_input_has_long_been_silent():
    assert not rejection_problems((9_000, 0, 1), topic="m.labels", hours_ago=2)
    assert rejection_problems((9_000, 0, 1), topic="m.labels")


@pytest.mark.parametrize(
    ("rejected", "read_to", "hours_ago", "said"),
    [
        (range(3), 0, 0, "3 of the last 3"),
        (range(980, 995), 1_000, 0, "15 of the last 20"),
        (range(980, 995), 1_000, 2, None),
        (range(980, 995), 1_010, 0, None),
        (range(2), 3, 0, None),
    ],
)
def test_an_app_with_no_reports_is_judged_by_offsets(rejected, read_to, hours_ago, said):
    rejections = Rejections()
    for offset in rejected:
        rejections.add(letter_at(offset, "points"), 1_000 * (time.time() - 3_600 * hours_ago))
    problems = list(rejections.by_offsets({TP("points", 0): read_to}, "--kmeans"))
    assert said in problems[0] if said else problems == []


@pytest.mark.parametrize("value", ["ann@example.com", "O'Brien", "both ' and \""])
def test_a_reason_is_shown_without_the_value_that_it_quotes(value):
    reason = f'the record\'s "label" {value!r} is not a number'
    _, shown = rejection_problems((0, 0, 5), reason=reason)
    assert shown == "Rejected as k (100%): the record's \"label\" '...' is not a number."


@pytest.mark.parametrize(
    ("score", "shown"),
    [
        (ClassScore.of(1_000, 0.985, 0.98, 0.99), "majority 99.00%"),
        (ClassScore.of(1_000, 0.9, 0.85, 0.5), "no-change 85.00%"),
        (RegressionScore.of(1_000, 1, 3, 2), "mean 2"),
        (RegressionScore.of(1_000, 1, 2, 3), "no-change 2"),
    ],
)
def test_a_tile_shows_the_stronger_baseline(score, shown):
    tiles = status_tiles(ModelStatus(name="m", recent=score, overall=score))
    assert tiles.source.count(f"<small>{shown}</small>") == 2
