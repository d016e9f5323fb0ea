"""What each field of a stream's JSON records is, for reading them a batch at a time.

The rules stay those of `RecordReader`. It reads a record that has a marker in a new field, and
where the marker ends up says what that field is. A field whose meaning could depend on values, or
on other fields, is ODD, which leaves the records that have it to be read one by one.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from streams.base.arrays import Records
from streams.base.errors import UnusableRecordError
from streams.base.names import matcher_of
from streams.events.rows import INSTANCE, LABEL
from streams.records import json_scan
from streams.records.carrying import Carrier
from streams.records.envelopes import ADDED, is_added
from streams.records.json_scan import (
    FEATURE,
    IGNORED,
    NONE,
    ODD,
    OWN_SLOTS,
    ROOTS,
    TELLTALE,
    WATCHED,
)
from streams.records.reader import REPLACES, SURE_TO_FIT_BYTES, RecordReader
from streams.values.numerals import any_column
from streams.values.wrapped_values import UNAVAILABLE, may_be_wrapped

_MARKER = 7  # It is a valid id, label, weight and feature.
_FILLER = "\0"  # a feature that a probe has beside the marker
_MOST_NAME_BYTES = SURE_TO_FIT_BYTES // 2
_PADDED_PLACE = re.compile(r"(^|\.)0[0-9]")
# The array that stands for a value that Debezium could not read ends in one of these places.
_WATCHED_ITEMS = (0, len(UNAVAILABLE) - 1)

_Path = tuple[str | int, ...]


class Shape:
    def __init__(self, reader: RecordReader, carrier: Carrier | None) -> None:
        self.table = json_scan.FieldTable.empty()
        self.names = np.full(len(self.table.fields), "", object)  # by field, of features
        self.columns: dict[str, int] = {}  # by name: the first field that has it
        self.size = ROOTS  # how many fields have their role
        self.lowest_level = 0
        self.is_passed_apart = True  # No field answers to two names of `pass_through`.
        self._reader, self._carrier = reader.for_probes(), carrier
        self._is_wanted = matcher_of(reader.columns) if reader.columns else any_column
        self.has_columns = lru_cache(16)(reader.has_columns)
        self._name_bytes = 0
        self._paths: dict[int, tuple[bool, _Path]] = {0: (False, ()), 1: (True, ())}  # if not ODD
        self._dotted: set[tuple[bool, str]] = set()
        self._keys: defaultdict[int, dict[str, None]] = defaultdict(dict)  # by object
        self._parents_of_features: set[int] = set()
        self._are_added: dict[int, bool] = {}  # by root: its keys that start as Debezium's do
        named = [*reader.named_fields, *(carrier.names if carrier else ())]
        self._reads_arrays = not any(map(_PADDED_PLACE.search, named))  # `a.01` is item 1 too.

    @property
    def longest_record(self) -> int:
        """The row of a longer one has to be measured. There a long integer gains two quotes."""
        return SURE_TO_FIT_BYTES - self._name_bytes - 2 * self.size

    def learn(self) -> bool:
        """Give their roles to the fields that the kernel has added. False if there are none."""
        known, self.size = self.size, int(self.table.counts["fields"][0])
        for field in range(known, self.size):
            own = self.table.fields[field]
            own["role"] = ODD
            if path := self._path_of(own):
                self._paths[field] = path
                self._assign_role(field, own, *path)
        return self.size > known

    def _path_of(self, own: Records) -> tuple[bool, _Path] | None:
        """Of two fields that could affect each other, the later has none. Nor has what is in it."""
        if (parent := int(own["parent"])) not in self._paths:
            return None
        step: str | int = int(own["item"])
        if step == NONE:
            try:
                step = orjson.loads(self.table.keys[own["key_start"] :][: own["key_length"]].data)
            except orjson.JSONDecodeError:
                return None
        is_label, above = self._paths[parent]
        name = ".".join(map(str, (*above, step)))
        name_bytes = self._name_bytes + len(orjson.dumps(name)) + 1
        if (is_label, name) in self._dotted or name_bytes > _MOST_NAME_BYTES:
            return None
        if not (self._admits(parent, step) if isinstance(step, str) else self._reads_arrays):
            return None
        self._dotted.add((is_label, name))
        self._name_bytes = name_bytes
        return is_label, (*above, step)

    def _admits(self, parent: int, key: str) -> bool:
        """Not if the key could make an envelope or a wrapped value of its object."""
        keys = self._keys[parent]
        keys[key] = None
        if parent >= ROOTS:
            telling = [next(iter(keys)), key, *filter(keys.__contains__, ("scale", "value"))]
            is_odd = may_be_wrapped(dict.fromkeys(telling, str))
        else:
            is_odd = self._reader.may_be_envelope(keys.keys())
            if key.startswith(ADDED) and not is_odd:
                is_odd = self._are_added.setdefault(parent, is_added(key)) != is_added(key)
        if is_odd:
            del keys[key]
        return not is_odd

    def _assign_role(self, field: int, own: Records, is_label: bool, path: _Path) -> None:
        if self._carrier and not is_label:
            self._assign_passed_slot(self._carrier, own, path)
        try:
            own["role"], name = self._probed(is_label, path)
        except UnusableRecordError:
            return
        if name is not None:
            own["role"] = WATCHED if path[-1] in _WATCHED_ITEMS else FEATURE
            own["column"], self.names[field] = self.columns.setdefault(name, field), name
            steps = path if self._reader.is_flat else path[1:]
            is_wrapped = name != ".".join(map(str, steps))  # It takes the place of its object.
            level = own["level"] = len(path) - is_wrapped
            self.lowest_level = min(self.lowest_level or level, level)
            self._parents_of_features.add(int(own["parent"]))
        elif own["role"] == IGNORED and self._is_telltale(int(own["parent"]), path[-1]):
            own["role"] = TELLTALE

    def _is_telltale(self, parent: int, step: str | int) -> bool:
        """It can take away the features beside it, or leave a null, which a point may not have."""
        matters = parent in self._parents_of_features or not self._reader.is_for_predictions
        return matters and step in (*_WATCHED_ITEMS, "$oid")

    def _assign_passed_slot(self, carrier: Carrier, own: Records, path: _Path) -> None:
        matches = carrier.matches_in(self._probe(False, path, _MARKER))
        slots = [slot for slot, each in enumerate(matches, OWN_SLOTS) if _MARKER in each]
        own["passed_slot"] = slots[0] if slots else NONE
        self.is_passed_apart &= len(slots) < 2

    def _probed(self, is_label: bool, path: _Path) -> tuple[int, str | None]:
        """Its role, and its name if it is a feature."""
        is_flag = is_label and path == ("replaces",)  # The reader takes no number for it.
        probe = self._probe(is_label, path, True if is_flag else _MARKER)
        kind, id_, features, label, weight = self._reader.row_of(probe, 0, is_label)
        if is_flag:
            is_plain = (kind, id_, label) == (LABEL | REPLACES, None, 0)
            is_plain &= "replaces" not in self._reader.named_fields
            return json_scan.REPLACES if is_plain else ODD, None
        names = [name for name, it in features.items() if it == _MARKER and self._is_wanted(name)]
        slots = [slot for slot, value in enumerate((id_, label, weight)) if value == _MARKER]
        if kind != (LABEL if is_label else INSTANCE) or len(names) + len(slots) > 1:
            return ODD, None
        return (FEATURE, names[0]) if names else (slots[0] if slots else IGNORED, None)

    def _probe(self, is_label: bool, path: _Path, value: object) -> dict[str, Any]:
        """The least that a record needs, and the value. Objects stand in for long arrays."""
        for step in reversed(path[1:]):
            value = [value] if step == 0 else {str(step): value}
        if is_label:
            return {"label": 0, str(path[0]): value}
        fillers = {_FILLER: 0}
        if self._reader.is_flat:
            return fillers | {str(path[0]): value}
        if path[0] == "features" and type(value) is dict:
            value = fillers | value
        return {"features": fillers, str(path[0]): value}
