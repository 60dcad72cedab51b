"""A strict walk over raw JSON, which builds no Python object.

Each value becomes a cell of a `tree`. A field that has a slot (the id, the label, a passed field) is also
*marked*: its place is noted in that slot. While a text is walked, a zero stands after its last byte. That
is valid nowhere in JSON, so no loop needs to test for the end.

Records mostly repeat their names in one order. So a *name cache* keeps the name that last followed each
field, and where the same bytes come again they need not be read and hashed.
"""

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.cells import CUT, END, FIELD, NUMBER, SKIPPED, START, STRING, put_cell
from oddsmith_core.features.murmur import absorb_blocks, finish_murmur
from oddsmith_core.features.numbers import MINUS, number_end
from oddsmith_core.features.roles import HIDDEN, HOLDER, RESPELLED, SLOT_SHIFT, role_inside, role_of
from oddsmith_core.features.strings import QUOTE, read_string
from oddsmith_core.features.tree import (
    CELLS,
    CONTAINER_COLUMNS,
    CONTAINERS,
    NAME_END,
    NAME_START,
    NONE,
    OBJECT,
    PARENT,
    POSITION,
    SIZE,
    Tree,
    put_origin,
)
from oddsmith_core.kernels.bytes import byte, copy, helper, load, same

U = np.uint64

TYPE, TEXT_START, TEXT_END, RAW_START, RAW_END, MEMBER = range(MARK_COLUMNS := 6)
"""A mark's columns: the value's type, the spans of what it says and of its JSON, and where its name is."""
MISSING, NULL, CONTAINER = 0, -1, -2
"""Types, beside `STRING` (which `true` and `false` are too) and `NUMBER`. `NaN` and `Infinity` are `NULL`."""

BAD_JSON, NOT_OBJECT, TOO_LONG, TOO_DEEP, TOO_MANY, LONG_NAME = range(1, 7)
"""Faults."""

ROLE, _BRACKET, _MEMBER, _PATH, _HASH_1, _HASH_2 = range(
    CONTAINER_COLUMNS, WALK_COLUMNS := CONTAINER_COLUMNS + 6
)
"""What the walk keeps of a container: its role, where it and its name begin, the length of its dotted name,
and the state of the hash after that name's whole blocks. So a long name is not hashed for each member."""
_PLACE, _LENGTH, _CONTEXT, _FIELD, _ROLE, _NAME_START, _NAME_END = range(7)
"""The name cache's columns: the span from its name to its colon, the object it was in, and what it means."""
NAME_CACHE_SHAPE = 512, 8

OPEN_OBJECT, OPEN_LIST, _COMMA, _COLON, _DOT = b"{[,:."
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    U(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
_THREE_BYTES, _FOUR_BYTES, _FIVE_BYTES = U(2**24 - 1), U(2**32 - 1), U(2**40 - 1)


@helper
def walk(
    tree: Tree,
    at: int,
    last: int,
    stride: int,
    source: int,
    role: int,
    roles: np.ndarray,
    path: np.ndarray,
    prefix: int,
    name_cache: np.ndarray,
    marks: np.ndarray,
) -> tuple[int, int]:
    """Read the object or list from `at` to `last`, a value each turn. Returns a fault or 0, and the position.

    For a record, `source` is `NONE` and `prefix` is -1. For JSON inside a string, `source` is the string's
    cell, and `path` holds its dotted name in the first `prefix` bytes. `stride` is as for `read_string`.
    After a fault, `tree.used` is as it was.
    """
    text, cells, containers = tree.text, tree.cells, tree.containers
    count, opened = tree.used[CELLS], tree.used[CONTAINERS]
    depth = closer = field = previous = context = inherited = member = position = 0
    parent = name_start = name_end = NONE
    if source != NONE:
        field, parent = cells[source, FIELD], cells[source, PARENT]
        name_start, name_end = cells[source, NAME_START], cells[source, NAME_END]
    while True:
        if closer == OBJECT:
            member, known = at, name_cache[U(previous & len(name_cache) - 1)]
            if not (known[_LENGTH] and known[_CONTEXT] == context and _repeats(text, at, known)):
                fault, at = _read_name(text, at, stride, roles, path, containers[U(parent)], known)
                if fault:
                    return fault, at
                known[_CONTEXT] = context
            at = after_spaces(text, member + known[_LENGTH])
            field = previous = known[_FIELD]
            role, name_start, name_end = known[_ROLE] | inherited, known[_NAME_START], known[_NAME_END]

        first, code = at, byte(text, at)
        if code | 0x20 == OPEN_OBJECT:  # Either bracket.
            if depth == limits.DEPTH:
                return TOO_DEEP, at
            hashed, state = 0, (U(0), U(0))
            if depth:
                hashed = max(prefix, 0) & ~15
                state = U(containers[parent, _HASH_1]), U(containers[parent, _HASH_2])
            if closer == OBJECT:
                prefix = _extend_path(text, name_start, name_end, path, prefix)
            closer, context = code + 2, field + prefix
            put_cell(containers, opened, field, closer, count, count)
            put_origin(containers, opened, parent, name_start, name_end, position)
            row = containers[opened]
            row[ROLE], row[_BRACKET], row[_MEMBER], row[_PATH] = role, first, member, prefix
            _, row[_HASH_1], row[_HASH_2] = absorb_blocks(path, hashed, prefix, state[0], state[1])
            parent, name_start, position = opened, NONE, 0
            opened, depth, inherited = opened + 1, depth + 1, role_inside(role)
            role = inherited | role & HOLDER
            at = after_spaces(text, at + 1)
            if byte(text, at) != closer:
                continue
        else:
            kind, at, start, end = _read_scalar(text, at, last, stride)
            if end < 0:
                return BAD_JSON, at
            if role >> SLOT_SHIFT:
                mark(marks, role, kind, start, end, first, at, member)
            held = role & HOLDER and holds_object(text, start, end)
            if held or (start < end and not role & HIDDEN):
                if count >= limits.VALUES:
                    return TOO_MANY, at
                put_origin(cells, count, parent, name_start, name_end, position)
                count = put_cell(cells, count, field, SKIPPED if held else kind, start, end)
            at = after_spaces(text, at)

        while byte(text, at) == closer:
            at, depth, row = at + 1, depth - 1, containers[parent]
            if row[ROLE] >> SLOT_SHIFT:
                mark(marks, row[ROLE], CONTAINER, row[_BRACKET], at, row[_BRACKET], at, row[_MEMBER])
            row[END], row[SIZE] = count, position + 1
            if row[START] == count:  # Only containers that hold cells are kept, which bounds their number.
                opened = parent
            at = after_spaces(text, at)
            if depth == 0:
                if at != last:
                    return BAD_JSON, at
                tree.used[CELLS], tree.used[CONTAINERS] = count, opened
                return 0, at
            parent, position, previous, name_start = row[PARENT], row[POSITION], ~row[FIELD], NONE
            row = containers[parent]
            closer, prefix, field, inherited = row[CUT], row[_PATH], row[FIELD], role_inside(row[ROLE])
            role, context = inherited | row[ROLE] & HOLDER, field + prefix
        if byte(text, at) != _COMMA:
            return BAD_JSON, at
        at, position = after_spaces(text, at + 1), position + 1


@helper
def _repeats(text: np.ndarray, at: int, cached: np.ndarray) -> bool:
    return same(text, at, cached[_PLACE], cached[_LENGTH])


@helper
def _read_name(
    text: np.ndarray,
    first: int,
    stride: int,
    roles: np.ndarray,
    path: np.ndarray,
    parent: np.ndarray,
    cached: np.ndarray,
) -> tuple[int, int]:
    """Read a member's name and colon into `cached`. Returns a fault or 0, and the position."""
    if byte(text, first) != QUOTE:
        return BAD_JSON, first
    at, start, end = read_string(text, first + 1, stride)
    at = after_spaces(text, at)
    if end < 0 or byte(text, at) != _COLON:
        return BAD_JSON, at
    if parent[_PATH] + 1 + end - start > limits.NAME_BYTES:
        return LONG_NAME, at
    length = _extend_path(text, start, end, path, parent[_PATH])
    hashed = max(parent[_PATH], 0) & ~15
    field: int = np.int64(finish_murmur(path, hashed, length, length, U(parent[_HASH_1]), U(parent[_HASH_2])))  # type: ignore[assignment]
    cached[_PLACE], cached[_LENGTH] = first, at + 1 - first
    cached[_FIELD], cached[_ROLE] = field, role_of(roles, field)
    cached[_NAME_START], cached[_NAME_END] = start, end
    return 0, at


@helper
def _extend_path(text: np.ndarray, start: int, end: int, path: np.ndarray, prefix: int) -> int:
    """Add a name to the dotted name in the first `prefix` bytes of `path`. Returns the new length."""
    path[max(prefix, 0)] = _DOT
    return copy(text, start, end, path, prefix + 1)


@helper
def _read_scalar(text: np.ndarray, at: int, last: int, stride: int) -> tuple[int, int, int, int]:
    """A value's type, the position after it, and the span of what it says, which ends at -1 on a fault."""
    if byte(text, at) == QUOTE:
        after, start, end = read_string(text, at + 1, stride)
        return STRING, after, start, end
    bits = load(text, at)
    if bits & _FOUR_BYTES == _NULL:
        return NULL, at + 4, at, at
    if bits & _FOUR_BYTES == _TRUE:
        return STRING, at + 4, at, at + 4
    if bits & _FIVE_BYTES == _FALSE:
        return STRING, at + 5, at, at + 5
    end = number_end(text, at, last)
    if end >= 0:
        return NUMBER, end, at, end
    # These are not JSON, but Python writes them for numbers that are missing.
    if bits & _THREE_BYTES == _NAN:
        return NULL, at + 3, at, at
    unsigned = at + (byte(text, at) == MINUS)
    return (NULL, unsigned + 8, at, at) if load(text, unsigned) == _INFINITY else (NULL, at, at, -1)


@helper
def holds_object(text: np.ndarray, start: int, end: int) -> bool:
    """Whether a text begins as an object does, or a list of them."""
    while start < end and (byte(text, start) <= 0x20 or byte(text, start) == OPEN_LIST):
        start += 1
    return start < end and byte(text, start) == OPEN_OBJECT


@helper
def after_spaces(text: np.ndarray, at: int) -> int:
    while byte(text, at) <= 0x20 and 0x100002600 >> byte(text, at) & 1:  # space, tab, CR and LF
        at += 1
    return at


@helper
def mark(
    marks: np.ndarray, role: int, kind: int, start: int, end: int, first: int, after: int, member: int
) -> None:
    slot = (role >> SLOT_SHIFT) - 1
    if not (role & RESPELLED and marks[slot, TYPE] != MISSING):
        marks[slot, TYPE], marks[slot, TEXT_START], marks[slot, TEXT_END] = kind, start, end
        marks[slot, RAW_START], marks[slot, RAW_END], marks[slot, MEMBER] = first, after, member
