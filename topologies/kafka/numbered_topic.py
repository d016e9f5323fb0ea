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
            self._last_seqs[partition] = max(self._last_seqs[partition], first_seq + rows[-1])

    def last_seq_beside(self, key: bytes) -> int:
        [partition] = rows_by_partition([key], len(self._last_seqs))
        return self._last_seqs[partition]

    async def write_unnumbered(self, key: bytes, value: bytes) -> None:
        """An event that no replay makes again. It must have `last_seq_beside` as `after_seq`."""
        [partition] = rows_by_partition([key], len(self._last_seqs))
        await self._outbox.send_rows(self._name, partition, [0], [key], [value])

    def _seq_of(self, value: bytes | None) -> int:
        try:
            event = orjson.loads(value or b"")
            return int(event["seq"] if "seq" in event else event["after_seq"])
        except (ValueError, TypeError, KeyError):
            raise RiparianError(
                f"{self._name} ends in a record that is not this model's. "
                "Only workers may write to it."
            ) from None
