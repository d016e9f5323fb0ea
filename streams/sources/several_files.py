"""Files that are read one after another, as one stream."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from streams.errors import RiparianError
from streams.events.rows import RowBlock
from streams.sources.files import RowFile
from streams.sources.reading import Reading


class RowFiles:
    """Each may have its own format and order of columns. The first settles the target."""

    def __init__(self, reading: Reading, paths: Sequence[Path]) -> None:
        self._file = RowFile(replace(reading, path=paths[0]))
        self.target = self._file.target
        self.warnings: list[str] = []
        self._reading, self._paths = reading, paths
        self._sizes = [max(1, path.stat().st_size) for path in paths]
        self._index = 0

    @property
    def share_read(self) -> float:
        in_this = self._sizes[self._index] * (self._file.share_read or 0.0)
        return (sum(self._sizes[: self._index]) + in_this) / sum(self._sizes)

    def blocks(self, batch_size: int) -> Iterator[RowBlock]:
        rows = 0
        for index, path in enumerate(self._paths):
            if index:
                self._file, self._index = self._open(path), index
            first_row = rows
            for block in self._file.blocks(batch_size):
                rows += block.rows
                yield block._replace(offsets=block.offsets + first_row)
            self.warnings += self._file.warnings

    def unknown_names(self, option: str, names: tuple[str, ...]) -> list[RiparianError]:
        return self._file.unknown_names(option, names)

    def _open(self, path: Path) -> RowFile:
        # Some formats have their label in a fixed place, and take no name for it.
        reading = replace(self._reading, path=path)
        if (file := RowFile(reading)).target == self.target:
            return file
        file.close()
        return RowFile(replace(reading, target=self.target))
