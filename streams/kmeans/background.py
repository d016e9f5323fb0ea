"""Work that a processor leaves to its supervisor, so that it can go on taking events."""

from collections import deque
from collections.abc import Callable, Iterable

from streams.base.processor import Addressed
from streams.events.kmeans import Answer

# Long work calls one now and then. It raises if the work is no longer wanted.
Check = Callable[[], None]
Piece = Answer | Addressed  # or a `Question` for one partition


class AbandonedError(Exception):
    pass


def carry_on() -> None:
    """The `Check` of work that is always wanted."""


class Background:
    """It runs on another thread, so it may use nothing that its processor goes on changing.

    Its pieces are repeats if they are sent twice, so a crash only means that it is done again.
    """

    def __init__(self, work: Callable[[Check], Iterable[Piece]]) -> None:
        self._work = work
        self.is_abandoned = False
        self.unsent: deque[Piece] | None = None  # None until it has run

    @property
    def is_sent(self) -> bool:
        return self.unsent is not None and not self.unsent

    def run(self) -> None:
        try:
            self._check()
            self.unsent = deque(self._work(self._check))
        except Exception:
            if not self.is_abandoned:  # Otherwise even its points may be gone.
                raise

    def _check(self) -> None:
        if self.is_abandoned:
            raise AbandonedError
