"""`riparian status`. For people it fits 80 columns, unless a name is very long."""

import asyncio
import re
import textwrap
from collections.abc import Iterator, Mapping

from streams.base.errors import RiparianError, amount, printable, quoted
from streams.events.public import ClassScore, DetectionScore, LabelFates, Score
from streams.values.labels import class_name
from topologies.kafka.connection import Connection
from topologies.monitoring.status.detection import MEASURES, POOLED_NOTE, side_by_side, time_span
from topologies.monitoring.status.models import (
    AppStatus,
    Comparison,
    JobQueueStatus,
    KMeansStatus,
    ModelStatus,
    RoleStatus,
    ShardStatus,
    Status,
)
from topologies.monitoring.status.monitor import Monitor
from topologies.settings.environment import Settings

_WIDTH, _INDENT, _UNKNOWN = 80, "  ", "?"


def print_status(settings: Settings, names: list[str], as_json: bool) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,200}", name):
            raise RiparianError(f"{quoted(name)} cannot be a model's name.")
    asyncio.run(_print_status(settings, names, as_json))


async def _print_status(settings: Settings, names: list[str], as_json: bool) -> None:
    """It returns nothing, since `asyncio.run` would spend time on the `repr` of a result."""
    monitor = Monitor(Connection(settings.broker, settings))
    status = await monitor.status(names, is_only_look=True)
    if as_json:
        print(status.model_dump_json())
    elif lines := lines_of(status):
        print("\n".join(lines))
    else:
        print(
            f"No model on {settings.broker[0]}, and no k-means service or job queue, or none "
            "that this Kafka user may see."
        )


def lines_of(status: Status) -> list[str]:
    sections = [*map(_model, status.models), *map(_comparison, status.comparisons)]
    sections += [*map(_kmeans, status.kmeans), *map(_job_queue, status.job_queues)]
    return [printable(line) for section in sections for line in ("", *section)][1:]


def _head(app: AppStatus, kind: str | None, figures: Mapping[str, str]) -> Iterator[str]:
    source = f", reads {app.input_topic}" if app.input_topic else ""
    yield from _wrapped(f"{app.name}: {kind}{source}" if kind else f"{app.name}{source}")
    for problem in app.problems:
        yield from _wrapped(problem, f"{_INDENT}! ")
    for name, value in figures.items():
        yield from _wrapped(value, f"{_INDENT}{name:<14}")


def _roles(app: AppStatus) -> Iterator[str]:
    yield ""
    yield from _table([["role", "workers", "lag", "snapshot", ""], *map(_role, app.roles)])


def _kmeans(service: KMeansStatus) -> Iterator[str]:
    figures = {"workers": _count(service.workers), "runs": _by_state(service.runs)}
    if (age := service.last_finished_age_seconds) is not None:
        figures["last finished"] = f"{service.last_finished_run}, {_ago(age)}"
    figures["dead letters"] = _count(service.dead_letters)
    yield from _head(service, "k-means", figures)
    yield from _roles(service)


def _job_queue(queue: JobQueueStatus) -> Iterator[str]:
    figures = {"workers": _count(queue.workers), "jobs": _by_state(queue.jobs)}
    figures["dead letters"] = _count(queue.dead_letters)
    yield from _head(queue, "training jobs", figures)
    yield from _roles(queue)


def _by_state(counts: Mapping[str, int] | None) -> str:
    if counts is None:
        return _UNKNOWN
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _model(model: ModelStatus) -> Iterator[str]:
    kind = model.task and f"{model.task}, {model.preset} preset"
    yield from _head(model, ", ".join(filter(None, (kind, model.sharding))), _figures(model))
    if detection := model.detection:
        yield ""
        spans = {"recent": detection.recent, "overall": detection.overall}
        yield from _detections(f"class {class_name(detection.positive)}", spans)
        yield from _wrapped(POOLED_NOTE, _INDENT) if model.shards else ()
    if model.overall:
        yield ""
        yield from _scores({"recent": model.recent, "overall": model.overall})
    if model.fates:
        yield ""
        yield from _fates(model.fates)
    yield from _roles(model)
    if model.shards:
        yield ""
        yield from _shards(model)


def _shards(model: ModelStatus) -> Iterator[str]:
    """Its shares and scores are the recent ones."""
    heads = ["shard", "rows", "lag", "MAE" if model.task == "regression" else "accuracy"]
    heads += ["avg precision"] * bool(model.detection)
    shown = model.shards_to_show
    rows = [[*_shard(each)[: len(heads)], each.state * each.is_in_trouble] for each in shown]
    yield from _table([[*heads, ""], *rows])
    if hidden := len(model.shards) - len(shown):
        yield f"{_INDENT}And {hidden:,} more, which --json lists."


def _shard(shard: ShardStatus) -> list[str]:
    precision = shard.detection.recent.average_precision if shard.detection else None
    return [
        str(shard.shard),
        "-" if shard.share is None else f"{shard.share:.1%}",
        _lag(shard.roles[0]),
        _spelled(shard.recent)[0] if shard.recent else "-",
        "-" if precision is None else MEASURES["average_precision"][1](precision),
    ]


def _figures(model: ModelStatus) -> dict[str, str]:
    if model.report_age_seconds is None:
        return {"last report": "none found"}
    drifted, last = model.last_drift_age_seconds, model.last_command
    command = last and f"{last.command}, {_ago(last.age_seconds)}: {last.summary}"
    figures = {
        "last report": _ago(model.report_age_seconds),
        "rows": f"{_count(model.rows_predicted)} predicted, {_count(model.learned_rows)} learned",
        **({"entities": ", ".join(model.entities)} if model.entities else {}),
        **({} if model.alerts is None else {"alerts": _count(model.alerts)}),
        "waiting": f"{_count(model.waiting_rows)} for a label, "
        f"{_count(model.waiting_labels)} for an instance",
        **model.remarks,
        **({"lost input": f"{lost:,} expired unread"} if (lost := model.expired_unread) else {}),
        "version": _count(model.model_version)
        + ", frozen: it learns nothing" * bool(model.is_frozen),
        **({"last command": command} if command else {}),
        "dead letters": _count(model.dead_letters),
        "drifts": _count(model.drifts) + ("" if drifted is None else f", the last {_ago(drifted)}"),
    }
    worker = "largest worker with an aggregator" if model.shards else "aggregator's worker"
    memory = model.memory_bytes and f"{model.memory_bytes / 1e6:,.0f} MB in the {worker}"
    return figures | {"memory": memory or _UNKNOWN}


def _fates(fates: Mapping[str, LabelFates]) -> Iterator[str]:
    heads = [name.replace("_", " ") for name in LabelFates.model_fields]
    rows = [[span, *(_count(count) for _, count in each)] for span, each in fates.items()]
    return _table([["labels", *heads], *rows])


def _role(role: RoleStatus) -> list[str]:
    age = role.snapshot_age_seconds
    return [
        role.name,
        "none" if role.workers == 0 else _count(role.workers),
        _lag(role),
        "-" if age is None else _ago(age),
        "behind" if role.is_behind else "",
    ]


def _lag(role: RoleStatus) -> str:
    return f"{role.lag:,} {role.lag_unit}" if role.lag else _count(role.lag)


def _comparison(comparison: Comparison) -> Iterator[str]:
    yield f"Models that read {comparison.input_topic}"
    for verdict in comparison.verdicts:
        yield from _wrapped(verdict.summary, _INDENT)
    if comparison.verdicts:
        yield ""
    if detections := comparison.detections:
        yield from _detections("recent", {name: each.recent for name, each in detections.items()})
        yield ""
    yield from _scores(comparison.scores)
    for note in comparison.notes:
        yield from _wrapped(note, _INDENT)


def _detections(title: str, scores: Mapping[str, DetectionScore]) -> Iterator[str]:
    spans = [each.span_seconds for each in scores.values()]
    figures = side_by_side(*scores.values()) | {
        "positives": [_count(each.positives) for each in scores.values()],
        "labels": [_count(each.scored) for each in scores.values()],
        "event time": ["-" if each is None else time_span(each) for each in spans],
    }
    return _table([[title, *scores], *([name, *cells] for name, cells in figures.items())])


def _scores(scores: Mapping[str, Score | None]) -> Iterator[str]:
    known = {name: score for name, score in scores.items() if score}
    if not known:
        return
    is_class = isinstance(next(iter(known.values())), ClassScore)
    heads = ("accuracy", "no change", "majority") if is_class else ("MAE", "no change", "mean")
    rows = [[name, _count(score.scored), *_spelled(score)] for name, score in known.items()]
    yield from _table([["", "labels", *heads], *rows])


def _spelled(score: Score) -> list[str]:
    is_class = isinstance(score, ClassScore)
    return [f"{each:.2%}" if is_class else amount(each) for each in score.figures.values()]


def _table(rows: list[list[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        rest = "".join(cell.rjust(width + 2) for cell, width in zip(cells, widths, strict=True))
        yield f"{_INDENT}{name:<{max(first, 12)}}{rest}".rstrip()


def _wrapped(text: str, start: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _count(count: int | None) -> str:
    return _UNKNOWN if count is None else f"{count:,}"


def _ago(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
