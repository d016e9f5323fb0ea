"""The ingest processor: users' records in, encoded events for the `.sequenced` topic out."""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from streams.arrays import Int32s, Records, UInt64s
from streams.errors import UnusableRecordError
from streams.events.codec import encode
from streams.events.public import Id, Label, keys_of
from streams.events.rows import (
    ARRIVAL,
    EXAMPLE,
    INSTANCE,
    LABEL,
    RejectedRecord,
    RowBlock,
    holds_labels,
    partition_of,
)
from streams.hashing import hashes_of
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

    def __init__(
        self, instances_topic: str, labels_topic: str, is_regression: bool = False
    ) -> None:
        self.is_regression = is_regression
        self._topics = (instances_topic, labels_topic)
        self.tombstones = 0

    def on_records(self, sources: Int32s, records: Sequence[SourceRecord]) -> Iterator[bytes]:
        places: list[int] = []
        ids: list[Id] = []
        rows: list[Features] = []
        labels: list[Label | None] = []
        weights: list[float] = []
        examples: dict[int, bytes] = {}  # by row: what a repeat would share with it
        for place, (source, record) in enumerate(zip(sources.tolist(), records, strict=True)):
            value = record.value
            if value is None:
                self.tombstones += 1
                continue
            try:
                event = parse_object(value)
                features, id_ = event.get("features"), event.get("id")
                is_label = source & 1
                features = {} if is_label and features is None else checked_features(features)
                label = checked_label(event.get("label"), self.is_regression)
                weight = checked_weight(event["weight"]) if "weight" in event else 1.0
                id_ = checked_id(_id_without_field(source, record) if id_ is None else id_)
                if is_label and (content := _checked_label_event(event, label, record)) is not None:
                    examples[len(rows)] = content
            except UnusableRecordError as error:
                yield encode(self._rejected(source, record, value, str(error)))
                continue
            places.append(place)
            ids.append(id_)
            rows.append(features)
            labels.append(label)
            weights.append(weight)
        if rows:
            used = records if len(places) == len(records) else [records[at] for at in places]
            block = pack_rows([record.offset for record in used], ids, rows, labels, weights)
            arrivals = _arrivals(sources[places], used, ids, examples)
            yield from _encode_to_fit(block._replace(arrivals=arrivals))

    def _rejected(
        self, source: int, record: SourceRecord, value: bytes, reason: str
    ) -> RejectedRecord:
        key = record.key
        return RejectedRecord(
            self._topics[holds_labels(source)],
            partition_of(source),
            record.offset,
            reason,
            None if key is None else base64.b64encode(key[:_KEPT_KEY_BYTES]).decode(),
            base64.b64encode(value[:_KEPT_VALUE_BYTES]).decode(),
            value[:_PREVIEW_BYTES].decode(errors="replace"),
            len(value) > _KEPT_VALUE_BYTES or len(key or b"") > _KEPT_KEY_BYTES,
            record.timestamp,
        )


def _id_without_field(source: int, record: SourceRecord) -> str:
    if record.key:
        return record.key.decode(errors="backslashreplace")
    return f"{partition_of(source)}:{record.offset}"


def _checked_label_event(
    event: dict[str, Any], label: Label | None, record: SourceRecord
) -> bytes | None:
    """If it has features, returns its content, or nothing if it has no id to be repeated under."""
    if label is None:
        raise UnusableRecordError('no label: expected {"id": ..., "label": ...}')
    has_field = event.get("id") is not None
    if not event.get("features"):
        if not (has_field or record.key):
            raise UnusableRecordError('the label has no "id", no key and no "features"')
        return None
    if has_field or record.key:
        return b"%b\0%b" % (b"" if has_field else record.key or b"", record.value or b"")
    return b""


def _arrivals(
    sources: Int32s, records: Sequence[SourceRecord], ids: list[Id], examples: dict[int, bytes]
) -> Records:
    arrivals = np.zeros(len(records), ARRIVAL)
    arrivals["source"], arrivals["key"] = sources, _keys_to_join_by(ids)
    arrivals["kind"] = np.where(sources & 1, LABEL, INSTANCE)
    arrivals["time_ms"] = [record.timestamp for record in records]
    if examples:
        rows, contents = list(examples), list(examples.values())
        has_id = np.array(list(map(bool, contents)))
        arrivals["kind"][rows] = EXAMPLE
        arrivals["key"][rows] *= has_id
        arrivals["content_key"][rows] = hashes_of(contents) * has_id
    return arrivals


def _keys_to_join_by(ids: list[Id]) -> UInt64s:
    """12, 12.0 and "12" are one id."""
    if float in map(type, ids):
        ids = [int(id_) if type(id_) is float and id_.is_integer() else id_ for id_ in ids]
    return hashes_of(keys_of(ids))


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
