"""A processor's exact state outside its owner: its newest snapshot, and then its inputs.

A follower writes nothing, so any number can run.
"""

from collections.abc import Iterator
from typing import Any

from streams.base.processor import Processor
from streams.records.merging import SourceRecord
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.runtime.snapshots import Local, Start, find_start
from topologies.runtime.task import decoded
from topologies.runtime.topology import Agent, Supervisor


class Follower:
    supervisor: Supervisor[Processor]  # These two are set by `begin`.
    offsets: dict[TP, int]  # after what it has taken

    def __init__(self, agent: Agent, partition: int = 0) -> None:
        assert agent.storage
        self.storage, self._agent, self._partition = agent.storage(partition), agent, partition
        self._topics = {TP(topic.name, partition): topic for topic in agent.reads}

    @property
    def processor(self) -> Processor:
        return self.supervisor.processor

    @property
    def wanted(self) -> list[TP]:
        """The inputs that it has room for."""
        return [each for at, each in enumerate(self._topics) if not self.processor.is_full(at)]

    async def find_start(self, cluster: Cluster, local: Local) -> Start:
        async with cluster.reader() as reader:
            return await find_start(reader, self.storage, list(self._topics), local)

    async def begin(self, start: Start, cluster: Cluster) -> list[Any]:
        """Returns what its owner sends first."""
        self.supervisor = self._agent.supervisor(self._agent.processor(self._partition))
        self.offsets = dict(start.next_offsets)
        return list(await self.supervisor.restore(start.state, cluster))

    def events_in(self, partition: TP, records: list[SourceRecord]) -> Iterator[Any]:
        """Of an input's next records, which count as taken one by one."""
        topic = self._topics[partition]
        for record in records:
            events = list(decoded(topic, self._partition, [record], self.offsets[partition]))
            self.offsets[partition] += 1
            yield from events
