"""A model's figures for Prometheus. Only the worker that has the aggregator gives them."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from topologies.boosted_vht.aggregator_role import AggregatorRole


class ModelMetrics(Collector):
    def __init__(self, model: str, role: AggregatorRole) -> None:
        self._model, self._role = model, role

    def collect(self) -> Iterator[Metric]:
        if not (aggregator := self._role.aggregator):
            return
        join, learner = aggregator.join, aggregator.learner
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        for kind, name, meaning, value in (
            (counter, "predictions", "Instances predicted.", aggregator.rows_predicted),
            (counter, "learned_rows", "Rows learned.", learner.count("learned_rows")),
            (counter, "dead_letters", "Records that could not be used.", aggregator.dead_letters),
            (counter, "drifts", "Jumps in the error.", aggregator.drifts),
            (counter, "scored", "Labels held against a prediction.", join.scoreboard.scored),
            (gauge, "waiting_rows", "Instances with no label yet.", join.count("waiting_rows")),
            (gauge, "waiting_labels", "Labels with no instance yet.", join.count("waiting_labels")),
        ):
            family = kind(f"riparian_{name}", meaning, labels=["model"])
            family.add_metric([self._model], value)
            yield family
        meaning = "Wrong classes, or in regression the sum of absolute errors."
        errors = counter("riparian_prediction_error", meaning, labels=["model", "predictor"])
        usual = "mean" if aggregator.settings.task == "regression" else "majority"
        for name, total in zip(("model", "no_change", usual), join.scoreboard.errors, strict=True):
            errors.add_metric([self._model, name], total)
        yield errors
