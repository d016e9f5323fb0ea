"""A Faust app that carries batches of records to roles, through rebalances."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Protocol

import faust
from aiokafka.errors import KafkaError
from faust.types import TP

from streams.errors import BrokenLogError, RiparianError
from streams.ingest import SourceRecord
from topologies.kafka.admin import BrokerError
from topologies.kafka.batch_transport import Batch, BatchApp, batch_of
from topologies.kafka.outbox import OUTAGE_SECONDS, Outbox
from topologies.kafka.worker import Worker, exit_with

log = logging.getLogger("riparian")

_COMMIT_SECONDS = 1.0
_OBJECTS_PER_COLLECTION = 100_000


class Role(Protocol):
    """Joins processors to their topics."""

    @property
    def input_topics(self) -> Sequence[str]: ...

    @property
    def replays(self) -> bool:
        """Whether it has state, and so reads a new partition from the start."""

    async def take_over(self, partitions: set[TP]) -> None:
        """Keep the processors of these partitions, start missing ones, and drop the rest."""

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None: ...

    def is_full(self, partition: TP) -> bool:
        """Whether so much of this partition is queued that fetching should pause."""

    def report(self) -> None:
        """Log anything that an operator should know. Called about once a second."""


class RoleApp(BatchApp):
    def __init__(
        self,
        group: str,
        brokers: Sequence[str],
        outbox: Outbox,
        roles: list[Role],
        prepare: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(
            group,
            broker=[f"kafka://{address}" for address in brokers],
            # Without a prefix, variables such as BROKER_URL would override these settings.
            env_prefix="RIPARIAN_FAUST",
            key_serializer="raw",
            value_serializer="raw",
            broker_session_timeout=10.0,
            broker_heartbeat_interval=1.0,
            consumer_max_fetch_size=1 << 20,
            consumer_metadata_max_age_ms=5_000,  # so that a new partition is soon read
            stream_buffer_maxsize=4,  # batches
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_bind="127.0.0.1",
            Worker=Worker,
        )
        self._outbox = outbox
        self._roles = roles
        self._prepare = prepare
        self._next_offsets: dict[TP, int] = {}
        self._committed: dict[TP, int] = {}
        self._locks = {role: asyncio.Lock() for role in roles}
        self._is_prepared = self._has_failed = False
        for role in roles:
            for topic in role.input_topics:
                self._add_agent(role, topic)
        self.timer(_COMMIT_SECONDS, name="commit-offsets")(self._on_timer)

    async def on_first_start(self) -> None:
        try:
            await self._prepare()
        except RiparianError as error:
            exit_with(error)
        self._is_prepared = True
        # A batch makes thousands of short-lived objects and no cycles. By default they would set
        # off collection after collection, each of which walks all of numba's and Faust's objects.
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)

    async def on_shutdown(self) -> None:
        if self._is_prepared:
            await self._outbox.stop()

    async def take_over(self, partitions: set[TP]) -> dict[TP, int]:
        for role in self._roles:
            async with self._locks[role]:
                await self._or_crash(self._take_over_patiently(role, partitions))
        log.info("Reading %s", ", ".join(f"{t}[{p}]" for t, p in sorted(partitions)) or "nothing")
        return dict(self._next_offsets)

    async def _take_over_patiently(self, role: Role, partitions: set[TP]) -> None:
        """A broker that stalls is a common cause of a rebalance, and may not be well yet."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return await self._take_over_role(role, partitions)
            except (BrokerError, KafkaError) as error:
                if time.monotonic() > deadline:
                    raise BrokerError(f"Kafka has failed for {OUTAGE_SECONDS} s: {error}") from None
                log.warning("Trying again: %s", error)
                await asyncio.sleep(1)

    async def _take_over_role(self, role: Role, partitions: set[TP]) -> None:
        own = {partition for partition in partitions if partition.topic in role.input_topics}
        for partition in set(self._next_offsets) - own:
            if partition.topic in role.input_topics:
                del self._next_offsets[partition]
        await role.take_over(own)
        for partition in own - set(self._next_offsets):
            self._next_offsets[partition] = await self._first_offset(role, partition)
        self._hold_full_partitions(role)

    async def _first_offset(self, role: Role, partition: TP) -> int:
        consumer = self.batch_consumer
        earliest = (await consumer.earliest_offsets(partition))[partition]
        if not role.replays:
            return max(earliest, await consumer.committed_offset(partition) or 0)
        if earliest > 0:
            raise BrokenLogError(
                f"The first {earliest:,} records of {partition.topic} are gone, and the model "
                "cannot be rebuilt without them. Start a model under a new name."
            )
        return 0

    def _add_agent(self, role: Role, topic: str) -> None:
        async def carry(stream: faust.StreamT[Any]) -> None:
            async for event in stream.events():
                async with self._locks[role]:
                    await self._or_crash(self._deliver(role, batch_of(event)))

        self.agent(self.topic(topic, acks=False), name=topic)(carry)

    async def _deliver(self, role: Role, batch: Batch) -> None:
        # Faust drops batches around a rebalance. The seek that follows it fetches them again.
        if batch.fetched_from != self._next_offsets.get(batch.partition, -1):
            return
        await role.on_records(batch.partition, batch.records)
        self._next_offsets[batch.partition] = batch.records[-1].offset + 1
        self._hold_full_partitions(role)

    def _hold_full_partitions(self, role: Role) -> None:
        # Blocking an agent instead would block the one fetcher, and with it what the role awaits.
        for partition in self._next_offsets:
            if partition.topic in role.input_topics:
                self.batch_consumer.hold(partition, role.is_full(partition))

    async def _on_timer(self, *_: object) -> None:
        for role in self._roles:
            role.report()
        await self._or_crash(self._commit())

    async def _commit(self) -> None:
        # 1. Note how far the input has been handled.
        offsets = dict(self._next_offsets)
        # 2. Wait until the broker has everything that this input gave rise to.
        await self._outbox.flush()
        # 3. Only then say that it need not be read again.
        is_new = offsets and offsets != self._committed
        if is_new and not self.rebalancing and await self.batch_consumer.try_commit(offsets):
            self._committed = offsets

    async def _or_crash(self, work: Coroutine[Any, Any, None]) -> None:
        """Left to itself, Faust would skip the batch that raised and carry on."""
        if self._has_failed:
            work.close()
            return
        try:
            await work
        except RiparianError as error:
            self._has_failed = True
            Worker.stop_because(error)
        except Exception as error:
            self._has_failed = True
            await self.crash(error)
