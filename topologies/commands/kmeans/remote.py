"""`riparian kmeans-run`: a request to a k-means service, and the events that follow."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from pydantic import ValidationError

from streams.base.errors import RiparianError, printable
from streams.events.kmeans_public import Request, RunEvent
from streams.kmeans.clustering import Clustering
from streams.kmeans.runs import ENDS
from topologies.commands.kmeans.report import for_people, status_of, to_json
from topologies.commands.model_topic import Liveness, spec_of
from topologies.commands.terminal import ProgressBar, warn
from topologies.kafka.admin import TP, look_up, partitions_of
from topologies.kafka.connection import Connection
from topologies.settings.environment import Settings
from topologies.topics.kmeans import KMeansTopics

_QUIET_SECONDS = 15


def run_and_report(settings: Settings, given: dict[str, Any], as_json: bool) -> None:
    request = _checked(given | {"id": secrets.token_hex(4)})
    try:
        clustering, columns = asyncio.run(_result_of(_events_after(settings, request)))
    except KeyboardInterrupt:
        warn(f"The run goes on. To end it: riparian kmeans-run --cancel {request.id}")
        raise
    print((to_json if as_json else for_people)(clustering, columns))


def cancel_run(settings: Settings, run: str) -> None:
    """Whether the run had ended, or never was, its events have said or will say."""
    request = _checked({"action": "cancel", "id": run})

    async def send() -> None:
        connection = Connection(settings.broker, settings)
        requests, _ = await _topics_of_service(connection, settings)
        await _send(connection, requests, request)

    asyncio.run(send())
    print(f'Asked to cancel run "{printable(run)}".')


def _checked(fields: dict[str, Any]) -> Request:
    try:
        return Request(**fields)
    except ValidationError as error:
        name, message = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        option = {"k": "-k", "id": "--cancel"}.get(str(name), f"--{name}")
        raise RiparianError(f"{option} is not valid: {message}.") from None


async def _topics_of_service(connection: Connection, settings: Settings) -> tuple[str, list[TP]]:
    """That of its requests, and the partitions of its runs."""
    topics = KMeansTopics(settings.model, settings)
    runs = await spec_of(connection, settings, topics, "metrics", "Read")
    facts = await look_up(connection, topics.spec_to_use("labels", "Write"), runs)
    if not all(each.partitions for each in facts.values()):
        raise RiparianError(
            f'There is no k-means service "{settings.model}" at {", ".join(settings.broker)}. '
            "Start one with: faust -A topologies.kmeans worker"
        )
    return topics.requests, partitions_of(runs.name, facts)


async def _send(connection: Connection, topic: str, request: Request) -> None:
    async with connection.connected(AIOKafkaProducer, acks="all") as producer:
        content = request.model_dump_json(exclude_unset=True).encode()
        await producer.send_and_wait(topic, content, partition=0)


async def _events_after(settings: Settings, request: Request) -> AsyncIterator[RunEvent]:
    """Send the request, and follow its run to the end."""
    connection, key = Connection(settings.broker, settings), str(request.id).encode()
    requests, partitions = await _topics_of_service(connection, settings)
    async with connection.connected(AIOKafkaConsumer, fetch_max_wait_ms=50) as consumer:
        consumer.assign(partitions)
        for partition, end in (await consumer.end_offsets(partitions)).items():
            consumer.seek(partition, end)
        await _send(connection, requests, request)
        warn_at, kind = time.monotonic() + _QUIET_SECONDS, None
        liveness = Liveness(connection, settings.patience_seconds)
        while kind not in ENDS:
            records = await liveness.fetch(consumer, timeout_ms=200)
            for record in (each for each in records if each.key == key):
                yield (event := RunEvent.model_validate_json(record.value))
                kind = event.kind
            if kind is None and time.monotonic() > warn_at:
                warn_at = float("inf")
                warn("No worker has taken the request yet. It may be behind, or not running.")


async def _result_of(events: AsyncIterator[RunEvent]) -> tuple[Clustering, list[str]]:
    columns: list[str] = []
    centroids: list[list[float]] = []
    with ProgressBar("Waiting for a worker") as progress:
        async for event in events:
            columns, centroids = event.columns or columns, centroids + (event.centroids or [])
            progress.show(f"Run {event.run}: {status_of(event)}")
    if event.kind != "finished":
        raise RiparianError(event.reason or "The run was cancelled.")
    assert event.loss is not None and event.rounds is not None
    scale = event.scale or [1.0] * len(columns)
    arrays = np.array(centroids), np.array(scale), np.array(event.sizes), np.array(event.weights)
    found = Clustering(*arrays, event.loss, event.rounds, bool(event.converged))
    return found, columns
