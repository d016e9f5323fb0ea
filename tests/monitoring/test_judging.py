"""What `status` makes of the figures that it has read."""

from unittest.mock import patch

import numpy as np
import pytest

from streams.events.public import ClassScore, DetectionScore, ProgressReport, RegressionScore
from topologies.kafka.admin import TP
from topologies.monitoring.status.comparison import comparisons
from topologies.monitoring.status.history import History, Timed
from topologies.monitoring.status.models import ModelStatus, ShardStatus
from topologies.monitoring.status.roles import LagTracker, Unread
from topologies.monitoring.status.verdict import Scored, by_average_precision, by_error, error_of


def compared(shards=None, **rights):
    """Each model has scored the newest of a stream's labels, and reports every 500."""
    models, histories = [], {name: History() for name in rights}
    for name, right in rights.items():
        for scored in range(500, len(right) + 1, 500):
            overall = ClassScore.of(scored, sum(right[:scored]) / scored, 0.5, 0.5)
            counts = dict.fromkeys(("seq", "rows_predicted", "learned_rows", "dead_letters"), 0)
            report = ProgressReport(**counts, drifts=0, overall=overall)
            histories[name].progress.append(Timed(0, report))
        count = (shards or {}).get(name, 0)
        newest = right[-1_000 * max(count, 1) :]
        recent = ClassScore.of(len(newest), sum(newest) / len(newest), 0.5, 0.5)
        kind = {"input_topic": "orders", "task": "classification"}
        kind["shards"] = [
            ShardStatus(shard=at, state="running", roles=[], recent=part)
            for at in range(count)
            for part in [recent.model_copy(update={"scored": len(newest) // count})]
        ]
        models.append(ModelStatus(name=name, overall=overall, recent=recent, **kind))
    return comparisons(models, histories)[0]


def test_neither_an_easy_past_nor_a_cold_start_counts_in_a_comparison():
    old, new = [1] * 20_000 + [1, 0] * 4_000, [0] * 4_000 + [1, 1, 1, 0] * 1_000
    scores = compared(old=old, new=new).scores.values()
    assert [each.scored for each in scores] == [4_000, 4_000]
    assert [each.accuracy for each in scores] == pytest.approx([0.5, 0.75])


def test_a_model_with_few_labels_is_said_to_be_too_new():
    comparison = compared(old=[1] * 5_000, new=[1] * 500)
    assert "new is too new" in comparison.notes[-1] and comparison.verdicts == []


@pytest.mark.parametrize(("labels", "is_judged"), [(6_000, True), (1_500, False)])
def test_shards_and_no_shards_are_compared_on_the_same_labels_or_not_at_all(labels, is_judged):
    """The recent score of four shards covers up to 4,000 labels, and the other's 1,000."""
    right = [1, 1, 1, 0] * (labels // 4)
    comparison = compared(shards={"four": 4}, four=right, one=right)
    assert bool(comparison.verdicts) == is_judged
    assert "too new" not in " ".join(comparison.notes)
    assert ("not of the same labels" in comparison.notes[-1]) != is_judged
    assert ({each.scored for each in comparison.scores.values()} == {3_000}) == is_judged


def test_the_best_model_is_set_against_each_other_one():
    best, tied, worse = [1, 1, 1, 0] * 2_000, [0, 1, 1, 1] * 2_000, [1, 0] * 4_000
    close, clear = compared(worse=worse, best=best, tied=[*tied[:-1], 0]).verdicts
    assert close.ahead is None and "best and tied are too close to call" in close.summary
    assert clear.summary.startswith("best is ahead of worse by 25.00 points of accuracy")


def verdict_on(first, second, random, is_class, reports):
    """Of two models' errors on the same labels. Each reports at its own moments."""

    def scored(name, errors):
        ends = np.sort(random.choice(np.arange(2, len(errors)), reports - 1, replace=False))
        sums = errors.cumsum()
        totals = [score_of(end, sums[end - 1] / end) for end in (1, *ends.tolist(), len(errors))]
        return Scored(name, totals[-1], totals)

    def score_of(labels, error):
        if is_class:
            return ClassScore.of(labels, 1 - error, 0, 0)
        return RegressionScore.of(labels, error, 0, 0)

    both = scored("first", first), scored("second", second)
    return by_error(*sorted(both, key=lambda each: error_of(each.score)))


@pytest.mark.parametrize(
    ("is_class", "reports", "run"), [(True, 40, 1), (True, 40, 50), (False, 40, 50), (True, 1, 1)]
)
def test_equal_models_are_seldom_told_apart_and_unequal_ones_mostly(is_class, reports, run):
    """Errors come in runs, which a test that takes rows for independent would fall for."""
    random = np.random.default_rng(0)

    def errors(mean):
        drawn = random.random(10_000 // run) < mean if is_class else random.exponential(mean, 200)
        return drawn.repeat(run)

    def winners(other):
        pairs = ((errors(0.2), errors(other)) for _ in range(100))
        return [verdict_on(*each, random, is_class, reports).ahead for each in pairs]

    assert winners(0.2).count(None) >= 97
    assert winners(0.25 if run == 1 else 0.45).count("first") >= 90


def test_an_error_with_no_known_spread_is_not_judged():
    verdict = verdict_on(np.ones(999), np.full(999, 2.0), np.random.default_rng(0), False, 1)
    assert (verdict.ahead, verdict.margin) == (None, None) and "too early" in verdict.summary


@pytest.mark.parametrize(("positives", "ahead"), [(10, None), (200, None), (2_000, "a")])
def test_a_lead_in_average_precision_needs_enough_positives(positives, ahead):
    counts = {"base_rate": 0.01, "positives": positives, "scored": 100 * positives}
    scores = [DetectionScore(average_precision=each, **counts) for each in (0.36, 0.3)]
    assert by_average_precision(("a", "b"), scores).ahead == ahead


@pytest.mark.parametrize(("seconds_late", "is_behind"), [(2, False), (10, True)])
def test_a_role_is_behind_by_its_delay_and_not_by_its_lag(seconds_late, is_behind):
    lag_tracker, partition, rate, verdicts = LagTracker(), TP("orders", 0), 100_000, []
    for second in range(100, 130):
        unread = Unread((second - seconds_late) * rate, second * rate, seconds_late * rate)
        with patch("topologies.monitoring.status.roles.time.monotonic", return_value=second):
            verdicts.append(partition in lag_tracker.behind({partition: unread}))
    assert verdicts == [False] * 3 + [is_behind] * 27
