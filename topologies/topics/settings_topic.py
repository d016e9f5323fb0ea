"""A model's settings topic, in which the first record of each key counts.

Later records with no key say what commands have changed.
"""

import logging
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Literal, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from pydantic import BaseModel, ValidationError

from streams.base.errors import RiparianError
from streams.records.settings import FieldSettings
from topologies.kafka.admin import TP
from topologies.kafka.connection import Connection
from topologies.kafka.logs import log_reader, tails
from topologies.kafka.topic_facts import NO_ID, TopicFacts, describe
from topologies.settings.environment import Settings
from topologies.settings.security import variable
from topologies.settings.topics import StartAt
from topologies.topics.app import INPUTS, SETTING_OF_TOPIC, ServiceTopics
from topologies.topics.ledger import begin_ledger

Record = TypeVar("Record", bound=BaseModel)
_INPUTS_KEY = b"inputs"
_CLOCK_SLACK_MS = 60_000
# Each says where ingest must go back to, by `place_of`. A note has one mark for each that is done.
Rewinds = Sequence[Mapping[str, int]]
REWOUND = "+"

log = logging.getLogger("riparian")


class _Outline(BaseModel):
    """What commands need of any record."""

    topics: dict[str, str] = {}
    fields: FieldSettings | None = None
    learner: dict[str, object] = {}
    slices: int | None = None
    change: int = 0


async def first_record(
    connection: Connection, topics: ServiceTopics, key: bytes | None, kind: type[Record]
) -> Record | None:
    values = await _first_values(connection, topics)
    return _parsed(values[key], kind, topics) if key in values else None


async def has_started(connection: Connection, topics: ServiceTopics) -> bool:
    return bool(await _outlines(connection, topics))


async def stored_names(connection: Connection, topics: ServiceTopics) -> dict[str, str]:
    """Those of the model's public topics."""
    names = [each.topics for each in await _outlines(connection, topics)]
    return {kind: each[kind] for each in names for kind in SETTING_OF_TOPIC if kind in each}


async def stored_fields(connection: Connection, topics: ServiceTopics) -> FieldSettings:
    outlines = await _outlines(connection, topics)
    return next((each.fields for each in outlines if each.fields), FieldSettings())


async def stored_learner(connection: Connection, topics: ServiceTopics) -> dict[str, object]:
    """As it is now. Empty until the model has started."""
    outlines = await _outlines(connection, topics)
    changes = await later_records(connection, topics, _Outline) if outlines else []
    return next((each.learner for each in (*changes[::-1], *outlines) if each.learner), {})


async def may_have_count(connection: Connection, topics: ServiceTopics, count: int) -> bool:
    """Whether a worker may be given so many slices, though the topics have another number."""
    outlines = await _outlines(connection, topics)
    is_first = any(each.slices == count for each in outlines)
    return is_first or bool(outlines and await later_records(connection, topics, _Outline))


async def later_records(
    connection: Connection, topics: ServiceTopics, kind: type[Record]
) -> list[Record]:
    """One for each change, in order."""
    partition = TP(topics.settings, 0)
    async with log_reader(connection) as reader:
        values = [each.value async for each in reader.read_what_is_there(partition) if not each.key]
    by_change = {_parsed(value, _Outline, topics).change: value for value in values}
    return [_parsed(by_change[change], kind, topics) for change in sorted(by_change) if change]


async def _outlines(connection: Connection, topics: ServiceTopics) -> list[_Outline]:
    """None unless the model has started and this user may look."""
    async with connection.connected(AIOKafkaAdminClient) as admin:
        [facts] = (await describe(admin, [topics.settings])).values()
    if not facts.partitions or "Read" in facts.denied:
        return []
    values = (await _first_values(connection, topics)).values()
    return [_parsed(value, _Outline, topics) for value in values]


async def _first_values(connection: Connection, topics: ServiceTopics) -> dict[bytes | None, bytes]:
    partition = TP(topics.settings, 0)
    values: dict[bytes | None, bytes] = {}
    async with log_reader(connection) as reader:
        async for record in reader.read(partition, *await reader.span(partition)):
            values.setdefault(record.key, record.value or b"")
    return values


def _parsed(value: bytes, kind: type[Record], topics: ServiceTopics) -> Record:
    try:
        return kind.model_validate_json(value)
    except ValidationError:
        raise RiparianError(
            f"{topics.settings} was written by a newer Riparian, or by something else."
        ) from None


async def store_first(
    connection: Connection, topics: ServiceTopics, key: bytes | None, own: Record
) -> Record:
    """Of two workers that start together, the first to write wins. Returns that one's."""
    async with connection.connected(AIOKafkaProducer, acks="all") as producer:
        await producer.send_and_wait(topics.settings, own.model_dump_json().encode(), key, 0)
    return await first_record(connection, topics, key, type(own)) or own


def check_names(topics: ServiceTopics, stored: Mapping[str, str]) -> None:
    """Repeats are told by offsets and by each output's last `seq`, which other topics lack."""
    differences = [
        f"{variable(SETTING_OF_TOPIC[kind])}={name}"
        for kind, name in stored.items()
        if name != topics.public[kind]
    ]
    if differences:
        raise unlike_the_model(topics.model, differences)


def unlike_the_model(model: str, differences: list[str], way_out: str = "") -> RiparianError:
    return RiparianError(
        f'Model "{model}" was started with {" and ".join(differences)}, unlike this worker. '
        f"Use the same settings, {way_out}or start a new model with another RIPARIAN_MODEL."
    )


async def refuse_old_outputs(
    connection: Connection, topics: ServiceTopics, facts: dict[str, TopicFacts]
) -> None:
    """A new model would take an earlier one's outputs for its own, and skip as many."""
    for kind, topic in topics.outputs.items():
        partitions = [TP(topic, partition) for partition in range(facts[topic].partitions)]
        is_used = any(tail.records for tail in await tails(connection, partitions))
        if is_used and None not in await _first_values(connection, topics):
            advice = (
                f"Set {variable(SETTING_OF_TOPIC[kind])} to a topic that only this model writes to."
                if topics.is_named(kind)
                else "Delete that topic, or choose another RIPARIAN_MODEL."
            )
            raise RiparianError(
                f'Model "{topics.model}" is new, but {topic} already has records. {advice}'
            )
    await begin_ledger(connection, TP(topics.snapshots, 0))


class Beginning(BaseModel):
    topic_id: str
    offsets: list[int]  # by partition


class StoredInputs(BaseModel):
    """Which topics a model reads and where it began, which its first ingest worker fixes."""

    version: Literal[1] = 1
    topics: dict[str, str]
    fields: FieldSettings = FieldSettings()  # at first; each worker goes by its own
    start_at: StartAt
    beginnings: dict[str, Beginning]  # by topic
    # Beside each committed offset. An earlier model of this name may have left its own.
    mark: str

    def is_from_earlier_model(self, note: str) -> bool:
        """Of a committed offset. One with no note was set by hand, and stands."""
        return bool(note) and not note.startswith(self.mark)

    def resume_offset(
        self,
        partition: TP,
        topic_id: str,
        bookmark: tuple[int, str] | None,
        rewinds: Rewinds = (),
    ) -> int | None:
        """By the committed offset and its note. None if it is whichever is the oldest."""
        first = self.first_offset(partition, topic_id) if self.beginnings else None
        if not bookmark or self.is_from_earlier_model(bookmark[1]):
            return first
        done = bookmark[1].partition("/")[0].count(REWOUND) if bookmark[1] else len(rewinds)
        missed = [each.get(place_of(partition), first or 0) for each in rewinds[done:]]
        return min([bookmarked_offset(bookmark, topic_id), *missed])

    def first_offset(self, partition: TP, topic_id: str) -> int:
        """A partition or topic that is newer than the model is read whole."""
        beginning = self.beginnings.get(partition.topic)
        is_same = beginning and beginning.topic_id in (topic_id, NO_ID)
        offsets = beginning.offsets if beginning and is_same else []
        return offsets[partition.partition] if partition.partition < len(offsets) else 0


# For an app that stores no settings.
FROM_THE_OLDEST = StoredInputs(topics={}, start_at="earliest", beginnings={}, mark="")


async def read_inputs(connection: Connection, topics: ServiceTopics) -> StoredInputs | None:
    return await first_record(connection, topics, _INPUTS_KEY, StoredInputs)


async def store_inputs(
    connection: Connection, settings: Settings, topics: ServiceTopics, facts: dict[str, TopicFacts]
) -> StoredInputs:
    stored, start_at = await read_inputs(connection, topics), settings.start_at
    if stored is None:
        own = StoredInputs(
            topics={kind: topics.public[kind] for kind in INPUTS},
            fields=settings.fields,
            start_at=start_at,
            beginnings={
                name: await _beginning(connection, name, facts[name], start_at)
                for name in topics.inputs
            },
            mark=secrets.token_hex(4),
        )
        stored = await store_first(connection, topics, _INPUTS_KEY, own)
    check_names(topics, stored.topics)
    if start_at not in ("earliest", stored.start_at):
        log.warning('RIPARIAN_START_AT has no effect, because "%s" is not new.', topics.model)
    return stored


async def _beginning(
    connection: Connection, topic: str, facts: TopicFacts, start_at: StartAt
) -> Beginning:
    if isinstance(start_at, int) and start_at > 1_000 * time.time() + _CLOCK_SLACK_MS:
        raise RiparianError(
            "RIPARIAN_START_AT is in the future. A time that names no zone is taken as UTC."
        )
    partitions = [TP(topic, partition) for partition in range(facts.partitions)]
    # The end of what is committed, so that a transaction that is still open is not passed over.
    async with connection.connected(AIOKafkaConsumer, isolation_level="read_committed") as consumer:
        # The ends come first: a record that arrives between the two questions lies beyond them.
        find = consumer.beginning_offsets if start_at == "earliest" else consumer.end_offsets
        offsets = await find(partitions)
        if isinstance(start_at, int):
            found = await consumer.offsets_for_times(dict.fromkeys(partitions, start_at))
            offsets |= {each: first.offset for each, first in found.items() if first}
    return Beginning(topic_id=facts.id, offsets=[offsets[each] for each in partitions])


def place_of(partition: TP) -> str:
    return f"{partition.topic}:{partition.partition}"


def bookmarked_offset(bookmark: tuple[int, str], topic_id: str) -> int:
    """0 if it is of a former topic. Its note may begin with `anything/id`."""
    offset, note = bookmark
    noted_id = note.partition(" ")[0].partition("/")[2]
    return offset if noted_id in ("", topic_id) else 0
