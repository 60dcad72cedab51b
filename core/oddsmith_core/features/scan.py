"""A strict walk over raw JSON objects, which builds no Python object.

Each value becomes a cell under its dotted name. A field with a *role* (the id, the label, a passed field)
is also *marked*: its place is noted in a slot of its own. While a record is read, a zero stands after its
last byte. That is valid nowhere in JSON, so no loop needs to test for the end.

Records mostly repeat their names in one order. So the name that last followed each field is kept as its
*sequel*, and where the same bytes come again they need not be read.

A table's packed rows give the cells and marks that their JSON would.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features import limits
from oddsmith_core.features.alphabet import alphabet
from oddsmith_core.features.cells import CELL_COLUMNS, CUT, NUMBER, STRING, Cells, cut_event, put_cell
from oddsmith_core.features.memory import PADDING, byte, copy, helper, load, padded, same
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import NINE, number_end
from oddsmith_core.features.packed import Header, read_cell, write_cell
from oddsmith_core.features.strings import MOST_ESCAPED, QUOTE, read_string
from oddsmith_core.jit import bare_kernel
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
_SEQUELS = 1024
_PLACE, _LENGTH, _CONTEXT, _FIELD, _ROLE = range(5)
"""A sequel's columns: the span from its name to its value, the object it was in, and what the name means."""
_NO_FIELDS, _NO_SPANS = np.zeros(0, np.int64), np.zeros((0, 4), np.int64)


@dataclass(frozen=True)
class Scan:
    """What was found in some records. A refused record has no keys, and no marks."""

    text: np.ndarray
    keys: Ragged
    """In the order of each record's cells, repeats included."""
    marks: np.ndarray
    """int64, shape (slots, records, 5). Their spans are of `text`."""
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

    def scan(self, records: Ragged, header: Header | None = None) -> Scan:
        """With a header, the records are packed rows."""
        if header and not header.readable:
            records, header = header.to_json(records), None
        return self._scan(records, header, np.empty((limits.VALUES, CELL_COLUMNS), np.int64))

    def cells(self, record: bytes) -> Cells:
        """The cells of one readable JSON record."""
        table = np.zeros((min(len(record), limits.VALUES), CELL_COLUMNS), np.int64)
        text, count = (
            self._scan(Ragged.from_bytes([record]), None, table).text,
            np.count_nonzero(table[:, CUT]),
        )
        return Cells(text, np.array([0, count]), table[:count])

    def _scan(self, records: Ragged, header: Header | None, table: np.ndarray) -> Scan:
        """Each record's cells are cut at once, so that one `table` serves all and stays in the cache."""
        count, size = len(records), len(records.values)
        fields, growth = (_NO_FIELDS, 1) if header is None else (header.fields, MOST_ESCAPED)
        text = padded(records.values, spare=growth * size + PADDING)
        marks, faults = np.zeros((len(self.slots), count, 5), np.int64), np.zeros((count, 2), np.int64)
        starts, keys = np.zeros(count + 1, np.int64), np.empty(size // 4 + limits.FEATURES, U)
        given = (
            text,
            np.array(records.starts, np.int64),
            fields,
            self._roles,
            self._root,
            alphabet(),
            _NO_SPANS,
        )
        path, stack = (
            np.empty(limits.NAME_BYTES + 2 * PADDING, np.uint8),
            np.empty((limits.DEPTH, 5), np.int64),
        )
        scratch = table, path, stack, np.zeros((_SEQUELS, 5), np.int64)
        done = 0
        while (done := _scan(*given, *scratch, marks, faults, starts, keys, done)) < count:
            keys = np.concatenate([keys, np.empty_like(keys)])
        rejections = []
        for index in faults[:, 0].nonzero()[0].tolist():
            marks[:, index] = 0
            kind, detail = _FAULTS[faults[index, 0]]
            rejections.append(Rejection(index, kind, detail.format(at=faults[index, 1])))
        return Scan(text, Ragged(starts, keys[: starts[-1]]), marks, rejections)


@bare_kernel
def _scan(
    text: np.ndarray,
    bounds: np.ndarray,
    fields: np.ndarray,
    roles: np.ndarray,
    root: int,
    letters: np.ndarray,
    no_spans: np.ndarray,
    table: np.ndarray,
    path: np.ndarray,
    stack: np.ndarray,
    sequels: np.ndarray,
    marks: np.ndarray,
    faults: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    i: int,
) -> int:
    """Read records from `i` on while `keys` has room for one more. Returns the first that is left."""
    while i < len(faults) and starts[i] + limits.FEATURES <= len(keys):
        start, end = bounds[i], bounds[i + 1]
        if end - start > limits.RECORD_BYTES:
            fault, at, count = _TOO_LONG, start, 0
        elif len(fields):
            spare = bounds[-1] + PADDING + MOST_ESCAPED * start
            fault, at, count = 0, end, _walk_packed(text, start, spare, fields, roles, table, marks[:, i])
        else:
            following = text[end]
            text[end] = 0
            fault, at, count = _walk(text, start, end, roles, root, path, stack, sequels, table, marks[:, i])
            text[end] = following
        faults[i, 0], faults[i, 1] = fault, at - start
        room = keys[starts[i] : starts[i] + limits.FEATURES]
        starts[i + 1] = starts[i] + (0 if fault else cut_event(text, table[:count], letters, room, no_spans))
        i += 1
    return i


@helper
def _walk_packed(
    text: np.ndarray,
    at: int,
    spare: int,
    fields: np.ndarray,
    roles: np.ndarray,
    table: np.ndarray,
    marks: np.ndarray,
) -> int:
    """Read one row, and count its cells. The JSON of marked ones is written at `spare`."""
    count = 0
    for column in range(len(fields)):
        start, at, quoted = read_cell(text, at)
        kind = STRING if quoted or byte(text, start) > NINE else NUMBER
        role = _role_of(roles, fields[column])
        if role >> _SLOT_SHIFT and start < at:
            first, spare = spare, write_cell(text, start, at, quoted, text, spare)
            _mark(marks, role, kind, start, at, first, spare)
        # A cell that does not count is written over. A branch would often be guessed wrong.
        put_cell(table, count, fields[column], kind, start, at)
        count += (start < at) & (not role & _HIDDEN)
    return count


@helper
def _walk(
    text: np.ndarray,
    at: int,
    last: int,
    roles: np.ndarray,
    role: int,
    path: np.ndarray,
    stack: np.ndarray,
    sequels: np.ndarray,
    table: np.ndarray,
    marks: np.ndarray,
) -> tuple[int, int, int]:
    """Read one record, a value each turn. Returns a fault or 0, the position, and its count of cells."""
    at = _after_spaces(text, at)
    if byte(text, at) != _OPEN_OBJECT:
        return _NOT_OBJECT, at, 0
    # `path` holds the value's name in its first `named` bytes, and the enclosing object's in `prefix`.
    count = depth = closer = field = prefix = inherited = 0
    named = -1
    while True:
        sequel, context = U(field & _SEQUELS - 1), stack[U(max(depth - 1, 0)), 2] + prefix
        if closer == _CLOSE_OBJECT and _comes_again(text, at, sequels, sequel, context):
            at += sequels[sequel, _LENGTH]
            field, role = sequels[sequel, _FIELD], sequels[sequel, _ROLE] | inherited
        elif closer == _CLOSE_OBJECT:
            place = at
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
            role = _role_of(roles, field)
            sequels[sequel, _PLACE], sequels[sequel, _LENGTH] = place, at - place
            sequels[sequel, _CONTEXT], sequels[sequel, _FIELD], sequels[sequel, _ROLE] = context, field, role
            role |= inherited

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
                if count == limits.VALUES:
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
def _comes_again(text: np.ndarray, at: int, sequels: np.ndarray, sequel: np.uint64, context: int) -> bool:
    """Whether a sequel stands at `at`, with a scalar for its value. A container needs its name in `path`."""
    length = sequels[sequel, _LENGTH]
    if (
        not length
        or sequels[sequel, _CONTEXT] != context
        or not same(text, at, sequels[sequel, _PLACE], length)
    ):
        return False
    return bool((byte(text, at + length) > 0x20) & (byte(text, at + length) | 0x20 != _OPEN_OBJECT))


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
    place = U(field & len(roles) - 1)
    while roles[place, 1] and roles[place, 0] != field:
        place = place + U(1) & U(len(roles) - 1)
    return roles[place, 1]


@helper
def _inside(role: int) -> int:
    return _HIDDEN | _HIDDEN_INSIDE if role & _HIDDEN_INSIDE else 0


@helper
def _mark(marks: np.ndarray, role: int, kind: int, start: int, end: int, first: int, after: int) -> None:
    slot = (role >> _SLOT_SHIFT) - 1
    marks[slot, TYPE], marks[slot, START], marks[slot, END] = kind, start, end
    marks[slot, RAW_START], marks[slot, RAW_END] = first, after
