"""What became of labels, their fates: counted over the join's life, and over its newest records."""

from typing import Any, NamedTuple

import numpy as np

from streams.base.arrays import Int64s
from streams.events.public import LabelFates
from streams.kernels.compiled import inlined

# A window has two rows, this span of events and the one before. Column 0 counts the events.
_SPAN = 500
_EVENTS = 0
# The other columns for labels: their fates; the most instances that came between a row and its
# label, if there was room for them all; and the labels for which there was not.
USED, REPEATED, LATE, LEFT_OUT, UNKNOWN_ID, DELAY, OUT_OF_REACH = range(1, 8)
UNCOUNTED = 0  # the fate of a label that is likely another shard's
HIGHEST_LOST_RANK = 1  # for instances that wait
BAD_STAMPS = 1  # for records

_RANKS = 1 << 32


class Fates(NamedTuple):
    overall: Int64s  # by fate
    labels: Int64s  # These three are windows.
    rows: Int64s
    records: Int64s

    @classmethod
    def empty(cls) -> "Fates":
        shapes = (UNKNOWN_ID + 1, (2, OUT_OF_REACH + 1), (2, 2), (2, 2))
        return cls(*(np.zeros(shape, np.int64) for shape in shapes))

    def figures(self) -> dict[str, Any]:
        records, bad_stamps = self.records.sum(0).tolist()
        return {
            "overall": _by_name(self.overall),
            "recent": _by_name(self.labels.sum(0)),
            "sample_rate": 1 - int(self.rows[:, HIGHEST_LOST_RANK].max()) / _RANKS,
            "recent_bad_timestamp_share": min(1.0, bad_stamps / max(1, records)),
        }


def _by_name(counts: Int64s) -> LabelFates:
    return LabelFates(**dict(zip(LabelFates.model_fields, counts[USED:].tolist(), strict=False)))


@inlined
def count_event(window: Int64s) -> None:
    if window[0, _EVENTS] == _SPAN:
        for column in range(window.shape[1]):
            window[1, column], window[0, column] = window[0, column], 0
    window[0, _EVENTS] += 1


@inlined
def events_in(window: Int64s) -> int:
    return total(window, _EVENTS)


@inlined
def total(window: Int64s, column: int) -> int:
    return int(window[0, column] + window[1, column])


@inlined
def clear(window: Int64s) -> None:
    for column in range(window.shape[1]):
        window[0, column] = window[1, column] = 0


@inlined
def count_label(fates: Fates, fate: int) -> None:
    if fate == UNCOUNTED:
        return
    count_event(fates.labels)
    fates.overall[fate] += 1
    fates.labels[0, fate] += 1


@inlined
def recount_label(fates: Fates, old: int, new: int) -> None:
    """If it has left the window, a newer label stands in for it, which likely fares the same."""
    if old == UNCOUNTED:
        count_label(fates, new)
        return
    fates.overall[old] -= 1
    fates.overall[new] += new != UNCOUNTED
    span = 0 if fates.labels[0, old] else 1
    if fates.labels[span, old]:
        fates.labels[span, old] -= 1
        fates.labels[span, new] += new != UNCOUNTED
