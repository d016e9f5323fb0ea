"""Rows as points: a table of numbers with a fixed list of columns."""

from collections.abc import Mapping

import numpy as np

from streams.arrays import Floats
from streams.events.rows import RowBlock


def table_of(block: RowBlock, place_of_column: Mapping[str, int], absent: float = np.nan) -> Floats:
    """A text becomes NaN, and other columns are left out."""
    width = len(place_of_column)
    places = np.array([place_of_column.get(name, width) for name in block.names], np.int64)
    is_text = np.array([text is not None for text in block.texts], np.bool_)
    table = np.full((block.rows, width + 1), absent)
    rows = np.repeat(np.arange(block.rows), np.diff(block.row_starts))
    numbers = np.where(is_text[block.cell_feature], np.nan, block.cell_number)
    table[rows, places[block.cell_feature]] = numbers
    return np.ascontiguousarray(table[:, :width])
