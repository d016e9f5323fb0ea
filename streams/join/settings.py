import re
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from streams.base.limits import MAX_COVERAGE
from streams.events.public import Label
from streams.values.durations import duration_ms_of


def _share_as_typed(value: object) -> object:
    percent = re.fullmatch(r"(\d*\.?\d+) ?%", str(value).strip())
    return float(f"{percent[1]}e-2") if percent else value


def _seconds_as_typed(value: object) -> object:
    ms = duration_ms_of(value) if isinstance(value, str) else None
    return value if ms is None else ms / 1_000


Share = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_share_as_typed)]
Coverage = Annotated[float, Field(gt=0, le=MAX_COVERAGE), BeforeValidator(_share_as_typed)]
Wait = Annotated[float, Field(ge=0, le=1e10), BeforeValidator(_seconds_as_typed)]


class JoinSettings(BaseModel):
    """Unlike the learner's, these may change in a model's life. See docs/reference/settings.md."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    label_wait_seconds: Wait = 7 * 24 * 3_600
    waiting_rows: int | None = Field(default=None, ge=0, le=1_000_000_000)
    waiting_mb: int | None = Field(default=None, ge=1, le=1_000_000)
    expired_label: Label | None = None
    positive: Label | None = None
    alert_rate: Share | None = None
    interval: Coverage | None = None
    versions_mb: int = Field(default=1_000, ge=1, le=1_000_000)

    @field_validator("waiting_rows", "waiting_mb", mode="before")
    @classmethod
    def _null_lifts_the_bound(cls, value: object) -> object:
        return None if str(value).strip().lower() in ("null", "none") else value
