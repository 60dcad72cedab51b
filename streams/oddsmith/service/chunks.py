"""Values of any size, in records that a default broker accepts."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from oddsmith.kafka.consumer import reaches
from oddsmith.kafka.log import Log
from oddsmith.kafka.packing import runs
from oddsmith.kafka.transactions import Outbox
from oddsmith.service.formats import Location
from oddsmith.service.layout import RECORD_BYTES
from oddsmith.settings import Settings
from oddsmith_core import wire
from oddsmith_core.batches import Batch
from oddsmith_core.kernels.ragged import Ragged

if TYPE_CHECKING:
    from oddsmith.service.lease import Lease

Value = TypeVar("Value")
AnyBatch = TypeVar("AnyBatch", bound=Batch)


async def store(
    lease: "Lease", partition: TopicPartition, name: str, value: object, share: int = 0
) -> Location:
    """Commits the chunks of `value`, each by itself, so that no transaction is too large for a quota.

    Nobody reads them until the caller has committed their location.
    """
    chunks = await asyncio.to_thread(lambda: list(_cut(wire.pieces(value))))
    location = Location(partition.topic, partition.partition, -1, name, len(chunks), sum(map(len, chunks)))
    for key, chunk in zip(keys_of(location), chunks, strict=True):
        outbox = Outbox()
        outbox.add(partition, chunk, key)
        offsets = await lease.write(outbox, share)
        if location.offset < 0:
            location = replace(location, offset=offsets[partition])
    return location


async def load(settings: Settings, location: Location, kind: type[Value]) -> Value:
    """Raises `OffsetOutOfRangeError` if the value has been deleted, and `WireError` if it is damaged."""
    keys, data = set(keys_of(location)), bytearray()
    partition = TopicPartition(location.topic, location.partition)
    async with Log(settings, partition) as log:
        log.position = location.offset
        while len(data) < location.size:
            records = (fetched := await log.fetch(1.0)).records
            for key, chunk in records.by_key():
                if key in keys:
                    keys.remove(key)
                    data += chunk
            at_end = fetched.time > 0 and not len(records) and fetched.position >= fetched.end
            if at_end and not await reaches(settings, partition, fetched.position + 1):
                raise OffsetOutOfRangeError(location.topic)
    return await asyncio.to_thread(wire.decode, data, kind)


def keys_of(location: Location) -> list[bytes]:
    return [f"{location.name}.{index}".encode() for index in range(location.chunks)]


def pieces(rows: AnyBatch) -> Iterator[AnyBatch]:
    """A batch in order, in pieces that each fit a record. There are none if it is empty."""
    if sum(map(_bytes, vars(rows).values())) <= RECORD_BYTES:
        return iter([rows] if len(rows) else [])
    sizes = sum(_row_bytes(column) for column in vars(rows).values())
    return (rows[run] for run in runs(np.full(len(rows), sizes), RECORD_BYTES))


def _cut(pieces: Iterable[bytes | np.ndarray]) -> Iterator[bytes | memoryview]:
    """Only a chunk that spans several pieces is a copy."""
    parts, capacity = [], RECORD_BYTES
    for piece in pieces:
        rest = memoryview(piece).cast("B")  # type: ignore[arg-type]
        while rest:
            parts.append(rest[:capacity])
            rest, capacity = rest[capacity:], capacity - len(parts[-1])
            if not capacity:
                yield parts[0] if len(parts) == 1 else b"".join(parts)
                parts, capacity = [], RECORD_BYTES
    if parts:
        yield b"".join(parts)


def _bytes(column: np.ndarray | Ragged) -> int:
    return column.values.nbytes + column.starts.nbytes if isinstance(column, Ragged) else column.nbytes


def _row_bytes(column: np.ndarray | Ragged) -> np.ndarray | int:
    if isinstance(column, Ragged):
        return column.lengths * _row_bytes(column.values) + column.starts.itemsize
    return column[:1].nbytes
