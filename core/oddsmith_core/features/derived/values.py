"""Finds the values that something can be derived from, and derives from user agents and lists in strings."""

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.cells import CUT, END, NUMBER, START, STRING
from oddsmith_core.features.derived.fields import ITEMS, PLATFORM, SYSTEM, add, has_room
from oddsmith_core.features.derived.times import derive_from_time
from oddsmith_core.features.derived.web import WWW, derive_from_address, derive_from_url
from oddsmith_core.features.numbers import NINE, ZERO, after_digits, is_digit
from oddsmith_core.features.tree import Tree
from oddsmith_core.kernels.bytes import FIRST_BYTES, WIDTH, byte, find, first_of, helper, load, within
from oddsmith_core.kernels.jit import bare_kernel

_SPACE, _NEWLINE, _COMMA, _DASH, _POINT, _SLASH, _COLON, _SEMICOLON, _AT, _PIPE = b" \n,-./:;@|"
_OPEN, _CLOSE, _BRACE, _BRACKET = b"(){["
_PRODUCT_BYTES, _PLATFORM_BYTES = 48, 256


@helper
def may_derive(text: np.ndarray, start: int, end: int) -> bool:
    """A test with no branch, which most ids, names and numbers fail. JSON inside a string passes."""
    length, others = end - start, ~within(text, start, ZERO, NINE)
    marks = within(text, start, _COLON, _AT) | within(text, start, _PIPE, _PIPE)
    marks |= within(text, start, _BRACKET, _BRACKET) | within(text, start, _COMMA, _COMMA)
    marks |= within(text, start, _SLASH, _SLASH)
    # A date or an address goes on after its digits, a separator and more digits. So does 1.7E9.
    first_other = others & -others
    parted = (within(text, start, _DASH, _POINT) & first_other > 1) & (
        first_of(others ^ first_other) < length
    )
    epoch, www = others & 0x3FF == 0, load(text, start) & FIRST_BYTES[4] == WWW
    return (length > WIDTH) | (first_of(marks) < length) | parted | epoch | www


@bare_kernel
def derive_from_values(tree: Tree, count: int) -> None:
    """From each of the first `count` cells."""
    text, cells = tree.text, tree.cells
    for cell in range(count):
        cut, start, end = cells[cell, CUT], cells[cell, START], cells[cell, END]
        if cut > NUMBER or end - start > limits.SOURCE_BYTES or not may_derive(text, start, end):
            continue
        if not has_room(tree):
            return
        if derive_from_time(tree, cell, start, end) or cut != STRING or byte(text, start) | 0x20 == _BRACE:
            continue
        if not (
            derive_from_address(tree, cell, start, end)
            or derive_from_url(tree, cell, start, end)
            or _derive_from_agent(tree, cell, start, end)
        ):
            _derive_from_list(tree, cell, start, end)


@helper
def _derive_from_agent(tree: Tree, cell: int, start: int, end: int) -> bool:
    """A user agent opens with `Product/1.0`, and names its platform in the first parentheses."""
    text = tree.text
    slash = find(text, start, min(end, start + _PRODUCT_BYTES), _SLASH)
    if slash + 1 >= end or byte(text, slash) != _SLASH or not is_digit(byte(text, slash + 1)):
        return False
    if is_digit(byte(text, start)) or find(text, start, slash, _SPACE) < slash:
        return False
    end = min(end, start + _PLATFORM_BYTES)
    first = find(text, slash, end, _OPEN) + 1
    last = find(text, first, end, _CLOSE)
    if last == end:
        return False
    add(tree, cell, PLATFORM, first, last)
    add(tree, cell, SYSTEM, first, find(text, first, last, _SEMICOLON))
    return True


@helper
def _derive_from_list(tree: Tree, cell: int, start: int, end: int) -> None:
    """`|` parts items wherever it stands in one line. `;` and `,` do so in a text without spaces."""
    text, separator = tree.text, _PIPE
    if find(text, start, end, _PIPE) == end:
        if find(text, start, end, _SPACE) < end:
            return
        separator = _SEMICOLON if find(text, start, end, _SEMICOLON) < end else _COMMA
        if find(text, start, end, separator) == end or _is_number_with_commas(text, start, end):
            return
    if find(text, start, end, _NEWLINE) < end:
        return
    while start < end:
        first, last = start, find(text, start, end, separator)
        start = last + 1
        while first < last and byte(text, first) == _SPACE:
            first += 1
        while first < last and byte(text, last - 1) == _SPACE:
            last -= 1
        add(tree, cell, ITEMS, first, last)


@helper
def _is_number_with_commas(text: np.ndarray, start: int, end: int) -> bool:
    """Such as `1,200,000.50` and `$1,200`."""
    at = after_digits(text, start + 1, min(end, start + 4))
    while at + 4 <= end and byte(text, at) == _COMMA and after_digits(text, at + 1, end) == at + 4:
        at += 4
    return at == end or (byte(text, at) == _POINT and after_digits(text, at + 1, end) == end)
