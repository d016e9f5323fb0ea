"""The newest part of a model's metrics topic, kept up to date by reading only what is new."""

from collections import deque
from typing import Generic, NamedTuple, TypeVar

from aiokafka import ConsumerRecord
from pydantic import BaseModel

from streams.events.commands import CommandReport
from streams.events.public import (
    DriftReport,
    LabelReport,
    ProgressReport,
    StallReport,
    WorkerReport,
)
from topologies.monitoring.status.cursor import Cursor

MOST_REPORTS, MOST_MARKS = 2_000, 200
MOST_RECORDS = 2 * MOST_REPORTS

Report = TypeVar("Report", bound=BaseModel)


class Timed(NamedTuple, Generic[Report]):
    time_ms: int  # when it was written
    report: Report


class History:
    """Oldest first. A busy model reports every five seconds, so this is some hours of its life."""

    def __init__(self) -> None:
        self.progress: deque[Timed[ProgressReport]] = deque(maxlen=MOST_REPORTS)
        self.label_reports: deque[Timed[LabelReport]] = deque(maxlen=MOST_REPORTS)
        self.drifts: deque[Timed[DriftReport]] = deque(maxlen=MOST_MARKS)
        # Those that took effect, with the hourly `keep` of a version.
        self.commands: deque[Timed[CommandReport]] = deque(maxlen=MOST_MARKS)
        self.importance: dict[str, float] = {}
        self.worker: WorkerReport | None = None
        self.stall: Timed[StallReport] | None = None
        self.cursor = Cursor(self._add)

    @property
    def labels(self) -> LabelReport | None:
        return self.label_reports[-1].report if self.label_reports else None

    def _add(self, record: ConsumerRecord) -> None:
        time_ms, value = record.timestamp, record.value or b""
        match record.key:
            case b"progress":
                self.progress.append(Timed(time_ms, ProgressReport.model_validate_json(value)))
            case b"labels":
                self.label_reports.append(Timed(time_ms, LabelReport.model_validate_json(value)))
            case b"drift":
                self.drifts.append(Timed(time_ms, DriftReport.model_validate_json(value)))
            case b"command":
                command = CommandReport.model_validate_json(value)
                if not (command.is_query or command.is_refused):
                    self.commands.append(Timed(time_ms, command))
            case b"stall":
                self.stall = Timed(time_ms, StallReport.model_validate_json(value))
            case b"worker":
                self.worker = WorkerReport.model_validate_json(value)
                self.importance = self.worker.importance or self.importance
