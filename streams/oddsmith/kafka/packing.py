"""Writing Kafka's record batches: the reverse of `records`.

aiokafka's builder needs Python objects for every record, and its checksum costs as much as scoring does.
"""

import struct
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from aiokafka.record.util import encode_varint
from crc32c import crc32c

from oddsmith.kafka.compression import compress
from oddsmith_core.batches import Batch
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged, copy_run

# Offset, length, leader epoch, version and checksum. Then what the checksum covers: attributes, last
# offset, first and latest timestamp, producer, its epoch, first sequence number and count.
_FRONT, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
_LENGTH_FROM, _TRANSACTIONAL = 12, 16
BATCH_OVERHEAD = _FRONT.size + _CHECKED.size
RECORD_OVERHEAD = 23
"""The most that a record with no headers takes beside its key and value."""
_HEADER_OVERHEAD = 10

Headers = Sequence[tuple[str, bytes]]
Message = tuple[bytes | None, bytes | memoryview | None, Headers]
"""Key, value and headers."""


def size_of(message: Message) -> int:
    """The most that it takes in a batch."""
    key, value, headers = message
    size = len(key or b"") + len(value or b"") + RECORD_OVERHEAD
    for name, text in headers:
        size += len(name) + len(text) + _HEADER_OVERHEAD
    return size


@dataclass(frozen=True)
class RecordRows(Batch):
    keys: Ragged
    keyless: np.ndarray
    values: Ragged

    @property
    def sizes(self) -> np.ndarray:
        return self.keys.lengths + self.values.lengths + RECORD_OVERHEAD

    @property
    def size(self) -> int:
        """The sum of `sizes`."""
        return len(self.keys.values) + len(self.values.values) + RECORD_OVERHEAD * len(self.keyless)


class Packed(NamedTuple):
    """The records of one batch."""

    pieces: list[bytes | memoryview]
    count: int  # type: ignore[assignment]
    size: int
    """With the header, which `sealed` puts in front."""
    codec: int = 0

    def compressed(self, codec: int) -> "Packed":
        """Unless that would not make it smaller."""
        if (
            codec
            and (size := BATCH_OVERHEAD + len(data := compress(codec, b"".join(self.pieces)))) < self.size
        ):
            return Packed([data], self.count, size, codec)
        return self

    def sealed(self, producer: int, epoch: int, sequence: int, transactional: bool) -> bytes:
        now, flags = round(time.time() * 1000), _TRANSACTIONAL * transactional | self.codec
        checked = _CHECKED.pack(flags, self.count - 1, now, now, producer, epoch, sequence, self.count)
        checksum = crc32c(checked)
        for piece in self.pieces:
            checksum = crc32c(piece, checksum)
        return b"".join([_FRONT.pack(0, self.size - _LENGTH_FROM, -1, 2, checksum), checked, *self.pieces])


def pack_rows(rows: RecordRows, capacity: int, headers: Headers = ()) -> Iterator[Packed]:
    """Batches whose records take `capacity` bytes or less. A larger record stands alone."""
    ending = _header_bytes(tuple(headers))
    extra, ending_array = len(ending) - 1, np.frombuffer(ending, np.uint8)
    fits = rows.size + extra * len(rows) <= capacity
    for part in [rows] if fits else (rows[run] for run in runs(rows.sizes + extra, capacity)):
        keys, values, buffer = part.keys, part.values, np.empty(part.size + extra * len(part), np.uint8)
        size = _pack(
            keys.starts, keys.values, part.keyless, values.starts, values.values, ending_array, buffer
        )
        yield Packed([buffer.data[:size]], len(part), BATCH_OVERHEAD + size)


def pack_messages(messages: Sequence[Message], capacity: int) -> Iterator[Packed]:
    """Like `pack_rows`."""
    pieces: list[bytes | memoryview] = []
    count = size = 0
    for message in messages:
        if count and size + size_of(message) > capacity:
            yield Packed(pieces, count, BATCH_OVERHEAD + size)
            pieces, count, size = [], 0, 0
        key, value, headers = message
        value_size, value = _sized(value)
        front = b"".join([b"\0\0", _varint(count), *_sized(key), value_size])
        back = _header_bytes(tuple(headers))
        length = len(front) + len(value) + len(back)
        pieces += _varint(length) + front, value, back
        count, size = count + 1, size + len(_varint(length)) + length
    if count:
        yield Packed(pieces, count, BATCH_OVERHEAD + size)


def runs(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Cuts rows into runs whose sizes add up to `most` or less. A larger row stands alone."""
    ends, cuts = np.cumsum(sizes), [0]
    while (first := cuts[-1]) < len(sizes):
        cuts.append(max(first + 1, int(ends.searchsorted(ends[first] - sizes[first] + most, "right"))))
    return (slice(first, last) for first, last in pairwise(cuts))


@lru_cache(16)
def _header_bytes(headers: Headers) -> bytes:
    texts = (part for name, text in headers for part in (*_sized(name.encode()), *_sized(text)))
    return b"".join([_varint(len(headers)), *texts])


def _sized(data: bytes | memoryview | None) -> tuple[bytes, bytes | memoryview]:
    return _varint(-1 if data is None else len(data)), data or b""


@lru_cache(1024)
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
    headers: np.ndarray,
    out: np.ndarray,
) -> int:
    at = 0
    for row in range(len(keyless)):
        key_bytes, size = key_starts[row + 1] - key_starts[row], starts[row + 1] - starts[row]
        key_size = -1 if keyless[row] else key_bytes
        # Attributes and timestamp delta are a zero byte each.
        length = 2 + _width(row) + _width(key_size) + key_bytes + _width(size) + size + len(headers)
        for number in (length, 0, 0, row, key_size):
            at = _put(out, at, number)
        copy_run(keys, key_starts[row], out, at, key_bytes)
        at = _put(out, at + key_bytes, size)
        copy_run(values, starts[row], out, at, size)
        copy_run(headers, 0, out, at + size, len(headers))
        at += size + len(headers)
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
