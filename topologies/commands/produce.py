"""`riparian produce`."""

import asyncio
import time

from streams.errors import RiparianError, printable
from streams.events.public import keys_of
from streams.events.rows import RowBlock
from streams.sources.files import RowFile
from streams.sources.reading import Reading
from topologies.commands.terminal import progress_bar
from topologies.kafka.admin import TopicSpec, ensure_topics
from topologies.kafka.outbox import Outbox, rows_by_partition
from topologies.settings import Settings
from topologies.topics import Topics

_SENDS_PER_SECOND = 100
_MAX_ROWS_PER_SEND = 4_096


def produce_file(reading: Reading, settings: Settings, rate: float) -> None:
    file = RowFile(reading)
    topic = Topics.of(settings.model).instances
    sent = asyncio.run(_send_file(file, settings, topic, rate))
    labels = f'labels from "{printable(file.target)}"' if reading.labelled else "no labels"
    print(f"Sent {sent:,} instances to {topic}, with {labels}.")


async def _send_file(file: RowFile, settings: Settings, topic: str, rate: float) -> int:
    partitions = (await ensure_topics(settings.broker, [TopicSpec(topic)]))[topic]
    outbox = Outbox(settings.broker)
    await outbox.start()
    sent, started = 0, time.monotonic()
    try:
        with progress_bar() as progress:
            task = progress.add_task("Sending", total=1)
            rows_per_send = max(1, int(min(rate / _SENDS_PER_SECOND, _MAX_ROWS_PER_SEND)))
            for block in file.blocks(rows_per_send):
                await asyncio.sleep(started + sent / rate - time.monotonic())
                await _send_block(outbox, topic, partitions, block)
                sent += block.rows
                progress.update(task, completed=file.share_read, description=f"{sent:,} rows sent")
        await outbox.flush()
    except RiparianError as error:
        raise RiparianError(f"{error} (The first {sent:,} rows were sent.)") from None
    finally:
        await outbox.stop()
    return sent


async def _send_block(outbox: Outbox, topic: str, partitions: int, block: RowBlock) -> None:
    keys, values = keys_of(block.ids), block.to_json()
    for partition, rows in rows_by_partition(keys, partitions).items():
        await outbox.send_rows(topic, partition, rows, keys, values)
