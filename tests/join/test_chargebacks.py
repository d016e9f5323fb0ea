"""What a whole model makes of corrections: its probabilities, history, scores and commands."""

import json
import random

import numpy as np
import pytest

from streams.events.rows import Tick
from streams.join.settings import JoinSettings
from streams.join.watermark import END_OF_STREAM
from streams.metrics.detection import RECENT_LABELS
from streams.model.embedded import EmbeddedModel
from streams.trees.settings import LearnerSettings
from tests.support.late import instance, label, sequenced
from tests.support.operating import Operated, purchases
from tests.support.runs import lines_of

STREAM = purchases(4_000)
RISKS = {"low": 0.02, "even": 0.4, "high": 0.8}


def with_chargebacks(stream, delay, first="ok", is_own=False):
    """Every row is `first` at once, and those that are not get their true label `delay` later."""
    events = []
    for row in range(len(stream) + delay):
        if row < len(stream) and is_own:
            events.append(instance(row, None, stream[row][0], label=first))
        elif row < len(stream):
            events += [instance(row, None, stream[row][0]), label(row, first)]
        if row >= delay and stream[row - delay][1] != first:
            events.append(label(row - delay, stream[row - delay][1], replaces=True))
    return events


def run(events, batch_size=4096, join=None, **settings):
    settings = LearnerSettings(**settings)
    model = EmbeddedModel(settings, 1, join=join)
    blocks = sequenced(events, batch_size, settings.is_regression)
    predictions = list(map(json.loads, lines_of(model.run(blocks))))
    list(model.run([Tick(trust_before=END_OF_STREAM)]))
    while model.aggregator.join.queued:
        list(model.run([Tick(learn=True)]))
    return predictions, model.aggregator


def correct(model, rows, value):
    model.send([label(row, value, replaces=True) for row in rows])
    model.take(Tick(learn=True))


@pytest.mark.slow
@pytest.mark.parametrize(("is_own", "may_hold"), [(False, True), (True, True), (True, False)])
def test_probabilities_are_those_of_the_corrected_labels(is_own, may_hold):
    """A counter must not mislead. With `expired_label` no own label is held, so weights must do."""
    rng = random.Random(0)
    kinds = rng.choices(list(RISKS), [8, 1, 1], k=20_000)
    stream = [({"kind": k}, "fraud" if rng.random() < RISKS[k] else "ok") for k in kinds]
    if may_hold:
        stream = [(own | {"counter": row + 0.5}, truth) for row, (own, truth) in enumerate(stream)]
    events = with_chargebacks(stream, 300, is_own=is_own)
    predictions, _ = run(events, join=JoinSettings(expired_label=None if may_hold else "ok"))
    for kind, risk in RISKS.items():
        pairs = zip(predictions[10_000:], kinds[10_000:], strict=True)
        said = np.mean([each["probabilities"]["fraud"] for each, own in pairs if own == kind])
        assert said == pytest.approx(risk, rel=0.12, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [200, 1_500])
def test_scores_end_up_as_those_of_the_corrected_labels(delay):
    predictions, aggregator = run(with_chargebacks(STREAM, delay))
    pairs = [(p["prediction"], truth) for p, (_, truth) in zip(predictions, STREAM, strict=True)]
    pairs = [(said, truth) for said, truth in pairs if said is not None]
    board, detection = aggregator.join.scoreboard, aggregator.detection
    assert (board.scored, board.unscored) == (len(pairs), len(STREAM) - len(pairs))
    assert board.overall(False).accuracy == pytest.approx(np.mean([a == b for a, b in pairs]))
    recent = np.mean([a == b for a, b in pairs[-1_000:]])
    assert board.recent(False).accuracy == pytest.approx(recent)
    share = np.mean([truth == "fraud" for _, truth in pairs])
    assert (detection.positive, detection.overall.scored) == ("fraud", len(pairs))
    assert detection.overall.base_rate == pytest.approx(share)
    if delay < RECENT_LABELS / 4:  # Otherwise the recent ones are mostly the last corrections.
        assert detection.recent.base_rate == pytest.approx(share, abs=0.05)


@pytest.mark.slow
def test_in_regression_the_error_is_that_against_the_corrected_target():
    stream = [(row, row["amount"]) for row, _ in STREAM[:600]]
    predictions, aggregator = run(with_chargebacks(stream, 50, 33.3), task="regression")
    pairs = list(zip(predictions, stream, strict=True))[1:]
    error = np.mean([abs(each["prediction"] - target) for each, (_, target) in pairs])
    board = aggregator.join.scoreboard
    assert [board.overall(True).mae, board.recent(True).mae] == pytest.approx([error] * 2, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 40])
def test_blocks_change_nothing(delay, preset):
    events = with_chargebacks(STREAM[:500], delay)
    (one, first), (other, second) = (run(events, size, **preset) for size in (4096, 7))
    assert one == other and first.detection == second.detection


@pytest.mark.slow
@pytest.mark.parametrize("is_own", [False, True])
def test_history_gets_the_label_and_gives_the_features_of_the_prediction(is_own, monkeypatch):
    monkeypatch.setattr("streams.history.waiting._PAGE_ROWS", 64)
    monkeypatch.setattr("streams.history.waiting._FEWEST_ROWS_TO_SWEEP", 64)
    model = Operated(entities=["card"])
    model.feed(STREAM[:3_000])
    history, seen = model.aggregator.history, {}

    def parts(block, parts=history.parts):
        for part in parts(block):
            for serial, line in zip(part.serials.tolist(), part.to_json(), strict=True):
                seen.setdefault(serial, []).append(json.loads(line)["features"])
            yield part

    history.parts = parts
    events = with_chargebacks(STREAM[3_000:3_900], 900, is_own=is_own)
    events.insert(900 * (2 - is_own), instance("next"))
    model.send(
        [each._replace(event=each.event | {"id": f"n{each.event['id']}"}) for each in events]
    )
    model.take(Tick(learn=True))
    corrected = [each for each in seen.values() if len(each) == 3 - is_own]
    assert len(corrected) == sum(truth == "fraud" for _, truth in STREAM[3_000:3_900])
    assert all(each[0].items() <= each[-1].items() for each in corrected)
    assert all(any("card's" in name for name in each[0]) for each in corrected)
    layout = json.loads(history.arrays()["history.layout"].tobytes())
    assert layout["clock"]["rows"] == 3_901
    labels = dict(zip(layout["classes"], layout["labels_of_class"], strict=True))
    assert labels["fraud"] == sum(truth == "fraud" for _, truth in STREAM[:3_900])


@pytest.mark.slow
def test_a_restart_changes_nothing():
    events, models = with_chargebacks(STREAM[:1_500], 300), [Operated(), Operated()]
    for start in range(0, len(events), 500):
        models[0].restart()
        one, other = (each.send(events[start : start + 500]) for each in models)
        assert one == other
    assert models[0].aggregator.detection == models[1].aggregator.detection


def test_forget_and_ignore_purge_retained_rows():
    model = Operated(entities=["card"])
    model.feed([(row, "ok") for row, _ in STREAM[:300]])
    summary = model.do("forget", values=[("card", "card-007")]).summary
    model.do("configure", values={"ignore": ["email"]})
    assert summary.startswith("Removed 0 waiting rows")
    model.restart()
    correct(model, range(300), "fraud")
    forgotten = sum(row["card"] == "card-007" for row, _ in STREAM[:300])
    assert 0 < forgotten == 300 - model.aggregator.join.count("corrected")
    assert b"card-007" not in model.stored_bytes() and b"@example" not in model.stored_bytes()


def test_after_a_rollback_a_correction_teaches_what_the_model_has_lost():
    model = Operated()
    model.feed(STREAM[:20], labelled=False)
    model.label(0, [(row, "ok") for row, _ in STREAM[:10]])
    model.do("tag", name="good")
    model.label(10, [(row, "ok") for row, _ in STREAM[10:20]])
    model.send([label(0, "bad", replaces=True)])
    assert (
        "Dropped 1 label that had yet to be learned." in model.do("rollback", wanted="good").notes
    )
    model.restart()
    correct(model, range(1, 20), "ok")
    assert model.aggregator.learner.count("learned_rows") == 20
    assert model.aggregator.vocabulary.class_names == ["ok"]
    assert (model.aggregator.join.count("repeated"), model.aggregator.join.queued) == (9, 0)


def test_after_a_rollback_labels_with_features_can_be_sent_again():
    model = Operated()
    examples = [label(row, truth, features=own) for row, (own, truth) in enumerate(STREAM[:20])]
    model.send(examples[:5])
    model.do("tag", name="good")
    model.send(examples[5:])
    model.do("rollback", wanted="good")
    model.send(examples)
    assert (model.aggregator.join.count("repeated"), model.aggregator.join.queued) == (5, 20)


def test_a_frozen_model_scores_a_correction_and_does_not_learn_it():
    model = Operated()
    model.feed([(row, "ok") for row, _ in STREAM[:101]])
    model.do("freeze")
    correct(model, range(1, 26), "fraud")
    assert model.aggregator.join.scoreboard.overall(False).accuracy == 0.75
    assert model.aggregator.learned_rows == 101
