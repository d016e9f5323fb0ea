"""A running model's aggregator, followed by a process that only predicts from it."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka.errors import KafkaError

from streams.base.errors import RiparianError
from streams.events.rows import RowBlock
from streams.model.aggregator import Aggregator
from topologies.boosted_vht.model import Model
from topologies.boosted_vht.stored_settings import FoundModel, find_model
from topologies.boosted_vht.topology import topology_of
from topologies.kafka.cluster import Cluster
from topologies.kafka.errors import StaleError
from topologies.kafka.logs import RecordsGoneError
from topologies.runtime.follower import Follower
from topologies.runtime.state_dir import local_parts
from topologies.runtime.turns import give_way
from topologies.settings.environment import Settings

# A request waits for at most so much work, and for whatever the end of a round needs.
_ROWS_AT_ONCE, _TURN_SECONDS = 256, 0.0002
_RETRY_SECONDS, _LOOK_SECONDS = 1, 0.2
_POLL_SECONDS = 0.05  # A fetch for each block would cost more than the block.
_ENDS_KEPT = 1_000
_TROUBLE = (RiparianError, KafkaError, TimeoutError)

log = logging.getLogger("riparian")


class _Ends(NamedTuple):
    """Where the aggregator's inputs ended at some time."""

    time: float
    sequenced: int
    results: int


class LiveModel:
    """`run` shares the event loop. Between its turns, `aggregator` can be read."""

    found: FoundModel  # is set with `aggregator`

    def __init__(self, settings: Settings) -> None:
        self.aggregator: Aggregator | None = None  # once it has caught up for the first time
        self.changes = 0  # It rises whenever `aggregator` may have changed.
        self._settings = settings
        self._caught_up_at, self._turn_ends_at = time.monotonic(), 0.0

    @property
    def seconds_behind(self) -> float:
        """Since the last time at which the model is known to have been no further than this."""
        return time.monotonic() - self._caught_up_at

    async def run(self) -> None:
        """For ever. It raises a `RiparianError` only until it has a model."""
        patient_until, said = time.monotonic() + self._settings.patience_seconds, ("", 0.0)
        while True:
            try:
                await self._follow()
            except _TROUBLE as error:
                # The owner may just have trimmed what came after the snapshot that was read.
                may_pass = isinstance(error, RecordsGoneError | StaleError)
                if not (self.aggregator or (may_pass and time.monotonic() < patient_until)):
                    raise
                why = "Its log has been trimmed." if may_pass else str(error) or repr(error)
                if said != (said := (why, self._caught_up_at)):
                    log.warning("Following the model again from its snapshot. %s", why)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        found = await find_model(self._settings)
        model, cluster = Model.of(found, self._settings), Cluster(found.connection)
        if not self.aggregator:  # Later, loading one would hold up requests.
            await asyncio.to_thread(model.compile_kernels)
        follower = Follower(topology_of(model, self._settings).reader_of(found.topics.sequenced))
        local = local_parts(self._settings, follower.storage, is_owner=False)
        await follower.begin(await follower.find_start(cluster, local), cluster)
        ends = deque[_Ends](maxlen=_ENDS_KEPT)
        watching = asyncio.create_task(_watch_ends(cluster, follower, ends))
        try:
            async with cluster.tail() as reader:
                reader.follow(follower.offsets)
                while True:
                    polled_at = time.monotonic()
                    for partition, records in (await reader.poll(follower.wanted)).items():
                        for event in follower.events_in(partition, records):
                            await self._take(follower, event)
                            self._note_progress(found, follower, ends)
                    self._note_progress(found, follower, ends)
                    await asyncio.sleep(polled_at + _POLL_SECONDS - time.monotonic())
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def _take(self, follower: Follower, event: Any) -> None:
        try:
            for part in _in_parts(event):
                for _ in follower.processor.process(part):
                    await self._share_the_loop()
                await self._share_the_loop()
        finally:
            self.changes += 1

    async def _share_the_loop(self) -> None:
        self.changes += 1
        if (stopped_at := time.thread_time()) >= self._turn_ends_at:
            await give_way()
            # However many requests there are, it gets a third of the CPU time.
            now = time.thread_time()
            self._turn_ends_at = now + max(_TURN_SECONDS, (now - stopped_at) / 2)

    def _note_progress(self, found: FoundModel, follower: Follower, ends: deque[_Ends]) -> None:
        aggregator, (rows_read, answers_read) = follower.processor, follower.offsets.values()
        assert isinstance(aggregator, Aggregator)
        done = rows_read - aggregator.queued_inputs - aggregator.has_input_in_hand
        # If it lacks answers that no statistics have given, so does the model's own aggregator.
        while ends and (
            done >= ends[0].sequenced
            or (answers_read >= ends[0].results and aggregator.awaited_slices)
        ):
            self.changes += aggregator is not self.aggregator
            self.found, self.aggregator, self._caught_up_at = found, aggregator, ends.popleft().time


async def _watch_ends(cluster: Cluster, follower: Follower, ends: deque[_Ends]) -> None:
    """With a client of its own, since a request would wait behind the other's fetch."""
    inputs = list(follower.offsets)
    while True:
        with suppress(*_TROUBLE):
            async with cluster.reader() as reader:
                while True:
                    asked_at, spans = time.monotonic(), await reader.spans(inputs)
                    ends.append(_Ends(asked_at, *(spans[each][1] for each in inputs)))
                    await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.sleep(_RETRY_SECONDS)


def _in_parts(event: Any) -> Iterator[Any]:
    """How rows are cut into blocks changes no prediction."""
    if not isinstance(event, RowBlock):
        yield event
        return
    for start in range(0, event.rows, _ROWS_AT_ONCE):
        yield event.cut(start, start + _ROWS_AT_ONCE)
