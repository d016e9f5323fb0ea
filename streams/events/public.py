"""The JSON events that users produce and consume. `schemas/` is generated from these."""

from typing import Annotated

from pydantic import BaseModel, Field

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
    label: Label | None = None


class Prediction(BaseModel):
    """A record on `<model>.predictions`, keyed by its id."""

    id: Id
    seq: int = Field(ge=0, description="The instance's place in the order of learning, from 0.")
    prediction: Label | None = Field(
        description="The likeliest class, spelled as first seen. Null until a label has been seen."
    )
    probabilities: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(
        description="One entry for each class seen so far."
    )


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
