"""The arrays that one cache holds for itself: in memory up to a limit, and spilled beyond it."""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from streams.cache import npy
from streams.cache.directory import Stamp
from streams.cache.errors import explaining
from streams.cache.scratch import Scratch

Key = tuple[str, str]  # phase, name


class Spill(NamedTuple):
    path: Path
    layout: npy.Layout


class Held(NamedTuple):
    values: npy.Array | Spill
    stamp: Stamp | None  # Of the stored file that it is a copy of, if any.


class Memory:
    def __init__(self, max_bytes: int | None, spill_parent: Path) -> None:
        self.used_bytes = 0
        self.held: dict[Key, Held] = {}
        self._max_bytes = math.inf if max_bytes is None else max_bytes
        self._spill_parent = spill_parent
        self._scratch: Scratch | None = None
        self._resident: OrderedDict[Key, npy.Array] = OrderedDict()  # Least recently used first.

    def read(self, key: Key) -> npy.Array:
        values = self.held[key].values
        if isinstance(values, Spill):
            with explaining("read", values.path):
                return npy.mapped(*values)
        self._resident.move_to_end(key)
        return values.view()  # Even a read-only array can be given another shape.

    @contextmanager
    def preparing(
        self, arrays: Mapping[Key, tuple[npy.Array, Stamp | None]], leaving: Collection[Key]
    ) -> Iterator[dict[Key, Held]]:
        """Does all that can fail, and forgets nothing. The caller then drops `leaving` and adds."""
        prepared: dict[Key, Held] = {}
        with ExitStack() as undo:
            fitting, room = [], self._max_bytes
            for key, (array, stamp) in reversed(list(arrays.items())):
                if array.nbytes <= room:
                    fitting.append(key)
                    room -= array.nbytes
                elif stamp is None:
                    prepared[key] = Held(self._spill(array), None)
                    undo.callback(self._discard_unless_held, key, prepared[key])
            self._shrink_to(room, leaving)
            for key in reversed(fitting):
                array, stamp = arrays[key]
                prepared[key] = Held(npy.frozen_copy(array), stamp)
            yield prepared

    def add(self, key: Key, held: Held) -> None:
        self.held[key] = held
        if not isinstance(held.values, Spill):
            self._resident[key] = held.values
            self.used_bytes += held.values.nbytes

    def drop(self, key: Key) -> None:
        if key in self._resident:
            self.used_bytes -= self._resident.pop(key).nbytes
        if held := self.held.pop(key, None):
            self._discard_unless_held(key, held)

    def close(self) -> None:
        self.held.clear()
        self._resident.clear()
        self.used_bytes = 0
        if self._scratch:
            self._scratch.close()

    def _shrink_to(self, room: float, leaving: Collection[Key]) -> None:
        freed = sum(self._resident[key].nbytes for key in leaving if key in self._resident)
        while self.used_bytes - freed > room:
            key = next(key for key in self._resident if key not in leaving)
            spill = None if self.held[key].stamp else self._spill(self._resident[key])
            self.drop(key)
            if spill:
                self.add(key, Held(spill, None))

    def _spill(self, array: npy.Array) -> Spill:
        with explaining("spill to", self._spill_parent):
            self._scratch = self._scratch or Scratch(self._spill_parent)
            path = self._scratch.new_path(".npy")
            try:
                with path.open("xb") as file:  # No fsync: nothing reads it after a crash.
                    return Spill(path, npy.write(file, array))
            except BaseException:
                self._scratch.discard(path)
                raise

    def _discard_unless_held(self, key: Key, held: Held) -> None:
        if self._scratch and isinstance(held.values, Spill) and self.held.get(key) is not held:
            self._scratch.discard(held.values.path)
