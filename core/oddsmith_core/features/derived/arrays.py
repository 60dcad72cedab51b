"""What a list's items lose when they are all values of one field: their places, and what belongs together.

A vector of numbers gets a field for each position. An object in a list has a *key*, the member that says
what it is about, and each other value in it is paired with the key's.
"""

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.cells import CUT, END, NUMBER, SKIPPED, START
from oddsmith_core.features.derived.fields import (
    FIRST_POSITION,
    FOR,
    PAIRED,
    add,
    add_named,
    add_written,
    has_room,
)
from oddsmith_core.features.numbers import MINUS, after_digits, is_digit, is_number, read_number, write_digits
from oddsmith_core.features.tree import (
    CONTAINERS,
    KEY_CELL,
    KEY_RANK,
    LIST,
    NAME_END,
    NAME_START,
    NONE,
    OBJECT,
    PARENT,
    POSITION,
    SIZE,
    SPARE,
    Tree,
)
from oddsmith_core.kernels.bytes import FIRST_BYTES, byte, copy, helper, load, store
from oddsmith_core.kernels.jit import bare_kernel

U = np.uint64

_LEAST_ID = 1000
_KEY_NAMES = b"type kind key metric id name source".split()
"""The names that make a member its object's key, best first. After them come any text and any number."""
_KEY_WORDS = np.array([int.from_bytes(name, "little") for name in _KEY_NAMES], U)
_ID, _NAME, _ANY_TEXT = _KEY_NAMES.index(b"id"), _KEY_NAMES.index(b"name"), len(_KEY_NAMES)
_RANK_SHIFT = 48
_NO_RANK = 2**62
_KEY_BYTES = 31
"""A longer value, such as a UUID, names one thing only."""
_VALUE_BYTES = 128
_FEW_MEMBERS = 4
_LOWER_CASE = U(0x2020202020202020)
_ABOUT = U(int.from_bytes(b"~2^", "little"))
_SPACE, _UNDERSCORE, _A, _Z = b" _az"


@bare_kernel
def derive_from_arrays(tree: Tree, count: int) -> None:
    """From the lists that hold the first `count` cells."""
    containers, listed = tree.containers, False
    for row in range(tree.used[CONTAINERS]):
        containers[row, KEY_CELL], containers[row, KEY_RANK] = NONE, _NO_RANK
        listed |= _is_listed_object(containers, row)
        first, last = containers[row, START], containers[row, END]
        if containers[row, CUT] == LIST and _is_vector(tree, row, first, last):
            for cell in range(first, last):
                position = tree.cells[cell, POSITION]
                if position < limits.POSITIONS:
                    add(tree, cell, FIRST_POSITION + position, tree.cells[cell, START], tree.cells[cell, END])
    if listed:
        _choose_keys(tree, count)
        for cell in range(count):
            if tree.cells[cell, CUT] <= NUMBER and tree.cells[cell, PARENT] != NONE and has_room(tree):
                _pair(tree, cell)


@helper
def _is_listed_object(containers: np.ndarray, row: int) -> bool:
    if row == NONE or containers[row, CUT] != OBJECT or containers[row, PARENT] == NONE:
        return False
    return containers[containers[row, PARENT], CUT] == LIST


@helper
def _is_vector(tree: Tree, row: int, first: int, last: int) -> bool:
    """Whether a list has only numbers, and those are not a set of ids: whole, and large or rising."""
    text, cells = tree.text, tree.cells
    whole = rising = large = True
    previous = -1.0
    for cell in range(first, last):
        start, end = cells[cell, START], cells[cell, END]
        unquoted = cells[cell, CUT] == NUMBER or (cells[cell, CUT] == SKIPPED and is_number(text, start, end))
        if cells[cell, PARENT] != row or not unquoted:
            return False
        whole = whole and after_digits(text, start, end) == end
        if whole:
            value = read_number(text, start, end, False)[1]
            rising, large, previous = rising and value > previous, large and not value < _LEAST_ID, value
    return tree.containers[row, SIZE] > 1 and not (whole and (rising or large))


@helper
def _choose_keys(tree: Tree, count: int) -> None:
    """Give each listed object its key. A container without one takes that of the container around it."""
    cells, containers = tree.cells, tree.containers
    for cell in range(count):
        row = cells[cell, PARENT]
        if cells[cell, CUT] <= NUMBER and _is_listed_object(containers, row):
            alone = containers[containers[row, PARENT], SIZE] == 1
            rank, start = _rank(tree, cell, alone, containers[row, SIZE]), cells[cell, START]
            # An id that only numbers the one object of a list, as in OpenRTB's `imp`, says nothing of it.
            numbered = alone and cells[cell, END] == start + 1 and is_digit(byte(tree.text, start))
            if rank < containers[row, KEY_RANK]:
                containers[row, KEY_RANK] = rank
                containers[row, KEY_CELL] = NONE if numbered and rank >> _RANK_SHIFT == _ID else cell
    for row in range(tree.used[CONTAINERS]):
        if containers[row, KEY_CELL] == NONE and containers[row, PARENT] != NONE:
            containers[row, KEY_CELL] = containers[containers[row, PARENT], KEY_CELL]


@helper
def _rank(tree: Tree, cell: int, alone: bool, members: int) -> int:
    """How fit a member is to be the key, the least first. Ties go by the alphabet, never by order."""
    text, start, end = tree.text, tree.cells[cell, START], tree.cells[cell, END]
    rank, digits = _name_rank(tree, cell), after_digits(text, start, end) == end
    if end - start > _KEY_BYTES or (not digits and is_number(text, start, end)):
        return _NO_RANK
    if alone and rank == _ANY_TEXT and (digits or members > _FEW_MEMBERS):  # It is likely just nested.
        return _NO_RANK
    rank += rank == _ANY_TEXT and digits
    first, last = tree.cells[cell, NAME_START], tree.cells[cell, NAME_END]
    for at in range(first, first + _RANK_SHIFT // 8):
        rank = rank << 8 | (byte(text, at) if at < last else 0)
    return rank


@helper
def _name_rank(tree: Tree, cell: int) -> int:
    first, last = tree.cells[cell, NAME_START], tree.cells[cell, NAME_END]
    word = (load(tree.text, first) | _LOWER_CASE) & FIRST_BYTES[min(last - first, 8)]
    for rank in range(len(_KEY_WORDS)):
        if word == _KEY_WORDS[rank]:
            return rank
    return _ANY_TEXT


@helper
def _pair(tree: Tree, cell: int) -> None:
    text, cells, containers = tree.text, tree.cells, tree.containers
    row, start, end = cells[cell, PARENT], cells[cell, START], cells[cell, END]
    key = containers[row, KEY_CELL]
    if key == cell:  # A key is paired with that of the object around its own.
        key = containers[containers[row, PARENT], KEY_CELL]
    if key == NONE or end - start > _VALUE_BYTES:
        return
    first, last = cells[key, START], cells[key, END]
    value = read_number(text, start, end, True)[1] if is_number(text, start, end) else np.nan
    fractional = value - np.floor(value) > 0
    if not np.isnan(value) and cells[key, PARENT] == row and _name_rank(tree, cell) != _ID:
        # In {"type": "view", "value": 0.9} the key says what was measured, so it names a numeric field.
        rank = containers[row, KEY_RANK] >> _RANK_SHIFT
        if (rank < _ID or (rank == _NAME and containers[row, SIZE] == 2)) and _is_word(text, first, last):
            add_named(tree, cell, FOR, first, last, start, end)
            return
    if fractional and containers[row, CUT] == LIST:  # A vector has its positions.
        return
    at = copy(text, first, last, text, tree.used[SPARE])
    text[at] = _SPACE
    if fractional:
        at = _write_magnitude(text, at + 1, value)
    elif 0 <= value < 1e15:
        at = write_digits(text, at + 1, int(value))
    else:
        at = copy(text, start, end, text, at + 1)
    add_written(tree, cell, PAIRED, at)


@helper
def _is_word(text: np.ndarray, start: int, end: int) -> bool:
    """Whether a value can be part of a field's name. One with many digits may be one of millions."""
    digits = 0
    for at in range(start, end):
        code = byte(text, at)
        digits += is_digit(code)
        if not (_A <= code | 0x20 <= _Z or is_digit(code) or code == _UNDERSCORE or code == MINUS):  # noqa: SIM109
            return False
    return digits <= 2


@helper
def _write_magnitude(text: np.ndarray, at: int, value: float) -> int:
    """A fraction seldom comes again, so it is written as the power of two below it: 5.3 is `~2^2`."""
    power = int(np.float64(abs(value)).view(np.int64) >> 52) - 1023
    text[at] = MINUS
    at += value < 0
    store(text, at, _ABOUT)
    text[at + 3] = MINUS
    return write_digits(text, at + 3 + (power < 0), abs(power))
