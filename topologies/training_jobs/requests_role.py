"""The role that checks users' requests, and copies them into the scheduler's log."""

from faust.types import TP

from streams.events.jobs import encode_job_event
from streams.ingest import SourceRecord
from streams.jobs.admission import Admission
from topologies.job_requests import RequestReader
from topologies.job_topics import JobTopics
from topologies.kafka.batch_transport import BatchConsumer
from topologies.kafka.connection import Connection
from topologies.kafka.logs import log_reader
from topologies.kafka.outbox import Outbox
from topologies.kafka.role import Bookmarks


class RequestsRole:
    def __init__(self, connection: Connection, topics: JobTopics, admission: Admission) -> None:
        self.input_topics = [topics.requests.name]
        self.next_offsets: dict[TP, int] = {}
        self.outbox = Outbox(connection)  # Not fenced: the scheduler knows a repeat.
        self._connection, self._topics, self._reader = connection, topics, RequestReader(admission)

    async def take_over(self, partitions: set[TP], consumer: BatchConsumer) -> None:
        kept = {each: at for each, at in self.next_offsets.items() if each in partitions}
        if not kept:
            await self.outbox.stop()
        if partitions:
            await self.outbox.start()
        for partition in partitions - set(kept):
            kept[partition] = await self._first_offset(partition, consumer)
        self.next_offsets = kept

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        for record in records:
            if record.value is not None:  # A tombstone asks for nothing.
                entry = await self._reader.entry_of(*partition, record)
                await self.outbox.send(self._topics.log.name, 0, encode_job_event(entry))
            self.next_offsets[partition] = record.offset + 1

    async def on_time(self) -> None:
        self.outbox.raise_failure()

    def is_full(self, partition: TP) -> bool:
        return False

    def bookmarks(self) -> Bookmarks:
        return {partition: (offset, "") for partition, offset in self.next_offsets.items()}

    async def finish(self) -> None:
        await self.outbox.flush()

    def problem(self) -> str | None:
        return None

    async def _first_offset(self, partition: TP, consumer: BatchConsumer) -> int:
        async with log_reader(self._connection) as reader:
            first, end = await reader.span(partition)
        committed, _ = await consumer.bookmark(partition) or (first, "")
        return committed if first <= committed <= end else first
