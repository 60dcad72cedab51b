"""Kafka's four codecs, by their number in a record batch."""

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cramjam
import numpy as np
from aiokafka import codec

INFLATED_BYTES = 64 << 20
"""The most that one batch may hold."""
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
# aiokafka's own levels for these two are the slowest.
_ENCODERS: dict[int, Callable[[bytes], Any]] = {
    1: partial(codec.gzip_encode, compresslevel=1),
    2: codec.snappy_encode,
    3: partial(codec.lz4_encode, level=1),
    4: codec.zstd_encode,
}
_STREAMS: dict[int, Any] = {1: cramjam.gzip, 3: cramjam.lz4, 4: cramjam.zstd}


def compress(number: int, data: bytes) -> bytes:
    return _ENCODERS[number](data)


def inflate(number: int, data: memoryview) -> bytes | None:
    """None if it would pass `INFLATED_BYTES`, or is damaged."""
    try:
        if number in _STREAMS:
            return _scratch()[: _STREAMS[number].decompress_into(data, _scratch())].tobytes()
        if number != CODECS["snappy"]:
            return None
        # Snappy's format cannot inflate more than 22 times.
        return whole if len(whole := codec.snappy_decode(data)) <= INFLATED_BYTES else None
    except (cramjam.DecompressionError, struct.error):
        return None


@cache
def _scratch() -> np.ndarray:
    """Only the pages that have been written take memory."""
    return np.empty(INFLATED_BYTES, np.uint8)
