"""Creating topics, and checking rights and configs, so that a mistake shows at the start."""

import asyncio
import difflib
import logging
from typing import NamedTuple, TypeAlias

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.group import HeartbeatRequest

from streams.base.errors import RiparianError, printable
from streams.base.limits import MAX_BLOCK_BYTES
from topologies.kafka.connection import Connection
from topologies.kafka.errors import BrokerError, DeniedError
from topologies.kafka.replication import (
    CLUSTER_DEFAULT,
    MIN_IN_SYNC,
    Replication,
    cluster_default,
    raise_replication,
    replication_of,
)
from topologies.kafka.topic_facts import TopicFacts, describe

_TOPICS_READY_SECONDS = 30
READ_SECONDS = 30
_LEAST_MESSAGE_BYTES = MAX_BLOCK_BYTES + 100_000
# Some clusters allow no -1, and a limit this high does as well.
_AS_GOOD_AS_UNLIMITED = {"retention.ms": 100 * 365 * 24 * 3_600_000, "retention.bytes": 1 << 50}

# Equal to Faust's own tuple of the same name, which takes a second to import.
TP: TypeAlias = TopicPartition

log = logging.getLogger("riparian")


class TopicSpec(NamedTuple):
    name: str
    partitions: int = 1
    config: dict[str, str] | None = None
    rights: tuple[str, ...] = ()  # as kafka-acls.sh spells them
    named_by: str | None = None  # the setting, for a user's own topic, which is never created
    way_out: str = ""  # if it cannot be had
    like: tuple[str, ...] = ()  # the inputs. It gets at least as many replicas as they have.

    @property
    def is_internal(self) -> bool:
        return "retention.ms" in (self.config or {})


async def ensure_topics(connection: Connection, specs: list[TopicSpec]) -> dict[str, TopicFacts]:
    """Create the topics that are missing, and check the rights to read and write."""
    names = [spec.name for spec in specs]
    async with connection.admin() as admin:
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
    raise BrokerError(f"Topics {', '.join(names)} are not ready after {_TOPICS_READY_SECONDS} s.")


async def look_up(connection: Connection, *specs: TopicSpec) -> dict[str, TopicFacts]:
    """Checks the rights that they ask for, and creates none."""
    async with connection.admin() as admin:
        facts = await describe(admin, [spec.name for spec in specs])
    check_rights(list(specs), facts)
    return facts


async def match_replication(connection: Connection, specs: list[TopicSpec]) -> None:
    """Of existing topics, which may be older than their input or than its replicas.

    An output that lacks our configs was made by its user, who has chosen its replicas.
    """
    signs = {spec.name: {} if spec.is_internal else spec.config or {} for spec in specs}
    async with connection.admin() as admin:
        await raise_replication(admin, signs, await _wanted_replication(admin, specs))


def partitions_of(topic: str, facts: dict[str, TopicFacts]) -> list[TP]:
    return [TP(topic, at) for at in range(facts[topic].partitions)] if topic in facts else []


def readable_partitions(topic: str, facts: dict[str, TopicFacts]) -> list[TP]:
    return [each for each in partitions_of(topic, facts) if facts[topic].is_readable]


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
    wanted = default = await _wanted_replication(admin, missing)
    if wanted.replicas > 1:
        default = await cluster_default(admin, missing[0].name)
    answer = await admin.create_topics([_new_topic(spec, wanted, default) for spec in missing])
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


async def _wanted_replication(admin: AIOKafkaAdminClient, specs: list[TopicSpec]) -> Replication:
    return await replication_of(admin, (name for spec in specs for name in spec.like))


def _new_topic(spec: TopicSpec, wanted: Replication, default: Replication) -> NewTopic:
    config = dict(spec.config or {})
    if wanted.min_in_sync > default.min_in_sync:
        config[MIN_IN_SYNC] = str(wanted.min_in_sync)
    topic = NewTopic(spec.name, spec.partitions, wanted.replicas, topic_configs=config)
    if wanted.replicas <= default.replicas:
        topic.replication_factor = CLUSTER_DEFAULT  # The constructor refuses this value.
    return topic


async def check_group(connection: Connection, group: str) -> None:
    """A heartbeat from no member changes nothing, and Kafka checks the right first."""
    async with connection.admin() as admin:
        answer = await admin._send_request(HeartbeatRequest(group, -1, ""))
    if answer.error_code == GroupAuthorizationFailedError.errno:
        raise DeniedError(f"Read on consumer group {group}")


def check_trimming(
    connection: Connection, specs: list[TopicSpec], facts: dict[str, TopicFacts]
) -> None:
    if denied := lacking("Delete", specs, facts):
        log.warning(DeniedError(f"Delete on {listed(denied)}, which will grow untrimmed"))
        connection.is_trimming_denied = True


async def check_configs(connection: Connection, specs: list[TopicSpec]) -> None:
    wanted = {spec.name: spec for spec in specs if spec.config}
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in wanted]
    async with connection.admin() as admin:
        [answer] = await admin.describe_configs(resources)
    unseen = []
    for code, _, _, name, entries in answer.resources:
        if code == TopicAuthorizationFailedError.errno:
            unseen.append(wanted[name])
        _check_config(wanted[name], {key: value for key, value, *_ in entries if value})
    if unseen:
        log.warning(DeniedError(f"DescribeConfigs on {listed(unseen)}, so no policy is checked"))


def _check_config(spec: TopicSpec, actual: dict[str, str]) -> None:
    wanted = spec.config or {}
    is_replayed = "retention.ms" in wanted

    def refusal(key: str, harm: str) -> RiparianError:
        return RiparianError(
            f"Topic {spec.name} has {key}={actual[key]}, which {harm}. "
            f"Set {key}={wanted[key]}, as `riparian topics` prints."
        )

    if "compact" in actual.get("cleanup.policy", ""):
        if is_replayed:
            raise refusal("cleanup.policy", "would lose records that a replay needs")
        log.warning(refusal("cleanup.policy", "keeps only the last event of each key"))
    for key, unlimited in _AS_GOOD_AS_UNLIMITED.items():
        if is_replayed and 0 <= int(actual.get(key, -1)) < unlimited:
            raise refusal(key, "would lose records that a replay needs")
    if int(actual.get("max.message.bytes", _LEAST_MESSAGE_BYTES)) < _LEAST_MESSAGE_BYTES:
        raise refusal("max.message.bytes", f"is below the {_LEAST_MESSAGE_BYTES} that it may get")
