"""How dataclasses are stored: a JSON outline, followed by its arrays as they lie in memory.

    bytes 0-3     "ODSM"
          4-7     format version
          8-15    checksum of all that follows (low half of MurmurHash3, x64)
          16-23   length of the outline
          24-     the outline, `[class name, value]`, then the arrays, each at a multiple of 16 bytes

In the outline a dataclass is an object, and all else that JSON has no word for is a tagged list. Numbers are
little-endian. The reader names the class that it expects, and msgspec builds it by its annotations alone. A
field that a record lacks takes its default, so a field can be added without a new version. A field that the
class lacks is refused.

An array of a repetitive field may be dictionary-coded: a dictionary of 8-byte words, and each word's index.
"""

import math
import struct
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType
from typing import Any, TypeVar

import mmh3
import msgspec
import numpy as np
import orjson

from oddsmith_core.batches import REPETITIVE, ZEROS_IMPLIED, Batch
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.mixing import GOLDEN
from oddsmith_core.kernels.ragged import Ragged

VERSION = 1
_MAGIC = b"ODSM"
_HEADER = struct.Struct("<4sI8sQ")
_START, _LENGTH = struct.pack("<4sI", _MAGIC, VERSION), struct.Struct("<Q")
_CHECKED_FROM = 16
_ALIGNMENT = 16
_DTYPES = {np.dtype(code).str: np.dtype(code) for code in "?bBhHiIlLqQefd"}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_PADDINGS = [bytes(-size % _ALIGNMENT) for size in range(_ALIGNMENT)]
_PLAIN = {NoneType, bool, int, str}
_STORED_NAMES = {
    "sampling_weights": "boosts",
    "cross_table": "rules",
    "watermarks": "marks",
    "event_log": "tape",
    "reorder_buffer": "agenda",
    "rule_counters": "ledger",
}
"""Fields that format 1 stores under another name, in whichever class. No field may have one of those
names."""
_FIELD_NAMES = {stored: name for name, stored in _STORED_NAMES.items()}
_CODED_BYTES = range(4 << 10, 2 << 20, 8)
"""The sizes of array for which a dictionary is tried. That of a larger one would not fit a core's cache."""
_CACHE_BITS = 17

Record = TypeVar("Record")


class WireError(ValueError):
    """A record is damaged, of another kind, or from another version."""


def encode(record: object) -> bytes:
    return b"".join(pieces(record))


def pieces(record: object) -> list[Any]:
    """What `encode` joins: bytes, and flat views of the record's own arrays."""
    body = _Body()
    outline = orjson.dumps([type(record).__name__, body.outline(record)])
    front = _LENGTH.pack(len(outline)) + outline + _PADDINGS[(_HEADER.size + len(outline)) % _ALIGNMENT]
    checksum = mmh3.mmh3_x64_128(front)
    for piece in body.pieces:
        checksum.update(piece)
    return [_START + checksum.digest()[:8] + front, *body.pieces]


def decode(data: bytes | bytearray | memoryview, cls: type[Record]) -> Record:
    """Read what `encode` wrote.

    The arrays are writable views of `data` if that is writable and aligned, and else of one copy of it.
    """
    view = memoryview(data)
    try:
        if len(view) < _HEADER.size or view[:4] != _MAGIC:
            raise ValueError("oddsmith did not write it")
        _, version, checksum, length = _HEADER.unpack_from(view)
        if version != VERSION:
            raise ValueError(f"it has format {version}, and this release reads format {VERSION}")
        if mmh3.mmh3_x64_128_digest(view[_CHECKED_FROM:])[:8] != checksum:
            raise ValueError("it is damaged or cut short")
        end = _HEADER.size + length
        name, outline = orjson.loads(view[_HEADER.size : end])
        if name != cls.__name__:
            raise ValueError(f"it holds {name}")
        body = np.frombuffer(view[end + -end % _ALIGNMENT :], np.uint8)
        in_place = not view.readonly and body.ctypes.data % _ALIGNMENT == 0
        stored = _plain(outline, body if in_place else body.copy())
        record = msgspec.convert(stored, cls)
        _check(record, stored)
        return record
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
        raise WireError(
            f"A record of {len(view):,} bytes cannot be read as {cls.__name__}: {error}"
        ) from error


class _Body:
    """Collects the arrays while a value is turned into its outline."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self._size = 0

    def outline(self, value: Any, repetitive: bool = False) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, np.ndarray):
            return self._coded(value) if repetitive and value.nbytes in _CODED_BYTES else self._array(value)
        if own := _fields(value.__class__):
            return {
                _STORED_NAMES.get(name, name): self.outline(
                    getattr(value, name), repetitive or own[name] == REPETITIVE
                )
                for name in own
                if own[name] != ZEROS_IMPLIED or getattr(value, name).any()
            }
        if isinstance(value, np.generic):
            return self.outline(value.item())
        if isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else ["float", repr(value)]
        if isinstance(value, bytes):
            return ["bytes", self._array(np.frombuffer(value, np.uint8))]
        if isinstance(value, list | tuple):
            return ["list", [self.outline(item) for item in value]]
        if isinstance(value, dict):
            return ["dict", [[self.outline(key), self.outline(item)] for key, item in value.items()]]
        raise TypeError(f"A {type(value).__name__} cannot be encoded: it is no dataclass with fields.")

    def _coded(self, array: np.ndarray) -> list[Any]:
        words = np.require(array, requirements=["C", "A", "W"]).ravel().view(np.uint64)
        known, indices = _dictionary_of(words)
        if len(indices) < len(words) or known.nbytes + indices.nbytes >= words.nbytes:
            return self._array(array)
        return ["coded", [_DTYPE_NAMES[array.dtype], array.shape, self._array(known), self._array(indices)]]

    def _array(self, array: np.ndarray) -> list[Any]:
        if (name := _DTYPE_NAMES.get(array.dtype)) is None:
            raise TypeError(f"An array of {array.dtype} cannot be encoded: only numbers and booleans can.")
        offset, size = self._size, array.nbytes
        padding = _PADDINGS[size % _ALIGNMENT]
        self.pieces += array.ravel(), padding
        self._size += size + len(padding)
        return ["array", [name, array.shape, offset]]


@kernel
def _dictionary_of(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A dictionary, and each word's index in it. The indices end early if uint16 has too few.

    Words are looked up in a direct-mapped cache, which needs neither probing nor a branch. A word that
    another has evicted enters the dictionary again.
    """
    known, indices = np.empty(1 << 16, np.uint64), np.empty(len(words), np.uint16)
    cached = np.zeros(1 << _CACHE_BITS, np.uint16)
    known[0], count = 0, np.uint64(1)
    for i, word in enumerate(words):
        if count == len(known):
            return known, indices[:i]
        slot = word * GOLDEN >> np.uint64(64 - _CACHE_BITS)
        index = np.uint64(cached[slot])
        new = np.uint64(known[index] != word)
        known[count] = word
        indices[np.uint64(i)] = cached[slot] = index + new * (count - index)
        count += new
    return known[:count], indices


@cache
def _fields(cls: Any) -> dict[str, Mapping[str, Any]]:
    """Each one's metadata, by its name."""
    own = fields(cls) if is_dataclass(cls) else ()
    return {field.name: field.metadata for field in own if field.init}


def _plain(node: Any, body: np.ndarray) -> Any:
    """An outline with each tagged list replaced by what it stands for."""
    if type(node) is dict:
        return {_FIELD_NAMES.get(name, name): _plain(item, body) for name, item in node.items()}
    if type(node) is not list:
        return node
    match node:
        case ["array", [dtype, shape, offset]]:
            # NumPy checks the rest, but would take a length of -1 for all that is left.
            if not 0 <= offset <= len(body) or offset % _ALIGNMENT or -1 in shape:
                raise ValueError("an array is out of place")
            return np.ndarray(shape, _DTYPES[dtype], body, offset)
        case ["coded", [dtype, shape, ["array", ["<u8", [_], _]] as words, ["array", _] as indices]]:
            return _plain(words, body).take(_plain(indices, body)).view(_DTYPES[dtype]).reshape(shape)
        case ["list", items]:
            return [_plain(item, body) for item in items]
        case ["dict", pairs]:
            return {_plain(key, body): _plain(item, body) for key, item in pairs}
        case ["float", text]:
            return float(text)
        case ["bytes", ["array", _] as array]:
            return _plain(array, body).tobytes()
    raise ValueError(f"{node!r:.60} is no tagged value")


def _check(value: Any, stored: Any) -> None:
    """Checks what msgspec does not. `stored` is what the value was built from.

    msgspec passes over a field that the class lacks, but a later release's model would score wrongly without
    it. And kernels trust the lengths of a batch's columns and the starts of rows, and check no bounds.
    """
    if names := _fields(value.__class__):
        for name, item in stored.items():
            if name not in names:
                raise ValueError(f"its {type(value).__name__} has a field {name!r:.60} of a later release")
            if type(item) in (list, dict):
                _check(getattr(value, name), item)
    elif type(stored) is list:
        for built, item in zip(value, stored, strict=True):
            _check(built, item)
    elif type(stored) is dict:
        for built, item in zip(value.values(), stored.values(), strict=True):
            _check(built, item)
    if isinstance(value, Ragged):
        starts = value.starts
        if starts.dtype != np.int64 or starts.ndim != 1 or not len(starts):
            raise ValueError("its rows have no starts")
        if starts[0] or starts[-1] != len(value.values) or np.count_nonzero(starts[1:] < starts[:-1]):
            raise ValueError("its rows do not fit their values")
    elif isinstance(value, Batch) and len(set(map(len, vars(value).values()))) != 1:
        raise ValueError("its columns differ in length")
