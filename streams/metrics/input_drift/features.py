"""Watching the features of the rows that come in."""

from collections.abc import Callable, Iterator

import numpy as np

from streams.base.arrays import Int64s, UInt64s
from streams.base.state import State
from streams.events import rows
from streams.events.editing import IsDropped
from streams.events.inputs import InputProblem
from streams.events.same_features import ForSameFeatures
from streams.kernels.compiled import checked_once
from streams.kernels.hashing import hashes_of_texts
from streams.metrics.input_drift import messages
from streams.metrics.input_drift.column_table import (
    EXAMPLE,
    LABELLED,
    MOST_COLUMNS,
    NO_FEATURES,
    UNLABELLED,
    WINDOW_ROWS,
    Cells,
    ColumnTable,
    count_cells,
    index_again,
)
from streams.metrics.input_drift.labelled_only import LabelledOnly
from streams.metrics.input_drift.references import FEWEST_WINDOWS, PRESENT, SIZE, TEXTS, angle_of
from streams.metrics.input_drift.watch import Manner, Watch

# What the encoder makes of a time. These follow the calendar, so only their presence is judged.
_PARTS_OF_A_TIME = (".hour", ".weekday", ".day", ".month", ".year")
_CAUSES = (PRESENT, TEXTS, SIZE)  # A change in one of these moves other statistics too.
_LONGEST_NAME = 1_000
_RARE_SHARE, _WINDOWS_PER_TIDYING = 0.004, 8
_ROLES = np.zeros((rows.SKIPPED + 1, 2), np.uint8) + NO_FEATURES  # by kind, and having a label
_ROLES[rows.INSTANCE], _ROLES[rows.EXAMPLE] = (UNLABELLED, LABELLED), EXAMPLE


class FeatureWatch:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change, self._count_cells = on_change, checked_once(count_cells)
        self._table, self._labelled_only = ColumnTable.empty(), LabelledOnly()
        self._watch = Watch(MOST_COLUMNS, Manner(has_clocks=True))
        self._names: dict[int, str] = {}
        self._hashes = ForSameFeatures[UInt64s]()

    @property
    def problems(self) -> list[InputProblem]:
        """By name, and for each column only the shift that best explains the others."""
        names, own = self._names, self._labelled_only.columns
        skewed = self._labelled_only.found
        problems = [
            messages.of_labelled_only(names[at], own["shares"][at].tolist(), int(own["seq"][at]))
            for at in skewed
        ]
        explained = {at for at in skewed if not own["was_served"][at]}
        shifts = sorted(self._watch.shifts, key=lambda each: each[1].statistic not in _CAUSES)
        for at, shift in shifts:
            if at not in explained:
                explained.add(at)
                problems.append(messages.of_column(names[at], shift))
        return sorted(_once_for_a_time(problems), key=lambda each: (each.column, each.kind))

    def take(self, block: rows.RowBlock, first_seq: int) -> None:
        assert block.arrivals is not None
        hashes, features = self._hashes.get(block, _hashes_of), len(block.names)
        roles = _ROLES[block.arrivals["kind"], (block.row_label != rows.NO_LABEL).view(np.uint8)]
        cells = Cells(roles, *block.cells, hashes[:features], hashes[features:])
        counts, row = self._table.counts, 0
        seq_of_window = first_seq - counts.item()[0]
        while row < len(roles):
            row = self._count_cells(self._table, self._watch.tallies, cells, row)
            instances, all_rows, admitted, *_ = counts.item()
            seq, could_change = seq_of_window + instances, False
            if admitted:
                self._name_columns(block.names)
            if instances == WINDOW_ROWS:
                could_change = self._end_window(int(block.arrivals["time_ms"][row - 1]), seq)
                seq_of_window = seq
            if all_rows == WINDOW_ROWS:
                counts["rows"] = 0
                could_change |= self._labelled_only.compare(self._table, self._watch.now, seq)
            if could_change:
                self._on_change()

    def drop_columns(self, is_dropped: IsDropped) -> None:
        names = self._names.items()
        gone = [at for at, name in names if is_dropped(name) or len(name) == _LONGEST_NAME]
        self._remove(np.array(gone, np.int64))

    def snapshot(self) -> State:
        table, end = self._table, int(self._table.counts["end"][0])
        voted = np.flatnonzero(table.candidates).astype(np.int32)
        arrays = {
            "counts": table.counts,
            "keys": table.keys[:end],
            "rows_of_kind": table.rows_of_kind,
            "present": table.present[:, :end],
            "candidates": np.stack([voted, table.candidates[voted]]),
        }
        return State({"names": sorted(self._names.items())}, arrays, {}).including(
            watch=self._watch.snapshot(), labelled_only=self._labelled_only.snapshot(end)
        )

    def restore(self, state: State) -> None:
        table, arrays = self._table, state.arrays
        end, (voted, votes) = len(arrays["keys"]), arrays["candidates"]
        table.keys[:end], table.present[:, :end] = arrays["keys"], arrays["present"]
        index_again(table)
        table.counts[:], table.candidates[voted] = arrays["counts"], votes
        table.rows_of_kind[:] = arrays["rows_of_kind"]
        self._names = dict(state.facts["names"])
        self._watch.restore(state.part("watch"))
        self._labelled_only.restore(state.part("labelled_only"))

    def _name_columns(self, names: list[str]) -> None:
        counts = self._table.counts[0]
        admitted, counts["admitted"] = self._table.admitted[: counts["admitted"]], 0
        for at, feature in admitted.tolist():
            self._names[at] = name = names[feature][:_LONGEST_NAME]
            self._watch.columns["is_calendar"][at] = (
                name.endswith(_PARTS_OF_A_TIME) and f"{name.rpartition('.')[0]}.weekday" in names
            )
        self._watch.columns["is_used"][admitted[:, 0]] = True
        # One that found no room before may not be new.
        if counts["windows"] >= max(FEWEST_WINDOWS, counts["crowded_until"]):
            self._watch.expect_share(admitted[:, 0], angle_of(messages.NEW_SHARE))

    def _end_window(self, time_ms: int, seq: int) -> bool:
        counts, watch = self._table.counts[0], self._watch
        end, windows = int(counts["end"]), int(counts["windows"]) + 1
        counts["windows"], counts["instances"] = windows, 0
        could_change = watch.end_window(end, WINDOW_ROWS, seq, time_ms)
        if windows % _WINDOWS_PER_TIDYING == 0:
            presence, own = watch.references[:end, PRESENT], watch.columns[:end]
            is_rare = np.maximum(presence["value"], presence["level"]) < angle_of(_RARE_SHARE)
            if (is_rare := is_rare & own["is_used"]).any():
                is_rare &= self._labelled_only.columns["shares"][:end, LABELLED] < _RARE_SHARE
                self._remove(np.flatnonzero(is_rare & ~own["is_held"].any(1)))
        return could_change

    def _remove(self, columns: Int64s) -> None:
        self._watch.start_again(columns)
        self._watch.columns["is_used"][columns] = False
        self._table.keys[columns] = self._table.present[:, columns] = 0
        self._labelled_only.columns[columns] = 0
        index_again(self._table)
        for at in columns.tolist():
            del self._names[at]


def _hashes_of(block: rows.RowBlock) -> UInt64s:
    return hashes_of_texts([*block.names, *block.texts])


def _once_for_a_time(problems: list[InputProblem]) -> Iterator[InputProblem]:
    """Under the time's own name, in place of one for each of its parts."""
    known = {(each.column, each.kind) for each in problems}
    for each in problems:
        name = str(each.column)
        time, _, part = name.rpartition(".")
        if not (name.endswith(_PARTS_OF_A_TIME) and (f"{time}.weekday", each.kind) in known):
            yield each
        elif part == "weekday":
            message = each.message.replace(messages.column(name), messages.column(time), 1)
            yield each.model_copy(update={"column": time, "message": message})
