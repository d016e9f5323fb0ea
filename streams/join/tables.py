"""The join's state as arrays that kernels work on, and the plan that they write."""

import math
from typing import NamedTuple

import numpy as np

from streams.arrays import Int32s, Int64s, Records
from streams.compiled import inlined
from streams.events.rows import LOST_SLOT
from streams.join.ring import Ring, entry_of, place_of, take_ready

# The most waiting rows for which the model keeps every head's part in their prediction.
MOST_SLOTS = 32_768
RECENT_TIMES = 5

COUNTS = (
    "waiting_rows",
    "waiting_labels",
    "matched",
    "with_features",
    "repeated",
    "unmatched",
    "expired",
    "cut_short",
)
TALLY = np.dtype([(name, "i8") for name in (*COUNTS, "records")])
PACE = np.dtype(
    [
        (name, "i8")
        for name in ("planned", "slots", "free_slots", "credit", "label_ms", "learned_since_label")
    ]
)

# Where a planned row comes from: the block in hand, to predict, or either ring, to learn.
ARRIVED, INSTANCES, LABELS = range(3)
PLANNED = np.dtype(
    [
        ("origin", "i4"),
        ("slot", "i4"),
        ("number", "i8"),  # in its ring
        ("label", "f8"),  # a place in the join's table of labels, or in regression the target
        ("weight", "f8"),
    ]
)


class Rules(NamedTuple):
    wait_ms: int
    most_rows: int
    most_bytes: int
    expired_label: float  # NaN for none


class Tables(NamedTuple):
    instances: Ring
    labels: Ring  # those that came early, and those with features of their own
    tally: Records  # one record
    pace: Records  # one record
    recent_ms: Int64s  # the newest timestamps of instances, and of labels
    free_slots: Int32s
    plan: Records

    @classmethod
    def empty(cls) -> "Tables":
        return cls(
            Ring.empty(),
            Ring.empty(),
            np.zeros(1, TALLY),
            np.zeros(1, PACE),
            np.zeros((2, RECENT_TIMES), np.int64),
            np.zeros(MOST_SLOTS, np.int32),
            np.zeros(0, PLANNED),
        )

    def with_room(self, rows: int) -> "Tables":
        """Any record may have to be learned at once. Room that is not written to costs nothing."""
        instances, labels = self.instances.with_room(rows), self.labels.with_room(rows)
        most = 2 * len(instances.entries) + len(labels.entries)
        plan = self.plan if len(self.plan) >= most else np.empty(most, PLANNED)
        self.pace["planned"] = 0
        return self._replace(instances=instances, labels=labels, plan=plan)


@inlined
def plan_row(tables: Tables, origin: int, ring: Ring, number: int) -> None:
    planned, lesson = tables.plan[tables.pace[0].planned], ring.lessons[place_of(ring, number)]
    planned.origin, planned.slot, planned.number = origin, entry_of(ring, number).slot, number
    planned.label, planned.weight = (
        (math.nan, 1.0) if origin == ARRIVED else (lesson.label, lesson.weight)
    )
    tables.pace[0].planned += 1


@inlined
def learn_oldest(tables: Tables, origin: int) -> None:
    ring = tables.instances if origin == INSTANCES else tables.labels
    number = take_ready(ring)
    plan_row(tables, origin, ring, number)
    free_slot(tables, entry_of(ring, number).slot)
    tables.pace[0].learned_since_label += 1


@inlined
def learn_ready(tables: Tables, most: int) -> int:
    """Returns how many it has planned."""
    for done in range(most):
        if not (tables.instances.marks[0].ready or tables.labels.marks[0].ready):
            return done
        learn_oldest(tables, INSTANCES if tables.instances.marks[0].ready else LABELS)
    return most


@inlined
def take_slot(tables: Tables) -> int:
    pace = tables.pace[0]
    if pace.free_slots:
        pace.free_slots -= 1
        return int(tables.free_slots[pace.free_slots])
    if pace.slots == MOST_SLOTS:
        return LOST_SLOT
    pace.slots += 1
    return int(pace.slots - 1)


@inlined
def free_slot(tables: Tables, slot: int) -> None:
    if slot >= 0:
        tables.free_slots[tables.pace[0].free_slots] = slot
        tables.pace[0].free_slots += 1
