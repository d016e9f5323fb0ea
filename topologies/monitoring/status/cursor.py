"""Following the end of a topic from look to look, without reading anything twice."""

import asyncio
import heapq
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from topologies.kafka.admin import TP, readable_partitions
from topologies.kafka.batch_reader import BatchReader, Span

_MOST_BYTES = 8_000_000  # from a partition in one look
_RECORDS_PER_TURN = 50


class Cursor:
    def __init__(
        self,
        add: Callable[[ConsumerRecord], None],
        on_gap: Callable[[list[ConsumerRecord]], None] = lambda _: None,
    ) -> None:
        """`on_gap` first gets a partition's new records, if some before them were never read."""
        self._add, self._on_gap = add, on_gap
        self._ends: dict[tuple[str, TP], int] = {}  # by the topic's id

    async def catch_up(self, reader: BatchReader, topic: str, most_records: int) -> None:
        """Up to so many of each partition. They are added in order of time.

        In a worker they are aiokafka's raw records, which do not know their topic or partition.
        """
        facts = await reader.facts([topic])
        spans = await reader.spans(readable_partitions(topic, facts))

        async def news_of(partition: TP, first: int, end: int) -> list[ConsumerRecord]:
            read_to = self._ends.get((facts[topic].id, partition), 0)
            span = Span(max(first, read_to, end - most_records), end)
            start, records = await reader.read_back(partition, span, _MOST_BYTES)
            if read_to < start:
                self._on_gap(records)
            return records

        news = await asyncio.gather(*(news_of(each, *span) for each, span in spans.items()))
        for count, record in enumerate(heapq.merge(*news, key=attrgetter("timestamp")), 1):
            with suppress(ValidationError):  # Someone else has written to the topic.
                self._add(record)
            if count % _RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)  # A worker's predictions share this loop.
        self._ends |= {(facts[topic].id, each): span.end for each, span in spans.items()}
