"""Replaying what version 1 of the algorithm has left, so that each `seq` keeps its row.

That version turned some rows into dead letters which later ones would predict, so the replay must
leave them out too. And it kept no ledger, so its outputs may have to be presumed.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel

from streams.base.processor import Processor
from streams.events.rows import RowBlock, source_of
from streams.model.aggregator import Aggregator, Output
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.runtime.outputs import Outputs
from topologies.topics.model import ModelTopics

_KIND = b'"kind":"too_many_classes"'


class _Letter(BaseModel):
    seq: int
    topic: str
    partition: int
    offset: int


async def for_replay_of_version_1(
    aggregator: Aggregator,
    outputs: Outputs,
    cluster: Cluster,
    topics: ModelTopics,
    may_have_refused_rows: bool,
) -> Processor:
    """The aggregator itself, unless there is such a replay to come."""
    refused: dict[int, list[int]] = {}  # offsets, by source
    end_input = 0
    if may_have_refused_rows:
        async with cluster.reader() as reader:
            for partition in outputs.topics[topics.dead_letters].partitions:
                async for record in reader.read_what_is_there(partition):
                    if _KIND not in (record.value or b""):
                        continue
                    letter = _Letter.model_validate_json(record.value)
                    if letter.seq >= aggregator.dead_letters:
                        source = source_of(letter.partition, letter.topic == topics.labels)
                        refused.setdefault(source, []).append(letter.offset)
            if refused:
                _, end_input = await reader.span(TP(topics.sequenced, 0))
        aggregator.dead_letters += sum(map(len, refused.values()))
    is_needed = refused or outputs.is_presuming
    return _Replay(aggregator, outputs, refused, end_input) if is_needed else aggregator


class _Replay(Processor):
    def __init__(
        self,
        aggregator: Aggregator,
        outputs: Outputs,
        refused: dict[int, list[int]],
        end_input: int,
    ) -> None:
        """The refused rows are in `.sequenced` before the offset `end_input`."""
        self._aggregator, self._outputs = aggregator, outputs
        self._refused, self._end_input = refused, end_input

    @property
    def purges(self) -> int:
        return self._aggregator.purges

    def process(self, event: Any) -> Iterator[Output]:
        # Each record of `.sequenced` is one input.
        offset = self._aggregator.inputs_taken + self._aggregator.queued_inputs
        if isinstance(event, RowBlock):
            if not event.lacks_numerals:  # It is of version 2 or later.
                self._outputs.presume_no_output_from(offset)
            if offset < self._end_input:
                event = self._without_refused(event)
        return self._noting_input(self._aggregator.process(event))

    def snapshot(self) -> Iterable[Output]:
        """Only a replay from the earlier release's snapshot leaves those rows out."""
        is_past = self._aggregator.inputs_taken >= self._end_input
        return self._noting_input(self._aggregator.snapshot()) if is_past else ()

    def is_full(self, input_number: int) -> bool:
        return self._aggregator.is_full(input_number)

    def _noting_input(self, outputs: Iterator[Output]) -> Iterator[Output]:
        for output in outputs:
            self._outputs.reached_input = self._aggregator.inputs_taken - 1
            yield output

    def _without_refused(self, block: RowBlock) -> RowBlock:
        assert block.arrivals is not None
        is_refused = np.zeros(block.rows, np.bool_)
        for source, offsets in self._refused.items():
            is_refused |= (block.arrivals["source"] == source) & np.isin(block.offsets, offsets)
        return block.subset(np.flatnonzero(~is_refused))
