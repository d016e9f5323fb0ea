"""A running model's aggregators, followed by a process that only predicts from them."""

import asyncio
import logging
import time
from collections import ChainMap, Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from aiokafka.errors import KafkaError

from streams.base.arrays import Int64s
from streams.base.errors import RiparianError
from streams.events.rows import RowBlock
from streams.events.shards import Layout
from streams.model.aggregator import Aggregator
from streams.records.routing import Router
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
    """Where an aggregator's inputs ended at some time."""

    time: float
    sequenced: int
    results: int


class _Shard:
    def __init__(self, number: int, follower: Follower) -> None:
        assert isinstance(follower.processor, Aggregator)
        self.number, self.follower, self.aggregator = number, follower, follower.processor
        self.ends = deque[_Ends](maxlen=_ENDS_KEPT)

    def reached(self) -> float | None:
        """The time of the newest ends that it has reached since it was last asked."""
        aggregator, (rows_read, answers_read) = self.aggregator, self.follower.offsets.values()
        done, ends = rows_read - aggregator.queued_inputs - aggregator.has_input_in_hand, self.ends
        # If it lacks what no statistics or parent have sent, so does the model's own aggregator.
        is_waiting, reached_at = aggregator.awaits_parent or aggregator.awaited_slices, None
        while ends and (
            (done >= ends[0].sequenced and not aggregator.awaits_parent)
            or (answers_read >= ends[0].results and is_waiting)
        ):
            reached_at = ends.popleft().time
        return reached_at


class LiveModel:
    """`run` shares the event loop. Between its turns, the aggregators can be read."""

    found: FoundModel  # is set with `aggregator`

    def __init__(self, settings: Settings) -> None:
        self.aggregator: Aggregator | None = None  # the first shard's, once all have caught up
        self.aggregators: dict[int, Aggregator] = {}  # by shard: those that have caught up
        self.changes = Counter[int]()  # by shard. It rises whenever that may have changed.
        self._settings, self._router = settings, Router(Layout())
        self._started_at, self._turn_ends_at = time.monotonic(), 0.0
        self._caught_up_at: dict[int, float] = {}  # by shard

    @property
    def seconds_behind(self) -> float:
        """Since the last time at which the model is known to have been no further than this."""
        return time.monotonic() - self._level_at

    @property
    def _level_at(self) -> float:
        return min(self._caught_up_at.values()) if self.aggregator else self._started_at

    def answerers(self, block: RowBlock) -> Int64s:
        """By row: its shard, or while that has yet to start, the one that had its rows before."""
        assert self.aggregator
        if self._router.layout != (layout := self.aggregator.layout):
            self._router = Router(layout)
        owners = self._router.owners(block)
        for shard in set(owners.tolist()) - self.aggregators.keys():
            ancestors = np.flatnonzero(layout.lineage[shard]).tolist()
            owners[owners == shard] = max(self.aggregators.keys() & ancestors)
        return owners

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
                if said != (said := (why, self._level_at)):
                    log.warning("Following the model again from its snapshot. %s", why)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        found = await find_model(self._settings)
        model, cluster = Model.of(found, self._settings), Cluster(found.connection)
        if not self.aggregator:  # Later, loading one would hold up requests.
            await asyncio.to_thread(model.compile_kernels)
        agent = topology_of(model, self._settings).reader_of(found.topics.sequenced)
        shards: list[_Shard] = []
        while True:
            # The first shard is the first to hear of a raise.
            while not shards or len(shards) < shards[0].aggregator.layout.count:
                follower = Follower(agent, len(shards))
                local = local_parts(self._settings, follower.storage, is_owner=False)
                await follower.begin(await follower.find_start(cluster, local), cluster)
                if self.aggregator:  # A new shard is as far behind as the parent that stands in.
                    self._caught_up_at.setdefault(len(shards), self._level_at)
                shards.append(_Shard(len(shards), follower))
            await self._follow_until_raise(found, cluster, shards)

    async def _follow_until_raise(
        self, found: FoundModel, cluster: Cluster, shards: list[_Shard]
    ) -> None:
        watching = asyncio.create_task(_watch_ends(cluster, shards))
        try:
            async with cluster.tail() as reader:
                reader.follow(dict(ChainMap(*(each.follower.offsets for each in shards))))
                while len(shards) == shards[0].aggregator.layout.count:
                    polled_at = time.monotonic()
                    wanted = [partition for each in shards for partition in each.follower.wanted]
                    for partition, records in (await reader.poll(wanted)).items():
                        shard = shards[partition.partition]
                        for event in shard.follower.events_in(partition, records):
                            await self._take(shard, event)
                            self._note_progress(found, shard)
                    for shard in shards:
                        self._note_progress(found, shard)
                    await asyncio.sleep(polled_at + _POLL_SECONDS - time.monotonic())
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def _take(self, shard: _Shard, event: Any) -> None:
        try:
            for part in _in_parts(event):
                for _ in shard.aggregator.process(part):
                    await self._share_the_loop(shard)
                await self._share_the_loop(shard)
        finally:
            self.changes[shard.number] += 1

    async def _share_the_loop(self, shard: _Shard) -> None:
        self.changes[shard.number] += 1
        if (stopped_at := time.thread_time()) >= self._turn_ends_at:
            await give_way()
            # However many requests there are, it gets a third of the CPU time.
            now = time.thread_time()
            self._turn_ends_at = now + max(_TURN_SECONDS, (now - stopped_at) / 2)

    def _note_progress(self, found: FoundModel, shard: _Shard) -> None:
        if (reached_at := shard.reached()) is None:
            return
        number, aggregator = shard.number, shard.aggregator
        self._caught_up_at[number] = reached_at
        if not (aggregator.awaits_parent or aggregator is self.aggregators.get(number)):
            self.aggregators[number] = aggregator
            self.changes[number] += 1
        first = self.aggregators.get(0)
        if first and (self.aggregator or len(self._caught_up_at) >= first.layout.count):
            self.found, self.aggregator = found, first


async def _watch_ends(cluster: Cluster, shards: list[_Shard]) -> None:
    """With a client of its own, since a request would wait behind the other's fetch."""
    inputs = [partition for each in shards for partition in each.follower.offsets]
    while True:
        with suppress(*_TROUBLE):
            async with cluster.reader() as reader:
                while True:
                    asked_at, spans = time.monotonic(), await reader.spans(inputs)
                    for shard in shards:
                        ends = (spans[each][1] for each in shard.follower.offsets)
                        shard.ends.append(_Ends(asked_at, *ends))
                    await asyncio.sleep(_LOOK_SECONDS)
        await asyncio.sleep(_RETRY_SECONDS)


def _in_parts(event: Any) -> Iterator[Any]:
    """How rows are cut into blocks changes no prediction."""
    if not isinstance(event, RowBlock):
        yield event
        return
    for start in range(0, event.rows, _ROWS_AT_ONCE):
        yield event.cut(start, start + _ROWS_AT_ONCE)
