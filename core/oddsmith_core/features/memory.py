"""Unchecked access to bytes, for kernels whose buffers end in `PADDING` spare bytes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from oddsmith_core.jit import Function, _compile, intrinsic

PADDING = 16


def helper(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing, so it counts no references."""
    compiled: Any = _compile(
        function, forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
    )
    # Otherwise numba compiles it once more for each constant that it is called with.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, names: template(tuple(map(types.unliteral, args)), names)
    return compiled


def padded(data: np.ndarray, spare: int = 0) -> np.ndarray:
    """A copy of some bytes, followed by the padding and `spare` more."""
    text = np.empty(len(data) + PADDING + spare, np.uint8)
    text[: len(data)] = data
    text[len(data) : len(data) + PADDING] = 0
    return text


def _address(context: Any, builder: Any, signature: Any, args: Any, bits: int) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(bits).as_pointer())


@intrinsic
def byte(_: Any, text: Any, at: Any) -> Any:
    """`text[at]` as an int64, with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.load(_address(context, builder, signature, args, 8)), ir.IntType(64))

    return types.int64(text, types.int64), generate


@intrinsic
def load(_: Any, text: Any, at: Any) -> Any:
    """Eight bytes as a uint64, the first lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, 64), align=1)

    return types.uint64(text, types.int64), generate


@intrinsic
def store(_: Any, text: Any, at: Any, bits: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, 64), align=1)
        return context.get_dummy_value()

    return types.void(text, types.int64, types.uint64), generate


@helper
def copy(source: np.ndarray, start: int, end: int, target: np.ndarray, at: int) -> int:
    """Copy a span, and up to seven bytes more. Returns where the copy ends."""
    for i in range(0, end - start, 8):
        store(target, at + i, load(source, start + i))
    return at + end - start
