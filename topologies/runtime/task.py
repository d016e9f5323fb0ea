"""The base class of a worker's tasks, and the task that reads outside the consumer group."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import KafkaError

from streams.base.errors import BrokenLogError
from streams.base.host import Task
from streams.base.processor import Processor, Stamped
from streams.records.merging import SourceRecord
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.connection import disconnect
from topologies.kafka.errors import StaleError, raise_if_denied
from topologies.runtime.deferring import Deferring
from topologies.runtime.topology import Agent, Supervisor, Topic

Bookmarks = dict[TP, tuple[int, str]]  # offsets to commit, each with its metadata: a "note"
_POLL_MS = 50


class _Absent(Processor):
    def process(self, event: Any) -> Iterable[Any]:
        raise AssertionError("This worker does not have the processor.")


class WorkerTask(Task):
    """The host runs its coroutines one at a time, under its lock, and then sends its outputs."""

    def __init__(self, agent: Agent, cluster: Cluster, partition: int = 0) -> None:
        super().__init__(_Absent(), agent.reads, agent.writes, partition)
        self.agent, self.cluster, self.outbox = agent, cluster, cluster.outbox()
        self.supervisor: Supervisor[Any] | None = None
        self.next_offsets: dict[TP, int] = {}  # of the partitions whose state can be trusted
        self.lock = asyncio.Lock()
        self.starts = 0  # tells one of its processors from the next

    @property
    def problem(self) -> str | None:
        return self.supervisor.problem if self.supervisor else None

    @property
    def is_active(self) -> bool:
        return bool(self.next_offsets)

    @property
    def is_waiting(self) -> bool:
        return isinstance(self.processor, Deferring) and self.processor.is_waiting

    def finish(self) -> list[Any]:
        """The outputs that its processor has left for later."""
        return self.processor.finish() if isinstance(self.processor, Deferring) else []

    def is_for(self, partition: TP) -> bool:
        return False

    async def take_over(self, partitions: set[TP], consumer: Any) -> None:
        """Keep the state of those in `next_offsets`, drop the rest, and start the missing ones."""

    def receive(self, partition: TP, records: list[SourceRecord]) -> AsyncIterator[list[Any]]:
        """Turns fetched records into events for the processor, in batches."""
        raise NotImplementedError

    async def on_time(self) -> None:
        self.outbox.raise_failure()
        if self.supervisor:
            self.unsent.append(self.supervisor.on_time(time.monotonic()))

    def is_full(self, partition: TP) -> bool:
        return False

    def bookmarks(self) -> Bookmarks:
        return {partition: (offset, "") for partition, offset in self.next_offsets.items()}

    def working(self) -> AbstractContextManager[None]:
        """Around work that a restart would have to do again."""
        return nullcontext()

    async def stop(self) -> AsyncIterator[Iterable[Any]]:
        """An orderly stop. The host sends what it yields."""
        if self.supervisor:
            async for outputs in self.supervisor.stop():
                yield outputs
                await self.outbox.flush()

    async def close(self) -> None:
        self._drop_processor()
        await self.outbox.stop()

    def _start_processor(self) -> Supervisor[Any]:
        self.processor = self.agent.processor(self.partition)
        self.starts += 1
        return self.agent.supervisor(self.processor)

    def _drop_processor(self) -> None:
        self.processor.close()
        self.unsent.clear()
        self.processor, self.supervisor, self.next_offsets = _Absent(), None, {}


def decoded(
    topic: Topic, partition: int, records: Iterable[SourceRecord], first_offset: int
) -> Iterator[Any]:
    """An internal topic's offsets have no gaps. Events of an earlier algorithm are left out."""
    for offset, record in enumerate(records, first_offset):
        where = f"{topic.name}, partition {partition}, offset {offset}"
        if record.offset != offset:
            # A later owner may have trimmed it, and left a snapshot.
            raise StaleError(f"The record at {where} is gone.")
        try:
            event = topic.decode(record.value or b"")
        except BrokenLogError as error:
            raise BrokenLogError(f"The record at {where} cannot be used: {error}") from None
        if isinstance(event, topic.events):
            yield Stamped(event, record.timestamp) if topic.is_stamped else event


class ListenerTask(WorkerTask):
    """Every worker has one. It reads outside the consumer group, so no rebalance touches it.

    Its processor must bear with records that it has missed.
    """

    _consumer: AIOKafkaConsumer = None

    async def start(self) -> None:
        self._consumer = self._consumer or await self.cluster.follow(TP(self.reads[0].name, 0))
        await self.outbox.start()
        self.supervisor = self._start_processor()

    async def fetch(self) -> list[SourceRecord]:
        try:
            fetched = await self._consumer.getmany(timeout_ms=_POLL_MS)
        except KafkaError as error:
            raise_if_denied(error, "Read")
            await asyncio.sleep(_POLL_MS / 1_000)
            return []
        return [record for records in fetched.values() for record in records]

    async def hear(self, records: list[SourceRecord]) -> None:
        [topic] = self.agent.reads
        for record in records:
            if isinstance(event := topic.decode(record.value or b""), topic.events):
                self.take(event)
        await self.on_time()

    async def close(self) -> None:
        if self._consumer:
            await disconnect(self._consumer)
        await super().close()
