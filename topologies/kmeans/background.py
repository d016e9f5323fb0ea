"""Runs a processor's background work on a thread, and sends what comes of it a little at a time."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from streams.base.host import content_of
from streams.kernels.second_thread import usable_cores
from streams.kmeans.background import Background
from topologies.runtime.topology import Supervised, Supervisor

# With a turn every 50 ms, this is well below what a worker can fetch. Faster pieces would pile up
# in the controller's log, and new points would wait behind them.
_BYTES_PER_TURN = 2_000_000
# The event loop has at most 32 threads, and needs some for shorter work.
_MOST_THREADS = 24


def threads_of_a_worker() -> asyncio.Semaphore:
    """They leave a core to the agents."""
    return asyncio.Semaphore(min(max(1, usable_cores() - 1), _MOST_THREADS))


class BackgroundSupervisor(Supervisor[Supervised]):
    def __init__(
        self,
        processor: Supervised,
        wanted: Callable[[], Background | None],
        threads: asyncio.Semaphore,
        senders: int = 1,
    ) -> None:
        """So many `senders` share the rate."""
        super().__init__(processor)
        self._wanted, self._threads, self._share = wanted, threads, _BYTES_PER_TURN // senders
        self._started: tuple[Background, asyncio.Task[None]] | None = None
        self._allowed_bytes = 0

    def on_time(self, now: float) -> Iterable[Any]:
        self._allowed_bytes = min(self._allowed_bytes + self._share, self._share)
        if not (work := self._wanted()):
            self._started = None
            return ()
        if not self._started or self._started[0] is not work:
            self._started = work, asyncio.create_task(self._run(work))
        if self._started[1].done():
            self._started[1].result()
        pieces = []
        while work.unsent and self._allowed_bytes > 0:
            pieces.append(work.unsent.popleft())
            self._allowed_bytes -= len(content_of(pieces[-1]).content)
        return pieces

    async def _run(self, work: Background) -> None:
        async with self._threads:
            await asyncio.to_thread(work.run)
