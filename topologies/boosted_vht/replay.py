"""A model's present state, from its topics alone. Its workers need not be running.

Unlike a follower, it runs the statistics too, and so needs no answer that has yet to be written.
"""

from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from streams.events.rows import Tick
from streams.model.aggregator import Input
from streams.model.embedded import EmbeddedModel
from streams.trees.learner import Answers, ForEverySlice, ForOneSlice
from topologies.boosted_vht.stored_settings import FoundModel, download, find_model
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.logs import LogReader, RecordsGoneError
from topologies.runtime.snapshots import Local, find_start
from topologies.runtime.state_dir import local_parts
from topologies.runtime.task import decoded
from topologies.runtime.topology import Topic
from topologies.settings.environment import Settings

_TRIES = 3


async def current_model(settings: Settings) -> EmbeddedModel:
    found = await find_model(settings)
    # The cache may be a running worker's, so nothing is added to it.
    local = local_parts(settings, found.topics.aggregator_storage(), is_owner=False)
    cluster, tries_left = Cluster(found.connection), _TRIES
    while True:
        try:
            async with cluster.reader() as reader:
                return await _replay(cluster, reader, found, local)
        except RecordsGoneError:  # A worker may have trimmed them, after a newer snapshot.
            if not (tries_left := tries_left - 1):
                raise


async def _replay(
    cluster: Cluster, reader: LogReader, found: FoundModel, local: Local
) -> EmbeddedModel:
    topics, stored = found.topics, found.stored
    model = EmbeddedModel(
        stored.learner, found.first_slices, threads=False, join=stored.join, store=local.store
    )
    model.add_slices(found.partitions)
    sequenced, results = TP(topics.sequenced, 0), TP(topics.results, 0)
    first = await find_start(reader, topics.aggregator_storage(), [sequenced, results], local)
    slice_starts = [
        await find_start(
            reader, topics.partition_storage(at), [TP(name, at) for name in topics.partitioned]
        )
        for at in range(found.partitions)
    ]
    # All that the other topics hold comes from `.sequenced`, so its end is taken last.
    offsets = {
        each: at for start in (first, *slice_starts) for each, at in start.next_offsets.items()
    }
    ends = {each: (await reader.span(each))[1] for each in sorted(offsets, key=sequenced.__eq__)}

    async def events(partition: TP) -> AsyncIterator[Any]:
        topic = Topic(partition.topic, Input | Answers | ForOneSlice | ForEverySlice)
        async for record in reader.read(partition, offsets[partition], ends[partition]):
            for event in decoded(topic, partition.partition, [record], offsets[partition]):
                yield event
            offsets[partition] += 1

    if first.state:
        model.send(model.aggregator.restore(first.state))
    elif stored.start:
        model.send(model.aggregator.load(await download(cluster, topics.start, stored.start)))
    # After an upgrade, the aggregator sends the statistics all that they need.
    if first.state and not first.state.versions.is_of_earlier_epoch:
        model.send([answers async for answers in events(results)])
        for statistics, start in zip(model.statistics, slice_starts, strict=True):
            if start.state:
                statistics.restore(start.state)
            # Control first, so that slices do not pile up.
            for partition in sorted(start.next_offsets):
                async for event in events(partition):
                    model.send(statistics.process(event))
    async for event in events(sequenced):
        deque(model.run([event]), maxlen=0)
    while model.aggregator.join.queued:
        deque(model.run([Tick(learn=True)]), maxlen=0)
    return model
