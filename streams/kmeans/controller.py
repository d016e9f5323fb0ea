"""The controller: it numbers points and deals them out, starts runs, and assigns new points.

Points, requests and answers reach it in one sequence. So a run's window, and the moment at which
its centroids take effect, are places in that sequence, and a replay finds them again.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from streams.base.arrays import Floats
from streams.base.errors import UnusableRecordError, quoted
from streams.base.limits import MAX_BLOCK_BYTES
from streams.base.processor import LongWork, Processor, Snapshot, long_work
from streams.base.state import State
from streams.events.kmeans import Answer, Command, NewSettings, PointBlock, Question
from streams.events.kmeans_public import (
    ControllerSettings,
    Request,
    RunEvent,
    RunSettings,
    is_automatic,
)
from streams.events.public import DeadLetter, Id
from streams.events.rows import ExpiredInput, RejectedRecord, RowBlock, rejected
from streams.events.sequence import SourceMarks
from streams.kmeans.chunks import Chunks
from streams.kmeans.clustering import AssignmentBlock
from streams.kmeans.runs import Order, Runs
from streams.values.points import first_columns, points_in

Input = RowBlock | RejectedRecord | Command | NewSettings | Answer | ExpiredInput
Output = PointBlock | Question | AssignmentBlock | RunEvent | DeadLetter

_IDS_REMEMBERED = 1_000
_CELLS_OF_LONG_WORK = 2_000
# Packing more would hold up assignments, so a snapshot waits until the run has used them.
_MOST_REPLY_BYTES_IN_A_SNAPSHOT = 64_000_000
_COUNTS = ("points", "_kept_from", "_dead_letters", "_is_run_due")


class Controller(Processor):
    def __init__(self, settings: ControllerSettings, partitions: int, topic: str = "") -> None:
        """`topic` is that of the points, for dead letters."""
        self._settings, self._partitions, self._topic = settings, partitions, topic
        self.runs = Runs(partitions, lambda: self._dead_letters)
        self.points = self._kept_from = self._dead_letters = 0
        self._is_run_due = False
        self._ids: list[str] = []
        self._marks = SourceMarks({})

    @property
    def expired_unread(self) -> int:
        return self._marks.expired

    def process(self, event: Input) -> Iterator[Output | LongWork]:
        is_large = isinstance(event, RowBlock) and len(event.cell_number) >= _CELLS_OF_LONG_WORK
        if is_large or isinstance(event, Answer):
            return long_work(partial(self._on_input, event))
        return self._on_input(event)

    def on_points(
        self, values: Floats, weights: Floats | None, ids: list[Id] | None = None
    ) -> Iterator[Output]:
        """With ids they are assigned too."""
        if ids and (found := self.runs.clustering):
            yield AssignmentBlock(ids, self.points, *found.assign(values), self.runs.found_by)
        self.runs.columns = self.runs.columns or list(map(str, range(values.shape[1])))
        every, first, stop = self._settings.run_every, self.points, self.points + len(values)
        while self.points < stop:
            end = min(stop, self.points - self.points % every + every) if every else stop
            rows = slice(self.points - first, end - first)
            yield from self._deal(values[rows], None if weights is None else weights[rows])
            self._is_run_due |= bool(every and end % every == 0)
            yield from self._run_if_due()

    def on_request(self, request: Request) -> Iterator[Output]:
        if request.action == "cancel":
            yield from self.runs.cancel(request.id)
            return
        run, kept = request.id or f"at-{self.points}", self._settings.window
        if request.id:
            self._ids = [*self._ids[1 - _IDS_REMEMBERED :], run]
        if (window := request.window or kept) > kept:
            reason = f"Only the last {kept:,} points are kept. The setting window says how many."
            yield self.runs.refuse(run, reason)
            return
        unset = {name for name in RunSettings.model_fields if name not in request.model_fields_set}
        unset -= {"k"} if request.centroids else set()
        request = request.model_copy(update=self._settings.model_dump(include=unset))
        start = max(self._kept_from, self.points - window)
        yield from self.runs.add(Order(run, request, start, self.points))

    def snapshot(self) -> list[Snapshot]:
        if self.runs.poll.held_bytes > _MOST_REPLY_BYTES_IN_A_SNAPSHOT:
            return []
        facts = {name.lstrip("_"): getattr(self, name) for name in _COUNTS}
        facts |= {"settings": self._settings.model_dump(), "marks": self._marks.marks}
        state = State(facts | {"ids": self._ids}, {}, {})
        return [Snapshot(state.including(runs=self.runs.snapshot()))]

    def restore(self, state: State) -> Iterable[Output]:
        for name in _COUNTS:
            setattr(self, name, state.facts[name.lstrip("_")])
        self._settings = ControllerSettings(**state.facts["settings"])
        self._marks, self._ids = SourceMarks(state.facts["marks"]), state.facts["ids"]
        self.runs.restore(state.part("runs"))
        return ()

    def close(self) -> None:
        self.runs.close()

    def _on_input(self, event: Input) -> Iterator[Output]:
        match event:
            case RowBlock():
                yield from self._on_rows(self._marks.new_rows(event))
            case Answer():
                yield from self.runs.on_answer(event, self.points)
            case ExpiredInput():
                self._marks.count_expired(event)
            case NewSettings():
                self._settings = ControllerSettings(**event.settings)
                self.runs.is_supervised |= event.is_supervised
            case Command() if self._marks.is_new(event):
                yield from self._on_command(event)
            case RejectedRecord() if self._marks.is_new(event):
                yield self._dead_letter(event)
        yield from self._run_if_due()

    def _on_rows(self, block: RowBlock) -> Iterator[Output]:
        self.runs.columns = self.runs.columns or first_columns(block)
        ids, values, weights, misfits = points_in(block, self.runs.columns, self._topic)
        yield from map(self._dead_letter, misfits)
        if ids:
            yield from self.on_points(values, weights, ids)

    def _on_command(self, command: Command) -> Iterator[Output]:
        request = Request(**command.request)
        is_known = request.id in self._ids or any(request.id == o.id for o in self.runs.orders)
        is_known |= is_automatic(request.id)
        if request.id is None or is_known == (request.action == "cancel"):
            yield from self.on_request(request)
            return
        reason = f"{'an earlier' if is_known else 'no'} run has the id {quoted(request.id)}"
        content = request.model_dump_json(exclude_unset=True).encode()
        error = UnusableRecordError(reason, "bad_request")
        record = rejected(command[1:4], command.timestamp_ms, None, content, error)
        yield self._dead_letter(record._replace(truncated=True))

    def _deal(self, values: Floats, weights: Floats | None) -> Iterator[PointBlock]:
        first, width = self.points, values.shape[1]
        most_rows = (MAX_BLOCK_BYTES - 1_000) // (8 * width + 8)
        keep_from = min([self._kept_from, *(order.start for order in self.runs.orders)])
        self.points += len(values)
        self._kept_from = max(self._kept_from, self.points - self._settings.window)
        for chunk, start, stop in Chunks(width).spans(first, self.points):
            for seq in range(start, stop, most_rows):
                rows = slice(seq - first, min(seq + most_rows, stop) - first)
                some = None if weights is None else weights[rows]
                yield PointBlock(chunk % self._partitions, seq, keep_from, values[rows], some)

    def _run_if_due(self) -> Iterator[Output]:
        """Those that fall due during a run become one, which follows it."""
        if self._is_run_due and not self.runs.orders:
            self._is_run_due = False
            yield from self.on_request(Request())

    def _dead_letter(self, record: RejectedRecord) -> DeadLetter:
        self._dead_letters += 1
        return DeadLetter(seq=self._dead_letters - 1, **record._asdict())
