"""Whether a model loses labels or input, and why. `status`, the page and Prometheus ask here."""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from streams.events.public import LabelReport

Cause = Literal["late", "unknown_id", "no_room", "bad_timestamps"]

_HIGH_SHARE = 0.2
# A label with an unknown id may only be early, so it takes more of those to be sure.
_FEWEST_LOST, _FEWEST_UNKNOWN = 10, 50
# Expired input cannot be had back, so its problem only lasts until somebody is sure to have looked.
_EXPIRY_SECONDS = 86_400
# An input that has fallen silent brings no good records to end a problem with.
QUIET_SECONDS = 3_600

_ADVICE: dict[Cause, str] = {
    "late": "They come too late, after their rows have stopped waiting. "
    "Raise RIPARIAN_LABEL_WAIT_SECONDS.",
    "unknown_id": "Their ids match no instance so far. Check that labels and instances spell "
    "their ids alike, and that the model has read those instances.",
    "no_room": "There was no room for their rows to wait. Raise RIPARIAN_WAITING_ROWS and "
    "RIPARIAN_WAITING_MB, or set both to none, or shorten RIPARIAN_LABEL_WAIT_SECONDS.",
    "bad_timestamps": "Many records have bad timestamps. Check the producers' clocks, and that "
    "they stamp in milliseconds.",
}


class LabelLoss(NamedTuple):
    cause: Cause  # the likeliest
    lost: int
    total: int

    def __str__(self) -> str:
        how_many = f"{self.lost:,} of the last {self.total:,} ({self.lost / self.total:.0%})"
        return f"Labels are being lost: {how_many}. {_ADVICE[self.cause]}"


def label_loss(report: LabelReport) -> LabelLoss | None:
    """By the newest labels alone, so that it shows soon and ends with its cause."""
    recent = report.recent
    is_sure = recent.late + recent.left_out >= _FEWEST_LOST or recent.lost >= _FEWEST_UNKNOWN
    # Repeats say nothing either way, and would water the share down.
    total = recent.total - recent.repeated
    if not is_sure or recent.lost < _HIGH_SHARE * total:
        return None
    counts: dict[Cause, int] = {
        "late": recent.late,
        "unknown_id": recent.unknown_id,
        "no_room": recent.left_out,
    }
    cause = max(counts, key=counts.__getitem__)
    # Timestamps decide only when a wait ends. They explain neither a wrong id nor a lack of room.
    if cause == "late" and report.recent_bad_timestamp_share >= _HIGH_SHARE:
        cause = "bad_timestamps"
    return LabelLoss(cause, recent.lost, total)


def is_over(totals: Sequence[tuple[int, float, int]], enough_good: int) -> bool:
    """Whether bad records have stopped coming. Each report gives its time, and the bad and good."""
    _, bad, good = totals[-1]
    for time_ms, bad_then, good_then in reversed(totals):
        if bad_then < bad:
            break
        if good - good_then >= enough_good or time.time() > time_ms / 1_000 + QUIET_SECONDS:
            return True
    return False


def expiry_problem(records: int) -> str:
    return (
        f"Input records expired before they were read: {records:,} so far. Raise the input "
        "topics' retention, and keep ingest running and up to date."
    )


def is_recent_expiry(noticed_at_ms: int | None) -> bool:
    return noticed_at_ms is not None and time.time() < noticed_at_ms / 1_000 + _EXPIRY_SECONDS
