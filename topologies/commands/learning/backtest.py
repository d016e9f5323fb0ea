"""An evaluation whose labels come late by the clock, and so go through the label join."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from streams.base.arrays import Floats
from streams.events.predictions import PredictionBlock
from streams.events.rows import NO_LABEL, RowBlock, Tick
from streams.join.settings import JoinSettings
from streams.join.watermark import END_OF_STREAM
from streams.model.embedded import Result
from streams.model.shards.merging import ShardPredictions
from streams.model.shards.offline import Shard, ShardedModel
from streams.model.shards.totals import Totals
from streams.records.replay import in_order_of_arrival
from streams.values.durations import spelled_duration
from streams.values.labels import ExpiredLabel
from topologies.settings.security import variable


class Backtest:
    def __init__(
        self, model: Shard | ShardedModel, join: JoinSettings, expired: ExpiredLabel
    ) -> None:
        self._model, self._expired = model, expired
        self._wait_ms = 1_000 * join.label_wait_seconds
        self._truths: deque[RowBlock] = deque()  # whose times are those of their labels
        self._labels, self._first_label_ms, self._last_row_ms = 0, np.inf, -np.inf

    def run(self, blocks: Iterable[tuple[RowBlock, Floats]]) -> Iterator[Result | ShardPredictions]:
        """Each prediction is given its row's true label, for the scores."""
        scored = 0
        for output in self._model.run(self._inputs(blocks)):
            if isinstance(output, PredictionBlock | ShardPredictions):
                truth, rows = self._truths[0], slice(scored, scored + len(output.ids))
                assert truth.times is not None
                output = output._replace(
                    given_labels=truth.labels,
                    given=truth.row_label[rows],
                    label_times=truth.times[rows],
                )
                if (scored := rows.stop % truth.rows) == 0:
                    self._truths.popleft()
            yield output

    def warnings(self, totals: Totals) -> list[str]:
        """Of labels that were not learned, or only at the end."""
        warnings = []
        if self._labels and self._first_label_ms >= self._last_row_ms:
            warnings.append(
                "Nothing was learned in time for any prediction, because the first label arrives "
                "after the last row."
            )
        if repeated := totals.repeated:
            warnings.append(
                f"{repeated:,} labels were not learned, because their id had a label already. A "
                "label goes to the latest row with its id, so each row needs an id of its own."
            )
        if lost := self._labels - totals.matched - repeated:
            wait = spelled_duration(self._wait_ms)
            setting = variable("label_wait_seconds")
            why = f"they came after their row's wait of {wait}. Raise {setting}"
            if totals.cut_short:
                why = (
                    f"there was no room for their rows to wait. Raise {variable('waiting_rows')} "
                    f"or {variable('waiting_mb')}"
                )
            warnings.append(f"{lost:,} of {self._labels:,} labels were not learned, because {why}.")
        return warnings

    def _inputs(self, blocks: Iterable[tuple[RowBlock, Floats]]) -> Iterator[RowBlock | Tick]:
        yield from in_order_of_arrival(map(self._noted, blocks))
        yield Tick(trust_before=END_OF_STREAM)

    def _noted(self, timed: tuple[RowBlock, Floats]) -> tuple[RowBlock, Floats]:
        block, label_times = timed
        assert block.times is not None
        has_label = block.row_label != NO_LABEL
        self._labels += int(has_label.sum())
        ends_of_waits = block.times + self._wait_ms
        times = np.where(has_label, label_times, ends_of_waits)
        self._first_label_ms = np.fmin.reduce(label_times, initial=self._first_label_ms)
        self._last_row_ms = block.times.max(initial=self._last_row_ms)
        self._truths.append(self._expired.fill(block)._replace(times=times))
        return timed
