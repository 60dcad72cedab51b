"""The parts of a URL, the domain of a mail address, and the networks of an IP address."""

import numpy as np

from oddsmith_core.features.derived.fields import (
    DOMAIN,
    HOST,
    NET8,
    NET32,
    PATH,
    SECTION,
    SUBDOMAIN,
    TLD,
    add,
    add_written,
)
from oddsmith_core.features.numbers import after_digits, is_digit, read_digits
from oddsmith_core.features.strings import HEX
from oddsmith_core.features.tree import SPARE, Tree
from oddsmith_core.kernels.bytes import FIRST_BYTES, byte, copy, find, helper, load, store

U = np.uint64
_SPACE, _HASH, _COMMA, _DOT, _SLASH, _COLON, _QUESTION, _AT = b" #,./:?@"


def _words(text: bytes) -> np.ndarray:
    return np.array([int.from_bytes(word, "little") for word in text.split()], U)


_SCHEME_END, WWW, _MAPPED = _words(b":// www. ::ffff:")
_IPV4_TAILS, _IPV6_TAILS = _words(b".0.0.0/8 .0.0/16 .0/24"), _words(b"::/32 ::/48 ::/64")
_IPV4_TAIL_BYTES = np.array([8, 7, 5])
_REGISTRIES = _words(b"ac co com edu go gob gov ne net or org")
"""Under a country's domain, these are parts of the suffix, as in `co.uk`."""
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_IN_HOST = np.zeros(256, np.uint8)
"""Each byte that a host may have, in lower case."""
for _code in (*b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.", *range(0x80, 0x100)):
    _IN_HOST[_code] = bytes([_code]).lower()[0]
_SCHEME_BYTES, _HOST_BYTES, _IPV6_BYTES = 24, 253, 39
_SEGMENTS = 6
_SERIAL_DIGITS = 3
"""A later segment with this many digits numbers one page, and would hardly come again."""


@helper
def derive_from_address(tree: Tree, cell: int, start: int, end: int) -> bool:
    """Whether the value is an IP address."""
    if end - start > 7 and load(tree.text, start) & FIRST_BYTES[7] == _MAPPED:
        start += 7
    return _derive_from_ipv4(tree, cell, start, end) or _derive_from_ipv6(tree, cell, start, end)


@helper
def _derive_from_ipv4(tree: Tree, cell: int, start: int, end: int) -> bool:
    """A port, a prefix length or the addresses of proxies may follow."""
    text, at = tree.text, start
    for part in range(4):
        stop = after_digits(text, at, min(end, at + 3))
        following = byte(text, stop) if stop < end else _COLON
        if stop == at or read_digits(text, at, stop) > 255:
            return False
        if not (following == _DOT if part < 3 else following in (_COLON, _SLASH, _COMMA)):
            return False
        at = stop + 1
    at = start
    for part in range(3):
        at = find(text, at + 1, end, _DOT)
        written = copy(text, start, at, text, tree.used[SPARE])
        store(text, written, _IPV4_TAILS[part])
        add_written(tree, cell, NET8 + part, written + _IPV4_TAIL_BYTES[part])
    return True


@helper
def _derive_from_ipv6(tree: Tree, cell: int, start: int, end: int) -> bool:
    text = tree.text
    if end - start > _IPV6_BYTES or find(text, start, min(end, start + 5), _COLON) == min(end, start + 5):
        return False
    # `high` and `low` collect the groups after `::`, which count from the right.
    head = high = low = U(0)
    at, groups, shortened = start, 0, False
    while at < end:
        if at + 1 < end and byte(text, at) == _COLON and byte(text, at + 1) == _COLON and not shortened:
            at, shortened = at + 2, True
            if at == end:
                break
        elif groups:
            if byte(text, at) != _COLON:
                return False
            at += 1
        first, group = at, U(0)
        while at < min(end, first + 4) and HEX[byte(text, at)] >= 0:
            at, group = at + 1, group << U(4) | U(HEX[byte(text, at)])
        if at == first:
            return False
        if shortened:
            high, low = high << U(16) | low >> U(48), low << U(16) | group
        elif groups < 4:
            head |= group << U(48 - 16 * groups)
        groups += 1
    if not (groups < 8 if shortened else groups == 8):
        return False
    for part in range(3):
        network = (head | high) & ~U(0) << U(32 - 16 * part)
        at = tree.used[SPARE]
        while network:
            at = _write_hex(text, at, network >> U(48))
            network <<= U(16)
            text[at] = _COLON
            at += network != 0
        store(text, at, _IPV6_TAILS[part])
        add_written(tree, cell, NET32 + part, at + 5)
    return True


@helper
def _write_hex(text: np.ndarray, at: int, group: np.uint64) -> int:
    for shift in range(12, -1, -4):
        text[at] = _HEX_DIGITS[group >> U(shift) & U(15)]
        at += int(group >> U(shift) != 0 or shift == 0)
    return at


@helper
def derive_from_url(tree: Tree, cell: int, start: int, end: int) -> bool:
    """Whether the value is a URL, with or without its scheme and host, or a mail address."""
    text = tree.text
    end = find(text, start, find(text, start, end, _QUESTION), _HASH)
    if start == end or find(text, start, end, _SPACE) < end:
        return False
    colon, first = find(text, start, min(end, start + _SCHEME_BYTES), _COLON), start
    if colon + 3 <= end and load(text, colon) & FIRST_BYTES[3] == _SCHEME_END:
        first = colon + 3
    elif end - start > 2 and byte(text, start) == _SLASH and byte(text, start + 1) == _SLASH:
        first = start + 2
    slash = find(text, first, end, _SLASH)
    sign = find(text, first, slash, _AT)
    bare, is_mail = first == start, first == start and start < sign < slash == end
    if bare and slash == end and not is_mail and load(text, start) & FIRST_BYTES[4] != WWW:
        return False
    first = sign + 1 if sign < slash else first
    if first < slash and not _derive_from_host(tree, cell, first, find(text, first, slash, _COLON), bare):
        return False
    if not is_mail:
        _derive_from_path(tree, cell, slash + 1, end)
    return True


@helper
def _derive_from_host(tree: Tree, cell: int, start: int, end: int, bare: bool) -> bool:
    """Whether it is a host. With no scheme before it, a host must have a dot and end in a letter."""
    text, first = tree.text, tree.used[SPARE]
    if not 0 < end - start <= _HOST_BYTES:
        return False
    last = first + end - start
    # Where the last four labels begin. One that is missing begins where the host does.
    top = second = third = fourth = first
    for at in range(first, last):
        text[at] = _IN_HOST[byte(text, start + at - first)]
        if not text[at]:
            return False
        if text[at] == _DOT:
            top, second, third, fourth = at + 1, top, second, third
    named = first < top < last and not is_digit(byte(text, top))
    if bare and not named:
        return False
    add_written(tree, cell, HOST, last)
    if named:
        label, length = load(text, second), top - 1 - second
        for registry in _REGISTRIES:
            if last - top == 2 and length <= 3 and label & FIRST_BYTES[length] == registry:
                second, third = third, fourth
        add(tree, cell, TLD, top, last)
        add(tree, cell, DOMAIN, second, last)
        if third > first:
            add(tree, cell, SUBDOMAIN, third, last)
    return True


@helper
def _derive_from_path(tree: Tree, cell: int, start: int, end: int) -> None:
    text = tree.text
    if start >= end:
        text[tree.used[SPARE]] = _SLASH
        add_written(tree, cell, SECTION, tree.used[SPARE] + 1)
    for segment in range(_SEGMENTS):
        if start >= end:
            break
        stop, digits = find(text, start, end, _SLASH), 0
        for at in range(start, stop if segment else start):
            digits += is_digit(byte(text, at))
        if digits < _SERIAL_DIGITS:
            add(tree, cell, PATH if segment else SECTION, start, stop)
        start = stop + 1
