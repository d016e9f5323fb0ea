"""Putting a worker together, and what it checks before it joins the others."""

import asyncio

from streams.errors import RiparianError
from topologies.boosted_vht.aggregator_role import AggregatorRole
from topologies.boosted_vht.ingest_role import IngestRole
from topologies.boosted_vht.statistics_role import StatisticsRole
from topologies.boosted_vht.stored_settings import read_settings, store_or_compare
from topologies.embedded import compile_worker_kernels
from topologies.kafka.admin import ensure_topics
from topologies.kafka.role import Role
from topologies.kafka.role_app import RoleApp, log
from topologies.settings import Settings
from topologies.topics import Topics


def build_app(settings: Settings) -> RoleApp:
    topics = Topics.of(settings.model)
    ingest, aggregator = IngestRole(topics, settings), AggregatorRole(topics, settings)
    roles: dict[str, Role] = {
        "ingest": ingest,
        "aggregator": aggregator,
        "statistics": StatisticsRole(topics, settings),
    }

    async def prepare() -> None:
        for warning in settings.doubts():
            log.warning(warning)
        await _create_topics(settings, topics)
        if "aggregator" in settings.roles:
            aggregator.stored = await store_or_compare(settings, topics)
        stored = await read_settings(settings, topics)
        learner = stored.learner if stored else settings.learner
        ingest.processor.is_regression = learner.task == "regression"
        log.info("Loading the kernels. The first start compiles them, for a minute or two.")
        # Otherwise the first instance would wait for the compiler.
        await asyncio.to_thread(compile_worker_kernels, learner.preset)

    chosen = [role for name, role in roles.items() if name in settings.roles]
    group = f"riparian.{settings.model}"
    return RoleApp(group, settings.broker, chosen, prepare, settings.patience_seconds)


async def _create_topics(settings: Settings, topics: Topics) -> None:
    internal = topics.internal_specs(settings.slices)
    partitions = await ensure_topics(settings.broker, topics.public_specs() + internal)
    if partitions[topics.slices] == partitions[topics.control] != settings.slices:
        raise RiparianError(
            f'Model "{settings.model}" has {partitions[topics.slices]} slices, but this worker '
            f"has RIPARIAN_SLICES={settings.slices}. Give every worker the model's number."
        )
    for spec in internal:
        if partitions[spec.name] != spec.partitions:
            raise RiparianError(
                f"Topic {spec.name} has {partitions[spec.name]} partitions, "
                f"and needs exactly {spec.partitions}."
            )
