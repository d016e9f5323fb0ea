"""Following the end of a topic from look to look, without reading anything twice."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from topologies.kafka.admin import TP, readable_partitions
from topologies.kafka.batch_reader import BatchReader, Span

_MOST_BYTES = 8_000_000  # from a partition in one look
_RECORDS_PER_TURN = 50


class Cursor:
    def __init__(
        self, add: Callable[[ConsumerRecord], None], on_gap: Callable[[], None] = lambda: None
    ) -> None:
        """`on_gap` is called if more has come since the last look than one look reads."""
        self._add, self._on_gap = add, on_gap
        self._ends: dict[tuple[str, TP], int] = {}  # by the topic's id

    async def catch_up(self, reader: BatchReader, topic: str, most_records: int) -> None:
        facts = await reader.facts([topic])
        for partition, (first, end) in (
            await reader.spans(readable_partitions(topic, facts))
        ).items():
            read_to = self._ends.get(place := (facts[topic].id, partition), 0)
            span = Span(max(first, read_to, end - most_records), end)
            start, records = await reader.read_back(partition, span, _MOST_BYTES)
            if 0 < read_to < start:
                self._on_gap()
            for count, record in enumerate(records, 1):
                with suppress(ValidationError):  # Someone else has written to the topic.
                    self._add(record)
                if count % _RECORDS_PER_TURN == 0:
                    await asyncio.sleep(0)  # A worker's predictions share this loop.
            self._ends[place] = end
