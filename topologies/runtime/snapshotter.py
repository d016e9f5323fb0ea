"""One worker's time as the owner of a processor: where it starts, its snapshots, and trimming."""

import asyncio
import logging
import time
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

import orjson

from streams.base.arrays import as_opaque
from streams.base.errors import RiparianError
from streams.base.state import State, Versions
from streams.store.settled import Settled
from streams.store.store import Store
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.errors import StaleError, raise_if_denied
from topologies.runtime.snapshots import Local, Part, Start, Stored, find_start, write_snapshot
from topologies.topics.app import Storage

# A snapshot is due after so much work, which is about what a restart has to do again.
_WORK_SECONDS, _WORK_PER_SECOND_OF_PACKING = 2.0, 40
# Or so many times as long after any work, so that a trickle of input is trimmed too.
_WAIT_PER_SECOND_OF_WORK = 30
# While one is being written, work goes on for so long. Then the input waits for it.
_LONGEST_LEAD_SECONDS = 3
# Kafka forgets a transactional id after a week without transactions.
_IDLE_SECONDS = 24 * 3_600
# Gives a follower time to load the snapshot that it found, and longer for a large one.
_TRIM_DELAY_SECONDS, _PIECES_PER_DELAY = 30, 200
# A settled part is written anew once it keeps so many dead pieces from being trimmed.
_SPARE_PIECES, _PIECES_PER_LIVE_PIECE = 256, 3
# Copying holds up the processor less than packing does, but takes memory.
_MOST_BYTES_COPIED = 64_000_000

Flush = Callable[[], Awaitable[None]]  # It waits until the broker has all outputs so far.

log = logging.getLogger("riparian")


class Snapshotter:
    def __init__(
        self,
        cluster: Cluster,
        storage: Storage,
        inputs: list[TP],
        work_seconds: float | None,
        local: Local | None = None,
    ) -> None:
        self._local = local or Local(Store())
        self.owner = cluster.owner(storage.name)
        self._cluster, self._storage, self._inputs = cluster, storage, inputs
        self._chosen_seconds = work_seconds
        self._worked_seconds = self._packing_seconds = 0.0
        self._saved_at = time.monotonic()
        self._newest: Stored | None = None
        self._versions: Versions | None = None  # of the newest
        self._edition: int | None = None  # of the names that its settled parts have there
        self._purged = 0.0  # Of such a purge and earlier ones, nothing is left.
        self._settled_end = 0
        self._trims: deque[tuple[float, dict[TP, int]]] = deque()
        self._task: asyncio.Task[None] | None = None

    async def begin(self) -> Start:
        """After `owner.claim`."""
        async with self._cluster.reader() as reader:
            start = await find_start(reader, self._storage, self._inputs, self._local)
            if self._storage.settled:
                _, self._settled_end = await reader.span(self._storage.settled)
        self._edition = start.stored.manifest.edition if start.stored else None
        self._newest, self._versions = start.stored, start.state.versions if start.state else None
        where = ", ".join(f"{each.topic} at {at}" for each, at in start.next_offsets.items())
        log.info(
            "%s starts from %s: %s",
            self._storage.name,
            "a snapshot" if start.state else "nothing",
            where,
        )
        return start

    def begin_after(self, stored: Stored) -> None:
        """With a standby's state, whose settled parts are cut in its own way."""
        self._newest, self._versions = stored, Versions()
        self._settled_end = max((at + 1 for at in _settled_offsets(stored)), default=0)
        log.info("%s goes on from its standby.", self._storage.name)

    @contextmanager
    def working(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._worked_seconds += time.perf_counter() - started

    @property
    def has_news(self) -> bool:
        return self._worked_seconds > 0

    @property
    def is_writing(self) -> bool:
        return self._task is not None and not self._task.done()

    @property
    def is_behind(self) -> bool:
        """A backlog leaves the writer few turns, so each snapshot would be larger than the last."""
        lead_seconds = max(_LONGEST_LEAD_SECONDS, self._chosen_seconds or 0)
        return self.is_writing and self._worked_seconds > lead_seconds

    def is_due(self, purges: float = 0) -> bool:
        """Call it often. It also raises what a snapshot has failed with, and starts trims."""
        if self.is_writing:
            return False
        if task := self._task:
            self._task = None
            task.result()
        now, needed = time.monotonic(), self._chosen_seconds
        needed = needed or max(_WORK_SECONDS, _WORK_PER_SECOND_OF_PACKING * self._packing_seconds)
        longest_wait = _WAIT_PER_SECOND_OF_WORK * needed if self.has_news else _IDLE_SECONDS
        is_late = now >= self._saved_at + longest_wait
        if self._worked_seconds >= needed or is_late or purges > self._purged:
            return True
        if self._trims and self._trims[0][0] <= now:
            self._task = asyncio.create_task(self._trim(now, {}))
        return False

    def save(
        self,
        state: State,
        next_offsets: list[int],
        flush: Flush,
        edition: int = 0,
        purges: float = 0,
    ) -> None:
        """Copies or packs the state now, and stores it in the background."""
        newest = self._newest and self._newest.manifest
        if newest and any(map(int.__lt__, next_offsets, newest.next_offsets)):
            return  # A standby has yet to catch up, and what lies between may be trimmed.
        # A migration may have changed any settled part, and a purge must leave no old one.
        is_purge = newest is not None and purges != newest.purges
        earlier = self._still_stored() if state.versions == self._versions and not is_purge else {}
        stored, doubtful = (earlier, {}) if edition == self._edition else ({}, earlier)
        if is_purge and self._local.cache:
            self._local.cache.start_a_file()
        self._versions, self._edition = state.versions, edition
        is_small = sum(each.nbytes for each in state.arrays.values()) <= _MOST_BYTES_COPIED
        content = _copy_of(state) if is_small else self._packed(state)
        # A part that is not in a store yet may be a view of an array that goes on changing.
        settle = self._local.store.settled
        settled = {name: stored.get(name) or settle(part) for name, part in state.settled.items()}
        self._worked_seconds, self._saved_at = 0.0, time.monotonic()
        write = partial(
            write_snapshot, self.owner, self._storage, next_offsets, edition=edition, purges=purges
        )
        self._task = asyncio.create_task(self._commit(write, content, settled, doubtful, flush))

    async def wait(self) -> None:
        if self._task:
            await self._task

    async def finish(self) -> None:
        """After the last snapshot."""
        await self.wait()
        await self._trim(float("inf"), {})

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)
        await self.owner.close()

    def _packed(self, state: State) -> memoryview:
        started = time.thread_time()
        content = state.packed()
        self._packing_seconds = time.thread_time() - started
        return content

    async def _commit(
        self,
        write: Callable[..., Awaitable[Stored]],
        content: State | memoryview,
        settled: dict[str, Part | Settled],
        doubtful: dict[str, Part],
        flush: Flush,
    ) -> None:
        # 1. Wait until the broker has every output that a replay from here would not make again.
        await flush()
        if isinstance(content, State):
            content = await asyncio.to_thread(self._packed, content)
        if doubtful:
            settled |= await asyncio.to_thread(_unchanged, doubtful, settled)
        # 2. Store the state with the offsets of its inputs, whole or not at all.
        try:
            stored = await write(content, settled, self._local.cache)
        except TimeoutError:
            raise RiparianError(
                f"Kafka does not accept a snapshot of {self._storage.name}."
            ) from None
        except Exception as error:
            raise_if_denied(error, "Write")
            # A producer that has been fenced raises errors of many kinds, assertions among them.
            raise StaleError(
                f"{self._storage.name} could not store a snapshot: {error!r}"
            ) from None
        older, self._newest = self._newest, stored
        self._settled_end = max([self._settled_end, *(at + 1 for at in _settled_offsets(stored))])
        # 3. Only then let go of what came before the older snapshot, which stays as a spare.
        if cache := self._local.cache:
            cache.keep_only({part.key for part in stored.settled.values()})
        if older:
            cuts = dict(zip(self._inputs, older.manifest.next_offsets, strict=True))
            if self._storage.settled:
                kept = [self._settled_end, *_settled_offsets(older), *_settled_offsets(stored)]
                cuts[self._storage.settled] = min(kept)
            delay = _TRIM_DELAY_SECONDS * (1 + len(_settled_offsets(stored)) / _PIECES_PER_DELAY)
            self._trims.append((time.monotonic() + delay, cuts))
            ends_purge = older.manifest.purges > self._purged
            if ends_purge and (start := self._storage.start):
                async with self._cluster.reader() as reader:
                    first, end = await reader.span(start)
                await self._trim(0, {start: end} if first < end else {})
            now = float("inf") if ends_purge else time.monotonic()
            await self._trim(now, {self._storage.snapshots: older.manifest.state.offsets[0]})
            self._purged = older.manifest.purges

    async def _trim(self, now: float, cuts: dict[TP, int]) -> None:
        while self._trims and self._trims[0][0] <= now:
            cuts |= self._trims.popleft()[1]
        if cuts:
            await self._cluster.trim(cuts)

    def _still_stored(self) -> dict[str, Part]:
        if self._newest is None:
            return {}
        reach = _SPARE_PIECES + _PIECES_PER_LIVE_PIECE * len(_settled_offsets(self._newest))
        parts = self._newest.settled.items()
        return {name: part for name, part in parts if part.offsets[0] >= self._settled_end - reach}


def _copy_of(state: State) -> State:
    """Of all that is packed."""
    facts = {name: orjson.Fragment(orjson.dumps(each)) for name, each in state.facts.items()}
    arrays = {
        name: as_opaque(each).copy("A").view(each.dtype) for name, each in state.arrays.items()
    }
    return State(facts, arrays, {}, state.versions)


def _unchanged(stored: dict[str, Part], settled: dict[str, Part | Settled]) -> dict[str, Part]:
    return {
        name: stored[name]
        for name, part in settled.items()
        if name in stored
        and isinstance(part, Settled)
        and zlib.crc32(part.content.data) == stored[name].crc32
    }


def _settled_offsets(stored: Stored) -> list[int]:
    return [offset for part in stored.settled.values() for offset in part.offsets]
