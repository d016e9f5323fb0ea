"""The three roles. Each only carries events between its topics and its processors."""

import asyncio
import time
from collections.abc import Iterable
from itertools import chain

from faust.types import TP

from streams.errors import BrokenLogError, printable
from streams.events.codec import Event, decode, encode
from streams.events.predictions import PredictionBlock
from streams.events.public import DeadLetter, DriftReport, keys_of
from streams.events.rows import RejectedRecord, RowBlock
from streams.ingest import Ingest, SourceRecord
from streams.trees.aggregator import Aggregator, Output
from streams.trees.learner import Answers, ForEverySlice, ForOneSlice
from streams.trees.presets import LocalStatistics
from topologies.boosted_vht.stored_model import download
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.kafka.numbered_topic import NumberedTopic
from topologies.kafka.outbox import Outbox
from topologies.kafka.role_app import log
from topologies.settings import Settings
from topologies.topics import Topics

# Each is under 1 MB.
_MAX_QUEUED_BLOCKS = 64
_REPORT_SECONDS = 10


class IngestRole:
    replays = False

    def __init__(self, topics: Topics, outbox: Outbox) -> None:
        self.input_topics = [topics.instances]
        self._topics = topics
        self._outbox = outbox
        self.processor = Ingest(topics.instances)
        self._tombstones_reported = 0

    async def take_over(self, partitions: set[TP]) -> None:
        """Ingest keeps no state for a partition."""

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        for encoded in self.processor.on_records(partition.partition, records):
            await self._outbox.send(self._topics.sequenced, 0, encoded)

    def is_full(self, partition: TP) -> bool:
        return False

    def report(self) -> None:
        if self.processor.tombstones > self._tombstones_reported:
            self._tombstones_reported = self.processor.tombstones
            log.info("%d tombstones skipped", self.processor.tombstones)


class AggregatorRole:
    replays = True

    def __init__(self, topics: Topics, outbox: Outbox, settings: Settings) -> None:
        self.input_topics = [topics.sequenced, topics.results]
        self._topics = topics
        self._outbox = outbox
        self._settings = settings
        self._predictions = NumberedTopic(settings.broker, outbox, topics.predictions)
        self._dead_letters = NumberedTopic(settings.broker, outbox, topics.dead_letters)
        self._metrics = NumberedTopic(settings.broker, outbox, topics.metrics)
        self.stored: StoredSettings | None = None  # is set before the worker joins
        self._aggregator: Aggregator | None = None
        self._reported_at = time.monotonic()
        self._reported = (0, 0)

    async def take_over(self, partitions: set[TP]) -> None:
        if not partitions:
            self._aggregator = None
            return
        self._aggregator = self._aggregator or await self._first_state()
        await self._outbox.flush()
        outputs = (self._predictions, self._dead_letters, self._metrics)
        await asyncio.gather(*(topic.find_ends() for topic in outputs))

    async def _first_state(self) -> Aggregator:
        assert self.stored
        settings = self._settings
        aggregator = Aggregator(self.stored.learner, settings.slices, settings.explain)
        if self.stored.start:
            saved = await download(settings.broker, self._topics.start, self.stored.start)
            await self._send(aggregator.restore(saved))
        return aggregator

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        assert self._aggregator
        # Hand over the whole batch before taking outputs. Each answer alone would release only a
        # few rows, and their small blocks would bring ever smaller answers.
        pending = []
        for record in records:
            match _decoded(partition, record):
                case RowBlock() as rows:
                    pending.append(self._aggregator.on_rows(rows))
                case answers if isinstance(answers, Answers):
                    pending.append(self._aggregator.on_answers(answers))
                case RejectedRecord() as rejected:
                    pending.append(self._aggregator.on_rejected(rejected))
        await self._send(chain.from_iterable(pending))

    async def _send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if isinstance(output, ForOneSlice):
                await self._outbox.send(self._topics.slices, output.slice, encode(output))
            elif isinstance(output, ForEverySlice):
                encoded = encode(output)
                for index in range(self._settings.slices):
                    await self._outbox.send(self._topics.control, index, encoded)
            elif isinstance(output, PredictionBlock):
                if not self._predictions.has_all_before(output.first_seq + len(output.ids)):
                    keys = keys_of(output.ids)
                    await self._predictions.write(output.first_seq, keys, output.to_json())
            elif isinstance(output, DeadLetter):
                key = f"{output.partition}:{output.offset}".encode()
                await self._dead_letters.write(
                    output.seq, [key], [output.model_dump_json().encode()]
                )
            elif isinstance(output, DriftReport):
                event = output.model_dump_json().encode()
                await self._metrics.write(output.seq, [output.kind.encode()], [event])
            else:
                log.warning(printable(output.message))

    def is_full(self, partition: TP) -> bool:
        assert self._aggregator
        if partition.topic == self._topics.sequenced:
            return self._aggregator.queued_blocks >= _MAX_QUEUED_BLOCKS
        return self._aggregator.queued_answer_blocks >= _MAX_QUEUED_BLOCKS

    def report(self) -> None:
        aggregator = self._aggregator
        if aggregator is None or time.monotonic() < self._reported_at + _REPORT_SECONDS:
            return
        progress = (aggregator.rows_predicted, aggregator.dead_letters)
        if progress != self._reported:
            log.info(
                "%d rows predicted, %d dead letters, %d rows learned, %d %s",
                *progress,
                aggregator.learner.count("learned_rows"),
                *(
                    (aggregator.learner.count("thrown_away"), "updates thrown away")
                    if aggregator.settings.preset == "oza"
                    else (aggregator.drifts, "drifts")
                ),
            )
        if aggregator.awaited_slices and aggregator.rows_predicted == self._reported[0]:
            log.warning(
                "Predictions are waiting for the statistics of slice %s. Is its worker running?",
                ", ".join(map(str, aggregator.awaited_slices)),
            )
        self._reported_at, self._reported = time.monotonic(), progress


class StatisticsRole:
    replays = True

    def __init__(self, topics: Topics, outbox: Outbox, slices: int) -> None:
        self.input_topics = [topics.slices, topics.control]
        self._topics = topics
        self._outbox = outbox
        self._slices = slices
        self._processors: dict[int, LocalStatistics] = {}

    async def take_over(self, partitions: set[TP]) -> None:
        self._processors = {
            index: self._processors.get(index) or LocalStatistics(index, self._slices)
            for _, index in partitions
        }

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        statistics = self._processors[partition.partition]
        for record in records:
            event = _decoded(partition, record)
            if isinstance(event, ForOneSlice | ForEverySlice):
                for answers in statistics.on_event(event):
                    await self._outbox.send(self._topics.results, 0, encode(answers))

    def is_full(self, partition: TP) -> bool:
        statistics = self._processors[partition.partition]
        if partition.topic == self._topics.slices:
            return statistics.queued_slice_blocks >= _MAX_QUEUED_BLOCKS
        return statistics.queued_control_blocks >= _MAX_QUEUED_BLOCKS

    def report(self) -> None:
        """The aggregator reports a slice that falls behind."""


def _decoded(partition: TP, record: SourceRecord) -> Event:
    try:
        return decode(record.value or b"")
    except BrokenLogError as error:
        where = f"{partition.topic}, partition {partition.partition}, offset {record.offset}"
        raise BrokenLogError(f"The record at {where} cannot be used: {error}") from None
