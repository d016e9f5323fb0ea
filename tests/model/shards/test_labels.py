"""A label has only an id, and still counts once, in the shard that has its instance."""

import json
from collections import Counter

import pytest

from streams.events.rows import Tick
from streams.events.shards import Layout
from streams.join.settings import JoinSettings
from streams.model.embedded import EmbeddedModel
from streams.model.shards.place import Place
from streams.trees.settings import LearnerSettings
from tests.support.late import dealt_out, instance, label, with_labels_late
from tests.support.operating import purchases
from tests.support.runs import lines_of

BY_CARD = Layout(counts=(4,), by="card")
STREAM = purchases(600)
any_layout = pytest.mark.parametrize(
    "layout", [BY_CARD, Layout(counts=(4,)), Layout(counts=(1, 2, 4))], ids=["card", "id", "raised"]
)


def run(events, layout=BY_CARD, batch_size=4096, **join):
    """The predictions, and the shards' label reports added up."""
    said, counts = [], Counter()
    for shard, inputs in enumerate(dealt_out(events, layout, batch_size)):
        settings, place = LearnerSettings(members=2, entities="none"), Place(shard, layout)
        model = EmbeddedModel(settings, 1, False, join=JoinSettings(**join), place=place)
        said += map(json.loads, lines_of(model.run([*inputs, Tick(learn=True)])))
        report = model.aggregator.label_report
        counts.update(report.overall.model_dump())
        counts.update(report.model_dump(include={"learned_rows", "waiting_labels", "unmatched"}))
    return said, dict(+counts)


def unlabelled(rows):
    return [instance(at, features=STREAM[at][0]) for at in rows]


@any_layout
def test_late_labels_find_their_rows_however_the_records_are_cut(layout):
    said, counts = run(events := with_labels_late(STREAM, 50), layout)
    assert counts == {"used": 600, "learned_rows": 600}
    assert {each["shard"] for each in said} == {0, 1, 2, 3}
    assert run(events, layout, 37) == (said, counts)


@any_layout
@pytest.mark.parametrize("batch_size", [7, 4096])
def test_labels_that_come_first_wait_for_their_rows(layout, batch_size):
    events = [label(at) for at in range(100)] + unlabelled(range(100))
    assert run(events, layout, batch_size)[1] == {"used": 100, "learned_rows": 100}


@any_layout
def test_a_label_with_no_row_or_for_a_row_that_has_one_counts_once(layout):
    own = [instance(at, None, STREAM[at][0], label="ok") for at in range(50, 80)]
    events = [*unlabelled(range(50)), *own, *map(label, [*range(100), *range(10)])]
    assert run(events, layout)[1] == {
        "used": 50,
        "repeated": 40,
        "unknown_id": 20,
        "waiting_labels": 20,
        "learned_rows": 80,
    }


def test_an_id_that_comes_again_in_another_shard_does_not_get_the_earlier_label():
    again = [instance(at, features=STREAM[at + 100][0]) for at in range(100)]
    events = [*unlabelled(range(100)), *map(label, range(100)), *again]
    assert run(events)[1] == {"used": 100, "learned_rows": 100}
    assert run([*events, *map(label, range(100))])[1] == {"used": 200, "learned_rows": 200}


def test_rows_without_the_field_are_spread_by_their_ids():
    said, _ = run([instance(at, features={"amount": at}) for at in range(400)])
    assert min(Counter(each["shard"] for each in said).values()) > 60


@pytest.mark.slow
def test_labels_find_their_rows_after_other_shards_have_forgotten_the_ids(monkeypatch):
    monkeypatch.setattr("streams.join.label_join._USUAL_LABELS", 2_000)
    monkeypatch.setattr("streams.join.label_join._FEWEST_TRACES", 4_000)
    rows = [instance(at, features={"card": at % 97}) for at in range(12_000)]
    counts = run([*rows, *map(label, range(12_000))])[1]
    assert counts["used"] == 12_000 and counts.get("unknown_id", 0) < 1_200
