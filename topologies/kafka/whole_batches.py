"""Taking fetched records from aiokafka's compiled parser a batch at a time.

aiokafka passes each record through three Python calls and copies it into a dataclass, which takes
as long as parsing its JSON. The records here have no `topic` or `partition`.
"""

from inspect import GEN_CREATED, getgeneratorstate
from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.errors import CorruptRecordException

from topologies.kafka.header_names import PARSE_ERRORS


def take_whole_batches() -> None:
    """In every consumer of this process."""
    fetcher.FetchResult = WholeBatches


class WholeBatches(fetcher.FetchResult):  # type: ignore[misc]
    _partition_records: Any

    def getall(self, max_records: int | None = None) -> Any:
        if not self.check_assignment(self._topic_partition) or not self.has_more():
            return []
        fetched = self._partition_records
        if max_records is not None or getgeneratorstate(iter(fetched)) != GEN_CREATED:
            return super().getall(max_records)
        records: list[Any] = []
        try:
            _take(fetched, records)
        except PARSE_ERRORS:
            fetched.mend_the_rest()
            _take(fetched, records)
        self._update_position()
        self._partition_records = None
        return records


def _take(fetched: Any, records: list[Any]) -> None:
    while fetched._records.has_next():
        batch = fetched._records.next_batch()
        if fetched._check_crcs and not batch.validate_crc():
            raise CorruptRecordException(f"Invalid CRC - {fetched._tp}")
        if not _is_aborted(fetched, batch) and not batch.is_control_batch:
            own, first = list(batch), fetched.next_fetch_offset
            # A broker sends the whole batch that has the offset that was asked for.
            is_whole = not own or own[0].offset >= first
            records += own if is_whole else [each for each in own if each.offset >= first]
        fetched.next_fetch_offset = batch.next_offset


def _is_aborted(fetched: Any, batch: Any) -> bool:
    """Call it for each batch in turn."""
    if fetched._isolation_level != fetcher.READ_COMMITTED or batch.producer_id is None:
        return False
    fetched._consume_aborted_up_to(batch.base_offset)
    if batch.is_control_batch and fetched._contains_abort_marker(batch):
        fetched._aborted_producers.discard(batch.producer_id)
    return bool(batch.is_transactional) and batch.producer_id in fetched._aborted_producers
