"""Values of any size, in records that a default broker accepts."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.log import Log
from oddsmith.kafka.packing import runs
from oddsmith.kafka.transactions import Outbox
from oddsmith.service.formats import Location
from oddsmith.service.layout import RECORD_BYTES
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import Batch
from oddsmith_core.ragged import Ragged

Value = TypeVar("Value")
Rows = TypeVar("Rows", bound=Batch)


async def store(
    settings: Settings, outbox: Outbox, partition: TopicPartition, name: str, value: object
) -> Location:
    """Puts the chunks of `value` in a transaction, in which the caller also records their location.

    They are views of its arrays, which must not change until the transaction ends.
    """
    chunks = await asyncio.to_thread(lambda: list(_cut(wire.pieces(value))))
    async with Log(settings, partition) as log:
        offset = await log.end_offset()
    location = Location(
        partition.topic, partition.partition, offset, name, len(chunks), sum(map(len, chunks))
    )
    for key, chunk in zip(keys_of(location), chunks, strict=True):
        outbox.add(partition, chunk, key)
    return location


async def load(settings: Settings, location: Location, kind: type[Value]) -> Value:
    """Raises `OffsetOutOfRangeError` if the value has been deleted, and `WireError` if it is damaged."""
    keys = set(keys_of(location))
    data = bytearray()
    async with Log(settings, TopicPartition(location.topic, location.partition)) as log:
        async for records in log.read(location.offset, await log.end_offset()):
            for index, key in enumerate(records.keys.to_bytes()):
                if key in keys:
                    data += records.values.row(index).data
            if len(data) >= location.size:
                return await asyncio.to_thread(wire.decode, data, kind)
    raise OffsetOutOfRangeError(location.topic)


def keys_of(location: Location) -> list[bytes]:
    return [f"{location.name}.{index}".encode() for index in range(location.chunks)]


def pieces(rows: Rows) -> Iterator[Rows]:
    """A batch in order, in pieces that each fit a record. There are none if it is empty."""
    if sum(map(_bytes, vars(rows).values())) <= RECORD_BYTES:
        return iter([rows] if len(rows) else [])
    sizes = sum(_row_bytes(column) for column in vars(rows).values())
    return (rows[run] for run in runs(np.full(len(rows), sizes), RECORD_BYTES))


def _cut(pieces: Iterable[bytes | np.ndarray]) -> Iterator[bytes | memoryview]:
    """Only a chunk that spans several pieces is a copy."""
    parts, room = [], RECORD_BYTES
    for piece in pieces:
        rest = memoryview(piece).cast("B")  # type: ignore[arg-type]
        while rest:
            parts.append(rest[:room])
            rest, room = rest[room:], room - len(parts[-1])
            if not room:
                yield parts[0] if len(parts) == 1 else b"".join(parts)
                parts, room = [], RECORD_BYTES
    if parts:
        yield b"".join(parts)


def _bytes(column: np.ndarray | Ragged) -> int:
    return column.values.nbytes + column.starts.nbytes if isinstance(column, Ragged) else column.nbytes


def _row_bytes(column: np.ndarray | Ragged) -> np.ndarray | int:
    if isinstance(column, Ragged):
        return column.lengths * _row_bytes(column.values) + column.starts.itemsize
    return column[:1].nbytes
