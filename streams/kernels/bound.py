"""A kernel with its arguments, converted once, to be called again and again by its address.

Even through `checked_once`, numba takes 30 ns over each array on each call, which for the row loop
is three times the work of a row. And a kernel that names another compiles all of that one again.
"""

import zlib
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streams.base.arrays import Int64s
from streams.kernels.addresses import array_at
from streams.kernels.compiled import inlined, kernel

# The words of a frame. The thunk is a function that passes the frame's arguments to its kernel.
_THUNK, _KERNEL, _RESULT, _ARGUMENTS, _FRAME_WORDS = 0, 1, 2, 4, 1_024
_WORD, _STATUS = ir.IntType(64), ir.IntType(32)
_THUNK_TYPE = ir.FunctionType(_STATUS, [_WORD.as_pointer()])

_addresses: dict[tuple[Any, int], int] = {}  # by kernel and signature


class Bound:
    """The kernel must return two integers. It sees changes within the arrays that it was given."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._arguments, self._frame = arguments, np.zeros(_FRAME_WORDS, np.int64)
        if (key := (function, _fill(self._frame, arguments))) not in _addresses:
            function.compile(signature := tuple(map(numba.typeof, arguments)))
            compiled = function.overloads[signature]
            if compiled.signature.return_type != types.UniTuple(types.int64, 2):
                raise TypeError(f"{function.__name__} does not return two integers.")
            name = compiled.fndesc.llvm_func_name
            _addresses[key] = compiled.library.get_pointer_to_function(name)
        self._frame[_KERNEL] = _addresses[key]
        self.address: int = self._frame.ctypes.data  # It is valid for as long as this is kept.


@inlined
def call_within(address: int) -> tuple[int, int]:
    """From another kernel."""
    if _jump(address):
        raise RuntimeError("A bound kernel has raised an exception.")
    frame = array_at(address, _ARGUMENTS, np.int64)
    return frame[_RESULT], frame[_RESULT + 1]


@kernel
def call(address: int) -> tuple[int, int]:
    return call_within(address)


@kernel
def _fill(frame: Int64s, arguments: tuple[Any, ...]) -> int:
    """Returns a hash of the arguments' types."""
    return _store(frame, arguments)  # type: ignore[no-any-return]


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, frame: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if context.get_abi_sizeof(values[1].type) > 8 * (_FRAME_WORDS - _ARGUMENTS):
            raise TypeError("A frame has no room for so many arguments.")
        words = context.make_array(frame)(context, builder, values[0]).data
        thunk = _thunk_for(context, builder.module, arguments)
        builder.store(builder.ptrtoint(thunk, _WORD), _place(builder, words, _THUNK, _WORD))
        builder.store(values[1], _place(builder, words, _ARGUMENTS, values[1].type))
        return _WORD(zlib.crc32(str(arguments).encode()))

    return types.int64(frame, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def _jump(_: Any, address: Any) -> Any:
    """Returns numba's status, which is 0 unless the kernel has raised an exception."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        words = builder.inttoptr(values[0], _WORD.as_pointer())
        thunk = builder.load(_place(builder, words, _THUNK, _THUNK_TYPE.as_pointer()))
        return builder.call(thunk, [words])

    return types.int32(types.int64), generate


def _thunk_for(context: Any, module: Any, kinds: Any) -> Any:
    thunk = ir.Function(module, _THUNK_TYPE, module.get_unique_name("thunk"))
    thunk.linkage = "internal"
    builder, [words] = ir.IRBuilder(thunk.append_basic_block()), thunk.args
    result = types.UniTuple(types.int64, 2)
    function = context.call_conv.get_function_type(result, kinds.types)
    callee = builder.load(_place(builder, words, _KERNEL, function.as_pointer()))
    stored = builder.load(_place(builder, words, _ARGUMENTS, context.get_value_type(kinds)))
    status, value = context.call_conv.call_function(
        builder, callee, result, kinds.types, cgutils.unpack_tuple(builder, stored)
    )
    builder.store(value, _place(builder, words, _RESULT, value.type))
    builder.ret(status.code)
    return thunk


def _place(builder: Any, words: Any, at: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(words, [_WORD(at)]), kind.as_pointer())
