"""The one protocol of all processors: an event in, and what to send out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from streams.base.state import State

Event = TypeVar("Event")
_MOST_IN_FLIGHT = 32


class Processor(Protocol):
    """It has no clock, socket or global random state, so a replay makes the same outputs.

    Outputs may be lazy. A host iterates all of them, in order, but may bring more events first or
    meanwhile. Inputs are numbered in the order in which the processor's agent lists them.
    """

    @property
    def purges(self) -> float:
        """When it rises, the host soon removes all earlier snapshots and input."""
        return 0

    def process(self, event: Any) -> Iterable[Any]:
        """Returns what to send. An event that it has had before changes nothing."""

    def snapshot(self) -> Iterable[Any]:
        """A `Snapshot` comes among these outputs, or among later ones if it cannot be taken now."""
        return ()

    def restore(self, state: State) -> Iterable[Any]:
        """Go on from a snapshot, which may be of an earlier release. Returns what to send."""
        return ()

    def is_full(self, input_number: int) -> bool:
        """Backpressure: so much of that input is queued that the host should stop fetching it."""
        return False

    def close(self) -> None:
        """Free what is not memory."""
        return


class Snapshot(NamedTuple):
    state: State
    # By input: how many of its newest events are not in the state, and must be read again.
    left_out: tuple[int, ...] = ()
    edition: int = 0  # When it changes, settled parts may have changed under their names.


class Addressed(NamedTuple):
    """An output for one partition of its channel, which its sender has chosen."""

    partition: int
    event: Any


class Confine(NamedTuple):
    """Among a processor's outputs: others are about to share its output topics.

    A worker stores all earlier outputs before any later one, and keeps to its own partitions.
    """


class Stamped(NamedTuple, Generic[Event]):
    """An event with the time that its log has for it, which a replay finds again."""

    event: Event
    time_ms: int


class LongWork:
    """Among a processor's outputs. A host may run it on a thread, or else pass over it."""

    def __init__(self, work: Callable[[], Iterable[Any]]) -> None:
        self._work = work
        self._outputs: list[Any] | None = None

    def run(self) -> list[Any]:
        if self._outputs is None:
            self._outputs = list(self._work())
        return self._outputs


def long_work(work: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """The outputs of work that must not hold up a worker's other agents."""
    yield (offered := LongWork(work))
    yield from offered.run()


class Threaded(Processor):
    """A processor on a thread of its own, for embedded apps. The thread ends with it.

    Its outputs keep their order, but may come with a later event.
    """

    def __init__(self, processor: Processor, is_worth_a_thread: Callable[[Any], bool]) -> None:
        self._processor, self._is_worth_a_thread = processor, is_worth_a_thread
        self._thread = ThreadPoolExecutor(1, type(processor).__name__)
        self._in_flight: deque[Future[list[Any]]] = deque()

    def process(self, event: Any) -> list[Any]:
        outputs, in_flight = [], self._in_flight
        while in_flight and (in_flight[0].done() or len(in_flight) >= _MOST_IN_FLIGHT):
            outputs += in_flight.popleft().result()
        if not (in_flight or self._is_worth_a_thread(event)):
            return outputs + self._outputs_for(event)
        in_flight.append(self._thread.submit(self._outputs_for, event))
        return outputs

    def finish(self, most_events: int = _MOST_IN_FLIGHT) -> list[Any]:
        """Wait for the outputs that have yet to come, or for those of the oldest few events."""
        oldest = [self._in_flight.popleft() for _ in range(min(most_events, len(self._in_flight)))]
        return [output for each in oldest for output in each.result()]

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _outputs_for(self, event: Any) -> list[Any]:
        return list(self._processor.process(event))
