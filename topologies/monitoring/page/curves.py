"""A model's and its challengers' curves over time, with its drifts, versions and commands."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Floats
from streams.events.commands import CommandReport
from streams.events.public import DetectionScore, ProgressReport, Score
from topologies.monitoring.page.charts import (
    Axis,
    Line,
    score_chart,
    score_lines,
    throughput_chart,
    time_axis,
)
from topologies.monitoring.page.detection import RECENT_NOTE, precision_chart, precision_lines
from topologies.monitoring.page.markup import Html
from topologies.monitoring.status.history import History, Timed

MAX_POINTS = 300  # of a curve

# A model that has rows reports every few seconds, so a longer silence means that it has none.
_IDLE_MS = 15_000
_LEAST_RATE_MS = 4_000
_SHORTEST_AXIS_MS = 10_000


class _Trace(NamedTuple):
    times_ms: Floats  # oldest first
    rows: Floats
    recent: Floats  # as `score_lines` takes them
    overall: Floats
    recent_precision: Floats  # as `precision_lines` takes them
    overall_precision: Floats


def model_curves(
    histories: Mapping[str, History], is_regression: bool, now: float, has_shards: bool = False
) -> list[Html]:
    """Recent scores, overall scores and throughput. The axis and marks are the first model's."""
    own = next(iter(histories.values()))
    across = _axis_of(own, now)
    traces = {model: _trace_of(each, across) for model, each in histories.items()}
    drifts = np.array([each.time_ms for each in own.drifts], np.float64)
    charts = []
    has_detection = bool(own.latest and own.latest.detection)
    of_each, mean = (" of each shard", ", as a mean of the shards") if has_shards else ("", "")
    notes = {"recent": RECENT_NOTE + of_each, "overall": f"since the start{mean}"}
    for kind, note in notes.items() if has_detection else ():
        each_model = [
            precision_lines(model, trace.times_ms, getattr(trace, f"{kind}_precision"), place)
            for place, (model, trace) in enumerate(traces.items())
        ]
        lines = [each[0] for each in each_model] + each_model[0][1:]
        charts.append(precision_chart(kind.title(), note, across, lines, drifts))
    notes = {"recent": f"over the last 1,000 labels{of_each}", "overall": "since the start"}
    for kind, note in notes.items():
        each_model = [
            score_lines(model, trace.times_ms, getattr(trace, kind), is_regression, place)
            for place, (model, trace) in enumerate(traces.items())
        ]
        lines = [each[0] for each in each_model] + each_model[0][1:]
        charts.append(score_chart(kind.title(), note, across, lines, drifts, is_regression))
    speeds = [
        Line(model, place, *_speed_of(trace, now))
        for place, (model, trace) in enumerate(traces.items())
    ]
    return [*charts, throughput_chart("rows predicted", across, speeds)]


def _axis_of(history: History, now: float) -> Axis:
    """From the first report with news to the last. An idle model's hourly ones have none."""
    times = [each.time_ms for each in history.commands]
    for before, each in pairwise([None, *history.progress]):
        if each and _counts(each) != _counts(before):
            is_near = before and each.time_ms - before.time_ms <= _IDLE_MS
            times += [each.time_ms, before.time_ms] if before and is_near else [each.time_ms]
    last = max(times, default=1_000 * now)
    first = min([*times, last - _SHORTEST_AXIS_MS])
    marks = {float(each.time_ms): _label_of(each.report) for each in history.commands}
    return time_axis(first, last, "time")._replace(marks=marks)


def _counts(timed: Timed[ProgressReport] | None) -> tuple[int, ...]:
    if not timed:
        return 0, 0, 0
    report = timed.report
    return (
        report.rows_predicted,
        report.learned_rows,
        report.overall.scored if report.overall else 0,
    )


def _label_of(command: CommandReport) -> str:
    version = f"v{command.model_version}"
    return version if command.command == "keep" else f"{command.command} {version}"


def _trace_of(history: History, across: Axis) -> _Trace:
    # The last report of each slot. Slots stay put, so a curve keeps its shape between refreshes.
    slot_ms = 2 ** math.ceil(math.log2(max((across.high - across.low) / MAX_POINTS, 1_000)))
    # A challenger reports at its own moments, so its last may lie a little beyond the axis.
    shown = (
        each for each in history.progress if across.low <= each.time_ms <= across.high + _IDLE_MS
    )
    kept = sorted({each.time_ms // slot_ms: each for each in shown}.items())
    reports = [each.report for _, each in kept]
    detections = [each.detection for each in reports]
    return _Trace(
        np.array([each.time_ms for _, each in kept], np.float64),
        np.array([each.rows_predicted for each in reports], np.float64),
        _table_of([each.recent for each in reports]),
        _table_of([each.overall for each in reports]),
        _precisions_of([each.recent if each else None for each in detections]),
        _precisions_of([each.overall if each else None for each in detections]),
    )


def _precisions_of(scores: list[DetectionScore | None]) -> Floats:
    rows = [(each.average_precision, each.base_rate) if each else (None, None) for each in scores]
    return np.array(rows, np.float64).reshape(-1, 2)


def _table_of(scores: list[Score | None]) -> Floats:
    rows = [[*each.figures.values()] if each else [math.nan] * 3 for each in scores]
    return np.array(rows, np.float64).reshape(-1, 3)


def _speed_of(trace: _Trace, now: float) -> tuple[Floats, Floats]:
    """Each rate holds from one report to the next. It drops to 0 if no more have come."""
    times, rows = trace.times_ms, trace.rows
    # Two reports may come close together, and the rate between those is mostly chance.
    earlier = (np.searchsorted(times, times[1:] - _LEAST_RATE_MS) - 1).clip(0)
    rates = 1_000 * (rows[1:] - rows[earlier]).clip(0) / (times[1:] - times[earlier]).clip(1_000)
    xs, ys = times.repeat(2)[1:-1], rates.repeat(2)
    if len(xs) and 1_000 * now > xs[-1] + _IDLE_MS:
        return np.append(xs, xs[-1]), np.append(ys, 0)
    return xs, ys
