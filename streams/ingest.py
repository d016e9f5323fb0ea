"""The ingest processor: users' records in, encoded events for the `.sequenced` topic out."""

import base64
from collections.abc import Iterator, Sequence
from typing import Protocol

from streams.errors import UnusableRecordError
from streams.events.codec import encode
from streams.events.public import Id, Label
from streams.events.rows import RejectedRecord, RowBlock
from streams.limits import MAX_BLOCK_BYTES
from streams.sources.instances import (
    Features,
    checked_features,
    checked_id,
    checked_weight,
    pack_rows,
    parse_object,
)
from streams.sources.labels import checked_label

# A dead letter must fit a message too, after base64 has added a third.
_KEPT_VALUE_BYTES = 600_000
_KEPT_KEY_BYTES = 10_000
_PREVIEW_BYTES = 1_000
_ROWS_PER_BLOCK = 8_192


class SourceRecord(Protocol):
    @property
    def offset(self) -> int: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...


class Ingest:
    """Keeps nothing but a counter, so any worker can take over any partition at any offset."""

    def __init__(self, topic: str, is_regression: bool = False) -> None:
        self.is_regression = is_regression
        self._topic = topic
        self.tombstones = 0

    def on_records(self, partition: int, records: Sequence[SourceRecord]) -> Iterator[bytes]:
        for start in range(0, len(records), _ROWS_PER_BLOCK):
            yield from self._pack(partition, records[start : start + _ROWS_PER_BLOCK])

    def _pack(self, partition: int, records: Sequence[SourceRecord]) -> Iterator[bytes]:
        offsets: list[int] = []
        times: list[int] = []
        ids: list[Id] = []
        rows: list[Features] = []
        labels: list[Label | None] = []
        weights: list[float] = []
        for record in records:
            value = record.value
            if value is None:
                self.tombstones += 1
                continue
            try:
                instance = parse_object(value)
                features = checked_features(instance.get("features"))
                label = checked_label(instance.get("label"), self.is_regression)
                weight = checked_weight(instance["weight"]) if "weight" in instance else 1.0
                id_ = instance.get("id")
                id_ = checked_id(_id_without_field(partition, record) if id_ is None else id_)
            except UnusableRecordError as error:
                yield encode(self._rejected(partition, record, value, str(error)))
                continue
            offsets.append(record.offset)
            times.append(record.timestamp)
            ids.append(id_)
            rows.append(features)
            labels.append(label)
            weights.append(weight)
        if rows:
            block = pack_rows(partition, offsets, ids, rows, labels, weights)
            yield from _encode_to_fit(block._replace(oldest_ms=min(times), newest_ms=max(times)))

    def _rejected(
        self, partition: int, record: SourceRecord, value: bytes, reason: str
    ) -> RejectedRecord:
        key = record.key
        return RejectedRecord(
            self._topic,
            partition,
            record.offset,
            reason,
            None if key is None else base64.b64encode(key[:_KEPT_KEY_BYTES]).decode(),
            base64.b64encode(value[:_KEPT_VALUE_BYTES]).decode(),
            value[:_PREVIEW_BYTES].decode(errors="replace"),
            len(value) > _KEPT_VALUE_BYTES or len(key or b"") > _KEPT_KEY_BYTES,
            record.timestamp,
        )


def _id_without_field(partition: int, record: SourceRecord) -> str:
    if record.key:
        return record.key.decode(errors="backslashreplace")
    return f"{partition}:{record.offset}"


def _encode_to_fit(block: RowBlock) -> Iterator[bytes]:
    """The limits on a record's size and columns make sure that one row always fits."""
    encoded = encode(block)
    if len(encoded) <= MAX_BLOCK_BYTES or block.rows == 1:
        yield encoded
        return
    parts = min(block.rows, len(encoded) // MAX_BLOCK_BYTES + 1)
    for part in range(parts):
        start, stop = block.rows * part // parts, block.rows * (part + 1) // parts
        yield from _encode_to_fit(block.cut(start, stop))
