"""CSV files, parsed by Arrow a chunk at a time. Cells are read as text and then tagged."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streams.arrays import Booleans, Int32s, Int64s
from streams.errors import UnusableRecordError
from streams.events.public import Label
from streams.events.rows import RowBlock
from streams.sources.cells import Cells, pack_cells, tag_strings
from streams.sources.csv_layout import find_layout
from streams.sources.csv_numbers import NumberSpelling, UnclearNumberError
from streams.sources.csv_records import CsvRecords
from streams.sources.parts import mask_of
from streams.sources.reader import Reader
from streams.sources.reading import BadRowError, Reading
from streams.sources.roles import Roles, spelled_label
from streams.sources.text_chunks import Chunk, TextChunks

_DECIMAL_COMMA = re.compile(r"^(\s*-?[0-9]+),([0-9]+\s*)$")


class CsvFile(Reader):
    def __init__(self, reading: Reading, text: TextChunks) -> None:
        self._reading = reading
        self._text = text
        self._layout = find_layout(reading, text)
        self._spelling = NumberSpelling(reading.decimal, self._layout.separator)
        self._records = CsvRecords(reading, self._layout.separator)
        given = self._layout.names
        # No given name starts with a space, so these cannot clash.
        self._columns = [name or f" column {at + 1}" for at, name in enumerate(given)]
        self._roles = Roles(reading, [name for name in given if name])
        self._roles.check(self._columns)
        self._features = list(filter(self._roles.is_feature, self._columns))
        self.target = self._roles.target

    @property
    def columns(self) -> list[str]:
        return self._columns

    def blocks(self) -> Iterator[RowBlock]:
        body = (chunk.after(self._layout.header_line) for chunk in self._text)
        for chunk in self._records.whole_rows(body):
            batch, places = self._parse(chunk)
            is_data = ~(self._is_empty(batch) | self._is_header(batch))
            if not is_data.all():
                batch, places = batch.filter(is_data), places[is_data]
            try:
                if len(batch):
                    yield self._pack(batch)
            except BadRowError as error:
                line = self._records.line_of(chunk, int(places[error.row]))
                raise self._reading.error_at(line, error.problem) from None

    def _parse(self, chunk: Chunk) -> tuple[pa.RecordBatch, Int64s]:
        """The rows that have a cell for each column, and their places among all of the chunk's."""
        skipped: list[int] = []
        ragged: list[pa.csv.InvalidRow] = []

        def on_ragged_row(row: pa.csv.InvalidRow) -> str:
            if row.text.replace(self._layout.separator, "").strip():
                ragged.append(row)
                return "error"
            skipped.append(row.number - 1)
            return "skip"

        try:
            table = pa.csv.read_csv(
                pa.BufferReader(chunk.data),
                pa.csv.ReadOptions(
                    use_threads=False,  # Arrow knows a bad row's number only without threads.
                    block_size=len(chunk.data) + 1,
                    column_names=self._columns,
                ),
                pa.csv.ParseOptions(
                    delimiter=self._layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,  # so that they count towards line numbers
                    invalid_row_handler=on_ragged_row,
                ),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._columns, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                raise self._reading.error_at(chunk.first_line, f"from here on: {error}") from None
            raise self._reading.error_at(
                self._records.line_of(chunk, ragged[0].number - 1),
                f"{ragged[0].actual_columns} cells, where the header on line "
                f"{self._layout.header_line} has {len(self._columns)}: {ragged[0].text[:80]!r}",
            ) from None
        batches = table.combine_chunks().to_batches() or [
            pa.RecordBatch.from_pylist([], table.schema)
        ]
        return batches[0], np.delete(np.arange(len(table) + len(skipped)), skipped)

    def _is_empty(self, batch: pa.RecordBatch) -> Booleans:
        return _rows_that_spell(batch, dict.fromkeys(reversed(self._columns), ""), " \t\xa0")

    def _is_header(self, batch: pa.RecordBatch) -> Booleans:
        """Files that were joined repeat their header."""
        names = [name for name in self._layout.names if name]
        # Columns named 0, 1, 2 may hold just those values.
        is_words = any(map(str.isalpha, "".join(names)))
        return _rows_that_spell(batch, {name: name for name in names}, ' "') & is_words

    def _pack(self, batch: pa.RecordBatch) -> RowBlock:
        def column(name: str) -> pa.Array:
            is_class = name == self.target and not self._reading.is_regression
            if is_class or name == self._reading.id:
                return batch[name]
            strings, codes = self._respelled(batch, [name])
            return strings.take(codes)

        return self._roles.block(self._cells(batch), column, self._label)

    def _cells(self, batch: pa.RecordBatch) -> Cells:
        rows, width = len(batch), len(self._features)
        strings, codes = self._respelled(batch, self._features)
        return pack_cells(
            self._features,
            np.arange(rows + 1) * width,
            np.tile(np.arange(width, dtype=np.int32), rows),
            tag_strings(strings).take(codes.reshape(width, rows).T.ravel()),
        )

    def _respelled(self, batch: pa.RecordBatch, names: list[str]) -> tuple[pa.Array, Int32s]:
        """Distinct texts, and each cell's place among them, column after column."""
        # Most cells repeat, so each rule runs on the distinct ones.
        distinct = pa.concat_arrays(batch.select(names).columns).dictionary_encode()
        codes = distinct.indices.to_numpy()
        try:
            return self._spelling.respell(distinct.dictionary), codes
        except UnclearNumberError as error:
            column, row = divmod(int(np.argmax(codes == error.index)), len(batch))
            raise BadRowError(row, f'column "{names[column]}" has {error}') from None

    def _label(self, text: str) -> Label | None:
        if "\n" in text.strip():
            raise UnusableRecordError("the label spans lines; is a quote left open?")
        if self._spelling.decimal == ",":
            text = _DECIMAL_COMMA.sub(r"\1.\2", text)
        return spelled_label(text)


def _rows_that_spell(batch: pa.RecordBatch, texts: dict[str, str], padding: str) -> Booleans:
    found = np.ones(len(batch), np.bool_)
    for name, text in texts.items():
        found &= mask_of(pc.equal(pc.utf8_trim(batch[name], padding), text))
        if not found.any():
            break
    return found
