"""What Kafka Connect and Debezium wrap around a record."""

import base64
from collections.abc import Iterable
from typing import Any

from streams.errors import UnusableRecordError, quoted
from streams.sources.instances import parse_object

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_VARIABLE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_MOST_DECIMAL_BYTES = 1_000
# What Debezium's ExtractNewRecordState adds to a row. None of it is a feature.
_ADDED_FIELDS = ("__op", "__deleted", "__table", "__db", "__lsn", "__ts_ms", "__source_ts_ms")
# A record with none of these is in no envelope, whatever its values are.
ENVELOPE_FIELDS = frozenset({"payload", "op", *_ADDED_FIELDS})


# What a record tells of a row. GONE is a delete, a truncate, or a message of the connector's own.
PLAIN, INSERT, UPDATE, GONE = range(4)

_CHANGES = {"c": INSERT, "r": INSERT, "u": UPDATE, "d": GONE}
_NO_ROW_OPERATIONS = ("t", "m")


def unwrapped(
    event: dict[str, Any], own_fields: Iterable[str | None]
) -> tuple[int, dict[str, Any]]:
    """The record inside any envelopes, and what happened to it. It has `own_fields`, if any."""
    if (record := payload_of(event)) is None:
        return GONE, {}
    if type(record) is not dict:
        raise UnusableRecordError('the envelope\'s "payload" is not an object', "bad_envelope")
    if type(operation := record.get("op")) is str:
        if operation in _CHANGES and _has_row_images(record, own_fields):
            return _row_after(_CHANGES[operation], record.get("after"))
        if operation in _NO_ROW_OPERATIONS and _is_from_debezium(record):
            return GONE, {}
    if "__op" in record or "__deleted" in record:
        operation, deleted, *_ = [str(record.pop(name, 0) or "c").lower() for name in _ADDED_FIELDS]
        if deleted == "true" or operation in _NO_ROW_OPERATIONS:
            return GONE, record
        if operation not in _CHANGES:
            why = f'"__op" is {quoted(operation)}, and Debezium writes c, r, u or d'
            raise UnusableRecordError(why, "bad_envelope")
        return _CHANGES[operation], record
    return PLAIN, record


def payload_of(event: dict[str, Any]) -> Any:
    """The event itself, unless it is Connect's envelope."""
    if (
        len(event) == 2
        and "payload" in event
        and type(event.get("schema", 0)) in (dict, type(None))
    ):
        return _with_decimals(event["payload"], event["schema"])
    return event


def decimal_of(unscaled: bytes, scale: int) -> int | float:
    """The number that JSON would give for it."""
    if len(unscaled) > _MOST_DECIMAL_BYTES:
        raise ValueError("it is too long")
    digits = int.from_bytes(unscaled, "big", signed=True)
    return digits if scale == 0 else float(f"{digits}e{-scale}")


def _has_row_images(record: dict[str, Any], own_fields: Iterable[str | None]) -> bool:
    """A flat record may well have fields named op, before and after."""
    images = [record[name] for name in ("before", "after") if name in record]
    if _is_from_debezium(record):
        return bool(images)
    return dict in map(type, images) and record.keys().isdisjoint(own_fields)


def _is_from_debezium(record: dict[str, Any]) -> bool:
    return type(record.get("source")) is dict and "ts_ms" in record


def _row_after(change: int, after: object) -> tuple[int, dict[str, Any]]:
    if change == GONE:
        return change, {}
    row = parse_object(after) if type(after) is str else after  # MongoDB's is JSON in a string.
    if type(row) is not dict:
        raise UnusableRecordError('the change event has no row in "after"', "bad_envelope")
    return change, row


def _with_decimals(value: Any, schema: Any) -> Any:
    if type(schema) is not dict or value is None:
        return value
    if (name := schema.get("name")) in (_DECIMAL, _VARIABLE_DECIMAL):
        return _decoded(value, schema, name == _VARIABLE_DECIMAL)
    if type(value) is list:
        return [_with_decimals(each, schema.get("items")) for each in value]
    if type(value) is dict and "values" in schema:
        return {key: _with_decimals(each, schema["values"]) for key, each in value.items()}
    if type(value) is dict and type(fields := schema.get("fields")) is list:
        for field in fields:
            if type(field) is dict and type(key := field.get("field")) is str and key in value:
                value[key] = _with_decimals(value[key], field)
    return value


def _decoded(value: Any, schema: dict[str, Any], has_own_scale: bool) -> Any:
    if type(value) in (int, float):  # Connect was set to write decimals as numbers.
        return value
    try:
        text = value["value"] if has_own_scale else value
        scale = (value if has_own_scale else schema["parameters"])["scale"]
        return decimal_of(base64.b64decode(text, validate=True), int(scale))
    except (ValueError, TypeError, KeyError, OverflowError):
        raise UnusableRecordError(
            f"field {quoted(str(schema.get('field')))} is not a base64 decimal with a scale",
            "bad_envelope",
        ) from None
