"""The processor's own operations on 64-bit words, for kernels that read text eight bytes a time."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD, _DOUBLE_WORD, _FALSE = ir.IntType(64), ir.IntType(128), ir.IntType(1)(0)


@intrinsic  # type: ignore[untyped-decorator]
def word_at(_: Any, content: Any, at: Any) -> Any:
    """Eight bytes, the first of them lowest. The caller makes sure that there are so many."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        first = context.make_array(content)(context, builder, arguments[0]).data
        place = builder.bitcast(builder.gep(first, [arguments[1]]), _WORD.as_pointer())
        return builder.load(place, align=1)

    return types.uint64(content, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def trailing_zeros(_: Any, word: Any) -> Any:
    """64 for a word of zeros."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], _FALSE)

    return types.int64(types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def leading_zeros(_: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], _FALSE)

    return types.int64(types.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def high_product(_: Any, left: Any, right: Any) -> Any:
    """The upper half of the 128 bits."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        product = builder.mul(*(builder.zext(each, _DOUBLE_WORD) for each in arguments))
        return builder.trunc(builder.lshr(product, _DOUBLE_WORD(64)), _WORD)

    return types.uint64(types.uint64, types.uint64), generate
