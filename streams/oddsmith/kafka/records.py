"""Kafka's record batches as columns.

aiokafka makes several Python objects of every record, which costs more than scoring it. Here Python sees
only the batches, and a kernel finds the records inside them. The layout is version 2 of Kafka's message
format, which brokers have written since 0.11.
"""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from aiokafka.errors import CorruptRecordException, UnsupportedForMessageFormatError
from crc32c import crc32c

from oddsmith.kafka.compression import INFLATED_BYTES, inflate
from oddsmith_core.batches import Batch
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged, copy_run

# Offset, length, version, checksum, attributes, last offset, first and latest timestamp, producer, count.
_HEADER = struct.Struct(">qi4xbIhiqqq6xi")
_header, _HEADER_BYTES = _HEADER.unpack_from, _HEADER.size
_LENGTH_FROM, _CHECKED_FROM = 12, 21
_CODEC, _BROKER_TIME, _TRANSACTIONAL, _CONTROL = 7, 8, 16, 32
_SMALLEST_RECORD = 7
_RECORD_COST = 128
"""Each record counts as this many bytes more, since even an empty one takes time and memory."""
_PIECE_COST = 4 << 20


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

    def by_key(self) -> Iterator[tuple[bytes, memoryview]]:
        """Each key with its value, likewise."""
        return zip(self.keys.to_bytes(), (value for _, value in self.items()), strict=True)

    @property
    def cost(self) -> int:
        """The work that they are, in bytes."""
        return len(self.values.values) + _RECORD_COST * len(self.offsets)

    def count_within(self, cost: float) -> int:
        """How many of the first records cost no more than that, and at least one."""
        costs = self.values.starts[1:] + _RECORD_COST * np.arange(1, len(self) + 1)
        return max(1, int(costs.searchsorted(cost, "right")))


@cache
def no_records() -> Records:
    numbers, flags, texts = np.zeros(0, np.int64), np.zeros(0, np.bool_), Ragged.blank(0, np.uint8)
    return Records(numbers, numbers, texts, texts, flags, flags)


class Unpacked(NamedTuple):
    records: Records
    end: int
    """The offset to read next. Transactions leave gaps, so it can pass the last record's."""
    refusal: str | None = None
    """Why a batch was not unpacked. One record then stands for it, with its last offset and its bytes."""


class Batches:
    """The committed batches of one partition's fetch, from offset `start` up to `end`.

    `aborted` has the producer and the first offset of each aborted transaction.
    """

    def __init__(self, data: bytes, start: int, aborted: Iterable[tuple[int, int]] = ()) -> None:
        self.start = self.end = start
        self._view = view = memoryview(data).toreadonly()
        self._batches: deque[tuple[int, ...]] = deque()
        self._damage: Exception | None = None
        upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
        aborting: set[int] = set()
        at, whole = 0, len(view)
        while at + _HEADER_BYTES <= whole:
            base, length, version, crc, flags, last, first_time, time, producer, count = _header(view, at)
            body, end = at + _HEADER_BYTES, at + _LENGTH_FROM + length
            if version != 2:
                self._damage = UnsupportedForMessageFormatError(f"offset {base} is from before Kafka 0.11")
                break
            if end > whole:
                break  # The broker cuts the last batch off at the size that was asked for.
            if end < body or crc32c(view[at + _CHECKED_FROM : end]) != crc:
                self._damage = CorruptRecordException(f"the batch at offset {base} fails its checksum")
                break
            at, after = end, base + last + 1
            while upcoming and upcoming[-1][1] < after:
                aborting.add(upcoming.pop()[0])
            if flags & _CONTROL:
                aborting.discard(producer)
            elif count > 0 and not (flags & _TRANSACTIONAL and producer in aborting):
                self._batches.append(
                    (body, end, base, after, count, flags, time if flags & _BROKER_TIME else first_time)
                )
            self.end = after
        self.end = max(start, self.end)

    @property
    def exhausted(self) -> bool:
        return not (self._batches or self._damage)

    def unpack_next(self) -> Unpacked:
        """A few megabytes of records at most, or one batch, however well they were compressed."""
        if self._damage and not self._batches:
            raise self._damage
        view, batches, behind, cost = self._view, self._batches, len(self._view), 0
        inflated: list[bytes] = []
        """The bodies of compressed batches, which are placed behind the fetched bytes."""
        table: list[int] = []
        while batches and cost < _PIECE_COST:
            body, end, base, after, count, flags, time = batch = batches.popleft()
            if flags & _CODEC:
                fits = _RECORD_COST * count <= INFLATED_BYTES
                if not (whole := fits and inflate(flags & _CODEC, view[body:end])):
                    if not table:
                        return _refused(view[body:end], base, after, time, self._next)
                    batches.appendleft(batch)
                    break
                inflated.append(whole)
                body, end = behind, (behind := behind + len(whole))
            cost += end - body + _RECORD_COST * count
            table += body, end, base, count, time, not flags & _BROKER_TIME
        return Unpacked(self._unpack(inflated, table) if table else no_records(), self._next)

    @property
    def _next(self) -> int:
        return self._batches[0][2] if self._batches else self.end

    def _unpack(self, inflated: list[bytes], table: list[int]) -> Records:
        data = np.frombuffer(b"".join([self._view, *inflated]) if inflated else self._view, np.uint8)
        sound, found = _locate(data, np.array(table, np.int64), self.start)
        if not sound:
            raise CorruptRecordException(f"the records from offset {self.start} do not fit their batch")
        (key_starts, keys, keyless), (starts, values, tombstones) = _cut(data, found, 2), _cut(data, found, 4)
        return Records(
            found[0], found[1], Ragged(key_starts, keys), Ragged(starts, values), keyless, tombstones
        )


def _refused(data: memoryview, base: int, after: int, time: int, position: int) -> Unpacked:
    no = np.zeros(1, np.bool_)
    key, value = Ragged.blank(1, np.uint8), Ragged.from_bytes([bytes(data)])
    why = f"the batch of offsets {base} to {after - 1} does not inflate to {INFLATED_BYTES >> 20} MB or less"
    return Unpacked(Records(np.array([after - 1]), np.array([time]), key, value, ~no, no), position, why)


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
