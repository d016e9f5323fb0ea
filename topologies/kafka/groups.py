"""What a consumer group shows of its workers."""

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError


async def is_deserted(admin: AIOKafkaAdminClient, group: str) -> bool:
    """False if Kafka will not tell. A killed worker stays a member for some seconds."""
    try:
        [response] = await admin.describe_consumer_groups([group])
    except KafkaError:
        return False
    error_code, _, _, _, _, members, *_ = response.groups[0]
    return not (error_code or members)
