"""What is kept of a record that cannot be used."""

import base64

from streams.errors import UnusableRecordError
from streams.events.rows import RejectedRecord

# A dead letter must fit a message too, after base64 has added a third.
_KEPT_VALUE_BYTES = 600_000
_KEPT_KEY_BYTES = 10_000
_PREVIEW_BYTES = 1_000


def rejected(
    position: tuple[str, int, int],
    timestamp_ms: int,
    key: bytes | None,
    value: bytes,
    error: UnusableRecordError,
) -> RejectedRecord:
    """The position is its topic, partition and offset."""
    return RejectedRecord(
        *position,
        str(error),
        None if key is None else base64.b64encode(key[:_KEPT_KEY_BYTES]).decode(),
        base64.b64encode(value[:_KEPT_VALUE_BYTES]).decode(),
        value[:_PREVIEW_BYTES].decode(errors="replace"),
        len(value) > _KEPT_VALUE_BYTES or len(key or b"") > _KEPT_KEY_BYTES,
        timestamp_ms,
        error.kind,
    )
