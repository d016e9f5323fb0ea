"""An output topic whose events have a `seq`, so that a replay writes none of them twice."""

from bisect import bisect_right
from collections.abc import Sequence

import orjson
from aiokafka import ConsumerRecord

from streams.errors import RiparianError, printable
from topologies.kafka.admin import TopicSpec, ensure_topics, last_records
from topologies.kafka.connection import Connection
from topologies.kafka.outbox import Outbox, rows_by_partition

# On the last record of each write, which is all that a restart reads.
_MODEL_HEADER = "riparian.model"


class NumberedTopic:
    def __init__(self, connection: Connection, outbox: Outbox, spec: TopicSpec, model: str) -> None:
        self._connection = connection
        self._outbox = outbox
        self._spec, self._name = spec, spec.name
        self._model = model.encode()
        self._last_seqs: list[int] = []  # by partition

    async def find_ends(self) -> None:
        partitions = (await ensure_topics(self._connection, [self._spec]))[self._name].partitions
        newest = await last_records(self._connection, self._name, partitions)
        self._last_seqs = [
            self._seq_of(newest[partition]) if partition in newest else -1
            for partition in range(partitions)
        ]

    def has_all_before(self, seq: int) -> bool:
        return seq <= min(self._last_seqs) + 1

    async def write(self, first_seq: int, keys: list[bytes], values: list[bytes]) -> None:
        for partition, rows in rows_by_partition(keys, len(self._last_seqs)).items():
            written = bisect_right(rows, self._last_seqs[partition] - first_seq)
            await self._send(partition, rows[written:], keys, values)
            self._last_seqs[partition] = max(self._last_seqs[partition], first_seq + rows[-1])

    def last_seq_beside(self, key: bytes) -> int:
        [partition] = rows_by_partition([key], len(self._last_seqs))
        return self._last_seqs[partition]

    async def write_unnumbered(self, key: bytes, value: bytes) -> None:
        """An event that no replay makes again. It must have `last_seq_beside` as `after_seq`."""
        [partition] = rows_by_partition([key], len(self._last_seqs))
        await self._send(partition, [0], [key], [value])

    async def _send(
        self, partition: int, rows: Sequence[int], keys: list[bytes], values: list[bytes]
    ) -> None:
        headers = [(_MODEL_HEADER, self._model)]
        await self._outbox.send_rows(self._name, partition, rows, keys, values, headers)

    def _seq_of(self, record: ConsumerRecord | None) -> int:
        writer = dict(record.headers if record else ()).get(_MODEL_HEADER) or self._model
        if writer != self._model:
            raise RiparianError(
                f'Model "{printable(writer.decode(errors="replace"))}" writes to {self._name} too, '
                "so this one cannot tell where it left off. Models cannot share an output topic."
            )
        try:
            event = orjson.loads(record.value if record else b"")
            return int(event["seq"] if "seq" in event else event["after_seq"])
        except (ValueError, TypeError, KeyError):
            raise RiparianError(
                f"{self._name} ends in a record that is not this model's. "
                "Only workers may write to it."
            ) from None
