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
from oddsmith_core.ragged import Ragged, copy_run

# Offset, length, version, checksum, attributes, last offset, first and latest timestamp, producer, count.
_HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_header, _HEADER_BYTES = _HEADER.unpack_from, _HEADER.size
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
        values, starts = self.values.values.data, self.values.starts.tolist()
        return ((offset, values[starts[i] : starts[i + 1]]) for i, offset in enumerate(self.offsets.tolist()))

    @property
    def cost(self) -> int:
        """The work that they are, in bytes."""
        return len(self.values.values) + _RECORD_COST * len(self.offsets)


def unpack(
    data: bytes | memoryview, start: int, aborted: Iterable[tuple[int, int]], most: int
) -> tuple[Records, int]:
    """The committed records of a fetch from offset `start` on, and the offset to fetch next.

    `aborted` has the producer and the first offset of each aborted transaction. Unpacking stops after the
    batch that takes it past `most` bytes, however well they were compressed.
    """
    view, at, position, size = memoryview(data).toreadonly(), 0, start, 0
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    inflated: list[bytes] = []
    """The bodies of compressed batches, which are placed behind the data."""
    batches: list[int] = []
    whole = behind = len(view)
    while at + _HEADER_BYTES <= whole and size < most:
        base, length, version, crc, flags, last, first_time, time, producer, count = _header(view, at)
        if version != 2:
            raise UnsupportedForMessageFormatError(f"offset {base} was written before Kafka 0.11")
        body, end = at + _HEADER_BYTES, at + _LENGTH_FROM + length
        if end > whole:
            break  # The broker cuts the last batch off at the size that was asked for.
        if end < body or crc32c(view[at + _CHECKED_FROM : end]) != crc:
            raise CorruptRecordException(f"the batch at offset {base} fails its checksum")
        at, position = end, base + last + 1
        while upcoming and upcoming[-1][1] < position:
            aborting.add(upcoming.pop()[0])
        if flags & _CONTROL:
            aborting.discard(producer)
        elif count > 0 and not (flags & _TRANSACTIONAL and producer in aborting):
            if flags & _CODEC:
                inflated.append(_DECODERS[flags & _CODEC](view[body:end]))
                body, end = behind, (behind := behind + len(inflated[-1]))
            size += end - body + _RECORD_COST * count
            batches += (
                (body, end, base, count, time, 0)
                if flags & _BROKER_TIME
                else (body, end, base, count, first_time, 1)
            )
    bodies = np.frombuffer(b"".join([view, *inflated]) if inflated else view, np.uint8)
    sound, found = _locate(bodies, np.array(batches, np.int64), start)
    if not sound:
        raise CorruptRecordException(f"the records from offset {start} do not fit their batch")
    (key_starts, keys, keyless), (starts, values, tombstones) = _cut(bodies, found, 2), _cut(bodies, found, 4)
    records = Records(
        found[0], found[1], Ragged(key_starts, keys), Ragged(starts, values), keyless, tombstones
    )
    return records, max(start, position)


@kernel
def _locate(data: np.ndarray, batches: np.ndarray, start: int) -> tuple[bool, np.ndarray]:
    """Whether the records fit, and a column for each from `start` on: offset, timestamp, and start and size
    of key and value.

    A batch is six numbers: its start and end, first offset, count, time, and 1 if records add to that time.
    """
    table = batches.reshape(-1, 6)
    found, row = np.empty((6, min(table[:, 3].sum(), len(data) // _SMALLEST_RECORD)), np.int64), 0
    for batch in table:
        at, body = batch[0], data[: batch[1]]
        for _ in range(batch[3]):
            length, at = _varint(body, at)
            if length < 0 or length > len(body) - at or row == found.shape[1]:
                return False, found
            end = at + length
            time_delta, at = _varint(body, at + 1)
            offset_delta, at = _varint(body, at)
            found[0, row], found[1, row] = batch[2] + offset_delta, batch[4] + batch[5] * time_delta
            for place in (2, 4):
                size, at = _varint(body, at)
                if at > end or size > end - at:
                    return False, found
                found[place, row], found[place + 1, row] = at, size
                at += max(size, 0)
            at = end
            row += found[0, row] >= start
        if at != len(body):
            return False, found
    return True, np.ascontiguousarray(found[:, :row])


@kernel
def _cut(data: np.ndarray, found: np.ndarray, place: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The keys or the values side by side: their starts, their bytes, and which are null."""
    sources, sizes = found[place], found[place + 1]
    starts = np.zeros(len(sizes) + 1, np.int64)
    for row, size in enumerate(sizes):
        starts[row + 1] = starts[row] + max(size, 0)
    cut = np.empty(starts[-1], np.uint8)
    for row, source in enumerate(sources):
        copy_run(data, source, cut, starts[row], max(sizes[row], 0))
    return starts, cut, sizes < 0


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
