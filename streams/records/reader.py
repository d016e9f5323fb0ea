"""From a JSON object to a row, by one rule for topics and files."""

import difflib
from collections.abc import Collection, Set
from copy import copy
from functools import lru_cache
from typing import Any, Self

import orjson

from streams.base.errors import UnusableRecordError, Warnings
from streams.base.limits import MAX_FEATURES, MAX_ROW_BYTES
from streams.base.names import matcher_of
from streams.events.public import Id, Label
from streams.events.rows import EXAMPLE, INSTANCE, LABEL, SKIPPED
from streams.records.envelopes import GONE, PATCH, PLAIN, UPDATE, may_be_envelope, unwrapped
from streams.records.instances import checked_features, checked_id, checked_replaces, checked_weight
from streams.records.settings import FieldSettings
from streams.values.flattening import Features, pop_field, too_large_a_row
from streams.values.labels import checked_label
from streams.values.packing import is_long_integer
from streams.values.wrapped_values import plain_value

# Its kind of arrival, its id if it has one, its features, its label and its weight.
Row = tuple[int, Id | None, Features, Label | None, float]

NO_ROW: Row = (SKIPPED, 0, {}, None, 1.0)
REPLACES = 4  # a bit in the kind of a label that corrects an earlier one

_BYTES_PER_CELL = 17  # in a block, besides its name and text
SURE_TO_FIT_BYTES = MAX_ROW_BYTES - _BYTES_PER_CELL * MAX_FEATURES
_RECORDS_CHECKED_FOR_NAMES = 100
_UPDATES, _NESTED = (UPDATE, PATCH), (dict, list)


class RecordReader:
    _reads_labels, _keeps_nulls = True, False
    columns: tuple[str, ...] = ()  # If there are any, they are the features that every row has.

    def __init__(self, fields: FieldSettings, is_flat: bool, is_regression: bool) -> None:
        """A flat record's features are all the fields that `fields` does not name."""
        self._fields, self.is_flat, self.is_regression = fields, is_flat, is_regression
        self._is_ignored = lru_cache(65_536)(matcher_of(fields.ignore)) if fields.ignore else None
        self._weight_field = fields.weight_field or "weight"
        self._own_fields = (fields.id_field, fields.target)
        self.named_fields = list(filter(None, (*self._own_fields, fields.weight_field)))
        self.records_to_check = _RECORDS_CHECKED_FOR_NAMES if is_flat else 0
        self.warnings = Warnings()  # The subject of each is a setting.

    @property
    def is_for_predictions(self) -> bool:
        """Otherwise its rows are points to cluster."""
        return self._reads_labels

    def for_probes(self) -> Self:
        """One with the same rules, which warns of nothing and asks for no `columns`."""
        other = copy(self)
        other.records_to_check, other.columns = 0, ()
        return other

    def may_be_envelope(self, names: Set[str]) -> bool:
        """Whether a record with some of these fields has to be seen whole to be understood."""
        return may_be_envelope(names)

    def has_columns(self, names: Collection[str]) -> bool:
        return all(any(map(matcher_of((each,)), names)) for each in self.columns)

    def row_of(self, event: dict[str, Any], json_bytes: int, is_label: bool = False) -> Row:
        """It takes `event` apart. `is_label` says that it comes from a topic of labels.

        The kind is INSTANCE, unless `is_label` or it is a change event: an update is a LABEL, and
        one that has nothing to teach is SKIPPED. The kind of a correction also has REPLACES.
        """
        change = PLAIN
        if self.is_flat or "features" not in event:
            change, event = unwrapped(event, self._own_fields)
            if change == GONE:
                return NO_ROW
        is_update = change in _UPDATES
        is_late = is_label or is_update
        if self.is_flat:
            id_, label, weight = self._pop_named_fields(event, is_label)
            given = None if is_late else event
        else:
            id_, label, weight = event.get("id"), event.get("label"), event.get(self._weight_field)
            given = event.get("features")
            if is_update and given is not None:
                given = {}
        if type(label) in _NESTED or type(id_) is dict or type(weight) is dict:
            id_, label, weight = map(plain_value, (id_, label, weight))

        features: Features = {}
        if not (is_late and given is None):
            features = checked_features(given, self._is_ignored, self._keeps_nulls)
        if features is not given or json_bytes > SURE_TO_FIT_BYTES:
            _check_size(features)
        label = checked_label(label, self.is_regression) if self._reads_labels else None
        weight = 1.0 if weight is None or is_update else checked_weight(weight)
        id_ = None if id_ is None else checked_id(id_)
        if not is_late:
            return INSTANCE, id_, features, label, weight
        if label is None and change != PLAIN:
            return NO_ROW
        if label is None:
            expected = f'"{self._fields.target or "label"}"'
            raise UnusableRecordError(f"no label: expected a value for {expected}", "bad_label")
        if change == PATCH and id_ is None:
            self._check_key_is_id()
        kind = EXAMPLE if features else LABEL
        if is_label and checked_replaces(event.get("replaces")):
            kind |= REPLACES
        return kind, id_, features, label, weight

    def _check_key_is_id(self) -> None:
        """The key of MongoDB's event holds the document's `_id`, under the name `id`."""
        if (name := self._fields.id_field) and name.partition(".$")[0] not in ("_id", "id"):
            raise UnusableRecordError(
                f'the update has only the fields that changed, and "{name}" is not one. Set '
                "id_field to _id, or the connector's capture.mode to change_streams_update_full",
                "bad_id",
            )

    def _pop_named_fields(self, record: dict[str, Any], is_label: bool) -> tuple[Any, Any, Any]:
        (id_field, target), weight_field = self._own_fields, self._fields.weight_field
        if self.records_to_check and not is_label:
            self.check_names(record)
        id_ = None if id_field is None else pop_field(record, id_field)
        label = None if target is None else pop_field(record, target)
        if is_label:  # Labels often come from another system, or as plain label events.
            id_ = record.get("id") if id_ is None else id_
            return id_, record.get("label") if label is None else label, None
        return id_, label, None if weight_field is None else pop_field(record, weight_field)

    def check_names(self, record: dict[str, Any]) -> None:
        """Under a misspelt name, the target would be a feature and nothing would be learned."""
        self.records_to_check -= 1
        for setting in ("id_field", "target", "weight_field"):
            name = getattr(self._fields, setting)
            if name and setting not in self.warnings and (close := _near_miss(record, name)):
                self.warnings.add(
                    f'The setting {setting} is "{name}", and a record has no such field, '
                    f'but has "{close}".',
                    setting,
                )
        if self._fields.target is None and type(record.get("features")) is dict:
            self.warnings.add(
                "The setting id_field makes records flat, and so a label beside their "
                '"features" is a feature too. For instance events, leave id_field unset.',
                "target",
            )


def _near_miss(record: dict[str, Any], name: str) -> str | None:
    outer, _, rest = name.partition(".")
    if name in record:
        return None
    if outer in record:
        close = _near_miss(record[outer], rest) if type(record[outer]) is dict else None
        return close and f"{outer}.{close}"
    spellings = {key.lower(): key for key in list(record)[:1_000] if len(key) < 200}
    return next(
        map(spellings.get, difflib.get_close_matches(outer.lower(), spellings, 1, 0.8)), None
    )


def _check_size(features: Features) -> None:
    """A row must fit a block."""
    texts = list(filter(str.__instancecheck__, features.values()))
    texts += map(str, filter(is_long_integer, features.values()))
    size = len(orjson.dumps([list(features), texts])) + _BYTES_PER_CELL * len(features)
    if size > MAX_ROW_BYTES:
        raise too_large_a_row()
