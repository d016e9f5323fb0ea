"""A task that reads users' topics, in order of time, and goes on from committed offsets."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from aiokafka.errors import KafkaError

from streams.events.rows import ExpiredInput, holds_labels, source_of
from streams.records.ingest import Ingest, RecordBatch
from streams.records.merging import UNKNOWN_TIME, SourceRecord, TimeMerger
from streams.records.record_times import times_of_records
from streams.records.wire_format import Schemas
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.schema_registry import SchemaRegistry
from topologies.runtime.batch_transport import BatchConsumer
from topologies.runtime.input_watch import InputWatch
from topologies.runtime.task import Bookmarks, WorkerTask
from topologies.runtime.topology import Agent
from topologies.topics.settings_topic import FROM_THE_OLDEST, REWOUND, Rewinds

_LOOK_ELSEWHERE_SECONDS = 0.25
# Other workers commit once a second, so by then their notes are newer than a record.
_FRESH_NOTES_SECONDS = 2.0
# A block costs a shard as much as some hundreds of rows do.
_ROWS_PER_SHARD, _MOST_GATHERING_SECONDS = 2_048, 1.0


class SourceTask(WorkerTask):
    def __init__(self, agent: Agent, cluster: Cluster, patience_seconds: float) -> None:
        super().__init__(agent, cluster)
        # A worker sets these two at its start, for an app that has them.
        self.stored = FROM_THE_OLDEST
        self.registry: SchemaRegistry | None = None
        self._topics = [topic.name for topic in agent.reads]
        self._watch = InputWatch(cluster, self._topics, self._on_gap, patience_seconds)
        self._merger = TimeMerger(agent.slack_ms)
        self._missing_topics: list[str] = []
        self._elsewhere: dict[TP, int | None] = {}  # the next timestamp of other workers' sources
        self._by_field_elsewhere: dict[int, int] = {}
        self._unread: set[TP] = set()
        self._looked_at = self._heard_at = self._released_at = 0.0
        # With no slack, for each batch of the second input: when it came, and its last timestamp.
        self._awaiting_notes: deque[tuple[float, int]] = deque()
        self._cleared_ms = UNKNOWN_TIME
        self._rewinds: Rewinds = ()  # those that it has done

    @property
    def is_behind(self) -> bool:
        return bool(self._sources_behind())

    @property
    def problem(self) -> str | None:
        for topic in self._missing_topics:
            if not self._consumer.partitions_of([topic]):  # It may be back with no rebalance here.
                return f"Topic {topic} no longer exists."
        return self.registry.problem if self.registry else None

    @property
    def _schemas(self) -> Schemas | None:
        return self.registry.schemas if self.registry else None

    @property
    def _shards(self) -> int:
        return self.processor.router.layout.count if isinstance(self.processor, Ingest) else 1

    def is_for(self, partition: TP) -> bool:
        return partition.topic in self._topics

    async def take_over(self, partitions: set[TP], consumer: BatchConsumer) -> None:
        self._consumer = consumer
        self.supervisor = self.supervisor or self._start_processor()
        if len(self.supervisor.rewinds) != len(self._rewinds):
            self.next_offsets, self._rewinds = {}, self.supervisor.rewinds
            self.supervisor.on_rewound()
        if not partitions & self.next_offsets.keys():
            self.unsent.clear()
            await self.outbox.stop()
        if partitions:
            await self.outbox.start()
        self.next_offsets = kept = await self._watch.take_over(
            partitions, self.next_offsets, consumer
        )
        new = {each: await self._first_offset(each) for each in partitions - set(kept)}
        self._merger.assign(list(map(self._source, partitions)), list(map(self._source, kept)))
        self.next_offsets = kept | new
        others = consumer.partitions_of(self._topics) - partitions if partitions else set()
        self._elsewhere, self._by_field_elsewhere = dict.fromkeys(others, UNKNOWN_TIME), {}
        self._missing_topics = [each for each in self._topics if not consumer.partitions_of([each])]

    async def receive(self, partition: TP, records: list[SourceRecord]) -> AsyncIterator[list[Any]]:
        first, wanted = records[0].offset, self.next_offsets[partition]
        if not await self._watch.admits(partition, wanted, first):
            return  # The worker joins its group again, and then reads the new topic.
        if self.agent.slack_ms is None and self._elsewhere and partition.topic != self._topics[0]:
            latest_ms = max(each.timestamp for each in records)
            self._awaiting_notes.append((time.monotonic(), latest_ms))
        if self.registry:
            await self.registry.fetch_for(partition.topic, records)
        times = None
        if isinstance(self.processor, Ingest) and (column := self.processor.time_column):
            times = times_of_records(column, records, self._schemas)
        self._merger.add(self._source(partition), records, times)
        self.next_offsets[partition] = records[-1].offset + 1
        await self._ask_what_is_unread()
        yield self._released()

    async def on_time(self) -> None:
        await super().on_time()
        if (
            self.next_offsets
            and self.supervisor
            and len(self.supervisor.rewinds) != len(self._rewinds)
        ):
            return self._consumer.rejoin()
        await self._watch.on_time(self.next_offsets)
        now = time.monotonic()
        if self._elsewhere and now >= self._looked_at + _LOOK_ELSEWHERE_SECONDS:
            self._looked_at = now
            with suppress(KafkaError, TimeoutError):
                notes = await asyncio.wait_for(self._consumer.notes(set(self._elsewhere)), 1)
                for partition, note in notes.items():
                    self._hear(partition, list(map(int, note.partition(" ")[2].split())))
                self._heard_at = now
        await self._ask_what_is_unread()
        for batch in self._released():
            self.take(batch)
        return None

    def is_full(self, partition: TP) -> bool:
        return self._merger.is_full(self._source(partition))

    def bookmarks(self) -> Bookmarks:
        bookmarks, behind = {}, self._sources_behind()
        rewound = REWOUND * len(self._rewinds)
        for partition, next_offset in self.next_offsets.items():
            source = self._source(partition)
            held = self._merger.first_held_offset(source)
            times = " ".join(map(str, self._merger.next_times(source, source in behind)))
            mark = f"{self.stored.mark}{rewound}/{self._watch.ids[partition.topic]}"
            offset = self._watch.passed(partition, next_offset) if held is None else held
            bookmarks[partition] = (offset, f"{mark} {times}")
        return bookmarks

    async def stop(self) -> AsyncIterator[Iterable[Any]]:
        yield ()
        await self.outbox.flush()
        if self.next_offsets and self._consumer.is_reading:
            await self._consumer.try_commit(self.bookmarks())

    async def close(self) -> None:
        self._watch.stop()
        await super().close()

    async def _ask_what_is_unread(self) -> None:
        """In a replay, a moment spans hours, so a source's last fetch says too little of it."""
        self._unread = set()
        if self._merger.holds_a_replay:
            self._unread = set(filter(self.is_full, self.next_offsets))
            with suppress(KafkaError, TimeoutError):
                unread = await asyncio.wait_for(self._consumer.unread(self.next_offsets), 5)
                self._unread.update(unread)

    def _released(self) -> list[RecordBatch]:
        """The records that no earlier one can still overtake."""
        ids = [*self._watch.ids.values(), ""][:2]
        behind, elsewhere = self._sources_behind(), self._times_elsewhere()
        now_ms = int(1_000 * time.time())
        released: list[RecordBatch] = []
        if self._is_gathering(behind):
            return released
        by_field, enough = self._by_field_elsewhere, _ROWS_PER_SHARD * (self._shards - 1)
        while (batch := self._merger.release(behind, elsewhere, now_ms, by_field))[1]:
            sources, records = batch
            if released and len(released[-1].records) < enough:
                last = released.pop()
                sources, records = np.append(last.sources, sources), [*last.records, *records]
            released.append(RecordBatch(sources, records, now_ms, ids, self._schemas))
        self._released_at = time.monotonic()
        return released

    def _is_gathering(self, behind: list[int]) -> bool:
        """In a backlog, shards share several fetches at once, so that their blocks stay large."""
        sources = [each for each in behind if not holds_labels(each)]
        has_room = bool(sources) and not any(map(self._merger.is_full, sources))
        is_recent = time.monotonic() < self._released_at + _MOST_GATHERING_SECONDS
        return self._shards > 1 and has_room and is_recent

    def _hear(self, partition: TP, next_times: list[int]) -> None:
        self._elsewhere[partition] = next_times[0] if next_times else None
        self._by_field_elsewhere.pop(self._source(partition), None)
        if len(next_times) > 1:
            self._by_field_elsewhere[self._source(partition)] = next_times[1]

    def _times_elsewhere(self) -> dict[int, int | None]:
        awaiting = self._awaiting_notes
        while awaiting and awaiting[0][0] + _FRESH_NOTES_SECONDS <= self._heard_at:
            self._cleared_ms = awaiting.popleft()[1] + 1
        times = {self._source(each): time_ms for each, time_ms in self._elsewhere.items()}
        if not awaiting:
            return times
        cleared = self._cleared_ms
        return {source: cleared if ms is None else min(ms, cleared) for source, ms in times.items()}

    def _sources_behind(self) -> list[int]:
        offsets = self.next_offsets.items()
        return [
            self._source(each)
            for each, at in offsets
            if each in self._unread or self._consumer.has_more(each, at)
        ]

    def _source(self, partition: TP) -> int:
        return source_of(partition.partition, partition.topic != self._topics[0])

    async def _first_offset(self, partition: TP) -> int:
        bookmark = await self._consumer.bookmark(partition)
        wanted = self.stored.resume_offset(
            partition, self._watch.ids[partition.topic], bookmark, self._rewinds
        )
        return await self._watch.first_offset(partition, wanted)

    def _on_gap(self, partition: TP, first: int | None, end: int) -> None:
        topic_id, now_ms = self._watch.ids[partition.topic], int(1_000 * time.time())
        topic, number = partition
        self.take(
            ExpiredInput(topic, number, topic_id, self._source(partition), first, end, now_ms)
        )
