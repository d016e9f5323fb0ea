"""All that the host asks of Kafka, beside its consumer. The simulator has the same in memory."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from topologies.kafka.admin import TP, TopicSpec, ensure_topics
from topologies.kafka.connection import Connection, disconnect
from topologies.kafka.errors import BrokerError, DeniedError
from topologies.kafka.fencing import Owner
from topologies.kafka.logs import LogReader, Tail, log_reader, tails, trim
from topologies.kafka.outbox import Outbox
from topologies.kafka.topic_facts import TopicFacts, describe

log = logging.getLogger("riparian")


class Cluster:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._admin: AIOKafkaAdminClient = None

    def outbox(self) -> Outbox:
        return Outbox(self._connection)

    def owner(self, transactional_id: str) -> Owner:
        return Owner(self._connection, transactional_id)

    def reader(self) -> AbstractAsyncContextManager[LogReader]:
        return log_reader(self._connection)

    def tail(self) -> AbstractAsyncContextManager[LogReader]:
        """A reader to `follow` partitions with. Its fetches are small, and may wait."""
        return log_reader(self._connection, 1 << 20, wait_ms=100)

    async def tails(self, partitions: list[TP], count: int = 1) -> list[Tail]:
        return await tails(self._connection, partitions, count)

    async def ensure_topics(self, specs: list[TopicSpec]) -> dict[str, TopicFacts]:
        return await ensure_topics(self._connection, specs)

    async def describe(self, topics: Sequence[str], node: int | None) -> dict[str, TopicFacts]:
        """It is asked often, so it keeps its client until `close`."""
        if not self._admin:
            await self._connection.start(admin := self._connection.client(AIOKafkaAdminClient))
            self._admin = admin
        return await describe(self._admin, topics, node)

    async def trim(self, first_kept: Mapping[TP, int]) -> None:
        """A failure only costs disk space, and the next trim makes up for it."""
        try:
            await trim(self._connection, first_kept)
        except DeniedError:
            if not self._connection.is_trimming_denied:
                log.warning(DeniedError("Delete on internal topics, which will grow untrimmed"))
            self._connection.is_trimming_denied = True
        except (BrokerError, KafkaError) as error:
            log.warning("Internal topics were not trimmed, and will grow until they are: %s", error)

    async def follow(self, partition: TP) -> AIOKafkaConsumer:
        """A consumer outside any group, which begins at the partition's end."""
        await self._connection.start(consumer := self._connection.client(AIOKafkaConsumer))
        consumer.assign([partition])
        return consumer

    async def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            await disconnect(admin)
