"""Reading one instance of a request, by the rules of a model's input topic."""

from typing import Any, NamedTuple

from streams.base.errors import UnusableRecordError
from streams.events.public import Id
from streams.events.rows import INSTANCE
from streams.records.carrying import Carrier
from streams.records.reader import RecordReader
from streams.records.settings import FieldSettings
from streams.values.flattening import Features


class Parsed(NamedTuple):
    id: Id | None
    features: Features
    passed: str | None  # the JSON of `pass_through`


class Parser:
    def __init__(self, fields: FieldSettings, is_regression: bool) -> None:
        self.is_flat = fields.is_flat
        self._reader = RecordReader(fields, fields.is_flat, is_regression)
        self._carrier = Carrier(fields, self._reader.warnings) if fields.pass_through else None

    def parsed(self, instance: dict[str, Any], json_bytes: int) -> Parsed:
        """It takes `instance` apart. Raises an `UnusableRecordError`."""
        passed = None
        if self._carrier:
            self._carrier.check([passed := self._carrier.passed_in(instance)], ())
        kind, id_, features, *_ = self._reader.row_of(instance, json_bytes)
        if kind != INSTANCE:
            raise UnusableRecordError("the change event is not that of a new row", "bad_envelope")
        return Parsed(id_, features, passed.decode() if passed else None)
