"""A Faust transport whose agents get one event for each fetched batch, not for each record.

That is some thirty times faster. It also lets the app choose where to read from after a
rebalance. Every private hook of Faust and aiokafka that we rely on is in this file.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import faust
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from streams.ingest import SourceRecord

# One request fetches all of a broker's partitions, and a resumed one must wait for it to end.
_FETCH_WAIT_MS = 50
_POLL_SECONDS = 0.1


class Batch(NamedTuple):
    partition: TP
    fetched_from: int | None  # None if the app has not yet said where to read this partition
    records: list[SourceRecord]


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: driver.Transport) -> AIOKafkaConsumer:
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = _FETCH_WAIT_MS
        consumer._isolation_level = "read_committed"
        # aiokafka would copy each parsed record into a dataclass, which takes as long as its JSON.
        PartitionRecords._consumer_record = lambda _, partition, record: record
        return consumer


class BatchConsumer(driver.Consumer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._fetching = asyncio.Lock()
        self._fetch_from: dict[TP, int] = {}
        self._held: set[TP] = set()

    async def committed_offset(self, partition: TP) -> int | None:
        offset: int | None = await self._thread.call_thread(self._client.committed, partition)
        return offset

    async def try_commit(self, offsets: Mapping[TP, int]) -> bool:
        """A commit that fails, as in a rebalance, only means that some records are read twice."""
        try:
            plain = {TopicPartition(*partition): offset for partition, offset in offsets.items()}
            await self._thread.call_thread(self._client.commit, plain)
        except KafkaError as error:
            self.log.info("Offsets were not committed: %r", error)
            return False
        return True

    def hold(self, partition: TP, held: bool) -> None:
        """Stop or restart fetching a partition. Faust's own pause stalls its neighbours."""
        if held != (partition in self._held):
            self._held ^= {partition}
            self._thread.thread_loop.call_soon_threadsafe(self._set_paused, partition, held)

    def _set_paused(self, partition: TP, paused: bool) -> None:
        if partition in self._client.assignment():
            (self._client.pause if paused else self._client.resume)(TopicPartition(*partition))

    @property
    def _client(self) -> AIOKafkaConsumer:
        return self._thread._ensure_consumer()

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self._fetch_from = {}
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        if not assigned:  # No seek will follow.
            await cast(BatchApp, self.app).take_over(set())
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Faust calls this after every rebalance, and undoes a seek from any other hook."""
        async with self._fetching:
            generation = self.app.consumer_generation_id
            offsets = await cast(BatchApp, self.app).take_over(self.assignment())
            await self._thread.call_thread(self._seek_in_generation, offsets, generation)
        return offsets

    async def _seek_in_generation(self, offsets: dict[TP, int], generation: int) -> None:
        # If another rebalance has begun, it will bring another seek.
        subscription = self._client._subscription
        if (
            self._client._coordinator.generation != generation
            or subscription.reassignment_in_progress
        ):
            return
        for partition, offset in offsets.items():
            self._client.seek(TopicPartition(*partition), offset)
            self._set_paused(partition, partition in self._held)
        self._fetch_from = dict(offsets)

    async def _wait_next_records(self, timeout: float) -> tuple[Any, set[TP] | None]:
        records, active = await super()._wait_next_records(_POLL_SECONDS)
        # Given records in the middle of a rebalance, Faust would seek too early.
        return (records if self.flow_active else None), active

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        async with self._fetching:
            fetched = await super()._getmany(active_partitions, timeout)
            return {
                partition: [self._as_one_record(partition, records)]
                for partition, records in fetched.items()
            }

    def _as_one_record(self, partition: TP, records: list[SourceRecord]) -> ConsumerRecord:
        batch = Batch(TP(*partition), self._fetch_from.get(partition), records)
        if batch.fetched_from is not None:
            self._fetch_from[partition] = records[-1].offset + 1
        # Faust would drop a batch whose offsets go back, as those of a re-created topic do.
        self._read_offset[partition] = None
        # Faust wants bytes for a value, but passes headers through untouched.
        return ConsumerRecord(
            *partition, records[-1].offset, 0, 0, None, b"", None, 0, 0, headers={"batch": batch}
        )

    def on_buffer_full(self, tp: TP) -> None:
        """A full queue already blocks the fetcher. Faust would also sleep for a second."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check would report a hang, because it sees no acknowledgements."""


class _BatchTransport(driver.Transport):
    Consumer = BatchConsumer


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


class BatchApp(faust.App):
    BootStrategy = _ConsumerOnly

    @property
    def batch_consumer(self) -> BatchConsumer:
        return cast(BatchConsumer, self.consumer)

    async def take_over(self, partitions: set[TP]) -> dict[TP, int]:
        """Get ready for exactly these partitions, and return the offset to read each from."""
        raise NotImplementedError

    def _new_transport(self) -> _BatchTransport:
        return _BatchTransport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """There are no tables, so a worker needs no disk."""


def batch_of(event: faust.EventT[Any]) -> Batch:
    return cast(dict[str, Batch], event.message.headers)["batch"]
