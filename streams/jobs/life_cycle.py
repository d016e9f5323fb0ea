"""The phases of a job, and what moves it between them."""

from typing import Literal, get_args

from streams.events.jobs import Outcome
from streams.events.jobs_public import End

ENDS: tuple[End, ...] = get_args(End)

Phase = Literal["queued", "running", "in_doubt", "inspecting"]
Signal = Literal["assign", "cancel", Outcome]

# An interrupted job is at once queued, failed or cancelled, by its retries and its user's wish.
NEXT: dict[tuple[Phase, Signal], Phase | End | Literal["interrupted"]] = {
    ("queued", "assign"): "running",
    ("queued", "cancel"): "cancelled",
    ("running", "cancel"): "running",  # until its processes are gone
    ("running", "succeeded"): "succeeded",
    ("running", "failed"): "failed",
    ("running", "cancelled"): "cancelled",
    ("running", "returned"): "interrupted",
    ("running", "lost"): "in_doubt",  # It may have exported just before.
    ("in_doubt", "assign"): "inspecting",
    ("in_doubt", "cancel"): "in_doubt",
    ("inspecting", "cancel"): "inspecting",
    ("inspecting", "succeeded"): "succeeded",
    ("inspecting", "failed"): "failed",
    ("inspecting", "no_output"): "interrupted",
    ("inspecting", "returned"): "in_doubt",
    ("inspecting", "lost"): "in_doubt",
}
