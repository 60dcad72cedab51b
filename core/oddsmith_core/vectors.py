"""Tuples of numbers that kernels treat as one vector, because numba does not vectorise such short loops.

A tuple's length is known when a kernel is compiled, and LLVM cuts the vector to fit the processor. Arrays
are contiguous and indexed as if flat. No bounds are checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from oddsmith_core.jit import intrinsic

Vector = tuple[float, ...]
_INT = ir.IntType(32)


def _joined(builder: Any, numbers: Any) -> Any:
    vector = ir.Constant(ir.VectorType(numbers.type.element, numbers.type.count), None)
    for i in range(numbers.type.count):
        vector = builder.insert_element(vector, builder.extract_value(numbers, i), _INT(i))
    return vector


def _parted(builder: Any, vector: Any) -> Any:
    numbers = ir.Constant(ir.ArrayType(vector.type.element, vector.type.count), None)
    for i in range(vector.type.count):
        numbers = builder.insert_value(numbers, builder.extract_element(vector, _INT(i)), i)
    return numbers


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, _, like = signature.args
    data = context.make_array(array)(context, builder, arguments[0]).data
    kind = ir.VectorType(context.get_value_type(array.dtype), like.count)
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


def _converted(builder: Any, vector: Any, kind: Any) -> Any:
    if vector.type == kind:
        return vector
    return (builder.fpext if kind.element == ir.DoubleType() else builder.fptrunc)(vector, kind)


@intrinsic
def read(_: Any, array: Any, at: Any, like: Any) -> Any:
    """The floats from `at` on, as a tuple of the same length and type as `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_pointer(context, builder, signature, arguments), align=4)
        return _parted(builder, _converted(builder, vector, _joined(builder, arguments[2]).type))

    return (like(array, types.intp, like), build) if array.layout == "C" else None


@intrinsic
def write(_: Any, array: Any, at: Any, numbers: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments)
        vector = _converted(builder, _joined(builder, arguments[2]), pointer.type.pointee)
        builder.store(vector, pointer, align=4)

    return (types.void(array, types.intp, numbers), build) if array.layout == "C" else None


def _pairwise(emit: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _parted(builder, emit(builder, *[_joined(builder, side) for side in arguments]))

        return left(left, left), build

    return operation


plus = _pairwise(lambda builder, a, b: builder.fadd(a, b))
times = _pairwise(lambda builder, a, b: builder.fmul(a, b))
least = _pairwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
most = _pairwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
