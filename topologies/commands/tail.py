"""`riparian tail`."""

import asyncio
import sys
from collections.abc import Sequence

from aiokafka import AIOKafkaConsumer, TopicPartition

from topologies.kafka.admin import TopicSpec, connected, ensure_topics
from topologies.settings import Settings
from topologies.topics import Topics


def print_events(settings: Settings, kind: str, new: bool, limit: int | None) -> None:
    topic = getattr(Topics.of(settings.model), kind)
    asyncio.run(_follow(settings.broker, topic, new, limit))


async def _follow(brokers: Sequence[str], topic: str, new: bool, left: int | None) -> None:
    partitions = (await ensure_topics(brokers, [TopicSpec(topic)]))[topic]
    start = "latest" if new else "earliest"
    async with connected(AIOKafkaConsumer, brokers, auto_offset_reset=start) as consumer:
        consumer.assign([TopicPartition(topic, partition) for partition in range(partitions)])
        while left != 0:
            fetched = await consumer.getmany(timeout_ms=1_000, max_records=left)
            lines = [(each.value or b"") + b"\n" for batch in fetched.values() for each in batch]
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
            left = None if left is None else left - len(lines)
