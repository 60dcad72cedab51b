"""Derived cells, and the names of their fields.

In a derived cell, `PARENT` is the cell that it comes from, `POSITION` is its suffix, and the span of its
name holds any text that follows the suffix. A suffix from `FIRST_POSITION` on is a place in a vector.
"""

import re

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.cells import CATEGORY, CUT, DERIVED_CUTS, FIELD, IGNORED, QUANTITY, put_cell
from oddsmith_core.features.murmur import murmur
from oddsmith_core.features.numbers import write_digits
from oddsmith_core.features.roles import HIDDEN, role_of
from oddsmith_core.features.tree import (
    CELLS,
    NAME_END,
    NAME_START,
    PARENT,
    POSITION,
    SPARE,
    Tree,
    name_of,
    put_origin,
    write_name,
)
from oddsmith_core.kernels.bytes import PADDING, copy, helper, padded
from oddsmith_core.kernels.mixing import GOLDEN
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64

_SUFFIXES = (
    *("hour", "weekday", "host", "subdomain", "domain", "tld", "section", "path"),
    *("net8", "net16", "net24", "net32", "net48", "net64", "platform", "system", "items", "paired", "for_"),
)
HOUR, WEEKDAY, HOST, SUBDOMAIN, DOMAIN, TLD, SECTION, PATH = range(8)
NET8, NET16, NET24, NET32, NET48, NET64, PLATFORM, SYSTEM, ITEMS, PAIRED, FOR = range(8, len(_SUFFIXES))
FIRST_POSITION = len(_SUFFIXES)

_DERIVED_NAME = re.compile(rf"(.*):(?:{'|'.join(_SUFFIXES)}[\w-]+|\d+)", re.DOTALL)
_SPELLINGS = Ragged.from_bytes([suffix.encode() for suffix in _SUFFIXES])
_LETTERS, _BOUNDS = padded(_SPELLINGS.values), _SPELLINGS.starts
_COLON = ord(":")
_MOST_WRITTEN = 512
"""The most bytes of spare text that the cells derived from one value need."""


def source_field(name: str) -> str:
    """The field that a derived field comes from. Any other name is its own source.

    >>> source_field("site.page:host"), source_field("emb:12"), source_field("dc:title")
    ('site.page', 'emb', 'dc:title')
    """
    derived = _DERIVED_NAME.fullmatch(name)
    return derived[1] if derived else name


def has_only_sizes(name: str) -> bool:
    """Whether a field is derived, and has its numbers' sizes but not their values."""
    return source_field(name) != name and name.rpartition(":")[2] not in _SUFFIXES


def field_name(tree: Tree, cell: int) -> str:
    """The name of any cell's field."""
    row = tree.cells[cell].tolist()
    if row[CUT] not in DERIVED_CUTS:
        return name_of(tree, cell)
    suffix = _SUFFIXES[row[POSITION]] if row[POSITION] < FIRST_POSITION else row[POSITION] - FIRST_POSITION
    more = str(tree.text.data[row[NAME_START] : row[NAME_END]], "ascii")
    return f"{name_of(tree, row[PARENT])}:{suffix}{more}"


def new_cache() -> np.ndarray:
    """For `assign_fields`: each row has a tag of a source and a suffix, their field's hash, and its role."""
    return np.zeros((2048, 3), np.int64)


@helper
def has_room(tree: Tree) -> bool:
    """Whether another value may be derived from."""
    return tree.used[CELLS] < len(tree.cells) and tree.used[SPARE] + _MOST_WRITTEN + PADDING < len(tree.text)


@helper
def add(tree: Tree, source: int, suffix: int, start: int, end: int) -> None:
    """Add a cell for a span of the text, unless that is empty or the cells are full."""
    add_named(tree, source, suffix, 0, 0, start, end)


@helper
def add_named(tree: Tree, source: int, suffix: int, first: int, last: int, start: int, end: int) -> None:
    """As `add`, with the text from `first` to `last` after the suffix."""
    count = tree.used[CELLS]
    if start < end and count < len(tree.cells):
        put_origin(tree.cells, count, source, first, last, suffix)
        tree.used[CELLS] = put_cell(tree.cells, count, 0, QUANTITY if suffix >= FOR else CATEGORY, start, end)


@helper
def add_written(tree: Tree, source: int, suffix: int, end: int) -> None:
    """Add a cell for what was written to the spare text, up to `end`."""
    add(tree, source, suffix, tree.used[SPARE], end)
    tree.used[SPARE] = end


@helper
def assign_fields(tree: Tree, roles: np.ndarray, path: np.ndarray, cache: np.ndarray) -> None:
    """Give each derived cell the hash of its field's name, and skip those of ignored fields."""
    cells = tree.cells
    in_path = length = 0
    for cell in range(U(tree.used[CELLS])):
        if not CATEGORY <= cells[cell, CUT] <= QUANTITY:
            continue
        source = cells[cell, PARENT]
        tag = U(cells[source, FIELD]) + U(cells[cell, POSITION] + 1) * GOLDEN
        if cells[cell, POSITION] == FOR:
            tag = murmur(tree.text, cells[cell, NAME_START], cells[cell, NAME_END], tag)
        known = cache[(tag >> U(32)) & U(len(cache) - 1)]
        if U(known[0]) != tag:
            if not length or cells[source, FIELD] != in_path:
                in_path = cells[source, FIELD]
                length = write_name(tree, source, path, limits.SOURCE_NAME_BYTES)
            field = _hash_name(tree.text, cells[cell], path, length) if length >= 0 else 0
            known[0], known[1], known[2] = tag, field, role_of(roles, field) if field else HIDDEN
        cells[cell, FIELD] = known[1]
        if known[2] & HIDDEN:
            cells[cell, CUT] = IGNORED


@helper
def _hash_name(text: np.ndarray, row: np.ndarray, path: np.ndarray, length: int) -> int:
    """`path` holds the source's name in its first `length` bytes."""
    suffix = row[POSITION]
    path[length] = _COLON
    if suffix < FIRST_POSITION:
        length = copy(_LETTERS, _BOUNDS[suffix], _BOUNDS[suffix + 1], path, length + 1)
    else:
        length = write_digits(path, length + 1, suffix - FIRST_POSITION)
    length = copy(text, row[NAME_START], row[NAME_END], path, length)
    return np.int64(murmur(path, 0, length, U(0)))  # type: ignore[return-value]
