"""JSON strings: where they end, whether they are valid, and what they say."""

import numpy as np

from oddsmith_core.kernels.bytes import WIDTH, byte, copy, first_of, helper, within

QUOTE, BACKSLASH = b'"\\'
MOST_ESCAPED = len(rb"\u0000")
"""The most bytes that `write_string` makes of one."""
_CONTROLS = np.frombuffer(b"".join(rb"\u%04x" % code for code in range(0x20)) + bytes(WIDTH), np.uint8)
_LETTER_U = ord("u")
_REPLACEMENT, _REPLACEMENT_ESCAPE = 0xFFFD, np.frombuffer(rb"\ufffd", np.uint8)

_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
HEX = np.full(256, -1, np.int8)
HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@helper
def plain_bytes(text: np.ndarray, at: int) -> int:
    """How many of `WIDTH` bytes come before the first quote, backslash, control or non-ASCII byte."""
    marks = within(text, at, QUOTE, QUOTE) | within(text, at, BACKSLASH, BACKSLASH)
    return first_of(marks | ~within(text, at, 0x20, 0x7F))


@helper
def character(text: np.ndarray, at: int) -> tuple[int, int]:
    """The code point and width of the non-ASCII character at `at`. The width is 0 if it is not UTF-8."""
    lead = byte(text, at)
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & 0x7F >> width
    for i in range(1, width):
        if byte(text, at + i) & 0xC0 != 0x80:
            return 0, 0
        code = code << 6 | byte(text, at + i) & 0x3F
    least = 0x80 if width == 2 else 0x800 if width == 3 else 0x10000
    if lead < 0xC2 or lead > 0xF4 or code < least or code > 0x10FFFF or code >> 11 == 0x1B:
        return 0, 0
    return code, width


@helper
def _code_unit(text: np.ndarray, at: int) -> int:
    """The number in a `\\uXXXX` escape. Negative if there is none."""
    if byte(text, at) != BACKSLASH or byte(text, at + 1) != _LETTER_U:
        return -1
    unit = 0
    for i in range(2, 6):
        unit = unit << 4 | HEX[byte(text, at + i)]
    return unit


@helper
def _unescape(text: np.ndarray, at: int, to: int) -> tuple[int, int]:
    """Write the escape at `at` as UTF-8. Returns both new positions; the second is -1 on a fault."""
    if _ESCAPES[byte(text, at + 1)]:
        text[to] = _ESCAPES[byte(text, at + 1)]
        return at + 2, to + 1
    code = _code_unit(text, at)
    if code >> 10 == 0x36 and _code_unit(text, at + 6) >> 10 == 0x37:
        at += 6
        code = 0x10000 + ((code & 0x3FF) << 10 | _code_unit(text, at) & 0x3FF)
    if code < 0:
        return at, -1
    if code >> 11 == 0x1B:
        # Half of a surrogate pair, from a string that was cut. The JSON may be passed on, so it is mended.
        code = _REPLACEMENT
        for i in range(MOST_ESCAPED):
            text[at + i] = _REPLACEMENT_ESCAPE[i]
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[to] = (0xFF80 >> more | code >> 6 * more) & 0xFF if more else code
    for i in range(more):
        text[to + more - i] = 0x80 | code >> 6 * i & 0x3F
    return at + 6, to + more + 1


@helper
def _read_any(text: np.ndarray, start: int, at: int, first: int) -> tuple[int, int, int]:
    to = copy(text, start, at, text, first)
    while True:
        plain = plain_bytes(text, at)
        copy(text, at, at + WIDTH, text, to)
        at += plain
        to += plain
        if plain == WIDTH:
            continue
        if byte(text, at) == QUOTE:
            return at + 1, first, to
        if byte(text, at) == BACKSLASH:
            at, to = _unescape(text, at, to)
        else:
            width = character(text, at)[1]
            to = copy(text, at, at + width, text, to) if width else -1
            at += width
        if to < 0:
            return at, 0, -1


@helper
def read_string(text: np.ndarray, start: int, stride: int) -> tuple[int, int, int]:
    """Read from just after an opening quote: the position after the closing one, and the text's span.

    Text that is not plain ASCII is decoded to `stride` bytes further on. On a fault the span ends at -1.
    """
    at = start
    plain = WIDTH
    while plain == WIDTH:
        plain = plain_bytes(text, at)
        at += plain
    if byte(text, at) == QUOTE:
        return at + 1, start, at
    return _read_any(text, start, at, start + stride)


@helper
def write_string(text: np.ndarray, start: int, end: int, target: np.ndarray, at: int) -> int:
    """Write a span of UTF-8 in quotes, and up to `WIDTH` bytes more. Returns where the string ends."""
    target[at] = QUOTE
    at += 1
    while start < end:
        plain = min(plain_bytes(text, start), end - start)
        at, start = copy(text, start, start + plain, target, at), start + plain
        if start < end and plain < WIDTH:
            code = byte(text, start)
            start += 1
            if code < 0x20:
                at = copy(_CONTROLS, MOST_ESCAPED * code, MOST_ESCAPED * (code + 1), target, at)
                continue
            target[at] = BACKSLASH
            at += 1 + (code < 0x80)
            target[at - 1] = code
    target[at] = QUOTE
    return at + 1
