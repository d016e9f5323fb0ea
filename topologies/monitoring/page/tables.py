"""The tables of the live page: a model's figures, its challengers, and any app's agents."""

from collections.abc import Mapping, Sequence
from itertools import islice

from streams.events.public import ClassScore, LabelFates, Score
from topologies.monitoring.page.charts import bar, key
from topologies.monitoring.page.layout import (
    UNKNOWN,
    ago,
    count,
    empty,
    figure,
    notice,
    number,
    share,
    state,
    table,
    tiles,
)
from topologies.monitoring.page.markup import Content, Html, name, sentence, tag
from topologies.monitoring.status.detection import MEASURES, POOLED_NOTE, side_by_side
from topologies.monitoring.status.history import History
from topologies.monitoring.status.models import (
    AppStatus,
    Comparison,
    ModelStatus,
    RoleStatus,
    ShardStatus,
)

MAX_ROLES_SHOWN = 12
MAX_COMMANDS_SHOWN = 6
_PROBLEMS_OF_A_CHALLENGER = 3


def status_tiles(model: ModelStatus) -> Html:
    measure = "MAE" if model.task == "regression" else "accuracy"
    last = model.last_command
    megabytes = None if model.memory_bytes is None else model.memory_bytes / 1e6
    values: dict[str, Content] = {
        "rows predicted": _with_note(
            count(model.rows_predicted), _age("as of ", model.report_age_seconds)
        ),
        f"recent {measure}": _beside_baseline(model.recent),
        f"overall {measure}": [_beside_baseline(model.overall), _unscored(model)],
        **({"entities": name(", ".join(model.entities))} if model.entities else {}),
        **({} if model.alerts is None else {"alerts": count(model.alerts)}),
        "rows learned": _with_note(
            count(model.learned_rows), "frozen" if model.is_frozen else None
        ),
        "version": _with_note(
            count(model.model_version), last and _age(f"{last.command} ", last.age_seconds)
        ),
        "waiting for a label": _with_note(
            count(model.waiting_rows),
            f"{model.waiting_labels:,} labels wait too" if model.waiting_labels else None,
        ),
        "dead letters": count(model.dead_letters),
        **({"expired unread": count(model.expired_unread)} if model.expired_unread else {}),
        "drifts": _with_note(count(model.drifts), _age("last ", model.last_drift_age_seconds)),
        "memory": _with_note(
            f"{megabytes:,.0f} MB" if megabytes else count(None),
            "largest worker" if model.shards else None,
        ),
    }
    return tiles(values)


def verdicts(comparison: Comparison | None) -> Html:
    said = comparison.verdicts if comparison else []
    lines = [notice(sentence(each.summary), is_calm=True) for each in said]
    return tag("div", lines, class_="notices verdicts")


def comparison_table(comparison: Comparison, models: Sequence[ModelStatus], drawn: int) -> Html:
    """The first `drawn` models have curves. A challenger's trouble is no alarm for this page."""
    is_regression, rows, labels = models[0].task == "regression", [], {}
    for place, model in enumerate(models):
        score = comparison.scores.get(model.name)
        own, *baselines = _spelled(score)
        labels[model.name] = [key(place) if place < drawn else None, name(model.name)]
        scores = [tag("b", own), *baselines, count(score.scored if score else None)]
        rows.append(
            [labels[model.name], _state_of_model(model), name(model.preset or "?"), *scores]
        )
    measures = (
        ("MAE", "no-change", "mean") if is_regression else ("accuracy", "no-change", "majority")
    )
    troubles = [
        f"{model.name}: {problem}"
        for model in models[1:]
        for problem in model.problems[:_PROBLEMS_OF_A_CHALLENGER]
        if not model.is_stopped and problem not in models[0].problems
    ]
    return figure(
        "Models compared",
        ("on ", name(comparison.input_topic)),
        _detections_compared(comparison, labels) if comparison.detections else None,
        table(["model", "state", "preset", *measures, "labels"], rows),
        [tag("p", sentence(each)) for each in (*comparison.notes, *troubles)],
        is_wide=True,
    )


def _state_of_model(model: ModelStatus) -> Html:
    if model.is_stopped:
        return state("stopped", None)
    if any(role.is_behind for role in model.roles):
        return state("behind", None)
    return state("unknown", None) if model.workers is None else state("running", "good")


def _detections_compared(comparison: Comparison, labels: Mapping[str, Content]) -> Html:
    names = [each for each in labels if each in comparison.detections]
    scores = [comparison.detections[each].recent for each in names]
    figures = side_by_side(*scores, unknown=UNKNOWN)
    figures["positives"] = [count(each.positives) for each in scores]
    rows = zip([labels[each] for each in names], *figures.values(), strict=True)
    return table(["on recent labels", *figures], rows, words=1)


def commands_table(history: History, now: float) -> Html | None:
    rows = [
        [
            tag("b", command.command),
            tag("span", sentence(command.summary), class_="prose"),
            str(command.model_version),
            ago(now - time_ms / 1_000),
        ]
        for time_ms, command in islice(reversed(history.commands), MAX_COMMANDS_SHOWN)
    ]
    listing = table(["command", "effect", "version after", "when"], rows)
    return figure("Versions and commands", "the latest first", listing) if rows else None


def labels_table(model: ModelStatus) -> Html | None:
    """None for a model whose labels all come with their instances."""
    if not (model.fates or model.waiting_rows or model.expired_rows or model.bad_timestamps):
        return None
    heads = [each.replace("_", " ") for each in LabelFates.model_fields]
    rows = [[span, *(count(labels) for _, labels in each)] for span, each in model.fates.items()]
    return figure(
        "Labels",
        "that came apart from their instances",
        table(["", *heads], rows, words=1) if rows else empty("None has come yet."),
        tag("p", [f"{key.capitalize()}: {text}. " for key, text in model.remarks.items()]),
        is_wide=True,
    )


def shards_table(model: ModelStatus) -> Html | None:
    if not (shown := model.shards_to_show):
        return None
    measure = "MAE" if model.task == "regression" else "accuracy"
    heads = ["shard", "state", "recent rows", "predicted", "lag", f"recent {measure}"]
    heads += ["recent average precision"] * bool(model.detection)
    hidden = len(model.shards) - len(shown)
    return figure(
        "Shards",
        (f"{len(model.shards)}, by ", name(model.shard_by or "id")),
        table(heads, [_shard_row(each)[: len(heads)] for each in shown], words=3),
        tag("p", f"And {hidden:,} more.") if hidden else None,
        tag("p", f"The other figures are of all shards together. {POOLED_NOTE}")
        if model.detection
        else None,
        is_wide=True,
    )


def _shard_row(shard: ShardStatus) -> list[Content]:
    tone = "bad" if shard.is_in_trouble else "good" if shard.state == "running" else None
    precision = shard.detection.recent.average_precision if shard.detection else None
    return [
        f"shard {shard.shard}",
        state(shard.state, tone),
        [tag("span", bar(shard.share or 0), class_="track"), share(shard.share, 1)],
        count(shard.rows_predicted),
        _lag_of(shard.roles[0]),
        _spelled(shard.recent)[0],
        UNKNOWN if precision is None else MEASURES["average_precision"][1](precision),
    ]


def _lag_of(role: RoleStatus) -> str:
    return count(None) if role.lag is None else f"{role.lag:,} {role.lag_unit}"


def roles_table(app: AppStatus, is_wide: bool = False) -> Html:
    # Of many slices, those in trouble must be among the ones shown.
    roles = sorted(app.roles, key=lambda each: each.workers != 0 and not each.is_behind)
    rows = [
        [
            role.name,
            _state_of(role),
            count(role.workers),
            _lag_of(role),
            ago(role.snapshot_age_seconds),
        ]
        for role in app.roles
        if role in roles[:MAX_ROLES_SHOWN]
    ]
    hidden = len(roles) - len(rows)
    return figure(
        "Roles",
        ("of ", name(app.name)),
        table(["role", "state", "workers", "lag", "snapshot"], rows),
        tag("p", f"And {hidden:,} more.") if hidden else None,
        is_wide=is_wide,
    )


def _state_of(role: RoleStatus) -> Html:
    if role.workers == 0:
        return state("no worker", "bad")
    if role.is_behind:
        return state("behind", "bad")
    return state("unknown", None) if role.workers is None else state("running", "good")


def _age(words: str, seconds: float | None) -> Content:
    return None if seconds is None else (words, ago(seconds))


def _beside_baseline(score: Score | None) -> Content:
    """The stronger one. With a rare class, any model beats the no-change baseline."""
    if score is None:
        return number(None)
    spelled = dict(zip(score.figures, _spelled(score), strict=True))
    own, best_of = spelled.pop("model"), max if isinstance(score, ClassScore) else min
    best = best_of(spelled, key=score.figures.__getitem__)
    return _with_note(own, f"{best.replace('_', '-')} {spelled[best]}")


def _unscored(model: ModelStatus) -> Content:
    """Every new model has one such row, which alone is not worth a line."""
    is_worth_saying = model.unscored and model.unscored > 1
    return tag("small", f"{model.unscored:,} not scored") if is_worth_saying else None


def _with_note(value: str, note: Content) -> Content:
    return [value, tag("small", note) if note else None]


def _spelled(score: Score | None) -> list[str]:
    if score is None:
        return [number(None)] * 3
    return [
        share(each) if isinstance(score, ClassScore) else number(each)
        for each in score.figures.values()
    ]
