"""The runs that have been asked for, which take turns, and the events that users see of them.

With a supervisor, a long step of a run is background work. Its outcome comes back through the log,
and the run goes on from that place. So how long it took changes nothing in a replay.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson

from streams.base.arrays import Floats
from streams.base.limits import MAX_BLOCK_BYTES, MAX_QUEUED_RUNS
from streams.base.processor import Addressed
from streams.base.state import State
from streams.events.kmeans import Answer, Question
from streams.events.kmeans_public import Request, RunEvent
from streams.kmeans.background import Background, Check
from streams.kmeans.clustering import Clustering, renumbered_like
from streams.kmeans.distances import work_of
from streams.kmeans.poll import Pieces, Poll, event_in, joined, own_answer, size_of
from streams.kmeans.run import Run, RunError, TooFewPointsError

Outputs = Iterator[Question | RunEvent]

ENDS = ("finished", "cancelled", "failed")
# What may follow each kind of event. None is for a run that has had none.
_NEXT_KINDS: dict[str | None, tuple[str, ...]] = {
    None: ("queued", "started", "failed"),
    "queued": ("started", "cancelled", "failed"),
    "started": ("round", "cancelled", "failed"),
    "round": ("round", "centroids", *ENDS),
    "centroids": ("centroids", "finished"),
}

_BYTES_PER_NUMBER = 25
# What is done without a break, in about a tenth of a second. These decide which answers a log
# holds, so a change needs a new format.
_MOST_BYTES_AT_ONCE, _MOST_MATCHING_WORK, _MOST_EVENTS_AT_ONCE = 4_000_000, 1_000_000_000, 4


class Order(NamedTuple):
    id: str
    request: Request  # with the settings filled in
    start: int
    stop: int

    @property
    def window(self) -> dict[str, Any]:
        return {"first_point": self.start, "points": self.stop - self.start}


class Runs:
    def __init__(self, partitions: int, dead_letters: Callable[[], int]) -> None:
        self._partitions, self._dead_letters = partitions, dead_letters
        self.is_supervised = False
        self.background: Background | None = None
        self.poll = Poll(partitions)
        self.orders: list[Order] = []  # the first is running
        self.columns: list[str] = []
        self.clustering: Clustering | None = None
        self.found_by = ""
        self._events = _RunEvents()
        self._run: Run | None = None
        self._announced = 0  # of the centroids that the run has found

    def add(self, order: Order) -> Outputs:
        if len(self.orders) > MAX_QUEUED_RUNS:
            yield self.refuse(order.id, f"{MAX_QUEUED_RUNS} runs are queued already.")
            return
        self.orders.append(order)
        if self._run:
            yield self._events.next(order.id, "queued", **order.window)
        yield from self._start_next()

    def refuse(self, run: str, reason: str) -> RunEvent:
        return self._events.next(run, "failed", reason=reason)

    def cancel(self, run: str | None) -> Outputs:
        """By default the one that is running. It is too late once its result is being told."""
        for place, order in enumerate(self.orders):
            if run in (None, order.id):
                if place == 0 and self._announced:
                    return
                yield self._events.next(order.id, "cancelled")
                yield from self._remove(place)
                return

    def on_answer(self, answer: Answer, points: int) -> Outputs:
        """`points` have come so far."""
        is_own = self.poll.is_own
        if (replies := self.poll.on_answer(answer)) is None:
            return
        assert self._run
        self._set_background(None)
        if self._announced:
            yield from self._announce(points)
        elif is_own:
            outcome = State.unpacked(joined(replies[0]), {})
            self._run.restore(outcome.part("run"))
            yield from self._go_on(outcome.facts, points)
        elif self.is_supervised and self._is_long(self._run, replies):
            self.poll.ask_itself(replies)
            self._answer_in_background()
        else:
            yield from self._go_on(_step(self._run, replies, self._ids_to_keep), points)

    def snapshot(self) -> State:
        orders = [(id_, asked.model_dump(), *span) for id_, asked, *span in self.orders]
        facts = {"orders": orders, "columns": self.columns, "found_by": self.found_by}
        facts |= {"events": vars(self._events), "announced": self._announced}
        facts |= {"is_supervised": self.is_supervised}
        parts = {"poll": self.poll, "clustering": self.clustering, "run": self._run}
        states = {name: part.snapshot() for name, part in parts.items() if part}
        return State(facts, {}, {}).including(**states)

    def restore(self, state: State) -> None:
        facts = state.facts
        self.orders = [Order(id_, Request(**asked), *span) for id_, asked, *span in facts["orders"]]
        self.columns, self.found_by = facts["columns"], facts["found_by"]
        self._events = _RunEvents(**facts["events"])
        self.is_supervised = facts.get("is_supervised", False)
        self._announced = facts.get("announced", 0)
        self.poll.restore(state.part("poll"))
        if "clustering" in facts:
            self.clustering = Clustering.resumed(state.part("clustering"))
        if "run" in facts:
            self._run = self._new_run(self.orders[0])
            self._run.restore(state.part("run"))
            if self.poll.is_own:
                self._answer_in_background()
            elif self.is_supervised and (task := self._run.task):
                # The outputs before a snapshot are stored, but for those of background work.
                self._unless_large(self.poll.question_of(task, *self._window))

    def close(self) -> None:
        self._set_background(None)

    @property
    def _window(self) -> tuple[int, int, int]:
        return *self.orders[0][2:], len(self.columns)

    @property
    def _ids_to_keep(self) -> Floats | None:
        """The centroids whose ids the run's should take."""
        assert self._run
        return self.clustering.centroids if self.clustering and self._run.is_seeded else None

    def _is_long(self, run: Run, replies: list[Pieces]) -> bool:
        size = size_of(replies)
        k_before = 0 if (earlier := self._ids_to_keep) is None else len(earlier)
        matching = work_of(run.k, k_before, len(self.columns))
        return run.seeds_next or size > _MOST_BYTES_AT_ONCE or matching > _MOST_MATCHING_WORK

    def _answer_in_background(self) -> None:
        """A question to itself that is about no replies only lets other events come first."""
        assert self._run
        run, number, earlier = self._run, self.poll.number, self._ids_to_keep
        replies = self.poll.replies

        def work(check: Check) -> list[Answer]:
            if not replies:
                return own_answer(number, b"")
            outcome = State(_step(forked := run.fork(check), replies, earlier), {}, {})
            return own_answer(number, outcome.including(run=forked.snapshot()).packed())

        self._set_background(Background(work))

    def _set_background(self, work: Background | None) -> None:
        if self.background:
            self.background.is_abandoned = True
        self.background = work

    def _go_on(self, outcome: dict[str, Any], points: int) -> Outputs:
        assert self._run
        order = self.orders[0]
        if "reason" in outcome:
            yield self._failed(order, outcome["reason"], outcome["has_too_few"])
            yield from self._remove(0)
            return
        if progress := outcome["progress"]:
            yield self._events.next(order.id, "round", **progress)
        yield from self._ask() if self._run.task else self._announce(points)

    def _announce(self, points: int) -> Outputs:
        assert self._run and self._run.best
        found, order = self._run.best, self.orders[0]
        count, width = found.centroids.shape
        numbers, fields = (count + 1) * (width + 2), order.window | {"next_point": points}
        if _BYTES_PER_NUMBER * numbers + len(orjson.dumps(self.columns)) <= MAX_BLOCK_BYTES:
            fields |= {"columns": self.columns, "centroids": found.centroids.tolist()}
        else:
            step = max(1, MAX_BLOCK_BYTES // (_BYTES_PER_NUMBER * (width + 1)))
            for events, first in enumerate(range(self._announced, count, step)):
                if self.is_supervised and events == _MOST_EVENTS_AT_ONCE:
                    self._announced = first
                    self.poll.ask_itself([])
                    self._answer_in_background()
                    return
                some = found.centroids[first : first + step].tolist()
                yield self._events.next(order.id, "centroids", first_cluster=first, centroids=some)
        fields |= {"sizes": found.sizes.tolist(), "weights": found.weights.tolist()}
        fields |= {"loss": found.loss, "rounds": found.rounds, "converged": found.converged}
        fields |= {"scale": found.scale.tolist()} if (found.scale != 1).any() else {}
        self.clustering, self.found_by = found, order.id
        yield self._events.next(order.id, "finished", **fields)
        yield from self._remove(0)

    def _failed(self, order: Order, reason: str, has_too_few: bool) -> RunEvent:
        if has_too_few and (count := self._dead_letters()):
            reason += f" Records refused: {count:,}. The service's dead letters say why."
        return self.refuse(order.id, reason)

    def _remove(self, place: int) -> Outputs:
        del self.orders[place]
        if place == 0:
            self._run, self._announced = None, 0
            self._set_background(None)
            self.poll.close()
            yield from self._start_next()

    def _start_next(self) -> Outputs:
        while self.orders and not self._run:
            order = self.orders[0]
            try:
                self._run = self._new_run(order)
            except RunError as error:
                yield self._failed(self.orders.pop(0), **_failure(error))
            else:
                yield self._events.next(order.id, "started", columns=self.columns, **order.window)
                yield from self._ask()

    def _new_run(self, order: Order) -> Run:
        request = order.request
        if request.k is None and self.clustering:
            request = request.model_copy(update={"k": len(self.clustering.centroids)})
        return Run(request, order.stop - order.start, len(self.columns), self._start_of(request))

    def _start_of(self, request: Request) -> Floats | None:
        if request.centroids:
            return np.array(request.centroids)
        if request.warm_start and self.clustering:
            current = self.clustering.centroids
            return current if request.k in (None, len(current)) else None
        return None

    def _ask(self) -> list[Question]:
        assert self._run and self._run.task
        return self._unless_large(self.poll.ask(self._run.task, *self._window))

    def _unless_large(self, pieces: list[Question]) -> list[Question]:
        """A large question is sent in the background."""
        size = self._partitions * sum(len(piece.content) for piece in pieces)
        if not self.is_supervised or size <= _MOST_BYTES_AT_ONCE:
            return pieces
        copies = [Addressed(at, piece) for at in range(self._partitions) for piece in pieces]
        self._set_background(Background(lambda _: copies))
        return []


def _step(run: Run, replies: list[Pieces], earlier: Floats | None) -> dict[str, Any]:
    """Move the run on, and say how that went, as JSON."""
    try:
        progress = run.on_replies(list(map(event_in, replies)))
    except RunError as error:
        return _failure(error)
    if not run.task and run.best and earlier is not None:
        run.best = renumbered_like(run.best, earlier)
    return {"progress": progress._asdict() if progress else None}


def _failure(error: RunError) -> dict[str, Any]:
    return {"reason": str(error), "has_too_few": isinstance(error, TooFewPointsError)}


class _RunEvents:
    def __init__(self, count: int = 0, last_kinds: dict[str, str] | None = None) -> None:
        self.count = count
        self.last_kinds = last_kinds or {}  # of the runs that have not ended

    def next(self, run: str, kind: Any, **fields: Any) -> RunEvent:
        assert kind in _NEXT_KINDS[self.last_kinds.pop(run, None)]
        if kind not in ENDS:
            self.last_kinds[run] = kind
        self.count += 1
        return RunEvent(seq=self.count - 1, run=run, kind=kind, **fields)
