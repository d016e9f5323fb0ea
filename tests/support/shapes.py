"""One stream of orders, in each of the shapes that a topic may hold it in."""

import base64
import io
import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import fastavro

from streams.events.codec import decode
from streams.trees.settings import LearnerSettings
from tests.support.runs import Record, Transcript, ingest_all

FIELDS = {"id_field": "order_id", "target": "status", "ignore": "trace"}
CONNECT_DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
CONNECT_SCHEMA = {
    "type": "struct",
    "fields": [{"field": "amount", "type": "bytes"} | CONNECT_DECIMAL],
}
CARD_SCHEMA = {
    "type": "record",
    "name": "shop.Card",
    "fields": [
        {"name": "country", "type": {"type": "enum", "name": "Country", "symbols": ["SE", "NO"]}},
        {"name": "age_days", "type": ["null", "int"]},
    ],
}
AVRO_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ORDER_SCHEMA = {
    "type": "record",
    "name": "shop.Order",
    "fields": [
        {"name": "order_id", "type": "long"},
        {"name": "amount", "type": AVRO_DECIMAL},
        {"name": "card", "type": "shop.Card"},
        {"name": "scores", "type": {"type": "array", "items": "double"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "trace", "type": "string"},
        {"name": "status", "type": ["null", "string"]},
    ],
}
ORDER_SCHEMA_ID = 7

_named = {}
_, _PARSED = (fastavro.parse_schema(each, _named) for each in (CARD_SCHEMA, ORDER_SCHEMA))


def orders(count):
    rng, rows = random.Random(0), []
    for row in range(count):
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=rng.randrange(10**9))
        amount = rng.randrange(-5_000, 20_000) / 100
        card = {"country": rng.choice(["SE", "NO"]), "age_days": rng.choice([None, 3, 400])}
        is_bad = at.hour < 6 or (amount > 150 and card["country"] == "NO")
        rows.append(
            {
                "order_id": row,
                "amount": amount,
                "card": card,
                "scores": [rng.random() for _ in range(rng.randrange(3))],
                "at": at.isoformat(),
                "trace": f"t-{rng.random()}",
                "status": "refunded" if is_bad else "paid",
            }
        )
    return rows


def as_instance(order):
    features = {"amount": order["amount"], "at": order["at"]}
    features |= {f"card.{name}": value for name, value in order["card"].items()}
    features |= {f"scores.{at}": value for at, value in enumerate(order["scores"])}
    return as_flat({"id": order["order_id"], "features": features, "label": order["status"]})


def as_flat(order):
    return json.dumps(order).encode()


def as_connect(order):
    return as_flat({"schema": CONNECT_SCHEMA, "payload": _with_base64(order)})


def as_debezium(order, op="c", before=None):
    return as_flat(_change(order, op, before))


def as_debezium_with_schema(order):
    schema = {"type": "struct", "fields": [CONNECT_SCHEMA | {"field": "after"}]}
    return as_flat({"schema": schema, "payload": _change(_with_base64(order), "r", None)})


def as_avro(order):
    typed = {"amount": Decimal(str(order["amount"])), "at": datetime.fromisoformat(order["at"])}
    return in_wire_format(ORDER_SCHEMA_ID, _PARSED, order | typed)


def in_wire_format(schema_id, schema, value):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, value)
    return b"\0" + schema_id.to_bytes(4, "big") + body.getvalue()


def outputs_of(values, keys=None, schemas=None, learner=None, batch_size=4_096, **fields):
    """From one partition of instances, through ingest and the whole model."""
    pairs = zip(keys or [None] * len(values), values, strict=True)
    records = [Record(offset, *pair) for offset, pair in enumerate(pairs)]
    events = [
        decode(event)
        for start in range(0, len(records), batch_size)
        for event in ingest_all(records[start : start + batch_size], 0, schemas, **fields)
    ]
    return Transcript(events, LearnerSettings(**learner or {}), 1)


def _change(after, op, before):
    source = {"connector": "postgresql", "table": "orders"}
    return {"before": before, "after": after, "source": source, "op": op, "ts_ms": 1}


def _with_base64(order):
    cents = round(100 * order["amount"]).to_bytes(3, "big", signed=True)
    return order | {"amount": base64.b64encode(cents).decode()}
