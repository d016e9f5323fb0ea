"""The join's driver: blocks of instances and labels in, blocks of rows to predict and learn out."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import Any, cast

import numpy as np

from streams.base.arrays import Floats, Int32s, Int64s, Records
from streams.base.state import Arrays, State
from streams.events.codec import decode, encode
from streams.events.editing import Cell, IsDropped
from streams.events.predictions import Votes
from streams.events.public import Id
from streams.events.reordering import joined
from streams.events.rows import ARRIVAL, ELSEWHERE, EXAMPLE, INSTANCE, LABEL, RowBlock
from streams.events.same_features import ForSameFeatures
from streams.events.translation import Piece
from streams.join import withdrawal
from streams.join.corrections import starts_of_parts, weigh_corrections
from streams.join.elsewhere import Elsewhere
from streams.join.kept_rows import CELL_BYTES, KeptRows, Needed
from streams.join.label_codes import LabelCodes, short_hashes
from streams.join.matching import Incoming, learn_queued, match, trust_stamps
from streams.join.need_log import NeedLog
from streams.join.notes import claim_updates, early_labels, find_updatable, take_notes
from streams.join.ring import ENTRY, Ring
from streams.join.scoring import Scoreboard
from streams.join.settings import JoinSettings
from streams.join.tables import (
    ARRIVED,
    CLASS_PLACES,
    COUNTS,
    EXAMPLES,
    HAS_LEFT,
    INSTANCES,
    NEVER_CAME,
    RINGS,
    UNBOUNDED,
    Rules,
    Tables,
)
from streams.kernels.compiled import checked_once, kernel
from streams.store.store import Store
from streams.values.labels import label_of_text, numbers_of

# Queued labels are learned so many at a time, so that an instance waits little behind a burst.
_ROWS_PER_TICK = 1_024
# Besides these, a block has room for the instances that came in, and as many rows to learn.
_ROWS_PER_BLOCK = 8_192
# Stray labels must not fill the disk, nor the ids of rows that have left. So these stay bounded.
_USUAL_LABELS, _USUAL_LABEL_MB = 1_000_000, 1_000
_TRACES_PER_LABEL, _FEWEST_TRACES = 2, 32_000
# Most streams never correct a label, so few learned rows are retained until one does.
_RETAINED_ROWS, _RETAINED_BYTES = 2_000, 1_000_000
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # for Fibonacci hashing


class LabelJoin:
    """Step through each block that it gives, with `note`, before asking for the next."""

    def __init__(
        self, settings: JoinSettings, is_regression: bool, store: Store | None = None
    ) -> None:
        self._is_regression, self._store = is_regression, store or Store()
        self._tables, self._match = Tables.empty(self._store), checked_once(match)
        self.scoreboard = Scoreboard.empty()
        self._kept = {INSTANCES: KeptRows(self._store), EXAMPLES: KeptRows(self._store)}
        self._need_logs = {name: NeedLog(self._store) for name in RINGS}
        self._label_codes, self._elsewhere = LabelCodes(), Elsewhere(self._store)
        self._feature_sizes = ForSameFeatures[Int64s]()
        self._plan: Records | None = None  # of the block that is being stepped through
        self._spare_entry, self._notes = np.zeros(1, ENTRY), np.zeros(0, ARRIVAL)
        self.configure(settings)

    @property
    def queued(self) -> int:
        """Rows that have their label, and wait for their turn to be learned."""
        return self._tables.instances.count("ready") + self._tables.examples.count("ready")

    @property
    def labels_seen(self) -> int:
        return self.count("records") - self.count("instances")

    @property
    def unconfirmed_jump(self) -> int | None:
        """The record at which timestamps jumped ahead, if a tick could settle that."""
        watermark = self._tables.watermark
        return int(watermark.jumps["serial"][0]) if watermark.awaits_trust else None

    def count(self, name: str) -> int:
        return int(self._tables.tally[name][0])

    def waiting_serials(self) -> Int64s:
        """Of the instances that may yet be learned, or learned again, in order."""
        ring, examples = self._tables.instances, self._tables.examples
        room = self._store.zeros((ring.count("rows") + examples.count("rows"),), np.int64)
        end = len(ring.live_serials(-UNBOUNDED, UNBOUNDED, room))
        for entries in examples.live_entries():
            entries = entries[~np.isin(entries["turn"], (NEVER_CAME, HAS_LEFT))]
            room[end : end + len(entries)] = entries["serial"] - entries["turn"]
            end += len(entries)
        if end > ring.count("rows"):
            room[:end].sort()
        return room[:end]

    def figures(self) -> dict[str, Any]:
        counts = {name: self.count(name) for name in COUNTS}
        return counts | {"queued": self.queued} | self._tables.fates.figures()

    def configure(self, settings: JoinSettings) -> None:
        self.settings, label = settings, settings.expired_label
        label = label_of_text(label) if isinstance(label, str) else label
        codes_of = numbers_of if self._is_regression else self._label_codes.codes_of
        rows, mb = settings.waiting_rows, settings.waiting_mb
        most_labels = _USUAL_LABELS if rows is None else rows
        self._rules = Rules(
            round(1_000 * settings.label_wait_seconds),
            UNBOUNDED if rows is None else rows,
            UNBOUNDED if mb is None else 1_000_000 * mb,
            most_labels,
            1_000_000 * (mb or _USUAL_LABEL_MB),
            max(_FEWEST_TRACES, _TRACES_PER_LABEL * most_labels),
            _RETAINED_ROWS,
            _RETAINED_BYTES,
            0 if self._is_regression else CLASS_PLACES - 1,
            math.nan if label is None else float(codes_of([label])[0]),
        )

    def change(self, settings: dict[str, Any]) -> None:
        self.configure(JoinSettings.model_validate(self.settings.model_dump() | settings))

    def own_rows(self, block: RowBlock) -> RowBlock:
        """For a shard: without the notes, and the labels of other shards' instances."""
        assert block.arrivals is not None
        is_note = block.arrivals["kind"] >= ELSEWHERE
        if self._elsewhere.is_empty and not is_note.any():
            return block
        arrivals = np.array(block.arrivals)
        claim_updates(self._tables, arrivals)
        stays = self._elsewhere.sift(arrivals, block.may_be_updates, self._rules.most_traces)
        self._notes = arrivals[arrivals["kind"] >= ELSEWHERE]
        return block._replace(arrivals=arrivals).subset(np.flatnonzero(stays))

    def take_notes(self) -> None:
        """After `own_rows`, and after `on_block` if that has left any."""
        notes, self._notes = self._notes, self._notes[:0]
        if len(notes):
            self._tables = self._tables.with_room(self._store, len(notes), self._rules)
            take_notes(self._tables, self._rules, notes)

    def for_new_shard(self) -> State:
        """Its rows stay here, so to the new shard they are elsewhere."""
        tables = self._tables
        stretches = (entries["key"] for entries in tables.instances.live_entries())
        keys = np.concatenate([np.zeros(0, np.uint64), *stretches])
        await_updates = np.zeros(len(keys), np.bool_)
        find_updatable(tables, keys, await_updates)
        spellings = None if self._is_regression else self._label_codes.labels
        early = np.frombuffer(encode(early_labels(tables, spellings)), np.uint8)
        arrays = {"keys": keys, "await_updates": await_updates, "early": early}
        facts = {
            "settings": self.settings.model_dump(),
            "updates": int(tables.habits["updates"][0]),
        }
        return State(facts, arrays, {}).including(elsewhere=self._elsewhere.snapshot())

    def inherit(self, state: State) -> RowBlock:
        """Returns the labels that wait for their rows, for the new shard to take first."""
        self.configure(JoinSettings.model_validate(state.facts["settings"]))
        self._tables.habits["updates"], arrays = state.facts["updates"], state.arrays
        self._elsewhere.restore(state.part("elsewhere"))
        self._elsewhere.add(arrays["keys"], arrays["await_updates"], self._rules.most_traces)
        return cast(RowBlock, decode(arrays["early"].tobytes()))

    def on_block(self, block: RowBlock) -> Iterator[RowBlock]:
        """If the store has no room, it raises before it has taken any of the block."""
        assert block.arrivals is not None
        self._tidy_up()
        self._tables = self._tables.with_room(self._store, block.rows, self._rules)
        kinds, first_serial = block.arrivals["kind"], self.count("records")
        incoming = self._incoming(block, np.ascontiguousarray(block.arrivals))
        self._match(self._tables, self._rules, incoming)
        for origin, kind in ((INSTANCES, INSTANCE), (EXAMPLES, EXAMPLE)):
            if len(rows := (incoming.is_kept & (kinds == kind)).nonzero()[0]):
                self._kept[origin].add(first_serial + rows, block.subset(rows))
        if block.times is None:
            stamps = block.arrivals["time_ms"]
            block = block._replace(times=np.where(stamps >= 0, stamps, np.nan))
        if np.count_nonzero(incoming.is_unlearned):
            block = block._replace(weights=np.where(incoming.is_unlearned, 0.0, incoming.weights))
        return self._blocks_of_plan(block.subset(incoming.is_predicted.nonzero()[0]))

    def on_tick(self) -> Iterator[RowBlock]:
        self._tables = self._tables.with_room(self._store, 0, self._rules)
        learn_queued(self._tables, _ROWS_PER_TICK)
        return self._blocks_of_plan(None)

    def trust_stamps_before(self, records: int) -> None:
        self._tables = self._tables.with_room(self._store, 0, self._rules)
        trust_stamps(self._tables, self._rules, records)
        self._drop_features()

    def note(self, piece: Piece, votes: Votes, span: tuple[int, int]) -> None:
        """`votes` are of so many of the piece's rows, from a first one."""
        if self._plan is not None:
            ring = self._tables.instances
            entries = (ring.entries, ring.labels, self._spare_entry)
            plan = self._plan[piece.rows_before :]
            self.scoreboard.note(entries, plan, piece, votes, span, self._is_regression)

    def labels_so_far(self) -> Arrays:
        """Enough to tell later which labels have come since."""
        return {"records": self._tables.tally["records"].copy()}

    def withdraw_labels_since(self, then: Arrays) -> int:
        """Those that have not been learned. `then` is what `labels_so_far` gave."""
        serial = int(then["records"][0])
        return withdrawal.withdraw_labels_since(self._tables, serial, self._rules.expired_label)

    def forget(self, cells: Collection[Cell]) -> int:
        """The rows that have any of them. Returns how many were waiting."""
        numbers = np.union1d(*(kept.numbers_with(cells) for kept, _ in self._features()))
        count = withdrawal.discard_rows(self._tables, numbers)
        for kept, needed in self._features():
            kept.remove(numbers, needed)
        return count

    def drop_columns(self, is_dropped: IsDropped) -> None:
        for kept, needed in self._features():
            kept.drop_columns(is_dropped, needed)

    def snapshot(self) -> State:
        needs = {
            f"needs_of_{name}": log.snapshot(getattr(self._tables, name))
            for name, log in self._need_logs.items()
        }
        return State({"settings": self.settings.model_dump()}, {}, {}).including(
            tables=self._tables.snapshot(),
            spellings=self._label_codes.snapshot(),
            rows=self._kept[INSTANCES].snapshot(),
            examples=self._kept[EXAMPLES].snapshot(),
            scores=self.scoreboard.snapshot(),
            **needs,
            **({} if self._elsewhere.is_empty else {"elsewhere": self._elsewhere.snapshot()}),
        )

    def restore(self, state: State) -> None:
        self._label_codes = LabelCodes.resumed(state.part("spellings"))
        self.configure(JoinSettings.model_validate(state.facts["settings"]))
        tables, store = Tables.resumed(state.part("tables"), self._store), self._store
        for name in RINGS:
            ring = getattr(tables, name)
            self._need_logs[name] = NeedLog.replayed(state.part(f"needs_of_{name}"), ring, store)
            tables = tables._replace(**{name: ring.indexed(store)})
        self._tables = tables
        self.scoreboard = Scoreboard.resumed(state.part("scores"))
        self._kept[INSTANCES] = KeptRows.resumed(state.part("rows"), store)
        self._kept[EXAMPLES] = KeptRows.resumed(state.part("examples"), store)
        if "elsewhere" in state.facts:
            self._elsewhere.restore(state.part("elsewhere"))

    def _incoming(self, block: RowBlock, arrivals: Records) -> Incoming:
        """`match` checks its types only once, so they must not depend on the block."""
        kinds, rows = arrivals["kind"], block.rows
        of_features, sizes = self._feature_sizes.get(block, _sizes_of), np.empty(rows, np.int64)
        _sum_by_row(of_features, block.row_starts, block.cell_feature, sizes)
        codes, hashes = self._codes_and_hashes(block)
        if not self._is_regression and np.count_nonzero(is_label := kinds == LABEL):
            lengths = np.array([len(str(label)) for label in block.labels])
            sizes[is_label] = lengths[block.row_label[is_label]]
        return Incoming(
            int(block.read_at_ms or 0),
            bool(block.is_flat),
            arrivals,
            codes[block.row_label],
            hashes[block.row_label],
            np.ones(rows) if block.weights is None else np.array(block.weights, np.float64),
            sizes,
            np.zeros(rows, np.bool_) if block.replaces is None else block.replaces.copy(),
            *np.zeros((3, rows), np.bool_),
        )

    def _codes_and_hashes(self, block: RowBlock) -> tuple[Floats, Int32s]:
        """By the block's labels, and then for NO_LABEL."""
        if not self._is_regression:
            codes, hashes = np.empty(len(block.labels) + 1), np.empty(len(block.labels) + 1, "i4")
            codes[:-1], codes[-1] = self._label_codes.codes_of(block.labels), np.nan
            hashes[:-1] = self._label_codes.hashes_of(codes[:-1])
        else:
            codes = numbers_of(block.labels)
            bits = codes.view(np.uint64)
            hashes = short_hashes((bits ^ bits >> 32) * _GOLDEN_RATIO)
        hashes[-1] = 0
        return codes, hashes

    def _features(self) -> list[tuple[KeptRows, Needed]]:
        rings = {INSTANCES: self._tables.instances, EXAMPLES: self._tables.examples}
        return [(self._kept[at], partial(_live_serials, ring)) for at, ring in rings.items()]

    def _tidy_up(self) -> None:
        """Let go of the features and label codes of records that have left."""
        tables = self._tables
        for kept, needed in self._features():
            kept.tidy_up(needed)
        if self._label_codes.is_crowded:
            rings, used = [getattr(tables, name) for name in RINGS], [np.zeros(0)]
            for labels, in_use in chain.from_iterable(map(Ring.labelled, rings)):
                used.append(np.unique(labels["label"][in_use]))
            old = np.unique(np.concatenate(used))
            self._label_codes = self._label_codes.with_only(old)
            for labels, in_use in chain.from_iterable(map(Ring.labelled, rings)):
                labels["label"][in_use] = old.searchsorted(labels["label"][in_use])
            for log in self._need_logs.values():
                log.start_again()
            self.configure(self.settings)

    def _drop_features(self) -> None:
        self._kept[INSTANCES].drop_before(self._tables.instances.first_serial)
        self._kept[EXAMPLES].drop_before(self._tables.examples.first_serial)

    def _blocks_of_plan(self, instances: RowBlock | None) -> Iterator[RowBlock]:
        whole, predicted = self._tables.plan[: self._tables.pace["planned"][0]], 0
        size = _ROWS_PER_BLOCK + 2 * (instances.rows if instances else 0)
        for start, stop in pairwise([*starts_of_parts(whole, size), len(whole)]):
            self._plan = plan = whole[start:stop]
            weigh_corrections(plan, self._tables.instances.labels)
            parts, is_learned = [], plan["origin"] != ARRIVED
            learned = int(np.count_nonzero(is_learned))
            if instances and (rows := len(plan) - learned):
                parts.append(instances.cut(predicted, predicted + rows))
                predicted += rows
            slots = plan["slot"].astype(np.int32)
            serials = np.ascontiguousarray(plan["instance"])
            if not learned:
                yield parts[0]._replace(slots=slots, serials=serials)
                continue
            order = np.lexsort((plan["serial"], plan["origin"]))
            in_order = plan[order]
            for origin in (INSTANCES, EXAMPLES):
                if len(training_rows := in_order[in_order["origin"] == origin]):
                    parts.append(self._block_of(origin, training_rows))
            block = joined(parts).take(order.argsort())
            replaces = plan["is_correction"].copy()
            yield block._replace(
                learn_only=is_learned, slots=slots, serials=serials, replaces=replaces
            )
        self._plan = None
        self._drop_features()

    def _block_of(self, origin: int, training_rows: Records) -> RowBlock:
        serials = np.ascontiguousarray(training_rows["serial"])
        codes, row_label = np.unique(training_rows["label"], return_inverse=True)
        labels = codes.tolist()
        if not self._is_regression:
            labels = [self._label_codes.labels[int(code)] for code in labels]
        cells = self._kept[origin].read(serials)
        ids: list[Id] = [0] * len(serials)
        weights = training_rows["weight"]
        return RowBlock(serials, ids, labels, row_label.astype(np.int32), *cells, weights=weights)


def _live_serials(ring: Ring, lowest: int, highest: int, most: int) -> Int64s:
    return ring.live_serials(lowest, highest, np.empty(most, np.int64))


def _sizes_of(block: RowBlock) -> Int64s:
    """By feature. Each cell counts it in full, so that blocks change nothing."""
    features = zip(block.names, block.texts, strict=True)
    return np.array([CELL_BYTES + len(name) + len(text or "") for name, text in features], np.int64)


@kernel
def _sum_by_row(sizes: Int64s, row_starts: Int64s, cell_feature: Int32s, totals: Int64s) -> None:
    for row in range(len(totals)):
        total = 0
        for cell in range(row_starts[row], row_starts[row + 1]):
            total += sizes[np.uint32(cell_feature[np.uint64(cell)])]
        totals[row] = total
