"""Making sure of the topics and rights that a worker's agents need."""

from streams.base.errors import RiparianError
from streams.events.shards import Layout
from topologies.kafka.admin import (
    TopicSpec,
    check_configs,
    check_group,
    check_trimming,
    ensure_topics,
    match_replication,
)
from topologies.kafka.connection import Connection
from topologies.kafka.topic_facts import TopicFacts
from topologies.settings.environment import Settings
from topologies.settings.security import variable
from topologies.topics.app import INPUTS, OUTPUTS, AppTopics, ServiceTopics
from topologies.topics.layout import add_partitions, check_layout, stored_layouts
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import check_names, may_have_count, stored_names


async def set_up_topics(
    connection: Connection,
    settings: Settings,
    topics: AppTopics,
    reads: bool = True,
    writes: bool = True,
) -> dict[str, TopicFacts]:
    """`reads` and `writes` say whether to set up the inputs and the outputs too."""
    count = 1
    if isinstance(topics, ServiceTopics):
        count = getattr(settings, topics.count_setting)
        # A worker with the wrong names should leave no topics behind.
        kinds = (*(INPUTS if reads else ()), *(OUTPUTS if writes else ()))
        stored = await stored_names(connection, topics)
        check_names(topics, {kind: name for kind, name in stored.items() if kind in kinds})
        topics = topics.with_names(stored)  # It need not be told those that it does not use.
    if isinstance(topics, ModelTopics) and (layouts := await stored_layouts(connection, topics)):
        check_layout(settings, layouts)
        topics = topics.with_layout(layouts[-1])
    inputs = topics.input_specs() if reads else []
    internal = topics.internal_specs(count)
    own = (topics.output_specs() if writes else []) + internal

    facts = await ensure_topics(connection, inputs + own)
    if isinstance(topics, ModelTopics) and _has_room_for_shards(topics, layouts, facts):
        if writes:
            await add_partitions(connection, topics.outputs_to_widen())
        # A raise adds partitions first, and may have found more slices than it needs.
        internal = [
            spec._replace(partitions=max(spec.partitions, facts[spec.name].partitions))
            if layouts
            else spec
            for spec in internal
        ]
    elif isinstance(topics, ServiceTopics):
        found = facts[topics.partitioned[0]].partitions
        if found != count and await may_have_count(connection, topics, count):
            internal = topics.internal_specs(found)
        else:
            _check_count(count, topics, facts)
    _check_partition_counts(internal, facts)
    await check_configs(connection, [spec for spec in own if "DescribeConfigs" in spec.rights])
    await match_replication(connection, [spec for spec in inputs[1:] if not spec.named_by] + own)
    await check_group(connection, topics.group)
    check_trimming(connection, internal, facts)
    return facts


def _has_room_for_shards(
    topics: ModelTopics, layouts: list[Layout], facts: dict[str, TopicFacts]
) -> bool:
    return topics.layout.count > 1 or (bool(layouts) and facts[topics.sequenced].partitions > 1)


def _check_count(count: int, topics: ServiceTopics, facts: dict[str, TopicFacts]) -> None:
    found, in_control = (facts[name].partitions for name in topics.partitioned)
    if found == in_control != count:
        raise RiparianError(
            f'Model "{topics.model}" has {found} {topics.count_setting}, but this worker has '
            f"{variable(topics.count_setting)}={count}. Give every worker the model's number."
        )


def _check_partition_counts(specs: list[TopicSpec], facts: dict[str, TopicFacts]) -> None:
    for spec in specs:
        if facts[spec.name].partitions != spec.partitions:
            raise RiparianError(
                f"Topic {spec.name} has {facts[spec.name].partitions} partitions, and needs "
                f"exactly {spec.partitions}. `riparian topics` prints how to create it."
            )
