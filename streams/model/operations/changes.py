"""A running model's settings: which can change, and what it keeps of its learning when they do."""

import difflib
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from streams.base.errors import RefusalError, UnusableRecordError, counted, listed, quoted
from streams.base.limits import MAX_EXPLAINED, MAX_SHARDS, MAX_SLICES
from streams.base.names import Names, matcher_of
from streams.events.shards import Layout
from streams.join.settings import JoinSettings
from streams.model.learned import Learned
from streams.model.model_file import check_model
from streams.model.saved_model import SavedModel
from streams.store.store import Store
from streams.trees.settings import BY_PRESET, LearnerSettings
from streams.trees.stacked.learner import StackedLearner
from streams.values.labels import checked_label

# Waiting rows and their labels have been read and dated by these.
_FIXED = ("task", "time_field")
_OF_COLUMNS = ("categorical", "timestamps", "text")
_BOUNDS = {
    "label_wait_seconds": "Rows that have waited longer stop waiting.",
    "waiting_rows": "Waiting rows beyond that are dropped.",
    "waiting_mb": "Waiting rows beyond that are dropped.",
    "history_mb": "Idle entities beyond that are forgotten.",
    "versions_mb": "Versions beyond that are deleted.",
}


class Configuration(BaseModel):
    """A model's settings as commands have left them. It goes out whenever it changes."""

    change: int = 0  # Of two, the higher is the later.
    learner: LearnerSettings
    slices: int = Field(ge=1, le=MAX_SLICES)
    ignore: Names | None = None  # With None, these two are each worker's own.
    explain: int | None = Field(default=None, ge=0, le=MAX_EXPLAINED)
    layout: Layout = Layout()
    # For each raise, by its number of shards: where ingest must go back to, by input partition.
    rewinds: dict[str, dict[str, int]] = {}


OWN_KEYS = ("slices", "ignore", "explain")
KEYS = {*LearnerSettings.model_fields, *JoinSettings.model_fields, *OWN_KEYS, "shards", "shard_by"}


def changed(
    old: Configuration, join: JoinSettings, values: dict[str, Any]
) -> tuple[Configuration, JoinSettings]:
    if unknown := sorted(values.keys() - KEYS):
        raise RefusalError(f"The model's workers know no setting {listed(unknown)}. Upgrade them.")

    def merged(kept: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
        """None stands for the default."""
        both = kept | {key: value for key, value in values.items() if key in keys}
        return {key: value for key, value in both.items() if value is not None}

    # Another preset brings its own defaults.
    is_other = values.get("preset", old.learner.preset) != old.learner.preset
    kept = old.learner.model_dump(exclude=set(BY_PRESET) if is_other else None)
    try:
        learner = LearnerSettings.model_validate(merged(kept, LearnerSettings.model_fields))
        new = Configuration.model_validate(merged(dict(old) | {"learner": learner}, OWN_KEYS))
        join = JoinSettings.model_validate(merged(join.model_dump(), JoinSettings.model_fields))
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise RefusalError(f"{problem['loc'][0]} is not valid: {message}.") from None
    for key in _FIXED:
        if (own := getattr(old.learner, key)) != (other := getattr(learner, key)):
            raise RefusalError(
                f"The model's {key} is {own or 'not set'}, and cannot become {other or 'unset'}: "
                "its waiting rows depend on it. Start a model under a new name."
            )
    try:
        if (label := join.expired_label) is not None:
            checked_label(label, learner.is_regression)
    except UnusableRecordError as error:
        raise RefusalError(f"expired_label is not valid: {error}.") from None
    if learner.time_field and matcher_of(new.ignore or ())(learner.time_field):
        raise RefusalError(f'"{learner.time_field}" is the time_field, and cannot be ignored.')
    return _with_layout(new, values), join


def _with_layout(new: Configuration, values: dict[str, Any]) -> Configuration:
    old = new.layout
    count, by = values.get("shards", old.count), values.get("shard_by", old.by)
    if not old.count <= count <= MAX_SHARDS:
        raise RefusalError(
            f"The model has {counted(old.count, 'shard')}. That can only be raised, to at most "
            f"{MAX_SHARDS}."
        )
    if by != old.by and old.count > 1:
        raise RefusalError(
            f"The model's shards go by {quoted(old.by) if old.by else 'the id'}, and hold its "
            "history. For another shard_by, start a model under a new name."
        )
    if by and matcher_of(new.ignore or ())(by):
        raise RefusalError(f"{quoted(by)} is the shard_by, and cannot be ignored.")
    if count > 1 and values.get("slices", 1) > 1:
        raise RefusalError("Each shard has one slice. To use more workers, raise shards.")
    layout = Layout(counts=old.counts, by=by).raised_to(count)
    return new.model_copy(update={"layout": layout, "slices": 1 if count > 1 else new.slices})


def refitted(model: SavedModel, settings: LearnerSettings) -> tuple[SavedModel | None, list[str]]:
    """As much of it as is sound under other settings, and sentences on what is not kept."""
    old = model.settings
    notes = [
        f"{key} changes how {listed(sorted(columns))} is read, so that is learned anew."
        for key in _OF_COLUMNS
        if (columns := ({*getattr(old, key)} ^ {*getattr(settings, key)}) - {"none"})
    ]
    if old.preset == settings.preset:
        if _is_sound(candidate := model._replace(settings=settings)):
            return candidate, notes
        learned = Learned.of(model)
        if isinstance(learned.learner, StackedLearner):
            learned.learner.replant(settings)
            candidate = candidate._replace(arrays=model.arrays | learned.learner.saved())
            if _is_sound(candidate):
                lost = "The members start again from the newest rows. The boosted trees stay."
                return candidate, [lost, *notes]
    return None, ["Nothing that was learned fits these settings. Only history is kept."]


def notes_on_bounds(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [
        f"{key} is lower than it was. {loss}"
        for key, loss in _BOUNDS.items()
        if new[key] is not None and (old[key] is None or new[key] < old[key])
    ]


def notes_on_entities(kept: list[str], old: LearnerSettings, new: LearnerSettings) -> list[str]:
    """`kept` are those that have a history now."""
    if not new.entities or new.entities == old.entities:
        return []
    leaving = [name for name in kept if name not in new.entities]
    coming = [name for name in new.entities if name not in kept and not new.has_no_history]
    return [f"The history of {listed(leaving)} is dropped."] * bool(leaving) + [
        f"The history of {listed(coming)} starts now."
    ] * bool(coming)


def check_shard_by(by: str | None, columns: set[str]) -> None:
    """It can never be changed again."""
    if by and columns and by not in columns:
        close = difflib.get_close_matches(by, columns, n=1)
        advice = f"Did you mean {quoted(close[0])}?" if close else "It must not be ignored."
        raise RefusalError(f"The model has no column {quoted(by)} to shard by. {advice}")


def notes_on_shards(old: Layout, new: Layout, entities: list[str]) -> list[str]:
    if new.count == old.count:
        return []
    notes = [
        "Each new shard starts from its parent's state, and then learns only its own rows. Rows "
        "that wait for a label stay with the parent. Shards cannot be merged again."
    ]
    if split := [name for name in entities if name != new.by]:
        notes.append(f"From now on each shard has only a part of the history of {listed(split)}.")
    if (most := max(new.shares)) > min(new.shares):
        notes.append(f"The shards are uneven: the largest gets {float(most):.0%} of the keys.")
    return notes


def blank(settings: LearnerSettings) -> SavedModel:
    learned = Learned(settings, 1, Store())
    return learned.saved(learned.learner.detached(), {})


def _is_sound(model: SavedModel) -> bool:
    try:
        check_model(model.settings, model.vocabulary, model.arrays)
    except ValueError:
        return False
    return True
