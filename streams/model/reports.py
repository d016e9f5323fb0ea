"""What an aggregator says of itself on its metrics topic, and when that is due."""

from typing import NamedTuple

from streams.events.inputs import InputProblem
from streams.events.public import Detection, LabelReport, ProgressReport
from streams.events.sequence import SourceMarks
from streams.join.label_join import LabelJoin
from streams.model.learned import Learned
from streams.model.operations.operations import Operations

# Behind a backlog, a tick would be long in coming. A young model changes most, and reports most.
_FEWEST_RECORDS_PER_REPORT, _MOST_RECORDS_PER_REPORT, _REPORTS_PER_LIFE = 1_000, 200_000, 50


class Counts(NamedTuple):
    """The aggregator's own, since the model's start."""

    rows_predicted: int
    learned_rows: int
    dead_letters: int
    skipped: int
    drifts: int


def is_report_due(records: int, reported_records: int) -> bool:
    gap = max(_FEWEST_RECORDS_PER_REPORT, reported_records // _REPORTS_PER_LIFE)
    return records >= reported_records + min(gap, _MOST_RECORDS_PER_REPORT)


def detection_of(join: LabelJoin, learned: Learned) -> Detection | None:
    return join.scoreboard.detections.of(learned.positive.label, learned.positive.side)


def label_report(seq: int, counts: Counts, join: LabelJoin) -> LabelReport:
    return LabelReport(
        seq=seq,
        rows_predicted=counts.rows_predicted,
        learned_rows=counts.learned_rows,
        skipped=counts.skipped,
        **join.figures(),
    )


def progress_report(
    seq: int,
    counts: Counts,
    join: LabelJoin,
    operations: Operations,
    marks: SourceMarks,
    problems: list[InputProblem],
) -> ProgressReport:
    learned, board = operations.learned, join.scoreboard
    return ProgressReport(
        seq=seq,
        rows_predicted=counts.rows_predicted,
        learned_rows=counts.learned_rows,
        dead_letters=counts.dead_letters,
        drifts=counts.drifts,
        model_version=operations.versions.number,
        is_frozen=operations.is_frozen,
        entities=learned.history.entities,
        alerts=learned.positive.alerts_sent,
        detection=detection_of(join, learned),
        input_problems=problems,
        positive_problem=learned.positive.problem(),
        expired_unread=marks.expired,
        expired_unread_at_ms=marks.expired_at_ms,
        overall=board.overall(learned.settings.is_regression),
        recent=board.recent(learned.settings.is_regression),
        unscored=board.unscored,
    )
