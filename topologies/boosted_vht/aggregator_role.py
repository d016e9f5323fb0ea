"""The aggregator role: the one worker that has `.sequenced` runs the aggregator."""

import asyncio
import logging
from collections.abc import Iterable
from itertools import chain

from faust.types import TP

from streams.errors import printable
from streams.events.codec import encode
from streams.events.predictions import PredictionBlock
from streams.events.public import DeadLetter, StallReport, keys_of
from streams.events.rows import Tick
from streams.ingest import SourceRecord
from streams.limits import MAX_QUEUED_BLOCKS
from streams.state import State
from streams.trees.aggregator import Aggregator, Input, Metric, Output
from streams.trees.learner import Answers, ForEverySlice, ForOneSlice
from topologies.boosted_vht.progress import Progress
from topologies.boosted_vht.stored_model import download
from topologies.boosted_vht.stored_settings import StoredSettings
from topologies.boosted_vht.ticker import Ticker
from topologies.kafka.batch_transport import BatchConsumer
from topologies.kafka.checkpointer import Checkpointer
from topologies.kafka.connection import Connection
from topologies.kafka.numbered_topic import NumberedTopic
from topologies.kafka.outbox import Outbox
from topologies.kafka.role import Bookmarks, events_of
from topologies.settings import Settings
from topologies.topics import Topics

log = logging.getLogger("riparian")


class AggregatorRole:
    stored: StoredSettings  # is set before the worker joins

    def __init__(self, connection: Connection, topics: Topics, settings: Settings) -> None:
        self.input_topics = [topics.sequenced, topics.results]
        self.next_offsets: dict[TP, int] = {}
        self._connection = connection
        self._topics = topics
        self._settings = settings
        self._home = topics.home_of_aggregator()
        self.outbox = outbox = Outbox(connection)
        self._predictions, self._dead_letters, self._metrics = (
            NumberedTopic(connection, outbox, spec, topics.model) for spec in topics.output_specs()
        )
        self._checkpointer: Checkpointer | None = None

    async def take_over(self, partitions: set[TP], consumer: BatchConsumer) -> None:
        if partitions and partitions == set(self.next_offsets):
            return
        self.next_offsets = {}
        if self._checkpointer:
            await self._checkpointer.close()
            await self.outbox.stop()
            self._checkpointer = None
            vars(self).pop("_aggregator", None)
        if partitions:
            await self._start()

    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        assert self._checkpointer
        with self._checkpointer.working():
            # Hand over the whole batch before taking outputs. Each answer alone would release only
            # a few rows, and their small blocks would bring ever smaller answers.
            pending = []
            for event in events_of(partition, records, self.next_offsets[partition]):
                if isinstance(event, Answers):
                    pending.append(self._aggregator.on_answers(event))
                elif isinstance(event, Input):
                    pending.append(self._aggregator.on_input(event))
            if partition.topic == self._topics.results:
                self._answers_offset = records[-1].offset + 1
            await self._send(chain.from_iterable(pending))
        await self.on_time()

    async def on_time(self) -> None:
        if not (self.next_offsets and self._checkpointer):
            return
        self.outbox.raise_failure()
        if not self._awaits_state and self._checkpointer.is_due():
            await self._ask_for_state()
        if tick := self._ticker.next_tick(self._aggregator):
            await self.outbox.send(self._topics.sequenced, 0, encode(tick))
        if stall := self._progress.check(self._aggregator):
            await self._send_stall(stall)

    def is_full(self, partition: TP) -> bool:
        if partition.topic == self._topics.sequenced:
            return self._aggregator.queued_inputs >= MAX_QUEUED_BLOCKS
        return self._aggregator.queued_answer_blocks >= MAX_QUEUED_BLOCKS

    def bookmarks(self) -> Bookmarks:
        return {partition: (offset, "") for partition, offset in self.next_offsets.items()}

    async def finish(self) -> None:
        """In the middle of a block there is no state to save, and the last snapshot serves."""
        if self.next_offsets and self._checkpointer:
            await self._checkpointer.wait()
            if self._checkpointer.has_news:
                await self._ask_for_state()
            await self.outbox.flush()
            await self._checkpointer.finish()

    def problem(self) -> str | None:
        return self._progress.problem if self.next_offsets else None

    async def _start(self) -> None:
        settings, stored = self._settings, self.stored
        self._checkpointer = Checkpointer(self._connection, self._home, settings.snapshot_seconds)
        start = await self._checkpointer.begin()
        await self.outbox.start(owner=self._checkpointer.producer)
        outputs = (self._predictions, self._dead_letters, self._metrics)
        await asyncio.gather(*(topic.find_ends() for topic in outputs))

        inputs = (self._topics.instances, self._topics.labels)
        self._aggregator = Aggregator(
            stored.learner, settings.slices, settings.explain, stored.join, inputs
        )
        if start.state:
            self._aggregator.resume(start.state)
        elif stored.start:
            saved = await download(self._connection, self._topics.start, stored.start)
            await self._send(self._aggregator.restore(saved))
        # Whether these are new is known only after the replay, so they are always sent.
        tick = Tick(join_settings=settings.join.model_dump())
        await self.outbox.send(self._topics.sequenced, 0, encode(tick))
        self._ticker, self._progress = Ticker(), Progress(self._aggregator)
        self._answers_offset, self._awaits_state = start.next_offsets[self._home.inputs[1]], False
        self.next_offsets = start.next_offsets

    async def _ask_for_state(self) -> None:
        self._awaits_state = True
        await self._send(self._aggregator.on_checkpoint())

    async def _send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if isinstance(output, ForOneSlice):
                await self.outbox.send(self._topics.slices, output.slice, encode(output))
            elif isinstance(output, ForEverySlice):
                encoded = encode(output)
                for index in range(self._settings.slices):
                    await self.outbox.send(self._topics.control, index, encoded)
            elif isinstance(output, PredictionBlock):
                if not self._predictions.has_all_before(output.first_seq + len(output.ids)):
                    keys = keys_of(output.ids)
                    await self._predictions.write(output.first_seq, keys, output.to_json())
            elif isinstance(output, DeadLetter):
                key = f"{output.partition}:{output.offset}".encode()
                value = output.model_dump_json().encode()
                await self._dead_letters.write(output.seq, [key], [value])
            elif isinstance(output, Metric):
                value = output.model_dump_json(exclude_none=True).encode()
                await self._metrics.write(output.seq, [output.kind.encode()], [value])
            elif isinstance(output, State):
                assert self._checkpointer
                # Each record of `.sequenced` is one input, so their count is an offset.
                offsets = [self._aggregator.inputs_taken, self._answers_offset]
                self._checkpointer.save(output, offsets, self.outbox)
                self._awaits_state = False
            else:
                log.warning(printable(output.message))

    async def _send_stall(self, stall: StallReport) -> None:
        key = stall.kind.encode()
        stall = stall.model_copy(update={"after_seq": self._metrics.last_seq_beside(key)})
        await self._metrics.write_unnumbered(key, stall.model_dump_json().encode())
