"""`riparian dead-letters`: what is in a model's dead-letter topic now, by reason."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import asdict, dataclass

from pydantic import ValidationError

from streams.base.errors import RiparianError, printable
from streams.events.public import DeadLetter
from topologies.commands.model_topic import spec_of
from topologies.commands.terminal import warn
from topologies.kafka.admin import look_up, partitions_of
from topologies.kafka.connection import Connection
from topologies.kafka.logs import log_reader
from topologies.settings.environment import Settings
from topologies.topics.app import ServiceTopics
from topologies.topics.jobs import JobTopics

# Workers write a few dozen kinds, but anyone may have written to the topic.
_MOST_KINDS, _OTHER_KINDS = 1_000, "other"
_KEPT_CHARACTERS, _SHOWN_CHARACTERS = 1_000, 200


@dataclass
class Group:
    kind: str
    count: int
    first: str  # topic:partition:offset of the input record
    last: str
    first_seq: int
    last_seq: int
    reason: str  # of the first
    value_preview: str


def print_summary(settings: Settings, topics: ServiceTopics | JobTopics, as_json: bool) -> None:
    groups = asyncio.run(_groups(letters_of(settings, topics)))
    total = sum(group.count for group in groups)
    if as_json:
        print(json.dumps({"total": total, "kinds": list(map(asdict, groups))}))
        return
    owner = (
        f'Queue "{topics.queue}"' if isinstance(topics, JobTopics) else f'Model "{topics.model}"'
    )
    print(f"{owner} has {total:,} dead letter{'s' * (total != 1)}.")
    for group in groups:
        print(f"\n{group.count:>9,}  {shown(group.kind)}")
        rows = {"first": group.first, "last": group.last}
        for name, text in (rows | {"reason": group.reason, "value": group.value_preview}).items():
            print(f"{'':11}{name:8}{shown(text)}")
    if groups:
        print("\nAdd `--kind KIND` to list those of one kind, or `--replay` to send them again.")


def print_kind(
    settings: Settings,
    topics: ServiceTopics | JobTopics,
    kind: str,
    limit: int | None,
    as_json: bool,
) -> None:
    async def list_them() -> int:
        count = 0
        async with aclosing(letters_of(settings, topics)) as letters:
            async for letter in letters:
                if letter.kind == kind:
                    print(_json(letter) if as_json else _line(letter))
                    if (count := count + 1) == limit:
                        break
        return count

    if not asyncio.run(list_them()):
        warn(f'No dead letter is of kind "{kind}". Without --kind, the kinds are listed.')


async def letters_of(
    settings: Settings, topics: ServiceTopics | JobTopics
) -> AsyncGenerator[DeadLetter, None]:
    connection, foreign = Connection(settings.broker, settings), 0
    if isinstance(topics, JobTopics):
        spec = topics.dead_letters._replace(rights=("Read",), named_by="RIPARIAN_JOB_QUEUE")
    else:
        spec = await spec_of(connection, settings, topics, "dead_letters", "Read")
    facts = await look_up(connection, spec)
    if not facts[spec.name].partitions:
        raise RiparianError(
            f"There is no topic {spec.name} at {', '.join(settings.broker)}. "
            f"Check {spec.named_by or 'RIPARIAN_MODEL'} and RIPARIAN_BROKER."
        )
    async with log_reader(connection) as reader:
        for partition in partitions_of(spec.name, facts):
            async for record in reader.read_what_is_there(partition):
                try:
                    yield DeadLetter.model_validate_json(record.value or b"")
                except ValidationError:
                    foreign += 1
    if foreign:
        warn(f"{spec.name} also has records that are not dead letters: {foreign:,}.")


async def _groups(letters: AsyncIterator[DeadLetter]) -> list[Group]:
    """Ingest sends every rejected record to the first shard, so one `seq` orders them all."""
    groups: dict[str, Group] = {}
    async for letter in letters:
        kind, place, seq = letter.kind[:_KEPT_CHARACTERS], place_of(letter), letter.seq
        if kind not in groups and len(groups) >= _MOST_KINDS:
            kind = _OTHER_KINDS
        group = groups.setdefault(kind, Group(kind, 0, place, place, seq + 1, seq, "", ""))
        group.count += 1
        if seq < group.first_seq:
            group.first, group.first_seq = place, seq
            group.reason = letter.reason[:_KEPT_CHARACTERS]
            group.value_preview = letter.value_preview[:_KEPT_CHARACTERS]
        if seq > group.last_seq:
            group.last, group.last_seq = place, seq
    return sorted(groups.values(), key=lambda group: (-group.count, group.kind))


def place_of(letter: DeadLetter) -> str:
    return f"{letter.topic[:_KEPT_CHARACTERS]}:{letter.partition}:{letter.offset}"


def _json(letter: DeadLetter) -> str:
    return json.dumps(letter.model_dump(exclude={"shard"} if letter.shard is None else None))


def _line(letter: DeadLetter) -> str:
    return "\t".join(map(shown, (place_of(letter), letter.reason, letter.value_preview)))


def shown(text: str) -> str:
    return printable(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)
