"""The statistics role: a processor for each slice that the worker has."""

from typing import NamedTuple

from faust.types import TP

from streams.events.codec import encode
from streams.ingest import SourceRecord
from streams.limits import MAX_QUEUED_BLOCKS
from streams.trees.learner import ForEverySlice, ForOneSlice
from streams.trees.presets import LocalStatistics
from topologies.kafka.batch_transport import BatchConsumer
from topologies.kafka.checkpointer import Checkpointer
from topologies.kafka.connection import Connection
from topologies.kafka.outbox import Outbox
from topologies.kafka.role import Bookmarks, events_of
from topologies.settings import Settings
from topologies.topics import Topics


class _Slice(NamedTuple):
    inputs: tuple[TP, ...]
    statistics: LocalStatistics
    checkpointer: Checkpointer


class StatisticsRole:
    def __init__(self, connection: Connection, topics: Topics, settings: Settings) -> None:
        self.input_topics = [topics.slices, topics.control]
        self.next_offsets: dict[TP, int] = {}
        self._connection = connection
        self._topics = topics
        self._settings = settings
        self.outbox = Outbox(connection)  # Not fenced: a repeated answer counts once.
        self._slices: dict[int, _Slice] = {}

    async def take_over(self, partitions: set[TP], consumer: BatchConsumer) -> None:
        for index, each in list(self._slices.items()):
            if not set(each.inputs) <= partitions & set(self.next_offsets):
                for partition in each.inputs:
                    self.next_offsets.pop(partition, None)
                await self._slices.pop(index).checkpointer.close()
        if not self._slices:
            await self.outbox.stop()
        for index in sorted({partition.partition for partition in partitions} - set(self._slices)):
            await self.outbox.start()
            await self._start(index)

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        own = self._slices[partition.partition]
        with own.checkpointer.working():
            for event in events_of(partition, records, self.next_offsets[partition]):
                if isinstance(event, ForOneSlice | ForEverySlice):
                    for answers in own.statistics.on_event(event):
                        await self.outbox.send(self._topics.results, 0, encode(answers))

    async def on_time(self) -> None:
        for each in self._slices.values():
            if each.checkpointer.is_due():
                self._save(each)

    def is_full(self, partition: TP) -> bool:
        statistics = self._slices[partition.partition].statistics
        if partition.topic == self._topics.slices:
            return statistics.queued_slice_blocks >= MAX_QUEUED_BLOCKS
        return statistics.queued_control_blocks >= MAX_QUEUED_BLOCKS

    def bookmarks(self) -> Bookmarks:
        return {partition: (offset, "") for partition, offset in self.next_offsets.items()}

    async def finish(self) -> None:
        for each in self._slices.values():
            await each.checkpointer.wait()
            if each.checkpointer.has_news and set(each.inputs) <= set(self.next_offsets):
                self._save(each)
            await each.checkpointer.finish()

    def problem(self) -> str | None:
        """The aggregator reports a slice that falls behind."""
        return None

    async def _start(self, index: int) -> None:
        home, settings = self._topics.home_of_slice(index), self._settings
        checkpointer = Checkpointer(self._connection, home, settings.snapshot_seconds)
        statistics = LocalStatistics(index, settings.slices)
        self._slices[index] = _Slice(home.inputs, statistics, checkpointer)
        start = await checkpointer.begin()
        if start.state:
            statistics.resume(start.state)
        self.next_offsets |= start.next_offsets

    def _save(self, each: _Slice) -> None:
        offsets = [self.next_offsets[partition] for partition in each.inputs]
        each.checkpointer.save(each.statistics.checkpoint(), offsets, self.outbox)
