"""`riparian model delete`."""

import asyncio
from contextlib import suppress

from aiokafka.errors import GroupIdNotFound, for_code
from aiokafka.protocol.admin import DeleteGroupsRequest

from streams.base.errors import RiparianError
from topologies.boosted_vht.stored_settings import read_settings
from topologies.kafka.admin import TopicSpec, look_up
from topologies.kafka.connection import Connection
from topologies.kafka.errors import DeniedError
from topologies.kafka.groups import is_empty_group
from topologies.runtime.state_dir import local_parts
from topologies.settings.environment import Settings
from topologies.topics.app import INPUTS, OUTPUTS
from topologies.topics.layout import stored_layouts
from topologies.topics.model import ModelTopics
from topologies.topics.settings_topic import stored_names


def delete_model(settings: Settings, is_agreed: bool) -> None:
    connection = Connection(settings.broker, settings)
    topics, own, others = asyncio.run(_survey(connection, settings.model))
    print(f'This deletes model "{topics.model}" for good: group {topics.group}, and the topics')
    print("\n".join(f"  {name}" for name in own))
    if others:
        print(
            "\n".join(["These stay, since they are inputs or yours:", *map("  {}".format, others)])
        )
    if not (is_agreed or _asks()):
        raise RiparianError("Nothing was deleted. To delete without being asked, add --yes.")
    asyncio.run(_delete(Connection(settings.broker, settings), topics, own))
    for shard in range(topics.layout.count):
        if cache := local_parts(settings, topics.aggregator_storage(shard)).cache:
            cache.keep_only(())
    print(f'Deleted model "{topics.model}".')


def _asks() -> bool:
    with suppress(EOFError):
        return input("Delete them? [y/N] ").strip().lower() in ("y", "yes")
    print()
    return False


async def _survey(connection: Connection, model: str) -> tuple[ModelTopics, list[str], list[str]]:
    topics = ModelTopics(model)
    async with connection.admin() as admin:
        existing = set(await admin.list_topics())
    # Other programs may have topics with such names, but no such record.
    if topics.settings not in existing or not await read_settings(connection, topics):
        raise RiparianError(
            f'There is no model "{model}". Check RIPARIAN_MODEL and RIPARIAN_BROKER.'
        )
    await _refuse_if_running(connection, topics)
    topics = topics.with_names(await stored_names(connection, topics))
    topics = topics.with_layout((await stored_layouts(connection, topics))[-1])
    inputs = set(topics.inputs)
    for name in existing:
        if name.endswith(".sequenced"):
            with suppress(RiparianError):
                names = await stored_names(connection, ModelTopics(name.removesuffix(".sequenced")))
                inputs.update(names[kind] for kind in INPUTS if kind in names)
    outputs = [topics.public[kind] for kind in OUTPUTS if not topics.is_named(kind)]
    candidates = {
        *outputs,
        topics.shard_snapshots,
        *(spec.name for spec in topics.internal_specs()),
    }
    own = candidates.intersection(existing) - inputs
    others = {*topics.public.values()}.intersection(existing) - own
    return topics, sorted(own), sorted(others)


async def _refuse_if_running(connection: Connection, topics: ModelTopics) -> None:
    async with connection.admin() as admin:
        if not await is_empty_group(admin, topics.group):
            raise RiparianError(
                f'Model "{topics.model}" still has workers, or group {topics.group} cannot be '
                "described. Stop them first. One that was killed counts for some seconds."
            )


async def _delete(connection: Connection, topics: ModelTopics, names: list[str]) -> None:
    """The settings go last, so that a command that is cut short can be run again."""
    await _refuse_if_running(connection, topics)
    facts = await look_up(connection, *map(TopicSpec, names))
    if denied := [name for name in names if "Delete" in facts[name].denied]:
        raise DeniedError(f"Delete on {', '.join(denied)}")
    async with connection.admin() as admin:
        coordinator = await admin.find_coordinator(topics.group)
        answer = await admin._send_request(DeleteGroupsRequest([topics.group]), coordinator)
        _check([each for each in answer.results if each[1] != GroupIdNotFound.errno])
        for some in ([name for name in names if name != topics.settings], [topics.settings]):
            if some:
                _check((await admin.delete_topics(some)).topic_error_codes)


def _check(results: list[tuple[str, int]]) -> None:
    for name, code in results:
        if code:
            raise RiparianError(f"Kafka did not delete {name}: {for_code(code).__name__}.")
