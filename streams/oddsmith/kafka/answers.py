"""Decoding a broker's answer by aiokafka's schema for it.

aiokafka makes three calls for every field, and copies the records. Here each run of numbers is one call, and
records stay where they are.
"""

import struct
from collections import namedtuple
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Any

from aiokafka.protocol import types

_Step = Callable[[memoryview, int, list[Any]], int]
"""Appends what it reads at a place, and returns the place after that."""

_NUMBERS = {types.Boolean: "?", types.Int8: "b", types.Int16: "h", types.Int32: "i", types.Int64: "q"}
_SHORT, _LONG = struct.Struct(">h").unpack_from, struct.Struct(">i").unpack_from


@cache
def decoder(schema: types.Schema) -> Callable[[memoryview], Any]:
    """The answer's fields have names. Those of the structures inside it are lists."""
    answer, steps = namedtuple("answer", schema.names), _steps(schema)

    def decode(data: memoryview) -> Any:
        fields, at = list[Any](), 0
        for step in steps:
            at = step(data, at, fields)
        return answer(*fields)

    return decode


def _steps(schema: types.Schema) -> list[_Step]:
    steps: list[_Step] = []
    for numeric, run in groupby(schema.fields, _NUMBERS.__contains__):
        fields = list(run)
        steps += [_numbers("".join(_NUMBERS[each] for each in fields))] if numeric else map(_step, fields)
    return steps


def _step(field: Any) -> _Step:
    if isinstance(field, types.Array):
        return _array(field.array_of)
    if isinstance(field, types.String):
        return _string
    return _bytes if field is types.Bytes else _numbers(_NUMBERS[field])


def _numbers(codes: str) -> _Step:
    layout = struct.Struct(f">{codes}")

    def step(data: memoryview, at: int, out: list[Any]) -> int:
        out += layout.unpack_from(data, at)
        return at + layout.size

    return step


def _array(item: Any) -> _Step:
    nested = isinstance(item, types.Schema)
    steps = _steps(item) if nested else [_step(item)]

    def step(data: memoryview, at: int, out: list[Any]) -> int:
        (count,), at, items = _LONG(data, at), at + 4, []
        for _ in range(count):
            fields: list[Any] = []
            for inner in steps:
                at = inner(data, at, fields)
            items.append(fields if nested else fields[0])
        out.append(items)
        return at

    return step


def _string(data: memoryview, at: int, out: list[Any]) -> int:
    """Null, like a null array or null bytes, comes out as empty."""
    end = at + 2 + max(0, *_SHORT(data, at))
    out.append(str(data[at + 2 : end], "utf-8"))
    return end


def _bytes(data: memoryview, at: int, out: list[Any]) -> int:
    end = at + 4 + max(0, *_LONG(data, at))
    out.append(data[at + 4 : end])
    return end
