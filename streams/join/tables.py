"""The join's state as arrays that kernels work on, and the plan that they write."""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Index, Int32s, Int64s, Record, Records
from streams.base.limits import MAX_WEIGHT
from streams.base.state import State
from streams.events.rows import LOST_SERIAL, LOST_SLOT, NO_SERIAL, NO_SLOT
from streams.join.fates import LATE, LEFT_OUT, REPEATED, UNCOUNTED, UNKNOWN_ID, Fates, count_label
from streams.join.history import (
    CUT_SHORT,
    LABELLED,
    OWN_LABEL,
    UNHEARD_OF,
    History,
    add_trace,
    trace_of,
)
from streams.join.ring import (
    MOST_DELAY,
    NOT_FOUND,
    NOT_YET,
    UNLEARNED,
    Ring,
    entry_of,
    is_superseded,
    label_of,
    may_retain,
    remove,
    retain,
    take_ready,
)
from streams.join.watermark import Watermark
from streams.kernels.compiled import inlined
from streams.store.store import Store

# The most waiting rows for which the model keeps every head's part in their prediction.
MOST_SLOTS = 32_768
# One id in so many is a witness: a sample that is remembered 32 times as long, to estimate what
# became of the ids that are forgotten.
_IDS_PER_WITNESS, TRACES_PER_WITNESS = 256, 8
_KNOWN_LABELS = 4_096
CLASS_PLACES, _RECENT_CORRECTIONS = 2_048, 128
UNBOUNDED = 1 << 60

COUNTS = (
    "waiting_rows",
    "waiting_labels",
    "matched",
    "with_features",
    "repeated",
    "corrected",
    "unmatched",
    "expired",
    "cut_short",
    "bad_timestamps",
)
TALLY = np.dtype([(name, "i8") for name in (*COUNTS, "records", "instances", "turns")])
PACE = np.dtype(
    [
        (name, "i8")
        for name in ("planned", "slots", "free_slots", "credit", "label_ms", "learned_since_label")
    ]
)
# What the join has noticed about the stream so far.
HABITS = np.dtype(
    [
        (name, "i8")
        for name in (
            "label_serial",  # of the last label
            "cut_serial",  # of the record after which a row was last left out
            "room",  # the instances that fitted when room last ran out
            "updates",  # Above 0 if flat records update rows, and below if their ids just recur.
            # What the last witness that `ids` did not know has turned out to be, as a fate.
            "forgotten_label",
            "forgotten_update",
            "has_corrections",
            "hold",  # These two are in records. See holding.py.
            "wanted_hold",
            "withdrawn_from",  # These two bound the serials that the last rollback took back.
            "withdrawn_until",
        )
    ]
)

CORRECTION = np.dtype(
    [
        ("serial", "i8"),
        ("delay", "i8"),  # in records since its row. 0 for none.
        ("place", "i8"),  # of its class in `class_counts`
        ("labels_before", "i8"),  # that class's count
    ]
)

# Where a planned row comes from: the block in hand, to predict, or a ring, to learn.
ARRIVED, INSTANCES, EXAMPLES = range(3)
PLANNED = np.dtype(
    [
        ("origin", "i1"),
        ("slot", "i2"),
        ("is_correction", "?"),  # The row has been planned with another label before.
        ("at", "i8"),  # in its ring. NOT_FOUND for an instance that does not wait.
        ("serial", "i8"),
        ("instance", "i8"),  # the serial by which history knows it
        ("label", "f8"),  # its code in `LabelCodes`, or in regression the target
        ("weight", "f8"),
    ],
    align=True,
)

REVISION = 1  # the trait of a flat instance whose id was waiting already
# The traits of a label: its row's wait had ended, or it had if a jump in the timestamps is real.
IS_LATE, UNCONFIRMED = 1, 2
REPLACES = 4  # And this one is a correction.

# An example has no turn, and keeps there how many records before it its instance came, or these.
NEVER_CAME, HAS_LEFT = 0, (1 << 32) - 1

Row = tuple[np.uint64, int, int]  # an instance's key, serial and turn

RINGS = ("instances", "early", "examples")
_HISTORIES = ("ids", "witnesses", "contents")
_ARRAYS = ("tally", "pace", "habits", "proven", "class_counts", "corrections", "free_slots")


class Given(NamedTuple):
    """A label as it comes."""

    label: float
    hash: int
    weight: float


class Rules(NamedTuple):
    wait_ms: int
    most_rows: int  # These two are of instances, and may be UNBOUNDED.
    most_bytes: int
    most_labels: int  # These two are of early labels, and likewise of examples.
    most_label_bytes: int
    most_traces: int
    most_retained: int  # These two hold until the stream has had a correction.
    most_retained_bytes: int
    class_mask: int  # from a label's hash to its class's place. In regression all have one.
    expired_label: float  # NaN for none


class Tables(NamedTuple):
    instances: Ring  # those with no label of their own
    early: Ring  # labels that have met no instance
    examples: Ring  # labels with features of their own
    ids: History  # of instances
    witnesses: History
    contents: (
        History  # of examples. In a stream with corrections, also by id with the label's hash.
    )
    watermark: Watermark
    fates: Fates
    tally: Records  # These three are one record each.
    pace: Records
    habits: Records
    proven: Int32s  # by hash: the hashes of labels that rows have had
    class_counts: Int64s  # of the labels that were used
    corrections: Records  # a ring of the newest
    free_slots: Int32s
    plan: Records

    @classmethod
    def empty(cls, store: Store) -> "Tables":
        return cls(
            *(Ring.empty(store), Ring.empty(store), Ring.empty(store)),
            *(History.empty(store), History.empty(store), History.empty(store)),
            Watermark.empty(),
            Fates.empty(),
            *(np.zeros(1, TALLY), np.zeros(1, PACE), np.zeros(1, HABITS)),
            np.zeros(_KNOWN_LABELS, np.int32),
            np.zeros(CLASS_PLACES, np.int64),
            np.zeros(_RECENT_CORRECTIONS, CORRECTION),
            np.zeros(MOST_SLOTS, np.int32),
            np.zeros(0, PLANNED),
        )

    def with_room(self, store: Store, rows: int, rules: Rules) -> "Tables":
        """If the store has no room, this one can still be used."""
        is_bounded = min(rules.most_rows, rules.most_bytes) < UNBOUNDED
        # Any record may have to be learned at once.
        unlearned = self.instances.count("rows") - self.instances.count("retained")
        most, traces = unlearned + self.examples.count("rows") + 2 * rows, unlearned + 2 * rows
        most_witnesses = rules.most_traces // TRACES_PER_WITNESS
        self.pace["planned"] = 0
        return self._replace(
            instances=self.instances.with_room(store, rows, rules.most_rows, is_bounded),
            early=self.early.with_room(store, rows, rules.most_labels, True),
            examples=self.examples.with_room(store, rows, rules.most_labels, False),
            ids=self.ids.with_room(store, traces, rules.most_traces),
            witnesses=self.witnesses.with_room(store, traces, most_witnesses),
            contents=self.contents.with_room(store, 2 * rows, rules.most_traces),
            plan=self.plan if len(self.plan) >= most else store.zeros((most + most // 2,), PLANNED),
        )

    def snapshot(self) -> State:
        return State({}, {name: getattr(self, name) for name in _ARRAYS}, {}).including(
            clock=State({}, self.watermark.as_arrays(), {}),
            fates=State({}, self.fates._asdict(), {}),
            **{name: getattr(self, name).snapshot() for name in RINGS + _HISTORIES},
        )

    @classmethod
    def resumed(cls, state: State, store: Store) -> "Tables":
        """Its rings have yet to get their needs."""
        fates = state.part("fates").arrays
        parts = {name: Ring.resumed(state.part(name), store) for name in RINGS} | {
            **{name: History.resumed(state.part(name), store) for name in _HISTORIES},
            **{name: state.arrays[name].copy() for name in _ARRAYS},
        }
        return cls(
            watermark=Watermark.from_arrays(state.part("clock").arrays),
            fates=Fates(*(fates[name].copy() for name in Fates._fields)),
            plan=np.zeros(0, PLANNED),
            **parts,  # type: ignore[arg-type]
        )


@inlined
def is_witness(key: np.uint64) -> bool:
    # By the high bits, since the low ones choose a bucket.
    return bool((key >> np.uint64(48)) % np.uint64(_IDS_PER_WITNESS) == np.uint64(0))


@inlined
def remember(tables: Tables, rules: Rules, row: Row, outcome: int, targets: int) -> None:
    key, serial, turn = row
    for copy in range(1 + is_witness(key)):
        most = rules.most_traces // (TRACES_PER_WITNESS if copy else 1)
        trace = add_trace(tables.witnesses if copy else tables.ids, most, key)
        trace.serial, trace.turn, trace.outcome, trace.targets = serial, turn, outcome, targets


@inlined
def row_of(record: Record) -> Row:
    """Of an entry or a trace."""
    return record.key, record.serial, int(np.int64(record.turn))


@inlined
def recall(tables: Tables, key: np.uint64) -> Record:
    trace = trace_of(tables.ids, key)
    if trace.outcome == UNHEARD_OF and is_witness(key):
        return trace_of(tables.witnesses, key)
    return trace


@inlined
def is_forgotten_witness(tables: Tables, key: np.uint64) -> bool:
    return is_witness(key) and bool(trace_of(tables.ids, key).outcome == UNHEARD_OF)


@inlined
def fate_after(tables: Tables, trace: Record) -> int:
    """Of a label that comes now."""
    if trace.outcome == UNHEARD_OF:
        return UNKNOWN_ID
    if trace.outcome == OWN_LABEL or trace.outcome == LABELLED:
        return REPEATED
    return LEFT_OUT if trace.outcome == CUT_SHORT and is_in_time(tables, trace) else LATE


@inlined
def is_in_time(tables: Tables, trace: Record) -> bool:
    return bool(trace.outcome != UNHEARD_OF and trace.serial >= tables.watermark.now[0].due)


@inlined
def recall_example(tables: Tables, key: np.uint64) -> Record:
    """By its content or its id. One that has had its wait, or was rolled back, is unheard of."""
    trace, habits = trace_of(tables.contents, key), tables.habits[0]
    if is_in_time(tables, trace) and not (
        habits.withdrawn_from <= trace.serial < habits.withdrawn_until
    ):
        return trace
    return tables.contents.traces[len(tables.contents.traces) - 1]


@inlined
def remember_example(tables: Tables, rules: Rules, key: np.uint64, label_hash: Index) -> None:
    trace = add_trace(tables.contents, rules.most_traces, key)
    trace.serial, trace.turn, trace.outcome = tables.tally[0].records - 1, label_hash, OWN_LABEL


@inlined
def put_label(tables: Tables, ring: Ring, at: int, given: Given) -> None:
    """In place of any that the record has."""
    own, delay = label_of(ring, at), tables.tally[0].records - 1 - entry_of(ring, at).serial
    own.label, own.hash, own.delay = given.label, given.hash, min(delay, MOST_DELAY)
    own.weight = min(given.weight * entry_of(ring, at).weight, MAX_WEIGHT)


@inlined
def put_first_label(tables: Tables, ring: Ring, at: int, given: Given) -> None:
    put_label(tables, ring, at, given)
    label_of(ring, at).learned = NOT_YET


@inlined
def note_turn(given: Record) -> None:
    """The label is about to be learned, and scored."""
    if given.learned == NOT_YET:
        given.learned, given.scored, given.undoing = UNLEARNED, math.nan, 1.0
    if given.weight > 0 and given.hash:
        given.learned = given.hash


@inlined
def turn_away(tables: Tables, fate: int) -> None:
    count_label(tables.fates, fate)
    tables.tally[0].repeated += fate == REPEATED
    tables.tally[0].unmatched += fate != REPEATED and fate != UNCOUNTED


@inlined
def stop_waiting(tables: Tables, rules: Rules, at: int, outcome: int) -> None:
    tables.tally[0].waiting_rows -= 1
    if not is_superseded(tables.instances, at):
        remember(tables, rules, row_of(entry_of(tables.instances, at)), outcome, 0)


@inlined
def drop_instance(tables: Tables, at: int) -> None:
    free_slot(tables, entry_of(tables.instances, at).slot)
    remove(tables.instances, at)


@inlined
def drop_label(tables: Tables, at: int) -> None:
    tables.tally[0].unmatched += entry_of(tables.early, at).fate != UNCOUNTED
    let_go_of_label(tables, at)


@inlined
def let_go_of_label(tables: Tables, at: int) -> None:
    tables.tally[0].waiting_labels -= entry_of(tables.early, at).fate != UNCOUNTED
    remove(tables.early, at)


@inlined
def note_known_label(tables: Tables, label_hash: Index) -> None:
    tables.proven[label_hash & (len(tables.proven) - 1)] = label_hash


@inlined
def is_known_label(tables: Tables, label_hash: int) -> bool:
    return bool(tables.proven[label_hash & (len(tables.proven) - 1)] == label_hash)


@inlined
def plan_row(tables: Tables, origin: int, at: int, serial: int, slot: int) -> Record:
    planned = tables.plan[tables.pace[0].planned]
    planned.origin, planned.slot, planned.at, planned.serial = origin, slot, at, serial
    planned.label, planned.weight, planned.is_correction = math.nan, 1.0, False
    planned.instance = NO_SERIAL if at == NOT_FOUND else serial
    tables.pace[0].planned += 1
    return planned


@inlined
def learn_oldest(tables: Tables, origin: int) -> None:
    ring = tables.instances if origin == INSTANCES else tables.examples
    at = take_ready(ring)
    entry, given = entry_of(ring, at), label_of(ring, at)
    if origin == INSTANCES and may_retain(ring, at):
        retain(ring, at)
    else:
        remove(ring, at)
    is_correction = given.learned != NOT_YET
    if is_correction and given.learned == given.hash:  # It was corrected back while it was queued.
        return
    # A slot is free after the first label. The model's mixing then takes a correction as it takes
    # an instance's own label, unless it had to leave out the first label too.
    slot = int(np.int64(entry.slot))
    slot = min(slot, NO_SLOT) if is_correction else slot
    planned = plan_row(tables, origin, at, entry.serial, slot)
    planned.label, planned.weight, planned.is_correction = given.label, given.weight, is_correction
    if origin == EXAMPLES and entry.turn == NEVER_CAME:
        planned.instance = NO_SERIAL
    elif origin == EXAMPLES:
        planned.instance = LOST_SERIAL if entry.turn == HAS_LEFT else entry.serial - entry.turn
    note_turn(given)
    free_slot(tables, slot)
    tables.pace[0].learned_since_label += 1


@inlined
def learn_ready(tables: Tables, most: int) -> int:
    """Returns how many it has planned."""
    for done in range(most):
        if not (tables.instances.marks[0].ready or tables.examples.marks[0].ready):
            return done
        learn_oldest(tables, INSTANCES if tables.instances.marks[0].ready else EXAMPLES)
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
