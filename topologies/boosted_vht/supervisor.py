"""What a worker does for an aggregator: it finds its start, and acts for it by the clock."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from prometheus_client.core import Metric

from streams.base.processor import Processor
from streams.base.state import State
from streams.events.commands import Command
from streams.events.rows import Tick
from streams.model.aggregator import Aggregator, Measure
from topologies.boosted_vht.progress import Progress, model_metrics
from topologies.boosted_vht.stored_settings import StoredModel, download
from topologies.boosted_vht.ticker import Ticker, WorkerReports
from topologies.boosted_vht.upgrade import for_replay_of_version_1
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.runtime.outputs import Outputs
from topologies.runtime.topology import Supervisor
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics

_VERSION_CHECK_SECONDS = 1.0


class AggregatorSupervisor(Supervisor[Processor]):
    def __init__(
        self,
        aggregator: Aggregator,
        settings: Settings,
        topics: ModelTopics,
        model_file: StoredModel | None,
    ) -> None:
        super().__init__(aggregator)
        self._aggregator, self._settings = aggregator, settings
        self._topics, self._model_file, self._shard = topics, model_file, aggregator.shard
        self._awaited_command: str | None = None
        self._versions_checked_at = 0.0

    @property
    def problem(self) -> str | None:
        return self._progress.problem

    async def restore(self, state: State | None, cluster: Cluster) -> Iterable[Any]:
        if state:  # A large one takes longer than the consumer group waits for a heartbeat.
            return await asyncio.to_thread(self._aggregator.restore, state)
        if self._model_file and not self._aggregator.awaits_parent:
            saved = await download(cluster, self._topics.start, self._model_file, self._shard)
            return self._aggregator.load(saved)
        return ()

    async def start(self, state: State | None, outputs: Outputs, cluster: Cluster) -> Iterable[Any]:
        opening = await self.restore(state, cluster)
        if outputs.shard is not None:  # No earlier release has run it.
            return chain(opening, await self.take_over(cluster))
        # A purge has removed the file, and came after all that could be presumed.
        if self._model_file and outputs.main.is_presuming and not self._aggregator.purges:
            saved = await download(cluster, self._topics.start, self._model_file)
            outputs.main.first_seq = saved.rows_predicted
        may_be_upgrade = state is None or state.versions.is_of_earlier_epoch
        self.processor = await for_replay_of_version_1(
            self._aggregator, outputs, cluster, self._topics, may_be_upgrade
        )
        return chain(opening, await self.take_over(cluster))

    async def take_over(self, cluster: Cluster) -> Iterable[Any]:
        async with cluster.reader() as reader:
            _, self._end_of_replay = await reader.span(TP(self._topics.sequenced, self._shard))
        self._ticker, self._progress = Ticker(), Progress(self._aggregator)
        self._worker_reports = WorkerReports(self._aggregator)
        # Whether these are new is known only after the replay, so they are always sent.
        return [Tick(settings=self._settings.join_changes | {"explain": self._settings.explain})]

    def on_time(self, now: float) -> Iterator[Any]:
        if self._aggregator.awaits_parent:
            return
        if tick := self._ticker.next_tick(self._aggregator, now):
            yield tick
        if now >= self._versions_checked_at + _VERSION_CHECK_SECONDS and not self._shard:
            self._versions_checked_at = now
            yield from self._care_for_versions()
        if stall := self._progress.check(self._aggregator, now):
            yield stall
        if self._worker_reports.is_measure_due(now):
            yield from self.processor.process(Measure())
        if report := self._worker_reports.report(now):
            yield report

    def metrics(self) -> Iterable[Metric]:
        """During a replay its counters would be lower than the former owner's, so it has none."""
        families = model_metrics(self._settings.model, self._aggregator)
        return [each for each in families if each.type != "counter" or not self._is_replaying]

    @property
    def _is_replaying(self) -> bool:
        aggregator = self._aggregator
        return aggregator.inputs_taken - aggregator.has_input_in_hand < self._end_of_replay

    def _care_for_versions(self) -> Iterator[Command]:
        """One command at a time. The first shard does it for all."""
        aggregator, operations = self._aggregator, self._aggregator.operations
        awaited, now_ms = self._awaited_command, int(1_000 * time.time())
        if self._is_replaying or (awaited and not operations.is_done(awaited)):
            return
        most_bytes = 1_000_000 * aggregator.join.settings.versions_mb
        if surplus := operations.versions.surplus(now_ms, most_bytes):
            command = Command(secrets.token_hex(8), "prune", now_ms, {"numbers": surplus})
        elif operations.is_version_due(now_ms, aggregator.rows_predicted):
            command = Command(secrets.token_hex(8), "keep", now_ms, {})
        else:
            return
        self._awaited_command = command.id
        yield command
