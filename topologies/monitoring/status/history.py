"""The newest reports of a model, or of one of its shards."""

from collections import deque
from typing import Generic, NamedTuple, TypeVar

from pydantic import BaseModel

from streams.events.commands import CommandReport
from streams.events.public import DriftReport, LabelReport, ProgressReport

MOST_REPORTS, MOST_MARKS = 2_000, 200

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
        self.memory_bytes: int | None = None

    @property
    def latest(self) -> ProgressReport | None:
        return self.progress[-1].report if self.progress else None

    @property
    def labels(self) -> LabelReport | None:
        return self.label_reports[-1].report if self.label_reports else None
