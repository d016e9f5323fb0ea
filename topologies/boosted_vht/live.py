"""A running model's aggregator, followed by a process that only predicts from it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from aiokafka.errors import KafkaError

from streams.base.errors import RiparianError
from streams.events.rows import RowBlock
from streams.model.aggregator import Aggregator
from topologies.boosted_vht.model import Model
from topologies.boosted_vht.stored_settings import FoundModel, find_model
from topologies.boosted_vht.topology import topology_of
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.logs import RecordsGoneError
from topologies.runtime.follower import Follower
from topologies.runtime.state_dir import local_parts
from topologies.settings.environment import Settings

# A request waits for at most so much work, and for whatever the end of a round needs.
_ROWS_AT_ONCE = 128
_RETRY_SECONDS, _LOOK_SECONDS = 1, 0.25

log = logging.getLogger("riparian")


class LiveModel:
    """`run` shares the event loop. Between its turns, `aggregator` can be read."""

    found: FoundModel  # is set before `aggregator`

    def __init__(self, settings: Settings) -> None:
        self.aggregator: Aggregator | None = None  # once it has caught up for the first time
        self.changes = 0  # It rises whenever `aggregator` has changed.
        self._settings = settings
        self._caught_up_at = time.monotonic()

    @property
    def seconds_behind(self) -> float:
        """Since it last had all of the model's log."""
        return time.monotonic() - self._caught_up_at

    async def run(self) -> None:
        """For ever. It raises a `RiparianError` only until it has a model."""
        while True:
            try:
                await self._follow()
            except (RiparianError, KafkaError, TimeoutError) as error:
                if self.aggregator is None and not isinstance(error, RecordsGoneError):
                    raise
                log.warning("Following the model again from its snapshot, after: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        self.found = found = await find_model(self._settings)
        model, cluster = Model.of(found, self._settings), Cluster(found.connection)
        sequenced = TP(found.topics.sequenced, 0)
        follower = Follower(topology_of(model, self._settings).reader_of(sequenced.topic))
        local = local_parts(self._settings, follower.storage, is_owner=False)
        await follower.begin(await follower.find_start(cluster, local), cluster)
        aggregator = follower.processor
        assert isinstance(aggregator, Aggregator)
        # Places in the log, each with a time at which the log ended there.
        ends, looked_at = deque[tuple[int, float]](), -float("inf")
        async with cluster.tail() as reader:
            reader.follow(follower.offsets)
            while True:
                asked_at = time.monotonic()
                if asked_at > looked_at + _LOOK_SECONDS:
                    end, looked_at = (await reader.spans([sequenced]))[sequenced][1], asked_at
                    ends.append((end, asked_at))
                for partition, records in (await reader.poll(follower.wanted)).items():
                    for event in follower.events_in(partition, records):
                        for part in _in_parts(event):
                            deque(aggregator.process(part), maxlen=0)
                            self.changes += 1
                            await asyncio.sleep(0)
                done = follower.offsets[sequenced] - bool(aggregator.awaited_slices)
                while ends and ends[0][0] <= done and not aggregator.queued_inputs:
                    self.aggregator, self._caught_up_at = aggregator, ends.popleft()[1]


def _in_parts(event: Any) -> Iterator[Any]:
    """How rows are cut into blocks changes no prediction."""
    if not isinstance(event, RowBlock):
        yield event
        return
    for start in range(0, event.rows, _ROWS_AT_ONCE):
        yield event.cut(start, start + _ROWS_AT_ONCE)
