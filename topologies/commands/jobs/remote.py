"""`riparian job submit`, `watch`, `cancel` and `list`."""

import asyncio
import json
import time
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import KafkaError
from pydantic import ValidationError
from pydantic_core import to_json

from streams.base.errors import RiparianError
from streams.events.jobs_public import Cancel, Job, JobEvent
from streams.events.public import DeadLetter
from streams.jobs.life_cycle import ENDS, state_of
from topologies.commands.jobs.options import checked_id
from topologies.commands.jobs.report import follow, last_word, table_of
from topologies.commands.model_topic import Liveness
from topologies.commands.terminal import warn
from topologies.kafka.admin import (
    READ_SECONDS,
    ensure_topics,
    look_up,
    partitions_of,
    readable_partitions,
)
from topologies.kafka.connection import Connection
from topologies.kafka.errors import BrokerError, raise_if_denied
from topologies.kafka.logs import log_reader
from topologies.kafka.topic_facts import describe
from topologies.settings.environment import Settings
from topologies.topics.jobs import JobTopics

_ANSWER_SECONDS, _POLL_MS = 10, 200


class JobClient:
    """A command's connection to a queue of jobs: requests out, events in."""

    def __init__(self, settings: Settings, loop: asyncio.Runner, job_id: str | None) -> None:
        """With an id, it passes over the events of other jobs."""
        self._connection = Connection(settings.broker, settings)
        self._topics = JobTopics(settings.job_queue)
        self._loop, self._key = loop, job_id and job_id.encode()
        self._liveness = Liveness(self._connection, settings.patience_seconds, self._topics.group)

    @property
    def has_no_worker(self) -> bool:
        """As far as `poll` has noticed, and told the user."""
        return self._liveness.has_no_worker

    def warn_of_no_worker(self) -> None:
        self._run(self._liveness.look())

    def history(self) -> Iterator[JobEvent]:
        """Those that are in the topic now. Call it before `poll`."""
        ends = self._run(self._consumer.end_offsets(self._partitions))
        deadline = time.monotonic() + READ_SECONDS
        while any(self._run(self._consumer.position(each)) < end for each, end in ends.items()):
            fetched = self._run(self._consumer.getmany(timeout_ms=_POLL_MS))
            if records := [record for batch in fetched.values() for record in batch]:
                deadline = time.monotonic() + READ_SECONDS
            elif time.monotonic() > deadline:
                raise BrokerError(f"Kafka sends nothing of {self._topics.events.name}.")
            yield from self._events_among(records)

    def poll(self) -> list[JobEvent]:
        """It waits only a moment."""
        records = self._run(self._liveness.fetch(self._consumer, timeout_ms=_POLL_MS))
        return list(self._events_among(records))

    def send(self, request: Job | Cancel) -> tuple[int, int]:
        """Returns its partition and offset."""

        async def send() -> Any:
            spec = self._topics.requests._replace(rights=("Write",))
            await ensure_topics(self._connection, [spec])
            fields = {"action": request.action} | request.model_dump(exclude_defaults=True)
            async with self._connection.connected(AIOKafkaProducer, acks="all") as producer:
                return await producer.send_and_wait(spec.name, to_json(fields), request.id.encode())

        sent = self._run(send())
        return sent.partition, sent.offset

    def refusal_of(self, partition: int, offset: int) -> str | None:
        """Why that request is a dead letter, if it is one and this user may look."""

        async def find() -> str | None:
            name, key = self._topics.dead_letters.name, f"{partition}:{offset}".encode()
            async with self._connection.admin() as admin:
                facts = await describe(admin, [name])
            reason = None
            async with log_reader(self._connection) as reader:
                for each in readable_partitions(name, facts):
                    async for record in reader.read_what_is_there(each):
                        if record.key == key:
                            reason = DeadLetter.model_validate_json(record.value).reason
            return reason

        return self._loop.run(find())

    async def open(self, clients: AsyncExitStack, may_create: bool) -> None:
        spec = self._topics.events._replace(rights=("Read",))
        if may_create:
            facts = await ensure_topics(self._connection, [spec])
        else:
            facts = await look_up(self._connection, spec)
        if not facts[spec.name].partitions:
            raise RiparianError(
                f'There is no job queue "{self._topics.queue}" at '
                f"{', '.join(self._connection.brokers)}. "
                "Start one with: faust -A topologies.training_jobs worker"
            )
        self._partitions = partitions_of(spec.name, facts)
        options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}
        self._consumer = await clients.enter_async_context(
            self._connection.connected(AIOKafkaConsumer, **options)
        )
        self._consumer.assign(self._partitions)

    def _events_among(self, records: list[ConsumerRecord]) -> Iterator[JobEvent]:
        for record in records:
            if self._key in (None, record.key):
                with suppress(ValidationError):  # Someone else has written to the topic.
                    yield JobEvent.model_validate_json(record.value or b"")

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            return self._loop.run(work)
        except KafkaError as error:
            raise_if_denied(error, "Read")
            raise BrokerError(f"A request to Kafka failed: {error!r}") from None


@contextmanager
def job_client(
    settings: Settings, job_id: str | None = None, may_create: bool = False
) -> Iterator[JobClient]:
    with asyncio.Runner() as loop:
        client, clients = JobClient(settings, loop, job_id), AsyncExitStack()
        try:
            loop.run(client.open(clients, may_create))
            yield client
        finally:
            loop.run(clients.aclose())


def submit_job(settings: Settings, job: Job, watch: bool, as_json: bool) -> None:
    with job_client(settings, job.id, may_create=True) as client:
        if events := list(client.history()):
            _refuse_another_with_its_id(job, events)
        else:
            sent = client.send(job)
            if not (events := _first_events(client)):
                # The workers remember an id for longer than the topic may keep its events.
                if refusal := client.refusal_of(*sent):
                    raise RiparianError(f"The job was not taken: {refusal}.")
                warn("The job is sent, but no worker has taken it yet.")
        if watch or (events and events[-1].kind in ("failed", "cancelled")):
            _follow_to_end(client, job.id, events, as_json)
        elif as_json and events:
            print(events[0].model_dump_json(exclude_none=True))
        else:
            print(json.dumps({"id": job.id}) if as_json else job.id)


def watch_job(settings: Settings, job_id: str, as_json: bool) -> None:
    with job_client(settings, checked_id(job_id)) as client:
        # A job has no event until a worker has read its submit.
        if not (events := list(client.history()) or _first_events(client, awaits_worker=True)):
            raise RiparianError(
                f"There is no word of job {job_id}. `riparian job list` has the ids."
            )
        _follow_to_end(client, job_id, events, as_json)


def cancel_job(settings: Settings, job_id: str) -> None:
    with job_client(settings, checked_id(job_id)) as client:
        events = list(client.history())
        if not (events and events[-1].kind in ENDS):
            client.send(Cancel(action="cancel", id=job_id))
            if not (events := events or _first_events(client)):
                raise RiparianError(
                    f"There is no word of job {job_id}. If it is waiting for a worker to start, "
                    "the cancel follows it. `riparian job list` has the ids."
                )
            deadline = time.monotonic() + settings.job_grace_seconds + _ANSWER_SECONDS
            while events[-1].kind not in ENDS and time.monotonic() < deadline:
                events += client.poll()
    if events[-1].kind == "cancelled":
        print(last_word(events[-1]))
    elif events[-1].kind in ENDS:
        raise RiparianError(f"It is too late to cancel. {last_word(events[-1])}")
    else:
        raise RiparianError(f"The cancel is sent and stands, but job {job_id} has not ended yet.")


def print_jobs(settings: Settings, as_json: bool) -> None:
    trainers, latest = {}, {}
    with job_client(settings) as client:
        for event in client.history():
            latest[event.id] = event
            if event.job:
                trainers[event.id] = event.job.trainer
        client.warn_of_no_worker()
    if not as_json:
        jobs = [(trainers.get(name, "?"), event) for name, event in latest.items()]
        print(table_of(jobs) if jobs else f'Queue "{settings.job_queue}" has had no jobs.')
        return
    for name, event in latest.items():
        fields = event.model_dump(exclude={"job", "seq", "kind", "stage"}, exclude_none=True)
        summary = {"id": name, "trainer": trainers.get(name), "state": state_of(event)}
        print(json.dumps(summary | fields))


def _refuse_another_with_its_id(job: Job, events: list[JobEvent]) -> None:
    if events[0].job not in (None, job) or events[-1].kind in ("failed", "cancelled"):
        raise RiparianError(
            f"The id {job.id} is taken by an earlier job ({state_of(events[-1])}), and an id runs "
            "only once. Give a new --id."
        )
    warn(f"Job {job.id} was submitted before, and runs only once.")


def _first_events(client: JobClient, awaits_worker: bool = False) -> list[JobEvent]:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not (events := client.poll()):
        if awaits_worker and client.has_no_worker:
            deadline = time.monotonic() + 2 * _ANSWER_SECONDS  # A new one replays its log first.
        elif time.monotonic() > deadline:
            break
    return events


def _follow_to_end(client: JobClient, job_id: str, known: list[JobEvent], as_json: bool) -> None:
    def to_end(events: list[JobEvent]) -> Iterator[JobEvent]:
        yield from events
        while not (events and events[-1].kind in ENDS):
            yield from (events := client.poll())

    try:
        follow(to_end(known), as_json)
    except KeyboardInterrupt:
        warn(f"The job goes on. To end it: riparian job cancel {job_id}")
        raise
