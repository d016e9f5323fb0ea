"""The entities that have been chosen, with their tables."""

import numpy as np

from streams.base.array_checks import array_of, require, require_within
from streams.base.arrays import Booleans, Floats, Int32s, UInt16s
from streams.base.limits import MAX_CLASSES
from streams.base.state import Arrays, State
from streams.events.public import Label
from streams.history.columns import Columns
from streams.history.effects import EFFECT_WORDS, SCALES, follow_effects
from streams.history.features import Feature, Form, features_of, features_of_effects
from streams.history.following import NO_TARGET, READ, Program, Work, follow
from streams.history.layout import Entity, Layout
from streams.history.packing import NOWHERE
from streams.history.summaries import PAIR_WORDS
from streams.kernels.second_thread import on_second_thread
from streams.store.store import Store
from streams.store.table import KeyedTable
from streams.values.labels import class_name

_SHARE_LEFT_BY_EVICTION = 0.75
_ROWS_WORTH_A_THREAD = 512


class Entities:
    def __init__(self, layout: Layout, store: Store) -> None:
        """Raises a ValueError if the layout is damaged."""
        require([entity.fits_its_record() for entity in layout.entities], "history.layout")
        require(len(layout.labels_of_class) == len(layout.classes), "history.layout")
        named = np.array([number for entity in layout.entities for number in entity.classes])
        require_within(named, 1, len(layout.classes), "history.layout")
        self.layout, self._store = layout, store
        # That of the effects, and then for each entity its own and that of its pairs.
        self.tables, self.scales = [KeyedTable(store, EFFECT_WORDS)], np.zeros(SCALES)
        self.compile()

    def compile(self) -> None:
        """After a change of the layout."""
        layout = self.layout
        self.class_numbers = {name: number for number, name in enumerate(layout.classes, 1)}
        self.columns: dict[str, int] = {}  # those that it needs, in order
        self.candidates: dict[str, tuple[Form, int, int]] = {}  # with the places of its halves
        self.label_places: list[int] = []
        self._programs: list[Program] = []
        places = {name: at for at, name in enumerate(layout.places)}
        for at, entity in enumerate(layout.entities):
            if 1 + 2 * at == len(self.tables):
                self.tables += [
                    KeyedTable(self._store, each) for each in (entity.words, PAIR_WORDS)
                ]
            self.tables[1 + 2 * at].widen(entity.words)
            self._programs.append(self._program_of(entity, places))
        self._effects = None
        if any(entity.target is not None for entity in layout.entities):
            slopes = [self.columns.setdefault(name, len(self.columns)) for name in layout.slopes]
            outputs = self._places_of(features_of_effects(layout), places)
            self._effects = np.array(slopes, np.int32), outputs
        layout.places = list(places)

    def numbers_of(self, labels: list[Label], row_label: Int32s, is_learned: Booleans) -> Floats:
        """By row: the number of its class, or else NaN."""
        layout, numbers = self.layout, np.full(len(labels) + 1, np.nan)
        used, firsts, counts = np.unique(row_label[is_learned], True, return_counts=True)
        for at in firsts.argsort().tolist():
            name = class_name(labels[used[at]])
            if name not in self.class_numbers and len(layout.classes) < MAX_CLASSES:
                layout.classes.append(name)
                layout.labels_of_class.append(0)
                self.class_numbers[name] = len(layout.classes)
            if number := self.class_numbers.get(name):
                numbers[used[at]] = number
                layout.labels_of_class[number - 1] += int(counts[at])
        return numbers[np.where(is_learned, row_label, -1)]

    def follow(self, columns: Columns, work: Work, out: UInt16s) -> None:
        changes = int(np.count_nonzero(work.steps > READ))
        keys = np.empty((len(self._programs), len(out)))
        jobs = []
        for at, program in enumerate(self._programs):
            own, pairs = self.tables[1 + 2 * at : 3 + 2 * at]
            own.make_room(changes)
            pairs.make_room(changes * len(program.links))
            features = np.empty(len(program.places))
            jobs.append((own.rows, pairs.rows, program, columns, work, features, keys[at], out))
        # Each entity has its own tables, and its own places in `out`.
        shared = len(jobs) // 2 if len(out) >= _ROWS_WORTH_A_THREAD else 0
        coming = [on_second_thread(follow, *job) for job in jobs[:shared]]
        for job in jobs[shared:]:
            follow(*job)
        for each in coming:
            each.result()
        if self._effects:
            table, terms, records = self.tables[0], 1 + len(self._effects[0]), 1 + len(keys)
            table.make_room(changes * records)
            scratch = np.empty(terms), np.empty(records), np.empty(records, np.int32)
            follow_effects(
                table.rows, self.scales, self._effects, keys, columns, work, scratch, out
            )

    def without_rows(self) -> list[Entity]:
        pairs = zip(self.layout.entities, self.tables[1::2], strict=True)
        return [entity for entity, table in pairs if not len(table)]

    @property
    def record_bytes(self) -> int:
        return sum(table.records.nbytes for table in self.tables)

    def evict_beyond(self, most_bytes: int) -> bool:
        """The records that have been idle for longest go, from whichever table."""
        if (total := self.record_bytes) <= most_bytes:
            return False
        samples = [(each.sampled_uses(), each.records.nbytes) for each in self.tables if len(each)]
        uses = np.concatenate([each for each, _ in samples])
        sizes = np.concatenate([np.full(len(each), size / len(each)) for each, size in samples])
        share = 1 - _SHARE_LEFT_BY_EVICTION * most_bytes / total
        oldest = float(np.quantile(uses, share, method="inverted_cdf", weights=sizes))
        for table in self.tables:
            table.drop_unused_since(oldest)
        return True

    def arrays(self, with_records: bool) -> Arrays:
        rows = slice(None if with_records else 0)
        tables = {str(at): table.records[rows] for at, table in enumerate(self.tables)}
        return tables | {"scales": self.scales}

    def load(self, arrays: Arrays) -> None:
        self.scales = array_of(arrays, "scales", np.float64, *SCALES).copy()
        for at, table in enumerate(self.tables):
            table.load(array_of(arrays, str(at), np.float64, None, None))

    def snapshot(self) -> State:
        tables = {str(at): table.snapshot() for at, table in enumerate(self.tables)}
        return State({}, {"scales": self.scales}, {}).including(**tables)

    def restore(self, state: State) -> None:
        self.scales = state.arrays["scales"].copy()
        for at, table in enumerate(self.tables):
            table.restore(state.part(str(at)))

    def _program_of(self, entity: Entity, places: dict[str, int]) -> Program:
        columns = self.columns
        for name in (*entity.columns, *entity.numbers, *entity.links):
            columns.setdefault(name, len(columns))
        return Program(
            np.array([columns[name] for name in entity.columns], np.int32),
            pairs_of([(columns[name], start) for name, start in entity.numbers.items()]),
            pairs_of([(columns[name], start) for name, start in entity.links.items()]),
            pairs_of(list(entity.classes.items())),
            NO_TARGET if entity.target is None else entity.target,
            self._places_of(features_of(entity, self.layout), places),
        )

    def _places_of(self, features: list[Feature | None], places: dict[str, int]) -> Int32s:
        outputs = []
        for feature in features:
            upper = lower = NOWHERE
            if feature and feature.name not in self.candidates:
                upper = places.setdefault(feature.name, len(places))
                if feature.form in ("level", "class"):
                    lower = places.setdefault(f" {feature.name}", len(places))
                self.candidates[feature.name] = feature.form, upper, lower
                if feature.is_of_labels:
                    self.label_places += {upper, lower} - {NOWHERE}
            outputs.append((upper, lower))
        return pairs_of(outputs)


def pairs_of(pairs: list[tuple[int, int]]) -> Int32s:
    return np.array(pairs, np.int32).reshape(-1, 2)
