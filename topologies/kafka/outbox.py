"""Sending records in order, and never losing one in silence.

Faust's own producer is not idempotent, and only logs a failed send.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.partitioner import DefaultPartitioner

from streams.errors import RiparianError
from streams.limits import MAX_BLOCK_BYTES
from topologies.kafka.admin import connect

OUTAGE_SECONDS = 60


class Outbox:
    def __init__(self, brokers: Sequence[str]) -> None:
        self._brokers = brokers
        self._failure: BaseException | None = None

    async def start(self) -> None:
        self._producer = AIOKafkaProducer(
            bootstrap_servers=list(self._brokers),
            enable_idempotence=True,
            max_batch_size=MAX_BLOCK_BYTES,
            request_timeout_ms=1_000 * OUTAGE_SECONDS,
        )
        await connect(self._producer, self._brokers)

    async def stop(self) -> None:
        await self._producer.stop()

    async def send(self, topic: str, partition: int, value: bytes) -> None:
        self._raise_failure()
        await self._track(self._producer.send(topic, value, partition=partition))

    async def send_rows(
        self,
        topic: str,
        partition: int,
        rows: Sequence[int],
        keys: list[bytes],
        values: list[bytes],
    ) -> None:
        """Fills batches directly, which is several times faster than a `send` for each record."""
        now_ms = int(time.time() * 1000)
        while rows:
            self._raise_failure()
            batch = self._producer.create_batch()
            for row in rows:
                if batch.append(timestamp=now_ms, key=keys[row], value=values[row]) is None:
                    break
            rows = rows[batch.record_count() :]
            await self._track(self._producer.send_batch(batch, topic, partition=partition))

    async def flush(self, patience_seconds: float | None = None) -> None:
        """Wait until the broker has acknowledged everything sent so far."""
        try:
            async with asyncio.timeout(patience_seconds):
                await self._producer.flush()
        except TimeoutError:
            self._failure = KafkaTimeoutError()
        await asyncio.sleep(0)  # Lets the callbacks of those deliveries run.
        self._raise_failure()

    async def _track(self, queueing: Awaitable[asyncio.Future[object]]) -> None:
        try:
            (await queueing).add_done_callback(self._note_failure)
        except KafkaError as error:
            self._failure = error
            self._raise_failure()

    def _note_failure(self, delivery: asyncio.Future[object]) -> None:
        if not delivery.cancelled():
            self._failure = self._failure or delivery.exception()

    def _raise_failure(self) -> None:
        if isinstance(self._failure, KafkaTimeoutError):
            raise RiparianError(f"Kafka has accepted no record for {OUTAGE_SECONDS} s.")
        if self._failure:
            raise RiparianError(f"Kafka did not accept a record: {self._failure!r}")


def rows_by_partition(keys: Sequence[bytes], partitions: int) -> dict[int, Sequence[int]]:
    """Where Kafka's usual partitioner would send each key."""
    if partitions == 1:
        return {0: range(len(keys))}
    choose, choices = DefaultPartitioner(), list(range(partitions))
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[choose(key, choices, choices)].append(row)
    return dict(rows)
