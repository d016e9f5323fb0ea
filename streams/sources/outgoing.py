"""A file's rows as the records that a worker with given field settings reads back."""

from collections.abc import Iterator

import numpy as np
import orjson

from streams.events.public import Label
from streams.events.rows import NO_LABEL, RowBlock
from streams.sources.cells import table_places
from streams.sources.point_file import PointFile
from streams.sources.settings import FieldSettings


class PointRows:
    """A file's points as rows that have every column, zeros too."""

    def __init__(self, file: PointFile) -> None:
        self._file = file

    @property
    def share_read(self) -> float | None:
        return self._file.share_read

    def blocks(self, batch_size: int) -> Iterator[RowBlock]:
        names = self._file.columns
        for ids, values, weights in self._file.blocks():
            rows, width = values.shape
            cells = table_places(rows, width)
            head = np.arange(rows), ids, list[Label](), np.full(rows, NO_LABEL, np.int32)
            block = RowBlock(*head, names, [None] * width, *cells, values.ravel(), weights)
            yield from (block.cut(at, at + batch_size) for at in range(0, rows, batch_size))


def records_of(block: RowBlock, fields: FieldSettings) -> list[bytes]:
    events = block.to_json()
    if not fields.is_flat and fields.weight_field is None:
        return events
    names = {"id": fields.id_field, "label": fields.target, "weight": fields.weight_field}
    if not fields.is_flat:
        names |= {"id": "id", "label": "label", "features": "features"}
    records = []
    for event in map(orjson.loads, events):
        record = event["features"] if fields.is_flat else {}
        record |= {name: event[usual] for usual, name in names.items() if name and usual in event}
        records.append(orjson.dumps(record))
    return records
