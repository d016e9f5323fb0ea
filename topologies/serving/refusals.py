"""What a request may hold, and what it is told if it is refused."""

from pydantic import BaseModel, Field

# Parsing holds up all other requests. This is also about what Kafka takes as a record.
MAX_BODY_BYTES = 1_000_000
MAX_ROWS = 10_000
MAX_ANSWERED_VALUES = 1_000_000  # probabilities and effects
MAX_EXPANDED_BYTES = 16_000_000  # of tensors, once every row names its columns


class Problem(BaseModel):
    """The body of every answer that is not a 200."""

    error: str = Field(description="The cause, for people.")
    kind: str = Field(description="The cause in one fixed word, such as `not_json`.")
    row: int | None = Field(default=None, description="The instance at fault in a list, from 0.")


class RequestError(Exception):
    def __init__(self, status: int, kind: str, reason: str, row: int | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.problem = Problem(
            error=reason if row is None else f"row {row}: {reason}", kind=kind, row=row
        )


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise RequestError(413, "too_large", f"{rows:,} rows, and the limit is {MAX_ROWS:,}")
