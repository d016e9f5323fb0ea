from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class LearnerSettings(BaseModel):
    """Everything that shapes predictions, apart from the rows. docs/settings.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    preset: Literal["oza"] = "oza"
    # members x (buffer_size + 2) items must fit the ordinal of a position.
    members: int = Field(default=10, ge=1, le=1_000)
    grace_period: int = Field(default=200, ge=1, le=10**9)
    delta: float = Field(default=1e-7, gt=0, lt=1)
    tie_threshold: float = Field(default=0.05, ge=0, allow_inf_nan=False)
    split_lag: int = Field(default=8_000, ge=0, le=1_000_000)
    waiting_leaf: Literal["keep", "throw_away"] = "keep"
    buffer_size: int = Field(default=1_000, ge=0, le=10_000)
    max_leaves: int = Field(default=1_024, ge=1, le=65_536)
    seed: int = Field(default=0, ge=0, lt=2**63)
