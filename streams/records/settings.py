from typing import Literal

from pydantic import BaseModel, ConfigDict, field_validator

from streams.base.names import Names


class FieldSettings(BaseModel):
    """Which field of a record is what. docs/reference/settings.md explains each."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id_field: str | None = None
    target: str | None = None
    weight_field: str | None = None
    ignore: Names = ()
    pass_through: Names = ()
    output_key: Literal["id", "input"] = "id"

    @property
    def is_flat(self) -> bool:
        """Otherwise records are instance events, with their values under `features`."""
        return self.id_field is not None or self.target is not None

    @field_validator("pass_through")
    @classmethod
    def _without_patterns(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if any("*" in name for name in names):
            raise ValueError("name each field, or an object that holds them, with no *")
        return names

    @field_validator("output_key", mode="before")
    @classmethod
    def _in_any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value
