"""The host: it runs processors, and carries each output to those that read it.

By itself it runs an app embedded in one process. A worker adds Kafka, in `topologies/runtime/`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from streams.base.processor import Addressed, Processor


@dataclass(frozen=True, eq=False)
class Channel:
    """The way that events of some types take. In a worker it is a topic."""

    name: str
    events: Any  # a type, or a union of types
    partitions: int = 1
    # From an event and its sender's own number. With none, every partition gets each event.
    partition_of: Callable[[Any, int], int | range] | None = None

    def partitions_for(self, event: Any, sender: int) -> Sequence[int]:
        if isinstance(event, Addressed):
            return (event.partition,)
        found = self.partition_of(event, sender) if self.partition_of else range(self.partitions)
        return found if isinstance(found, range) else (found,)


def content_of(output: Any) -> Any:
    return output.event if isinstance(output, Addressed) else output


class Task:
    """A processor that reads one partition of each of its channels."""

    def __init__(
        self,
        processor: Processor,
        reads: Sequence[Channel] = (),
        writes: Sequence[Channel] = (),
        partition: int = 0,
    ) -> None:
        self.processor, self.reads, self.writes = processor, reads, writes
        self.partition = partition
        self.unsent: deque[Iterable[Any]] = deque()  # its outputs, in order
        self.is_running = False
        self._channel_of_type: dict[type, Channel | None] = {}

    def take(self, event: Any) -> None:
        self.unsent.append(self.processor.process(event))

    def channel_for(self, output: Any) -> Channel | None:
        if (kind := type(content_of(output))) not in self._channel_of_type:
            fitting = (each for each in self.writes if issubclass(kind, each.events))
            self._channel_of_type[kind] = next(fitting, None)
        return self._channel_of_type[kind]


class Host:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._readers: dict[tuple[str, int], Task] = {}
        for task in tasks:
            self.add_reader(task)

    def add_reader(self, task: Task) -> None:
        self._readers |= {(each.name, task.partition): task for each in task.reads}

    def run(self, task: Task, outputs: Iterable[Any] = ()) -> Iterator[tuple[Any, Any, Any]]:
        """Send these after the task's unsent outputs, and all that its readers make of them.

        Yields each output, after its task and its channel, before any reader has it. The channel
        is None for an output that is meant for the caller.
        """
        task.unsent.append(outputs)
        task.is_running = True
        try:
            while task.unsent:
                for output in task.unsent.popleft():
                    yield task, (channel := task.channel_for(output)), output
                    if channel:
                        yield from self._hand_over(task, channel, output)
        finally:
            task.is_running = False

    def _hand_over(
        self, sender: Task, channel: Channel, event: Any
    ) -> Iterator[tuple[Any, Any, Any]]:
        for partition in channel.partitions_for(event, sender.partition):
            reader = self._readers.get((channel.name, partition))
            if reader and self._may_hand_over(sender, channel, reader):
                reader.take(content_of(event))
                if not reader.is_running:  # Or else it will come to these outputs by itself.
                    yield from self.run(reader)

    def _may_hand_over(self, sender: Any, channel: Channel, reader: Any) -> bool:
        return True
