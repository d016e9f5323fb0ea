"""Warnings about rows that do not fit a model's history."""

from difflib import get_close_matches

from streams.base.errors import Warnings
from streams.history.census import Census
from streams.history.entities import Entities
from streams.history.layout import Clock
from streams.values.event_times import spelled_times

_USUAL_GAPS_OF_DISORDER = 100


def warn_of_old_rows(warnings: Warnings, clock: Clock, first_time: float, last_time: float) -> None:
    """The times are of the first row after a load, and of the last one before it."""
    if first_time < last_time - _USUAL_GAPS_OF_DISORDER * clock.usual_gap:
        first, last = spelled_times([int(1_000 * first_time), int(1_000 * last_time)])
        warnings.add(
            f"These rows begin at {first}, and the model's history already reaches to {last}. "
            "Rows from before then are predicted from their future, so do not judge the model "
            "by them.",
            subject="old rows",  # Each shard has its own times.
        )


def warn_of_missing_columns(warnings: Warnings, entities: Entities, census: Census) -> None:
    known = {name.lower(): name for name in census.kinds}
    for entity in entities.without_rows():
        name = next((each for each in entity.columns if each not in census.kinds), None)
        close = get_close_matches(name.lower(), known, n=1) if name else []
        warnings.add(
            f'No row so far has had a value for the entity "{entity.name}".'
            + "".join(f' Did you mean "{known[each]}"?' for each in close)
        )
