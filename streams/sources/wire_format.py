"""Records in the Confluent wire format: a zero byte, a schema's id, and then Avro or JSON."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from streams.errors import UnusableRecordError
from streams.limits import MAX_RECORD_BYTES
from streams.sources.instances import parse_object, too_large_a_record

_PREFIX_BYTES = 5
_LARGEST_ID = 2**31 - 1  # A registry answers a larger one as it does a wrong address.


def _schema_id_of(record: bytes | None) -> int | None:
    if record is None or len(record) < _PREFIX_BYTES or record[0] != 0:
        return None
    return int.from_bytes(record[1:_PREFIX_BYTES], "big")


class Schemas:
    """Those that someone has fetched from a registry. It fetches none itself."""

    def __init__(self) -> None:
        self._decoders: dict[int, Callable[[bytes], Any]] = {}

    def unknown_among(self, records: Iterable[bytes | None]) -> set[int]:
        prefixes = {record[:_PREFIX_BYTES] for record in records if record and record[0] == 0}
        ids = {each for each in map(_schema_id_of, prefixes) if each is not None}
        return {each for each in ids if each <= _LARGEST_ID and each not in self._decoders}

    def add(self, schema_id: int, kind: str, text: str, references: Sequence[str] = ()) -> None:
        """Each of `references` comes after those that it refers to."""
        decoder: Callable[[bytes], Any] = parse_object
        if kind == "AVRO":
            from streams.sources.avro import AvroDecoder  # It needs the extra.

            try:
                decoder = AvroDecoder(schema_id, [*references, text]).decode
            except UnusableRecordError as error:
                decoder = partial(_refuse, str(error))
        elif kind != "JSON":
            decoder = partial(_refuse, f"schema {schema_id} is {kind}; only Avro and JSON are read")
        self._decoders[schema_id] = decoder

    def decode(self, record: bytes) -> Any:
        """As JSON would hold it."""
        if len(record) > MAX_RECORD_BYTES:
            raise too_large_a_record()
        if (schema_id := _schema_id_of(record)) is None:
            raise UnusableRecordError("the record ends before its schema's id does", "bad_avro")
        if schema_id not in self._decoders:
            raise UnusableRecordError(f"the registry has no schema {schema_id}", "bad_schema")
        return self._decoders[schema_id](record[_PREFIX_BYTES:])


def _refuse(reason: str, _: bytes) -> None:
    raise UnusableRecordError(reason, "bad_schema")
