"""One way in for every command that reads a file."""

from collections.abc import Iterator
from contextlib import contextmanager

from streams.errors import RiparianError
from streams.events.rows import RowBlock
from streams.sources.csv_file import CsvFile
from streams.sources.json_lines import JsonLinesFile
from streams.sources.reading import Reading

_JSON_SUFFIXES = {".jsonl", ".ndjson", ".json"}


class RowFile:
    """A file's rows, streamed as blocks. Their offsets are row numbers from 0."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        path = reading.path
        if not path.is_file():
            raise RiparianError(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
        if reading.weight is not None and reading.weight == reading.target:
            raise RiparianError("--weight and --target name the same column.")
        try:
            "".encode(reading.encoding)
        except LookupError:
            raise RiparianError(f'"{reading.encoding}" is not a known text encoding.') from None
        with self._explaining_errors():
            self._size = path.stat().st_size
            self._raw = reading.open_raw()
            kind = JsonLinesFile if reading.format_suffix in _JSON_SUFFIXES else CsvFile
            self._file: CsvFile | JsonLinesFile = kind(reading, self._raw)
        self.target = self._file.target

    @property
    def share_read(self) -> float:
        return 1.0 if self._raw.closed else int(self._raw.tell()) / self._size

    def blocks(self, batch_size: int) -> Iterator[RowBlock]:
        """Every multiple of `batch_size` ends a block."""
        is_empty = True
        with self._explaining_errors():
            for block in self._file.blocks():
                is_empty = False
                for start in range(-(int(block.offsets[0]) % batch_size), block.rows, batch_size):
                    yield block.cut(max(start, 0), start + batch_size)
        if is_empty:
            raise RiparianError(f"{self._reading.path} has no rows.")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise self._reading.encoding_error() from None
        except OSError as error:
            raise RiparianError(f"{self._reading.path} cannot be read: {error}") from None
