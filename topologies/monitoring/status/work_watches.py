"""The status of a k-means service, and of a queue of training jobs."""

from functools import partial

from streams.events.kmeans_public import is_automatic
from topologies.kafka.batch_reader import BatchReader
from topologies.monitoring.status.app_watch import AppWatch
from topologies.monitoring.status.cursor import Cursor
from topologies.monitoring.status.losses import expiry_problem
from topologies.monitoring.status.models import JobQueueStatus, KMeansStatus
from topologies.monitoring.status.recent_work import (
    JOB_STATES,
    MOST_EVENTS,
    RUN_STATES,
    Job,
    Run,
    add_job,
    add_run,
    by_state,
)
from topologies.monitoring.status.roles import Agent, age_of, problems_of
from topologies.monitoring.status.stored_settings import StoredSettings
from topologies.topics.jobs import JobTopics
from topologies.topics.kmeans import KMeansTopics
from topologies.topics.settings_topic import FROM_THE_OLDEST


class KMeansWatch(AppWatch[KMeansStatus]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._settings = StoredSettings(KMeansTopics(name))
        self._runs: dict[str, Run] = {}
        # The end of a run may lie in a gap, and it would then seem to go on for ever.
        self._cursor = Cursor(partial(add_run, self._runs), on_gap=lambda _: self._runs.clear())

    async def look(self, reader: BatchReader) -> KMeansStatus:
        await self._settings.catch_up(reader)
        topics, inputs = self._settings.topics, self._settings.inputs
        status = KMeansStatus(name=topics.model, problems=self._settings.problems)
        status.input_topic = topics.points if inputs else None
        facts = await reader.facts([topics.partitions, topics.runs])
        agents = [
            Agent("ingest", topics.inputs if inputs else ()),
            Agent("controller", (topics.sequenced,), topics.controller_storage()),
            *(
                Agent("partition", topics.partitioned, topics.partition_storage(at), at)
                for at in range(facts[topics.partitions].partitions)
            ),
        ]
        to_read = [topics.settings, topics.runs, topics.dead_letters]
        survey = await self._survey(reader, status, topics, inputs, agents, to_read)
        await self._cursor.catch_up(reader, topics.runs, MOST_EVENTS)
        if facts[topics.runs].is_readable:
            self._add_runs(status)
        status.dead_letters = await self._rejections.catch_up(reader, topics.dead_letters)
        status.problems[:0] = [
            *problems_of(status.roles),
            *self._rejections.by_offsets(survey.read_to, "--kmeans"),
            *([expiry_problem(survey.expired_ahead)] if survey.expired_ahead else ()),
        ]
        return status

    def _add_runs(self, status: KMeansStatus) -> None:
        status.latest = runs = sorted(self._runs.values(), key=lambda each: each.time_ms)
        status.runs = by_state(runs, RUN_STATES)
        if finished := [each for each in runs if each.state == "finished"]:
            status.last_finished_run = finished[-1].id
            status.last_finished_age_seconds = age_of(finished[-1].time_ms)
        # Whoever asks for a run is told if it fails. Nobody waits for one that `run_every` starts.
        ended = [each for each in runs if each.state in ("finished", "failed")]
        if ended and ended[-1].state == "failed" and is_automatic(ended[-1].id):
            status.problems.append(f"The last run, {ended[-1].id}, failed: {ended[-1].reason}")


class JobQueueWatch(AppWatch[JobQueueStatus]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._topics = JobTopics(name)
        self._jobs: dict[str, Job] = {}
        self._cursor = Cursor(partial(add_job, self._jobs), on_gap=lambda _: self._jobs.clear())

    async def look(self, reader: BatchReader) -> JobQueueStatus:
        topics = self._topics
        requests, events, dead_letters = (
            each.name for each in (topics.requests, topics.events, topics.dead_letters)
        )
        status = JobQueueStatus(name=topics.queue, input_topic=requests)
        agents = [
            Agent("requests", (requests,)),
            Agent("scheduler", (topics.log,), topics.scheduler_storage()),
        ]
        to_read = [events, dead_letters]
        survey = await self._survey(reader, status, topics, FROM_THE_OLDEST, agents, to_read)
        await self._cursor.catch_up(reader, events, MOST_EVENTS)
        if (await reader.facts([events]))[events].is_readable:
            status.latest = sorted(self._jobs.values(), key=lambda each: each.time_ms)
            status.jobs = by_state(status.latest, JOB_STATES)
        status.dead_letters = await self._rejections.catch_up(reader, dead_letters)
        status.problems[:0] = [
            *problems_of(status.roles),
            *self._rejections.by_offsets(survey.read_to, "--jobs"),
            *([expiry_problem(survey.expired_ahead)] if survey.expired_ahead else ()),
        ]
        return status
