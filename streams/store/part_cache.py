"""Local copies of the settled parts in a snapshot, so that a restart need not fetch them.

Parts are appended to files, each behind a header, and a file is only ever deleted whole. So other
processes may read the directory at any time. Nothing in it is trusted without its checksum, and so
nothing has to be synced.
"""

import logging
import mmap
import os
import secrets
import shutil
import stat
import struct
import time
import zlib
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streams.base.arrays import Bytes
from streams.store.disk import default_directory, write
from streams.store.settled import Settled

# A state with fewer parts is fetched in a moment, and stays off the disk.
FEWEST_PARTS = 64
# Files grow with the state, since each one that is read takes a descriptor.
_SMALLEST_FILE_BYTES, _FILES_PER_STATE, _MOST_FILES_READ = 16_000_000, 32, 200
# A running model takes a snapshot every day. After so long without one, it has gone elsewhere.
_ABANDONED_SECONDS = 7 * 24 * 3_600
_READERS = 4  # Some wait for the disk while others check sums.
_HEADER = struct.Struct("<QQQ")  # its key, and the size of its content

log = logging.getLogger("riparian")


class Key(NamedTuple):
    offset: int  # in its log
    crc32: int


class PartCache:
    """It never raises for the disk's sake. What it cannot keep or find is fetched."""

    def __init__(self, directory: Path | None, name: str, read_only: bool = False) -> None:
        self._read_only = read_only
        self._directory, self._name = directory and directory.expanduser(), name
        self._places: dict[Key, tuple[str, int]] = {}  # each one's file and size
        self._open_file, self._open_bytes = "", 0
        self._most_bytes = _SMALLEST_FILE_BYTES
        self._has_warned = False

    def find(self, keys: Collection[Key]) -> dict[Key, Settled]:
        """Those that are whole. They are mapped, and stay valid if their file is deleted."""

        def whole_parts(path: Path) -> list[tuple[Key, Bytes]]:
            wanted = ((key, content) for key, content in _parts_in(path) if key in keys)
            return [
                (key, content) for key, content in wanted if zlib.crc32(content.data) == key.crc32
            ]

        found, paths = {}, self._files() if keys else []
        with ThreadPoolExecutor(_READERS) as readers:
            for path, parts in zip(paths, readers.map(whole_parts, paths), strict=True):
                for key, content in parts:
                    if key not in found:
                        found[key], self._places[key] = Settled(content), (path.name, len(content))
        return found

    def add(self, key: Key, part: Settled, parts_in_state: int) -> None:
        if self._read_only or parts_in_state < FEWEST_PARTS:
            return
        if not self._open_file or self._open_bytes >= self._most_bytes:
            self._open_file, self._open_bytes = f"{secrets.token_hex(8)}.parts", 0
        header = np.frombuffer(_HEADER.pack(*key, len(part.content)), np.uint8)
        try:
            path = self._own_directory(create=True) / self._open_file
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                self._open_bytes *= os.fstat(descriptor).st_size > 0  # It may have been deleted.
                write(descriptor, self._open_bytes, [header, part.content])
            finally:
                os.close(descriptor)
        except OSError as error:
            self._warn(error)
            return
        self._places[key] = self._open_file, len(part.content)
        self._open_bytes += _padded(_HEADER.size + len(part.content))
        self._most_bytes += len(part.content) // _FILES_PER_STATE

    def start_a_file(self) -> None:
        """So that no part from now on keeps an earlier one on the disk."""
        self._open_file = ""

    def keep_only(self, keys: Collection[Key]) -> None:
        """Also deletes the caches of models that have long been gone."""
        self._places = {key: place for key, place in self._places.items() if key in keys}
        kept = {name for name, _ in self._places.values()}
        kept_bytes = sum(size for _, size in self._places.values())
        self._most_bytes = _SMALLEST_FILE_BYTES + kept_bytes // _FILES_PER_STATE
        self._open_file = self._open_file if self._open_file in kept else ""
        with suppress(OSError):
            directory = self._own_directory()
            for path in self._files(most=None):
                if path.name not in kept:
                    path.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                os.utime(directory)
            for other in directory.parent.iterdir():
                if other.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    shutil.rmtree(other, ignore_errors=True)

    def _own_directory(self, create: bool = False) -> Path:
        """Its parent may be a directory that all users share."""
        private = (self._directory or default_directory()) / f"riparian-{os.getuid()}"
        if create:
            private.mkdir(0o700, parents=True, exist_ok=True)
        status = private.lstat()
        if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
            raise OSError(0, "It is not a directory of this user's", str(private))
        if create:
            (private / self._name).mkdir(0o700, exist_ok=True)
        return private / self._name

    def _files(self, most: int | None = _MOST_FILES_READ) -> list[Path]:
        """The largest first."""
        sizes = {}
        with suppress(OSError):
            for path in self._own_directory().glob("*.parts"):
                with suppress(OSError):
                    sizes[path] = path.stat().st_size
        return sorted(sizes, key=sizes.__getitem__, reverse=True)[:most]

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "The snapshots of %s cannot be cached in %s: %s. A restart will take longer.",
                self._name,
                error.filename or self._directory or default_directory(),
                error.strerror,
            )


def _parts_in(path: Path) -> Iterator[tuple[Key, Bytes]]:
    """Up to any damage. The mapping is private and writable, as kernels expect of an array."""
    try:
        with path.open("rb") as file:
            whole = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
    except (OSError, ValueError):  # It has just gone, or is empty.
        return
    at = 0
    while (start := at + _HEADER.size) <= len(whole):
        offset, crc32, size = _HEADER.unpack_from(whole.data, at)
        if not 0 < size <= len(whole) - start:
            return
        yield Key(offset, crc32), whole[start : start + size]
        at = _padded(start + size)


def _padded(size: int) -> int:
    return size + -size % 8
