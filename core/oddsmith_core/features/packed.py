"""A table's rows, *packed*: half the bytes of their JSON, and far less work to read.

A packed row has a cell for each column, and no names. A cell begins with a byte that holds its length
and whether it is text, as against JSON already. A packed row means what `Header.to_json` makes of it.
"""

from collections.abc import Sequence

import numpy as np
import orjson

from oddsmith_core.data.feature_keys import field_hash
from oddsmith_core.features import limits
from oddsmith_core.features.strings import BACKSLASH, MOST_ESCAPED, QUOTE, write_string
from oddsmith_core.kernels.bytes import byte, copy, helper, load, padded, store
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64
_LONG = 127
"""In the place of a length: the true one is in the next eight bytes."""
_SPACE, _OPEN, _CLOSE = b" {}"


class Header:
    """The names of a table's columns. `nested` says that some hold lists or objects.

    >>> cells = Ragged.from_bytes([b" a ", b"", b"7", b"8", bytes(16)])
    >>> Header(["site", "n"]).to_json(pack(cells, [True, False])).to_bytes()
    [b'{"site":"a","n":7}', b'{"n":8}']
    """

    def __init__(self, names: Sequence[str], nested: bool = False) -> None:
        self.fields = np.array([field_hash(name) for name in names], U).view(np.int64)
        self.names = Ragged.from_bytes([name.encode() for name in names])
        longest = self.names.lengths.max()
        self.readable = not nested and len(names) <= limits.VALUES and bool(longest <= limits.NAME_BYTES)
        """Each cell is one value, in UTF-8 and within a record's limits. If not, rows are read as JSON."""
        openers = Ragged.from_bytes([b",%b:" % orjson.dumps(name) for name in names])
        self._starts, self._openers = openers.starts, padded(openers.values)
        self.growth = len(openers.values) + len(names) + 1
        """The most bytes by which JSON is longer than a packed row, escapes apart."""

    def to_json(self, rows: Ragged) -> Ragged:
        """An object for each row, without its empty cells."""
        return Ragged(*_to_json(padded(rows.values), len(rows), self._starts, self._openers, self.growth))


def pack(cells: Ragged, quoted: Sequence[bool]) -> Ragged:
    """`cells` holds one column after another, and last a row of padding. Spaces around a cell go."""
    return Ragged(*_pack(cells.starts, cells.values, np.array(quoted)))


@helper
def read_cell(text: np.ndarray, at: int) -> tuple[int, int, int]:
    """The span of the cell at `at`, and whether it is text."""
    length, quoted = byte(text, at) >> 1, byte(text, at) & 1
    if length == _LONG:
        length, at = np.int64(load(text, at + 1)), at + 8
    return at + 1, at + 1 + length, quoted


@helper
def write_cell(text: np.ndarray, start: int, end: int, quoted: int, target: np.ndarray, at: int) -> int:
    """Write a cell as JSON. Returns where that ends."""
    return write_string(text, start, end, target, at) if quoted else copy(text, start, end, target, at)


@kernel
def _pack(starts: np.ndarray, cells: np.ndarray, quoted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = (len(starts) - 2) // len(quoted)
    ends, rows = (
        np.zeros(count + 1, np.int64),
        np.empty(len(cells) + len(starts) + 8 * (len(cells) // _LONG), np.uint8),
    )
    at = 0
    for row in range(count):
        for column in range(len(quoted)):
            start, end = starts[U(column * count + row)], starts[U(column * count + row + 1)]
            if (byte(cells, start) == _SPACE) | (byte(cells, max(start, end - 1)) == _SPACE):
                while start < end and byte(cells, start) == _SPACE:
                    start += 1
                while start < end and byte(cells, end - 1) == _SPACE:
                    end -= 1
            rows[U(at)] = min(end - start, _LONG) << 1 | quoted[column]
            if end - start >= _LONG:
                store(rows, at + 1, U(end - start))
                at += 8
            at = copy(cells, start, end, rows, at + 1)
        ends[row + 1] = at
    return ends, rows[:at]


@kernel
def _to_json(
    text: np.ndarray, count: int, starts: np.ndarray, openers: np.ndarray, growth: int
) -> tuple[np.ndarray, np.ndarray]:
    size = len(text) + count * growth
    for at in range(len(text)):
        code = byte(text, at)
        size += MOST_ESCAPED * ((code < _SPACE) | (code == QUOTE) | (code == BACKSLASH))
    ends, objects = np.zeros(count + 1, np.int64), np.empty(size, np.uint8)
    end = at = 0
    for row in range(count):
        for column in range(len(starts) - 1):
            start, end, quoted = read_cell(text, end)
            if start < end:
                at = copy(openers, starts[column], starts[column + 1], objects, at)
                at = write_cell(text, start, end, quoted, objects, at)
        at = max(at, ends[row] + 1) + 1
        objects[ends[row]], objects[at - 1] = _OPEN, _CLOSE
        ends[row + 1] = at
    return ends, objects[:at]
