"""How a model started, which is fixed by the first record of its settings topic."""

from typing import Literal

from aiokafka import AIOKafkaProducer
from pydantic import BaseModel, ValidationError

from streams.errors import RiparianError, UnusableRecordError
from streams.join.settings import JoinSettings
from streams.sources.labels import checked_label
from streams.trees.settings import LearnerSettings
from topologies.boosted_vht.stored_model import StoredModel, identify, upload
from topologies.kafka.admin import connected, end_records, ensure_topics
from topologies.settings import Settings
from topologies.topics import Topics


class StoredSettings(BaseModel):
    version: Literal[1] = 1
    learner: LearnerSettings
    join: JoinSettings = JoinSettings()  # at first; ticks change them
    start: StoredModel | None = None


async def store_or_compare(settings: Settings, topics: Topics) -> StoredSettings:
    stored = await read_settings(settings, topics)
    if stored is None:
        await _refuse_old_outputs(settings, topics)
        own = StoredSettings(learner=settings.learner, join=settings.join)
        if settings.start_from:
            learner, start = await upload(settings, settings.start_from, topics.start)
            own = StoredSettings(learner=learner, join=settings.join, start=start)
        _check_expired_label(settings, own)
        async with connected(AIOKafkaProducer, settings.broker, acks="all") as producer:
            record = own.model_dump_json().encode()
            await producer.send_and_wait(topics.settings, record, partition=0)
        # Of two workers that start together, the first to write wins.
        stored = await read_settings(settings, topics) or own
    _compare(settings, stored)
    _check_expired_label(settings, stored)
    return stored


def _check_expired_label(settings: Settings, stored: StoredSettings) -> None:
    label, is_regression = settings.expired_label, stored.learner.task == "regression"
    try:
        if label is not None and checked_label(label, is_regression) is None:
            raise UnusableRecordError(f"{label!r} means no label")
    except UnusableRecordError as error:
        raise RiparianError(f"RIPARIAN_EXPIRED_LABEL is not valid: {error}.") from None


def _compare(settings: Settings, stored: StoredSettings) -> None:
    """A model file brings its settings, and need not be there once the model has started."""
    differences = settings.differences_from(stored.learner, only_given=stored.start is not None)
    path = settings.start_from
    if path and not stored.start:
        differences = ["no RIPARIAN_START_FROM"]
    elif path and stored.start and path.exists() and identify(path) != stored.start.sha256:
        differences = [f"another file than {path}"]
    if differences:
        raise RiparianError(
            f'Model "{settings.model}" was started with {" and ".join(differences)}, unlike this '
            "worker. Use the same settings, or start a new model with another RIPARIAN_MODEL."
        )


async def read_settings(settings: Settings, topics: Topics) -> StoredSettings | None:
    oldest = await end_records(settings.broker, topics.settings, 1, newest=False)
    try:
        return StoredSettings.model_validate_json(oldest[0].value) if oldest else None
    except ValidationError:
        raise RiparianError(
            f"{topics.settings} was written by a newer Riparian, or by something else."
        ) from None


async def _refuse_old_outputs(settings: Settings, topics: Topics) -> None:
    """A new model would take an earlier one's outputs for its own, and skip as many."""
    partitions = await ensure_topics(settings.broker, topics.public_specs())
    for topic in (topics.predictions, topics.dead_letters, topics.metrics):
        is_used = await end_records(settings.broker, topic, partitions[topic], newest=True)
        if is_used and await read_settings(settings, topics) is None:
            raise RiparianError(
                f'Model "{settings.model}" is new, but {topic} already has records. '
                "Delete that topic, or choose another RIPARIAN_MODEL."
            )
