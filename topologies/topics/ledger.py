"""Where a processor's outputs stood, kept beside its snapshots for when the outputs cannot tell.

An output's last record says how far it is written, until it expires. Its end offset never does,
so the ledger ties an offset of each partition to a `seq`, and each later offset is one more event.
"""

from contextlib import suppress
from typing import Literal, NamedTuple

from aiokafka import AIOKafkaProducer
from pydantic import BaseModel, ValidationError

from streams.records.merging import SourceRecord
from topologies.kafka.admin import TP
from topologies.kafka.connection import Connection
from topologies.kafka.logs import LogReader

LEDGER_KEY = b"outputs"


class Place(NamedTuple):
    """What a partition holds below an offset."""

    end_offset: int = 0
    last_seq: int = -1
    unknown_events: int = 0  # They follow `last_seq`, and had expired when they were looked for.
    is_presumed: bool = False  # It had expired before there was a ledger.


class TopicEntry(BaseModel):
    topic_id: str
    places: list[Place]  # by partition
    partitions: int  # over which events are spread. Any others are yet to be used.
    written_below: int = 0  # the `seq` from which that is so
    presumed_events: int = 0  # all that it had held when the ledger began


class Entry(BaseModel):
    producer_id: int = -1
    epoch: int = -1
    # new: nothing was ever written. fencing: later offsets may be markers. closed: by its owner.
    phase: Literal["new", "fencing", "open", "closed"] = "new"
    presumed_inputs: int = 0  # No event was written for an input from this offset on.
    shard: int | None = None  # If so, it has only the partition with this number in each topic.
    topics: dict[str, TopicEntry] = {}

    def outranks(self, later: "Entry") -> bool:
        """A former owner may wake and write one more, and a worker may be late to start."""
        is_former = later.producer_id == self.producer_id and later.epoch < self.epoch
        return is_former or later.phase == "new"


async def read_entry(reader: LogReader, partition: TP) -> Entry | None:
    """The one that counts. None for a processor that has not kept a ledger."""
    newest = None
    async for record in reader.read_what_is_there(partition):
        newest = with_record(newest, record)
    return newest


def with_record(newest: Entry | None, record: SourceRecord) -> Entry | None:
    """The one that counts after the next record of its partition."""
    if record.key == LEDGER_KEY:
        with suppress(ValidationError):  # The outputs' own records usually suffice.
            entry = Entry.model_validate_json(record.value or b"")
            return newest if newest and newest.outranks(entry) else entry
    return newest


async def begin_ledger(connection: Connection, partition: TP) -> None:
    """For a new model, so that it takes no expired records of an earlier one for its own."""
    async with connection.connected(AIOKafkaProducer, acks="all") as producer:
        content = Entry().model_dump_json().encode()
        await producer.send_and_wait(partition.topic, content, LEDGER_KEY, partition.partition)
