"""A file's rows as the records that a worker with given field settings reads back."""

import orjson

from streams.events.rows import RowBlock
from streams.sources.settings import FieldSettings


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
