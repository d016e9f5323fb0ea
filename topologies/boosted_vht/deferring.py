"""The aggregator and the statistics as a worker runs them, so that their work overlaps."""

from typing import Any

from streams.model.aggregator import Aggregator
from streams.trees.learner import ForStatistics
from streams.trees.statistics import LocalStatistics
from topologies.runtime.deferring import Deferring, Dispatch


class DeferringAggregator(Aggregator, Deferring):
    """While it waits for answers it holds its predictions, since a larger block costs less."""

    @property
    def is_waiting(self) -> bool:
        return bool(self.awaited_slices)

    def defer(self) -> None:
        self.expects_answers_soon = True

    def finish(self) -> list[Any]:
        return self._release_predictions()

    def _step(self) -> list[Any]:
        outputs = super()._step()
        has_asked = self.expects_answers_soon and outputs and isinstance(outputs[-1], ForStatistics)
        return [*outputs, Dispatch()] if has_asked else outputs


class DeferringStatistics(LocalStatistics, Deferring):
    """With `answers_later`, other threads search and grow trees beside the aggregator's round."""
