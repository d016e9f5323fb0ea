"""`riparian produce`."""

import asyncio
import time

from streams.errors import RiparianError, printable
from streams.events.public import keys_of
from streams.events.rows import NO_LABEL, RowBlock
from streams.limits import MAX_CLASSES
from streams.sources.files import RowFile
from streams.sources.labels import class_name
from streams.sources.reading import Reading
from topologies.commands.model_topic import spec_of
from topologies.commands.terminal import progress_bar, warn
from topologies.kafka.admin import TopicSpec, ensure_topics
from topologies.kafka.connection import Connection
from topologies.kafka.outbox import OUTAGE_SECONDS, Outbox, rows_by_partition
from topologies.settings import Settings

_SENDS_PER_SECOND = 100
_MAX_ROWS_PER_SEND = 4_096


def produce_file(reading: Reading, settings: Settings, rate: float) -> None:
    connection = Connection(settings.broker, settings)
    # Before the file is checked, which takes long for a large one.
    spec = asyncio.run(spec_of(connection, settings, "instances", "Write"))
    labelled_rows = _check_file(reading)
    file, topic = RowFile(reading), spec.name
    sent = asyncio.run(_send_file(file, connection, spec, rate))
    labels = f'{labelled_rows:,} of them with a label from "{printable(file.target)}"'
    print(f"Sent {sent:,} instances to {topic}, {labels if labelled_rows else 'with no labels'}.")


def _check_file(reading: Reading) -> int:
    """A model cannot unlearn, so nothing is sent from a bad file. Counts the rows with a label."""
    file, labelled_rows = RowFile(reading), 0
    classes: set[str] = set()
    with progress_bar() as progress:
        task = progress.add_task("Checking the file", total=1)
        for block in file.blocks(_MAX_ROWS_PER_SEND):
            labelled_rows += int((block.row_label != NO_LABEL).sum())
            if len(classes) <= MAX_CLASSES and not reading.is_regression:
                classes.update(map(class_name, block.labels))
            progress.update(task, completed=file.share_read)
    if reading.target is None and len(classes) > min(MAX_CLASSES, max(10, labelled_rows // 2)):
        raise RiparianError(
            f'The last column, "{file.target}", has too many different values to be taken for the '
            "label. Name the column to predict with --target, or pass --unlabelled or "
            "--task regression."
        )
    return labelled_rows


async def _send_file(file: RowFile, connection: Connection, spec: TopicSpec, rate: float) -> int:
    topic, outbox = spec.name, Outbox(connection)
    partitions = (await ensure_topics(connection, [spec]))[topic].partitions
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
        await outbox.flush(OUTAGE_SECONDS)
    except RiparianError as error:
        raise RiparianError(f"{error} At most the first {sent:,} rows were sent.") from None
    except asyncio.CancelledError:
        warn(f"Stopped after {sent:,} rows.")
        raise
    finally:
        await outbox.stop()
    return sent


async def _send_block(outbox: Outbox, topic: str, partitions: int, block: RowBlock) -> None:
    keys, values = keys_of(block.ids), block.to_json()
    for partition, rows in rows_by_partition(keys, partitions).items():
        await outbox.send_rows(topic, partition, rows, keys, values)
