"""Private directories that do not outlive their process for long, however it ends."""

import fcntl
import os
import secrets
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX = ".riparian-scratch-"


class Scratch:
    """Locked while in use. The system drops the lock of a killed process, which `sweep` sees."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        lock = None
        while lock is None:  # Another's sweep can take the directory before it is locked.
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            lock = _locked(self.path)
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _remove, self.path, lock, self._owner)

    def new_path(self, suffix: str) -> Path:
        return self.path / f"{secrets.token_hex(12)}{suffix}"

    def discard(self, path: Path) -> None:
        if os.getpid() == self._owner:
            with suppress(OSError):  # It goes with the directory, then.
                path.unlink()


def temporary_directory() -> Path:
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:  # None is writable, which matters only to a cache that spills.
        return Path(os.environ.get("TMPDIR", "/tmp"))


def sweep(parent: Path) -> None:
    """Removes the scratch directories of dead processes, as far as it is allowed to."""
    with suppress(OSError):
        for path in list(parent.glob(f"{_PREFIX}*")):
            with suppress(OSError):
                if (lock := _locked(path)) is not None:
                    _remove(path, lock, os.getpid())


def _locked(path: Path) -> int | None:
    """A descriptor that holds the lock, or None if the directory is another's or is gone."""
    with suppress(FileNotFoundError, BlockingIOError):
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.stat()
        except OSError:
            os.close(lock)
            raise
        return lock
    return None


def _remove(path: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked child leaves its parent's files alone.
        shutil.rmtree(path, ignore_errors=True)
    os.close(lock)
