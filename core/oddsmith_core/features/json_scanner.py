"""Reads a batch of records, as JSON or as a table's packed rows, into their keys and marks.

Each record in turn is laid out as a `tree`, gains the JSON inside its strings and its `derived` cells, and
is cut into keys. So one tree serves all, and stays in the cache. A packed row gives what its JSON would.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features import limits
from oddsmith_core.features.alphabet import alphabet
from oddsmith_core.features.cells import (
    CUT,
    END,
    FIELD,
    NUMBER,
    SKIPPED,
    START,
    STRING,
    Cells,
    cut_event,
    put_cell,
)
from oddsmith_core.features.derived import fields
from oddsmith_core.features.derived.arrays import derive_from_arrays
from oddsmith_core.features.derived.values import derive_from_values, may_derive
from oddsmith_core.features.json_walker import (
    BAD_JSON,
    LONG_NAME,
    MARK_COLUMNS,
    MEMBER,
    NAME_CACHE_SHAPE,
    NOT_OBJECT,
    OPEN_OBJECT,
    ROLE,
    TOO_DEEP,
    TOO_LONG,
    TOO_MANY,
    WALK_COLUMNS,
    after_spaces,
    holds_object,
    mark,
    walk,
)
from oddsmith_core.features.numbers import NINE
from oddsmith_core.features.packed import Header, read_cell, write_cell
from oddsmith_core.features.roles import (
    HIDDEN,
    HIDDEN_INSIDE,
    HOLDER,
    SLOT_SHIFT,
    role_inside,
    role_of,
    role_table,
)
from oddsmith_core.features.strings import MOST_ESCAPED
from oddsmith_core.features.tree import (
    CELLS,
    CONTAINERS,
    LIST,
    NODE_COLUMNS,
    NONE,
    PARENT,
    SPARE,
    Tree,
    put_origin,
    write_name,
)
from oddsmith_core.kernels.bytes import PADDING, byte, helper, padded
from oddsmith_core.kernels.jit import bare_kernel
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64

_FAULTS = {
    BAD_JSON: ("bad_json", "not valid JSON in UTF-8, at byte {at}"),
    NOT_OBJECT: ("bad_json", "not a JSON object: it must begin with {{"),
    TOO_LONG: ("too_large", f"the record is larger than {limits.RECORD_BYTES >> 20} MB"),
    TOO_DEEP: ("too_deep", f"nested deeper than {limits.DEPTH} levels, at byte {{at}}"),
    TOO_MANY: ("too_large", f"more than {limits.VALUES:,} fields and list items; --ignore some"),
    LONG_NAME: ("too_large", f"a field's name is longer than {limits.NAME_BYTES} bytes, at byte {{at}}"),
}
_COPIES = 2 + limits.JSON_IN_STRINGS
"""The records themselves, their decoded strings, and those of each level of JSON inside strings."""
_FIELD, _NAME_START, _NAME_END, _ROLE = range(4)
"""What is kept of each column of a table."""
_NO_COLUMNS = _NO_SPANS = np.zeros((0, 4), np.int64)


@dataclass(frozen=True)
class Scan:
    """What was found in some records. A refused record has no keys, and no marks."""

    tree: Tree
    """Of the last record."""
    keys: Ragged
    """In the order of each record's cells, repeats included."""
    marks: np.ndarray
    """int64, shape (slots, records, `MARK_COLUMNS`). Their spans are of `text`."""
    rejections: list[Rejection]

    @property
    def text(self) -> np.ndarray:
        """The records, and after them what was decoded."""
        return self.tree.text

    @cached_property
    def cells(self) -> Cells:
        """The last record's."""
        count = self.tree.used[CELLS]
        return Cells(self.text, np.array([0, count]), self.tree.cells[:count])

    def field_name(self, cell: int) -> str:
        return fields.field_name(self.tree, cell)


class Scanner:
    """Finds cells, and marks the fields in `marked`. For one thread.

    Nothing in or under a `hidden` field becomes a cell. An `opaque` field gives none itself, but fields
    under it do. With `only_marks` there are no keys at all. The names in `any_case` also count in capitals.
    """

    def __init__(
        self,
        marked: Iterable[str],
        hidden: Collection[str] = (),
        opaque: Collection[str] = (),
        only_marks: bool = False,
        any_case: Collection[str] = (),
        derives: bool = True,
    ) -> None:
        self.slots = {name: slot for slot, name in enumerate(dict.fromkeys(marked))}
        self._root = HIDDEN | HIDDEN_INSIDE if only_marks else 0
        self._roles = role_table(self.slots, hidden, opaque, any_case)
        self._derived, self._derives = fields.new_cache(), derives

    def scan(self, records: Ragged, header: Header | None = None) -> Scan:
        """With a header, the records are packed rows."""
        if header and not header.readable:
            records, header = header.to_json(records), None
        count, size = len(records), len(records.values)
        # The text holds the copies, a table's names, the JSON of its marked cells, and derived values.
        stride = size + 2 * PADDING
        of_table = len(header.names.values) + MOST_ESCAPED * size + PADDING if header else 0
        text = padded(records.values, spare=_COPIES * stride - size + of_table + limits.DERIVED_BYTES)
        columns = _NO_COLUMNS
        if header:
            bounds = header.names.starts + _COPIES * stride
            text[bounds[0] : bounds[-1]] = header.names.values
            columns = np.column_stack([header.fields, bounds[:-1], bounds[1:], np.zeros_like(header.fields)])
        # A container that is kept takes two bytes and holds a cell. The others are still open.
        kept = min(int(records.lengths.max(initial=0)) // 2, limits.VALUES * limits.DEPTH)
        tree = Tree(
            text,
            np.empty((limits.VALUES + limits.DERIVED, NODE_COLUMNS), np.int64),
            np.empty((kept + limits.DEPTH, WALK_COLUMNS), np.int64),
            np.zeros(3, np.int64),
        )
        given = *tree, np.array(records.starts, np.int64), stride, columns, self._roles, self._root
        path, name_cache = np.empty(2 * limits.NAME_BYTES, np.uint8), np.zeros(NAME_CACHE_SHAPE, np.int64)
        scratch = alphabet(), _NO_SPANS, path, name_cache, self._derived, self._derives
        marks = np.zeros((len(self.slots), count, MARK_COLUMNS), np.int64)
        faults, starts = np.zeros((count, 2), np.int64), np.zeros(count + 1, np.int64)
        keys, done = np.empty(size // 4 + limits.FEATURES, U), 0
        while (done := _scan(*given, *scratch, marks, faults, starts, keys, done)) < count:
            keys = np.concatenate([keys, np.empty_like(keys)])
        rejections = []
        for index in faults[:, 0].nonzero()[0].tolist():
            marks[:, index] = 0
            kind, detail = _FAULTS[faults[index, 0]]
            rejections.append(Rejection(index, kind, detail.format(at=faults[index, 1])))
        return Scan(tree, Ragged(starts, keys[: starts[-1]]), marks, rejections)


@bare_kernel
def _scan(
    text: np.ndarray,
    cells: np.ndarray,
    containers: np.ndarray,
    used: np.ndarray,
    bounds: np.ndarray,
    stride: int,
    columns: np.ndarray,
    roles: np.ndarray,
    root: int,
    letters: np.ndarray,
    no_spans: np.ndarray,
    path: np.ndarray,
    name_cache: np.ndarray,
    derived: np.ndarray,
    derives: bool,
    marks: np.ndarray,
    faults: np.ndarray,
    starts: np.ndarray,
    keys: np.ndarray,
    i: int,
) -> int:
    """Read records from `i` on while `keys` has room for one more. Returns the first that is left."""
    tree = Tree(text, cells, containers, used)
    for column in columns:
        column[_ROLE] = role_of(roles, column[_FIELD])
    while i < len(faults) and starts[i] + limits.FEATURES <= len(keys):
        start, end = bounds[i], bounds[i + 1]
        used[CELLS], used[CONTAINERS], used[SPARE] = 0, 0, len(text) - limits.DERIVED_BYTES
        fault, at = 0, start
        if end - start > limits.RECORD_BYTES:
            fault = TOO_LONG
        elif len(columns):
            _walk_packed(tree, start, columns[-1, _NAME_END] + MOST_ESCAPED * start, columns, marks[:, i])
        else:
            following, text[end] = text[end], 0
            fault, at = NOT_OBJECT, after_spaces(text, start)
            if byte(text, at) == OPEN_OBJECT:
                fault, at = walk(tree, at, end, stride, NONE, root, roles, path, -1, name_cache, marks[:, i])
            text[end] = following
        faults[i, 0], faults[i, 1] = fault, at - start

        derivable = False
        for row in range(U(used[CONTAINERS])):
            derivable |= containers[row, CUT] == LIST
        for cell in range(U(used[CELLS])):
            derivable |= may_derive(text, cells[cell, START], cells[cell, END])
        if derivable and derives:
            _derive(tree, stride, root, roles, path, name_cache, derived, marks[:, i])
        output = keys[starts[i] : starts[i] + limits.FEATURES]
        starts[i + 1] = starts[i] + cut_event(text, cells[: used[CELLS]], letters, output, no_spans)
        i += 1
    return i


@helper
def _walk_packed(tree: Tree, at: int, spare: int, columns: np.ndarray, marks: np.ndarray) -> None:
    """The JSON of marked cells is written at `spare`."""
    text, count = tree.text, 0
    for column in range(len(columns)):
        start, at, quoted = read_cell(text, at)
        kind = STRING if quoted or byte(text, start) > NINE else NUMBER
        role = columns[column, _ROLE]
        if role >> SLOT_SHIFT and start < at:
            first, spare = spare, write_cell(text, start, at, quoted, text, spare)
            mark(marks, role, kind, start, at, first, spare, first)
        if role & HOLDER and holds_object(text, start, at):
            kind, role = SKIPPED, 0
        # A cell that does not count is written over. A branch would often be guessed wrong.
        put_cell(tree.cells, count, columns[column, _FIELD], kind, start, at)
        put_origin(tree.cells, count, NONE, columns[column, _NAME_START], columns[column, _NAME_END], column)
        count += (start < at) & (not role & HIDDEN)
    tree.used[CELLS] = count


@bare_kernel
def _derive(
    tree: Tree,
    stride: int,
    root: int,
    roles: np.ndarray,
    path: np.ndarray,
    name_cache: np.ndarray,
    cache: np.ndarray,
    marks: np.ndarray,
) -> None:
    _walk_strings(tree, stride, root, roles, path, name_cache, marks)
    count = tree.used[CELLS]
    derive_from_values(tree, count)
    if tree.used[CONTAINERS]:
        derive_from_arrays(tree, count)
    fields.assign_fields(tree, roles, path, cache)


@helper
def _walk_strings(
    tree: Tree,
    stride: int,
    root: int,
    roles: np.ndarray,
    path: np.ndarray,
    name_cache: np.ndarray,
    marks: np.ndarray,
) -> None:
    """Read each string that is an object or a list as if it stood there without its quotes."""
    text, cells, first = tree.text, tree.cells, 0
    for _ in range(limits.JSON_IN_STRINGS):
        last = tree.used[CELLS]
        for cell in range(first, last):
            cut, opening = cells[cell, CUT], byte(text, cells[cell, START])
            if cut != SKIPPED and (opening | 0x20 != OPEN_OBJECT or cut != STRING):
                continue
            field, parent, end = cells[cell, FIELD], cells[cell, PARENT], cells[cell, END]
            start = after_spaces(text, cells[cell, START])
            length = write_name(tree, cell, path, limits.SOURCE_NAME_BYTES)
            if length < 0 or byte(text, start) | 0x20 != OPEN_OBJECT:
                continue
            role = role_of(roles, field) & (HIDDEN | HIDDEN_INSIDE | HOLDER)
            role |= role_inside(root if parent == NONE else tree.containers[parent, ROLE])
            before, following, text[end] = tree.used[CELLS], text[end], 0
            fault, _ = walk(tree, start, end, stride, cell, role, roles, path, length, name_cache, marks)
            text[end] = following
            for slot in range(len(marks) if fault else 0):
                if start <= marks[slot, MEMBER] < end:
                    for column in range(MARK_COLUMNS):
                        marks[slot, column] = 0
            # A list's items get a field of their own, as the string's field has the whole text.
            for item in range(before, tree.used[CELLS]):
                if cells[item, FIELD] == field and cells[item, CUT] != SKIPPED:
                    cells[item, CUT] = SKIPPED
                    fields.add(tree, item, fields.ITEMS, cells[item, START], cells[item, END])
        first = last
