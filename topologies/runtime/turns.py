"""Sharing an event loop between long work and requests that must not wait."""

import asyncio

# aiohttp takes so many passes of the loop from a request's first byte to its handler. After only
# one, a request would wait for that many turns of the long work.
_PASSES = 4


async def give_way() -> None:
    for _ in range(_PASSES):
        await asyncio.sleep(0)
