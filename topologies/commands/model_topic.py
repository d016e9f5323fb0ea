"""Finding the topic that a command is to read or write."""

from topologies.kafka.admin import TopicSpec
from topologies.kafka.connection import Connection
from topologies.settings import Settings
from topologies.settings_topic import stored_names
from topologies.topics import SETTING_OF_TOPIC, Topics


async def spec_of(connection: Connection, settings: Settings, kind: str, right: str) -> TopicSpec:
    """Unless a setting names it, it is the one that the model's workers use."""
    topics = Topics.of(settings.model, settings)
    if getattr(settings, SETTING_OF_TOPIC[kind]) is None:
        topics = topics._replace(**await stored_names(connection, topics))
    return topics.spec_to_use(kind, right)
