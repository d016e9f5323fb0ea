"""The JSON events that users produce and consume. `schemas/` is generated from these."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from streams.limits import MAX_WEIGHT

Id = str | int | float
Label = str | bool | int | float


def keys_of(ids: list[Id]) -> list[bytes]:
    return list(map(str.encode, map(str, ids)))


class Instance(BaseModel):
    """A record on `<model>.instances`: it is predicted, and then learned if it has a label."""

    id: Id | None = Field(
        default=None, description="Without it the Kafka key serves, and then `partition:offset`."
    )
    features: dict[str, str | bool | float | None] = Field(
        description="Values by column name. A null or absent value is missing."
    )
    label: Label | None = Field(default=None, description="A class, or in regression a number.")
    weight: float | None = Field(
        default=None,
        ge=0,
        le=MAX_WEIGHT,
        description="How much the row counts in learning, against other rows. 1 if not given.",
    )


class Effect(BaseModel):
    feature: str
    effect: float = Field(
        description="What the feature added to the log odds of the predicted class against the "
        "next likeliest, or in regression to the prediction."
    )


class Prediction(BaseModel):
    """A record on `<model>.predictions`, keyed by its id."""

    id: Id
    seq: int = Field(ge=0, description="The instance's place in the order of learning, from 0.")
    prediction: Label | None = Field(
        description="The likeliest class, spelled as first seen, or in regression a number. "
        "Null until a label has been seen."
    )
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        default={}, description="One entry for each class seen so far. Absent in regression."
    )
    explanation: list[Effect] = Field(
        default=[], description="The largest effects first. Absent unless `explain` is set."
    )


class DriftReport(BaseModel):
    """A record on `<model>.metrics`: the model's error has jumped, and it is regrowing trees."""

    seq: int = Field(ge=0, description="Its place among the model's metrics, from 0.")
    kind: Literal["drift"] = Field(default="drift", description="Skip kinds that you do not know.")
    rows_predicted: int = Field(description="The `seq` of the first prediction after the report.")
    learned_rows: int
    error_before: float = Field(description="From 0 to 1, over about the last 3,000 labels.")
    error_now: float = Field(description="The same over about the last 200.")
    members_replaced: int


class DeadLetter(BaseModel):
    """A record on `<model>.dead-letters`: an input record that could not be used."""

    seq: int = Field(ge=0, description="Its place among the model's dead letters, from 0.")
    reason: str
    topic: str
    partition: int
    offset: int
    key_base64: str | None
    value_base64: str
    value_preview: str = Field(description="The start of the value as text, for people to read.")
    truncated: bool = Field(
        description="True if the key or value was too large to copy whole. "
        "The original is still at `topic`, `partition` and `offset`."
    )
