"""Creating topics, and looking at the ends of them."""

import asyncio
import difflib
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, TopicAuthorizationFailedError, for_code

from streams.errors import RiparianError, printable
from topologies.kafka.connection import Connection
from topologies.kafka.errors import DeniedError
from topologies.kafka.topic_facts import TopicFacts, describe

_TOPICS_READY_SECONDS = 30
READ_SECONDS = 30
_CLUSTER_DEFAULT = -1


# Equal to Faust's own tuple of the same name, which takes a second to import.
TP = TopicPartition


class TopicSpec(NamedTuple):
    name: str
    partitions: int = 1
    config: dict[str, str] | None = None
    rights: tuple[str, ...] = ()  # as kafka-acls.sh spells them
    named_by: str | None = None  # the setting, for a user's own topic, which is never created
    way_out: str = ""  # if it cannot be had


async def ensure_topics(connection: Connection, specs: list[TopicSpec]) -> dict[str, TopicFacts]:
    """Create the topics that are missing, and check the rights to read and write."""
    names = [spec.name for spec in specs]
    async with connection.connected(AIOKafkaAdminClient) as admin:
        facts = await describe(admin, names)
        check_rights(specs, facts)
        if missing := [spec for spec in specs if not facts[spec.name].partitions]:
            await _create(admin, missing)
        for _ in range(10 * _TOPICS_READY_SECONDS):
            if all(each.partitions for each in facts.values()):
                check_rights(specs, facts)
                return facts
            await asyncio.sleep(0.1)
            facts = await describe(admin, names)
    raise RiparianError(f"Topics {', '.join(names)} are not ready after {_TOPICS_READY_SECONDS} s.")


def check_rights(specs: list[TopicSpec], facts: dict[str, TopicFacts]) -> None:
    if hidden := [spec for spec in specs if facts[spec.name].is_hidden]:
        raise DeniedError(f"every right on {listed(hidden)}", _way_out(hidden))
    for right in ("Read", "Write"):
        if denied := lacking(right, specs, facts):
            raise DeniedError(f"{right} on {listed(denied)}", _way_out(denied))


def lacking(right: str, specs: list[TopicSpec], facts: dict[str, TopicFacts]) -> list[TopicSpec]:
    existing = [spec for spec in specs if facts[spec.name].partitions]
    return [spec for spec in existing if right in spec.rights and right in facts[spec.name].denied]


def listed(specs: list[TopicSpec]) -> str:
    return f"topic {specs[0].name}" + (f" and {len(specs) - 1} more" if specs[1:] else "")


def _way_out(specs: list[TopicSpec]) -> str:
    return specs[0].way_out if len(specs) == 1 else ""


async def _create(admin: AIOKafkaAdminClient, missing: list[TopicSpec]) -> None:
    for spec in missing:
        if spec.named_by:
            close = difflib.get_close_matches(spec.name, await admin.list_topics(), 1, 0.8)
            advice = f"Did you mean {close[0]}?" if close else "Check the name, or create it first."
            raise RiparianError(f"{spec.named_by} is {spec.name}, which does not exist. {advice}")
    answer = await admin.create_topics(list(map(_new_topic, missing)))
    refusals = {
        name: (code, next(filter(None, detail), for_code(code).__name__))
        for name, code, *detail in answer.topic_errors
        if code not in (0, TopicAlreadyExistsError.errno)  # Another worker may have been quicker.
    }
    if refused := [spec for spec in missing if spec.name in refusals]:
        code, reason = refusals[refused[0].name]
        if code == TopicAuthorizationFailedError.errno:
            reason = "this Kafka user may not create topics"
        raise RiparianError(
            f"Missing {listed(refused)} cannot be created: {printable(reason).rstrip('.')}. "
            f"`riparian topics` prints what to create. {_way_out(refused)}".strip()
        )


def _new_topic(spec: TopicSpec) -> NewTopic:
    topic = NewTopic(spec.name, spec.partitions, 1, topic_configs=spec.config)
    topic.replication_factor = _CLUSTER_DEFAULT  # The constructor refuses this value.
    return topic


async def last_records(
    connection: Connection, topic: str, partitions: int
) -> dict[int, ConsumerRecord | None]:
    """For each partition that is not empty. None if it ends in a transaction's marker."""
    records: dict[int, ConsumerRecord | None] = {}
    async with connection.connected(AIOKafkaConsumer, fetch_max_wait_ms=20) as consumer:
        assigned = [TopicPartition(topic, partition) for partition in range(partitions)]
        consumer.assign(assigned)
        starts = await consumer.beginning_offsets(assigned)
        for each, end in (await consumer.end_offsets(assigned)).items():
            if end > starts[each]:
                consumer.seek(each, end - 1)
                async with asyncio.timeout(READ_SECONDS):
                    while await consumer.position(each) < end:
                        fetched = await consumer.getmany(each, timeout_ms=20, max_records=1)
                        records[each.partition] = fetched.get(each, [None])[0]
    return records
