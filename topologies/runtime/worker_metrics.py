"""What any worker tells Prometheus on `/metrics`. A scrape only reads figures in memory."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator

from aiohttp import web
from faust.types import TP
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from topologies.runtime.batch_transport import BatchConsumer
from topologies.runtime.host import WorkerHost


class WorkerMetrics(Collector):
    def __init__(self, group: str, host: WorkerHost, problems: Callable[[], list[str]]) -> None:
        tasks = [task for task in host.tasks if task.agent.is_in_the_group]
        self.records_read = Counter({topic.name: 0 for task in tasks for topic in task.reads})
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._group, self._host, self._problems = group, host, problems
        self._lags: dict[TP, int] = {}

    async def answer(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.registry), headers={"Content-Type": content_type})

    async def measure_lag(self, consumer: BatchConsumer, unread: Container[TP]) -> None:
        """All that the other partitions have left are the markers of transactions."""
        offsets = self._host.next_offsets
        lagging = [
            each
            for task in self._host.tasks
            for each in task.next_offsets
            if each in unread or task.is_full(each)
        ]
        ends = await consumer.highwaters(*lagging) if lagging else {}
        self._lags = {each: max(0, ends.get(each, at) - at) for each, at in offsets.items()}

    def collect(self) -> Iterator[Metric]:
        healthy = GaugeMetricFamily("riparian_healthy", "1 if /healthz is 200.", labels=["group"])
        healthy.add_metric([self._group], not self._problems())
        read = CounterMetricFamily(
            "riparian_records_read", "Since the worker started.", labels=["group", "topic"]
        )
        for topic, count in self.records_read.items():
            read.add_metric([self._group, topic], count)
        lag = GaugeMetricFamily(
            "riparian_consumer_lag",
            "Records yet to be read.",
            labels=["group", "topic", "partition"],
        )
        for (topic, partition), count in self._lags.items():
            lag.add_metric([self._group, topic, str(partition)], count)
        yield from (healthy, read, lag)
        supervisors = [task.supervisor for task in self._host.tasks if task.supervisor]
        yield from _merged(family for each in supervisors for family in each.metrics())


def _merged(families: Iterable[Metric]) -> Iterable[Metric]:
    """A worker may own several shards, and a scrape may name each family only once."""
    by_name: dict[str, Metric] = {}
    for family in families:
        if (first := by_name.setdefault(family.name, family)) is not family:
            first.samples += family.samples
    return by_name.values()
