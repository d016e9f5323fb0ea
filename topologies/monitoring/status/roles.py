"""For each of an app's agents: its workers, consumer lag, newest snapshot and problems."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from streams.base.errors import listed
from topologies.kafka.admin import TP, partitions_of
from topologies.kafka.batch_reader import BatchReader, Span
from topologies.kafka.groups import Group
from topologies.kafka.logs import RecordsGoneError
from topologies.kafka.topic_facts import TopicFacts
from topologies.monitoring.status.models import RoleName, RoleStatus
from topologies.runtime.snapshots import MANIFEST_KEY
from topologies.topics.app import AppTopics, Storage
from topologies.topics.settings_topic import StoredInputs

# Small records and aborted snapshots may follow the newest manifest. Before it lie a small index
# and then its pieces, which are large, so the search goes back in short steps.
_OFFSETS_PER_STEP, _MOST_OFFSETS = 2, 120
# Workers commit every second, so a busy one always shows some lag.
BEHIND_SECONDS = 3
# Leaving markers out means reading the records, which is only worth it for a short lag.
_MOST_COUNTED = 100


def age_of(time_ms: int) -> float:
    return round(max(0.0, time.time() - time_ms / 1_000), 1)


class Agent(NamedTuple):
    role: RoleName
    topics: tuple[str, ...]  # that it reads
    storage: Storage | None = None
    number: int | None = None  # of its partition, if each has a task of its own
    is_shard: bool = False  # whether that is the number of its shard


class Unread(NamedTuple):
    first: int
    end: int
    records: int


async def past_markers(reader: BatchReader, partition: TP, unread: Unread) -> Unread:
    """A transaction's marker and aborted records have offsets too, but nobody gets to read them.

    A short lag is counted record by record. A long one keeps the markers that lie within it.
    """
    offsets, end = [], unread.end
    with suppress(RecordsGoneError):
        async for record in reader.read(partition, unread.first, end):
            if end - record.offset > _MOST_COUNTED:
                return Unread(record.offset, end, end - record.offset)
            offsets.append(record.offset)
        return Unread(min(offsets, default=end), end, len(offsets))
    return unread


class LagTracker:
    """Goes by where an app's topics ended earlier, since timestamps may be any that users like."""

    def __init__(self) -> None:
        self._looks: deque[tuple[float, dict[TP, Unread]]] = deque()
        self._has_waited = False

    def behind(self, unread: dict[TP, Unread]) -> set[TP]:
        now = time.monotonic()
        if not self._looks or now >= self._looks[-1][0] + 1:
            self._looks.append((now, unread))
        while len(self._looks) > 1 and self._looks[1][0] <= now - BEHIND_SECONDS:
            self._looks.popleft()
        self._has_waited = self._looks[0][0] <= now - BEHIND_SECONDS
        return self._left_over(unread) if self._has_waited else set()

    def undecided(self, unread: dict[TP, Unread]) -> set[TP]:
        """After `behind`: those that will be, unless they soon read what was there at first."""
        return set() if self._has_waited else self._left_over(unread)

    def _left_over(self, unread: dict[TP, Unread]) -> set[TP]:
        _, earlier = self._looks[0]
        return {
            each
            for each, left in unread.items()
            if left.records and each in earlier and left.first < earlier[each].end
        }


class SnapshotTimes:
    """When each agent took its newest snapshot, found without reading the snapshot."""

    def __init__(self) -> None:
        self._found: dict[TP, tuple[int, int | None]] = {}  # the end that was searched, and a time

    def age(self, partition: TP) -> float | None:
        _, time_ms = self._found.get(partition, (0, None))
        return None if time_ms is None else age_of(time_ms)

    async def catch_up(self, reader: BatchReader, spans: dict[TP, Span]) -> None:
        found = await asyncio.gather(*(self._search(reader, *each) for each in spans.items()))
        self._found = dict(zip(spans, found, strict=True))

    async def _search(
        self, reader: BatchReader, partition: TP, span: Span
    ) -> tuple[int, int | None]:
        searched, time_ms = self._found.get(partition, (0, None))
        floor = max(span.first, searched, span.end - _MOST_OFFSETS)
        with suppress(RecordsGoneError):
            for stop in range(span.end, floor, -_OFFSETS_PER_STEP):
                records = reader.read(partition, max(floor, stop - _OFFSETS_PER_STEP), stop)
                if times := [each.timestamp async for each in records if each.key == MANIFEST_KEY]:
                    return span.end, times[-1]
        return span.end, time_ms


class RoleSurvey:
    """One look. The first of the agents is the one that reads users' topics."""

    def __init__(
        self,
        reader: BatchReader,
        topics: AppTopics,
        facts: dict[str, TopicFacts],
        inputs: StoredInputs | None,
        group: Group | None,
    ) -> None:
        self._reader, self._topics, self._facts = reader, topics, facts
        self._inputs, self._group = inputs, group
        self._began_at = time.time()
        self.read_to: dict[TP, int] = {}  # of the inputs
        self.expired_ahead = 0  # input records that are gone from where ingest has yet to read
        self.has_had_input: bool | None = None
        self.undecided: list[RoleStatus] = []  # Only another look can tell whether they keep up.

    async def roles(
        self, agents: list[Agent], lag_tracker: LagTracker, times: SnapshotTimes
    ) -> list[RoleStatus]:
        shares = [self._partitions(each) for each in agents]
        stored = [each.storage.snapshots for each in agents if each.storage]
        snapshots = [each for each in stored if self._facts[each.topic].is_readable]
        spans = await self._reader.spans([*snapshots, *chain(*shares)])
        unread = await self._unread({each: spans[each] for each in chain(*shares)}, shares[0])
        behind, roles = lag_tracker.behind(unread), []
        await times.catch_up(self._reader, {each: spans[each] for each in snapshots})
        doubtful = await self._maybe_old(
            {each: unread[each] for each in lag_tracker.undecided(unread)}
        )
        for agent, partitions in zip(agents, shares, strict=True):
            is_hidden = any(self._facts[name].is_hidden for name in agent.topics)
            is_known = partitions and unread and not is_hidden
            lag = sum(unread[each].records for each in partitions) if is_known else None
            workers = self.workers([agent])
            roles.append(
                RoleStatus(
                    role=agent.role,
                    slice=None if agent.is_shard else agent.number,
                    shard=agent.number if agent.is_shard else None,
                    workers=workers,
                    lag=lag,
                    is_behind=bool(behind & set(partitions) or (lag and workers == 0)),
                    snapshot_age_seconds=times.age(agent.storage.snapshots)
                    if agent.storage
                    else None,
                )
            )
            if workers != 0 and not doubtful.isdisjoint(partitions):
                self.undecided.append(roles[-1])
        # An ingest that keeps up may have read those records since its last commit.
        if roles[0].workers != 0 and not roles[0].is_behind:
            self.expired_ahead = 0
        return roles

    def _partitions(self, agent: Agent) -> list[TP]:
        if (number := agent.number) is None:
            return [each for name in agent.topics for each in partitions_of(name, self._facts)]
        return [TP(name, number) for name in agent.topics if number < self._facts[name].partitions]

    def workers(self, agents: list[Agent]) -> int | None:
        """That run any of these, which have one role."""
        if not self._group or self._group.members is None:
            return None
        if agents[0].number is not None:
            wanted = {TP(name, each.number) for each in agents for name in each.topics}
            return sum(not wanted.isdisjoint(own) for own in self._group.members)
        if topics := agents[0].topics:
            return sum(any(each.topic in topics for each in own) for own in self._group.members)
        # Ingest, when its topics are not known. Nothing else reads a topic that is not internal.
        internal = {spec.name for spec in self._topics.internal_specs(1)}
        return sum(any(each.topic not in internal for each in own) for own in self._group.members)

    async def _unread(self, spans: dict[TP, Span], sources: list[TP]) -> dict[TP, Unread]:
        if not self._group:
            return {}
        unread = {}
        for each, (start, end) in spans.items():
            bookmark, facts = self._group.committed.get(each), self._facts[each.topic]
            offset = bookmark[0] if bookmark else None
            if self._inputs and each in sources:
                offset = self._inputs.resume_offset(each, facts.id, bookmark)
                self.expired_ahead += 0 if offset is None else max(0, start - offset)
                self.read_to[each] = offset or 0
                is_used = end > self._inputs.first_offset(each, facts.id)
                self.has_had_input = self.has_had_input or is_used
            first = min(max(start, offset or 0), end)
            unread[each] = Unread(first, end, end - first)
        marked = [each for each in sources if self._facts[each.topic].is_readable]
        counted = (past_markers(self._reader, each, unread[each]) for each in marked)
        return unread | dict(zip(marked, await asyncio.gather(*counted), strict=True))

    async def _maybe_old(self, unread: dict[TP, Unread]) -> set[TP]:
        """All but those whose timestamps show that no record has waited long.

        Users may stamp as they like. An old stamp proves nothing, and nor does a fast clock.
        """
        # Whole seconds let the apps that read one topic share a question.
        since, future = int(self._began_at) + 1 - BEHIND_SECONDS, int(time.time()) + 2
        recent, ahead = await asyncio.gather(
            *(self._reader.offsets_since(unread, 1_000 * each) for each in (since, future))
        )
        return {
            each
            for each, left in unread.items()
            if each in ahead or recent.get(each, left.end) > left.first
        }


class Wait(NamedTuple):
    """Some roles wait for others, and so are not the ones at fault."""

    problem: str
    roles: list[RoleStatus]


def problems_of(roles: list[RoleStatus], waits: Iterable[Wait] = ()) -> list[str]:
    if all(role.workers == 0 for role in roles):
        return ["No worker is running."]
    problems = []
    if absent := [role for role in roles if role.workers == 0]:
        wanted = ",".join(dict.fromkeys(role.role for role in absent))
        has_choice = roles[0].role == "ingest"  # A worker of jobs runs all of their agents.
        advice = f" Start one with RIPARIAN_ROLES={wanted}." * has_choice
        problems.append(f"No worker has {_named(absent)}.{advice}")
    excused = set(map(id, absent))
    for wait in waits:
        problems.append(wait.problem)
        excused.update(map(id, wait.roles))
    if behind := [role for role in roles if role.is_behind and id(role) not in excused]:
        problems.append(f"Not keeping up: {_named(behind)}.")
    return problems


def _named(roles: list[RoleStatus]) -> str:
    numbers: dict[str, list[int]] = {}  # by what comes before them
    for role in roles:
        noun = role.noun if role.slice is not None else role.role
        noun = noun if role.shard is None else f"the {noun} of shard"
        own = [each for each in (role.slice, role.shard) if each is not None]
        numbers.setdefault(noun, []).extend(own)
    has_shards = any(role.shard is not None for role in roles)
    names = (numbered(noun, own) if own else noun for noun, own in numbers.items())
    return ("; " if has_shards else ", ").join(names)


def numbered(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' * (len(numbers) > 1)} {listed(list(map(str, numbers)), quote=str)}"
