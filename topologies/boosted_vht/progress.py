"""What the aggregator's worker tells its operator, in its log and through Prometheus."""

import logging
import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streams.base.errors import printable, quoted
from streams.events.public import LabelReport, StallReport
from streams.metrics.input_drift.monitor import InputMonitor
from streams.model.aggregator import Aggregator
from streams.values.labels import class_name
from topologies.monitoring.status.detection import MEASURES
from topologies.monitoring.status.losses import Cause, is_recent_expiry, label_loss
from topologies.monitoring.status.roles import numbered
from topologies.runtime.health import UNHEALTHY_SECONDS

_LOG_SECONDS, _WARN_SECONDS = 10, 600

log = logging.getLogger("riparian")


def _shard_of(aggregator: Aggregator) -> int | None:
    """None in a model that has no shards. A new one knows no layout until it has started."""
    return aggregator.shard if aggregator.shard or aggregator.layout.count > 1 else None


class Progress:
    def __init__(self, aggregator: Aggregator) -> None:
        self._lost_labels = aggregator.label_report.overall.lost
        self.problem: str | None = None
        self._prefix = ""  # of each line that it logs
        self._logged_at = self._moved_at = self._stall_said_at = time.monotonic()
        self._warned_at = -float("inf")
        self._positive_problem: str | None = None
        self._logged, self._place = (0, 0, 0), (0, 0)
        # Those that have ended since are the former owner's news.
        aggregator.monitor.newly_raised.clear()
        aggregator.monitor.newly_raised += aggregator.monitor.problems
        self._input_problems: set[tuple[str, str | None]] = set()

    def check(self, aggregator: Aggregator, now: float) -> StallReport | None:
        shard = _shard_of(aggregator)
        self._prefix = "" if shard is None else f"Shard {shard}: "
        self._log_input_problems(aggregator.monitor)
        if now >= self._logged_at + _LOG_SECONDS:
            self._logged_at = now
            self._log_counts(aggregator)
            if (problem := aggregator.positive.problem()) and not self._positive_problem:
                log.warning("%s%s", self._prefix, printable(problem))
            self._positive_problem = problem
            if now >= self._warned_at + _WARN_SECONDS:
                self._warn_of_loss(aggregator.label_report, now)
        return self._stall(aggregator, now)

    def _log_input_problems(self, monitor: InputMonitor) -> None:
        while monitor.newly_raised:
            problem = monitor.newly_raised.popleft()
            self._input_problems.add((problem.kind, problem.column))
            seq, message = problem.since_seq, printable(problem.message)
            log.warning("%sAt seq %d: %s", self._prefix, seq, message)
        for kind, column in self._input_problems - monitor.lasting if self._input_problems else ():
            self._input_problems.remove((kind, column))
            about = "" if column is None else f" of {quoted(column)}"
            log.info("%sThe problem %s%s is over.", self._prefix, kind, about)

    def _log_counts(self, aggregator: Aggregator) -> None:
        learner = aggregator.learner
        counts = (aggregator.rows_predicted, aggregator.dead_letters, aggregator.learned_rows)
        if counts != self._logged:
            self._logged = counts
            is_oza = aggregator.settings.preset == "oza"
            log.info(
                "%s%d rows predicted, %d dead letters, %d rows learned, %d %s",
                self._prefix,
                *counts,
                learner.count("thrown_away") if is_oza else aggregator.drifts,
                "updates thrown away" if is_oza else "drifts",
            )

    def _warn_of_loss(self, labels: LabelReport, now: float) -> None:
        if labels.overall.lost > self._lost_labels and (loss := label_loss(labels)):
            self._warned_at = now
            log.warning("%s%s", self._prefix, loss)
        self._lost_labels = labels.overall.lost

    def _stall(self, aggregator: Aggregator, now: float) -> StallReport | None:
        awaited, seconds = aggregator.awaited_slices, now - self._moved_at
        place = (aggregator.rows_predicted, aggregator.learner.answers_needed)
        if place != self._place or not awaited:
            self._place, self._moved_at, self._stall_said_at = place, now, now
            if not self.problem:
                return None
            self.problem, awaited = None, []
            log.warning("%sPredictions go on, after %.0f s.", self._prefix, seconds)
        elif now >= self._stall_said_at + UNHEALTHY_SECONDS:
            self._stall_said_at, shard = now, _shard_of(aggregator)
            owner = numbered("slice", awaited) if shard is None else f"shard {shard}"
            self.problem = f"Predictions are waiting for the statistics of {owner}."
            log.warning("%s Is a statistics worker running?", self.problem)
        else:
            return None
        return StallReport(
            after_seq=-1,
            rows_predicted=aggregator.rows_predicted,
            awaited_slices=awaited,
            seconds=round(seconds, 1),
        )


def model_metrics(model: str, aggregator: Aggregator) -> list[Metric]:
    """A new shard has no figures until it has its parent's state."""
    waits = GaugeMetricFamily("riparian_awaits_parent", "1 until a shard starts.", labels=["model"])
    waits.add_metric([model], aggregator.awaits_parent)
    families = [waits, *(() if aggregator.awaits_parent else _figures(model, aggregator))]
    if (shard := _shard_of(aggregator)) is not None:
        for sample in (each for family in families for each in family.samples):
            sample.labels["shard"] = str(shard)
    return families


def _figures(model: str, aggregator: Aggregator) -> Iterator[Metric]:
    board, labels = aggregator.join.scoreboard, aggregator.label_report
    counter, gauge = CounterMetricFamily, GaugeMetricFamily
    for kind, name, meaning, value in (
        (counter, "predictions", "Instances predicted.", aggregator.rows_predicted),
        (counter, "learned_rows", "Rows learned.", labels.learned_rows),
        (counter, "dead_letters", "Records that could not be used.", aggregator.dead_letters),
        (counter, "expired_unread", "Input deleted unread.", aggregator.expired_unread),
        (counter, "drifts", "Jumps in the error.", aggregator.drifts),
        (counter, "scored", "Labels held against a prediction.", board.scored),
        (counter, "unscored", "Labels whose prediction was null.", board.unscored),
        (counter, "expired_rows", "Instances that gave up waiting.", labels.expired),
        (counter, "bad_timestamps", "Timestamps not believed.", labels.bad_timestamps),
        (gauge, "waiting_rows", "Instances with no label yet.", labels.waiting_rows),
        (gauge, "waiting_labels", "Labels with no instance yet.", labels.waiting_labels),
        (gauge, "sample_rate", "The share of rows with room to wait.", labels.sample_rate),
        (gauge, "awaited_slices", "Slices that rows wait for.", len(aggregator.awaited_slices)),
        (gauge, "model_version", "Of the predictions being made.", aggregator.model_version),
        (gauge, "frozen", "1 while learning is stopped.", aggregator.operations.is_frozen),
    ):
        family = kind(f"riparian_{name}", meaning, labels=["model"])
        family.add_metric([model], value)
        yield family
    usual = "mean" if aggregator.settings.task == "regression" else "majority"
    errors = zip(("model", "no_change", usual), board.totals.first_errors, strict=True)
    loss, raised = label_loss(labels), aggregator.monitor.raised.items()
    problems = [
        *((f"labels_{cause}", bool(loss and loss.cause == cause)) for cause in get_args(Cause)),
        ("input_expired", is_recent_expiry(aggregator.expired_unread_at_ms)),
    ]
    # The fates are gauges, since an early label moves from one to another.
    for kind, name, meaning, label, values in (
        (counter, "prediction_error", "Misses, or absolute errors.", "predictor", errors),
        (gauge, "labels", "Labels since the model's start.", "fate", labels.overall),
        (gauge, "recent_labels", "The last 500 to 1,000 labels.", "fate", labels.recent),
        (gauge, "problem", "1 while labels or input are being lost.", "cause", problems),
        (counter, "input_problems_raised", "Also brief ones.", "kind", raised),
    ):
        family = kind(f"riparian_{name}", meaning, labels=["model", label])
        for key, value in values:
            family.add_metric([model, key], value)
        yield family
    yield _input_problems(model, aggregator.monitor)
    if kept := aggregator.operations.versions.kept:
        age = gauge("riparian_version_age_seconds", "Of the newest version.", labels=["model"])
        age.add_metric([model], max(0.0, time.time() - kept[-1].time_ms / 1_000))
        yield age
    yield from _detection_metrics(model, aggregator)


def _input_problems(model: str, monitor: InputMonitor) -> Metric:
    family = GaugeMetricFamily(
        "riparian_input_problem", "1 for each that lasts.", labels=["model", "kind", "column"]
    )
    # Two very long names may start alike, and a series must not come twice.
    for kind, column in {(each.kind, each.column or "") for each in monitor.problems}:
        family.add_metric([model, kind, column], 1)
    return family


def _detection_metrics(model: str, aggregator: Aggregator) -> Iterator[Metric]:
    if (sent := aggregator.positive.alerts_sent) is not None:
        alerts = CounterMetricFamily("riparian_alerts", "Alerts raised.", labels=["model"])
        alerts.add_metric([model], sent)
        yield alerts
    if not (detection := aggregator.detection):
        return
    meanings = {
        field: f"The {name} of the positive class." for field, (name, _) in MEASURES.items()
    }
    meanings["positives"] = "The labels of the positive class that the scores cover."
    meanings["span_seconds"] = "The event time that the scores cover."
    for field, meaning in meanings.items():
        family = GaugeMetricFamily(
            f"riparian_{field}", meaning, labels=["model", "positive", "window"]
        )
        for window, score in (("overall", detection.overall), ("recent", detection.recent)):
            if (value := getattr(score, field)) is not None:
                family.add_metric([model, class_name(detection.positive), window], value)
        yield family
