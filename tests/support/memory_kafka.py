"""Kafka in memory, for the simulator: what the host's `Cluster` and consumer do, and no more.

Nothing happens by itself. A record that was sent is stored when the simulator lands it.
"""

import asyncio
import time
import zlib
from collections import Counter, defaultdict, deque
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiokafka.errors import ProducerFenced

from tests.support.runs import Record
from topologies.kafka.admin import TP
from topologies.kafka.errors import StaleError
from topologies.kafka.logs import LogReader, RecordsGoneError, Tail
from topologies.kafka.outbox import Outbox
from topologies.kafka.topic_facts import TopicFacts
from topologies.runtime.batch_transport import Batch


class Broker:
    def __init__(self):
        # None stands for a marker, or for a record whose transaction is not committed.
        self.logs = defaultdict(list)
        self.starts = Counter()  # What is trimmed stays in `logs`, for the checks.
        self.epochs = Counter()  # by producer id
        self.open = {}  # by producer id: the records of its transaction
        self.committed, self.generation = {}, 0
        self.journal = []  # every record, in the order of storing
        self._newest_epochs = Counter()  # by producer id and partition

    def append(self, partition, value, key=None, headers=(), time_ms=None):
        log = self.logs[partition]
        time_ms = int(1_000 * time.time()) if time_ms is None else time_ms
        log.append(Record(len(log), key, value, time_ms, tuple(headers)))
        self.journal.append((partition, log[-1]))
        return len(log) - 1

    def admits(self, identity, partition):
        """A partition refuses an epoch only once it has seen a later one."""
        place = (identity[0], partition)
        self._newest_epochs[place] = max(self._newest_epochs[place], identity[1])
        return identity[1] == self._newest_epochs[place]

    def stable_end(self, partition):
        opened = [r.offset for own in self.open.values() for p, r in own if p == partition]
        return min(opened, default=len(self.logs[partition]))

    def partitions_of(self, topic):
        return {each for each in self.logs if each.topic == topic} or {TP(topic, 0)}

    def records(self, partition, start=0, end=None):
        return [each for each in self.logs[partition][start:end] if each]

    def values(self, topic):
        return [each.value for each in self.records(TP(topic, 0))]


class MemoryCluster:
    """One worker's way to the broker. `trip` is awaited for each request."""

    def __init__(self, broker, trip):
        self.broker, self.trip = broker, trip
        self.producers = []

    def outbox(self):
        return _Outbox(self)

    def owner(self, transactional_id):
        return _Owner(self, zlib.crc32(transactional_id.encode()))

    @asynccontextmanager
    async def reader(self):
        yield _Reader(self)

    tail = reader

    async def tails(self, partitions, count=1):
        await self.trip()
        logs, starts = self.broker.logs, self.broker.starts
        return [Tail(len(logs[p]), self.broker.records(p, starts[p])[-count:]) for p in partitions]

    async def ensure_topics(self, specs):
        return await self.describe([spec.name for spec in specs], None)

    async def describe(self, topics, node):
        await self.trip()
        counts = {topic: len(self.broker.partitions_of(topic)) for topic in topics}
        return {t: TopicFacts(n, False, frozenset(), "1:1", (0,) * n) for t, n in counts.items()}

    async def trim(self, first_kept):
        await self.trip()
        for partition, offset in first_kept.items():
            self.broker.starts[partition] = max(self.broker.starts[partition], offset)

    async def close(self):
        pass

    def land(self, how_many=len):
        """Store some of what is on its way, in order within each partition."""
        for producer in self.producers:
            for partition, queue in producer.queues.items():
                for _ in range(how_many(queue)):
                    producer.store(partition, *queue.popleft())

    @property
    def has_unlanded(self):
        return any(any(producer.queues.values()) for producer in self.producers)


class _Producer:
    def __init__(self, cluster, identity):
        self._cluster, self._identity = cluster, identity
        self.queues = defaultdict(deque)
        cluster.producers.append(self)

    async def send(self, topic, value, partition, key=None, headers=()):
        await self._cluster.trip(is_buffered=True)
        delivery = asyncio.get_running_loop().create_future()
        self.queues[TP(topic, partition)].append((delivery, (value, key, headers)))
        return delivery

    def store(self, partition, delivery, record):
        broker = self._cluster.broker
        if self._identity and not broker.admits(self._identity, partition):
            delivery.set_exception(ProducerFenced())
        else:
            delivery.set_result(SimpleNamespace(offset=broker.append(partition, *record)))

    async def stop(self):
        self._cluster.producers.remove(self)


class _Outbox(Outbox):
    async def start(self, owner=None):
        if not self._producer:
            self._producer = _Producer(self._connection, owner and owner.identity)
            self._failure = None

    async def stop(self):
        if self._producer:
            self._producer.queues.clear()
        await super().stop()

    async def send_rows(self, topic, partition, rows, keys, values, last_headers=(), headers=None):
        for row in rows:
            self.raise_failure()
            own = [*(headers[row] if headers else ()), *(last_headers if row == rows[-1] else ())]
            sending = self._producer.send(topic, values[row], partition, keys[row], own)
            await self._track(topic, sending)

    async def _hear_of(self, topic, partition):
        pass

    async def partitions_of(self, topic):
        return len(self._connection.broker.partitions_of(topic))


class _Owner:
    def __init__(self, cluster, producer_id):
        self._cluster, self._broker, self._id = cluster, cluster.broker, producer_id

    async def claim(self):
        await self._cluster.trip()
        self.identity = (self._id, self._broker.epochs[self._id])
        self._broker.epochs[self._id] += 1
        self._broker.open.pop(self._id, None)

    async def begin(self):
        self._written = []

    async def append(self, partition, value, key=None):
        await self._request()
        log = self._broker.logs[partition]
        self._written.append((partition, Record(len(log), key, value)))
        self._broker.open[self._id] = self._written
        log.append(None)
        return len(log) - 1

    async def commit(self):
        await self._request()
        for partition, record in self._written:
            self._broker.logs[partition][record.offset] = record
        self._broker.open.pop(self._id, None)
        self._broker.journal += self._written
        self._mark(dict.fromkeys(partition for partition, _ in self._written))

    async def fence(self, partitions, spare):
        await self._request()
        self._mark([*partitions, spare])

    async def close(self):
        pass

    async def _request(self):
        await self._cluster.trip()
        if self._broker.epochs[self._id] != self.identity[1] + 1:
            raise StaleError("Another worker has taken over.")

    def _mark(self, partitions):
        for partition in partitions:
            self._broker.admits(self.identity, partition)
            self._broker.logs[partition].append(None)


class _Reader(LogReader):
    def __init__(self, cluster):
        self._cluster, self._broker = cluster, cluster.broker

    async def span(self, partition):
        await self._cluster.trip()
        return self._broker.starts[partition], len(self._broker.logs[partition])

    async def spans(self, partitions):
        return {each: await self.span(each) for each in partitions}

    def follow(self, offsets):
        self._positions = dict(offsets)

    async def poll(self, partitions):
        """Like a reader of what is committed, it does not pass a transaction that is open."""
        await self._cluster.trip()
        fetched = {}
        for each in partitions:
            start = self._positions[each]
            end = max(start, min(start + 20, self._broker.stable_end(each)))
            if records := [record async for record in self.read(each, start, end)]:
                fetched[each] = records
            self._positions[each] = end
        return fetched

    async def position(self, partition):
        return self._positions[partition]

    async def read(self, partition, start, end):
        if start < min(end, self._broker.starts[partition]):
            raise RecordsGoneError(partition, start)
        for record in self._broker.records(partition, start, end):
            yield record


class MemoryConsumer:
    def __init__(self, broker):
        self._broker = broker
        self.is_reading, self.wants_to_rejoin = False, True
        self.generation = self._fetch_round = 0
        self.positions, self.held = {}, set()

    def stop_reading(self):
        self.is_reading, self.positions = False, {}
        self._fetch_round += 1

    def seek(self, offsets):
        if not self.wants_to_rejoin:
            self.is_reading, self.positions = True, dict(offsets)

    async def unread(self, delivered):
        return [each for each in delivered if self.has_more(each, delivered[each])]

    def fetchable(self):
        return sorted(each for each, at in self.positions.items() if self.has_more(each, at))

    def fetch(self, partition, count):
        """As aiokafka does, it goes on in silence from the start of a partition that is trimmed."""
        fetched_from = self.positions[partition]
        start = max(fetched_from, self._broker.starts[partition])
        if not (records := self._broker.records(partition, start, start + count)):
            return None
        self.positions[partition] = records[-1].offset + 1
        return Batch(partition, self._fetch_round, fetched_from, records)

    # The rest is what the host asks of its consumer.

    def rejoin(self):
        self.stop_reading()
        self.wants_to_rejoin = True

    def is_current(self, batch):
        return batch.fetch_round == self._fetch_round

    def hold(self, partition, is_held):
        (self.held.add if is_held else self.held.discard)(partition)

    def has_more(self, partition, next_offset):
        return next_offset < len(self._broker.logs[partition])

    def batched_to(self, partition):
        return self.positions.get(partition, 0)

    def fetched_to(self, partition, next_offset):
        return next_offset

    def take_resets(self, partition):
        return []

    def partitions_of(self, topics):
        return {each for topic in topics for each in self._broker.partitions_of(topic)}

    async def earliest_offsets(self, partition):
        return {partition: self._broker.starts[partition]}

    async def bookmark(self, partition):
        return self._broker.committed.get(partition, (None, None))[1]

    async def notes(self, partitions):
        committed = self._broker.committed.items()
        return {
            p: note for p, (at, (_, note)) in committed if p in partitions and at == self.generation
        }

    async def try_commit(self, bookmarks):
        if is_member := self.generation == self._broker.generation:
            self._broker.committed |= {p: (self.generation, each) for p, each in bookmarks.items()}
        return is_member
