"""The local statistics processor: it keeps one slice of the columns, and ranks their splits."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from streams.base.limits import MAX_QUEUED_BLOCKS
from streams.base.processor import Processor, Snapshot
from streams.base.state import Arrays, State
from streams.events.boosting import SampleBlock
from streams.events.codec import queue_as_arrays, queue_from
from streams.events.epochs import ControlEpoch, SliceEpoch
from streams.events.rounds import QuestionBlock, RowSlice
from streams.trees.learner import Answers, ForEverySlice, ForStatistics
from streams.trees.oza.statistics import OzaStatistics
from streams.trees.stacked.statistics import StackedStatistics


class LocalStatistics(Processor):
    """Its inputs are its slice's cells, and the questions for every slice.

    Its first event says which preset it serves, so it has no settings.
    """

    def __init__(self, slice_index: int, slices: int, answers_later: bool = False) -> None:
        self._place, self._answers_later = (slice_index, slices), answers_later
        self._of_preset: Any = None
        self._epoch = self._stale_events = 0
        self._later: tuple[deque[Any], ...] = (deque(), deque())  # by input, of later epochs

    @property
    def purges(self) -> float:
        """Any epoch may be one. Each event that still comes from before it must be trimmed too."""
        return self._epoch + self._stale_events / (self._stale_events + 1)

    def process(self, event: ForStatistics) -> list[Answers]:
        if event.epoch > self._epoch:
            self._later[isinstance(event, ForEverySlice)].append(event)
            return self._begin_epoch() if all(self._later) else []
        self._stale_events += event.epoch < self._epoch
        if event.epoch < self._epoch or isinstance(event, SliceEpoch | ControlEpoch):
            return []
        if self._of_preset is None:
            self._serve(
                "stacked" if isinstance(event, RowSlice | QuestionBlock | SampleBlock) else "oza"
            )
        if isinstance(event, ForEverySlice):
            return self._stamped(self._of_preset.on_control(event))
        return self._stamped(self._of_preset.on_slice(event))

    def is_full(self, input_number: int) -> bool:
        if self._of_preset is None or self._later[input_number]:
            return len(self._later[input_number]) >= MAX_QUEUED_BLOCKS
        queues = (self._of_preset.slice_blocks, self._of_preset.control_blocks)
        return len(queues[input_number]) >= MAX_QUEUED_BLOCKS

    def finish(self) -> list[Answers]:
        """The answers that it has left for later. Only `stacked` leaves any."""
        is_stacked = isinstance(self._of_preset, StackedStatistics)
        return self._stamped(self._of_preset.finish()) if is_stacked else []

    def saved(self) -> Arrays:
        """What a saved model needs of this slice. The names differ between slices."""
        return dict(self._of_preset.saved()) if self._of_preset else {}

    def snapshot(self) -> list[Snapshot]:
        facts = {"preset": None, "epoch": self._epoch, "slices": self._place[1]}
        facts |= {"slice": self._place[0], "stale_events": self._stale_events}
        queues = queue_as_arrays("later", [*self._later[0], *self._later[1]])
        if self._of_preset is None:
            return [Snapshot(State(facts, queues, {}))]
        queues |= queue_as_arrays("slices", self._of_preset.slice_blocks)
        queues |= queue_as_arrays("control", self._of_preset.control_blocks)
        state = State(facts | {"preset": self._preset}, queues, {})
        return [Snapshot(state.including(own=self._of_preset.snapshot()))]

    def restore(self, state: State) -> Iterable[Answers]:
        """After an upgrade it stays empty, and the aggregator sends all that it needs."""
        if state.versions.is_of_earlier_epoch:
            return ()
        self._epoch, self._place = (
            state.facts["epoch"],
            (state.facts["slice"], state.facts["slices"]),
        )
        self._stale_events = state.facts["stale_events"]
        for event in queue_from("later", state.arrays):
            self._later[isinstance(event, ForEverySlice)].append(event)
        if state.facts["preset"]:
            self._serve(state.facts["preset"])
            self._of_preset.restore(state.part("own"))
            self._of_preset.slice_blocks += queue_from("slices", state.arrays)
            self._of_preset.control_blocks += queue_from("control", state.arrays)
        return ()

    def _begin_epoch(self) -> list[Answers]:
        answers, (cells, control) = self.finish(), self._later
        self._epoch, self._place = control[0].epoch, (control[0].slice, control[0].slices)
        self._of_preset, self._later, self._stale_events = None, (deque(), deque()), 0
        return answers + [each for event in (*control, *cells) for each in self.process(event)]

    def _stamped(self, answers: Iterable[Answers]) -> list[Answers]:
        return [
            each if each.epoch == self._epoch else each._replace(epoch=self._epoch)
            for each in answers
        ]

    def _serve(self, preset: str) -> None:
        self._preset = preset
        if preset == "oza":
            self._of_preset = OzaStatistics(*self._place)
        else:
            self._of_preset = StackedStatistics(*self._place, self._answers_later)
