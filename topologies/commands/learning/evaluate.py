"""`riparian evaluate`, and the page that its --report writes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats
from streams.events.public import Detection
from streams.metrics.confusion import Confusion, ErrorSample
from streams.metrics.curves import Curves, LearningCurve, RankCurves
from streams.model.explanation import explain_shards
from streams.model.model_file import write_shards
from topologies.commands.learning.evaluation import Evaluation
from topologies.commands.learning.report import Charts, Report
from topologies.commands.output_files import output_if_named
from topologies.monitoring.page.charts import (
    Axis,
    Line,
    axis_over,
    importance_chart,
    score_chart,
    score_lines,
    throughput_chart,
    time_axis,
)
from topologies.monitoring.page.detection import (
    RECENT_NOTE,
    calibration_chart,
    detection_tiles,
    precision_chart,
    precision_lines,
    precision_recall_chart,
)
from topologies.monitoring.page.layout import banner, figures, tiles
from topologies.monitoring.page.markup import Content, Html, document, name, tag
from topologies.monitoring.page.mistakes import confusion_matrix, scatter_plot

_COUNT_AND_NOTE = re.compile(r"([0-9,]+) \((.+)\)")


def evaluate_file(
    evaluation: Evaluation, predictions: Path | None, save: Path | None, page: Path | None
) -> Report:
    is_regression = evaluation.learner.task == "regression"
    charts = Charts(Curves(), ErrorSample() if is_regression else Confusion(), RankCurves())
    # Each is finished before the next is written, so that a later failure does not lose it.
    with output_if_named(page) as page_file:
        with output_if_named(save, private=True) as model_file:
            with output_if_named(predictions) as lines:
                report, model = evaluation.run(charts=charts if page else None, lines=lines)
            saved = evaluation.to_save(report, model) if save or page else None
            if model_file and saved:
                write_shards(saved, model_file)
        evaluation.check_scored(report)
        if page_file and saved:
            importance = explain_shards(saved, 0, None, 0).importance
            page_file.write(report_page(evaluation, report, charts, importance).encode())
    return report


class _Along(NamedTuple):
    """Where the curves put a row: at its event time, or else at its number."""

    axis: Axis
    curve: LearningCurve
    places: Floats  # of the curve's intervals, or NaN for those before the axis

    @classmethod
    def of(cls, curve: LearningCurve, from_ms: float | None) -> "_Along":
        times = np.where(curve.times >= (from_ms or -np.inf), curve.times, np.nan)
        if len(known := times[~np.isnan(times)]) and known[0] < known[-1]:
            return cls(time_axis(known[0], known[-1]), curve, times)
        return cls(axis_over("rows", np.append(curve.rows, 0), is_tight=True), curve, curve.rows)

    def at(self, rows: Floats) -> Floats:
        """They are ends of the curve's intervals."""
        return self.places[self.curve.rows.searchsorted(rows)]


def report_page(
    evaluation: Evaluation, report: Report, charts: Charts, importance: Mapping[str, float]
) -> str:
    curve, mistakes = charts.curves.learning_curve(), charts.mistakes
    is_regression, detection = not isinstance(mistakes, Confusion), report.scores.detection
    along = _Along.of(curve, report.scores.from_ms)
    curves = [
        score_chart(
            span,
            note,
            along.axis,
            score_lines("model", along.places, scores, is_regression),
            along.at(curve.drift_rows),
            is_regression,
        )
        for span, note, scores in (
            ("Recent", f"over the last {curve.recent_rows:,} rows", curve.recent),
            ("Overall", "from the first scored row on", curve.overall),
        )
    ]
    speed = Line("at the end", 0, along.places, curve.rows_per_second)
    pictures = figures(
        _detection_charts(detection, charts.ranks, along) if detection else None,
        curves,
        throughput_chart("reading, predicting and learning, once started", along.axis, [speed]),
        importance_chart("at the end of the file", importance),
        confusion_matrix(mistakes.matrix())
        if isinstance(mistakes, Confusion)
        else scatter_plot(mistakes),
    )
    # A report gets passed on, so it names the file and not the way to it.
    file = Path(evaluation.reading.name).name
    values = report.facts() | report.figures()
    note = ("Target: ", name(values.pop("target")), f" · {evaluation.method}")
    leading = detection_tiles(detection) if detection else None
    content = tag("main", banner(name(file), note), leading, tiles(_with_notes(values)), pictures)
    return document(f"{file} · Riparian", content)


def _with_notes(values: Mapping[str, str]) -> dict[str, Content]:
    """What a count says in brackets goes beneath it."""
    parts = {key: _COUNT_AND_NOTE.fullmatch(value) for key, value in values.items()}
    return {key: (m[1], tag("small", m[2])) if m else values[key] for key, m in parts.items()}


def _detection_charts(detection: Detection, ranks: RankCurves, along: _Along) -> list[Html]:
    curve, ranking, charts = ranks.precision_curve(), ranks.ranking(), []
    for span, note, scores, last in (
        ("Recent", RECENT_NOTE, curve.recent, detection.recent),
        ("Overall", "from the first scored row on", curve.overall, detection.overall),
    ):
        # The intervals are coarser than the scores, whose figures are the ones to end on.
        scores[-1] = last.average_precision, last.base_rate
        lines = precision_lines("model", along.at(curve.rows), scores)
        charts.append(
            precision_chart(span, note, along.axis, lines, along.at(along.curve.drift_rows))
        )
    return [*charts, precision_recall_chart(ranking, detection.overall), calibration_chart(ranking)]
