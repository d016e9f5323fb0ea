"""`riparian dead-letters --replay`: sending refused records to their topic again, each once.

A copy goes to the partition of its original, with a header that names the original. So the
partition itself tells what has been sent, wherever an earlier run was stopped.
"""

import asyncio
import base64
import json
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError
from pydantic import ConfigDict, ValidationError

from streams.base.errors import RiparianError, counted, printable
from streams.base.limits import MAX_RECORD_BYTES
from streams.events.public import DeadLetter
from streams.events.rows import RejectedRecord, source_of
from streams.records.ingest import Ingest
from streams.records.settings import FieldSettings
from streams.records.wire_format import KEY_HEADER, VALUE_HEADER, header_of
from topologies.boosted_vht.model import Model
from topologies.boosted_vht.stored_settings import FoundModel, find_model
from topologies.commands.cluster.dead_letters import letters_of, place_of, shown
from topologies.commands.terminal import ProgressBar, warn
from topologies.kafka.admin import TP, TopicSpec, look_up, partitions_of
from topologies.kafka.connection import Connection
from topologies.kafka.logs import LogReader, RecordsGoneError, log_reader
from topologies.kafka.outbox import Headers
from topologies.kafka.schema_registry import SchemaRegistry, checked_registry
from topologies.settings.environment import Settings
from topologies.topics.model import ModelTopics

REPLAY_HEADER = "riparian.replay_of"

# What is to be sent is held until the user agrees.
_MOST_RECORDS, _MOST_BYTES = 200_000, 200_000_000
_LETTERS_AT_ONCE, _BYTES_AT_ONCE = 1_000, 20_000_000
_OFFSETS_WORTH_A_SEEK = 1_000
_FETCH_BYTES = 1 << 20

_Why = Literal["sent_before", "refused_again", "expired", "incomplete"]
_WHY_NOT: dict[_Why, str] = {
    "sent_before": "sent by an earlier replay",
    "refused_again": "would be refused again. Mend them, or give this the workers' new settings",
    "expired": "gone from their topic, as an earlier replay of them may be. "
    "To send the dead letters' copies, add --expired",
    "incomplete": "gone from their topic, and not whole in their dead letters. "
    'Give each a "value" in a file',
}


class MendedLetter(DeadLetter):
    """A line of a file. Each of these two is a text, or else JSON, and replaces the record's."""

    model_config = ConfigDict(extra="forbid")

    value: Any = None
    key: Any = None


class _Copy(NamedTuple):
    offset: int  # of its original
    key: bytes | None
    value: bytes
    timestamp: int  # or -1
    headers: Headers


@dataclass
class _Plan:
    copies: defaultdict[TP, list[_Copy]] = field(default_factory=lambda: defaultdict(list))
    left: Counter[_Why] = field(default_factory=Counter)
    first_left: dict[_Why, str] = field(default_factory=dict)
    count: int = 0
    size: int = 0

    @property
    def is_full(self) -> bool:
        return self.count >= _MOST_RECORDS or self.size >= _MOST_BYTES

    @property
    def by_topic(self) -> Counter[str]:
        return Counter(each.topic for each, copies in self.copies.items() for _ in copies)

    def add(self, partition: TP, copy: _Copy) -> None:
        self.copies[partition].append(copy)
        self.count, self.size = self.count + 1, self.size + len(copy.value) + len(copy.key or b"")

    def leave(self, why: _Why, letter: DeadLetter, reason: str = "") -> None:
        self.left[why] += 1
        self.first_left.setdefault(why, f"{place_of(letter)}  {reason}".strip())


class Choice(NamedTuple):
    """Of the dead letters to replay."""

    file: Path | None  # or else the model's topic
    kind: str | None
    limit: int | None
    with_expired: bool


def replay(
    settings: Settings, choice: Choice, is_dry_run: bool, is_agreed: bool, as_json: bool
) -> None:
    topics, plan = asyncio.run(_planned(settings, choice))
    _print_plan(plan, topics, choice)
    if is_sent := bool(plan.count and not is_dry_run):
        if not (is_agreed or _asks()):
            raise RiparianError("Nothing was sent. To send without being asked, add --yes.")
        asyncio.run(_send(Connection(settings.broker, settings), plan))
    if as_json:
        left = {why: plan.left[why] for why in _WHY_NOT}
        sent = plan.count * is_sent
        print(json.dumps({"sent": sent, "topics": plan.by_topic, **left, "has_more": plan.is_full}))
    else:
        print(f"Sent {counted(plan.count, 'record')}." if is_sent else "Nothing was sent.")


def _print_plan(plan: _Plan, topics: ModelTopics, choice: Choice) -> None:
    lines = [f"{counted(count, 'record')} to send to {to}" for to, count in plan.by_topic.items()]
    if lines:
        lines.append(
            f'Any consumer of {" or ".join(plan.by_topic)} besides model "{topics.model}" will '
            "read them too, as the newest records of their keys."
        )
    for why, count in plan.left.items():
        lines += [f"{count:,} {_WHY_NOT[why]}.", f"    first: {shown(plan.first_left[why])}"]
    if plan.is_full:
        lines.append("That is the most for one run. Run it again for any others.")
    of_kind = f' of kind "{printable(choice.kind)}"' if choice.kind else ""
    print("\n".join(lines) or f"There are no dead letters{of_kind}.", file=sys.stderr)


def _asks() -> bool:
    print("Send them? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


async def _planned(settings: Settings, choice: Choice) -> tuple[ModelTopics, _Plan]:
    found, plan = await find_model(settings), _Plan()
    specs = [TopicSpec(name, rights=("Read", "Write")) for name in found.topics.inputs]
    facts = await look_up(found.connection, *specs)
    check = _Check(found, settings, await checked_registry(settings, settings.patience_seconds))
    letters = _letters_in(choice.file) if choice.file else letters_of(settings, found.topics)
    sources: dict[TP, _Source] = {}
    with ProgressBar("Reading the refused records, and looking for earlier replays"):
        async with log_reader(found.connection, _FETCH_BYTES) as reader, aclosing(letters):
            async for partition, some in _in_batches(letters, choice.kind):
                if partition not in sources:
                    if partition not in partitions_of(partition.topic, facts):
                        raise RiparianError(
                            f"A dead letter is of {shown(place_of(some[0]))}, and model "
                            f'"{settings.model}" does not read that partition. Nothing was sent.'
                        )
                    sources[partition] = _Source(reader, partition, await _span(reader, partition))
                copies = await sources[partition].copies_of(some, choice.with_expired, plan)
                refusals = await check.refusals(partition, [copy for _, copy in copies])
                for letter, copy in copies:
                    if copy.offset in refusals:
                        plan.leave("refused_again", letter, refusals[copy.offset])
                        continue
                    plan.add(partition, copy)
                    if plan.count == choice.limit or plan.is_full:
                        return found.topics, plan
    return found.topics, plan


async def _span(reader: LogReader, partition: TP) -> tuple[int, int]:
    """A producer's open transaction hides all that follows it, and so any recent replay."""
    try:
        return (await reader.settled_spans([partition]))[partition]
    except TimeoutError:
        raise RiparianError(
            f"The newest records of {partition.topic} cannot be read yet, as a transaction is open "
            "or a replica is behind. Nothing was sent."
        ) from None


async def _letters_in(path: Path) -> AsyncGenerator[DeadLetter, None]:
    name = "standard input" if str(path) == "-" else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _mended(line, f"{name}, line {number:,}")
    except OSError as error:
        raise RiparianError(f"{name} cannot be read: {error.strerror}.") from None


def _mended(line: bytes, where: str) -> DeadLetter:
    """With any new key and value in the place of the old."""
    try:
        letter = MendedLetter.model_validate_json(line)
        for name in ("key", "value"):
            if name in letter.model_fields_set:
                setattr(letter, f"{name}_base64", _as_base64(getattr(letter, name)))
        if letter.value_base64 is None:
            raise ValueError('"value" is null')
        for text in (letter.key_base64 or "", letter.value_base64):
            base64.b64decode(text, validate=True)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "".join(f'"{name}": ' for name in first["loc"][:1]) + first["msg"]
    except ValueError as error:
        problem = str(error)
    else:
        return letter
    raise RiparianError(
        f"{where}: {printable(problem)}. Each line must be one that `--kind KIND --json` prints, "
        'with any mended record added as "value". Nothing was sent.'
    )


def _as_base64(given: Any) -> str | None:
    if given is None:
        return None
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return base64.b64encode(text.encode()).decode()


async def _in_batches(
    letters: AsyncIterator[DeadLetter], kind: str | None
) -> AsyncIterator[tuple[TP, list[DeadLetter]]]:
    batches: defaultdict[TP, list[DeadLetter]] = defaultdict(list)
    count = size = 0
    async for letter in letters:
        if kind in (None, letter.kind):
            batches[TP(letter.topic, letter.partition)].append(letter)
            count, size = count + 1, size + len(letter.value_base64)
        if count == _LETTERS_AT_ONCE or size >= _BYTES_AT_ONCE:
            for batch in batches.items():
                yield batch
            batches, count, size = defaultdict(list), 0, 0
    for batch in batches.items():
        yield batch


class _Source:
    """A partition of an input. A copy lies after its original, and so outlasts it."""

    def __init__(self, reader: LogReader, partition: TP, span: tuple[int, int]) -> None:
        self._reader, self._partition = reader, partition
        self._start, self._end = span
        self._searched_from = self._end
        self._replayed: set[bytes | None] = set()
        self._seen: set[tuple[int, int | None]] = set()

    async def copies_of(
        self, letters: list[DeadLetter], with_expired: bool, plan: _Plan
    ) -> list[tuple[DeadLetter, _Copy]]:
        """The plan is told of those that have none."""
        records, copies = await self._records_at([letter.offset for letter in letters]), []
        for letter in letters:
            if (identity := (letter.offset, letter.timestamp_ms)) in self._seen:
                continue  # A file may have a line twice.
            self._seen.add(identity)
            original = records.get(letter.offset)
            if original and letter.timestamp_ms not in (None, original.timestamp):
                original = None  # The topic has been deleted and created again.
            await self._search_from(letter.offset if original else 0)
            if place_of(letter).encode() in self._replayed:
                plan.leave("sent_before", letter)
            elif (copy := _copy_of(letter, original)) is None:
                plan.leave("incomplete", letter)
            elif original or with_expired:
                copies.append((letter, copy))
            else:
                plan.leave("expired", letter)
        return copies

    async def _search_from(self, offset: int) -> None:
        async for record in self._read(offset, self._searched_from):
            if record.headers:
                self._replayed.add(header_of(record, REPLAY_HEADER))
        self._searched_from = min(offset, self._searched_from)

    async def _records_at(self, offsets: list[int]) -> dict[int, ConsumerRecord]:
        stretches: list[list[int]] = []
        for offset in sorted(wanted := set(offsets)):
            if stretches and offset < stretches[-1][1] + _OFFSETS_WORTH_A_SEEK:
                stretches[-1][1] = offset + 1
            else:
                stretches.append([offset, offset + 1])
        return {
            record.offset: record
            for start, end in stretches
            async for record in self._read(start, end)
            if record.offset in wanted
        }

    async def _read(self, start: int, end: int) -> AsyncIterator[ConsumerRecord]:
        """Those that have not expired."""
        while (start := max(start, self._start)) < (end := min(end, self._end)):
            with suppress(RecordsGoneError):
                async for record in self._reader.read(self._partition, start, end):
                    start = record.offset + 1
                    yield record
                return
            self._start = max(start + 1, (await self._reader.span(self._partition))[0])


def _copy_of(letter: DeadLetter, original: ConsumerRecord | None) -> _Copy | None:
    """None if neither has the whole value."""
    key = None if letter.key_base64 is None else base64.b64decode(letter.key_base64)
    value, given = base64.b64decode(letter.value_base64), letter.model_fields_set
    mark: Headers = [(REPLAY_HEADER, place_of(letter).encode())]
    if original is None:
        timestamp = -1 if letter.timestamp_ms is None else letter.timestamp_ms
        is_whole = "value" in given or not letter.truncated
        return _Copy(letter.offset, key, value, timestamp, mark) if is_whole else None
    if letter.truncated:
        key = key if "key" in given else original.key
        value = value if "value" in given else original.value or b""
    # A header that names a schema is true only of the bytes that it came with.
    is_stale = {KEY_HEADER: key != original.key, VALUE_HEADER: value != original.value}
    is_stale[REPLAY_HEADER] = True
    headers = [header for header in original.headers if not is_stale.get(header[0])]
    return _Copy(letter.offset, key, value, original.timestamp, headers + mark)


class _Check:
    """Reads records as a worker with this command's settings would."""

    def __init__(
        self, found: FoundModel, settings: Settings, registry: SchemaRegistry | None
    ) -> None:
        if settings.model_fields_set.isdisjoint(FieldSettings.model_fields):
            settings = settings.model_copy(update=dict(found.fields))
        model, self._topics, self._registry = Model.of(found, settings), found.topics, registry
        names = found.topics.instances, found.topics.labels
        schemas = registry.schemas if registry else None
        self._ingest = Ingest(*names, model.learner.is_regression, model.fields, schemas)

    async def refusals(self, partition: TP, copies: Sequence[_Copy]) -> dict[int, str]:
        """Their reasons, by offset."""
        if self._registry:
            await self._registry.fetch_for(partition.topic, copies)
        source = source_of(partition.partition, partition.topic == self._topics.labels)
        events = self._ingest.read(np.full(len(copies), source, np.int32), copies)
        refusals = {each.offset: each.reason for each in events if isinstance(each, RejectedRecord)}
        for warning in self._ingest.reader.warnings.take():
            warn(warning.message)
        return refusals


async def _send(connection: Connection, plan: _Plan) -> None:
    # A large original may have fitted its topic only because it was compressed.
    options = {"compression_type": "gzip", "max_request_size": 2 * MAX_RECORD_BYTES}
    try:
        async with connection.connected(
            AIOKafkaProducer, enable_idempotence=True, **options
        ) as producer:
            for (topic, partition), copies in plan.copies.items():
                deliveries = []
                for _, key, value, timestamp, headers in copies:
                    time_ms = timestamp if timestamp >= 0 else None
                    sending = producer.send(topic, value, key, partition, time_ms, headers)
                    deliveries.append(await sending)
                await asyncio.gather(*deliveries)
    except KafkaError as error:
        raise RiparianError(
            f"Kafka did not accept every record: {error!r}. Another run sends only the rest."
        ) from None
