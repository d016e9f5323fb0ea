"""The one way to a cluster: every client gets its addresses and credentials here."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from topologies.kafka.diagnosis import usable_brokers
from topologies.kafka.errors import BrokerError, raise_if_denied
from topologies.kafka.tls import tls_context
from topologies.security_settings import SecuritySettings

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 3
_UNSECURED = SecuritySettings()

# At debug level this logger prints every request, SASL's with the password among them. What else
# it has to say, its callers report. Unlike a level, a filter outlasts any logging configuration.
logging.getLogger("aiokafka.conn").addFilter(lambda _: False)
# Otherwise a client that asks after a deleted topic makes it anew, with the broker's defaults.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


class Connection:
    def __init__(self, brokers: Sequence[str], security: SecuritySettings = _UNSECURED) -> None:
        self.brokers = list(brokers)
        self.is_trimming_denied = False  # and the log has said so
        self._security = security
        self._tls = tls_context(security) if security.uses_tls else None
        self._usable: list[str] = []

    def credentials(self) -> dict[str, Any]:
        """By aiokafka's names. They hold the password, so they are for a client alone."""
        security = self._security
        options = {"security_protocol": security.security_protocol, "ssl_context": self._tls}
        if not security.sasl_password:
            return options
        return options | {
            "sasl_mechanism": security.sasl_mechanism,
            "sasl_plain_username": security.sasl_username,
            "sasl_plain_password": security.sasl_password.get_secret_value(),
        }

    def client(self, kind: Any, **options: Any) -> Any:
        return kind(bootstrap_servers=self._usable or self.brokers, **self.credentials(), **options)

    async def start(self, client: Any, if_brokers_answer: str | None = None) -> None:
        try:
            await asyncio.wait_for(client.start(), _CONNECT_SECONDS)
        except (KafkaError, TimeoutError) as error:
            await disconnect(client)
            raise_if_denied(error, "Write")
            await self._check()
            raise BrokerError(if_brokers_answer or _failure(error)) from None

    @asynccontextmanager
    async def connected(self, kind: Any, **options: Any) -> AsyncIterator[Any]:
        if not self._usable:
            await self._check()
        client = self.client(kind, **options)
        await self.start(client)
        try:
            yield client
        except (KafkaError, TimeoutError) as error:
            raise_if_denied(error)
            raise BrokerError(_failure(error)) from None
        finally:
            await disconnect(client)

    async def _check(self) -> None:
        """aiokafka only logs why it cannot connect, so this asks at first and after a failure."""
        self._usable = await usable_brokers(self.brokers, self.credentials())


async def disconnect(client: Any) -> None:
    """With Kafka down, a client may hang here or raise anything, even a cancellation."""
    closing = client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop()
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(closing, return_exceptions=True), _CLOSE_SECONDS)


def _failure(error: Exception) -> str:
    return f"A request to Kafka failed: {error!r}"
