"""Reading records whose header names are not UTF-8, which brokers store and aiokafka cannot parse.

Each bad byte of a name becomes "?". Nothing is looked at until aiokafka's parser has failed.
"""

import struct
import weakref
from collections.abc import Iterator
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBase, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c, decode_varint

_LAYOUT = DefaultRecordBase
_unpack = fetcher.PartitionRecords._unpack_records
PARSE_ERRORS = (UnicodeDecodeError, CorruptRecordException)  # compiled, and in Python


def tolerate_bad_header_names() -> None:
    """In every consumer of this process."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = _Fetched, _PartitionRecords


class _Fetched:
    """aiokafka's batches, and the bytes that it does not give back."""

    def __init__(self, content: bytes) -> None:
        self.content, batches = content, MemoryRecords(content)
        self.has_next, self.next_batch = batches.has_next, batches.next_batch
        self.size_in_bytes = batches.size_in_bytes


class _PartitionRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    _records: _Fetched

    def __iter__(self) -> Any:
        return self._records_iterator  # Saves a call of `__next__` for each record.

    def _unpack_records(self) -> Iterator[Any]:
        # A generator and its owner that held each other would keep the fetched bytes until a
        # collection, and a worker's are hundreds of fetches apart.
        return _records_of(weakref.proxy(self))

    def mend_the_rest(self) -> None:
        rest = _batches_from(self._records.content, self.next_fetch_offset)
        self._records = _Fetched(b"".join(map(_readable, rest)))


def _records_of(fetched: Any) -> Iterator[Any]:
    try:
        yield from _unpack(fetched)
    except PARSE_ERRORS:
        fetched.mend_the_rest()
        yield from _unpack(fetched)


def _batches_from(content: bytes, offset: int) -> Iterator[bytes]:
    """A fetch may end in part of a batch."""
    start = 0
    while start + _LAYOUT.HEADER_STRUCT.size <= len(content):
        first, length, _, _, _, _, last_delta, *_ = _LAYOUT.HEADER_STRUCT.unpack_from(
            content, start
        )
        end = start + _LAYOUT.AFTER_LEN_OFFSET + max(0, length)
        if end <= len(content) and first + last_delta >= offset:
            yield content[start:end]
        start = end


def _readable(batch: bytes) -> bytes:
    parsed = MemoryRecords(batch).next_batch()
    if parsed.validate_crc():  # Real damage must not get a new checksum.
        try:
            list(parsed)
        except PARSE_ERRORS:
            return _mended(batch)
    return batch


def _mended(batch: bytes) -> bytes:
    """The same batch, uncompressed."""
    parsed = _DefaultRecordBatchPy(batch)
    parsed._maybe_uncompress()
    records = parsed._buffer[parsed._pos :]
    for name in _header_names(records):
        records[name] = records[name].decode(errors="surrogateescape").encode(errors="replace")
    mended = bytearray(batch[: _LAYOUT.HEADER_STRUCT.size]) + records
    struct.pack_into(">i", mended, 8, len(mended) - _LAYOUT.AFTER_LEN_OFFSET)
    attributes = parsed.attributes & ~_LAYOUT.CODEC_MASK
    struct.pack_into(">h", mended, _LAYOUT.ATTRIBUTES_OFFSET, attributes)
    checksum = calc_crc32c(bytes(mended[_LAYOUT.ATTRIBUTES_OFFSET :]))
    struct.pack_into(">I", mended, _LAYOUT.CRC_OFFSET, checksum)
    return bytes(mended)


def _header_names(records: bytearray) -> Iterator[slice]:
    at = 0

    def number() -> int:
        nonlocal at
        value, at = decode_varint(records, at)
        return int(value)

    def field() -> slice:
        nonlocal at
        length = max(0, number())  # A null has -1.
        at += length
        return slice(at - length, at)

    while at < len(records):
        number()  # the record's length
        at += 1  # its attributes
        number(), number()  # its timestamp and offset
        field(), field()  # its key and value
        for _ in range(number()):
            yield field()
            field()
