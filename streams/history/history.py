"""The driver of history: blocks in, and the same rows out with features of their entities' past.

Its layout changes only at reviews, which come at fixed counts of rows and labels. So the way in
which rows are cut into blocks changes nothing.
"""

from collections.abc import Callable, Collection, Iterator
from itertools import repeat

import numpy as np

from streams.base.array_checks import json_of, require
from streams.base.arrays import Floats, Int64s, UInt16s
from streams.base.errors import Warnings
from streams.base.state import Arrays, State, by_name, json_array, under
from streams.events.editing import Cell, IsDropped
from streams.events.predictions import Votes
from streams.events.reordering import joined
from streams.events.rows import NO_SERIAL, RowBlock
from streams.history import editing
from streams.history.census import Census
from streams.history.columns import columns_of, keys_of_cells
from streams.history.diagnostics import warn_of_missing_columns, warn_of_old_rows
from streams.history.entities import Entities
from streams.history.following import ADD, LEARN, READ, Work
from streams.history.layout import Entity, Layout
from streams.history.packing import blank
from streams.history.review import review, select
from streams.history.screening import Screen
from streams.history.selected import Selected
from streams.history.settings import HistorySettings
from streams.history.timeline import Timeline, follow_time, next_reviews, stamps_of
from streams.history.waiting import Page, WaitingHistory
from streams.store.store import Store
from streams.values.labels import numbers_of
from streams.values.spellings import about_column

_WAITING = "estimator.history"
_VALUES_PER_PART = 1 << 25  # bounds the table of candidates
_ROWS_TO_MISS_A_COLUMN = 100


class History:
    def __init__(self, settings: HistorySettings, warnings: Warnings, store: Store) -> None:
        self._settings, self._warnings, self._store = settings, warnings, store
        self._census, self._screen = Census(), Screen()
        self._loaded_until: float | None = None  # until the first rows after a load
        self.waiting = WaitingHistory(store)
        self.next_serial = 0
        self._unnoted: tuple[UInt16s, Floats, Floats] | None = None  # features, labels, counts
        self._start(Layout())

    @property
    def entities(self) -> list[str]:
        """One that may be a quantity after all counts only once its history has been of use."""
        return [
            each.name
            for each in self._layout.entities
            if self._census.kinds.get(each.name) != "presumed" or self._is_certain(each)
        ]

    @property
    def id_columns(self) -> set[str]:
        """Others that were found may be plain categories, such as countries."""
        return {
            name
            for each in filter(self._is_certain, self._layout.entities)
            for name in each.columns
        }

    @property
    def columns(self) -> Collection[str]:
        """All that it knows anything of."""
        return self._census.kinds.keys() | self._entities.columns.keys()

    @property
    def record_bytes(self) -> int:
        return self._entities.record_bytes

    @property
    def is_in_use(self) -> bool:
        return bool(self._layout.entities)

    @property
    def feature_names(self) -> Collection[str]:
        """Of all that the learner has ever been given."""
        return self._layout.selected

    @property
    def until_review(self) -> tuple[float, float]:
        """In new rows, and in labels."""
        if self._settings.has_no_history:
            return np.inf, np.inf
        clock = self._layout.clock
        labels = clock.review_at_label - clock.labels if self.is_in_use else np.inf
        return clock.review_at_row - clock.rows, labels

    def parts(self, block: RowBlock) -> Iterator[RowBlock]:
        """Give it every row in order, and again with a label that comes late or is corrected.

        All rows of a part must be noted before the next is asked for.
        """
        layout = self._layout
        if self._settings.has_no_history:
            yield block
            return
        if layout.unit is None and block.rows:
            layout.unit = "rows" if block.times is None else "seconds"
        if self._loaded_until is not None and block.rows:
            first_time, until = stamps_of(layout, block)[0], self._loaded_until
            warn_of_old_rows(self._warnings, layout.clock, first_time, until)
            self._loaded_until = None
        given = start = 0
        while start < block.rows:
            most = 1 + _VALUES_PER_PART // (1 + len(layout.places))
            line = follow_time(layout, block, slice(start, start + most), self.next_serial)
            if not (rows := len(line.times)):
                self._review(block.cut(start, start + 1))
                continue
            self.next_serial, end = line.next_serial, start + rows
            if layout.entities:
                if given < start:
                    yield block.cut(given, start)
                yield self._follow(block.cut(start, end), line)
                given = end
            elif self._census.watched:  # The learner is faster on a block that is left whole.
                self._census.count(block.cut(start, end), line.is_new)
            start = end
        if given < block.rows:
            yield block.cut(given, block.rows)

    def note(self, votes: Votes, rows: int, class_names: list[str]) -> None:
        """What the learner said of the next rows of the part in hand, before it learned each."""
        if self._unnoted is None:
            return
        features, labels, counts = self._unnoted
        self._unnoted = features[rows:], labels[rows:], counts[rows:]
        numbers = np.fromiter(
            map(self._entities.class_numbers.get, class_names, repeat(0)), np.int32
        )
        self._screen.note(features[:rows], (labels[:rows], counts[:rows]), votes, numbers)

    def take(self, block: RowBlock) -> RowBlock:
        """All parts as one, for rows that nothing learns."""
        parts = list(self.parts(block))
        return parts[0] if len(parts) == 1 else joined(parts)

    def read(self, block: RowBlock) -> RowBlock:
        """Each row as `take` would give it if it came next. It changes nothing."""
        layout, clock = self._layout, self._layout.clock
        if not (self._selected.names and block.rows):
            return block
        times = stamps_of(layout, block)
        times[np.isnan(times)] = clock.last_time + clock.usual_gap
        work = Work(np.full(block.rows, READ, np.uint8), times, times, times)
        features = blank(block.rows, len(layout.places))
        self._entities.follow(columns_of(block, self._entities.columns), work, features)
        return self._selected.added_to(block, features, self._layout.classes)

    def tidy_up(self, waiting_serials: Callable[[], Int64s]) -> None:
        """Between blocks. It asks now and then which rows may yet come again."""
        if self.waiting.needs_sweep:
            self.waiting.sweep(waiting_serials())

    def adopt(self, settings: HistorySettings, warnings: Warnings | None = None) -> None:
        """Other settings. An entity that they do not allow goes, and a new one comes at once."""
        if settings.entities != self._settings.entities:
            named = settings.entities
            editing.drop_entities(
                self._entities, lambda each: bool(named) and each.name not in named
            )
            self._layout.clock.review_at_row = self._layout.clock.rows
            self._prepare()
        self._settings, self._warnings = settings, warnings or self._warnings

    def forget(self, cells: Collection[Cell]) -> int:
        """Returns how many records have gone."""
        self._census.forget(keys := keys_of_cells(cells))
        return editing.forget(self._entities, keys)

    def drop_columns(self, is_dropped: IsDropped) -> list[str]:
        """Returns the features that the learner has been given, and that are no more."""
        layout = self._layout
        self._census.drop_columns(is_dropped)
        editing.drop_columns(self._entities, is_dropped)
        gone = [name for name in layout.selected if name not in self._entities.candidates]
        layout.selected = [name for name in layout.selected if name not in gone]
        self._screen.rearrange(editing.places_among(self._entities, layout.places))
        self._prepare()
        return gone

    def trim_waiting(self, serials: Int64s) -> None:
        """Keep nothing of other rows than these, nor of features that are no more."""
        editing.trim_waiting(self.waiting, self._entities, serials)

    def replace(self, arrays: Arrays, serials: Int64s) -> None:
        """With a saved model's. The waiting rows keep the features that both have."""
        names, unit = self._layout.places, self._layout.unit
        self._census, self._screen, self._unnoted = Census(), Screen(), None
        self._start(Layout())
        self.load(arrays)
        kept = serials if unit == self._layout.unit else serials[:0]
        editing.carry_waiting_over(self.waiting, self._entities, kept, names)

    def roll_back(self, arrays: Arrays, serials: Int64s, first_serial: int) -> bool:
        """To a saved model's labels. Returns whether the history of rows could stay as it is.

        The rows that have come from `first_serial` on lose the features that labels gave them.
        """
        then = History(self._settings, Warnings(), self._store)
        then.load(arrays)
        if rows_stay := editing.has_grown_from(self._layout, then._layout):
            editing.take_labels_from(self._entities, then._entities)
            names, self._screen = then._layout.places, then._screen
            self._screen.rearrange(editing.places_among(self._entities, names))
            self._prepare()
        else:
            self.replace(arrays, serials)
        editing.blank_waiting_labels(self.waiting, self._entities, serials, first_serial)
        return rows_stay

    def arrays(self, with_records: bool = True) -> Arrays:
        """For a model file, which has no waiting rows."""
        tables = State({}, self._entities.arrays(with_records), {})
        state = self._small_state().including(tables=tables)
        return State({}, {}, {}).including(history=state).arrays

    def load(self, arrays: Arrays) -> None:
        """Raises a ValueError if they are damaged."""
        if own := under("history", arrays):
            self._load_small_arrays(own)
            self._entities.load(under("tables", own))
            self._loaded_until = self._layout.clock.last_time if self._selected.names else None

    def waiting_arrays(self) -> Arrays:
        """For an estimator's file, since its labels may come after a load."""
        return by_name(_WAITING, self.waiting.whole())

    def load_waiting(self, arrays: Arrays, next_serial: int) -> None:
        """After `load`. Raises a ValueError if they are damaged."""
        self.next_serial = next_serial
        if own := under(_WAITING, arrays):
            self.waiting.add(Page.checked(own, len(self._layout.places), next_serial))

    def snapshot(self) -> State:
        tables, waiting = self._entities.snapshot(), self.waiting.snapshot()
        return self._small_state().including(tables=tables, waiting=waiting)

    def restore(self, state: State) -> None:
        self.next_serial = state.facts["next_serial"]
        self._load_small_arrays(state.arrays)
        self._entities.restore(state.part("tables"))
        self.waiting.restore(state.part("waiting"))

    def _is_certain(self, entity: Entity) -> bool:
        own = f"{entity.name}'s"
        return bool(self._settings.entities) or any(own in name for name in self._layout.selected)

    def _follow(self, block: RowBlock, line: Timeline) -> RowBlock:
        """Of rows between two reviews."""
        entities, self._unnoted = self._entities, None
        self._census.count(block, line.is_new)
        for entity in self._layout.entities:
            for column in entity.columns:  # It has many values, but is not to be left out for that.
                self._warnings.silence(about_column(column))
        if self._settings.is_regression:
            labels = np.where(line.has_label, numbers_of(block.labels)[block.row_label], np.nan)
        else:
            labels = entities.numbers_of(block.labels, block.row_label, line.has_label)
        steps = (line.is_new * (READ | ADD) + ~np.isnan(labels) * LEARN).astype(np.uint8)
        features, times = blank(block.rows, len(self._layout.places)), line.times
        serials = np.full(block.rows, NO_SERIAL) if block.serials is None else block.serials
        waits = np.flatnonzero(line.is_new & (serials != NO_SERIAL))
        # Rows that come twice within this part have their time already, but no features yet.
        is_recent = ~line.is_new & (serials >= (serials[waits[0]] if len(waits) else np.inf))
        if is_recent.any():
            times[is_recent] = times[waits[serials[waits].searchsorted(serials[is_recent])]]
        self.waiting.find(block, ~line.is_new & ~is_recent, times, features)
        work = Work(steps, times, labels, line.rows)
        entities.follow(columns_of(block, entities.columns), work, features)
        if len(waits):
            self.waiting.add(Page(serials[waits], times[waits], features[waits]))
        self.waiting.find(block, is_recent, times, features)
        if line.has_label.any():
            self._unnoted = features, labels, line.labels
        return self._selected.added_to(block, features, self._layout.classes)

    def _review(self, row: RowBlock) -> None:
        layout, entities = self._layout, self._entities
        before = [entity.model_copy() for entity in layout.entities], list(layout.slopes)
        if layout.clock.rows >= _ROWS_TO_MISS_A_COLUMN and self._settings.entities:
            warn_of_missing_columns(self._warnings, entities, self._census)
        if self._screen.is_due:
            select(entities, self._screen)
        review(layout, self._census, row, self._settings)
        if (layout.entities, layout.slopes) != before:
            entities.compile()
        if entities.evict_beyond(1_000_000 * self._settings.history_mb):
            self._warnings.add(
                "History has filled history_mb, so the entities that have been idle for longest "
                "are forgotten. A new model can be given more."
            )
        self._prepare()
        next_reviews(layout.clock)

    def _start(self, layout: Layout) -> None:
        self._layout, self._entities = layout, Entities(layout, self._store)
        self._prepare()

    def _prepare(self) -> None:
        self._selected = Selected(self._layout.selected, self._entities.candidates)

    def _small_state(self) -> State:
        census, width = self._census, len(self._layout.places)
        facts = {"kinds": census.kinds, "values": census.values, "watched": census.watched}
        layout = json_array(self._layout.model_dump(mode="json") | facts)
        return State({"next_serial": self.next_serial}, {"layout": layout}, {}).including(
            census=State({}, census.arrays(), {}), screen=State({}, self._screen.arrays(width), {})
        )

    def _load_small_arrays(self, arrays: Arrays) -> None:
        require("layout" in arrays, "history.layout")
        layout, census = json_of(arrays, "layout", Layout), self._census
        self._start(layout)
        census.kinds, census.values, census.watched = layout.kinds, layout.values, layout.watched
        census.load(under("census", arrays))
        self._screen.load(under("screen", arrays), len(layout.places))
