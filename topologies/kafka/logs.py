"""Reading and trimming stretches of topics, outside the consumer group."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import LeaderNotAvailableError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest

from streams.base.errors import BrokenLogError
from topologies.kafka.admin import READ_SECONDS, TP
from topologies.kafka.connection import Connection
from topologies.kafka.errors import retrying

# Kafka tells a consumer the high watermark, and a client that gives this id the log's own end.
_DEBUGGING_REPLICA, _LATEST = -2, -1
# Kafka stops waiting for a follower after 30 s, and checks for that every 15.
_REPLICATION_SECONDS = 60
_POLL_MS = 100


class RecordsGoneError(BrokenLogError):
    def __init__(self, partition: TP, offset: int) -> None:
        super().__init__(
            f"{partition.topic}, partition {partition.partition}, no longer has its records from "
            f"offset {offset:,}, and the model cannot be rebuilt without them. "
            "Start a model under a new name."
        )


class Tail(NamedTuple):
    end: int
    records: list[ConsumerRecord]  # none if it is empty, or holds only the markers of transactions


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

    async def settled_spans(self, partitions: list[TP]) -> dict[TP, tuple[int, int]]:
        """With all that the leaders hold now.

        A record that a follower has yet to copy is hidden from consumers, but will appear.
        """
        held = await retrying(lambda: self._log_ends(partitions))
        async with asyncio.timeout(_REPLICATION_SECONDS):
            while True:
                spans = await self.spans(partitions)
                if all(spans[each][1] >= end for each, end in held.items()):
                    return spans
                await asyncio.sleep(0.1)
                now = await retrying(lambda: self._log_ends(partitions))
                held = {each: min(end, now[each]) for each, end in held.items()}  # A new leader's.

    async def _log_ends(self, partitions: list[TP]) -> dict[TP, int]:
        client, ends = self._consumer._client, {}
        await client.set_topics([each.topic for each in partitions])
        await client.force_metadata_update()
        by_leader: dict[int, dict[str, list[tuple[int, int]]]] = {}
        for each in partitions:
            if (leader := client.cluster.leader_for_partition(each)) in (None, -1):
                raise LeaderNotAvailableError(each)
            asked = by_leader.setdefault(leader, {}).setdefault(each.topic, [])
            asked.append((each.partition, _LATEST))
        for leader, topics in by_leader.items():
            request = OffsetRequest(_DEBUGGING_REPLICA, 0, list(topics.items()))
            for topic, answers in (await client.send(leader, request)).topics:
                for partition, code, _, end in answers:
                    if code:
                        raise for_code(code)(topic)
                    ends[TP(topic, partition)] = end
        return ends

    async def last_records(
        self, partition: TP, start: int, end: int, count: int
    ) -> list[ConsumerRecord]:
        """About `count` of them, and one at least, however many markers follow it."""
        reach = count + 1
        while True:
            first = max(start, end - reach)
            try:
                records = [record async for record in self.read(partition, first, end)]
            except RecordsGoneError:  # They have just expired.
                start = max(first + 1, (await self.span(partition))[0])
                continue
            if records or first <= start:
                return records
            reach *= 4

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

    def follow(self, offsets: Mapping[TP, int]) -> None:
        """For `poll`. Until the next call, only `spans` and `position` may be used beside that."""
        self._consumer.assign(list(offsets))
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)

    async def poll(self, partitions: list[TP]) -> dict[TP, list[ConsumerRecord]]:
        """The next records of some of those that it follows. It waits a moment for any."""
        try:
            return dict(await self._consumer.getmany(*partitions, timeout_ms=_POLL_MS))
        except OffsetOutOfRangeError as error:
            raise RecordsGoneError(*next(iter(error.args[0].items()))) from None

    async def position(self, partition: TP) -> int:
        return int(await self._consumer.position(partition))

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
    connection: Connection, fetch_bytes: int = 8 << 20, wait_ms: int = 20
) -> AsyncIterator[LogReader]:
    async with connection.connected(
        AIOKafkaConsumer,
        isolation_level="read_committed",
        auto_offset_reset="none",
        fetch_max_wait_ms=wait_ms,
        max_partition_fetch_bytes=fetch_bytes,
    ) as consumer:
        yield LogReader(consumer)


async def tails(connection: Connection, partitions: list[TP], count: int = 1) -> list[Tail]:
    """The end of each, once it is replicated, and its last records."""
    options = {"auto_offset_reset": "none", "fetch_max_wait_ms": 20}
    async with connection.connected(AIOKafkaConsumer, **options) as consumer:
        reader = LogReader(consumer)
        spans = await reader.settled_spans(partitions)
        return [
            Tail(end, await reader.last_records(each, start, end, count) if start < end else [])
            for each, (start, end) in spans.items()
        ]


async def trim(connection: Connection, first_kept: Mapping[TP, int]) -> None:
    cuts = {TopicPartition(*each): RecordsToDelete(offset) for each, offset in first_kept.items()}
    async with connection.admin() as admin:
        # To find the leaders, aiokafka would ask after every topic of the cluster.
        topics = sorted({each.topic for each in cuts})
        own = MetadataRequest(topics, allow_auto_topic_creation=False)
        admin._get_cluster_metadata = lambda: admin._send_request(own)
        await retrying(lambda: admin.delete_records(cuts))
