"""Commands to a running model, and its replies. Each takes effect at one place in its log."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from streams.base.arrays import Bytes
from streams.events.public import DetectionScore, OfAShard, Score


class Command(NamedTuple):
    id: str  # A repeat has the same.
    name: str  # as in `riparian model`, or `keep` or `prune`, which a worker sends by itself
    time_ms: int  # by its sender's clock
    arguments: dict[str, Any]
    is_query: bool = False  # It only says what it would do.
    after_version: int = 0  # From the first shard to the others, so that all number versions alike.


class FilePiece(NamedTuple):
    """Of the model file that a later command names by its id."""

    command_id: str
    number: int
    content: Bytes


class Version(BaseModel):
    """A state that a model has kept, and can go back to."""

    number: int = Field(description="The `model_version` of the predictions that followed it.")
    time_ms: int
    seq: int = Field(description="Of the first prediction that followed it.")
    learned_rows: int
    reason: str = Field(description="Such as `hourly`, `tag`, `before rollback` or `rollback`.")
    tags: list[str] = []
    recent: Score | None = Field(default=None, description="Over the last 1,000 scored labels.")
    detection: DetectionScore | None = Field(default=None, description="Over the newest labels.")
    has_history: bool = Field(default=True, description="False if that was too large to keep.")


class CommandReport(OfAShard):
    """A record on `<model>.metrics`: a command has taken effect, or has been refused."""

    seq: int = Field(ge=0, description="Its place among the model's metrics, from 0.")
    kind: Literal["command"] = "command"
    id: str
    command: str = Field(description="As in `riparian model`, or `keep` for an hourly version.")
    time_ms: int = Field(description="When it was sent.")
    rows_predicted: int = Field(description="The `seq` of the first prediction after it.")
    model_version: int = Field(description="Of that prediction.")
    summary: str = Field(description="What was done, or why not, as a sentence.")
    notes: list[str] = Field(default=[], description="What was lost, or is worth knowing.")
    shards: int | None = Field(default=None, description="How many report on it, if not just one.")
    is_refused: bool = False
    is_query: bool = Field(default=False, description="It only asked, and changed nothing.")
    versions: list[Version] | None = Field(default=None, description="In reply to `versions`.")
    purges: int | None = Field(
        default=None,
        description="If it removes data from the internal topics, that purge's number.",
    )
