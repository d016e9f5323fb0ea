"""Producing the instances that were asked about, so that their labels can meet them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from streams.base.errors import RiparianError
from topologies.boosted_vht.stored_settings import FoundModel
from topologies.kafka.admin import ensure_topics
from topologies.kafka.connection import disconnect
from topologies.kafka.errors import raise_if_denied
from topologies.runtime.turns import give_way
from topologies.serving.refusals import RequestError

_PATIENCE_SECONDS = 5
_RECORDS_PER_TURN = 32
_TRACE_HEADERS = ("traceparent", "tracestate")


class Recorder:
    """Unlike with an `Outbox`, one request's failure is not another's."""

    def __init__(self, found: FoundModel) -> None:
        self.topic, self.recorded = found.topics.instances, 0
        self._found, self._starting = found, asyncio.Lock()
        self._producer: AIOKafkaProducer = None

    async def start(self) -> None:
        """A missing right shows now, and not with the first request."""
        found = self._found
        await ensure_topics(found.connection, [found.topics.spec_to_use("instances", "Write")])
        await self._started()

    async def stop(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await disconnect(producer)

    async def record(
        self, keys: list[bytes], values: list[bytes], time_ms: int, headers: Mapping[str, str]
    ) -> None:
        """Returns once the broker has acknowledged all."""
        trace = [
            (name, headers[name].encode(errors="surrogateescape"))
            for name in _TRACE_HEADERS
            if name in headers
        ]
        producer, deliveries = None, []
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                producer = self._producer or await asyncio.shield(self._started())
                for key, value in zip(keys, values, strict=True):
                    delivery = await producer.send(self.topic, value, key, None, time_ms, trace)
                    delivery.add_done_callback(_heed)
                    deliveries.append(delivery)
                    if not len(deliveries) % _RECORDS_PER_TURN:
                        await give_way()
                for delivery in deliveries:
                    await asyncio.shield(delivery)
        except TimeoutError:
            raise self._failure(f"no answer in {_PATIENCE_SECONDS} s") from None
        except (KafkaError, RiparianError) as error:
            # After a batch has been refused, so may all later ones of that producer be.
            if producer is self._producer:
                await self.stop()
            raise self._failure(_cause(error)) from None
        self.recorded += len(values)

    async def _started(self) -> Any:
        async with self._starting:
            if not self._producer:
                connection = self._found.connection
                producer = connection.client(AIOKafkaProducer, enable_idempotence=True)
                await connection.start(producer)
                self._producer = producer
            return self._producer

    def _failure(self, cause: str) -> RequestError:
        reason = f"Kafka has not confirmed that {self.topic} has the instances: {cause}"
        return RequestError(503, "not_recorded", reason)


def _heed(delivery: asyncio.Future[Any]) -> None:
    """Its request may have given up, and asyncio would then log each record's failure."""
    if not delivery.cancelled():
        delivery.exception()


def _cause(error: Exception) -> str:
    try:
        raise_if_denied(error, "Write")
    except RiparianError as denial:
        return denial.message
    return str(error)
