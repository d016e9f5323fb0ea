"""Sharing an event loop between long work and requests that must not wait."""

import asyncio

# aiohttp takes so many passes of the loop from a request's first byte to its handler, and aiokafka
# from a queued record to its socket. After only one, they would wait for that many turns.
_PASSES = 4


async def give_way() -> None:
    for _ in range(_PASSES):
        await asyncio.sleep(0)
