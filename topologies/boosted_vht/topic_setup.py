"""Making sure of the topics and rights that a worker's roles need."""

from aiokafka.admin import AIOKafkaAdminClient

from streams.errors import RiparianError
from topologies.boosted_vht.settings_topic import check_names
from topologies.boosted_vht.stored_inputs import read_inputs
from topologies.boosted_vht.stored_settings import read_settings
from topologies.kafka.admin import ensure_topics
from topologies.kafka.checks import check_configs, check_group, check_trimming
from topologies.kafka.connection import Connection
from topologies.kafka.topic_facts import TopicFacts, describe
from topologies.settings import Settings
from topologies.topics import INPUTS, OUTPUTS, Topics


async def set_up_topics(
    connection: Connection, settings: Settings, topics: Topics
) -> dict[str, TopicFacts]:
    inputs = topics.input_specs() if "ingest" in settings.roles else []
    outputs = topics.output_specs() if "aggregator" in settings.roles else []
    internal = topics.internal_specs(settings.slices)
    # A worker with the wrong names should leave no topics behind.
    kinds = (*(INPUTS if inputs else ()), *(OUTPUTS if outputs else ()))
    stored = await stored_names(connection, topics)
    check_names(topics, {kind: name for kind, name in stored.items() if kind in kinds})

    facts = await ensure_topics(connection, inputs + outputs + internal)
    _check_partitions(settings.slices, topics, facts)
    await check_configs(connection, outputs + internal)
    await check_group(connection, topics.group)
    check_trimming(internal, facts)
    return facts


async def stored_names(connection: Connection, topics: Topics) -> dict[str, str]:
    """Those of the model's public topics, if it has started and this user may look."""
    async with connection.connected(AIOKafkaAdminClient) as admin:
        [facts] = (await describe(admin, [topics.settings])).values()
    if not facts.partitions or "Read" in facts.denied:
        return {}
    records = (await read_inputs(connection, topics), await read_settings(connection, topics))
    return {kind: name for each in records if each for kind, name in each.topics.items()}


def _check_partitions(slices: int, topics: Topics, facts: dict[str, TopicFacts]) -> None:
    found = facts[topics.slices].partitions
    if found == facts[topics.control].partitions != slices:
        raise RiparianError(
            f'Model "{topics.model}" has {found} slices, but this worker has '
            f"RIPARIAN_SLICES={slices}. Give every worker the model's number."
        )
    for spec in topics.internal_specs(slices):
        if facts[spec.name].partitions != spec.partitions:
            raise RiparianError(
                f"Topic {spec.name} has {facts[spec.name].partitions} partitions, and needs "
                f"exactly {spec.partitions}. `riparian topics` prints how to create it."
            )
