"""Finding the separator and the header of a CSV file, below any title that it has."""

import csv
import re
from collections import Counter
from itertools import compress, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from streams.errors import RiparianError
from streams.limits import MAX_FEATURES, MAX_RECORD_BYTES
from streams.sources.cells import composed, tag_strings
from streams.sources.reading import Quotes, Reading
from streams.sources.text_chunks import TextChunks

_SEPARATORS = "\t;|,"  # On a tie the first wins: commas also occur in numbers and names.
_SAMPLE_LINES = 60
_SAMPLE_CELLS, _FEWEST_VOTERS = 1_500, 10  # to tell which columns hold numbers
_SEPARATOR_LINE = re.compile(
    r'"?sep=([\t -!#-/:-@^|~])"?\s*', re.IGNORECASE
)  # Excel reads and writes it
_DIALECTS: dict[Quotes, dict[str, Any]] = {
    "doubled": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}
_NUMBERLIKE = re.compile(r"[-+(\u2212]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[-)]?")


class Layout(NamedTuple):
    separator: str
    header_line: int  # the last line of the header, from 1
    names: list[str]  # empty for a column with no name
    has_index: bool  # a first column with no name and no repeats, as pandas and R write

    @property
    def columns(self) -> list[str]:
        """One with no name is called by its place."""
        stem = "column "
        while any(name.startswith(stem) and name[len(stem) :].isdigit() for name in self.names):
            stem += "#"
        return [name or f"{stem}{at}" for at, name in enumerate(self.names, 1)]


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def distinct_cells(self) -> int:
        return len(set(self.cells) - {""})

    @property
    def number_columns(self) -> set[int]:
        return set(compress(range(len(self.cells)), map(_NUMBERLIKE.fullmatch, self.cells)))


def find_layout(reading: Reading, text: TextChunks) -> Layout:
    skipped = (reading.header_line or 1) - 1
    lines = text.first_lines(skipped + _SAMPLE_LINES)
    separators = [each for each in _SEPARATORS if any(each in line for line in lines)] or [","]
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        separators, skipped = [declared[1]], max(skipped, 1)
    tables = {each: _parse(lines[skipped:], each, reading.quotes, skipped) for each in separators}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    rows = tables[separator]
    if not rows:
        raise RiparianError(f"{reading.name} has no rows.")
    if _regularity(rows) == 0 and reading.labelled:
        raise RiparianError(
            f"{reading.name} has only one column. Separate its columns with commas, semicolons, "
            "tabs or bars."
        )
    header = _filled_out(rows[0], rows[1:]) if reading.header_line else _find_header(reading, rows)
    names = [composed(cell) for cell in header.cells]
    if len(names) > MAX_FEATURES:
        raise reading.error_at(header.line, f"more than {MAX_FEATURES:,} columns.")
    for name, count in Counter(names).items():
        if name and count > 1:
            raise reading.error_at(header.line, f'{count} columns are named "{name}". Rename them.')
    has_index = not names[0] and _start_differently([row for row in rows if row.line > header.line])
    return Layout(separator, header.line, names, has_index)


def _parse(lines: list[str], separator: str, quotes: Quotes, lines_before: int) -> list[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, **_DIALECTS[quotes])
    try:
        rows = [_Row(lines_before + reader.line_num, list(map(str.strip, row))) for row in reader]
    except csv.Error:  # With the wrong separator, a quote may open a field that is too long.
        return []
    return [row for row in rows if any(row.cells)]


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (width > 1, widths[width], width), default=0)


def _regularity(rows: list[_Row]) -> int:
    width = _usual_width(rows)
    return sum(len(row.cells) == width > 1 for row in rows)


def _find_header(reading: Reading, rows: list[_Row]) -> _Row:
    """The first full row, if it is unlike the rows of data below it."""
    width = _usual_width(rows)
    table = [row for row in rows if len(row.cells) == width]
    used = [column for column in range(width) if any(row.cells[column] for row in table)]
    # A title fills a few cells, and a header nearly all: an index column may have no name.
    needed = max(min(2, len(used)), len(used) - 1)
    start = next((at for at, row in enumerate(table) if sum(map(bool, row.cells)) >= needed), 0)
    # A row with numbers and more than a key and its value is data, so the header was above it.
    for at, row in enumerate(table[1 : start + 1], 1):
        if row.number_columns and row.distinct_cells > 2 and not _numbers_count_up(row):
            start = max(range(at), key=lambda above: (table[above].distinct_cells, above))
            break
    header, data = table[start], table[start + 1 :][: max(_FEWEST_VOTERS, _SAMPLE_CELLS // width)]

    voters = data[1:] or data  # The first may be a second header.
    votes = Counter(column for row in voters for column in row.number_columns)
    filled = Counter(column for row in voters for column in compress(range(width), row.cells))
    numeric = {column for column, count in votes.items() if 2 * count > filled[column]}
    if _is_data(header, numeric, data):
        above = max((row for row in rows if row.line < header.line), default=header)
        if above.distinct_cells == len(above.cells) == width - 1:
            return _filled_out(above, [header, *data])
        raise reading.error_at(
            header.line,
            "expected the column names, but this looks like data. "
            f"Add a header row, or pass --header-line {header.line} if this is one.",
        )
    if numeric and data and _is_second_header(data[0], numeric, data[1:]):
        raise reading.error_at(
            data[0].line,
            "this looks like a second header row, with words where later rows have numbers. "
            "Keep one header row, or pass --header-line with the number of its line.",
        )
    return header


def _numbers_count_up(row: _Row) -> bool:
    """Columns are sometimes named 0, 1, 2 or 2023, 2024."""
    cells = [row.cells[column] for column in sorted(row.number_columns)]
    return (
        len(cells) > 1
        and all(cell.isdecimal() and len(cell) < 20 for cell in cells)
        and all(int(before) + 1 == int(after) for before, after in pairwise(cells))
    )


def _filled_out(header: _Row, data: list[_Row]) -> _Row:
    """R gives its row names no header cell, and some programs end rows alone with a separator."""
    if _usual_width(data) != len(header.cells) + 1:
        return header
    if not any(row.cells[-1] for row in data):
        return header._replace(cells=[*header.cells, ""])
    has_row_names = len(data) > 1 and _start_differently(data)
    return header._replace(cells=["", *header.cells]) if has_row_names else header


def _start_differently(rows: list[_Row]) -> bool:
    return len({row.cells[0] for row in rows}) == len(rows)


def _is_data(row: _Row, numeric: set[int], below: list[_Row]) -> bool:
    if not numeric:
        return 2 * _recurring_cells(row, below) > row.distinct_cells
    is_filled = any(row.cells[column] for column in numeric)
    return is_filled and not (_has_words(row, numeric) or _numbers_count_up(row))


def _is_second_header(row: _Row, numeric: set[int], below: list[_Row]) -> bool:
    return _has_words(row, numeric) and not (row.number_columns or _recurring_cells(row, below))


def _has_words(row: _Row, columns: set[int]) -> bool:
    others = pa.array([row.cells[at] for at in columns - row.number_columns], pa.string())
    return bool(tag_strings(others).texts)


def _recurring_cells(row: _Row, below: list[_Row]) -> int:
    """Those that a row further down has in their column. A repeated header does not count."""
    others = [other.cells for other in below if other.cells != row.cells]
    return sum(
        bool(cell) and any(other[at] == cell for other in others)
        for at, cell in enumerate(row.cells)
    )
