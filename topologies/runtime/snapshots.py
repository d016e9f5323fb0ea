"""A processor's state in Kafka: checksummed pieces and then a manifest, in one transaction.

Its settled parts go to a topic of their own, each only once, and to a cache on the local disk.
"""

import logging
import zlib
from asyncio import to_thread
from collections.abc import AsyncIterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel, ValidationError

from streams.base.errors import RiparianError
from streams.base.state import SNAPSHOT_FORMAT, Arrays, State, unpacked
from streams.events.codec import in_pieces
from streams.records.merging import SourceRecord
from streams.store.part_cache import Key, PartCache
from streams.store.settled import Settled, is_packed
from streams.store.store import Store
from topologies.kafka.admin import TP
from topologies.kafka.fencing import Owner
from topologies.kafka.logs import LogReader, RecordsGoneError
from topologies.topics.app import Storage

MANIFEST_KEY = b"manifest"
# Kafka aborts a long transaction. Parts that are committed before their manifest do no harm.
_BYTES_PER_TRANSACTION = 64_000_000
# Reading through so many records that are not wanted is quicker than a new fetch.
_LONGEST_GAP = 16

log = logging.getLogger("riparian")


class Part(NamedTuple):
    offsets: list[int]
    crc32: int

    @property
    def key(self) -> Key:
        return Key(self.offsets[0], self.crc32)


class Local(NamedTuple):
    """Where settled parts are on this machine."""

    store: Store
    cache: PartCache | None = None


class Manifest(BaseModel):
    version: int = SNAPSHOT_FORMAT
    next_offsets: list[int]  # of the inputs
    state: Part
    index: Part  # of the settled parts, as JSON
    edition: int = 0  # These two are as its processor gave them.
    purges: float = 0


class Stored(NamedTuple):
    manifest: Manifest
    settled: dict[str, Part]


class Start(NamedTuple):
    """Where a processor goes on from. With no snapshot, that is the start of its inputs."""

    next_offsets: dict[TP, int]
    state: State | None = None
    stored: Stored | None = None


class _DamagedError(Exception):
    pass


async def write_snapshot(
    owner: Owner,
    storage: Storage,
    next_offsets: list[int],
    state: memoryview,
    settled: Mapping[str, Part | Settled],
    cache: PartCache | None,
    edition: int = 0,
    purges: float = 0,
) -> Stored:
    """Of the settled parts, those that are already stored are given by their place."""
    await owner.begin()
    index, uncommitted_bytes = {}, 0
    for name, part in settled.items():
        assert storage.settled
        if isinstance(part, Part):
            index[name] = part
            continue
        if uncommitted_bytes >= _BYTES_PER_TRANSACTION:
            await owner.commit()
            await owner.begin()
            uncommitted_bytes = 0
        index[name] = await _write_part(owner, storage.settled, part.content.data)
        uncommitted_bytes += len(part.content)
        if cache:
            cache.add(index[name].key, part, len(settled))
    listing = memoryview(orjson.dumps({name: tuple(part) for name, part in index.items()}))
    manifest = Manifest(
        next_offsets=next_offsets,
        state=await _write_part(owner, storage.snapshots, state),
        index=await _write_part(owner, storage.snapshots, listing),
        edition=edition,
        purges=purges,
    )
    await owner.append(storage.snapshots, manifest.model_dump_json().encode(), MANIFEST_KEY)
    await owner.commit()
    return Stored(manifest, index)


async def _write_part(owner: Owner, place: TP, content: memoryview) -> Part:
    offsets, crc32 = [], 0
    for piece in map(bytes, in_pieces(content)):
        offsets.append(await owner.append(place, piece))
        crc32 = zlib.crc32(piece, crc32)  # All at once, it would hold up the agents.
    return Part(offsets, crc32)


async def find_start(
    reader: LogReader, storage: Storage, inputs: list[TP], local: Local | None = None
) -> Start:
    """The newest snapshot that is whole. The inputs must still have all that came after it."""
    start = await _newest_whole(reader, storage, inputs, local or Local(Store()))
    start = start or Start(dict.fromkeys(inputs, 0))
    for partition, offset in start.next_offsets.items():
        first, end = await reader.span(partition)
        if not first <= offset <= end:
            if start.state is None:
                log.warning("%s, partition %d, has no snapshot to start from.", *storage.snapshots)
            raise RecordsGoneError(partition, min(offset, end))
    return start


async def _newest_whole(
    reader: LogReader, storage: Storage, inputs: list[TP], local: Local
) -> Start | None:
    records = [
        each async for each in reader.read(storage.snapshots, *await reader.span(storage.snapshots))
    ]
    pieces = {record.offset: record.value or b"" for record in records}
    for record in reversed([each for each in records if each.key == MANIFEST_KEY]):
        try:
            if not (stored := stored_at(record, storage.snapshots.topic, pieces)):
                raise _DamagedError
            manifest, index = stored
            settled = await _read_settled(reader, storage, index, local)
            content = content_of(manifest.state, pieces)
        except (_DamagedError, RecordsGoneError):
            log.warning(
                "The snapshot in %s, partition %d, at offset %d is damaged, and is passed over.",
                *storage.snapshots,
                record.offset,
            )
            continue
        state = await to_thread(State.unpacked, content, settled)
        offsets = dict(zip(inputs, manifest.next_offsets, strict=True))
        return Start(offsets, state, stored)
    return None


def stored_at(record: SourceRecord, topic: str, pieces: dict[int, bytes]) -> Stored | None:
    """By a manifest and the records before it. None if it is damaged."""
    try:
        manifest = read_manifest(record.value or b"", topic)
        listing = orjson.loads(content_of(manifest.index, pieces))
    except _DamagedError:
        return None
    return Stored(manifest, {name: Part(*part) for name, part in listing.items()})


def read_manifest(content: bytes, topic: str) -> Manifest:
    try:
        version = orjson.loads(content)["version"]
        if version > SNAPSHOT_FORMAT:
            raise RiparianError(
                f"{topic} has snapshot format {version}, and this Riparian reads formats up to "
                f"{SNAPSHOT_FORMAT}. Upgrade Riparian."
            )
        return Manifest.model_validate_json(content)
    except (ValidationError, ValueError, TypeError, KeyError):
        raise _DamagedError from None


def content_of(part: Part, pieces: dict[int, bytes]) -> bytes:
    content = b"".join(pieces.pop(offset, b"") for offset in part.offsets)
    if zlib.crc32(content) != part.crc32:
        raise _DamagedError
    return content


async def _read_settled(
    reader: LogReader, storage: Storage, index: dict[str, Part], local: Local
) -> dict[str, Arrays]:
    """Those that are not cached go to the store one by one, so they are never all in memory."""
    if not (index and storage.settled):
        return {}
    first, end = await reader.span(storage.settled)
    # The next snapshot will count on Kafka's copies, whatever the cache has.
    if any(part.offsets[0] < first or part.offsets[-1] >= end for part in index.values()):
        raise _DamagedError
    keys = {part.key for part in index.values()}
    found = await to_thread(local.cache.find, keys) if local.cache else {}
    if missing := [part for part in index.values() if part.key not in found]:
        log.info("Fetching %d of %d parts from %s.", len(missing), len(keys), storage.settled.topic)
    async for part, content in _fetched(reader, storage.settled, missing):
        if is_packed(content):
            found[part.key] = local.store.settled_from([np.frombuffer(content, np.uint8)])
            if local.cache:
                local.cache.add(part.key, found[part.key], len(index))
        else:
            found[part.key] = local.store.settled(unpacked(content))
    if len(found) < len(keys):
        raise _DamagedError
    return {name: found[part.key] for name, part in index.items()}


async def _fetched(
    reader: LogReader, place: TP, parts: list[Part]
) -> AsyncIterator[tuple[Part, bytes]]:
    ending_at = {part.offsets[-1]: part for part in parts}
    wanted = {offset for part in parts for offset in part.offsets}
    offsets, pieces = sorted(wanted), {}
    gaps = [each for each in pairwise(offsets) if each[1] - each[0] > _LONGEST_GAP]
    bounds = [*offsets[:1], *(offset for gap in gaps for offset in gap), *offsets[-1:]]
    for first, last in zip(bounds[::2], bounds[1::2], strict=True):
        async for record in reader.read(place, first, last + 1):
            if record.offset in wanted:
                pieces[record.offset] = record.value or b""
            if part := ending_at.get(record.offset):
                yield part, content_of(part, pieces)
