import asyncio
import sys
from collections.abc import Sequence
from typing import Annotated

from aiokafka import AIOKafkaConsumer, TopicPartition
from typer import Option

from topologies.kafka.admin import TopicSpec, connected, ensure_topics
from topologies.settings import load_settings
from topologies.topics import Topics


def tail(
    new: Annotated[bool, Option("--new", help="Skip the events that are already there.")] = False,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="Stop after N events.")] = None,
    dead_letters: Annotated[
        bool, Option("--dead-letters", help="Print dead letters instead.")
    ] = False,
) -> None:
    """Print a model's predictions as JSON lines, from the first, and wait for more.

    RIPARIAN_BROKER and RIPARIAN_MODEL say where. Ctrl-C stops it.
    """
    settings = load_settings()
    topics = Topics.of(settings.model)
    topic = topics.dead_letters if dead_letters else topics.predictions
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
