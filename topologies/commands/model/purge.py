"""Seeing that the workers have removed all from before a purge from the internal topics."""

import asyncio
import time

from streams.base.errors import RiparianError
from streams.events.codec import decode
from topologies.boosted_vht.stored_settings import FoundModel
from topologies.commands.terminal import ProgressBar
from topologies.kafka.admin import TP, TopicSpec, look_up
from topologies.kafka.logs import LogReader, log_reader
from topologies.runtime.snapshots import MANIFEST_KEY, Manifest

_LOOK_SECONDS = 0.2

_Spans = dict[TP, tuple[int, int]]


async def wait_for_purge(
    found: FoundModel, purges: dict[int, int], patience_seconds: float
) -> None:
    """`purges` has each shard's number for it."""
    topics = found.topics
    slices = (await look_up(found.connection, TopicSpec(topics.slices)))[topics.slices].partitions
    # Each processor's snapshots, and its inputs.
    left: dict[TP, list[TP]] = {}
    number_of: dict[TP, int] = {}
    for shard, number in purges.items():
        own = {
            topics.aggregator_storage(shard): [
                TP(topics.sequenced, shard),
                TP(topics.results, shard),
            ]
        }
        for at in [shard] if found.layout.count > 1 else range(slices):
            own[topics.partition_storage(at)] = [TP(name, at) for name in topics.partitioned]
        left |= {storage.snapshots: inputs for storage, inputs in own.items()}
        number_of |= {storage.snapshots: number for storage in own}
    last: object = None
    with ProgressBar("Waiting for the workers to purge the internal topics"):
        async with log_reader(found.connection) as reader:
            while left:
                spans = await reader.spans(
                    [*left, *(each for own in left.values() for each in own)]
                )
                # A large state takes long to write anew, but shows that it is under way.
                waiting = await reader.spans([TP(topics.waiting, shard) for shard in purges])
                starts = [start for start, _ in spans.values()]
                if (starts, waiting) != last:
                    last, deadline = (starts, waiting), time.monotonic() + patience_seconds
                    left = {
                        snapshots: inputs
                        for snapshots, inputs in left.items()
                        if not await _is_purged(
                            reader, snapshots, inputs, spans, number_of[snapshots]
                        )
                    }
                elif time.monotonic() > deadline:
                    raise RiparianError(
                        f"The model no longer has it, but {next(iter(left.values()))[0].topic} "
                        "still does. The purge ends by itself once every role has a worker, and "
                        "the workers have the right Delete on the internal topics."
                    )
                await asyncio.sleep(_LOOK_SECONDS)


async def _is_purged(
    reader: LogReader, snapshots: TP, inputs: list[TP], spans: _Spans, purges: int
) -> bool:
    """Its oldest snapshot is from after the purge, and its inputs begin no earlier."""
    if not any(spans[each][1] for each in inputs):  # It has never had anything.
        return True
    manifests = (
        each async for each in reader.read_what_is_there(snapshots) if each.key == MANIFEST_KEY
    )
    if not (record := await anext(manifests, None)):
        return False
    oldest = Manifest.model_validate_json(record.value)
    offsets = zip(inputs, oldest.next_offsets, strict=True)
    if oldest.purges < purges or any(spans[each][0] < at for each, at in offsets):
        return False
    # A replay may have sent a slice its old rows again.
    async for record in reader.read_what_is_there(inputs[0]):
        if getattr(decode(record.value), "epoch", purges) < purges:
            return False
    return True
