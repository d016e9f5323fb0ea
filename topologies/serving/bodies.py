"""Reading a request's body, and no more of it than the limit."""

import asyncio
import zlib
from typing import Any

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from pydantic_core import from_json

from topologies.serving.refusals import MAX_BODY_BYTES, RequestError

_READ_SECONDS = 30
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


async def hold_back_continue(_: web.Request) -> None:
    """aiohttp would ask for the body at once, even of a request that is to be refused."""


async def body_of(request: web.Request) -> bytes:
    headers = request.headers
    encoding = headers.get("Content-Encoding", "identity").lower()
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise RequestError(415, "bad_encoding", "Content-Encoding is not gzip or deflate")
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise _too_large()
    if headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # or aiohttp takes the answer to have begun
    body = await _read(request)
    return body if encoding == "identity" else _decompressed(body, encoding)


def json_of(body: bytes) -> Any:
    """By the parser of `parse_object`, which takes no list."""
    try:
        return from_json(body)
    except ValueError as error:
        kind = "too_deep" if "recursion limit" in str(error) else "not_json"
        raise RequestError(400, kind, f"not JSON: {error}") from None


async def _read(request: web.Request) -> bytes:
    content = request.content
    try:
        body = bytearray(content.read_nowait())
        if not content.at_eof():
            async with asyncio.timeout(_READ_SECONDS):
                while len(body) <= MAX_BODY_BYTES and (piece := await content.readany()):
                    body += piece
    except TimeoutError:
        raise RequestError(408, "too_slow", f"the body took over {_READ_SECONDS} s") from None
    except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
        raise RequestError(400, "bad_encoding", "the body is cut short or malformed") from None
    if len(body) > MAX_BODY_BYTES:
        raise _too_large()
    return bytes(body)


def _decompressed(body: bytes, encoding: str) -> bytes:
    stream = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        plain = stream.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        plain = b""
    if len(plain) > MAX_BODY_BYTES:
        raise _too_large()
    if not stream.eof or stream.unused_data:
        raise RequestError(400, "bad_encoding", f"the body is not one whole {encoding} stream")
    return plain


def _too_large() -> RequestError:
    return RequestError(413, "too_large", f"the body is larger than {MAX_BODY_BYTES:,} bytes")
