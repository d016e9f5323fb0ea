"""Meeting instances and labels, record by record. The result is a plan of what to do in turn."""

import math
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Booleans, Floats, Int32s, Int64s, Record, Records
from streams.events.rows import AWAY, EXAMPLE, INSTANCE, LABEL, MADE_UP_ID, NO_SLOT
from streams.join.corrections import correct, fate_without_row, replace_label
from streams.join.eviction import TURNS, expire, is_sampling, make_room, note_delay, rank_of
from streams.join.fates import (
    BAD_STAMPS,
    LATE,
    LEFT_OUT,
    OUT_OF_REACH,
    REPEATED,
    UNCOUNTED,
    UNKNOWN_ID,
    USED,
    count_event,
    count_label,
    recount_label,
)
from streams.join.history import LABELLED, OWN_LABEL, UNHEARD_OF
from streams.join.holding import count_in_class, is_held_back, release_what_is_due
from streams.join.ring import (
    HELD,
    NOT_FOUND,
    RETAINED,
    SUPERSEDED,
    WAITING,
    append,
    drop_retained,
    entry_of,
    fetch,
    find,
    find_current,
    find_latest,
    label_of,
    make_ready,
    need_of,
    retain,
    set_flag,
    set_need,
)
from streams.join.tables import (
    ARRIVED,
    HAS_LEFT,
    IS_LATE,
    NEVER_CAME,
    REPLACES,
    UNCONFIRMED,
    Given,
    Rules,
    Tables,
    drop_instance,
    drop_label,
    fate_after,
    is_forgotten_witness,
    is_in_time,
    is_known_label,
    learn_ready,
    let_go_of_label,
    note_known_label,
    note_turn,
    plan_row,
    put_first_label,
    recall,
    recall_example,
    remember,
    remember_example,
    stop_waiting,
    take_slot,
    turn_away,
)
from streams.join.updates import NEW_ROW, SUSPECT, UPDATE, kind_of_arrival, traits_of
from streams.join.watermark import BY_FIELD, NONE, SKEW_MS, advance, age_of, confirmed_ms, trust
from streams.kernels.compiled import inlined, kernel

# How many labels may be learned ahead of an instance. The rest of a burst waits for a tick.
_CREDIT_PER_INSTANCE, _MOST_CREDIT = 2, 512
# A backlog has no ticks. What they would have done in a lull is told from the timestamps.
_LULL_MS, _ROWS_PER_MS_OF_LULL, _LONGEST_LULL_MS = 2_000, 10, 10**9
_ROWS_AHEAD = 4


class Incoming(NamedTuple):
    """A block. The arrays go by row, and the kernel writes the last three."""

    read_at_ms: int  # or 0, or BY_FIELD
    is_flat: bool
    arrivals: Records
    labels: Floats  # NaN for none, or for one that is of no use
    label_hashes: Int32s  # 0 for none
    weights: Floats
    sizes: Int64s  # of the features, or of a label's text
    replaces: Booleans
    is_predicted: Booleans
    is_kept: Booleans  # Its features may be needed later.
    is_unlearned: Booleans  # It is predicted, and its own label is not learned with that.


@kernel
def match(tables: Tables, rules: Rules, incoming: Incoming) -> None:
    for row in range(len(incoming.arrivals)):
        for stage in range(2):
            ahead = min(row + _ROWS_AHEAD * (2 - stage), len(incoming.arrivals) - 1)
            fetch(tables.instances, incoming.arrivals[ahead].key, stage > 0)
        release_what_is_due(tables, rules)
        is_unconfirmed = _keep_time(tables, rules, incoming, row)
        kind, key = int(np.int64(incoming.arrivals[row].kind)), incoming.arrivals[row].key
        role, fate, targets = NEW_ROW, 0, 0
        if (
            kind == INSTANCE
            and _may_be_updated(incoming, row)
            and not math.isnan(incoming.labels[row])
        ):
            role, fate, targets = kind_of_arrival(tables, rules, key)
        if role == UPDATE or (kind == EXAMPLE and _must_share_its_rows_fate(tables, rules, key)):
            kind = LABEL

        if kind != INSTANCE or role == SUSPECT:
            tables.habits[0].label_serial = tables.tally[0].records
            tables.pace[0].label_ms = tables.watermark.now[0].latest_ms
            tables.pace[0].learned_since_label = 0
        if role == SUSPECT:
            incoming.is_predicted[row] = incoming.is_unlearned[row] = True
            plan_row(tables, ARRIVED, NOT_FOUND, tables.tally[0].records - 1, NO_SLOT)
            turn_away(tables, fate)
            if fate == LEFT_OUT:
                note_delay(tables, rules, np.int64(recall(tables, key).turn))
        elif kind == INSTANCE:
            _learn_what_is_due(tables)
            _on_instance(tables, rules, incoming, row, targets)
        elif math.isnan(incoming.labels[row]):
            tables.tally[0].unmatched += 1
        elif incoming.replaces[row] and correct(tables, rules, key, _given(incoming, row)):
            pass
        elif kind == EXAMPLE:
            _on_example(tables, rules, incoming, row)
        else:
            _on_label(tables, rules, incoming, row, is_unconfirmed)
        make_room(tables, rules)


@kernel
def learn_queued(tables: Tables, most: int) -> None:
    learn_ready(tables, most)


@kernel
def trust_stamps(tables: Tables, rules: Rules, before: int) -> None:
    trust(tables.watermark, rules.wait_ms, before)
    expire(tables, rules)


@inlined
def _given(incoming: Incoming, row: int) -> Given:
    """An instance's weight belongs to its row, and not to its label."""
    weight = 1.0 if incoming.arrivals[row].kind == INSTANCE else incoming.weights[row]
    return Given(incoming.labels[row], int(np.int64(incoming.label_hashes[row])), weight)


@inlined
def _may_be_updated(incoming: Incoming, row: int) -> bool:
    return bool(incoming.is_flat and incoming.arrivals[row].content_key != MADE_UP_ID)


@inlined
def _keep_time(tables: Tables, rules: Rules, incoming: Incoming, row: int) -> bool:
    """Returns whether the record's stamp is part of a jump that is unconfirmed."""
    tally, arrival, read_ms = tables.tally[0], incoming.arrivals[row], incoming.read_at_ms
    wrong, refuted, is_unconfirmed = 0, NONE, False
    if read_ms != BY_FIELD or _tells_the_time(tables, incoming, row):
        wrong, refuted, is_unconfirmed = advance(
            tables.watermark,
            rules.wait_ms,
            tally.records,
            arrival.time_ms,
            read_ms,
            arrival.kind == INSTANCE,
        )
    count_event(tables.fates.records)
    tables.fates.records[0, BAD_STAMPS] += wrong
    tally.records, tally.bad_timestamps = tally.records + 1, tally.bad_timestamps + wrong
    if refuted != NONE:
        _rematch_labels(tables, rules, refuted, is_unconfirmed)
    expire(tables, rules)
    return is_unconfirmed


@inlined
def _tells_the_time(tables: Tables, incoming: Incoming, row: int) -> bool:
    """By its time field. In an update of a row, that mostly still says when the row was made."""
    arrival = incoming.arrivals[row]
    if arrival.kind != INSTANCE:
        return False
    if not _may_be_updated(incoming, row) or math.isnan(incoming.labels[row]):
        return True
    return bool(tables.habits[0].updates <= 0 or arrival.time_ms > confirmed_ms(tables.watermark))


@inlined
def _rematch_labels(tables: Tables, rules: Rules, first_serial: int, is_unconfirmed: bool) -> None:
    """Those that looked late only by stamps that have now been refuted."""
    early, start = tables.early, tables.early.marks[0].end
    while start > early.marks[0].first and entry_of(early, start - 1).serial >= first_serial:
        start -= 1
    for held in range(start, early.marks[0].end):
        if need_of(early, held) == HELD and entry_of(early, held).traits & UNCONFIRMED:
            at = find_latest(tables.instances, entry_of(early, held).key)
            if at != NOT_FOUND and not _looks_late(tables, rules, at, is_unconfirmed):
                _take_held_label(tables, rules, held, at)


@inlined
def _looks_late(tables: Tables, rules: Rules, at: int, is_unconfirmed: bool) -> bool:
    serial = entry_of(tables.instances, at).serial
    return is_unconfirmed and age_of(tables.watermark, serial) > rules.wait_ms


@inlined
def _learn_what_is_due(tables: Tables) -> None:
    pace, time_ms = tables.pace[0], tables.watermark.now[0].latest_ms
    most = 0
    if pace.label_ms and time_ms - pace.label_ms > _LULL_MS:
        lull_ms = min(time_ms - pace.label_ms - _LULL_MS, _LONGEST_LULL_MS)
        most = max(0, _ROWS_PER_MS_OF_LULL * lull_ms - pace.learned_since_label)
        pace.label_ms *= tables.instances.marks[0].ready + tables.examples.marks[0].ready > most
    pace.credit = min(pace.credit + _CREDIT_PER_INSTANCE, _MOST_CREDIT)
    pace.credit -= max(0, learn_ready(tables, most + pace.credit) - most)


@inlined
def _on_instance(tables: Tables, rules: Rules, incoming: Incoming, row: int, targets: int) -> None:
    ring, tally, key = tables.instances, tables.tally[0], incoming.arrivals[row].key
    serial, label = tally.records - 1, incoming.label_hashes[row]
    tally.instances, incoming.is_predicted[row] = tally.instances + 1, True
    traits = traits_of(tables, key) if _may_be_updated(incoming, row) and not label else 0
    older = find_current(ring, key)
    if need_of(ring, older) == RETAINED:
        drop_retained(ring, older)
    elif older != NOT_FOUND:
        set_flag(ring, older, SUPERSEDED, True)
    at = append(ring, key, serial, incoming.sizes[row], WAITING)
    is_held = is_held_back(tables, at) and not math.isnan(incoming.labels[row])
    slot = NO_SLOT if label and not is_held else take_slot(tables)
    entry, incoming.is_kept[row] = entry_of(ring, at), True
    entry.weight, entry.slot, entry.traits = incoming.weights[row], slot, traits
    entry.turn, entry.rank = tally.turns & TURNS, rank_of(key, serial)
    if label:
        note_known_label(tables, label)
        remember(tables, rules, (key, serial, 0), OWN_LABEL, targets)
        put_first_label(tables, ring, at, _given(incoming, row))
        count_in_class(tables, rules, label)
        if is_held:
            set_need(ring, at, HELD)
            incoming.is_unlearned[row] = True
        else:
            note_turn(label_of(ring, at))
            retain(ring, at)
    else:
        tally.turns, tally.waiting_rows = tally.turns + 1, tally.waiting_rows + 1
        count_event(tables.fates.rows)
    plan_row(tables, ARRIVED, at, serial, slot)
    held = _held_label(tables, key)
    if held != NOT_FOUND:
        _take_held_label(tables, rules, held, at)


@inlined
def _held_label(tables: Tables, key: np.uint64) -> int:
    """One that came too late for an id's last instance is for its next only if that was near."""
    held = find(tables.early, key)
    if held == NOT_FOUND or not entry_of(tables.early, held).traits & IS_LATE:
        return held
    if age_of(tables.watermark, entry_of(tables.early, held).serial) <= SKEW_MS:
        return held
    drop_label(tables, held)
    return NOT_FOUND


@inlined
def _take_held_label(tables: Tables, rules: Rules, held: int, at: int) -> None:
    tally = tables.tally[0]
    entry, own = entry_of(tables.early, held), label_of(tables.early, held)
    given, fate = Given(own.label, int(np.int64(own.hash)), own.weight), USED
    let_go_of_label(tables, held)
    if need_of(tables.instances, at) == WAITING:
        _give_label(tables, rules, at, given)
    elif entry.traits & REPLACES:
        fate = replace_label(tables, rules, tables.instances, at, given)
    else:
        fate, tally.repeated = REPEATED, tally.repeated + 1
    recount_label(tables.fates, entry.fate, fate)


@inlined
def _on_label(
    tables: Tables, rules: Rules, incoming: Incoming, row: int, is_unconfirmed: bool
) -> None:
    key, given, replaces = incoming.arrivals[row].key, _given(incoming, row), incoming.replaces[row]
    is_update = incoming.arrivals[row].kind == INSTANCE
    is_out_of_reach = False
    at, fate, traits = find_latest(tables.instances, key), LATE, IS_LATE | UNCONFIRMED
    if at == NOT_FOUND:
        trace = recall(tables, key)
        fate = _likely_fate(tables, key, trace)
        is_out_of_reach = fate == LEFT_OUT
        if replaces and fate == REPEATED:
            fate = fate_without_row(tables, key)
        is_away = incoming.arrivals[row].content_key == AWAY
        if is_away and fate == UNKNOWN_ID:
            fate = UNCOUNTED
        traits = IS_LATE if fate == LATE and trace.outcome != UNHEARD_OF else 0
        if is_update or is_in_time(tables, trace):
            turn_away(tables, fate)
            if is_out_of_reach:
                note_delay(tables, rules, np.int64(trace.turn))
            return
    elif need_of(tables.instances, at) != WAITING:
        turn_away(tables, REPEATED)
        return
    elif not _looks_late(tables, rules, at, is_unconfirmed):
        count_label(tables.fates, USED)
        note_delay(tables, rules, np.int64(entry_of(tables.instances, at).turn))
        _give_label(tables, rules, at, given)
        return

    former = _held_label(tables, key)
    if former != NOT_FOUND:
        if fate == UNCOUNTED and not replaces:
            return
        if not replaces or label_of(tables.early, former).hash == given.hash:
            turn_away(tables, REPEATED)
            return
        _give_way(tables, former)
    size = incoming.sizes[row] if incoming.arrivals[row].kind == LABEL else 0
    held = append(tables.early, key, tables.tally[0].records - 1, size, HELD)
    entry = entry_of(tables.early, held)
    # A label that no row has had is the first to leave.
    entry.weight, entry.rank = 1.0, is_known_label(tables, given.hash) and traits != IS_LATE
    entry.traits, entry.fate = traits | REPLACES * replaces, fate
    put_first_label(tables, tables.early, held, given)
    tables.tally[0].waiting_labels += fate != UNCOUNTED
    count_label(tables.fates, fate)
    tables.fates.labels[0, OUT_OF_REACH] += is_out_of_reach


@inlined
def _give_way(tables: Tables, held: int) -> None:
    """A held label, to its correction. Only one of the two counts as lost if no row comes."""
    entry = entry_of(tables.early, held)
    if entry.traits & IS_LATE:
        drop_label(tables, held)
        return
    recount_label(tables.fates, entry.fate, USED)
    let_go_of_label(tables, held)
    tables.tally[0].corrected += 1


@inlined
def _likely_fate(tables: Tables, key: np.uint64, trace: Record) -> int:
    """Of a label for an id that does not wait."""
    habits, fate = tables.habits[0], fate_after(tables, trace)
    if is_forgotten_witness(tables, key):
        habits.forgotten_label = fate
    return (habits.forgotten_label or fate) if trace.outcome == UNHEARD_OF else fate


@inlined
def _give_label(tables: Tables, rules: Rules, at: int, given: Given) -> None:
    ring = tables.instances
    tables.tally[0].matched += 1
    note_known_label(tables, given.hash)
    stop_waiting(tables, rules, at, LABELLED)
    put_first_label(tables, ring, at, given)
    count_in_class(tables, rules, given.hash)
    if math.isnan(rules.expired_label) and not is_held_back(tables, at):
        make_ready(ring, at)
    else:
        # Learned sooner than the rows that get no label, it would make all that is new look alike.
        set_need(ring, at, HELD)


@inlined
def _must_share_its_rows_fate(tables: Tables, rules: Rules, key: np.uint64) -> bool:
    """If only a sample of rows takes `expired_label`, the same sample must hold for reports."""
    if math.isnan(rules.expired_label) or key == np.uint64(0) or not is_sampling(tables):
        return False
    if find_latest(tables.instances, key) != NOT_FOUND:
        return True
    return _likely_fate(tables, key, recall(tables, key)) == LEFT_OUT


@inlined
def _on_example(tables: Tables, rules: Rules, incoming: Incoming, row: int) -> None:
    ring, tally, arrival = tables.examples, tables.tally[0], incoming.arrivals[row]
    given = _given(incoming, row)
    follows_example = incoming.replaces[row] and recall_example(tables, arrival.key).outcome > 0
    if arrival.content_key:
        # A correction may go back to what an earlier one said.
        if not follows_example and recall_example(tables, arrival.content_key).outcome:
            turn_away(tables, REPEATED)
            return
        remember_example(tables, rules, arrival.content_key, 0)
        if tables.habits[0].has_corrections:
            remember_example(tables, rules, arrival.key, given.hash)
    at = append(ring, arrival.key, tally.records - 1, incoming.sizes[row], HELD)
    entry, incoming.is_kept[row] = entry_of(ring, at), True
    entry.slot, entry.weight = NO_SLOT, 1.0
    put_first_label(tables, ring, at, given)
    make_ready(ring, at)
    tally.with_features += 1
    count_label(tables.fates, USED)
    note_known_label(tables, given.hash)
    count_in_class(tables, rules, given.hash)
    # Its instance, if there is one, must not be learned again, nor count twice in history.
    instance = find_current(tables.instances, arrival.key)
    has_come = instance != NOT_FOUND or recall(tables, arrival.key).outcome != UNHEARD_OF
    entry.turn = HAS_LEFT if has_come or follows_example else NEVER_CAME
    if need_of(tables.instances, instance) == WAITING:
        entry.turn = min(entry.serial - entry_of(tables.instances, instance).serial, HAS_LEFT)
        stop_waiting(tables, rules, instance, LABELLED)
        drop_instance(tables, instance)
