"""The one way in which a function becomes a compiled kernel."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _checksum_of_sources() -> int:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))


_SOURCES = _checksum_of_sources()


def _compile(function: Function, **options: Any) -> Function:
    # numba's cache notices a change to a kernel's own file, but not to the files it calls into.
    function.__qualname__ += f"_{_SOURCES:08x}"
    # No fastmath: results must not depend on how the compiler orders a sum.
    # No runtime (_nrt): counting references to every array in a named tuple, on every call,
    # costs more than the work itself. In return a kernel cannot allocate; callers pass buffers.
    decorate = numba.njit(nogil=True, error_model="numpy", _nrt=False, **options)
    return cast(Function, decorate(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    return _compile(function, cache=True)


def inlined(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
