"""CSV files, parsed by Arrow a block at a time. Cells are read as text and then tagged."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from streams.arrays import Floats, Int32s
from streams.errors import RiparianError, UnusableRecordError
from streams.events.public import Label
from streams.events.rows import NO_LABEL, RowBlock
from streams.limits import MAX_WEIGHT
from streams.sources.cells import pack_cells, tag_strings
from streams.sources.csv_layout import find_layout
from streams.sources.csv_numbers import NumberSpelling
from streams.sources.labels import checked_label, label_of_text, label_table
from streams.sources.reading import Reading

_BLOCK_BYTES = 1 << 20
_DECIMAL_COMMA = re.compile(r"^(\s*-?[0-9]+),([0-9]+\s*)$")


class CsvFile:
    def __init__(self, reading: Reading, raw: pa.NativeFile) -> None:
        self._reading = reading
        self._raw = raw
        self._layout = find_layout(reading)
        self._spelling = NumberSpelling(reading, self._layout.separator)
        self._ragged_row: pa.csv.InvalidRow | None = None

        given = self._layout.names
        named = [name for name in given if name]
        if reading.weight is not None and reading.weight not in named:
            raise reading.no_such_column("weight", named)
        last = next(name for name in reversed(named) if name != reading.weight)
        self.target = last if reading.target is None else reading.target
        if reading.labelled and self.target not in named:
            raise reading.no_such_column("target", named)
        # No given name starts with a space, so these cannot clash.
        self._columns = [name or f" column {at + 1}" for at, name in enumerate(given)]
        others = (reading.weight, self.target if reading.labelled else None)
        self._features = [name for name in self._columns if name not in others]
        if not self._features:
            raise RiparianError(f"{reading.path} has no column left to predict from.")

    def blocks(self) -> Iterator[RowBlock]:
        first_row = 0
        try:
            for batch in self._open_batches():
                block = self._pack(self._without_headers(batch), first_row)
                first_row += block.rows
                if block.rows:
                    yield block
        except pa.ArrowInvalid as error:
            if "Empty CSV file" not in str(error):
                raise self._explain(error) from None

    def _open_batches(self) -> pa.csv.CSVStreamingReader:
        return pa.csv.open_csv(
            self._reading.decompressed(self._raw),
            pa.csv.ReadOptions(
                use_threads=False,  # Arrow knows a bad row's number only without threads.
                block_size=_BLOCK_BYTES,
                skip_rows=self._layout.header_line,
                column_names=self._columns,
                encoding=self._reading.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=self._layout.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,  # so that they count towards line numbers
                invalid_row_handler=self._on_ragged_row,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(self._columns, pa.string())),
        )

    def _on_ragged_row(self, row: pa.csv.InvalidRow) -> str:
        if not row.text.replace(self._layout.separator, "").strip():
            return "skip"
        self._ragged_row = row
        return "error"

    def _explain(self, error: pa.ArrowInvalid) -> RiparianError:
        if "invalid UTF8" in str(error):
            return self._reading.encoding_error()
        if row := self._ragged_row:
            return self._reading.error_at(
                row.number,
                f"{row.actual_columns} cells, where the header on line {self._layout.header_line} "
                f"has {row.expected_columns}: {row.text[:80]!r}",
            )
        return RiparianError(
            f"{self._reading.path} has a row of over {_BLOCK_BYTES:,} bytes, "
            f"or a quote that is never closed ({error})."
        )

    def _without_headers(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Files that were joined repeat their header, perhaps after a byte order mark."""
        names = [name for name in self._layout.names if name]
        is_header = pa.scalar(True)
        for name in names:
            is_header = pc.and_(is_header, pc.equal(pc.utf8_trim(batch[name], ' "\ufeff'), name))
            if is_header.true_count == 0:
                return batch
        # Columns named 0, 1, 2 may hold just those values.
        is_words = any(map(str.isalpha, "".join(names)))
        return batch.filter(pc.invert(is_header)) if is_words else batch

    def _pack(self, batch: pa.RecordBatch, first_row: int) -> RowBlock:
        # Most cells repeat, so each rule runs on the distinct ones.
        distinct = pa.concat_arrays(batch.select(self._features).columns).dictionary_encode()
        strings = self._spelling.respell(distinct.dictionary)
        codes = distinct.indices.to_numpy().reshape(len(self._features), -1).T
        labels, row_label = self._labels(batch)
        weights = self._weights(batch)

        is_blank = pc.equal(strings, "").to_numpy(zero_copy_only=False)
        if is_blank.any():
            is_filled = (row_label >= 0) | ~is_blank[codes].all(axis=1)
            codes, row_label = codes[is_filled], row_label[is_filled]
            weights = None if weights is None else weights[is_filled]

        rows, width = codes.shape
        row_numbers = np.arange(first_row, first_row + rows)
        cells = pack_cells(
            self._features,
            np.arange(rows + 1) * width,
            np.tile(np.arange(width, dtype=np.int32), rows),
            tag_strings(strings).take(codes.ravel()),
        )
        ids = row_numbers.tolist()
        return RowBlock(row_numbers, ids, labels, row_label, *cells, weights=weights)

    def _weights(self, batch: pa.RecordBatch) -> Floats | None:
        if self._reading.weight is None:
            return None
        weights, places = self._numbers(batch, self._reading.weight)
        if len(wrong := np.flatnonzero((weights < 0) | (weights > MAX_WEIGHT))):
            problem = f"a weight must be from 0 to {MAX_WEIGHT:g}"
            raise self._cell_error(self._reading.weight, f"{weights[wrong[0]]:g}", problem)
        return np.nan_to_num(weights, nan=1.0).take(places)

    def _numbers(self, batch: pa.RecordBatch, column: str) -> tuple[Floats, Int32s]:
        """A column's distinct numbers, with NaN for none, and each row's place among them."""
        distinct = batch[column].dictionary_encode()
        tagged = tag_strings(self._spelling.respell(distinct.dictionary))
        if tagged.texts:
            is_guess = column == self.target and self._reading.target is None
            advice = ". If the last column is not the one to predict, pass --target" * is_guess
            raise self._cell_error(column, tagged.texts[0], f"it is not a number{advice}")
        numbers = np.where(np.isfinite(tagged.numbers), tagged.numbers, np.nan)
        return numbers, distinct.indices.to_numpy()

    def _cell_error(self, column: str, text: str, problem: object) -> RiparianError:
        return RiparianError(
            f'{self._reading.path} has {text[:40]!r} in column "{column}": {problem}.'
        )

    def _labels(self, batch: pa.RecordBatch) -> tuple[list[Label], Int32s]:
        if not self._reading.labelled:
            return label_table([None] * len(batch))
        if self._reading.is_regression:
            numbers, places = self._numbers(batch, self.target)
            is_given = ~np.isnan(numbers)
            codes = np.where(is_given, is_given.cumsum() - 1, NO_LABEL).astype(np.int32)
            return numbers[is_given].tolist(), codes.take(places)
        distinct = batch[self.target].dictionary_encode()
        texts = distinct.dictionary.to_pylist()
        labels, codes = label_table([self._label(text) for text in texts])
        return labels, codes.take(distinct.indices.to_numpy())

    def _label(self, text: str) -> Label | None:
        if self._spelling.decimal == ",":
            text = _DECIMAL_COMMA.sub(r"\1.\2", text)
        try:
            if "\n" in text.strip() or "\r" in text.strip():
                raise UnusableRecordError("the label spans lines; is a quote left open?")
            return checked_label(label_of_text(text))
        except UnusableRecordError as error:
            raise self._cell_error(self.target, text, error) from None
