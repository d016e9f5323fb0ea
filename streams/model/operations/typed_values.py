"""Finding the cells that a user means by COLUMN=VALUE."""

import re

from streams.base.errors import RefusalError, Warnings, listed
from streams.events.editing import Cell, cells_of
from streams.model.encoder import FeatureEncoder
from streams.trees.settings import LearnerSettings
from streams.values.flattening import Features
from streams.values.packing import pack_rows

_INTEGER = re.compile(r"-?[1-9][0-9]{0,98}")


def cells_for(encoder: FeatureEncoder, values: list[tuple[str, str]]) -> list[Cell]:
    """In every form, since a column may have held codes under earlier settings, or numbers."""
    rows: list[Features] = [{column: value} for column, value in values]
    rows += [{column: int(value)} for column, value in values if _INTEGER.fullmatch(value)]
    block = pack_rows(range(len(rows)), [0] * len(rows), rows, [None] * len(rows))
    columns, cells = {column for column, _ in values}, cells_of(encoder.read(block))
    if unfit := sorted(columns - {cell.name for cell in cells}):
        raise RefusalError(
            f"The value for {listed(unfit)} is a date or counts as missing, and the model keeps "
            "neither as it is. Name the entity by its id."
        )
    for codes in ((), tuple(columns)):
        cells |= cells_of(FeatureEncoder(LearnerSettings(categorical=codes), Warnings()).read(block))
    return sorted((cell for cell in cells if cell.name in columns), key=repr)
