"""CSV text in chunks that end where a row ends, although a quoted cell may span lines."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from streams.limits import MAX_RECORD_BYTES
from streams.sources.reading import Reading
from streams.sources.text_chunks import Chunk


class CsvRecords:
    def __init__(self, reading: Reading, separator: str) -> None:
        self._reading = reading
        # As Arrow has it, a quote opens only at the start of a cell.
        inside = rf"[^{re.escape(separator)}\n]"
        row = rf'[^"\n]*+(?:(?:(?<!{inside})"[^"]*+(?:""[^"]*+)*+"|(?<={inside})")[^"\n]*+)*+\n'
        self._row = re.compile(row.encode())
        self._rows = re.compile(f"(?:{row})*+".encode())

    def whole_rows(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        rest = Chunk(0, b"")
        for chunk in chunks:
            if rest.data:
                chunk = Chunk(rest.first_line, rest.data + chunk.data)
            rows = self._rows.match(chunk.data) if b'"' in chunk.data else None
            end = rows.end() if rows else len(chunk.data)
            if end:
                yield Chunk(chunk.first_line, chunk.data[:end])
            rest = Chunk(chunk.line_at(end), chunk.data[end:])
            if len(rest.data) > MAX_RECORD_BYTES:
                break
        if rest.data:
            raise self._reading.error_at(
                rest.first_line,
                "a quote opens in this row and is not closed.",
            )

    def line_of(self, chunk: Chunk, row: int) -> int:
        """Where a row starts, counting from 0 in the chunk, empty ones included."""
        return chunk.line_at(next(islice(self._row.finditer(chunk.data), row, None)).start())
