"""The processes that run the shards of an evaluation.

A fifth of a model's time holds the GIL, so threads could keep only a few cores busy. These are
forks, so they start with the kernels loaded, and they end when the process that made them does.
"""

import gc
import os
import signal
import socket
import struct
import sys
import traceback
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import NoReturn

import orjson

from streams.base.errors import RiparianError
from streams.kernels.second_thread import usable_cores
from streams.model.shards.offline import RemoteShard
from streams.model.shards.replies import message_as_json, message_from_json

_HEAD = struct.Struct("<qQ")  # the shard or how it has failed, and the length of the content
_USERS_ERROR, _OWN_ERROR = -1, -2
# With one, three shards would leave one of two cores idle half of the time.
_PROCESSES_PER_CORE = 2


class ShardProcesses:
    def __init__(self, shards: int, new_shard: Callable[[int], RemoteShard]) -> None:
        self._processes: list[_Process] = []
        self.close = weakref.finalize(self, _end_all, self._processes, os.getpid())
        try:
            for _ in range(min(shards, _PROCESSES_PER_CORE * usable_cores())):
                self._processes.append(_Process(new_shard))
        except OSError as error:
            raise RiparianError(f"No process can be started for a shard: {error}.") from None

    def ask(self, shard: int, request: bytes) -> Future[bytes]:
        return self._processes[shard % len(self._processes)].ask(shard, request)


class _Process:
    """It has a thread for each direction, so that neither end waits for the other to read."""

    def __init__(self, new_shard: Callable[[int], RemoteShard]) -> None:
        self._socket, its_end = socket.socketpair()
        with its_end:
            self._id = os.fork()
            if not self._id:
                self._socket.close()
                _serve(its_end, cache(new_shard))
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def ask(self, shard: int, request: bytes) -> Future[bytes]:
        # If this fails, the process has ended, and the receiver says so.
        self._sender.submit(_send, self._socket, shard, request)
        return self._receiver.submit(self._reply, shard)

    def end(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._id, signal.SIGKILL)
            os.waitpid(self._id, 0)
        for each in (self._sender, self._receiver):
            each.shutdown(wait=False, cancel_futures=True)
        self._socket.close()

    def _reply(self, shard: int) -> bytes:
        try:
            outcome, content = _receive(self._socket)
        except (EOFError, OSError):
            raise RiparianError(
                f"The process of shard {shard} has been ended, perhaps for lack of memory. Each "
                "shard may use as much as a model with none."
            ) from None
        if outcome == _USERS_ERROR:
            raise RiparianError(message_from_json(orjson.loads(content)))
        if outcome == _OWN_ERROR:
            raise RuntimeError(f"Shard {shard} has failed.\n{content.decode()}")
        return content


def _end_all(processes: list[_Process], owner: int) -> None:
    if os.getpid() == owner:
        for each in processes:
            each.end()


def _serve(connection: socket.socket, shard_of: Callable[[int], RemoteShard]) -> NoReturn:
    """It never returns into the code of the process that it is a copy of."""
    try:
        gc.freeze()  # A collection would copy every page that has an object.
        sys.stderr = sys.__stderr__  # The progress bar's may have been copied while locked.
        while True:
            shard, request = _receive(connection)
            try:
                outcome, content = shard, shard_of(shard).reply_to(request)
            except RiparianError as error:
                outcome, content = _USERS_ERROR, orjson.dumps(message_as_json(error.message))
            except Exception:
                outcome, content = _OWN_ERROR, traceback.format_exc().encode(errors="replace")
            _send(connection, outcome, content)
    finally:
        os._exit(0)


def _send(connection: socket.socket, number: int, content: bytes) -> None:
    connection.sendall(_HEAD.pack(number, len(content)))
    connection.sendall(content)


def _receive(connection: socket.socket) -> tuple[int, bytes]:
    number, length = _HEAD.unpack(_exactly(connection, _HEAD.size))
    return number, _exactly(connection, length)


def _exactly(connection: socket.socket, length: int) -> bytes:
    """Mostly in one call, and so with one wait for the GIL."""
    pieces = []
    while length:
        if not (piece := connection.recv(length, socket.MSG_WAITALL)):
            raise EOFError
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)
