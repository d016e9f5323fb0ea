"""CSV files, a chunk at a time. Cells that are not plain numbers are respelled and tagged."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streams.base.arrays import Booleans, Int32s, Int64s
from streams.base.errors import RiparianError, UnusableRecordError
from streams.base.limits import MAX_RECORD_BYTES
from streams.base.options import advice
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.files.csv.layout import Layout, find_layout
from streams.files.csv.numbers import NumberSpelling, UnclearNumberError
from streams.files.csv.point_layout import find_point_layout
from streams.files.csv.scan import STRAY_QUOTE, Scan, scan
from streams.files.csv.separator import tidied
from streams.files.reading import BadRowError, Reader, Reading
from streams.files.roles import Roles, spelled_label
from streams.files.text_chunks import Chunk, TextChunks
from streams.values.cells import (
    as_numbers,
    distinct_of,
    mask_of,
    matching,
    pack_cells,
    table_places,
)
from streams.values.labels import number_of
from streams.values.numerals import are_among, tag_cells

_TRIAL_BYTES = 1 << 13
_DECIMAL_COMMA = re.compile(r"^(\s*-?[0-9]+),([0-9]+\s*)$")
_DAY_ZERO = date(1899, 12, 30)
_FIRST_DAY, _LAST_DAY = ((date(year, 1, 1) - _DAY_ZERO).days for year in (1990, 2050))
_NAME_OF_A_DATE = re.compile(
    r"(?i:(?<![a-z])(date|day|time|timestamp|datetime)(?![a-z]))|Date|_at$"
)
_TOTAL = re.compile(rb'(?im)^[ \t",;|]*+((grand )?totals?|sum):?[ "]*[\t,;|]')


class CsvFile(Reader):
    def __init__(self, reading: Reading, text: TextChunks) -> None:
        self._reading = reading
        self._text = text
        self._layout = (find_point_layout if reading.as_points else find_layout)(reading, text)
        self._spelling = NumberSpelling(reading.decimal, self._layout.separator)
        self.columns: list[str] = self._layout.columns
        if self._layout.has_labels and reading.target == "label" and "label" not in self.columns:
            reading = replace(reading, target=None)  # It is cut off each row in any case.
        self._roles = Roles(reading, list(filter(None, self._layout.names)))
        self._roles.check(self.columns, self.columns[self._layout.has_index :])
        self._is_feature = np.array(list(map(self._roles.is_feature, self.columns)))
        self._is_feature[0] &= not self._layout.has_index
        self._is_code = are_among(self.columns, reading.is_code)
        self._may_be_code = are_among(self.columns, reading.may_be_code)
        self.features = list(filter(self._roles.is_feature, filter(None, self._layout.names)))
        self.target = self._roles.target
        # Any repeated header has it. A lone "e" could be from a number, spelled otherwise there.
        words = re.findall(b"[A-Za-z]{2,}", " ".join(self._layout.names).encode())
        self._header_word: bytes = max(words, key=len, default=b"")

    def blocks(self) -> Iterator[RowBlock]:
        rest = Chunk(0, b"")  # a row with a quoted cell that goes on in the next chunk
        checks = CsvChecks(self._reading.name, self._layout)
        for chunk in self._text:
            chunk = chunk.after(self._layout.header_line)
            if self._reading.as_points:
                data = tidied(chunk.data, self._layout.separator, self._layout.has_labels)
                chunk = chunk._replace(data=data)
            if rest.data:
                chunk = Chunk(rest.first_line, rest.data + chunk.data)
            self._look_for_decimal_mark(chunk.data)
            found = self._without_headers(chunk.data)
            if len(found.row_positions):
                checks.look_at(chunk, found)
                self._chunk, self._row_positions = chunk, found.row_positions
                yield self._pack(found)
            rest = Chunk(0, chunk.data[found.end :])
            if rest.data:
                rest = rest._replace(first_line=chunk.line_at(found.end))
            if found.fault:
                raise self._error_of_row(rest, found.fault)
            if len(rest.data) > MAX_RECORD_BYTES:
                break
        if rest.data:
            raise self._error_of_row(rest, 0)
        self.warnings = [*self._layout.warnings, *checks.warnings()]

    def line_of(self, row: int) -> int:
        return self._chunk.line_at(int(self._row_positions[row]))

    def _scan(self, data: bytes) -> Scan:
        separator, decimal = self._layout.separator, self._spelling.decimal
        quotes = self._reading.quotes
        return scan(data, separator, decimal, self._is_feature, quotes, self._may_be_code)

    def _look_for_decimal_mark(self, data: bytes) -> None:
        """Until it is known, fractions are texts, which are slow. A few rows mostly show it."""
        if self._spelling.decimal is None:
            found = self._scan(data[: data.rfind(b"\n", 0, _TRIAL_BYTES) + 1])
            self._spelling.try_on(self._texts_of(found, self._is_feature & ~self._is_code)[0])

    def _without_headers(self, data: bytes) -> Scan:
        """Files that were joined repeat their header. Those rows are made blank."""
        found = self._scan(data)
        if self._header_word not in data or not len(rows := self._header_rows(found)):
            return found
        blanked, positions = bytearray(data), np.append(found.row_positions, found.end)
        for start, stop in zip(positions[rows], positions[rows + 1], strict=True):
            blanked[start:stop] = b" " * (stop - start - 1) + b"\n"
        return self._scan(bytes(blanked))

    def _header_rows(self, found: Scan) -> Int64s:
        names, width = self._layout.names, len(self.columns)
        # Columns named 0, 1, 2 may hold just those values.
        rows = np.arange(len(found.row_positions) * any(map(str.isalpha, "".join(names))))
        for column in np.flatnonzero(list(map(bool, names))):
            if not len(rows):
                break
            cells = rows * width + column
            is_same = found.numbers[cells] == number_of(names[column])
            places = found.text_cells.searchsorted(cells)
            is_text = found.text_cells.searchsorted(cells, "right") > places
            if is_text.any():
                texts = pc.utf8_trim(found.texts.take(places[is_text]), ' "')
                is_same[is_text] = mask_of(pc.equal(texts, names[column]))
            rows = rows[is_same]
        return rows

    def _pack(self, found: Scan) -> RowBlock:
        rows, width = len(found.row_positions), len(self.columns)

        def column(name: str) -> pa.Array:
            texts, cells = self._texts_of(found, np.arange(width) == self.columns.index(name))
            is_class = name == self.target and not self._reading.is_regression
            if is_class or name == self._reading.id:
                return texts
            distinct, codes = self._respelled(texts, cells)
            return distinct.take(codes)

        texts, cells = self._texts_of(found, self._is_feature)
        if self._may_be_code.any():
            columns = cells % width
            distinct, codes = self._respelled_but_for_codes(texts, cells, self._is_code[columns])
            tagged = tag_cells(distinct, codes, self._may_be_code[columns])
        else:
            tagged = tag_cells(*self._respelled(texts, cells), may_be_code=False)
        values = as_numbers(found.numbers)
        values.numbers[cells], values.text_codes[cells] = tagged.numbers, tagged.text_codes
        values = values._replace(texts=tagged.texts)
        packed = pack_cells(self.columns, *table_places(rows, width), values)
        return self._roles.block(packed, column, self._label)

    def _texts_of(self, found: Scan, columns: Booleans) -> tuple[pa.Array, Int64s]:
        is_wanted = np.tile(columns, len(found.row_positions))[found.text_cells]
        return found.texts.filter(is_wanted), found.text_cells[is_wanted]

    def _respelled(self, texts: pa.Array, cells: Int64s) -> tuple[pa.Array, Int32s]:
        # Most texts repeat, so each rule runs on the distinct ones.
        distinct, codes = distinct_of(texts)
        try:
            return self._spelling.respell(distinct), codes
        except UnclearNumberError as error:
            row, column = divmod(int(cells[np.argmax(codes == error.index)]), len(self.columns))
            problem = f'column "{self.columns[column]}" has ' + error.problem
            raise BadRowError(row, problem) from None

    def _respelled_but_for_codes(
        self, texts: pa.Array, cells: Int64s, is_code: Booleans
    ) -> tuple[pa.Array, Int32s]:
        """`12-`, `(12)` and `12%` are three codes, but `3,0` is how pandas may write 3."""
        has_comma = matching(texts.filter(is_code), _DECIMAL_COMMA.pattern)
        is_kept = is_code.copy()
        is_kept[is_code] = ~has_comma | (self._layout.separator == ",")
        kept, codes = texts.filter(is_kept).dictionary_encode(), np.empty(len(texts), np.int32)
        others, codes[~is_kept] = self._respelled(texts.filter(~is_kept), cells[~is_kept])
        codes[is_kept] = len(others) + kept.indices.to_numpy()
        return pa.concat_arrays([others, kept.dictionary]), codes

    def _error_of_row(self, rest: Chunk, fault: int) -> RiparianError:
        text = rest.data.partition(b"\n")[0].decode()
        if fault > 0:
            others = f"the header on line {self._layout.header_line} has"
            problem = (
                f"{fault} cell{'s' * (fault != 1)}, where "
                f"{others if self._layout.has_header else 'other rows have'} "
                f"{len(self.columns)}: {text[:80]!r}."
            )
            if self._reading.as_points:
                problem += " Correct the row, or remove it."
            if self._layout.has_labels and ";" in text:
                problem += advice(
                    " If these commas are decimal marks, pass {decimal}.", decimal=","
                )
        else:
            end = "closes in the middle of a cell" if fault == STRAY_QUOTE else "is not closed"
            problem = f"a quote opens in this row and {end}."
        if '\\"' in text and self._reading.quotes == "doubled":
            problem += advice(
                ' If \\" stands for a quote, as Spark writes it, pass {quotes}.', quotes="backslash"
            )
        elif fault <= 0:
            problem += advice(
                " If quotes are plain text in this file, pass {quotes}.", quotes="none"
            )
        return self._reading.error_at(rest.first_line, problem)

    def _label(self, text: str) -> Label | None:
        if "\n" in text.strip():
            raise UnusableRecordError("the label spans lines; is a quote left open?")
        if self._spelling.decimal == ",":
            text = _DECIMAL_COMMA.sub(r"\1.\2", text)
        return spelled_label(text)


class CsvChecks:
    def __init__(self, file_name: str, layout: Layout) -> None:
        self._file_name = file_name
        self._layout = layout
        self._of_dates: list[str] = []
        self._of_quotes: list[str] = []
        self._last_row: tuple[Chunk, int] | None = None

    def look_at(self, chunk: Chunk, found: Scan) -> None:
        if self._last_row is None:
            self._of_dates = list(self._day_numbers(found))
        if not self._of_quotes and b'"' in chunk.data:
            self._of_quotes = list(self._rows_in_a_cell(chunk, found))
        self._last_row = chunk, int(found.row_positions[-1])

    def warnings(self) -> list[str]:
        of_totals = self._row_of_totals(*self._last_row) if self._last_row else ()
        return [*self._of_dates, *self._of_quotes, *of_totals]

    def _day_numbers(self, found: Scan) -> Iterator[str]:
        """A spreadsheet saves a date that has no date format as its count of days."""
        for at, name in enumerate(names := self._layout.names):
            if _NAME_OF_A_DATE.search(name):
                days = found.numbers[at :: len(names)]
                days = days[~np.isnan(days)]
                if len(days) and days.min() >= _FIRST_DAY and days.max() < _LAST_DAY:
                    yield (
                        f'Column "{name}" of {self._file_name} is read as plain numbers. If they '
                        f"are a spreadsheet's dates, where {days[0]:g} is "
                        f"{_DAY_ZERO + timedelta(int(days[0]))}, save them with a date format."
                    )

    def _rows_in_a_cell(self, chunk: Chunk, found: Scan) -> Iterator[str]:
        """Two stray quotes in one column make one cell of the rows between them."""
        width = len(self._layout.names)
        lines, separators = (
            pc.count_substring(found.texts, mark).to_numpy()
            for mark in ("\n", self._layout.separator)
        )
        for at in np.flatnonzero((separators > 1) & (separators == lines * (width - 1)))[:1]:
            yield (
                f"{self._place(chunk, found.row_positions[found.text_cells[at] // width])}: a "
                f"quoted cell spans {lines[at] + 1:,} lines that look like rows. "
                + advice("If quotes are plain text in this file, pass {quotes}.", quotes="none")
            )

    def _row_of_totals(self, chunk: Chunk, position: int) -> Iterator[str]:
        """A word that also starts other rows is a category."""
        match = _TOTAL.match(chunk.data, position)
        if match and not _TOTAL.search(chunk.data, 0, position):
            yield (
                f'{self._place(chunk, position)}: this row starts with "{match[1].decode()}" and '
                "is read like any other. If it sums them up, delete it."
            )

    def _place(self, chunk: Chunk, position: int) -> str:
        return f"{self._file_name}, line {chunk.line_at(position):,}"
