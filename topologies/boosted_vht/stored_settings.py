"""A model's learner settings are fixed by the first record of its settings topic."""

from typing import Literal

from aiokafka import AIOKafkaProducer
from pydantic import BaseModel, ValidationError

from streams.errors import RiparianError
from streams.trees.settings import LearnerSettings
from topologies.kafka.admin import connected, end_records, ensure_topics
from topologies.settings import Settings
from topologies.topics import Topics


class StoredSettings(BaseModel):
    version: Literal[1] = 1
    learner: LearnerSettings


async def store_or_compare(settings: Settings, topics: Topics) -> None:
    if await _read(settings, topics) is None:
        await _refuse_old_outputs(settings, topics)
        record = StoredSettings(learner=settings.learner).model_dump_json().encode()
        async with connected(AIOKafkaProducer, settings.broker, acks="all") as producer:
            await producer.send_and_wait(topics.settings, record, partition=0)
    # Of two workers that start together, the first to write wins.
    stored = await _read(settings, topics) or settings.learner
    differences = [
        f"RIPARIAN_{name.upper()}={value}"
        for name, value in stored
        if value != getattr(settings, name)
    ]
    if differences:
        raise RiparianError(
            f'Model "{settings.model}" was started with {" and ".join(differences)}, unlike this '
            "worker. Use the same settings, or start a new model with another RIPARIAN_MODEL."
        )


async def _read(settings: Settings, topics: Topics) -> LearnerSettings | None:
    oldest = await end_records(settings.broker, topics.settings, 1, newest=False)
    try:
        return StoredSettings.model_validate_json(oldest[0].value).learner if oldest else None
    except ValidationError:
        raise RiparianError(
            f"{topics.settings} was written by a newer Riparian, or by something else."
        ) from None


async def _refuse_old_outputs(settings: Settings, topics: Topics) -> None:
    """A new model would take an earlier one's outputs for its own, and skip as many."""
    partitions = await ensure_topics(settings.broker, topics.public_specs())
    for topic in (topics.predictions, topics.dead_letters):
        is_used = await end_records(settings.broker, topic, partitions[topic], newest=True)
        if is_used and await _read(settings, topics) is None:
            raise RiparianError(
                f'Model "{settings.model}" is new, but {topic} already has records. '
                "Delete that topic, or choose another RIPARIAN_MODEL."
            )
