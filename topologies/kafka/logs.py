"""Reading and trimming stretches of internal topics, outside the consumer group."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.errors import OffsetOutOfRangeError

from streams.errors import BrokenLogError
from topologies.kafka.admin import READ_SECONDS, TP
from topologies.kafka.connection import Connection

# For reads beside a worker's roles, whose event loop a large fetch would hold up.
SMALL_FETCH_BYTES = 64_000


class RecordsGoneError(BrokenLogError):
    def __init__(self, partition: TP, offset: int) -> None:
        super().__init__(
            f"{partition.topic}, partition {partition.partition}, no longer has its records from "
            f"offset {offset:,}, and the model cannot be rebuilt without them. "
            "Start a model under a new name."
        )


class LogReader:
    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer

    async def span(self, partition: TP) -> tuple[int, int]:
        """Its first offset, and the end of what is committed."""
        plain = TopicPartition(*partition)
        self._consumer.assign([plain])
        self._consumer.seek(plain, 0)
        self._consumer.pause(plain)
        start = (await self._consumer.beginning_offsets([plain]))[plain]
        return start, (await self._consumer.end_offsets([plain]))[plain]

    async def spans(self, partitions: list[TP]) -> dict[TP, tuple[int, int]]:
        """In two requests, which need no right to read."""
        if not partitions:
            return {}
        starts = await self._consumer.beginning_offsets(partitions)
        ends = await self._consumer.end_offsets(partitions)
        return {each: (starts[each], ends[each]) for each in partitions}

    async def read(self, partition: TP, start: int, end: int) -> AsyncIterator[ConsumerRecord]:
        plain, clock = TopicPartition(*partition), asyncio.get_running_loop().time
        self._consumer.assign([plain])
        self._consumer.seek(plain, start)
        position, deadline = start, clock() + READ_SECONDS
        while position < end:
            try:
                fetched = await self._consumer.getmany(timeout_ms=20)
            except OffsetOutOfRangeError:
                raise RecordsGoneError(partition, position) from None
            for record in fetched.get(plain, ()):
                if record.offset < end:
                    yield record
            if (moved := await self._consumer.position(plain)) > position:
                position, deadline = moved, clock() + READ_SECONDS
            elif clock() > deadline:
                raise TimeoutError(f"reading {partition.topic}")

    async def read_what_is_there(self, partition: TP) -> AsyncIterator[ConsumerRecord]:
        """Up to its present end. Records that expire meanwhile are passed over."""
        start, end = await self.span(partition)
        while True:
            try:
                async for record in self.read(partition, start, end):
                    start = record.offset + 1
                    yield record
                return
            except RecordsGoneError:
                first, _ = await self.span(partition)
                if first <= start:
                    return
                start = first


@asynccontextmanager
async def log_reader(
    connection: Connection, fetch_bytes: int = 8 << 20
) -> AsyncIterator[LogReader]:
    async with connection.connected(
        AIOKafkaConsumer,
        isolation_level="read_committed",
        auto_offset_reset="none",
        fetch_max_wait_ms=20,
        max_partition_fetch_bytes=fetch_bytes,
    ) as consumer:
        yield LogReader(consumer)


async def trim(connection: Connection, first_kept: Mapping[TP, int]) -> None:
    cuts = {TopicPartition(*each): RecordsToDelete(offset) for each, offset in first_kept.items()}
    async with connection.connected(AIOKafkaAdminClient) as admin:
        await admin.delete_records(cuts)
