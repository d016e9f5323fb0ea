"""Processors that leave some outputs for later, because a worker's host knows when they are due."""

from typing import Any, NamedTuple

from streams.base.processor import Processor


class Deferring(Processor):
    """The host calls `finish` when a reader waits, many times a second, and before a snapshot.

    When it does so changes neither the outputs' content nor their order within a topic.
    """

    @property
    def is_waiting(self) -> bool:
        """Whether it cannot go on until another processor has answered it."""
        return False

    def defer(self) -> None:
        """A host will call `finish` from now on. None does so for a follower."""

    def finish(self) -> list[Any]:
        """The outputs that it has left for later."""
        raise NotImplementedError


class Dispatch(NamedTuple):
    """Among a processor's outputs: the earlier ones should be on their way before it works on."""
