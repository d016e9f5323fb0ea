"""A server's life: it listens, answers until it is told to stop, and finishes what it has begun."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http import HttpProcessingError

from streams.base.errors import RiparianError
from streams.values.packing import pack_rows
from topologies.serving.access import Access
from topologies.serving.recorder import Recorder
from topologies.serving.routes import Routes
from topologies.serving.sources import Source

_SHUTDOWN_SECONDS = 10
_CHECK_SECONDS = 0.05
_BEHIND_SECONDS_WORTH_A_LINE = 5

log = logging.getLogger("riparian")
_http_log = logging.getLogger("riparian.http")
# aiohttp quotes the line of a request that it cannot parse, and that may be the token's.
_http_log.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


async def serve(source: Source, recorder: Recorder | None, access: Access, port: int) -> None:
    """Until SIGTERM or SIGINT."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    for each in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(each, stop.set)
    tasks: list[asyncio.Task[object]] = []
    try:
        if recorder:
            await recorder.start()
        async with listening(
            Routes(source, recorder, access).application(), access.bind, port
        ) as url:
            tasks += map(asyncio.create_task, (source.run(), _report(source, url), stop.wait()))
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if recorder:
            await recorder.stop()


@asynccontextmanager
async def listening(app: web.Application, bind: str, port: int) -> AsyncIterator[str]:
    """Gives its URL."""
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_http_log,
        shutdown_timeout=_SHUTDOWN_SECONDS,
        auto_decompress=False,  # `body_of` does that, within its limit.
    )
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, bind, port).start()
        except OSError as error:
            is_plain = error.errno and not isinstance(error, socket.gaierror)
            reason = os.strerror(error.errno or 0) if is_plain else error.strerror or error
            raise RiparianError(
                f"The server cannot listen on {bind}, port {port}: {reason}. "
                "Give another --port or --host."
            ) from None
        host, bound = runner.addresses[0][:2]
        yield f"http://[{host}]:{bound}" if ":" in host else f"http://{host}:{bound}"
    finally:
        await runner.cleanup()


async def _report(source: Source, url: str) -> None:
    while source.problem:
        await asyncio.sleep(_CHECK_SECONDS)
    _warm_up(source)
    log.info('Serving "%s" at %s', source.name, url)
    was_behind = False
    while True:
        await asyncio.sleep(1)
        is_behind = (source.seconds_behind or 0) > _BEHIND_SECONDS_WORTH_A_LINE
        if is_behind and not was_behind:
            log.warning("Answers come from an earlier state: %s.", source.problem)
        elif was_behind and not is_behind:
            log.info("Level with the model again.")
        was_behind = is_behind


def _warm_up(source: Source) -> None:
    """The first row of each kind loads kernels and compiles patterns."""
    row = {"number": 0.0, "text": "a", "time": "2026-01-01T00:00:00Z"}
    for rows in (1, 100):
        block = pack_rows(range(rows), [0] * rows, [row] * rows, [None] * rows)
        source.predict(block, 0, 0)
