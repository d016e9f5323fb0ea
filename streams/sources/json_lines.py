"""JSON Lines files: flat records, or instance events as they are on a topic."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa

from streams.errors import UnusableRecordError
from streams.events.public import Id, Label
from streams.events.rows import RowBlock
from streams.limits import MAX_RECORD_BYTES
from streams.sources.instances import (
    Features,
    checked_features,
    checked_id,
    checked_weight,
    pack_rows,
    parse_object,
)
from streams.sources.labels import checked_label
from streams.sources.reading import Reading

_CHARACTERS_PER_BLOCK = 1 << 21


class JsonLinesFile:
    def __init__(self, reading: Reading, raw: pa.NativeFile) -> None:
        self._reading = reading
        self._text = reading.as_text(raw)
        self._line_number = self._characters = 0
        records = self._read_records()
        first = next(records, None)
        self._records = records if first is None else chain([first], records)
        self._holds_events = first is not None and isinstance(first.get("features"), dict)
        self._weight = reading.weight or ("weight" if self._holds_events else None)
        fields = [field for field in first or () if field != self._weight]
        last_field = fields[-1] if fields and not self._holds_events else "label"
        self.target = last_field if reading.target is None else reading.target

    def blocks(self) -> Iterator[RowBlock]:
        first_row = 0
        fields: dict[str, None] = {}
        target_seen, weight_seen = not self._reading.labelled, self._reading.weight is None
        while True:
            ids: list[Id] = []
            rows: list[Features] = []
            labels: list[Label | None] = []
            weights: list[float] = []
            self._characters = 0
            for record in self._records:
                if not (target_seen and weight_seen):
                    target_seen |= self.target in record
                    fields.update(dict.fromkeys(record))
                weight_seen |= self._weight in record
                id_, features, label, weight = self._split(record, first_row + len(rows))
                weights.append(weight)
                ids.append(id_)
                rows.append(features)
                labels.append(label)
                if self._characters > _CHARACTERS_PER_BLOCK:
                    break
            if not rows:
                break
            if not target_seen and self._reading.target is not None:
                raise self._reading.no_such_column("target", list(fields))
            if not weight_seen:
                raise self._reading.no_such_column("weight", list(fields))
            numbers = range(first_row, first_row + len(rows))
            yield pack_rows(numbers, ids, rows, labels, weights)
            first_row += len(rows)

    def _split(self, record: dict[str, Any], row: int) -> tuple[Id, Features, Label | None, float]:
        own_id = record.get("id") if self._holds_events and self._reading.keep_ids else None
        try:
            given = record.pop(self.target, None) if self._reading.labelled else None
            label = checked_label(given, self._reading.is_regression)
            weight = checked_weight(record.pop(self._weight, None)) if self._weight else 1.0
            features = checked_features(record.get("features") if self._holds_events else record)
            return row if own_id is None else checked_id(own_id), features, label, weight
        except UnusableRecordError as error:
            raise self._reading.error_at(self._line_number, f"{error}.") from None

    def _read_records(self) -> Iterator[dict[str, Any]]:
        while line := self._text.readline(MAX_RECORD_BYTES + 1):
            self._line_number += 1
            self._characters += len(line)
            if line.isspace():
                continue
            try:
                yield parse_object(line)
            except UnusableRecordError as error:
                problem = f"{error}. JSON Lines has one whole object on each line."
                raise self._reading.error_at(self._line_number, problem) from None
