"""A model's shards: the layout that its first worker stores, and the partitions that it needs."""

from typing import Literal

from aiokafka.admin import NewPartitions
from aiokafka.errors import KafkaError
from pydantic import BaseModel

from streams.base.errors import RiparianError
from streams.events.shards import Layout
from topologies.kafka.admin import TopicSpec, ensure_topics
from topologies.kafka.connection import Connection
from topologies.settings.environment import Settings
from topologies.settings.security import variable
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import (
    first_record,
    has_started,
    later_records,
    store_first,
    unlike_the_model,
)

_KEY = b"shards"


class _Stored(BaseModel):
    """The first record, or any change."""

    version: Literal[1] = 1
    layout: Layout = Layout()


async def stored_layouts(connection: Connection, topics: ModelTopics) -> list[Layout]:
    """At its start, and after each command. Empty until the model has started."""
    if not await has_started(connection, topics):
        return []
    first = await first_record(connection, topics, _KEY, _Stored) or _Stored()
    return [each.layout for each in (first, *await later_records(connection, topics, _Stored))]


async def first_layout(connection: Connection, settings: Settings, topics: ModelTopics) -> Layout:
    """A new model gets that of its `topics`."""
    layouts = await stored_layouts(connection, topics)
    if not layouts and topics.layout != Layout():
        check_layout(settings, [topics.layout])  # It may be that of a model file.
        stored = await store_first(connection, topics, _KEY, _Stored(layout=topics.layout))
        layouts = [stored.layout]
    check_layout(settings, layouts)
    return layouts[0] if layouts else Layout()


def check_layout(settings: Settings, layouts: list[Layout]) -> None:
    """A worker may be given any that the model has had, or none."""
    own, given, differences = settings.layout, settings.model_fields_set, []
    if layouts and "shards" in given and own.count not in layouts[-1].counts:
        differences.append(f"{variable('shards')}={layouts[-1].count}")
    if layouts and "shard_by" in given and all(own.by != each.by for each in layouts):
        by = layouts[-1].by
        differences.append(f"{variable('shard_by')}={by}" if by else f"no {variable('shard_by')}")
    if differences:
        way_out = "raise the model's with `riparian model configure shards=N`, "
        raise unlike_the_model(settings.model, differences, way_out)


async def add_partitions(connection: Connection, specs: list[TopicSpec]) -> None:
    """To those that have too few. A user's own topic is left alone."""
    facts = await ensure_topics(connection, specs)
    short = [spec for spec in specs if facts[spec.name].partitions < spec.partitions]
    if own := next((spec for spec in short if spec.named_by), None):
        raise RiparianError(
            f"{own.named_by} is {own.name}, which needs a partition for each of {own.partitions} "
            f"shards, and has {facts[own.name].partitions}. Add partitions to it first."
        )
    if not short:
        return
    async with connection.admin() as admin:
        try:
            await admin.create_partitions({s.name: NewPartitions(s.partitions) for s in short})
        except KafkaError as error:
            facts = await ensure_topics(connection, short)  # Another worker may have been quicker.
            if any(facts[spec.name].partitions < spec.partitions for spec in short):
                counts = ", ".join(f"{spec.name} to {spec.partitions}" for spec in short)
                raise RiparianError(
                    f"Kafka did not add partitions ({type(error).__name__}). That takes the right "
                    f"Alter. Have them raised, {counts}, and run this again."
                ) from None
