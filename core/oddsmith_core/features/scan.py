"""A strict walk over raw JSON objects, which builds no Python object.

Each value becomes a cell under its dotted name. A field with a *role* (the id, the label, a passed field)
is also *marked*: its place is noted in a slot of its own. While a record is read, a zero stands after its
last byte. That is valid nowhere in JSON, so no loop needs to test for the end.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features import limits
from oddsmith_core.features.cells import CELL_COLUMNS, NUMBER, STRING, Cells, put_cell
from oddsmith_core.features.memory import PADDING, byte, copy, helper, load, padded
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import number_end
from oddsmith_core.features.strings import QUOTE, read_string
from oddsmith_core.jit import kernel
from oddsmith_core.keys import field_hash
from oddsmith_core.ragged import Ragged

U = np.uint64

TYPE, START, END, RAW_START, RAW_END = range(5)
"""A mark's columns: the value's type, the span of what it says, and the span of its JSON."""
MISSING, NULL, CONTAINER = 0, -1, -2
"""Types, beside `STRING` (which `true` and `false` are too) and `NUMBER`."""

_BAD_JSON, _NOT_OBJECT, _TOO_LONG, _TOO_DEEP, _TOO_MANY, _LONG_NAME = range(1, 7)
_FAULTS = {
    _BAD_JSON: ("bad_json", "not valid JSON in UTF-8, at byte {at}"),
    _NOT_OBJECT: ("bad_json", "not a JSON object: it must begin with {{"),
    _TOO_LONG: ("too_large", f"the record is larger than {limits.RECORD_BYTES >> 20} MB"),
    _TOO_DEEP: ("too_deep", f"nested deeper than {limits.DEPTH} levels, at byte {{at}}"),
    _TOO_MANY: ("too_large", f"more than {limits.VALUES:,} fields and list items; --ignore some"),
    _LONG_NAME: ("too_large", f"a field's name is longer than {limits.NAME_BYTES} bytes, at byte {{at}}"),
}

# A role is these bits, and above them its slot, counted from 1.
_HIDDEN, _HIDDEN_INSIDE, _SLOT_SHIFT = 1, 2, 2
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _COMMA, _COLON, _DOT = b"{}[,:."
_TRUE, _FALSE, _NULL = (U(int.from_bytes(word, "little")) for word in (b"true", b"false", b"null"))
_FOUR_BYTES, _FIVE_BYTES = U(2**32 - 1), U(2**40 - 1)


@dataclass(frozen=True)
class Scan:
    """What was found in some records. A refused record has no cells, and no marks."""

    cells: Cells
    marks: np.ndarray
    """int64, shape (records, slots, 5)."""
    rejections: list[Rejection]


class Scanner:
    """Finds cells, and marks the fields in `marked`.

    Nothing in or under a `hidden` field becomes a cell. An `opaque` field gives none itself, but fields
    under it do. With `only_marks` there are no cells at all.
    """

    def __init__(
        self,
        marked: Iterable[str],
        hidden: Collection[str] = (),
        opaque: Collection[str] = (),
        only_marks: bool = False,
    ) -> None:
        self.slots = {name: slot for slot, name in enumerate(dict.fromkeys(marked))}
        self._root = _HIDDEN | _HIDDEN_INSIDE if only_marks else 0
        names = sorted({*self.slots, *hidden, *opaque})
        self._roles = np.zeros((256 << len(names).bit_length(), 2), np.int64)
        for name in names:
            role = (self.slots.get(name, -1) + 1) << _SLOT_SHIFT
            role |= _HIDDEN | _HIDDEN_INSIDE if name in hidden else _HIDDEN if name in opaque else 0
            place = field_hash(name) % len(self._roles)
            while self._roles[place, 1]:
                place = (place + 1) % len(self._roles)
            self._roles[place] = U(field_hash(name)).view(np.int64), role

    def scan(self, records: Ragged) -> Scan:
        count, size = len(records), len(records.values)
        text = padded(records.values, spare=size + PADDING)
        table = np.empty((min(size // 2, count * limits.VALUES) + 1, CELL_COLUMNS), np.int64)
        marks = np.zeros((count, len(self.slots), 5), np.int64)
        starts, faults = np.zeros(count + 1, np.int64), np.zeros((count, 2), np.int64)
        path, stack = (
            np.empty(limits.NAME_BYTES + 2 * PADDING, np.uint8),
            np.empty((limits.DEPTH, 5), np.int64),
        )
        bounds = np.array(records.starts, np.int64)
        _scan(text, bounds, self._roles, self._root, path, stack, table, starts, marks, faults)
        rejections = []
        for index in np.flatnonzero(faults[:, 0]).tolist():
            marks[index] = 0
            kind, detail = _FAULTS[faults[index, 0]]
            rejections.append(Rejection(index, kind, detail.format(at=faults[index, 1])))
        return Scan(Cells(text, starts, table), marks, rejections)


@kernel
def _scan(
    text: np.ndarray,
    bounds: np.ndarray,
    roles: np.ndarray,
    root: int,
    path: np.ndarray,
    stack: np.ndarray,
    table: np.ndarray,
    starts: np.ndarray,
    marks: np.ndarray,
    faults: np.ndarray,
) -> None:
    for i in range(len(bounds) - 1):
        start, end = bounds[i], bounds[i + 1]
        following = text[end]
        text[end] = 0
        fault, at, count = _walk(text, start, end, roles, root, path, stack, table, starts[i], marks[i])
        text[end] = following
        faults[i, 0], faults[i, 1] = fault, at - start
        starts[i + 1] = starts[i] if fault else count


@helper
def _walk(
    text: np.ndarray,
    at: int,
    last: int,
    roles: np.ndarray,
    role: int,
    path: np.ndarray,
    stack: np.ndarray,
    table: np.ndarray,
    count: int,
    marks: np.ndarray,
) -> tuple[int, int, int]:
    """Read one record, a value each turn. Returns a fault or 0, the position, and the cells so far."""
    if last - at > limits.RECORD_BYTES:
        return _TOO_LONG, at, 0
    at = _after_spaces(text, at)
    if byte(text, at) != _OPEN_OBJECT:
        return _NOT_OBJECT, at, 0
    most = count + limits.VALUES
    # `path` holds the value's name in its first `named` bytes, and the enclosing object's in `prefix`.
    depth = closer = field = prefix = inherited = 0
    named = -1
    while True:
        if closer == _CLOSE_OBJECT:
            if byte(text, at) != QUOTE:
                return _BAD_JSON, at, 0
            at, start, end = read_string(text, at + 1)
            at = _after_spaces(text, at)
            if end < 0 or byte(text, at) != _COLON:
                return _BAD_JSON, at, 0
            at = _after_spaces(text, at + 1)
            if prefix + 1 + end - start > limits.NAME_BYTES:
                return _LONG_NAME, at, 0
            named = copy(text, start, end, path, prefix + 1)
            if prefix < 0:
                field = np.int64(murmur(text, start, end, U(0)))  # type: ignore[assignment]
            else:
                path[prefix] = _DOT
                field = np.int64(murmur(path, 0, named, U(0)))  # type: ignore[assignment]
            role = _role_of(roles, field) | inherited

        first, code = at, byte(text, at)
        if code == _OPEN_OBJECT or code == _OPEN_LIST:  # noqa: SIM109
            if depth == limits.DEPTH:
                return _TOO_DEEP, at, 0
            closer, prefix = code + 2, named
            stack[depth, 0], stack[depth, 1], stack[depth, 2] = closer, prefix, field
            stack[depth, 3], stack[depth, 4] = role, first
            role = inherited = _inside(role)
            depth += 1
            at = _after_spaces(text, at + 1)
            if byte(text, at) != closer:
                continue
        else:
            kind, at, start, end = _read_scalar(text, at, last)
            if end < 0:
                return _BAD_JSON, at, 0
            if role >> _SLOT_SHIFT:
                _mark(marks, role, kind, start, end, first, at)
            if start < end and not role & _HIDDEN:
                if count == most:
                    return _TOO_MANY, at, 0
                count = put_cell(table, count, field, kind, start, end)
            at = _after_spaces(text, at)

        while byte(text, at) == closer:
            depth -= 1
            at += 1
            if stack[depth, 3] >> _SLOT_SHIFT:
                _mark(marks, stack[depth, 3], CONTAINER, stack[depth, 4], at, stack[depth, 4], at)
            at = _after_spaces(text, at)
            if depth == 0:
                return (0 if at == last else _BAD_JSON), at, count
            closer, prefix, field = stack[depth - 1, 0], stack[depth - 1, 1], stack[depth - 1, 2]
            role = inherited = _inside(stack[depth - 1, 3])
            named = prefix
        if byte(text, at) != _COMMA:
            return _BAD_JSON, at, 0
        at = _after_spaces(text, at + 1)


@helper
def _read_scalar(text: np.ndarray, at: int, last: int) -> tuple[int, int, int, int]:
    """A value's type, the position after it, and the span of what it says, which ends at -1 on a fault."""
    if byte(text, at) == QUOTE:
        after, start, end = read_string(text, at + 1)
        return STRING, after, start, end
    bits = load(text, at)
    if bits & _FOUR_BYTES == _NULL:
        return NULL, at + 4, at, at
    if bits & _FOUR_BYTES == _TRUE:
        return STRING, at + 4, at, at + 4
    if bits & _FIVE_BYTES == _FALSE:
        return STRING, at + 5, at, at + 5
    end = number_end(text, at, last)
    return NUMBER, max(at, end), at, end


@helper
def _after_spaces(text: np.ndarray, at: int) -> int:
    while byte(text, at) <= 0x20 and 0x100002600 >> byte(text, at) & 1:  # space, tab, CR and LF
        at += 1
    return at


@helper
def _role_of(roles: np.ndarray, field: int) -> int:
    place = field & len(roles) - 1
    while roles[place, 1] and roles[place, 0] != field:
        place = place + 1 & len(roles) - 1
    return roles[place, 1]


@helper
def _inside(role: int) -> int:
    return _HIDDEN | _HIDDEN_INSIDE if role & _HIDDEN_INSIDE else 0


@helper
def _mark(marks: np.ndarray, role: int, kind: int, start: int, end: int, first: int, after: int) -> None:
    slot = (role >> _SLOT_SHIFT) - 1
    marks[slot, TYPE], marks[slot, START], marks[slot, END] = kind, start, end
    marks[slot, RAW_START], marks[slot, RAW_END] = first, after
