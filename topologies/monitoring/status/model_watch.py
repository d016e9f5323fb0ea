"""One model's status, from its topics and its consumer group."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise

from topologies.kafka.batch_reader import BatchReader
from topologies.monitoring.status.app_watch import AppWatch
from topologies.monitoring.status.history import MOST_RECORDS, History
from topologies.monitoring.status.losses import (
    expiry_problem,
    is_over,
    is_recent_expiry,
    label_loss,
)
from topologies.monitoring.status.models import LastCommand, ModelStatus
from topologies.monitoring.status.roles import BEHIND_SECONDS, Agent, age_of, problems_of
from topologies.monitoring.status.stored_settings import StoredSettings
from topologies.settings.topics import NO_TOPIC
from topologies.topics.model import ModelTopics

_REPORT_SECONDS = 5  # of a busy model
# A stall is reported every ten seconds for as long as it lasts.
_STALL_SECONDS = 30
# While a fifth of the labels are lost, so many good ones hardly ever come in a row.
_GOOD_LABELS = 50


class ModelWatch(AppWatch[ModelStatus]):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.history, self.settings = History(), StoredSettings(ModelTopics(name))
        self.most_records = MOST_RECORDS  # of its metrics, in one look

    async def look(self, reader: BatchReader) -> ModelStatus:
        await self.settings.catch_up(reader)
        status, topics, inputs = self._as_stored(), self.settings.topics, self.settings.inputs
        to_read = [topics.settings, topics.metrics]
        agents = await self._agents(reader)
        survey = await self._survey(reader, status, topics, inputs, agents, to_read)
        await self.history.cursor.catch_up(reader, topics.metrics, self.most_records)
        if self.history.stall and not self.history.progress and self.most_records < MOST_RECORDS:
            self.history = History()  # The reports of a long stall have buried the figures.
            await self.history.cursor.catch_up(reader, topics.metrics, MOST_RECORDS)
        if survey.undecided == [ingest := status.roles[0]]:
            self.is_undecided = (ingest.lag or 0) > (BEHIND_SECONDS - 1) * self._records_a_second()
        self._add_figures(status)
        status.has_had_input = survey.has_had_input
        if status.dead_letters:
            await self._rejections.catch_up(reader, topics.dead_letters)
        status.problems[:0] = [
            *problems_of(status.roles, self._awaited_slices()),
            *self._losses(survey.expired_ahead),
        ]
        return status

    def _as_stored(self) -> ModelStatus:
        stored, topics = self.settings, self.settings.topics
        status = ModelStatus(name=topics.model, problems=stored.problems)
        if stored.present and (learner := stored.present.learner):
            status.task, status.preset = learner.task, learner.preset
        if stored.inputs:
            status.input_topic, status.target = topics.instances, stored.inputs.fields.target
            status.label_topic = None if topics.labels == NO_TOPIC else topics.labels
        return status

    async def _agents(self, reader: BatchReader) -> list[Agent]:
        stored, topics = self.settings, self.settings.topics
        # A topic cannot lose partitions, so those of slices that a command took away are idle.
        slices = range((await reader.facts([topics.slices]))[topics.slices].partitions)
        return [
            Agent("ingest", topics.inputs if stored.inputs else ()),
            Agent("aggregator", (topics.sequenced,), topics.aggregator_storage()),
            *(
                Agent("statistics", topics.partitioned, topics.partition_storage(at), at)
                for at in slices[: stored.present.slices if stored.present else None]
            ),
        ]

    def _records_a_second(self) -> float:
        """That it takes now, by its last two reports. A lag that this soon clears needs no wait."""
        history = self.history
        counts = (
            [(at, each.rows_predicted) for at, each in islice(reversed(history.progress), 2)],
            [(at, each.overall.total) for at, each in islice(reversed(history.label_reports), 2)],
        )
        return sum(
            1_000 * (count - count_then) / max(time_ms - then_ms, 1_000 * _REPORT_SECONDS)
            for (time_ms, count), (then_ms, count_then) in chain(*map(pairwise, counts))
            if age_of(time_ms) < _REPORT_SECONDS + BEHIND_SECONDS
        )

    def _awaited_slices(self) -> list[int]:
        stall, progress = self.history.stall, self.history.progress
        if not stall or age_of(stall.time_ms) >= _STALL_SECONDS:
            return []
        # A worker that takes over knows of no stall, and so does not report its end.
        has_gone_on = progress and progress[-1].report.rows_predicted > stall.report.rows_predicted
        return [] if has_gone_on else stall.report.awaited_slices

    def _losses(self, expired_ahead: int) -> Iterator[str]:
        history = self.history
        yield from self._rejections.of_model(history, self.settings.topics)
        if history.labels and (loss := label_loss(history.labels)):
            totals = [
                (at, each.overall.lost, each.overall.used) for at, each in history.label_reports
            ]
            if not is_over(totals, _GOOD_LABELS):
                yield str(loss)
        report = history.progress[-1].report if history.progress else None
        if expired_ahead or (report and is_recent_expiry(report.expired_unread_at_ms)):
            yield expiry_problem(expired_ahead + (report.expired_unread if report else 0))

    def _add_figures(self, status: ModelStatus) -> None:
        history = self.history
        if history.progress:
            time_ms, report = history.progress[-1]
            status.report_age_seconds = age_of(time_ms)
            status.model_version, status.is_frozen = report.model_version, report.is_frozen
            status.rows_predicted, status.learned_rows = report.rows_predicted, report.learned_rows
            status.dead_letters, status.drifts = report.dead_letters, report.drifts
            status.recent, status.overall = report.recent, report.overall
            status.entities, status.alerts = report.entities, report.alerts
            status.detection = report.detection
            status.problems += [each.message for each in report.input_problems]
            status.problems += filter(None, [report.positive_problem])
            status.unscored, status.expired_unread = report.unscored, report.expired_unread
        if labels := history.labels:
            status.waiting_rows, status.waiting_labels = labels.waiting_rows, labels.waiting_labels
            status.labels, status.recent_labels = labels.overall, labels.recent
            status.expired_rows, status.sample_rate = labels.expired, labels.sample_rate
            status.bad_timestamps = labels.bad_timestamps
        if history.drifts:
            status.last_drift_age_seconds = age_of(history.drifts[-1].time_ms)
        if given := [each for each in history.commands if each.report.command != "keep"]:
            time_ms, last = given[-1]
            status.last_command = LastCommand(
                command=last.command, summary=last.summary, age_seconds=age_of(time_ms)
            )
        is_stopped = any(role.role == "aggregator" and role.workers == 0 for role in status.roles)
        if history.worker and not is_stopped:
            status.memory_bytes = history.worker.memory_bytes
