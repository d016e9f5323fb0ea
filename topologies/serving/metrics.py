"""What a server tells Prometheus on `/metrics`."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from topologies.serving.recorder import Recorder
from topologies.serving.refusals import RequestError
from topologies.serving.sources import Source

_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)


class ServerMetrics(Collector):
    def __init__(self, source: Source, recorder: Recorder | None) -> None:
        self.rows = 0
        self.registry = CollectorRegistry()
        self._source, self._recorder = source, recorder
        self._requests = Counter[tuple[str, int]]()
        self._seconds = Histogram(
            "riparian_serve_request_seconds",
            "From a request's head to its answer.",
            ["model", "route"],
            registry=self.registry,
            buckets=_BUCKETS,
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def note(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._seconds.labels(self._source.name, route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        source = self._source
        requests = CounterMetricFamily(
            "riparian_serve_requests", "By route and status.", labels=["model", "route", "code"]
        )
        for (route, status), count in self._requests.items():
            requests.add_metric([source.name, route, str(status)], count)
        yield requests
        try:
            version = source.current().predictor.model_version
        except RequestError:
            version = None
        recorded = self._recorder.recorded if self._recorder else None
        counter, gauge = CounterMetricFamily, GaugeMetricFamily
        for kind, name, about, value in (
            (counter, "rows", "Rows answered.", self.rows),
            (counter, "recorded_rows", "Rows that Kafka has acknowledged.", recorded),
            (gauge, "ready", "1 if /v2/health/ready is 200.", source.problem is None),
            (gauge, "seconds_behind", "The live model's lead, at most.", source.seconds_behind),
            (gauge, "model_version", "The version that answers.", version),
        ):
            if value is not None:
                family = kind(f"riparian_serve_{name}", about, labels=["model"])
                family.add_metric([source.name], value)
                yield family
