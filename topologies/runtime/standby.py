"""A follower in a worker that does not own the processor, so that it can take over at once.

It may be ahead of what the owner has written. So it keeps its outputs since the owner's newest
snapshot, and taking over is a replay from that snapshot whose work is already done.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Any

from aiokafka.errors import KafkaError

from streams.base.errors import RiparianError
from streams.base.processor import LongWork, Snapshot
from streams.base.state import Versions
from streams.records.merging import SourceRecord
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.logs import LogReader, RecordsGoneError
from topologies.runtime.follower import Follower
from topologies.runtime.snapshots import MANIFEST_KEY, Local, Stored, stored_at
from topologies.runtime.topology import Agent
from topologies.topics.ledger import Entry, with_record

_RETRY_SECONDS, _CATCH_UP_SECONDS = 2, 10
_PIECES_OF_AN_INDEX = 32  # at most. They come just before their manifest.
_TROUBLE = (RiparianError, KafkaError, TimeoutError)

log = logging.getLogger("riparian")


class Standby:
    follower: Follower
    stored: Stored  # the owner's newest snapshot
    ledger: Entry | None

    def __init__(self, agent: Agent, cluster: Cluster, local: Local) -> None:
        self._agent, self._cluster, self._local = agent, cluster, local
        self._turn, self._resources = asyncio.Lock(), AsyncExitStack()
        self._reader: LogReader | None = None  # while it follows
        self._outputs: deque[tuple[int, Any]] = deque()  # each after so much of the first input
        self._retry_at, self._is_closed = 0.0, False

    @property
    def outputs(self) -> list[Any]:
        return [output for _, output in self._outputs]

    async def step(self) -> bool:
        """Call it again and again. False says that it has nothing to wait for just now."""
        async with self._turn:
            if self._is_closed or time.monotonic() < self._retry_at:
                return False
            is_whole = False
            try:
                await (self._take_what_has_come() if self._reader else self._begin())
                is_whole = self._reader is not None
            except RecordsGoneError:
                log.warning("The standby has fallen behind, and starts again from a snapshot.")
            except _TROUBLE as error:
                log.info("The standby starts again from a snapshot: %s", error)
            finally:
                if not is_whole:
                    self._retry_at = time.monotonic() + _RETRY_SECONDS
                    await self._let_go()
            return is_whole

    async def hand_over(self) -> bool:
        """Once the former owner is shut out. False if a start from the snapshot must do instead."""
        async with self._turn:
            self._is_closed = True
            try:
                return self._reader is not None and await self._catch_up()
            except _TROUBLE as error:
                log.info("The standby cannot take over: %r", error)
                return False

    async def close(self) -> None:
        self._is_closed = True
        async with self._turn:
            await self._let_go()

    async def _begin(self) -> None:
        """With no snapshot, a start takes no time. An earlier release's takes special care."""
        self.follower = follower = Follower(self._agent)
        start = await follower.find_start(self._cluster, self._local)
        if not (start.state and start.stored and start.state.versions == Versions()):
            return
        await follower.begin(start, self._cluster)
        self.stored, self.ledger, self._pieces = start.stored, None, dict[int, bytes]()
        self._reader = reader = await self._resources.enter_async_context(self._cluster.tail())
        self._snapshots_at, _ = await reader.span(follower.storage.snapshots)
        reader.follow(follower.offsets | {follower.storage.snapshots: self._snapshots_at})
        log.info("Standing by for %s.", follower.storage.name)

    async def _catch_up(self) -> bool:
        """With every snapshot and ledger entry, and with all input up to the newest snapshot."""
        assert self._reader
        follower, reader = self.follower, self._reader
        snapshots = follower.storage.snapshots
        end = (await reader.spans([snapshots]))[snapshots][1]
        async with asyncio.timeout(_CATCH_UP_SECONDS):
            while await reader.position(snapshots) < end or any(
                at < needed
                for at, needed in zip(
                    follower.offsets.values(), self.stored.manifest.next_offsets, strict=True
                )
            ):
                await self._take_what_has_come()
        return True

    async def _take_what_has_come(self) -> None:
        assert self._reader
        follower, snapshots = self.follower, self.follower.storage.snapshots
        for partition, records in (await self._reader.poll([*follower.wanted, snapshots])).items():
            if partition == snapshots:
                await self._note_snapshots(snapshots, records)
                continue
            events = follower.events_in(partition, records)
            for outputs in [follower.processor.process(event) for event in events]:
                await self._keep(outputs)

    async def _note_snapshots(self, partition: TP, records: list[SourceRecord]) -> None:
        for record in records:
            self.ledger = with_record(self.ledger, record)
            if record.key is None:
                self._pieces[record.offset] = record.value or b""
                self._pieces.pop(record.offset - _PIECES_OF_AN_INDEX, None)
            elif record.key == MANIFEST_KEY:
                stored, self._pieces = stored_at(record, partition.topic, self._pieces), {}
                newest = self.stored.manifest.state.offsets
                if stored and stored.manifest.state.offsets > newest:
                    await self._on_snapshot(stored)

    async def _on_snapshot(self, stored: Stored) -> None:
        self.stored = stored
        while self._outputs and self._outputs[0][0] <= stored.manifest.next_offsets[0]:
            self._outputs.popleft()
        # Changes settle as they do in the owner, or its own first snapshot would be a long pause.
        if not self._is_closed:
            await self._keep(self.follower.processor.snapshot())

    async def _keep(self, outputs: Iterable[Any]) -> None:
        taken = next(iter(self.follower.offsets.values()))
        for output in outputs:
            if isinstance(output, LongWork):
                await asyncio.to_thread(output.run)
            elif not isinstance(output, Snapshot):
                self._outputs.append((taken, output))

    async def _let_go(self) -> None:
        self._reader = None
        self._outputs.clear()
        vars(self).pop("follower", None)
        await self._resources.aclose()
