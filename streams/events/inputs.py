"""What a model says of sudden changes in its input, its scores and its labels."""

from typing import Literal, get_args

from pydantic import BaseModel, Field

ProblemKind = Literal[
    "scale",
    "distribution",
    "missing_values",
    "vanished_column",
    "new_column",
    "labelled_only",
    "scores",
    "label_shift",
    "score_collapse",
]


class InputProblem(BaseModel):
    kind: str = Field(
        description=f"In one fixed word: {', '.join(get_args(ProblemKind))}. More may come."
    )
    column: str | None = Field(
        default=None, description="Absent if it is about the scores or the labels."
    )
    message: str = Field(description="What has changed, as a sentence.")
    since_seq: int = Field(description="The `seq` of about the row at which it was noticed.")
