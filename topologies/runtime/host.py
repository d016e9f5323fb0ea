"""The host of a worker: every event also goes through Kafka, so that a crash loses nothing.

It knows nothing of Faust, and reaches Kafka only through a `Cluster` and a consumer. So the
simulator runs this same code on topics in memory.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from streams.base.errors import RiparianError, printable
from streams.base.host import Channel, Host, content_of
from streams.base.processor import Confine, LongWork, Snapshot
from topologies.kafka.admin import TP
from topologies.kafka.cluster import Cluster
from topologies.kafka.errors import StaleError, patiently
from topologies.kafka.outbox import Delivery, stored_offset
from topologies.runtime.batch_transport import Batch, BatchConsumer
from topologies.runtime.deferring import Deferring, Dispatch
from topologies.runtime.source_task import SourceTask
from topologies.runtime.stateful_task import StatefulTask
from topologies.runtime.task import Bookmarks, ListenerTask, WorkerTask
from topologies.runtime.topology import Agent, OutputTopic, Topic, Topology
from topologies.runtime.turns import give_way
from topologies.settings.environment import Settings

ANSWER_SECONDS = 5
_STOP_SECONDS, _OFFSET_WAIT_SECONDS = 12, 0.1
# Resuming a partition waits for a fetch to end, which would be felt if work were short.
_PAUSE_AFTER_SECONDS = 0.25
_MOST_FRESH_STARTS, _FRESH_START_MEMORY_SECONDS = 5, 300

log = logging.getLogger("riparian")


class _Stored(NamedTuple):
    """A record that this worker has written, as a fetch would bring it."""

    offset: int
    value: bytes
    timestamp: int = 0
    key: None = None
    headers: tuple[()] = ()


class WorkerHost(Host):
    consumer: BatchConsumer  # is set before the first `take_over`

    def __init__(self, topology: Topology, cluster: Cluster, settings: Settings) -> None:
        self._topology, self._cluster, self._settings = topology, cluster, settings
        super().__init__(())
        self.tasks: list[WorkerTask] = []
        self._group_tasks: list[WorkerTask] = []
        self._siblings: dict[str, list[StatefulTask]] = {}  # by agent
        self.has_ended = False
        # A task that is handed events runs during its sender's turn, so they share a lock.
        self._shared_lock = asyncio.Lock()
        for agent in topology.agents:
            for number in range(agent.reads[0].partitions):
                self._add_task(agent, number)
        # For each sender and partition: both tasks' `starts`, and the last event not handed over.
        self._last_by_kafka: dict[tuple[Any, ...], tuple[tuple[int, int], Delivery | None]] = {}
        # For each task that a local one hands events to: that one, if it can say when it waits.
        self._askers: dict[WorkerTask, WorkerTask | None] = {}
        self._newest: dict[TP, Delivery] = {}
        self._committed: Bookmarks = {}
        self._fresh_starts: deque[float] = deque(maxlen=_MOST_FRESH_STARTS)

    @property
    def next_offsets(self) -> dict[TP, int]:
        return {each: at for task in self.tasks for each, at in task.next_offsets.items()}

    async def deliver(self, batch: Batch) -> None:
        """Give fetched records to their task, and send all that comes of them."""
        if not (task := next((each for each in self.tasks if each.is_for(batch.partition)), None)):
            return  # It is new, and is fetched again once it has been taken over.

        async def receive() -> None:
            # A batch from before a rebalance is fetched again after the seek that follows it.
            if self.consumer.is_current(batch):
                if batch.fetched_from != task.next_offsets.get(batch.partition):
                    topic = batch.partition.topic
                    raise StaleError(f"Records of {topic} went astray in a rebalance.")
                async for events in task.receive(batch.partition, batch.records):
                    await self._process(task, events)

        await self._in_turn(task, receive)

    async def _process(self, task: WorkerTask, events: list[Any]) -> None:
        with task.working():
            # All go in before any output is taken. One answer alone would release only a few rows,
            # and their small blocks would bring ever smaller answers.
            outputs = [task.processor.process(event) for event in events]
            await self._send(task, chain.from_iterable(outputs))

    async def _send(self, task: WorkerTask, outputs: Iterable[Any] = ()) -> None:
        """Also those that it and its local readers have left for later, once they are needed."""
        await self._carry(task, outputs)
        if task.lock is self._shared_lock:
            await self._finish([task, *self._askers], self._is_awaited)

    async def _finish(
        self, tasks: list[WorkerTask], is_due: Callable[[WorkerTask], bool] = lambda _: True
    ) -> None:
        """Until none has more, since each answer may bring the next question."""
        has_sent = True
        while has_sent:
            has_sent = False
            for task in tasks:
                while task.is_active and is_due(task) and (outputs := task.finish()):
                    # The work that it did on other threads took about as long as this does.
                    with task.working():
                        await self._carry(task, outputs)
                    has_sent = True

    def _is_awaited(self, task: WorkerTask) -> bool:
        """An asker in another worker may always be waiting. A task that waits keeps its outputs."""
        asker = self._askers.get(task)
        is_busy = asker and asker.is_active and not asker.is_waiting
        return not (is_busy or task.is_waiting)

    async def _carry(self, task: WorkerTask, outputs: Iterable[Any]) -> None:
        sent: list[tuple[Topic, int, bytes, Delivery]] = []
        for sender, channel, output in self.run(task, outputs):
            if isinstance(channel, Topic):
                event = content_of(output)
                encoded = event if isinstance(event, bytes) else channel.encode(event)
                for partition in channel.partitions_for(output, sender.partition):
                    delivery = await sender.outbox.send(channel.name, partition, encoded)
                    self._newest[TP(channel.name, partition)] = delivery
                sent = [*sent[:1], (channel, partition, encoded, delivery)]
            elif isinstance(channel, OutputTopic):
                await sender.publish(channel, output)
            elif isinstance(output, Snapshot):
                sender.store(output)
            elif isinstance(output, Dispatch):
                if sender not in self._askers.values():  # Or else its readers have them already.
                    await give_way()
            elif isinstance(output, Confine):
                await sender.confine()
            elif isinstance(output, LongWork):
                await self._on_a_thread(sender, output)
            else:
                log.warning(printable(output.message))
        # Waiting for offsets would slow down a backlog, or a burst of rejected records.
        if len(sent) == 1 and isinstance(task, SourceTask) and not task.is_behind:
            await self._hand_over_once_stored(*sent[0])

    def _may_hand_over(self, sender: WorkerTask, channel: Channel, reader: StatefulTask) -> bool:
        """A numbered event, if the reader has had every earlier one that this sender has sent."""
        if not (isinstance(channel, Topic) and channel.is_numbered):
            return False
        partition, starts = TP(channel.name, reader.partition), (sender.starts, reader.starts)
        known_starts, last = self._last_by_kafka.get((sender, partition), (None, None))
        is_in_step = known_starts == starts and self._is_reading(reader)
        if is_in_step and last:
            offset = stored_offset(last)
            is_in_step = offset is not None and offset < reader.taken_to[partition]
        newest = None if is_in_step else self._newest[partition]
        self._last_by_kafka[sender, partition] = starts, newest
        can_tell = is_in_step and isinstance(sender.processor, Deferring)
        self._askers[reader] = sender if can_tell else None
        return is_in_step

    async def _hand_over_once_stored(
        self, topic: Topic, number: int, value: bytes, delivery: Delivery
    ) -> None:
        """Give a stored block to a local reader with no fetch, if it is that reader's next."""
        partition, reader = TP(topic.name, number), self._readers.get((topic.name, number))
        if topic.is_stamped or not (isinstance(reader, StatefulTask) and self._is_reading(reader)):
            return
        await asyncio.wait([delivery], timeout=_OFFSET_WAIT_SECONDS)

        async def receive() -> None:
            offset = stored_offset(delivery)
            is_next = self._is_reading(reader) and offset == reader.taken_to[partition]
            if offset is not None and is_next and not reader.is_full(partition):
                await self._process(reader, reader.events_in(partition, [_Stored(offset, value)]))

        if not reader.lock.locked():
            await self._in_turn(reader, receive)

    async def _on_a_thread(self, task: WorkerTask, work: LongWork) -> None:
        running = asyncio.ensure_future(asyncio.to_thread(work.run))
        if (await asyncio.wait([running], timeout=_PAUSE_AFTER_SECONDS))[1]:
            # An agent takes one batch at a time, so its other tasks wait too.
            waiting = [each for each in self.tasks if each.agent is task.agent]
            for partition in (each for other in waiting for each in other.next_offsets):
                self.consumer.hold(partition, True)
            await asyncio.wait([running])
            self._pause_what_is_full(waiting)
        running.result()

    async def on_time(self) -> None:
        """Call it many times a second."""

        async def pass_time(task: WorkerTask) -> None:
            if self.consumer.is_reading:
                await self._finish([task])
                await task.on_time()

        for task in self._group_tasks:
            await self._in_turn(task, partial(pass_time, task))

    async def stand_by(self) -> bool:
        """Call it again and again. False says that it has nothing to wait for just now."""
        tasks = [task for task in self.tasks if isinstance(task, StatefulTask) and task.standby]
        return any([await each.stand_by() for each in tasks if self.consumer.is_reading])

    async def listen(self, task: ListenerTask) -> None:
        await self._in_turn(task, partial(task.hear, await task.fetch()))

    async def commit(self) -> None:
        # 1. Note how far the input has been handled, at a moment when all its outputs are queued.
        bookmarks: Bookmarks = {}
        for task in self._group_tasks:
            async with task.lock:
                bookmarks |= task.bookmarks() if self._may_commit else {}
        # 2. Wait until the broker has those outputs. A task that has failed says so in its turn.
        try:
            for task in self._group_tasks:
                await task.outbox.flush()
        except StaleError:
            return
        # 3. Only then say that the input need not be read again.
        is_new = bookmarks and bookmarks != self._committed and self._may_commit
        if is_new and await self.consumer.try_commit(bookmarks):
            self._committed = bookmarks

    async def on_revoked(self) -> None:
        """The next owner looks at what is written, so nothing may still be on its way."""
        with suppress(RiparianError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                for task in self._group_tasks:
                    async with task.lock:
                        await task.outbox.flush()

    async def take_over(self, partitions: set[TP], lost: set[TP]) -> dict[TP, int]:
        """Returns the offset to read each from. Others may have had the `lost` ones meanwhile."""
        self._committed = {}
        for partition in sorted(partitions):  # A command may have added some.
            if not any(task.is_for(partition) for task in self.tasks):
                self._add_task(self._topology.reader_of(partition.topic), partition.partition)
        for task in self._group_tasks:
            for partition in lost:
                task.next_offsets.pop(partition, None)
        for task in self._group_tasks:
            # A broker that stalls is a common cause of a rebalance, and may not be well yet.
            work = partial(task.take_over, set(filter(task.is_for, partitions)), self.consumer)
            await self._in_turn(task, partial(patiently, work, self._settings.patience_seconds))
            if isinstance(task.processor, Deferring):
                task.processor.defer()
        return self.next_offsets

    async def stop(self) -> None:
        """In order, so that the next owner has little to do again."""
        has_failed, self.has_ended = self.has_ended, True
        for agent in () if has_failed else self._topology.agents:
            try:
                async with asyncio.timeout(_STOP_SECONDS / len(self._topology.agents)):
                    for task in (each for each in self.tasks if each.agent is agent):
                        async with task.lock:
                            await self._finish([task])
                            async for outputs in task.stop():
                                await self._carry(task, outputs)
            except (RiparianError, TimeoutError) as error:
                log.warning("Stopping with work that the next owner will do again: %r", error)

    async def close(self) -> None:
        for task in self.tasks:
            await task.close()
        await self._cluster.close()

    @property
    def _may_commit(self) -> bool:
        return self.consumer.is_reading and not self.has_ended

    def _is_reading(self, task: StatefulTask) -> bool:
        return task.is_active and self.consumer.is_reading and not self.has_ended

    async def _in_turn(self, task: WorkerTask, work: Callable[[], Awaitable[None]]) -> None:
        async with task.lock:
            if self.has_ended:
                return
            try:
                try:
                    await work()
                    if task.unsent:
                        await self._send(task)
                except StaleError as error:
                    await self._start_afresh(task, error)
            except asyncio.CancelledError:
                # Faust cancels a take-over when the next rebalance begins, maybe amid its outputs.
                for each in self._sharing_lock(task):
                    each.next_offsets.clear()
                raise
            except Exception:
                self.has_ended = True  # Its state may be ahead of its outputs.
                raise
            self._pause_what_is_full([task])

    def _pause_what_is_full(self, tasks: list[WorkerTask]) -> None:
        """Blocking an agent instead would block the one fetcher, and with it what a task awaits."""
        for task in tasks:
            for partition in task.next_offsets:
                self.consumer.hold(partition, task.is_full(partition))

    async def _start_afresh(self, task: WorkerTask, error: StaleError) -> None:
        self._fresh_starts.append(now := time.monotonic())
        is_often = now - self._fresh_starts[0] < _FRESH_START_MEMORY_SECONDS
        if is_often and len(self._fresh_starts) == _MOST_FRESH_STARTS:
            raise error
        log.warning("%s Dropping the agent's state, and joining the group again.", error)
        self.consumer.rejoin()
        for each in self._sharing_lock(task):
            each.next_offsets.clear()
            await each.take_over(set(), self.consumer)

    def _sharing_lock(self, task: WorkerTask) -> list[WorkerTask]:
        """When a turn is cut short, any of these may have lost outputs."""
        return [each for each in self.tasks if each.lock is task.lock]

    def _add_task(self, agent: Agent, number: int) -> None:
        cluster, settings = self._cluster, self._settings
        task: WorkerTask
        if agent.is_source:
            task = SourceTask(agent, cluster, settings.patience_seconds)
        elif agent.is_in_the_group:
            siblings = self._siblings.setdefault(agent.name, [])
            task = StatefulTask(agent, cluster, number, self._topology.topics, settings, siblings)
            self.add_reader(task)
        else:
            task = ListenerTask(agent, cluster)
        if any(isinstance(topic, Topic) and topic.is_numbered for topic in task.reads):
            task.lock = self._shared_lock
        self.tasks.append(task)
        self._group_tasks += [task] * agent.is_in_the_group
