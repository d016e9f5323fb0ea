"""Short vectors for kernels, which the CPU handles in one instruction.

numba cannot vectorise a loop over a few classes on its own. Each operation here works lane by
lane, so its result is the same on a CPU of any width.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

FLOAT32_LANES = 8
FLOAT64_LANES = 16

Lanes = Any


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        is_single = dtype == types.float32
        self.vector = ir.VectorType(
            ir.FloatType() if is_single else ir.DoubleType(),
            FLOAT32_LANES if is_single else FLOAT64_LANES,
        )
        super().__init__(f"Lanes({dtype})")


register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, arguments[0])
    place = [context.cast(builder, arguments[at], signature.args[at], types.intp) for at in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, kind, table, place)
    return builder.bitcast(first, _LanesType(kind.dtype).vector.as_pointer())


@_intrinsic
def load(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """The lanes of a C-ordered table that start at a row and column."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _LanesType(table.dtype)(table, row, column), build


@_intrinsic
def store(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return types.none(table, row, column, lanes), build


@_intrinsic
def spread(typing: Any, number: Any) -> Any:
    """A float32 or float64 in every lane."""
    kind = _LanesType(number)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        index = ir.IntType(32)
        first = builder.insert_element(kind.vector(None), arguments[0], index(0))
        return builder.shuffle_vector(first, first, ir.VectorType(index, kind.vector.count)(None))

    return kind(number), build


@_intrinsic
def where_at_most(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where left <= right, and `otherwise` in the rest or for a NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *arguments[:2]), *arguments[2:])

    return left(left, right, then, otherwise), build


@_intrinsic
def look_up(typing: Any, table: Any, places: Any) -> Any:
    """A vector's entries at whole-numbered places."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        index, found = ir.IntType(32), places.vector(None)
        whole = builder.fptosi(arguments[1], ir.VectorType(index, places.vector.count))
        for lane in map(index, range(places.vector.count)):
            place = builder.zext(builder.extract_element(whole, lane), ir.IntType(64))
            found = builder.insert_element(found, builder.load(builder.gep(data, [place])), lane)
        return found

    return places(table, places), build


@_intrinsic
def largest(typing: Any, lanes: Any) -> Any:
    """Of lanes that hold no NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, index, count = arguments[0], ir.IntType(32), lanes.vector.count
        for bit in range(count.bit_length() - 1):
            partners = ir.VectorType(index, count)([lane ^ (1 << bit) for lane in range(count)])
            other = builder.shuffle_vector(vector, vector, partners)
            vector = builder.select(builder.fcmp_ordered(">", vector, other), vector, other)
        return builder.extract_element(vector, index(0))

    return lanes.dtype(lanes), build


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return left(left, right), build

    # numba wants the same parameters on both functions, annotations included.
    overload(operation, jit_options={"forceinline": True, "_nrt": False})(
        lambda left, right: (
            (lambda left, right: apply(left, right))
            if isinstance(left, _LanesType) and left == right
            else None
        )
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
