"""For each of a model's roles: its workers, its lag and its newest snapshot."""

import time
from contextlib import suppress

from topologies.kafka.admin import TP
from topologies.kafka.groups import Group
from topologies.kafka.logs import LogReader, RecordsGoneError
from topologies.kafka.snapshots import MANIFEST_KEY
from topologies.kafka.topic_facts import TopicFacts
from topologies.status.lag import Pace, Unread, past_markers
from topologies.status.models import RoleName, RoleStatus
from topologies.stored_inputs import StoredInputs
from topologies.topics import Topics

# The newest manifest comes just before the last marker, unless a snapshot was aborted since.
_OFFSETS_SEARCHED = (2, 8, 64)


def age_of(time_ms: int) -> float:
    return round(max(0.0, time.time() - time_ms / 1_000), 1)


class RoleSurvey:
    """One look. `facts` has the model's topics that exist and that this user may know of."""

    def __init__(
        self,
        reader: LogReader,
        topics: Topics,
        facts: dict[str, TopicFacts],
        inputs: StoredInputs | None,
        group: Group | None,
    ) -> None:
        self._reader, self._topics, self._facts = reader, topics, facts
        self._inputs, self._group = inputs, group

    async def roles(self, pace: Pace) -> list[RoleStatus]:
        topics = self._topics
        sources = self._partitions(topics.instances, topics.labels) if self._inputs else []
        parts: list[tuple[RoleName, int | None, list[TP], TP | None]] = [
            ("ingest", None, sources, None),
            ("aggregator", None, [TP(topics.sequenced, 0)], topics.home_of_aggregator().snapshots),
        ]
        for _, number in self._partitions(topics.slices):
            home = topics.home_of_slice(number)
            parts.append(("statistics", number, list(home.inputs), home.snapshots))
        unread = await self._unread([each for part in parts for each in part[2]], sources)
        behind, roles = pace.behind(unread), []
        for role, index, partitions, snapshots in parts:
            is_known = partitions and all(each in unread for each in partitions)
            lag = sum(unread[each].records for each in partitions) if is_known else None
            workers = self._workers(partitions)
            roles.append(
                RoleStatus(
                    role=role,
                    slice=index,
                    workers=workers,
                    lag=lag,
                    is_behind=bool(behind & set(partitions) or (lag and workers == 0)),
                    snapshot_age_seconds=await self._snapshot_age(snapshots) if snapshots else None,
                )
            )
        return roles

    def _partitions(self, *names: str) -> list[TP]:
        known = [name for name in names if name in self._facts]
        return [TP(name, at) for name in known for at in range(self._facts[name].partitions)]

    def _may_read(self, partition: TP) -> bool:
        return partition.topic in self._facts and "Read" not in self._facts[partition.topic].denied

    def _workers(self, partitions: list[TP]) -> int | None:
        if not self._group or self._group.members is None:
            return None
        if partitions:
            return sum(not own.isdisjoint(partitions) for own in self._group.members)
        # Ingest, when its topics are not known. Nothing else reads a topic that is not internal.
        internal = {spec.name for spec in self._topics.internal_specs(1)}
        return sum(any(each.topic not in internal for each in own) for own in self._group.members)

    async def _unread(self, partitions: list[TP], sources: list[TP]) -> dict[TP, Unread]:
        if not self._group:
            return {}
        spans = await self._reader.spans([each for each in partitions if each.topic in self._facts])
        unread = {}
        for each, (start, end) in spans.items():
            offset, note = self._group.committed.get(each, (None, ""))
            inputs = self._inputs if each in sources else None
            if inputs and (offset is None or inputs.is_from_earlier_model(note)):
                offset = inputs.first_offset(each, self._facts[each.topic].id)
            first = min(max(start, offset or 0), end)
            unread[each] = Unread(first, end, end - first)
            if first < end and each in sources and self._may_read(each):
                unread[each] = await past_markers(self._reader, each, unread[each])
        return unread

    async def _snapshot_age(self, partition: TP) -> float | None:
        if not self._may_read(partition) or partition not in self._partitions(partition.topic):
            return None
        start, end = await self._reader.span(partition)
        for back in _OFFSETS_SEARCHED if start < end else ():
            with suppress(RecordsGoneError):
                records = self._reader.read(partition, max(start, end - back), end)
                if times := [each.timestamp async for each in records if each.key == MANIFEST_KEY]:
                    return age_of(times[-1])
        return None
