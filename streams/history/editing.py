"""What commands do to entities and waiting rows: forget a value or column, or take labels back."""

from collections.abc import Callable
from itertools import count

import numpy as np

from streams.base.arrays import Floats, Int64s, UInt16s
from streams.events.editing import IsDropped
from streams.history.columns import join_keys
from streams.history.entities import Entities
from streams.history.following import PAIR_TAG_BITS, PAIR_TAG_MASK
from streams.history.layout import Entity, Layout
from streams.history.packing import MISSING, NOWHERE, rearranged
from streams.history.summaries import (
    CLASS_HALVES,
    LABEL_HALVES,
    LINK_HALVES,
    NUMBER_HALVES,
    PAIR_LABEL_HALVES,
    TAG,
)
from streams.history.waiting import Page, WaitingHistory
from streams.store.table import KEY, KEY_BITS, KeyedTable


def forget(entities: Entities, keys: dict[str, Floats]) -> int:
    """Every record that has one of these keys, by column, in its own. Returns how many they are.

    A tag has only some bits of a key, so about one other pair in a million goes too.
    """
    effects, total = entities.tables[0], 0
    wanted = {name: own.astype(np.int64) for name, own in keys.items()}
    for at, entity in enumerate(entities.layout.entities):
        own, pairs = entities.tables[1 + 2 * at : 3 + 2 * at]
        tags, bits = _tags_of(own), KEY_BITS // len(entity.columns)
        leaves, mask = np.zeros(len(own), np.bool_), (1 << bits) - 1
        for part, name in enumerate(entity.columns):
            if name in wanted:
                leaves |= np.isin(tags >> (bits * part) & mask, wanted[name] & mask)
        gone, tags = own.records[leaves, KEY], _tags_of(pairs)
        total += own.drop(leaves)
        leaves = np.isin(tags >> PAIR_TAG_BITS & PAIR_TAG_MASK, gone.astype(int) & PAIR_TAG_MASK)
        for name in wanted.keys() & entity.links.keys():
            is_partner = np.isin(tags & PAIR_TAG_MASK, wanted[name] & PAIR_TAG_MASK)
            leaves |= is_partner & (tags >> 2 * PAIR_TAG_BITS == entity.links[name])
        join_keys(gone, at + 1.0)
        total += pairs.drop(leaves) + effects.drop(np.isin(effects.records[:, KEY], gone))
    return total


def drop_entities(entities: Entities, is_dropped: Callable[[Entity], bool]) -> None:
    layout = entities.layout
    for at in reversed(range(len(layout.entities))):
        if is_dropped(layout.entities[at]):
            del layout.entities[at], entities.tables[1 + 2 * at : 3 + 2 * at]
            _forget_effects(entities)
    entities.compile()


def drop_columns(entities: Entities, is_dropped: IsDropped) -> None:
    layout = entities.layout
    if any(map(is_dropped, layout.slopes)):
        layout.slopes = [name for name in layout.slopes if not is_dropped(name)]
        _forget_effects(entities)
    for at, entity in enumerate(layout.entities):
        own, pairs = entities.tables[1 + 2 * at : 3 + 2 * at]
        for name in list(filter(is_dropped, entity.numbers)):
            own.to_edit()[:, entity.numbers.pop(name) :][:, :NUMBER_HALVES] = 0
        for name in list(filter(is_dropped, entity.links)):
            pairs.drop(_tags_of(pairs) >> 2 * PAIR_TAG_BITS == entity.links[name])
            own.to_edit()[:, entity.links.pop(name) :][:, :LINK_HALVES] = 0
    drop_entities(entities, lambda entity: any(map(is_dropped, entity.columns)))


def has_grown_from(layout: Layout, then: Layout) -> bool:
    """Whether it has all of the other's summaries of rows, and room for those of its labels."""
    return (
        then.unit in (None, layout.unit)
        and len(then.entities) <= len(layout.entities)
        and all(
            (old.columns, old.target) == (new.columns, new.target)
            and old.numbers.items() <= new.numbers.items()
            and old.links.items() <= new.links.items()
            and new.model_copy(update={"classes": old.classes}).fits_its_record()
            for old, new in zip(then.entities, layout.entities, strict=False)
        )
    )


def take_labels_from(entities: Entities, then: Entities) -> None:
    """What records know of labels becomes what it was, and what they know of rows stays."""
    layout, old = entities.layout, then.layout
    for at, entity in enumerate(layout.entities):
        own, pairs = entities.tables[1 + 2 * at : 3 + 2 * at]
        own.to_edit()[:, _label_halves(entity)] = pairs.to_edit()[:, PAIR_LABEL_HALVES] = 0
        entity.classes = old.entities[at].classes if at < len(old.entities) else {}
        if at < len(old.entities):
            _copy(then.tables[1 + 2 * at], own, _label_halves(entity))
            _copy(then.tables[2 + 2 * at], pairs, PAIR_LABEL_HALVES)
    layout.classes, layout.labels_of_class = old.classes, old.labels_of_class
    layout.slopes, layout.selected = old.slopes, old.selected
    entities.tables[0], entities.scales = then.tables[0], then.scales
    entities.compile()


def places_among(entities: Entities, names: list[str]) -> Int64s:
    """For each place of the layout: where that is in another list, if it is still in use."""
    places = dict(zip(names, count()))
    found = [
        places.get(name, NOWHERE) if name.removeprefix(" ") in entities.candidates else NOWHERE
        for name in entities.layout.places
    ]
    return np.array(found, np.int64)


def trim_waiting(waiting: WaitingHistory, entities: Entities, serials: Int64s) -> None:
    places = places_among(entities, entities.layout.places)
    waiting.rewrite(serials, lambda rows: rearranged(rows.values, places))


def carry_waiting_over(
    waiting: WaitingHistory, entities: Entities, serials: Int64s, names: list[str]
) -> None:
    """From another history, whose places had these names."""
    places = places_among(entities, names)
    # A class goes by its number, which is another in another history.
    for form, *halves in entities.candidates.values():
        if form == "class":
            places[halves] = NOWHERE
    waiting.rewrite(serials, lambda rows: rearranged(rows.values, places))


def blank_waiting_labels(
    waiting: WaitingHistory, entities: Entities, serials: Int64s, first_serial: int
) -> None:
    places = places_among(entities, entities.layout.places)

    def edited(rows: Page) -> UInt16s:
        values = rearranged(rows.values, places)
        values[rows.serials.searchsorted(first_serial) :, entities.label_places] = MISSING
        return values

    waiting.rewrite(serials, edited)


def _label_halves(entity: Entity) -> list[int]:
    spans = [(start, CLASS_HALVES) for start in entity.classes.values()]
    spans += [] if entity.target is None else [(entity.target, NUMBER_HALVES)]
    return LABEL_HALVES + [start + at for start, size in spans for at in range(size)]


def _copy(source: KeyedTable, target: KeyedTable, halves: list[int]) -> None:
    """As bits, since two halves may be one word."""
    places = target.places_of(source.records[:, KEY])
    rows, given = np.flatnonzero(places >= 0), source.records.view(np.uint32)
    target.to_edit().view(np.uint32)[places[rows, None], halves] = given[rows[:, None], halves]


def _tags_of(table: KeyedTable) -> Int64s:
    return table.records[:, TAG].astype(np.int64)


def _forget_effects(entities: Entities) -> None:
    """Their keys and terms go by the order of the entities and of the numbers."""
    entities.tables[0].drop(np.ones(len(entities.tables[0]), np.bool_))
    entities.scales[:] = 0
