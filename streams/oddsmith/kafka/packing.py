"""Writing Kafka's record batches: the reverse of `records`.

aiokafka's builder needs Python objects for every record, and its checksum costs as much as scoring does.
"""

import struct
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from aiokafka.record.util import encode_varint
from crc32c import crc32c

from oddsmith_core.batches import Batch
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged

# Offset, length, leader epoch, version and checksum. Then what the checksum covers: attributes, last
# offset, first and latest timestamp, producer, its epoch, first sequence number and count.
_FRONT, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
_LENGTH_FROM, _TRANSACTIONAL = 12, 16
BATCH_OVERHEAD = _FRONT.size + _CHECKED.size
RECORD_OVERHEAD = 23
"""The most that a record with no headers takes beside its key and value."""
_HEADER_OVERHEAD = 10

Message = tuple[bytes | None, bytes | None, list[tuple[str, bytes]]]
"""Key, value and headers."""


def size_of(message: Message) -> int:
    """The most that it takes in a batch."""
    key, value, headers = message
    size = len(key or b"") + len(value or b"") + RECORD_OVERHEAD
    return size + sum(len(name) + len(text) + _HEADER_OVERHEAD for name, text in headers)


@dataclass(frozen=True)
class Rows(Batch):
    keys: Ragged
    keyless: np.ndarray
    values: Ragged

    @property
    def sizes(self) -> np.ndarray:
        return self.keys.lengths + self.values.lengths + RECORD_OVERHEAD


class Packed:
    """One batch. It stands in for aiokafka's `BatchBuilder`, and has its method names."""

    def __init__(self, buffer: bytearray, count: int, transactional: bool) -> None:
        """`buffer` has room for the batch's header, and then its records."""
        self._buffer, self._count, self._flags = buffer, count, _TRANSACTIONAL * transactional

    @classmethod
    def of_rows(cls, rows: Rows, transactional: bool) -> Self:
        keys, values = rows.keys, rows.values
        buffer = bytearray(BATCH_OVERHEAD + int(rows.sizes.sum()))
        columns = keys.starts, keys.values, rows.keyless, values.starts, values.values
        del buffer[_pack(*columns, np.frombuffer(buffer, np.uint8)) :]
        return cls(buffer, len(rows), transactional)

    @classmethod
    def of_messages(cls, messages: Sequence[Message], transactional: bool) -> Self:
        pieces = [bytes(BATCH_OVERHEAD)]
        for offset, (key, value, headers) in enumerate(messages):
            record = [bytes(2), _varint(offset), *_sized(key), *_sized(value), _varint(len(headers))]
            for name, text in headers:
                record += [*_sized(name.encode()), *_sized(text)]
            pieces += [_varint(sum(map(len, record))), *record]
        return cls(bytearray().join(pieces), len(messages), transactional)

    def record_count(self) -> int:
        return self._count

    def closed(self) -> bool:
        return True

    def _set_producer_state(self, producer_id: int, producer_epoch: int, base_sequence: int) -> None:
        buffer, now = self._buffer, round(time.time() * 1000)
        producer = producer_id, producer_epoch, base_sequence
        _CHECKED.pack_into(
            buffer, _FRONT.size, self._flags, self._count - 1, now, now, *producer, self._count
        )
        checksum = crc32c(memoryview(buffer)[_FRONT.size :])
        _FRONT.pack_into(buffer, 0, 0, len(buffer) - _LENGTH_FROM, -1, 2, checksum)

    def _build(self) -> bytearray:
        return self._buffer


def runs(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Cuts rows into runs whose sizes add up to `most` or less. A larger row stands alone."""
    ends, cuts = np.cumsum(sizes), [0]
    while (first := cuts[-1]) < len(sizes):
        cuts.append(max(first + 1, int(ends.searchsorted(ends[first] - sizes[first] + most, "right"))))
    return (slice(first, last) for first, last in pairwise(cuts))


def _sized(data: bytes | None) -> tuple[bytes, bytes]:
    return _varint(-1 if data is None else len(data)), data or b""


def _varint(number: int) -> bytes:
    digits: list[int] = []
    encode_varint(number, digits.append)
    return bytes(digits)


@kernel
def _pack(
    key_starts: np.ndarray,
    keys: np.ndarray,
    keyless: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> int:
    at = BATCH_OVERHEAD
    for row in range(len(keyless)):
        key, value = keys[key_starts[row] : key_starts[row + 1]], values[starts[row] : starts[row + 1]]
        key_size = -1 if keyless[row] else len(key)
        # Attributes, timestamp delta and number of headers are a zero byte each.
        length = 3 + _width(row) + _width(key_size) + len(key) + _width(len(value)) + len(value)
        at = _put(out, _put(out, at, length) + 2, row)
        at = _copy(key, out, _put(out, at, key_size))
        at = _copy(value, out, _put(out, at, len(value))) + 1
    return at


@inline
def _width(number: int) -> int:
    width = 1
    while 2 * number >> 7 * width > 0:
        width += 1
    return width


@inline
def _put(out: np.ndarray, at: int, number: int) -> int:
    """Writes a zigzag varint, and returns the place after it."""
    bits = (number << 1) ^ (number >> 63)
    while bits > 127:
        out[at] = bits & 127 | 128
        at, bits = at + 1, bits >> 7
    out[at] = bits
    return at + 1


@inline
def _copy(source: np.ndarray, out: np.ndarray, at: int) -> int:
    target = out[at:]
    for i in range(len(source)):
        target[i] = source[i]
    return at + len(source)
