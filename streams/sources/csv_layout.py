"""Finding the separator and the header of a CSV file, below any title that it has."""

import csv
import re
from collections import Counter
from itertools import compress, pairwise
from typing import NamedTuple

import pyarrow as pa

from streams.errors import RiparianError
from streams.limits import MAX_FEATURES
from streams.sources.cells import composed, tag_strings
from streams.sources.reading import Reading
from streams.sources.text_chunks import TextChunks

_SEPARATORS = "\t;|,"  # On a tie the first wins: commas also occur in numbers and names.
_SAMPLE_LINES = 60
_SAMPLE_CELLS, _FEWEST_VOTERS = 1_500, 10  # to tell which columns hold numbers
_SEPARATOR_LINE = re.compile(
    r'"?sep=([\t -!#-/:-@^|~])"?\s*', re.IGNORECASE
)  # Excel reads and writes it
_NUMBERLIKE = re.compile(r"[-+(\u2212]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[-)]?")


class Layout(NamedTuple):
    separator: str
    header_line: int  # the last line of the header, from 1
    names: list[str]  # empty for a column with no name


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
    tables = {separator: _parse(lines[skipped:], separator, skipped) for separator in separators}
    separator = max(tables, key=lambda separator: _regularity(tables[separator]))
    rows = tables[separator]
    if not rows:
        raise RiparianError(f"{reading.name} has no rows.")
    if _regularity(rows) == 0 and reading.labelled:
        raise RiparianError(
            f"{reading.name} has only one column. Separate its columns with commas, semicolons, "
            "tabs or bars."
        )
    header = rows[0] if reading.header_line else _find_header(reading, rows)
    names = [composed(cell) for cell in header.cells]
    if len(names) > MAX_FEATURES:
        raise reading.error_at(header.line, f"more than {MAX_FEATURES:,} columns.")
    for name, count in Counter(names).items():
        if name and count > 1:
            raise reading.error_at(header.line, f'{count} columns are named "{name}". Rename them.')
    return Layout(separator, header.line, names)


def _parse(lines: list[str], separator: str, lines_before: int) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [_Row(lines_before + reader.line_num, list(map(str.strip, row))) for row in reader]
    except csv.Error:  # With the wrong separator, a wide row is one field that is too long.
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

    votes = Counter(column for row in data[1:] or data for column in row.number_columns)
    numeric = {column for column, count in votes.items() if 2 * count > len(data)}
    if numeric and numeric <= header.number_columns and not _numbers_count_up(header):
        raise reading.error_at(
            header.line,
            "expected the column names, but this looks like data. "
            f"Add a header row, or pass --header-line {header.line} if this is one.",
        )
    if numeric and data and _is_second_header(data[0], numeric):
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


def _is_second_header(row: _Row, numeric: set[int]) -> bool:
    words = tag_strings(pa.array([row.cells[column] for column in numeric])).texts
    return bool(words) and not row.number_columns
