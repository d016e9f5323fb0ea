"""The same processors and events in one process, joined by queues instead of topics."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from streams.events.predictions import PredictionBlock
from streams.events.rows import RowBlock
from streams.events.splits import AnswerBlock, ControlBlock, SliceBlock
from streams.sources.instances import pack_rows
from streams.trees.aggregator import Aggregator, Output
from streams.trees.notices import Notice
from streams.trees.oza.statistics import LocalStatistics
from streams.trees.settings import LearnerSettings

# Below this, handing a block to a thread takes longer than the work in it.
_CELLS_WORTH_A_THREAD = 4_000
_MAX_BLOCKS_IN_FLIGHT = 16


class _StatisticsLane:
    """Runs one statistics processor: on its own thread for large blocks, else on the caller's."""

    def __init__(self, statistics: LocalStatistics, threads: bool) -> None:
        self._statistics = statistics
        self._thread = ThreadPoolExecutor(1, "statistics") if threads else None
        self._controls: list[ControlBlock] = []
        self._in_flight: deque[Future[list[AnswerBlock]]] = deque()

    def send_control(self, block: ControlBlock) -> None:
        # A slice block always follows, and nothing can be answered before it.
        self._controls.append(block)

    def send_slice(self, block: SliceBlock) -> list[AnswerBlock]:
        """Returns whichever answers are ready."""
        controls, self._controls = self._controls, []
        answers = []
        while self._in_flight and (
            self._in_flight[0].done() or len(self._in_flight) >= _MAX_BLOCKS_IN_FLIGHT
        ):
            answers += self.wait()
        if self._thread and (self._in_flight or len(block.cell_value) >= _CELLS_WORTH_A_THREAD):
            self._in_flight.append(self._thread.submit(self._process, controls, block))
            return answers
        return answers + self._process(controls, block)

    def wait(self) -> list[AnswerBlock]:
        return self._in_flight.popleft().result()

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(cancel_futures=True)

    def _process(self, controls: list[ControlBlock], block: SliceBlock) -> list[AnswerBlock]:
        answers = [answer for each in controls for answer in self._statistics.on_control(each)]
        return answers + self._statistics.on_slice(block)


class EmbeddedModel:
    def __init__(self, settings: LearnerSettings, slices: int, threads: bool = True) -> None:
        self.aggregator = Aggregator(settings, slices)
        self._lanes = [
            _StatisticsLane(LocalStatistics(index, slices), threads) for index in range(slices)
        ]
        self._answers: deque[AnswerBlock] = deque()

    def run(self, blocks: Iterable[RowBlock]) -> Iterator[PredictionBlock | Notice]:
        """Test then train on a whole stream."""
        try:
            for block in blocks:
                yield from self._route(self.aggregator.on_rows(block))
                while self.aggregator.waiting:
                    if not self._answers:
                        self._answers += self._lanes[self.aggregator.awaited_slices[0]].wait()
                    while self._answers:
                        yield from self._route(self.aggregator.on_answers(self._answers.popleft()))
        finally:
            for lane in self._lanes:
                lane.close()

    def _route(self, outputs: Iterator[Output]) -> Iterator[PredictionBlock | Notice]:
        for output in outputs:
            if isinstance(output, SliceBlock):
                self._answers += self._lanes[output.slice].send_slice(output)
            elif isinstance(output, ControlBlock):
                for lane in self._lanes:
                    lane.send_control(output)
            elif isinstance(output, PredictionBlock | Notice):
                yield output


def compile_kernels() -> None:
    """Learn a few rows, which loads every kernel from the cache or else compiles it."""
    # More rows than a new window holds, so that it has to make room.
    rows = [{"number": 0.0, "text": "a"}, {"number": 1.0, "text": "b"}] * 150
    block = pack_rows(0, range(300), [0] * 300, rows, ["a", "b"] * 150)
    model = EmbeddedModel(LearnerSettings(members=1, grace_period=100), slices=1)
    deque(model.run([block]), maxlen=0)
