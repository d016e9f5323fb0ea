"""What a look at any app has in common: its topics, its consumer group and its agents."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from aiokafka.errors import GroupAuthorizationFailedError, KafkaError

from streams.base.errors import listed
from topologies.kafka.batch_reader import BatchReader
from topologies.kafka.groups import Group
from topologies.kafka.topic_facts import TopicFacts
from topologies.monitoring.status.models import AppStatus
from topologies.monitoring.status.rejections import Rejections
from topologies.monitoring.status.roles import Agent, LagTracker, RoleSurvey, SnapshotTimes
from topologies.topics.app import AppTopics
from topologies.topics.settings_topic import StoredInputs

Shown = TypeVar("Shown", bound=AppStatus)


class AppWatch(ABC, Generic[Shown]):
    """For one life of an app, from the making of its topics to their deletion."""

    def __init__(self) -> None:
        self.is_undecided = False  # Only another look can tell whether its agents keep up.
        self._lag_tracker, self._snapshot_times = LagTracker(), SnapshotTimes()
        self._rejections = Rejections()

    @abstractmethod
    async def look(self, reader: BatchReader) -> Shown: ...

    async def _survey(
        self,
        reader: BatchReader,
        status: AppStatus,
        topics: AppTopics,
        inputs: StoredInputs | None,
        agents: list[Agent],
        to_read: list[str],
    ) -> RoleSurvey:
        """Adds the roles, and the problems of seeing them. `to_read` has the app's other topics."""
        sources = list(agents[0].topics)
        facts = await reader.facts([*to_read, *(name for each in agents for name in each.topics)])
        snapshots = list({each.storage.snapshots.topic for each in agents if each.storage})
        facts |= await reader.facts(snapshots)
        status.problems += _unseen(facts, [*to_read, *snapshots, *sources], sources)
        group = await _group(reader, topics.group, status)
        if group and group.members is not None:
            status.workers = len(group.members)
        survey = RoleSurvey(reader, topics, facts, inputs, group)
        status.roles = await survey.roles(agents, self._lag_tracker, self._snapshot_times)
        self.is_undecided = bool(survey.undecided)
        return survey


def _unseen(facts: dict[str, TopicFacts], to_read: list[str], sources: list[str]) -> list[str]:
    problems = []
    denied = [name for name in to_read if facts[name].partitions and "Read" in facts[name].denied]
    if denied := denied + [name for name, each in facts.items() if each.is_hidden]:
        names = listed(sorted(denied), quote=str)
        problems.append(f"Figures are missing: this Kafka user may not read {names}.")
    return problems + [
        f"Topic {name} no longer exists."
        for name in sources
        if not (facts[name].partitions or facts[name].is_hidden)
    ]


async def _group(reader: BatchReader, name: str, status: AppStatus) -> Group | None:
    unknown = "Workers and lag are not known"
    try:
        group = await reader.group(name)
    except GroupAuthorizationFailedError:
        status.problems.append(f"{unknown}: this Kafka user may not describe group {name}.")
    except KafkaError as error:
        status.problems.append(f"{unknown}: Kafka answers {type(error).__name__}.")
    else:
        if group.members is None:
            status.problems.append("Its workers are sharing out their roles anew.")
        return group
    return None
