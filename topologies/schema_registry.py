"""Fetching the schemas that records name, before ingest reads them."""

import asyncio
import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from streams.errors import RiparianError
from streams.ingest import SourceRecord
from streams.sources.wire_format import Schemas
from topologies.security_settings import SecuritySettings

_REQUEST_SECONDS = 5
# A bad id that thousands of records share costs one request.
_ABSENT_SECONDS, _MOST_ABSENT = 5, 10_000
_MOST_KEY_MISSES = 3
_NOT_FOUND_CODES = (40401, 40402, 40403)  # subject, version, schema

log = logging.getLogger("riparian")


class _OutageError(RiparianError):
    """The registry may answer later."""


class SchemaRegistry:
    """A record is a dead letter only if the registry says that it has no such schema."""

    def __init__(self, settings: SecuritySettings, patience_seconds: float) -> None:
        try:
            import fastavro  # noqa: F401
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise RiparianError(
                'A schema registry needs the extra "avro". In the clone, run: pip install ".[avro]"'
            ) from None
        self._url, self._patience_seconds = settings.schema_registry, patience_seconds
        options: dict[str, Any] = {"url": self._url, "timeout": _REQUEST_SECONDS, "max.retries": 0}
        if password := settings.schema_registry_password:
            user = settings.schema_registry_username
            options["basic.auth.user.info"] = f"{user}:{password.get_secret_value()}"
        if settings.schema_registry_cafile:
            options["ssl.ca.location"] = str(settings.schema_registry_cafile)
        try:
            self._client = SchemaRegistryClient(options)
        except (OSError, ValueError) as error:
            raise RiparianError(f"The schema registry's settings cannot be used: {error}") from None
        self.schemas = Schemas()
        self.problem: str | None = None
        self._absent_until: dict[int, float] = {}
        self._key_misses: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque([-math.inf] * _MOST_KEY_MISSES, _MOST_KEY_MISSES)
        )

    async def check(self) -> None:
        """So that a wrong address or password shows at the start, and not at the first record."""
        await asyncio.to_thread(self._fetch, 1)

    async def fetch_for(self, topic: str, records: Sequence[SourceRecord]) -> None:
        for schema_id in self.schemas.unknown_among(each.value for each in records):
            await self._is_found(schema_id)
        # Keys that are plain integers start with a zero too, and each may seem to name a schema.
        missed_at = self._key_misses[topic]
        for schema_id in sorted(self.schemas.unknown_among(each.key for each in records)):
            if time.monotonic() < missed_at[0] + _ABSENT_SECONDS:
                break
            if not await self._is_found(schema_id):
                missed_at.append(time.monotonic())

    async def _is_found(self, schema_id: int) -> bool:
        if time.monotonic() < self._absent_until.get(schema_id, 0):
            return False
        if not (is_found := await self._fetch_patiently(schema_id)):
            if len(self._absent_until) == _MOST_ABSENT:
                self._absent_until.clear()
            self._absent_until[schema_id] = time.monotonic() + _ABSENT_SECONDS
        return is_found

    async def _fetch_patiently(self, schema_id: int) -> bool:
        deadline = time.monotonic() + self._patience_seconds
        while True:
            try:
                is_found, self.problem = await asyncio.to_thread(self._fetch, schema_id), None
                return is_found
            except _OutageError as error:
                if time.monotonic() > deadline:
                    raise
                if self.problem is None:
                    log.warning("%s Trying again.", error)
                self.problem = str(error)
                await asyncio.sleep(1)

    def _fetch(self, schema_id: int) -> bool:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        try:
            schema = self._client.get_schema(schema_id)
            references = self._texts_referred_to(schema, {})
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code in _NOT_FOUND_CODES:
                return False
            if status in (401, 403):
                raise RiparianError(
                    f"The schema registry at {self._url} refuses this user (HTTP {status}). "
                    "Check RIPARIAN_SCHEMA_REGISTRY_USERNAME and RIPARIAN_SCHEMA_REGISTRY_PASSWORD."
                ) from None
            raise _OutageError(f"The schema registry at {self._url} gives HTTP {status}.") from None
        except Exception as error:  # The client passes on those of whichever HTTP library it has.
            raise _OutageError(
                f"No schema registry answers at {self._url} ({str(error) or type(error).__name__})."
            ) from None
        texts = list(references.values())
        self.schemas.add(schema_id, schema.schema_type or "AVRO", schema.schema_str or "", texts)
        return True

    def _texts_referred_to(
        self, schema: Any, found: dict[tuple[str, int], str]
    ) -> dict[tuple[str, int], str]:
        for each in schema.references or ():
            if (each.subject, each.version) not in found:
                inner = self._client.get_version(each.subject, each.version, deleted=True).schema
                self._texts_referred_to(inner, found)
                found[each.subject, each.version] = inner.schema_str or ""
        return found
