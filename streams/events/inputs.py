"""What a model says of its input, which needs no labels."""

from pydantic import BaseModel, Field


class InputProblem(BaseModel):
    kind: str = Field(description="In one fixed word.")
    column: str | None = Field(default=None, description="Absent if it is about the scores.")
    message: str = Field(description="What has changed, as a sentence.")
    since_seq: int = Field(description="The `seq` of about the row at which it was noticed.")
