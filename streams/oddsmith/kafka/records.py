"""Kafka's record batches as columns.

aiokafka makes several Python objects of every record, which costs more than scoring it. Here Python sees
only the batches, and a kernel finds the records inside them. The layout is version 2 of Kafka's message
format, which brokers have written since 0.11.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from aiokafka import codec
from aiokafka.errors import CorruptRecordException, UnsupportedForMessageFormatError
from crc32c import crc32c

from oddsmith_core.batches import Batch
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged

# Offset, length, version, checksum, attributes, last offset, first and latest timestamp, producer, count.
_HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_LENGTH_FROM, _CHECKED_FROM = 12, 21
_CODEC, _BROKER_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_DECODERS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}
_SMALLEST_RECORD = 7
_RECORD_COST = 128
"""Each record counts as this many bytes more, or a fetch of tiny dead letters would stop the heartbeats."""


@dataclass(frozen=True)
class Records(Batch):
    offsets: np.ndarray
    timestamps: np.ndarray
    """int64 milliseconds."""
    keys: Ragged
    values: Ragged
    keyless: np.ndarray
    """The key is null, which is not the same as empty."""
    tombstones: np.ndarray
    """The value is null."""

    def items(self) -> Iterator[tuple[int, memoryview]]:
        """Each offset with its value, for topics of few large records."""
        return ((offset, self.values.row(i).data) for i, offset in enumerate(self.offsets.tolist()))


def unpack(data: bytes, start: int, aborted: Iterable[tuple[int, int]], most: int) -> tuple[Records, int]:
    """The committed records of a fetch from offset `start` on, and the offset to fetch next.

    `aborted` has the producer and the first offset of each aborted transaction. Unpacking stops after the
    batch that takes it past `most` bytes, however well they were compressed.
    """
    view, at, position, size = memoryview(data), 0, start, 0
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    bodies: list[bytes | memoryview] = []
    batches: list[tuple[int, int, int, int]] = []
    while at + _HEADER.size <= len(view) and size < most:
        base, length, version, crc, flags, last, first_time, time, producer, count = _HEADER.unpack_from(
            view, at
        )
        if version != 2:
            raise UnsupportedForMessageFormatError(f"offset {base} was written before Kafka 0.11")
        end = at + _LENGTH_FROM + length
        if end > len(view):
            break  # The broker cuts the last batch off at the size that was asked for.
        if end < at + _HEADER.size or crc32c(view[at + _CHECKED_FROM : end]) != crc:
            raise CorruptRecordException(f"the batch at offset {base} fails its checksum")
        while upcoming and upcoming[-1][1] <= base + last:
            aborting.add(upcoming.pop()[0])
        if flags & _CONTROL:
            aborting.discard(producer)
        elif count > 0 and not (flags & _TRANSACTIONAL and producer in aborting):
            body = view[at + _HEADER.size : end]
            bodies.append(_DECODERS[flags & _CODEC](body) if flags & _CODEC else body)
            size += len(bodies[-1]) + _RECORD_COST * count
            batches.append((base, count, *((time, 0) if flags & _BROKER_TIME else (first_time, 1))))
        at, position = end, max(position, base + last + 1)
    return _columns(bodies, np.array(batches, np.int64).reshape(-1, 4), start), position


def _columns(bodies: list[bytes | memoryview], batches: np.ndarray, start: int) -> Records:
    data = np.frombuffer(bytearray().join(bodies), np.uint8)
    count = int(batches[:, 1].sum())
    found = np.empty((6, min(count, len(data) // _SMALLEST_RECORD)), np.int64)
    if found.shape[1] < count or not _locate(data, batches, found):
        raise CorruptRecordException(f"the records from offset {start} do not fit their batch")
    offsets, timestamps, key_starts, key_sizes, starts, sizes = found[:, np.searchsorted(found[0], start) :]
    keys, values = _cut(data, key_starts, key_sizes), _cut(data, starts, sizes)
    return Records(offsets, timestamps, keys, values, key_sizes < 0, sizes < 0)


def _cut(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Ragged:
    """Sees `data` as rows that are wanted and unwanted by turns, and takes the wanted ones."""
    edges = np.column_stack([starts, starts + np.maximum(sizes, 0)]).reshape(-1)
    return Ragged(edges, data)[np.arange(0, len(edges), 2)]


@kernel
def _locate(data: np.ndarray, batches: np.ndarray, found: np.ndarray) -> bool:
    """Fills a column of `found` for each record: offset, timestamp, and start and size of key and value."""
    at = row = 0
    for batch in range(len(batches)):
        for _ in range(batches[batch, 1]):
            length, at = _varint(data, at)
            if length < 0 or length > len(data) - at:
                return False
            end = at + length
            time_delta, at = _varint(data, at + 1)
            offset_delta, at = _varint(data, at)
            found[0, row] = batches[batch, 0] + offset_delta
            found[1, row] = batches[batch, 2] + batches[batch, 3] * time_delta
            for place in (2, 4):
                size, at = _varint(data, at)
                if at > end or size > end - at:
                    return False
                found[place, row], found[place + 1, row] = at, size
                at += max(size, 0)
            at = end
            row += 1
    return at == len(data)


@inline
def _varint(data: np.ndarray, at: int) -> tuple[int, int]:
    """A zigzag varint and the place after it, which is past the end of `data` if it is cut short."""
    bits = np.int64(0)
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        byte = np.int64(data[at])
        bits |= (byte & 127) << shift
        at += 1
        if byte < 128:
            return int((bits >> 1 & 0x7FFFFFFFFFFFFFFF) ^ -(bits & 1)), at
    return 0, len(data) + 1
