"""The objects that a Python program gave as labels, such as intervals and members of enums.

A model knows a class by its text. A file describes each object in JSON, and loading it imports
none of the user's modules.
"""

import sys
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import reduce
from typing import Any
from uuid import UUID

import numpy as np

from streams.base.array_checks import json_of
from streams.base.state import Arrays, json_array
from streams.events.public import Label
from streams.values.flattening import SCALARS
from streams.values.labels import class_name

_ARRAY = "estimator.labels"
# These are made again from their text.
_PARSERS: dict[type, Callable[[str], Any]] = {
    **{kind: kind.fromisoformat for kind in (date, datetime, time)},
    **{kind: kind for kind in (Decimal, Fraction, UUID)},
}
_PARSER_OF_NAME = {kind.__name__: parse for kind, parse in _PARSERS.items()}


class LabelObjects:
    """By the name of a class, the first object that was given for it."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._described: dict[str, list[Any]] = {}  # from a file, and not made again yet

    def __len__(self) -> int:
        return len(self._objects) + len(self._described)

    def note(self, labels: list[Label | None], given: list[Any]) -> None:
        for label, each in dict(zip(reversed(labels), reversed(given), strict=True)).items():
            if label is not None and isinstance(each, Hashable) and not _is_plain(each):
                self._objects.setdefault(name := class_name(label), each)
                self._described.pop(name, None)

    def of(self, labels: list[Label]) -> list[Any]:
        """The same list if there are none."""
        for name, description in list(self._described.items()) if self._described else ():
            # An enum's module may be imported only after the model is loaded.
            with suppress(LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
                self._objects[name] = _made_from(description)
                del self._described[name]
        if not self._objects:
            return labels
        return [self._objects.get(class_name(label), label) for label in labels]

    def keep_only(self, names: Iterable[str]) -> None:
        kept = set(names)
        self._objects = {name: each for name, each in self._objects.items() if name in kept}
        self._described = {name: each for name, each in self._described.items() if name in kept}

    def arrays(self) -> Arrays:
        found = {name: _description_of(each) for name, each in self._objects.items()}
        described = self._described | {name: each for name, each in found.items() if each}
        return {_ARRAY: json_array(described)} if described else {}

    def load(self, arrays: Arrays) -> None:
        self._described = json_of(arrays, _ARRAY, dict[str, list[Any]]) if _ARRAY in arrays else {}


def _is_plain(value: Any) -> bool:
    """Whether it equals the label that is made of it."""
    is_numpy = isinstance(value, np.generic) and value.dtype.kind in "biufU"
    return is_numpy or type(value) in SCALARS


def _description_of(value: Any) -> list[Any] | None:
    kind, pandas = type(value), sys.modules.get("pandas")
    if isinstance(value, Enum):
        return ["enum", kind.__module__, kind.__qualname__, value.name]
    if kind in _PARSERS:
        return [kind.__name__, str(value)]
    if kind is timedelta:
        return ["timedelta", value.days, value.seconds, value.microseconds]
    if kind in (np.datetime64, np.timedelta64):
        return [kind.__name__, int(value.astype(np.int64)), np.datetime_data(value.dtype)[0]]
    if isinstance(value, int | np.integer):
        return ["int", str(value)]
    if isinstance(value, float | np.floating):
        return ["float", repr(float(value))]  # JSON has no infinity.
    if pandas and kind is pandas.Interval:
        return ["Interval", _description_of(value.left), _description_of(value.right), value.closed]
    if pandas and kind in (pandas.Timestamp, pandas.Timedelta):
        return [kind.__name__, value.isoformat()]
    if pandas and kind is pandas.Period:
        return ["Period", str(value), value.freqstr]
    return None


def _made_from(description: Any) -> Any:
    match description:
        case ["enum", str(module), str(path), str(name)]:
            # Through `vars`, since an attribute of a module may import another.
            kind = reduce(
                lambda outer, inner: vars(outer)[inner], path.split("."), sys.modules[module]
            )
            if isinstance(kind, type) and issubclass(kind, Enum):
                members = [kind[each] for each in name.split("|")]  # Flags combine.
                return reduce(lambda some, other: some | other, members)
        case ["timedelta", *parts]:
            return timedelta(*parts)
        case ["datetime64" | "timedelta64" as name, int(ticks), str(unit)]:
            return getattr(np, name)(ticks, unit)
        case ["int", str(text)]:
            return int(text)
        case ["float", str(text)]:
            return float(text)
        case ["Interval", left, right, str(closed)]:
            return sys.modules["pandas"].Interval(_made_from(left), _made_from(right), closed)
        case ["Timestamp" | "Timedelta" | "Period" as name, *texts]:
            return getattr(sys.modules["pandas"], name)(*map(str, texts))
        case [str(name), str(text)]:
            return _PARSER_OF_NAME[name](text)
    raise ValueError(description)
