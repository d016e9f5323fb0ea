"""The JSON events that users produce and consume. `schemas/` is generated from these."""

from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, Field

from streams.base.limits import MAX_WEIGHT
from streams.events.inputs import InputProblem

Id = str | int | float
Label = str | bool | int | float
Features = dict[str, Any] | list[Any]


def keys_of(ids: list[Id]) -> list[bytes]:
    if set(map(type, ids)) == {int}:
        return orjson.dumps(ids)[1:-1].split(b",")
    return list(map(str.encode, map(str, ids)))


class Instance(BaseModel):
    """A record on `<model>.instances`: it is predicted, and then learned if it has a label."""

    id: Id | None = Field(
        default=None, description="Without it the Kafka key serves, and then `partition:offset`."
    )
    features: Features = Field(
        description="Values by column name. A null or absent value is missing. Nested objects and "
        "arrays get dotted names."
    )
    label: Label | None = Field(default=None, description="A class, or in regression a number.")
    weight: float | None = Field(
        default=None,
        ge=0,
        le=MAX_WEIGHT,
        description="How much the row counts in learning, against other rows. 1 if not given.",
    )


class LabelEvent(BaseModel):
    """A record on `<model>.labels`: an instance's label, or a row to learn without predicting."""

    id: Id | None = Field(
        default=None, description="The instance's id. Without it the Kafka key serves."
    )
    label: Label
    features: Features | None = Field(
        default=None, description="If given, these are learned, and no instance is needed."
    )
    weight: float | None = Field(
        default=None, ge=0, le=MAX_WEIGHT, description="Multiplies the instance's weight."
    )
    replaces: bool | None = Field(
        default=None, description="True if it corrects an earlier label of the same id."
    )


class OfAShard(BaseModel):
    shard: int | None = Field(
        default=None,
        ge=0,
        exclude_if=lambda shard: shard is None,
        description="The shard that it is from. `seq` and all counts are that shard's own. Absent "
        "unless the model has shards.",
    )


class Effect(BaseModel):
    feature: str
    effect: float = Field(
        description="What the feature added to the log odds of the predicted class against the "
        "next likeliest, or in regression to the prediction."
    )


class Prediction(OfAShard):
    """A record on `<model>.predictions`, keyed by its id unless `output_key` says otherwise."""

    id: Id
    seq: int = Field(ge=0, description="The instance's place in the order of learning, from 0.")
    prediction: Label | None = Field(
        description="The likeliest class, spelled as first seen, or in regression a number. "
        "Null until a label has been seen."
    )
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        default={}, description="One entry for each class seen so far. Absent in regression."
    )
    lower: float | None = Field(
        default=None,
        description="In regression, the ends of a range that holds the label in the share of rows "
        "that `interval` gives. Absent unless that is set, and null while the prediction is.",
    )
    upper: float | None = Field(default=None, description="See `lower`.")
    alert: bool = Field(
        default=False,
        description="Whether its probability of the positive class is among the highest of recent "
        "rows. Absent unless `alert_rate` is set.",
    )
    model_version: int = Field(
        default=0, ge=0, description="The version of the model that made it. Always present."
    )
    event_time_ms: int | None = Field(
        default=None,
        description="The instance's `time_field` if that is set, and otherwise its Kafka "
        "timestamp, in milliseconds since 1970. Absent if it has none.",
    )
    pass_through: dict[str, Any] = Field(
        default={},
        description="The instance's fields that the setting of this name lists, with null for "
        "any that it lacks. Absent unless that is set.",
    )
    explanation: list[Effect] = Field(
        default=[], description="The largest effects first. Absent unless `explain` is set."
    )


class DriftReport(OfAShard):
    """A record on `<model>.metrics`: the model's error has jumped, and it is regrowing trees."""

    seq: int = Field(ge=0, description="Its place among the model's metrics, from 0.")
    kind: Literal["drift"] = Field(default="drift", description="Skip kinds that you do not know.")
    rows_predicted: int = Field(description="The `seq` of the first prediction after the report.")
    learned_rows: int
    error_before: float = Field(description="From 0 to 1, over about the last 3,000 labels.")
    error_now: float = Field(description="The same over about the last 200.")
    members_replaced: int


class LabelFates(BaseModel):
    """Each label counts once, as soon as it comes, and moves to another count if its fate turns."""

    used: int = Field(default=0, description="It met its instance, or brought its own features.")
    repeated: int = Field(default=0, description="Its row had a label already.")
    late: int = Field(default=0, description="It came after its row's wait had ended.")
    left_out: int = Field(default=0, description="Its row was left out for want of room.")
    unknown_id: int = Field(default=0, description="No instance has had its id so far.")

    @property
    def lost(self) -> int:
        return self.late + self.left_out + self.unknown_id

    @property
    def total(self) -> int:
        return self.used + self.repeated + self.lost


class LabelReport(OfAShard):
    """A record on `<model>.metrics`: what has become of the labels, since the model's start."""

    seq: int = Field(ge=0, description="Its place among the model's metrics, from 0.")
    kind: Literal["labels"] = "labels"
    rows_predicted: int
    learned_rows: int
    waiting_rows: int = Field(description="Instances that wait for a label now.")
    waiting_labels: int = Field(description="Labels that wait for an instance now.")
    queued: int = Field(description="Rows that have a label, and wait their turn to be learned.")
    matched: int = Field(description="Labels that have met their instance.")
    with_features: int = Field(description="Labels that brought their own features.")
    repeated: int = Field(description="Labels for a row that had one. They are not learned.")
    corrected: int = Field(default=0, description="Labels that replaced an earlier one.")
    unmatched: int = Field(description="Labels that were dropped without meeting an instance.")
    expired: int = Field(description="Instances that gave up waiting for a label.")
    cut_short: int = Field(description="Of those two, the ones that left early for want of room.")
    skipped: int = Field(description="Tombstones, deletes, and updates that set no label.")
    overall: LabelFates = LabelFates()
    recent: LabelFates = Field(default=LabelFates(), description="Of the last 500 to 1,000 labels.")
    sample_rate: float = Field(
        default=1.0,
        description="About what share of instances has room for a whole wait, as of the last 500 "
        "to 1,000.",
    )
    bad_timestamps: int = Field(default=0, description="Records whose timestamp was not believed.")
    recent_bad_timestamp_share: float = Field(
        default=0.0, description="Their share of the last 500 to 1,000 records."
    )


class ClassScore(BaseModel):
    """Each baseline is judged on what it would have said when the instance was predicted."""

    scored: int = Field(description="Labels that were held against the prediction sent.")
    accuracy: float
    no_change_accuracy: float = Field(description="Of saying the last label learned.")
    majority_accuracy: float = Field(description="Of saying the most frequent label so far.")

    @classmethod
    def of(cls, scored: int, own: float, no_change: float, usual: float) -> "ClassScore":
        return cls(
            scored=scored, accuracy=own, no_change_accuracy=no_change, majority_accuracy=usual
        )

    @property
    def figures(self) -> dict[str, float]:
        return {
            "model": self.accuracy,
            "no_change": self.no_change_accuracy,
            "majority": self.majority_accuracy,
        }


class RegressionScore(BaseModel):
    """Each baseline is judged on what it would have said when the instance was predicted."""

    scored: int = Field(description="Labels that were held against the prediction sent.")
    mae: float
    no_change_mae: float = Field(description="Of saying the last label learned.")
    mean_mae: float = Field(description="Of saying the mean of the labels so far.")

    @classmethod
    def of(cls, scored: int, own: float, no_change: float, usual: float) -> "RegressionScore":
        return cls(scored=scored, mae=own, no_change_mae=no_change, mean_mae=usual)

    @property
    def figures(self) -> dict[str, float]:
        return {"model": self.mae, "no_change": self.no_change_mae, "mean": self.mean_mae}


Score = ClassScore | RegressionScore


def pooled_score(scores: list[Score]) -> Score | None:
    """Of several shards' labels together."""
    if not (scored := sum(each.scored for each in scores)):
        return None
    means = (
        sum(each.scored * each.figures[name] for each in scores) / scored
        for name in scores[0].figures
    )
    return scores[0].of(scored, *means)


class DetectionScore(BaseModel):
    """How well the positive class was found. A figure is absent while it would divide by 0."""

    average_precision: float | None = None
    roc_auc: float | None = None
    precision: float | None = Field(default=None, description="Of `prediction`, as is `recall`.")
    recall: float | None = None
    base_rate: float = Field(description="The share of positives among the labels.")
    alert_precision: float | None = None
    alert_recall: float | None = None
    alert_share: float | None = Field(default=None, description="Of the labelled rows.")
    positives: int
    scored: int = Field(description="Labels that were held against the probability sent.")
    span_seconds: float | None = Field(
        default=None, description="The event time that passed while those labels came."
    )


class Detection(BaseModel):
    positive: Label = Field(description="The class that these scores are about.")
    overall: DetectionScore
    recent: DetectionScore = Field(
        description="Over the newest labels: at least 2,000, with 200 positives, if there are."
    )


class ProgressReport(OfAShard):
    """A record on `<model>.metrics`: how far the model has come, and how well it predicts."""

    seq: int = Field(ge=0, description="Its place among the model's metrics, from 0.")
    kind: Literal["progress"] = "progress"
    rows_predicted: int
    learned_rows: int
    dead_letters: int
    drifts: int
    model_version: int = Field(default=0, description="That of the next prediction.")
    is_frozen: bool = Field(default=False, description="Whether a command has stopped learning.")
    entities: list[str] = Field(default=[], description="The columns whose history is kept.")
    alerts: int | None = Field(default=None, description="Absent unless `alert_rate` is set.")
    detection: Detection | None = Field(
        default=None, description="For two classes or a named `positive`, once a label is scored."
    )
    input_problems: list[InputProblem] = Field(default=[], description="Those that last.")
    positive_problem: str | None = Field(
        default=None, description="Why `positive` or `alert_rate` does not work as it should."
    )
    overall: Score | None = Field(default=None, description="Absent until a label is scored.")
    recent: Score | None = Field(default=None, description="Over the last 1,000 scored labels.")
    unscored: int = Field(
        default=0, description="Labels whose row had a null prediction. No score covers them."
    )
    expired_unread: int = Field(
        default=0,
        description="Input records that Kafka deleted before they were read, counted by their "
        "offsets.",
    )
    expired_unread_at_ms: int | None = Field(
        default=None, description="When the last of them was noticed. Absent if there are none."
    )


class WorkerReport(OfAShard):
    """A record on `<model>.metrics`: what the aggregator's worker measures now and then."""

    kind: Literal["worker"] = "worker"
    after_seq: int = Field(description="The last `seq` before it in its partition, or -1.")
    rows_predicted: int
    memory_bytes: int = Field(description="Resident, of the whole process.")
    importance: dict[str, float] = Field(
        description="The 20 features that matter most, largest first, each with its share of 1. "
        "Empty if there is nothing to measure it on yet."
    )


class StallReport(OfAShard):
    """A record on `<model>.metrics`: predictions wait for statistics, or have stopped waiting."""

    kind: Literal["stall"] = "stall"
    after_seq: int = Field(description="The last `seq` before it in its partition, or -1.")
    rows_predicted: int
    awaited_slices: list[int] = Field(description="Empty when the stall is over.")
    seconds: float = Field(description="How long it has lasted.")


class DeadLetter(OfAShard):
    """A record on `<model>.dead-letters`: an input record that could not be used."""

    seq: int = Field(ge=0, description="Its place among the model's dead letters, from 0.")
    kind: str = Field(description="The reason in one fixed word, such as `not_json`.")
    reason: str
    topic: str
    partition: int
    offset: int
    timestamp_ms: int | None = Field(default=None, description="The record's Kafka timestamp.")
    key_base64: str | None
    value_base64: str
    value_preview: str = Field(description="The start of the value as text, for people to read.")
    truncated: bool = Field(
        description="True if the key or value was too large to copy whole, or was rebuilt. "
        "The original is still at `topic`, `partition` and `offset`."
    )
