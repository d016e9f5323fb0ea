"""An output topic whose events have a `seq`, so that a replay writes none of them twice."""

from bisect import bisect_right
from collections.abc import Sequence

import orjson

from streams.errors import RiparianError
from topologies.kafka.admin import TopicSpec, end_records, ensure_topics
from topologies.kafka.outbox import Outbox, rows_by_partition


class NumberedTopic:
    def __init__(self, brokers: Sequence[str], outbox: Outbox, name: str) -> None:
        self._brokers = brokers
        self._outbox = outbox
        self._name = name
        self._last_seqs: list[int] = []  # by partition

    async def find_ends(self) -> None:
        partitions = (await ensure_topics(self._brokers, [TopicSpec(self._name)]))[self._name]
        newest = await end_records(self._brokers, self._name, partitions, newest=True)
        self._last_seqs = [
            self._seq_of(newest[partition].value) if partition in newest else -1
            for partition in range(partitions)
        ]

    def has_all_before(self, seq: int) -> bool:
        return seq <= min(self._last_seqs) + 1

    async def write(self, first_seq: int, keys: list[bytes], values: list[bytes]) -> None:
        for partition, rows in rows_by_partition(keys, len(self._last_seqs)).items():
            written = bisect_right(rows, self._last_seqs[partition] - first_seq)
            await self._outbox.send_rows(self._name, partition, rows[written:], keys, values)

    def _seq_of(self, value: bytes | None) -> int:
        try:
            return int(orjson.loads(value or b"")["seq"])
        except (ValueError, TypeError, KeyError):
            raise RiparianError(
                f"{self._name} ends in a record that is not this model's. "
                "Only workers may write to it."
            ) from None
