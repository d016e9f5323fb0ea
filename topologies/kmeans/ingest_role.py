"""Ingest for k-means, in which a request follows every point that was sent before it."""

import time

from faust.types import TP

from streams.ingest import SourceRecord
from streams.merging import UNKNOWN_TIME, TimeMerger
from topologies.ingest_role import IngestRole

# Other workers commit once a second, so by then their notes are newer than the request.
_FRESH_NOTES_SECONDS = 2.0


class PointIngestRole(IngestRole):
    async def on_records(self, partition: TP, records: list[SourceRecord]) -> None:
        if partition.topic == self._topics.labels:
            self._elsewhere = dict.fromkeys(self._elsewhere, UNKNOWN_TIME)
            self._looked_at = time.monotonic() + _FRESH_NOTES_SECONDS
        await super().on_records(partition, records)

    def _new_merger(self) -> TimeMerger:
        return TimeMerger(slack_ms=None)
