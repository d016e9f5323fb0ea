"""Reading a little of many topics. What tasks ask at the same time goes out as one request.

A consumer reads one set of partitions at a time, and takes several round trips to change it. So
this sends Kafka's requests itself, by private hooks of aiokafka. It sees only committed records.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from aiokafka import ConsumerRecord
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import KafkaError, LeaderNotAvailableError, OffsetOutOfRangeError, for_code
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.memory_records import MemoryRecords

from topologies.kafka.admin import READ_SECONDS, TP
from topologies.kafka.errors import retrying
from topologies.kafka.groups import Group, describe_group
from topologies.kafka.logs import RecordsGoneError
from topologies.kafka.topic_facts import TopicFacts, describe

_CONSUMER, _EARLIEST, _LATEST = -1, -2, -1
_FIRST_FETCH_BYTES, _MOST_FETCH_BYTES, _MOST_ANSWER_BYTES = 32_000, 2_000_000, 16_000_000
_FIRST_STEP_BACK, _GROWTH = 16, 4
_PAUSE_SECONDS = 0.02

Question = TypeVar("Question")
Answer = TypeVar("Answer")
# A partition, and the fields that follow its number in a request.
_ForLeader = tuple[TP, tuple[int, ...]]


class Span(NamedTuple):
    first: int
    end: int


class _Batched(Generic[Question, Answer]):
    """One request is on its way at a time. Questions that come meanwhile share the next."""

    def __init__(self, send: Callable[[list[Question]], Awaitable[dict[Question, Answer]]]) -> None:
        self._send, self._turn = send, asyncio.Lock()
        self._questions: dict[Question, None] = {}
        self._next: asyncio.Task[dict[Question, Answer]] | None = None

    async def ask(self, questions: Collection[Question]) -> dict[Question, Answer]:
        if not questions:
            return {}
        self._questions |= dict.fromkeys(questions)
        self._next = self._next or asyncio.create_task(self._send_all())
        answers = await self._next
        return {each: answers[each] for each in questions if each in answers}

    async def _send_all(self) -> dict[Question, Answer]:
        async with self._turn:
            await asyncio.sleep(0)  # Those who have just had an answer may ask again.
            questions, self._questions, self._next = list(self._questions), {}, None
            return await retrying(lambda: self._send(questions))


class BatchReader:
    """For one short look, since it keeps what it learns of topics. A deleted one seems empty."""

    def __init__(self, admin: AIOKafkaAdminClient) -> None:
        self._admin = admin
        self._known: dict[str, TopicFacts] = {}
        self._facts = _Batched(partial(describe, admin))
        offsets = partial(OffsetRequest, _CONSUMER, READ_COMMITTED)
        fetch = partial(FetchRequest, 0, 0, _MOST_ANSWER_BYTES, READ_COMMITTED)
        self._offsets = _Batched(partial(self._ask_leaders, offsets))
        self._fetches = _Batched(partial(self._ask_leaders, fetch))

    async def topics(self) -> set[str]:
        return set(await self._admin.list_topics())

    async def facts(self, names: Collection[str]) -> dict[str, TopicFacts]:
        facts = {name: self._known[name] for name in names if name in self._known}
        facts |= await self._facts.ask([name for name in names if name not in facts])
        self._known |= facts
        return facts

    async def group(self, name: str) -> Group:
        """These requests are each about one group, but they do not wait for each other."""
        return await describe_group(self._admin, name)

    async def spans(self, partitions: Collection[TP]) -> dict[TP, Span]:
        """This needs no right to read."""
        asked = {each: [(each, (_EARLIEST,)), (each, (_LATEST,))] for each in partitions}
        found = await self._offsets.ask([each for both in asked.values() for each in both])
        return {
            partition: Span(*(found[each][-1] if each in found else 0 for each in both))
            for partition, both in asked.items()
        }

    async def offsets_since(self, partitions: Collection[TP], time_ms: int) -> dict[TP, int]:
        """Of the first record with that timestamp or a later one, where there is one."""
        found = await self._offsets.ask([(each, (time_ms,)) for each in partitions])
        return {each: answer[-1] for (each, _), answer in found.items() if answer[-1] >= 0}

    async def read(
        self, partition: TP, start: int, end: int, fetch_bytes: int = _FIRST_FETCH_BYTES
    ) -> AsyncIterator[ConsumerRecord]:
        deadline = time.monotonic() + READ_SECONDS
        while start < end:
            question = partition, (start, min(fetch_bytes, _MOST_FETCH_BYTES))
            answer = (await self._fetches.ask([question])).get(question)
            if not answer or answer[0] == OffsetOutOfRangeError.errno:
                raise RecordsGoneError(partition, start)
            aborted = next((each for each in answer if isinstance(each, list)), None)
            batches = MemoryRecords(answer[-1] or b"")
            records = PartitionRecords(
                partition, batches, aborted, start, None, None, True, READ_COMMITTED
            )
            for record in records:
                if record.offset >= end:
                    return
                yield record
            # Only the first partition of an answer gets a batch that is larger than it asked for.
            if records.next_fetch_offset > start:
                start, deadline = records.next_fetch_offset, time.monotonic() + READ_SECONDS
            elif time.monotonic() > deadline:
                raise TimeoutError(f"reading {partition.topic}")
            elif fetch_bytes >= _MOST_FETCH_BYTES:
                await asyncio.sleep(_PAUSE_SECONDS)
            fetch_bytes = min(_GROWTH * fetch_bytes, _MOST_FETCH_BYTES)

    async def read_back(
        self, partition: TP, span: Span, most_bytes: int
    ) -> tuple[int, list[ConsumerRecord]]:
        """The newest of a span, up to about so many bytes: where they start, and the records."""
        records: list[ConsumerRecord] = []
        start, step, size, fetch_bytes = span.end, _FIRST_STEP_BACK, 0, _FIRST_FETCH_BYTES
        with suppress(RecordsGoneError):  # The older ones have just expired.
            while start > span.first and size < most_bytes:
                first = max(span.first, start - step)
                older = [each async for each in self.read(partition, first, start, fetch_bytes)]
                start, records = first, older + records
                size += sum(len(each.value or b"") for each in older)
                each_bytes = 200 + size // max(len(records), 1)  # with its batch's header
                step = max(1, min(_GROWTH**2 * step, (most_bytes - size) // each_bytes))
                fetch_bytes = _FIRST_FETCH_BYTES + each_bytes * min(step, start - span.first)
        return start, records

    async def _ask_leaders(
        self, request_of: Callable[[Any], Any], questions: list[_ForLeader]
    ) -> dict[_ForLeader, tuple[Any, ...]]:
        """Each answer starts with its error code."""
        facts = await self.facts({partition.topic for partition, _ in questions})
        shares: dict[tuple[int, int], dict[TP, tuple[int, ...]]] = defaultdict(dict)
        turns: Counter[TP] = Counter()  # A request may name a partition only once.
        for partition, fields in questions:
            if partition.partition < len(leaders := facts[partition.topic].leaders):
                turns[partition] += 1
                shares[leaders[partition.partition], turns[partition]][partition] = fields
        try:
            answers = await asyncio.gather(
                *(self._ask(leader, request_of, each) for (leader, _), each in shares.items())
            )
        except KafkaError:
            self._known.clear()  # The leaders may have changed.
            raise
        return {question: answer for each in answers for question, answer in each.items()}

    async def _ask(
        self, leader: int, request_of: Callable[[Any], Any], asked: dict[TP, tuple[int, ...]]
    ) -> dict[_ForLeader, tuple[Any, ...]]:
        if leader < 0:
            raise LeaderNotAvailableError(next(iter(asked)))
        topics = defaultdict(list)
        for (topic, number), fields in asked.items():
            topics[topic].append((number, *fields))
        response = await self._admin._send_request(request_of(list(topics.items())), leader)
        answers = {}
        for topic, partitions in response.topics:
            for number, code, *rest in partitions:
                if code not in (0, OffsetOutOfRangeError.errno):
                    raise for_code(code)(topic)
                answers[TP(topic, number), asked[TP(topic, number)]] = (code, *rest)
        return answers
