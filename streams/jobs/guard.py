"""A small program that runs one command, and sees to it that nothing of it is left behind.

A worker that is killed or frozen can end no trainer, so its guard does. The guard leads the
command's process group. Its standard input is a socket to the worker, with a JSON object a line:

    {"until": T}     run until this time on the monotonic clock, unless a later one comes
    {"grace": S}     send TERM now, and KILL after so many seconds

It answers once, when every process has ended. It imports nothing of the project, to start quickly.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

# With no worker to take its results, a trainer has nothing to save.
SHORT_GRACE_SECONDS = 1.0

_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class _Watch:
    def __init__(self, command_pid: int, until: float) -> None:
        self.exit_code: int | None = None
        self.was_abandoned = False
        self._command_pid, self._until = command_pid, until
        self._kill_at = float("inf")
        self._inputs, self._unread = [0], b""

    def until_all_have_ended(self) -> None:
        while self._reap():
            self._listen()
            if self.exit_code is not None and self._kill_at == float("inf"):
                self._terminate(SHORT_GRACE_SECONDS)  # what the command has left running
            if time.monotonic() > self._until:
                self.was_abandoned = True
                self._terminate(SHORT_GRACE_SECONDS)
            if time.monotonic() >= self._kill_at:
                for each in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        each.kill()

    def _listen(self) -> None:
        if not select.select(self._inputs, [], [], _POLL_SECONDS)[0]:
            return
        received = b""
        with suppress(ConnectionError):
            received = os.read(0, 1 << 16)
        *lines, self._unread = (self._unread + received).split(b"\n")
        for message in map(json.loads, lines):
            self._until = message.get("until", self._until)
            if "grace" in message:
                self._terminate(message["grace"])
        if not received:
            self._inputs, self._until = [], 0.0

    def _terminate(self, grace_seconds: float) -> None:
        if self._kill_at == float("inf"):
            descendants = psutil.Process().children(recursive=True)
            os.killpg(0, signal.SIGTERM)
            for each in descendants:
                with suppress(psutil.Error, ProcessLookupError):
                    if os.getpgid(each.pid) != os.getpgrp():
                        each.terminate()
        self._kill_at = min(self._kill_at, time.monotonic() + grace_seconds)

    def _reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command_pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True


def _on_linux_set(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _run(lock: int, until: float, command: list[str]) -> dict[str, object]:
    for each in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(each, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.
    # So a child that starts a session of its own, and is orphaned, is still the guard's.
    _on_linux_set(_PR_SET_CHILD_SUBREAPER, 1)
    if time.monotonic() > until:
        return {"was_abandoned": True}
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            pass_fds=[lock],
            preexec_fn=lambda: _on_linux_set(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        return {"launch_error": error.strerror}
    watch = _Watch(process.pid, until)
    watch.until_all_have_ended()
    return {"exit_code": watch.exit_code, "was_abandoned": watch.was_abandoned}


if __name__ == "__main__":
    try:
        result = _run(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
        os.write(0, json.dumps(result).encode())
    finally:
        os.killpg(0, signal.SIGKILL)  # Elsewhere than on Linux, orphans may remain in the group.
