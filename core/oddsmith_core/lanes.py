"""Eight float32 numbers that kernels treat as one, because numba does not vectorise such loops by itself.

`load` gives a plain number from a one-dimensional array and eight lanes from one of shape (n, 8). The
arithmetic is the same for both, so one kernel can train one model or eight at once.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from oddsmith_core.jit import intrinsic

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


_lanes = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that begin on a cache line, so that a row straddles no more lines than it must."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(array.data, [builder.mul(index, index.type(LANES if kind.ndim == 2 else 1))])


def _element(array: Any) -> Any:
    if array.layout != "C" or (array.ndim == 2 and array.dtype != types.float32):
        raise TypeError(f"{array} holds neither numbers nor lanes")
    return _lanes if array.ndim == 2 else array.dtype


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(
            builder.bitcast(_address(context, builder, signature, arguments), pointer), align=4
        )

    return _element(array)(array, index), build


@intrinsic
def widen(_: Any, array: Any, index: Any) -> Any:
    """Eight lanes from a row of eight int8."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = ir.VectorType(ir.IntType(8), LANES).as_pointer()
        address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
        return builder.sitofp(builder.load(address, align=1), _VECTOR)

    return (_lanes(array, index), build) if array == types.int8[:, ::1] else None


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the eight."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for width in (4, 2, 1):
            partners = ir.Constant(ir.VectorType(_INT, LANES), [lane ^ width for lane in range(LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, _INT(0))

    return types.float32(_lanes), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, arguments[2].type.as_pointer()), align=4)

    return types.void(array, index, _element(array)), build


@intrinsic
def zero(_: Any, array: Any) -> Any:
    """A zero of the kind that `load` gives for this array."""
    kind = _element(array)
    return kind(array), lambda context, *_: ir.Constant(context.get_value_type(kind), None)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the cache line of a contiguous array's element, by flat index. Any index is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), build


def _spread(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, LANES), None))


def _define(operation: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            sides = zip(arguments, signature.args, strict=True)
            return emit(builder, *[_spread(context, builder, value, kind) for value, kind in sides])

        return _lanes(left, right), build

    @overload(operation)
    def choose(left: Any, right: Any) -> Any:
        def run(left: Any, right: Any) -> Any:
            return apply(left, right)

        return run if _lanes in (left, right) else None


def larger(left: Any, right: Any) -> Any:
    """The larger of two, lane by lane. For kernels only."""
    raise NotImplementedError


@overload(larger)
def _larger_number(left: Any, right: Any) -> Any:
    def run(left: Any, right: Any) -> Any:
        return left if left > right else right

    return None if _lanes in (left, right) else run


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(larger, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
