"""SIMD for kernels: a few floats, the *lanes*, that are treated as one number.

numba does not vectorise such short loops by itself. Lanes have `+`, `-`, `*`, `/`, `larger` and `smaller`,
with each other and with plain numbers. Arrays are contiguous, and no bounds are checked.

`load` and `store` take a row: a plain number of a one-dimensional array, and `LANES` float32 of an array of
the shape (n, LANES). So one kernel can train one model or eight at once. `read` and `write` take any number
of lanes, from a flat index on.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from oddsmith_core.kernels.jit import intrinsic

LANES = 8
Like = tuple[float, ...]
"""Says how many lanes to read, and of what type. A tuple's length is known when a kernel is compiled."""
_INT, _POINTER = ir.IntType(32), ir.IntType(8).as_pointer()


class _Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"lanes({dtype} x {count})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that begin on a cache line, so that a row straddles no more lines than it must."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _row_of(array: Any) -> Any:
    return _Lanes(types.float32, LANES) if array.ndim == 2 else array.dtype


def _pointer(context: Any, builder: Any, array: Any, arguments: Any, kind: Any, stride: int = 1) -> Any:
    """To a value of `kind`, at `stride` times the index that follows the array among the arguments."""
    if array.layout != "C" or array.dtype != getattr(kind, "dtype", kind):
        raise TypeError(f"{array} does not hold {kind}")
    data, index = context.make_array(array)(context, builder, arguments[0]).data, arguments[1]
    address = builder.gep(data, [builder.mul(index, index.type(stride))])
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


def _converted(builder: Any, vector: Any, kind: Any) -> Any:
    if vector.type == kind:
        return vector
    return (builder.fpext if kind.element == ir.DoubleType() else builder.fptrunc)(vector, kind)


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, array, arguments, kind, stride), align=4)

    kind, stride = _row_of(array), LANES if array.ndim == 2 else 1
    return kind(array, types.intp), build


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, array, arguments, kind, stride), align=4)

    kind, stride = _row_of(array), LANES if array.ndim == 2 else 1
    return types.void(array, types.intp, kind), build


@intrinsic
def read(_: Any, array: Any, at: Any, like: Any) -> Any:
    """As many lanes as `like` has, and of its type. It is a `Like`, or lanes."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, array, arguments, _Lanes(array.dtype, like.count))
        return _converted(builder, builder.load(pointer, align=4), context.get_value_type(kind))

    kind = _Lanes(like.dtype, like.count)
    return kind(array, types.intp, like), build


@intrinsic
def write(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, array, arguments, _Lanes(array.dtype, lanes.count))
        builder.store(_converted(builder, arguments[2], pointer.type.pointee), pointer, align=4)

    return types.void(array, types.intp, lanes), build


@intrinsic
def zero(_: Any, array: Any) -> Any:
    """A zero of the kind that `load` gives for this array."""
    kind = _row_of(array)
    return kind(array), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def all_zero(_: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        bits = builder.bitcast(flags, ir.IntType(lanes.count))
        return builder.icmp_unsigned("==", bits, bits.type(0))

    return types.boolean(lanes), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of a contiguous array's element, by flat index. Any index is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), _POINTER)
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_POINTER], kind)
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), build


def broadcast(builder: Any, number: Any, count: int) -> Any:
    """For intrinsics: a vector with the number in each of its lanes."""
    first = builder.insert_element(ir.VectorType(number.type, count)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, count)(None))


def _define(operation: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Give lanes an operation. `emit` takes the builder and two vectors."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            def vector(value: Any, own: Any) -> Any:
                if own == kind:
                    return value
                return broadcast(builder, context.cast(builder, value, own, kind.dtype), kind.count)

            return emit(builder, *map(vector, arguments, signature.args))

        kind = left if isinstance(left, _Lanes) else right
        return kind(left, right), build

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if isinstance(left, _Lanes) or isinstance(right, _Lanes) else None


def larger(left: Any, right: Any) -> Any:
    """Of two numbers, or in kernels lane by lane."""
    return left if left > right else right


def smaller(left: Any, right: Any) -> Any:
    """Of two numbers, or in kernels lane by lane."""
    return left if left < right else right


def _define_choice(choice: Callable[..., Any], comparison: str) -> None:
    _define(choice, lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b))

    @overload(choice)
    def of_numbers(left: Any, right: Any) -> Any:
        return choice if isinstance(left, types.Number) and isinstance(right, types.Number) else None


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define_choice(larger, ">")
_define_choice(smaller, "<")
