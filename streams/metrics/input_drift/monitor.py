"""The aggregator's way in. The monitor only reads, so it changes no prediction."""

from collections import deque
from typing import get_args

from streams.base.arrays import Floats
from streams.base.state import State
from streams.events.editing import IsDropped
from streams.events.inputs import InputProblem, ProblemKind
from streams.events.predictions import Votes
from streams.events.rows import RowBlock
from streams.events.translation import Piece
from streams.metrics.input_drift.features import FeatureWatch
from streams.metrics.input_drift.outcomes import OutcomeWatch

MOST_LISTED = 20  # problems of columns
_GRAVE = ("scale", "vanished_column", "labelled_only")


class InputMonitor:
    def __init__(self) -> None:
        self._features = FeatureWatch(self._note_features)
        self._outcomes = OutcomeWatch(self._note_outcomes)
        self.raised: dict[str, int] = dict.fromkeys(get_args(ProblemKind), 0)  # so far, by kind
        self.has_news = False  # Its reader clears this.
        # For a log, which would miss one that came and went between two looks at `problems`.
        self.newly_raised: deque[InputProblem] = deque(maxlen=MOST_LISTED)
        self._has_rows = False  # Only rows from Kafka are watched.
        self._of_features: list[InputProblem] = []
        self._of_outcomes: list[InputProblem] = []

    @property
    def problems(self) -> list[InputProblem]:
        """Of the columns', the gravest, and then the oldest so that the list holds still."""
        listed = sorted(
            self._of_features, key=lambda each: (each.kind not in _GRAVE, each.since_seq)
        )
        del listed[MOST_LISTED:]
        if more := len(self._of_features) - len(listed):
            message = f"{listed[-1].message} {more:,} more problems of columns are not listed."
            listed[-1] = listed[-1].model_copy(update={"message": message})
        return self._of_outcomes + listed

    @property
    def lasting(self) -> set[tuple[str, str | None]]:
        """The kind and column of each problem, listed or not."""
        return {(each.kind, each.column) for each in self._of_outcomes + self._of_features}

    def take_rows(self, block: RowBlock, first_seq: int) -> None:
        """As they come from Kafka, once encoded."""
        self._has_rows = True
        self._features.take(block, first_seq)

    def take_votes(
        self, piece: Piece, votes: Votes, span: tuple[int, int], classes: Floats | None, seq: int
    ) -> None:
        """For so many of the piece's rows, from a first one. `classes` has a number for each."""
        if self._has_rows:
            self._outcomes.take(piece, votes, span, classes, seq)

    def drop_columns(self, is_dropped: IsDropped) -> None:
        self._features.drop_columns(is_dropped)
        self._note_features()

    def on_new_encoding(self) -> None:
        """The same input now gives other cells."""
        self._features = FeatureWatch(self._note_features)
        self._note_features()

    def on_new_model(
        self, learned_rows: int, serial: int = 0, is_of_same_labels: bool = False
    ) -> None:
        """The rows before `serial` were predicted by the former one."""
        self._outcomes.on_new_model(learned_rows, serial, is_of_same_labels)
        self._note_outcomes()

    def snapshot(self) -> State:
        return State({"raised": dict(self.raised), "has_rows": self._has_rows}, {}, {}).including(
            features=self._features.snapshot(), outcomes=self._outcomes.snapshot()
        )

    def restore(self, state: State) -> None:
        self.raised |= state.facts["raised"]
        self._has_rows = state.facts["has_rows"]
        self._features.restore(state.part("features"))
        self._outcomes.restore(state.part("outcomes"))
        self._of_features, self._of_outcomes = self._features.problems, self._outcomes.problems

    def _note_features(self) -> None:
        self._of_features = self._noted(self._of_features, self._features.problems)

    def _note_outcomes(self) -> None:
        self._of_outcomes = self._noted(self._of_outcomes, self._outcomes.problems)

    def _noted(self, old: list[InputProblem], new: list[InputProblem]) -> list[InputProblem]:
        before, now = ({(each.kind, each.column) for each in own} for own in (old, new))
        self.has_news |= before != now
        for each in new:
            if (each.kind, each.column) not in before:
                self.raised[each.kind] += 1
                self.newly_raised.append(each)
        return new
