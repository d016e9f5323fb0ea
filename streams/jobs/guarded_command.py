"""The worker's side of a command that runs under a guard."""

import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from streams.errors import RiparianError
from streams.jobs import guard

_POLL_SECONDS = 0.05
_LARGEST_PIPE_BYTES = 1 << 20  # so that one read empties it


class Result(NamedTuple):
    exit_code: int | None = None
    was_abandoned: bool = False  # Its lease ran out, or its guard was killed.
    launch_error: str | None = None


class GuardedCommand:
    def __init__(
        self, words: list[str], directory: Path, until: float, locks: Sequence[int]
    ) -> None:
        """The guard holds all the locks while it lives, and the command the first."""
        self.result = Result(was_abandoned=True)
        # The worker's settings hold passwords, and are not the job's.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RIPARIAN_")}
        guarded = [str(locks[0]), repr(until), program_of(words), *words[1:]]
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", guard.__file__, *guarded],
                cwd=directory,
                env={"PYTHONUNBUFFERED": "1"} | environment | {"PWD": str(directory)},
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=locks,
                start_new_session=True,
            )
        self._socket.setblocking(False)
        self._told = {"until": until}

    def tell(self, **message: float) -> None:
        """Unless the guard knows already."""
        if not message.items() <= self._told.items():
            with suppress(OSError):  # It has just ended.
                self._socket.send(json.dumps(message).encode() + b"\n")
                self._told |= message

    def output(self) -> Iterator[tuple[str, bytes]]:
        """Pieces of stdout and stderr until the command ends, and empty ones while it is quiet."""
        assert self._guard.stdout and self._guard.stderr
        with selectors.DefaultSelector() as selector:
            selector.register(self._guard.stdout, selectors.EVENT_READ, "stdout")
            selector.register(self._guard.stderr, selectors.EVENT_READ, "stderr")
            while not self._hear_end():
                yield from _pieces(selector, _POLL_SECONDS)
                yield "stderr", b""
            yield from _pieces(selector, 0)

    def close(self) -> None:
        """If the command is still running, the guard now ends it."""
        self._socket.close()
        with self._guard:
            pass

    def _hear_end(self) -> bool:
        try:
            answer = self._socket.recv(1 << 16)
        except BlockingIOError:
            return False
        except ConnectionError:
            answer = b""
        if answer:
            self.result = Result(**json.loads(answer))
        # The guard is not reaped yet, so its number cannot have gone to another group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)
        return True


def _pieces(selector: selectors.BaseSelector, wait_seconds: float) -> Iterator[tuple[str, bytes]]:
    for key, _ in selector.select(wait_seconds):
        if piece := os.read(key.fd, _LARGEST_PIPE_BYTES):
            yield key.data, piece
        else:
            selector.unregister(key.fileobj)


def program_of(words: list[str]) -> str:
    """A relative name is the worker's, not the work directory's."""
    if found := shutil.which(words[0]):
        return str(Path(found).absolute())
    where = "is not an executable file" if os.sep in words[0] else "is not on the worker's PATH"
    raise RiparianError(f"The trainer's program, {words[0]}, {where}.")
