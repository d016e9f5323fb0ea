"""A model's present state, from its topics alone. Its workers need not be running.

Unlike a follower, it runs the statistics too, and so needs no answer that has yet to be written.
"""

from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from streams.base.errors import RiparianError
from streams.events.rows import Tick
from streams.events.shards import Inheritance
from streams.model.aggregator import Input
from streams.model.embedded import EmbeddedModel
from streams.model.saved_model import SavedShards
from streams.model.shards.place import Place
from streams.trees.learner import Answers, ForEverySlice, ForOneSlice
from topologies.boosted_vht.stored_settings import FoundModel, download, find_model
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.logs import LogReader, RecordsGoneError
from topologies.runtime.snapshots import Local, Start, find_start
from topologies.runtime.state_dir import local_parts
from topologies.runtime.task import decoded
from topologies.runtime.topology import Topic
from topologies.settings.environment import Settings

_TRIES = 3


async def current_shards(settings: Settings) -> list[EmbeddedModel]:
    """Each as far as its own log goes. A model with no shards counts as one."""
    found = await find_model(settings)
    models = [await _current(found, settings, 0)]
    while len(models) < models[0].aggregator.layout.count:
        models.append(await _current(found, settings, len(models)))
    layouts = {each.aggregator.layout for each in models}
    if len(layouts) > 1 or any(each.aggregator.awaits_parent for each in models):
        raise RiparianError(
            f'The shards of "{settings.model}" are being raised. Try again once its workers have '
            "done that."
        )
    return models


def saved_shards(models: list[EmbeddedModel]) -> SavedShards:
    return SavedShards(models[0].aggregator.layout, [each.saved() for each in models])


async def _current(found: FoundModel, settings: Settings, shard: int) -> EmbeddedModel:
    # The cache may be a running worker's, so nothing is added to it.
    local = local_parts(settings, found.topics.aggregator_storage(shard), is_owner=False)
    cluster, tries_left = Cluster(found.connection), _TRIES
    while True:
        try:
            async with cluster.reader() as reader:
                return await _replay(cluster, reader, found, local, shard)
        except RecordsGoneError:  # A worker may have trimmed them, after a newer snapshot.
            if not (tries_left := tries_left - 1):
                raise


async def _replay(
    cluster: Cluster, reader: LogReader, found: FoundModel, local: Local, shard: int
) -> EmbeddedModel:
    topics, stored = found.topics, found.stored
    place = Place(shard, found.first_layout)
    # Before its first raise a model may have had more slices, in partitions that are now others'.
    is_alone = found.layout.count == 1
    slices = found.first_slices if is_alone else 1
    model = EmbeddedModel(stored.learner, slices, False, 0, stored.join, local.store, place)
    sequenced, results = TP(topics.sequenced, shard), TP(topics.results, shard)
    first = await find_start(reader, topics.aggregator_storage(shard), [sequenced, results], local)
    numbers = range(shard, shard + (found.partitions if is_alone else 1))
    if not (is_alone or place.has_others or _has_shards(first)):
        raise RiparianError(
            f'The shards of "{topics.model}" have only just been raised. Try again in a minute, '
            "with its workers running."
        )
    model.add_slices(len(numbers))
    slice_starts = [
        await find_start(
            reader, topics.partition_storage(at), [TP(name, at) for name in topics.partitioned]
        )
        for at in numbers
    ]
    # All that the other topics hold comes from `.sequenced`, so its end is taken last.
    offsets = {
        each: at for start in (first, *slice_starts) for each, at in start.next_offsets.items()
    }
    ends = {each: (await reader.span(each))[1] for each in sorted(offsets, key=sequenced.__eq__)}

    async def events(partition: TP) -> AsyncIterator[Any]:
        topic = Topic(partition.topic, Input | Answers | Inheritance | ForOneSlice | ForEverySlice)
        async for record in reader.read(partition, offsets[partition], ends[partition]):
            for event in decoded(topic, partition.partition, [record], offsets[partition]):
                yield event
            offsets[partition] += 1

    if first.state:
        model.send(model.aggregator.restore(first.state))
    elif model.aggregator.awaits_parent:
        deque(
            model.run([each async for each in events(results) if isinstance(each, Inheritance)]),
            maxlen=0,
        )
    elif stored.start:
        saved = await download(cluster, topics.start, stored.start, shard)
        model.send(model.aggregator.load(saved))
    # After an upgrade, the aggregator sends the statistics all that they need.
    if first.state and not first.state.versions.is_of_earlier_epoch:
        model.send([answers async for answers in events(results) if isinstance(answers, Answers)])
        for statistics, start in zip(model.statistics, slice_starts, strict=True):
            if start.state:
                statistics.restore(start.state)
            # Control first, so that slices do not pile up.
            for partition in sorted(start.next_offsets):
                async for event in events(partition):
                    model.send(
                        each for each in statistics.process(event) if each.slice < len(numbers)
                    )
    async for event in events(sequenced):
        deque(model.run([event]), maxlen=0)
    while model.aggregator.join.queued:
        deque(model.run([Tick(learn=True)]), maxlen=0)
    return model


def _has_shards(start: Start) -> bool:
    operations = start.state.facts.get("operations") if start.state else None
    return operations is not None and bool(operations["configuration"]["rewinds"])
