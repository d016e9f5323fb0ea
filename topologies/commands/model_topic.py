"""Finding the topic that a command is to read or write, and waiting for its records."""

import time

from aiokafka import AIOKafkaConsumer, ConsumerRecord

from topologies.commands.terminal import warn
from topologies.kafka.admin import TopicSpec
from topologies.kafka.connection import Connection
from topologies.kafka.errors import BrokerError
from topologies.kafka.groups import is_empty_group
from topologies.settings.environment import Settings
from topologies.topics.app import SETTING_OF_TOPIC, ServiceTopics
from topologies.topics.settings_topic import stored_names

_QUIET_SECONDS = 3


async def spec_of(
    connection: Connection, settings: Settings, topics: ServiceTopics, kind: str, right: str
) -> TopicSpec:
    """Unless a setting names it, it is the one that the model's workers use."""
    if getattr(settings, SETTING_OF_TOPIC[kind]) is None:
        topics = topics.with_names(await stored_names(connection, topics))
    return topics.spec_to_use(kind, right)


class Liveness:
    """Says when Kafka or every worker has gone, which to a consumer looks like a quiet topic."""

    def __init__(
        self, connection: Connection, patience_seconds: float, group: str | None = None
    ) -> None:
        self.has_no_worker = False  # at the last look
        self._connection, self._patience_seconds, self._group = connection, patience_seconds, group
        self._answered_at = self._looked_at = time.monotonic()
        self._is_down = False

    async def fetch(
        self, consumer: AIOKafkaConsumer, **options: int | None
    ) -> list[ConsumerRecord]:
        fetched = await consumer.getmany(**options)
        if records := [record for batch in fetched.values() for record in batch]:
            self._answered_at = self._looked_at = time.monotonic()
            self._is_down = self.has_no_worker = False
        elif time.monotonic() > self._looked_at + _QUIET_SECONDS:
            await self.look()
        return records

    async def look(self) -> None:
        try:
            async with self._connection.admin() as admin:
                is_empty = self._group is not None and await is_empty_group(admin, self._group)
        except BrokerError as error:
            if self._is_down and time.monotonic() > self._answered_at + self._patience_seconds:
                raise
            if not self._is_down:
                warn(f"Waiting up to {self._patience_seconds:g} s for Kafka. {error}")
            self._is_down = True
        else:
            if is_empty and not self.has_no_worker:
                warn("No worker is running, so nothing changes until one starts.")
            self._answered_at, self._is_down, self.has_no_worker = time.monotonic(), False, is_empty
        self._looked_at = time.monotonic()
