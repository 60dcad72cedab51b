"""How dataclasses are stored: a JSON outline, followed by its arrays as they lie in memory.

    bytes 0-3     "ODSM"
          4-7     format version
          8-15    checksum of all that follows (low half of MurmurHash3, x64)
          16-23   length of the outline
          24-     the outline, `[class name, value]`, then the arrays, each at a multiple of 16 bytes

In the outline a dataclass is an object, and all else that JSON has no word for is a tagged list. Numbers are
little-endian. The reader names the class that it expects, and that class's annotations alone decide what is
built. A field that a record lacks takes its default, so a field can be added without a new version.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import mmh3
import numpy as np
import orjson

from oddsmith_core.batches import Batch
from oddsmith_core.ragged import Ragged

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

Record = TypeVar("Record")
_Builder = Callable[[Any, np.ndarray], Any]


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
    build = _builder(cast(Any, cls))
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
        return build(outline, body if in_place else body.copy())
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise WireError(
            f"A record of {len(view):,} bytes cannot be read as {cls.__name__}: {error}"
        ) from error


class _Body:
    """Collects the arrays while a value is turned into its outline."""

    def __init__(self) -> None:
        self.pieces: list[Any] = []
        self._size = 0

    def outline(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if names := _field_names(value.__class__):
            return {name: self.outline(getattr(value, name)) for name in names}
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

    def _array(self, array: np.ndarray) -> list[Any]:
        if (name := _DTYPE_NAMES.get(array.dtype)) is None:
            raise TypeError(f"An array of {array.dtype} cannot be encoded: only numbers and booleans can.")
        offset, size = self._size, array.nbytes
        padding = _PADDINGS[size % _ALIGNMENT]
        self.pieces += array.ravel(), padding
        self._size += size + len(padding)
        return ["array", [name, array.shape, offset]]


@cache
def _field_names(cls: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(cls) if field.init) if is_dataclass(cls) else ()


@cache
def _builder(annotation: Any) -> _Builder:
    """The function that checks a piece of outline against an annotation, and builds its value."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in _LEAVES:
        return _LEAVES[origin]
    if origin in (bool, int, str, NoneType):
        return lambda node, _: node if type(node) is origin else _refuse(node, origin.__name__)
    if origin is Literal:
        return lambda node, _: node if node in arguments else _refuse(node, f"one of {arguments}")
    if origin in (Union, UnionType):
        return _union_builder([_builder(argument) for argument in arguments], NoneType in arguments)
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        places = [_builder(argument) for argument in arguments]
        return lambda node, body: tuple(
            place(item, body) for place, item in zip(places, _untag(node, "list"), strict=True)
        )
    if origin in (tuple, list):
        build = _builder(arguments[0] if arguments else Any)
        return lambda node, body: origin([build(item, body) for item in _untag(node, "list")])
    if origin is dict:
        key, value = map(_builder, arguments or (Any, Any))
        return lambda node, body: {key(k, body): value(v, body) for k, v in _untag(node, "dict")}
    if is_dataclass(origin):
        return _dataclass_builder(origin)
    raise TypeError(f"A field annotated {annotation} cannot be decoded.")


def _union_builder(choices: list[_Builder], optional: bool) -> _Builder:
    def build(node: Any, body: np.ndarray) -> Any:
        if node is None and optional:
            return None
        errors = []
        for choice in choices:
            try:
                return choice(node, body)
            except (ValueError, TypeError) as error:
                errors.append(error)
        raise errors[0]

    return build


def _dataclass_builder(cls: Any) -> _Builder:
    hints = get_type_hints(cls)
    # A field's builder is made when it is first met, since a class may hold others of its kind.
    builder_of = cache(lambda name: _builder(hints[name]))
    check = _check_rows if issubclass(cls, Ragged) else _check_columns if issubclass(cls, Batch) else None

    def build(node: Any, body: np.ndarray) -> Any:
        if type(node) is not dict or not node.keys() <= hints.keys():
            _refuse(node, cls.__name__)
        value = cls(**{name: builder_of(name)(item, body) for name, item in node.items()})
        if check:
            check(value)
        return value

    return build


def _check_columns(batch: Any) -> None:
    if len(set(map(len, vars(batch).values()))) != 1:
        raise ValueError("its columns differ in length")


def _check_rows(rows: Any) -> None:
    """Kernels trust `starts`, and check no bounds."""
    starts = rows.starts
    if starts.dtype != np.int64 or starts.ndim != 1 or not len(starts):
        raise ValueError("its rows have no starts")
    if starts[0] or starts[-1] != len(rows.values) or np.count_nonzero(starts[1:] < starts[:-1]):
        raise ValueError("its rows do not fit their values")


def _array(node: Any, body: np.ndarray) -> np.ndarray:
    dtype, shape, offset = _untag(node, "array")
    # NumPy checks the rest, but would take a length of -1 for all that is left.
    if not 0 <= offset <= len(body) or offset % _ALIGNMENT or -1 in shape:
        raise ValueError("an array is out of place")
    return np.ndarray(shape, _DTYPES[dtype], body, offset)


def _float(node: Any, _: np.ndarray) -> float:
    return float(node if type(node) in (float, int) else _untag(node, "float"))


def _bytes(node: Any, body: np.ndarray) -> bytes:
    return _array(_untag(node, "bytes"), body).tobytes()


def _anything(node: Any, body: np.ndarray) -> Any:
    """Without an annotation the tag decides. A tuple comes back as a list, and a dataclass is refused."""
    if type(node) is not list:
        return node if type(node) is not dict else _refuse(node, "a plain value")
    kinds = {"array": np.ndarray, "float": float, "bytes": bytes, "list": list, "dict": dict}
    return _builder(kinds[node[0]])(node, body)


_LEAVES: dict[Any, _Builder] = {np.ndarray: _array, float: _float, bytes: _bytes, Any: _anything}


def _untag(node: Any, tag: str) -> Any:
    return node[1] if type(node) is list and len(node) == 2 and node[0] == tag else _refuse(node, tag)


def _refuse(node: Any, wanted: str) -> NoReturn:
    raise ValueError(f"{node!r:.60} stands where {wanted} belongs")
