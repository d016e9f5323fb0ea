"""What a review decides: the entities, what each is held against, and the learner's features."""

import numpy as np

from streams.base.limits import MAX_FOUND_ENTITIES
from streams.events.rows import RowBlock
from streams.history.census import VERY_MANY_VALUES, Census
from streams.history.entities import Entities, pairs_of
from streams.history.features import WHOLE_ESTIMATE
from streams.history.layout import MOST_NUMBERS, Entity, Layout
from streams.history.screening import Screen
from streams.history.settings import HistorySettings

# Columns that were settled get another look so often, since a stream may change.
_ROWS_PER_LOOK = 1 << 20
_LABELS_TO_NAME_A_CLASS = 3
# The encoder's parts of a time, but for the hour, follow the calendar and no entity.
_OF_CALENDAR = (".weekday", ".day", ".month", ".year")


def review(layout: Layout, census: Census, row: RowBlock, settings: HistorySettings) -> None:
    """Before this row, whose columns the census takes up if it has not yet."""
    census.judge(bool(layout.entities or settings.entities))
    if is_second_look := layout.clock.rows >= layout.clock.look_at_row:
        layout.clock.look_at_row += _ROWS_PER_LOOK
    cells = (
        (name, text is not None)
        for name, text in zip(row.names, row.texts, strict=True)
        if (is_second_look or name not in census.kinds)
        and name != settings.time_field
        and not name.endswith(_OF_CALENDAR)
    )
    census.admit(cells, is_second_look)
    for columns in _wanted(layout, census, settings):
        layout.entities.append(Entity.of(columns, settings.is_regression))
    if not layout.entities:
        return
    keys = {column for entity in layout.entities for column in entity.columns}
    by_values = sorted(census.kinds, key=lambda name: (-census.values[name], name))
    kinds = {name: "entity" if name in keys else census.kinds[name] for name in by_values}
    numbers = [name for name, kind in kinds.items() if kind in ("number", "presumed")]
    numbers.sort(key=lambda name: name.endswith(".hour"))
    categories = [name for name, kind in kinds.items() if kind in ("entity", "category")]
    counts = dict(enumerate(layout.labels_of_class, 1))
    classes = [number for number, count in counts.items() if count >= _LABELS_TO_NAME_A_CLASS]
    classes.sort(key=lambda number: -counts[number])
    if settings.is_regression:
        others = [
            name for name in numbers if name not in layout.slopes and not name.endswith(".hour")
        ]
        layout.slopes += others[: MOST_NUMBERS - len(layout.slopes)]
    for entity in layout.entities:
        entity.follow(numbers, categories, classes)


def select(entities: Entities, screen: Screen) -> None:
    """More candidates for the learner, if any explain its mistakes."""
    layout, selected = entities.layout, set(entities.layout.selected)
    others = {key: each for key, each in entities.candidates.items() if key not in selected}
    if others:
        places = pairs_of([each[1:] for each in others.values()])
        is_class = np.array([each[0] == "class" for each in others.values()])
        chosen = screen.select(places, is_class, list(layout.entities[0].classes))
        layout.selected += map(list(others).__getitem__, chosen)
        # A good estimate is as often above the model's as below, so no test would find it.
        if layout.selected and WHOLE_ESTIMATE in others.keys() - layout.selected:
            layout.selected.append(WHOLE_ESTIMATE)


def _wanted(layout: Layout, census: Census, settings: HistorySettings) -> list[list[str]]:
    chosen = [entity.columns for entity in layout.entities]
    if settings.entities:
        named = [name.split("+") for name in settings.entities]
        return [columns for columns in named if columns not in chosen]
    found = [name for name, kind in census.kinds.items() if kind in ("entity", "presumed")]
    for name in sorted(found, key=lambda name: (-census.values[name], name)):
        # The more values a column has, the later they recur. So half of the room waits for those.
        room = MAX_FOUND_ENTITIES // (1 if census.values[name] >= VERY_MANY_VALUES else 2)
        if len(chosen) < room and [name] not in chosen:
            chosen.append([name])
    return chosen[len(layout.entities) :]
