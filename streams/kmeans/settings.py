from pydantic import BaseModel, ConfigDict, Field

from streams.limits import MAX_CLUSTERS

MAX_WINDOW = 10**11  # Exact sums have room for no more chunks than these fill.


class RunSettings(BaseModel):
    """Everything that shapes a clustering, apart from the points. docs/kmeans.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    k: int | None = Field(default=None, ge=1, le=MAX_CLUSTERS)
    seed: int = Field(default=0, ge=0, lt=2**63)
    restarts: int = Field(default=1, ge=1, le=1_000)
    tolerance: float = Field(default=1e-6, ge=0, lt=1)
    max_rounds: int = Field(default=300, ge=1, le=100_000)
    standardize: bool = False


class ControllerSettings(RunSettings):
    window: int = Field(default=1_000_000, ge=1, le=MAX_WINDOW)
    run_every: int | None = Field(default=None, ge=1, le=MAX_WINDOW)
