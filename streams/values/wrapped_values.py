"""Single values that databases spell as an object or an array.

Those are MongoDB's extended JSON in all its modes, Debezium's decimal with a scale of its own, and
the placeholder that Debezium writes for a value that it could not read.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

_MOST_DECIMAL_BYTES = 1_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UUID_SUBTYPE = 4
# These are base64 too, but far likelier a rating on a scale, such as "high" or "1250".
_WORD_OR_DIGITS = re.compile("[a-z]*|[0-9]*")

UNAVAILABLE = "__debezium_unavailable_value"
UNAVAILABLE_BASE64 = base64.b64encode(UNAVAILABLE.encode()).decode()
_UNAVAILABLE_NUMBERS = list(UNAVAILABLE.encode())
_UNAVAILABLE_UUID = str(
    UUID(bytes=hashlib.md5(UNAVAILABLE.encode(), usedforsecurity=False).digest(), version=3)
)


def plain_value(value: Any) -> Any:
    """The number, text or None that it spells. Anything else comes back as it is."""
    if type(value) is dict:
        if len(value) <= 2 and not _MARKS.isdisjoint(value):
            with suppress(ValueError, TypeError, KeyError):
                return _READERS[frozenset(value)](value)
    elif type(value) is list and _is_unavailable(value):
        return None
    return value


def decimal_of(unscaled: bytes, scale: int) -> int | float:
    """The number that JSON would give for it."""
    if len(unscaled) > _MOST_DECIMAL_BYTES:
        raise ValueError("it is too long")
    digits = int.from_bytes(unscaled, "big", signed=True)
    return digits if scale == 0 else float(f"{digits}e{-scale}")


def with_own_scale(value: Any) -> Any:
    """Debezium's decimal as a number, where the record is known to be Debezium's."""
    if type(value) is dict and value.keys() == {"scale", "value"} and type(value["scale"]) is int:
        with suppress(ValueError, TypeError):
            return decimal_of(base64.b64decode(value["value"], validate=True), value["scale"])
    return value


def may_be_wrapped(fields: Mapping[str, Any]) -> bool:
    if fields == {"$oid": str}:  # It is its text, whatever that is.
        return False
    marks = _MARKS.intersection(fields)
    return fields.get("value") is str if marks == {"scale"} else bool(marks)


def _is_unavailable(items: list[Any]) -> bool:
    """An array of numbers has one for each letter of the placeholder."""
    if len(items) == 1:
        return items[0] in (UNAVAILABLE, UNAVAILABLE_BASE64, _UNAVAILABLE_UUID)
    return (
        len(items) == len(_UNAVAILABLE_NUMBERS)
        and with_own_scale(items[0]) == _UNAVAILABLE_NUMBERS[0]
        and list(map(with_own_scale, items)) == _UNAVAILABLE_NUMBERS
    )


def _scalar(value: Any) -> Any:
    if type(value) in (dict, list):
        raise TypeError
    return value


def _number(text: Any) -> int | float:
    with suppress(ValueError):
        return int(str(text))
    return float(text)


def _time(milliseconds: Any) -> str | None:
    """None outside the years 1 to 9999."""
    with suppress(OverflowError):
        return (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat()
    return None


def _date(when: Any) -> str | None:
    if type(when) is dict:
        return _time(_number(when["$numberLong"]))
    return when if type(when) is str else _time(when)


def _binary(text: str, subtype: str) -> str:
    content = base64.b64decode(text, validate=True)
    return str(UUID(bytes=content)) if int(subtype, 16) == _UUID_SUBTYPE else text


_BY_NAMES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "$oid": lambda it: _scalar(it["$oid"]),
    "$uuid": lambda it: _scalar(it["$uuid"]),
    "$symbol": lambda it: _scalar(it["$symbol"]),
    "$code": lambda it: _scalar(it["$code"]),
    "$numberInt": lambda it: _number(it["$numberInt"]),
    "$numberLong": lambda it: _number(it["$numberLong"]),
    "$numberDecimal": lambda it: _number(it["$numberDecimal"]),
    "$numberDouble": lambda it: float(str(it["$numberDouble"])),
    "$date": lambda it: _date(it["$date"]),
    "$timestamp": lambda it: _time(1_000 * _number(it["$timestamp"]["t"])),
    "$binary": lambda it: _binary(it["$binary"]["base64"], it["$binary"]["subType"]),
    "$binary $type": lambda it: _binary(it["$binary"], it["$type"]),
    "$regularExpression": lambda it: _scalar(it["$regularExpression"]["pattern"]),
    "$regex $options": lambda it: _scalar(it["$regex"]),
    **dict.fromkeys(("$undefined", "$minKey", "$maxKey", UNAVAILABLE), lambda _: None),
    "scale value": lambda it: it if _WORD_OR_DIGITS.fullmatch(it["value"]) else with_own_scale(it),
}
_READERS = {frozenset(names.split()): read for names, read in _BY_NAMES.items()}
_MARKS = frozenset(names.split()[0] for names in _BY_NAMES)
