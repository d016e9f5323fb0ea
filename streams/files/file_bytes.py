"""The bytes of a file or a pipe, unpacked as the end of its name says."""

import io
import lzma
import os
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePath
from typing import IO, cast

import pyarrow as pa

from streams.base.errors import RiparianError
from streams.base.options import advice
from streams.files.reading import STANDARD_INPUT, Reading

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
PACKED_SUFFIXES = (*_ARROW_CODECS, ".xz", ".zip")
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


class FileBytes:
    """It is read once, from start to end, so a pipe serves as well as a file."""

    def __init__(self, reading: Reading, open_files: ExitStack) -> None:
        self._reading = reading
        self._open_files = open_files
        self._raw = open_files.enter_context(_open(reading))
        status = os.fstat(self._raw.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        names = [reading.path.name, *([f"file.{reading.format}"] if reading.format else [])]
        self._stream = self._raw
        suffixes = []
        for name in map(PurePath, map(str.lower, names)):
            if name.suffix in PACKED_SUFFIXES:
                name = self._unpack(name) if self._stream is self._raw else PurePath(name.stem)
            suffixes.append(name.suffix)
        self.suffix = suffixes[-1]  # the one that tells the format
        self._is_plain_file = bool(self._size) and self._stream is self._raw
        # A second buffer, because a peek at a pipe would settle for what has come so far.
        self.stream = io.BufferedReader(cast(io.RawIOBase, self._stream))
        self.start = self.stream.peek(8)[:8]

    @property
    def share_read(self) -> float | None:
        """Of a pipe, nobody knows."""
        if self._raw.closed:
            return 1.0
        return self._raw.tell() / self._size if self._size else None

    def seekable(self) -> IO[bytes]:
        return self._raw if self._is_plain_file else self._spool(self.stream)

    def _unpack(self, name: PurePath) -> PurePath:
        """Returns the name of what is inside."""
        if name.suffix == ".zip":
            return self._unzip()
        if name.suffix == ".xz":
            self._stream = cast(IO[bytes], lzma.LZMAFile(self._raw))  # noqa: SIM115
        else:
            self._stream = pa.CompressedInputStream(self._raw, _ARROW_CODECS[name.suffix])
        return PurePath(name.stem)

    def _unzip(self) -> PurePath:
        try:
            archive = zipfile.ZipFile(self._raw if self._size else self._spool(self._raw))
            # A Mac adds a folder of its own, and hidden files.
            names = [
                name
                for name in archive.namelist()
                if not name.endswith("/") and not PurePath(name).name.startswith(".")
            ]
            if len(names) != 1:
                raise RiparianError(
                    f"{self._reading.name} holds {len(names):,} files. Unpack it, and name one."
                )
            self._stream = archive.open(names[0])
        except (RuntimeError, ValueError) as error:  # a password, or a method that Python lacks
            raise zipfile.BadZipFile(error) from None
        return PurePath(names[0].lower())

    def _spool(self, stream: IO[bytes]) -> IO[bytes]:
        copy = self._open_files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        return copy


@contextmanager
def explaining_errors(reading: Reading) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise RiparianError(f"{reading.name} cannot be read: {reason.rstrip('.')}.") from None


def is_repeatable(reading: Reading) -> bool:
    path = reading.copy or reading.path
    return path != STANDARD_INPUT and os.path.isfile(path)  # noqa: PTH113


@contextmanager
def repeatable(reading: Reading) -> Iterator[Reading]:
    """A reading that can be made more than once, which for a pipe takes a temporary file."""
    if is_repeatable(reading):
        yield reading
        return
    with tempfile.NamedTemporaryFile() as copy:
        with explaining_errors(reading), _open(reading) as pipe:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
        yield replace(reading, copy=Path(copy.name))


def _open(reading: Reading) -> IO[bytes]:
    path = reading.copy or reading.path
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise RiparianError("Nothing is piped to standard input. Pipe rows in, or name a file.")
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if path.is_dir():
        raise RiparianError(
            f"{path} is not a file but a directory. Name one file in it. "
            + advice("To learn from its parts in turn, use {save} and {load}.")
        )
    if not path.exists():
        raise RiparianError(f"{path} does not exist.")
    return path.open("rb")
