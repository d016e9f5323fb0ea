"""Short vectors for kernels, which the CPU handles in one instruction.

numba cannot vectorise a loop over a few classes on its own. Each operation here works lane by
lane, so its result is the same on a CPU of any width. `multiply_add` alone may round otherwise.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FLOAT32_LANES = 8
FLOAT64_LANES = 16
BYTE_LANES = 256
LINE_BYTES = 64

Lanes = Any

_ELEMENTS = {
    types.float32: (ir.FloatType(), FLOAT32_LANES),
    types.float64: (ir.DoubleType(), FLOAT64_LANES),
    types.uint8: (ir.IntType(8), BYTE_LANES),
}


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.vector = ir.VectorType(_ELEMENTS[dtype][0], count)
        super().__init__(f"Lanes({dtype}, {count})")


def _usual(dtype: Any) -> _LanesType:
    return _LanesType(dtype, _ELEMENTS[dtype][1])


def _line(dtype: Any) -> _LanesType:
    return _LanesType(dtype, 8 * LINE_BYTES // dtype.bitwidth)


def _four(dtype: Any) -> _LanesType:
    return _LanesType(dtype, 4)


register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, arguments[0])
    axes = range(1, 1 + kind.ndim)
    place = [context.cast(builder, arguments[at], signature.args[at], types.intp) for at in axes]
    first = cgutils.get_item_pointer(context, builder, kind, table, place)
    return builder.bitcast(first, vector.as_pointer())


def _loader(kind_of: Callable[[Any], _LanesType]) -> Callable[..., Any]:
    @_intrinsic
    def load(typing: Any, table: Any, row: Any, column: Any) -> Any:
        """The lanes of a C-ordered table that start at a row and column."""
        kind = kind_of(table.dtype)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments, kind.vector)
            return builder.load(address, align=1)

        return kind(table, row, column), build

    return load


def _spreader(kind_of: Callable[[Any], _LanesType]) -> Callable[..., Any]:
    @_intrinsic
    def spread(typing: Any, number: Any) -> Any:
        """A float32, a float64 or a byte in every lane."""
        kind = kind_of(number)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            index = ir.IntType(32)
            first = builder.insert_element(kind.vector(None), arguments[0], index(0))
            zeros = ir.VectorType(index, kind.vector.count)(None)
            return builder.shuffle_vector(first, first, zeros)

        return kind(number), build

    return spread


load, spread = _loader(_usual), _spreader(_usual)
# As many lanes as fill a cache line.
load_line, spread_line = _loader(_line), _spreader(_line)
load_two = _loader(lambda dtype: _LanesType(dtype, 2))
load_four, spread_four = _loader(_four), _spreader(_four)


@_intrinsic
def store(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, lanes.vector)
        builder.store(arguments[3], address, align=1)

    return types.none(table, row, column, lanes), build


@_intrinsic
def store_down(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Lanes of float64 into a column of a float32 table, from a row on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        singles = builder.fptrunc(arguments[3], ir.VectorType(ir.FloatType(), lanes.vector.count))
        for lane in range(lanes.vector.count):
            place = [arguments[0], builder.add(arguments[1], arguments[1].type(lane)), arguments[2]]
            address = _address(context, builder, signature, place, ir.FloatType())
            builder.store(builder.extract_element(singles, ir.IntType(32)(lane)), address)

    return types.none(table, row, column, lanes), build


@_intrinsic
def prefetch(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Start to bring a cell into the second-level cache. It may lie beyond the table.

    A table with one axis has only column 0.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, number = (
            _address(context, builder, signature, arguments, ir.IntType(8)),
            ir.IntType(32),
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(2), number(1)])

    return types.none(table, row, column), build


@_intrinsic
def touch(typing: Any, vector: Any, place: Any) -> Any:
    """Read an entry for the cache's sake. Unlike a prefetch, a busy CPU cannot drop it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        builder.load_atomic(address, "monotonic", 1)

    return types.none(vector, place), build


@_intrinsic
def add_at_once(typing: Any, vector: Any, place: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and return what it was. It orders their other writes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(64))
        return builder.atomic_rmw("add", address, arguments[2], "seq_cst")

    return types.int64(vector, place, types.int64), build


@_intrinsic
def either(typing: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    """A choice of two integers that the compiler will not make into a branch."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(arguments[0], *(_opaque(builder, each) for each in arguments[1:]))
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), build


def _opaque(builder: Any, value: Any) -> Any:
    """It costs no instruction. LLVM drops the mark from a choice that it can simplify."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


@_intrinsic
def multiply_add(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """Rounded once where the CPU can, and otherwise twice, so no result may depend on it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fmuladd.v{left.vector.count}f{left.dtype.bitwidth}"
        kind = ir.FunctionType(left.vector, [left.vector] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return left(left, right, addend), build


@_intrinsic
def where_at_most(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where left <= right, and `otherwise` in the rest or for a NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", *arguments[:2]), *arguments[2:])

    return left(left, right, then, otherwise), build


@_intrinsic
def where_within(typing: Any, lanes: Any, low: Any, high: Any, then: Any, otherwise: Any) -> Any:
    """For bytes: `then` in the lanes from `low` to `high`, which is no lower, or `otherwise`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # With `low` moved to the least signed byte, one comparison tests both ends.
        shift = builder.sub(lanes.vector([-128] * lanes.vector.count), arguments[1])
        moved, end = builder.add(arguments[0], shift), builder.add(arguments[2], shift)
        return builder.select(builder.icmp_signed(">", moved, end), arguments[4], arguments[3])

    return lanes(lanes, low, high, then, otherwise), build


@_intrinsic
def where_equal(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """For bytes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_unsigned("==", *arguments[:2]), *arguments[2:])

    return left(left, right, then, otherwise), build


@_intrinsic
def look_up(typing: Any, table: Any, places: Any, stride: Any) -> Any:
    """A vector's entries at `stride` times the whole part of each place."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(table)(context, builder, arguments[0]).data
        index, found = ir.IntType(32), places.vector(None)
        whole = builder.fptosi(arguments[1], ir.VectorType(index, places.vector.count))
        for lane in map(index, range(places.vector.count)):
            place = builder.zext(builder.extract_element(whole, lane), ir.IntType(64))
            address = builder.gep(data, [builder.mul(place, arguments[2])])
            found = builder.insert_element(found, builder.load(address), lane)
        return found

    return places(table, places, types.intp), build


@_intrinsic
def singles(typing: Any, lanes: Any) -> Any:
    """Lanes of float64 as as many of float32."""
    kind = _LanesType(types.float32, lanes.vector.count)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fptrunc(arguments[0], kind.vector)

    return kind(lanes), build


def _shuffled(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def _joiner(half: int) -> Callable[..., Any]:
    @_intrinsic
    def join(typing: Any, first: Any, second: Any) -> Any:
        """The same half of both, side by side."""
        count = first.vector.count
        lanes = range(half * count // 2, (half + 1) * count // 2)

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            order = [*lanes, *(count + lane for lane in lanes)]
            return _shuffled(builder, arguments[0], arguments[1], order)

        return first(first, second), build

    return join


lower_halves, upper_halves = _joiner(0), _joiner(1)


def _repeater(group: int, place: int) -> Callable[..., Any]:
    @_intrinsic
    def repeat(typing: Any, lanes: Any) -> Any:
        """One lane of each group, in all of that group's."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            order = [lane - lane % group + place for lane in range(lanes.vector.count)]
            return _shuffled(builder, arguments[0], arguments[0], order)

        return lanes(lanes), build

    return repeat


last_by_two, last_by_four = _repeater(2, 1), _repeater(4, 3)


def _reducer(combine: Callable[[Any, Any, Any], Any], by_four: bool) -> Callable[..., Any]:
    @_intrinsic
    def reduce(typing: Any, lanes: Any) -> Any:
        """One number, or with `by_four` one for each four lanes, in all of them."""

        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector, count = arguments[0], lanes.vector.count
            for bit in range(2 if by_four else count.bit_length() - 1):
                partners = [lane ^ (1 << bit) for lane in range(count)]
                vector = combine(builder, vector, _shuffled(builder, vector, vector, partners))
            return vector if by_four else builder.extract_element(vector, ir.IntType(32)(0))

        return (lanes if by_four else lanes.dtype)(lanes), build

    return reduce


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


# Of lanes that hold no NaN.
largest, largest_by_four = _reducer(_larger, False), _reducer(_larger, True)
total, total_by_four = _reducer(ir.IRBuilder.fadd, False), _reducer(ir.IRBuilder.fadd, True)


@_intrinsic
def totals_of(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four lanes, with what `total` gives for each of these, at a third of the work."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def paired(first: Any, second: Any) -> Any:
            evens, odds = [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15]
            return builder.fadd(*(_shuffled(builder, first, second, at) for at in (evens, odds)))

        sums = paired(paired(*arguments[:2]), paired(*arguments[2:]))
        halves = [0, 1, 2, 3], [4, 5, 6, 7]
        return builder.fadd(*(_shuffled(builder, sums, sums, half) for half in halves))

    return _four(a.dtype)(a, b, c, d), build


def _pairwise(combine: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @_intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return combine(builder, *arguments)

        return left(left, right), build

    return apply


# Where either is NaN, these give the second.
larger, smaller = _pairwise(_larger), _pairwise(_smaller)


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    def result(left: Any, right: Any) -> Any:
        return left if isinstance(left, _LanesType) and left == right else None

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)

    type_callable(operation)(lambda _: result)
    lower_builtin(operation, _LanesType, _LanesType)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
