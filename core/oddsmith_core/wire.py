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
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import mmh3
import numpy as np
import orjson

from oddsmith_core.batches import Batch
from oddsmith_core.ragged import Ragged

VERSION = 1
_MAGIC = b"ODSM"
_HEADER = struct.Struct("<4sI8sQ")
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
    body = _Body()
    outline = orjson.dumps([type(record).__name__, body.outline(record)])
    front = struct.pack("<Q", len(outline)) + outline + _PADDINGS[(_HEADER.size + len(outline)) % _ALIGNMENT]
    pieces = [front, *body.pieces]
    checksum = mmh3.mmh3_x64_128()
    for piece in pieces:
        checksum.update(piece)
    return b"".join([struct.pack("<4sI8s", _MAGIC, VERSION, checksum.digest()), *pieces])


def decode(data: bytes | bytearray | memoryview, cls: type[Record]) -> Record:
    """Read what `encode` wrote.

    The arrays are writable views of `data` if that is writable and aligned, and else of one copy of it.
    """
    build = _builder(cast(Any, cls))
    view = memoryview(data)
    try:
        _expect(len(view) >= _HEADER.size and view[:4] == _MAGIC, "oddsmith did not write it")
        _, version, checksum, length = _HEADER.unpack_from(view)
        _expect(version == VERSION, f"it has format {version}, and this release reads format {VERSION}")
        _expect(mmh3.mmh3_x64_128_digest(view[_CHECKED_FROM:])[:8] == checksum, "it is damaged or cut short")
        end = _HEADER.size + length
        name, outline = orjson.loads(view[_HEADER.size : end])
        _expect(name == cls.__name__, f"it holds {name}")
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
        return lambda node, _: _checked(node, type(node) is origin, origin.__name__)
    if origin is Literal:
        return lambda node, _: _checked(node, node in arguments, f"one of {arguments}")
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

    def build(node: Any, body: np.ndarray) -> Any:
        _checked(node, type(node) is dict and node.keys() <= hints.keys(), cls.__name__)
        value = cls(**{name: _builder(hints[name])(item, body) for name, item in node.items()})
        if isinstance(value, Ragged):
            _check_rows(value)
        elif isinstance(value, Batch):
            _expect(len(set(map(len, vars(value).values()))) == 1, "its columns differ in length")
        return value

    return build


def _check_rows(rows: Ragged) -> None:
    """Kernels trust `starts`, and check no bounds."""
    starts = rows.starts
    _expect(starts.dtype == np.int64 and starts.ndim == 1 and len(starts) > 0, "its rows have no starts")
    in_order = bool((starts[1:] >= starts[:-1]).all())
    _expect(
        starts[0] == 0 and starts[-1] == len(rows.values) and in_order, "its rows do not fit their values"
    )


def _array(node: Any, body: np.ndarray) -> np.ndarray:
    dtype, shape, offset = _untag(node, "array")
    in_place = 0 <= offset <= len(body) and offset % _ALIGNMENT == 0 and min(shape, default=0) >= 0
    _expect(in_place, "an array is out of place")
    return np.ndarray(shape, _DTYPES[dtype], body, offset)


def _float(node: Any, _: np.ndarray) -> float:
    return float(node if type(node) in (float, int) else _untag(node, "float"))


def _bytes(node: Any, body: np.ndarray) -> bytes:
    return _array(_untag(node, "bytes"), body).tobytes()


def _anything(node: Any, body: np.ndarray) -> Any:
    """Without an annotation the tag decides. A tuple comes back as a list, and a dataclass is refused."""
    if type(node) is not list:
        return _checked(node, type(node) is not dict, "a plain value")
    kinds = {"array": np.ndarray, "float": float, "bytes": bytes, "list": list, "dict": dict}
    return _builder(kinds[node[0]])(node, body)


_LEAVES: dict[Any, _Builder] = {np.ndarray: _array, float: _float, bytes: _bytes, Any: _anything}


def _untag(node: Any, tag: str) -> Any:
    return _checked(node, type(node) is list and len(node) == 2 and node[0] == tag, tag)[1]


def _checked(node: Any, fits: bool, wanted: str) -> Any:
    if not fits:
        raise ValueError(f"{node!r:.60} stands where {wanted} belongs")
    return node


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
