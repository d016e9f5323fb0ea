"""Columns that labelled rows have and unlabelled instances lack, which is training-serving skew."""

import math

import numpy as np

from streams.base.arrays import Records
from streams.base.state import State
from streams.kernels.compiled import checked_once, kernel
from streams.metrics.input_drift.column_table import LABELLED, MOST_COLUMNS, UNLABELLED, ColumnTable
from streams.metrics.input_drift.references import LEAST_SHARE_DISTANCE, STANDARD_ERRORS
from streams.metrics.input_drift.watch import Moment, moment_of

_FEWEST_ROWS = 10  # With fewer of a kind, they stay for the next comparison.
_PATIENCE = 2
_MOST_RATIO = 0.05  # of the two shares
_SERVED_SHARE = 0.04

_COLUMN = np.dtype([("shares", "f4", (2,)), ("seq", "i8"), ("strikes", "i1"), ("was_served", "?")])


class LabelledOnly:
    """It compares the newest batch of each kind of row, since the two may come in turns."""

    def __init__(self) -> None:
        self.columns: Records = np.zeros(MOST_COLUMNS, _COLUMN)
        self._batches: list[tuple[int, Moment] | None] = [None, None]  # their rows, and when
        self._compare = checked_once(_compare)

    @property
    def found(self) -> list[int]:
        return np.flatnonzero(self.columns["strikes"] == _PATIENCE).tolist()

    def compare(self, table: ColumnTable, now: Moment, seq: int) -> bool:
        """Returns whether `found` may have changed."""
        for kind, rows in enumerate(table.rows_of_kind.tolist()):
            if rows >= _FEWEST_ROWS:
                self._batches[kind] = rows, now
            elif (batch := self._batches[kind]) and now.is_past(batch[1]):
                self._batches[kind], self.columns["shares"][:, kind] = None, 0
        unlabelled, labelled = self._batches
        error = math.sqrt(1 / unlabelled[0] + 1 / labelled[0]) if unlabelled and labelled else 0.0
        return self._compare(table, self.columns, error, seq)

    def snapshot(self, columns: int) -> State:
        batches = [each and (each[0], *each[1]) for each in self._batches]
        return State({"batches": batches}, {"columns": self.columns[:columns]}, {})

    def restore(self, state: State) -> None:
        self._batches = [
            each and (each[0], moment_of(*each[1:])) for each in state.facts["batches"]
        ]
        self.columns[: len(state.arrays["columns"])] = state.arrays["columns"]


@kernel
def _compare(table: ColumnTable, columns: Records, error: float, seq: int) -> bool:
    """`error` is the standard error of a distance, or 0 while there is only one kind of row."""
    rows, could_change = table.rows_of_kind, False
    for at in range(table.counts[0].end):
        own = columns[at]
        for kind in range(len(rows)):
            if rows[kind] >= _FEWEST_ROWS:
                own.shares[kind] = min(table.present[kind, at] / rows[kind], 1.0)
                table.present[kind, at] = 0
        served, learned = own.shares[UNLABELLED], own.shares[LABELLED]
        own.was_served = own.was_served or served > _SERVED_SHARE
        could_change = could_change or own.strikes == _PATIENCE
        if not error or served >= _MOST_RATIO * learned:
            own.strikes = 0
        # Labelled rows from before a column went say nothing of those that will come.
        elif own.strikes < _PATIENCE and (rows[LABELLED] >= _FEWEST_ROWS or not own.was_served):
            distance = 2 * (math.asin(math.sqrt(learned)) - math.asin(math.sqrt(served)))
            if distance > max(LEAST_SHARE_DISTANCE, STANDARD_ERRORS * error):
                own.strikes, own.seq, could_change = own.strikes + 1, seq, True
    for kind in range(len(rows)):
        rows[kind] *= rows[kind] < _FEWEST_ROWS
    return could_change
