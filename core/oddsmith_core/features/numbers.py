"""Numbers, read exactly from their digits so that no spelling matters and no long id is rounded."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from oddsmith_core.data.feature_keys import DIGIT_BITS, SIZE_ZERO, STEP_BITS
from oddsmith_core.kernels.bytes import FIRST_BYTES, WIDTH, all_of, byte, first_of, helper, load, within
from oddsmith_core.kernels.jit import intrinsic
from oddsmith_core.kernels.mixing import mix

U = np.uint64
MINUS, PLUS, POINT, ZERO, NINE, LETTER_E, CAPITAL_E = b"-+.09eE"

SMALLEST_SIZE = 2.0**-16
"""Anything nearer to zero, but not zero, is one step from it. So 1 is 65 steps from zero."""
_SMALLEST_STEP = int(np.float64(SMALLEST_SIZE).view(np.int64)) >> 50
_LARGEST_SIZE = 1e300
_ID_DIGITS = 16
"""A whole number this long is an id, and has no size."""
_EXACT_DIGITS = 19
_MOST_POWER = 400
_POWERS = 10.0 ** np.arange(309)


@intrinsic
def _leading_zeros(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctlz(args[0], ir.IntType(1)(0))


@helper
def is_digit(code: int) -> bool:
    return bool(U(code - ZERO) < U(10))


@helper
def after_digits(text: np.ndarray, at: int, end: int) -> int:
    digits = WIDTH
    while digits == WIDTH:
        digits = min(first_of(~within(text, at, ZERO, NINE)), end - at)
        at += digits
    return at


@helper
def read_digits(text: np.ndarray, start: int, end: int) -> int:
    """The number that a few digits spell, or -1 if one is no digit."""
    number = 0
    for at in range(start, end):
        if not is_digit(byte(text, at)):
            return -1
        number = 10 * number + byte(text, at) - ZERO
    return number


@helper
def write_digits(written: np.ndarray, at: int, number: int) -> int:
    """Returns where the digits end."""
    count, rest = 1, U(number)
    while rest >= U(10):
        count, rest = count + 1, rest // U(10)
    rest = U(number)
    for i in range(count):
        written[at + count - 1 - i], rest = U(ZERO) + rest % U(10), rest // U(10)
    return at + count


@helper
def is_number(text: np.ndarray, start: int, end: int) -> bool:
    # One look at all its characters spares most text the many tests that follow.
    exponents = within(text, start, LETTER_E, LETTER_E) | within(text, start, CAPITAL_E, CAPITAL_E)
    return (
        all_of(within(text, start, PLUS, NINE) | exponents, end - start)
        and number_end(text, start, end) == end
    )


@helper
def number_end(text: np.ndarray, at: int, end: int) -> int:
    """Where the JSON number that starts at `at` ends, or -1 if there is none."""
    first = at + (byte(text, at) == MINUS)
    at = after_digits(text, first, end)
    if at == first or (at > first + 1 and byte(text, first) == ZERO):
        return -1
    if at < end and byte(text, at) == POINT:
        first = at + 1
        at = after_digits(text, first, end)
    if first < at < end and byte(text, at) | 0x20 == LETTER_E:
        first = at + 1 + (byte(text, at + 1) == MINUS or byte(text, at + 1) == PLUS)
        at = after_digits(text, first, end)
    return at if at > first else -1


@helper
def read_number(text: np.ndarray, start: int, end: int, quoted: bool) -> tuple[np.uint64, float]:
    """A valid number's fingerprint and its value.

    The fingerprint is 0 where the text itself must serve, and the value is NaN for an id. In quotes, an
    exponent needs a sign or a decimal point before it, or hex ids such as 12345e12 would be numbers.
    """
    negative = byte(text, start) == MINUS
    at = start + negative
    others = ~within(text, at, ZERO, NINE)
    whole = min(first_of(others), end - at)
    if end - at <= 8 and (
        whole == end - at or (byte(text, at + whole) == POINT and all_of(~others | 1 << whole, end - at))
    ):
        return _read_short(load(text, at), end - at, whole, negative)
    digits = U(0)
    count = zeros = power = fraction = 0
    while at < end and byte(text, at) | 0x20 != LETTER_E:
        code = byte(text, at)
        at += 1
        if code == POINT:
            fraction = 1
            continue
        power -= fraction
        zeros += 1
        if code != ZERO:
            count += zeros if count else 1
            if count <= _EXACT_DIGITS:
                digits = digits * U(_POWERS[min(zeros, _EXACT_DIGITS)]) + U(code - ZERO)
            else:
                power += zeros
            zeros = 0
    power += zeros
    plain = at == end
    if not plain:
        sign = byte(text, at + 1)
        exponent = 0
        for i in range(at + 1 + (not is_digit(sign)), end):
            exponent = min(exponent * 10 + byte(text, i) - ZERO, _MOST_POWER)
        if exponent == _MOST_POWER or (quoted and is_digit(sign) and not fraction):
            return U(0), np.nan
        power += -exponent if sign == MINUS else exponent
    if count == 0:
        return U(1), 0.0
    scale = _POWERS[min(abs(power), len(_POWERS) - 1)]
    value = float(digits) * scale if power >= 0 else float(digits) / scale
    if plain and power >= 0 and value >= _POWERS[_ID_DIGITS - 1] and not (fraction and count > _EXACT_DIGITS):
        value = np.nan
    fingerprint = mix(digits) + U(2 * power + negative) if count <= _EXACT_DIGITS else U(0)
    return fingerprint, -value if negative else value


@helper
def _read_short(bits: np.uint64, length: int, whole: int, negative: bool) -> tuple[np.uint64, float]:
    """`read_number` with no loop, for eight bytes at most: `whole` digits, and maybe a point and more."""
    bits = (bits & FIRST_BYTES[U(length)]) & U(0x0F0F0F0F0F0F0F0F)
    bits = bits & FIRST_BYTES[U(whole)] | bits >> U(8) & ~FIRST_BYTES[U(whole)]
    unused = _leading_zeros(bits | U(1)) >> 3  # The zeros that end the number are among these.
    bits <<= U(8 * unused)
    # Neighbours are summed: digits to pairs, to fours, and to all eight.
    bits = (bits * U(10) + (bits >> U(8))) & U(0x00FF00FF00FF00FF)
    bits = (bits * U(100) + (bits >> U(16))) & U(0x0000FFFF0000FFFF)
    digits = (bits * U(10_000) + (bits >> U(32))) & U(0xFFFFFFFF)
    power = int(whole + unused - 8)
    value = np.int64(digits) * _POWERS[U(max(power, 0))] / _POWERS[U(max(-power, 0))]
    # Zero has one fingerprint and no sign. `mix` leaves it zero.
    zero = digits == 0
    return mix(digits) + U((2 * power + negative) * (1 - zero) + zero), (-value if negative else value) + 0.0


@helper
def size_of(value: float) -> np.uint64:
    """`SIZE_ZERO`, plus or minus four steps for each doubling, below the number's next digits."""
    bits = np.float64(min(max(abs(value), SMALLEST_SIZE), _LARGEST_SIZE)).view(np.int64)
    steps = (bits >> 50) - _SMALLEST_STEP + 1  # a float's exponent and its first two binary places
    digits = bits >> 50 - DIGIT_BITS & (1 << DIGIT_BITS) - 1
    return U(digits << STEP_BITS | SIZE_ZERO + steps * ((value > 0) - (value < 0)))
