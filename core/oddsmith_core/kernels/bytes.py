"""Access to bytes, for kernels whose buffers end in `PADDING` spare bytes.

Like numba's own indexing, it is checked only under `NUMBA_BOUNDSCHECK=1`, as the fuzzer sets it.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types

from oddsmith_core.kernels.jit import Function, compile_with, intrinsic
from oddsmith_core.kernels.lanes import broadcast

PADDING = WIDTH = 16
"""`WIDTH` bytes are tested or copied at once. Every 64-bit processor has vectors that wide."""
FIRST_BYTES = np.array([(1 << 8 * min(count, 8)) - 1 for count in range(WIDTH)], np.uint64)
"""Masks that keep so many bytes of a `load`."""


def helper(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing, so it counts no references."""
    compiled: Any = compile_with(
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


def address(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: Any) -> Any:
    """For intrinsics: a pointer to `count` items from `array[at]` on."""
    fields = context.make_array(kind)(context, builder, array)
    if config.BOUNDSCHECK:  # type: ignore[attr-defined]
        beyond = builder.icmp_unsigned(">", at, fields.nitems)
        too_many = builder.icmp_unsigned(">", count, builder.sub(fields.nitems, at))
        with builder.if_then(builder.or_(beyond, too_many)):
            context.call_conv.return_user_exc(builder, IndexError, ("an intrinsic is out of bounds",))
    return builder.gep(fields.data, [at])


def _address(context: Any, builder: Any, signature: Any, args: Any, bits: int) -> Any:
    pointer = address(context, builder, signature.args[0], args[0], args[1], ir.IntType(64)(bits // 8))
    return builder.bitcast(pointer, ir.IntType(bits).as_pointer())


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


@intrinsic
def within(_: Any, text: Any, at: Any, low: Any, high: Any) -> Any:
    """A bit for each of `WIDTH` bytes, the first lowest: whether it lies from `low` to `high`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), WIDTH)

        def spread(number: Any) -> Any:
            return broadcast(builder, builder.trunc(number, vector.element), WIDTH)

        bits = builder.load(_address(context, builder, signature, args, 8 * WIDTH), align=1)
        above = builder.sub(builder.bitcast(bits, vector), spread(args[2]))
        flags = builder.icmp_unsigned("<=", above, spread(builder.sub(args[3], args[2])))
        return builder.zext(builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(text, types.int64, types.int64, types.int64), generate


@intrinsic
def first_of(_: Any, flags: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))


@helper
def all_of(flags: int, count: int) -> bool:
    """Whether `within` flagged the first `count` bytes, or all that it saw if those are fewer."""
    return first_of(~flags) >= min(count, WIDTH)


@helper
def find(text: np.ndarray, at: int, end: int, code: int) -> int:
    """Where a byte first stands from `at` on, or `end`."""
    while at < end:
        place = first_of(within(text, at, code, code))
        if place < WIDTH:
            return min(at + place, end)
        at += WIDTH
    return end


@helper
def same(text: np.ndarray, at: int, other: int, length: int) -> bool:
    """Whether two spans are equal. Reads no further than eight bytes past the first difference."""
    while length > 8:
        if load(text, at) != load(text, other):
            return False
        at, other, length = at + 8, other + 8, length - 8
    return not (load(text, at) ^ load(text, other)) & FIRST_BYTES[np.uint64(length)]


@helper
def copy(source: np.ndarray, start: int, end: int, target: np.ndarray, at: int) -> int:
    """Copy a span, and up to `WIDTH` bytes more. Returns where the copy ends."""
    while True:
        store(target, at, load(source, start))
        store(target, at + 8, load(source, start + 8))
        if end - start <= WIDTH:
            return at + end - start
        start, at = start + WIDTH, at + WIDTH
