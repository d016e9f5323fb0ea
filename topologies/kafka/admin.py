"""Connecting to a cluster, creating topics, and looking at the ends of them."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from streams.errors import RiparianError

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 3
_TOPICS_READY_SECONDS = 30
READ_SECONDS = 30
_CLUSTER_DEFAULT = -1


# Equal to Faust's own tuple of the same name, which takes a second to import.
TP = TopicPartition


class BrokerError(RiparianError):
    """Kafka does not answer just now. It may later."""


class StaleError(RiparianError):
    """What a role has in memory can no longer be trusted. What is in Kafka can."""


class TopicSpec(NamedTuple):
    name: str
    partitions: int = 1
    config: dict[str, str] | None = None


async def connect(client: Any, brokers: Sequence[str]) -> None:
    try:
        await asyncio.wait_for(client.start(), _CONNECT_SECONDS)
    except (KafkaError, TimeoutError):
        await disconnect(client)
        raise BrokerError(
            f"No Kafka broker answers at {', '.join(brokers)}. "
            "Set RIPARIAN_BROKER to the host:port of one."
        ) from None


async def disconnect(client: Any) -> None:
    """With Kafka down, a client may hang here or raise anything, even a cancellation."""
    closing = client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(closing, return_exceptions=True), _CLOSE_SECONDS)


@asynccontextmanager
async def connected(kind: Any, brokers: Sequence[str], **options: Any) -> AsyncIterator[Any]:
    client = kind(bootstrap_servers=list(brokers), **options)
    await connect(client, brokers)
    try:
        yield client
    except (KafkaError, TimeoutError) as error:
        raise BrokerError(f"A request to Kafka failed: {error!r}") from None
    finally:
        await disconnect(client)


async def ensure_topics(brokers: Sequence[str], specs: list[TopicSpec]) -> dict[str, int]:
    """Create the topics that are missing. Returns each one's actual number of partitions."""
    names = [spec.name for spec in specs]
    async with connected(AIOKafkaAdminClient, brokers) as admin:
        existing = set(await admin.list_topics())
        if missing := [_new_topic(spec) for spec in specs if spec.name not in existing]:
            for name, code, *detail in (await admin.create_topics(missing)).topic_errors:
                # Another worker may have been quicker.
                if code not in (0, TopicAlreadyExistsError.errno):
                    reason = next(filter(None, detail), for_code(code).__name__)
                    raise RiparianError(f"Topic {name} cannot be created: {reason}")
        for _ in range(10 * _TOPICS_READY_SECONDS):
            # Listing creates nothing, while describing an absent topic can, with wrong partitions.
            if set(names) <= set(await admin.list_topics()):
                topics = await admin.describe_topics(names)
                if all(topic["partitions"] for topic in topics):
                    return {topic["topic"]: len(topic["partitions"]) for topic in topics}
            await asyncio.sleep(0.1)
    raise RiparianError(f"Topics {', '.join(names)} are not ready after {_TOPICS_READY_SECONDS} s.")


def _new_topic(spec: TopicSpec) -> NewTopic:
    topic = NewTopic(spec.name, spec.partitions, 1, topic_configs=spec.config)
    topic.replication_factor = _CLUSTER_DEFAULT  # The constructor refuses this value.
    return topic


async def end_records(
    brokers: Sequence[str], topic: str, partitions: int, *, newest: bool
) -> dict[int, ConsumerRecord]:
    """The newest or oldest record of each partition that has any."""
    records = {}
    async with connected(AIOKafkaConsumer, brokers, fetch_max_wait_ms=20) as consumer:
        assigned = [TopicPartition(topic, partition) for partition in range(partitions)]
        consumer.assign(assigned)
        starts = await consumer.beginning_offsets(assigned)
        for each, end in (await consumer.end_offsets(assigned)).items():
            if end > starts[each]:
                consumer.seek(each, end - 1 if newest else starts[each])
                reading = consumer.getone(each)
                records[each.partition] = await asyncio.wait_for(reading, READ_SECONDS)
    return records
