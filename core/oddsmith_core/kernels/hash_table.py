"""Numbers distinct keys 0, 1, 2, … in the order in which they first appear."""

import copy
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from oddsmith_core.kernels.bytes import address
from oddsmith_core.kernels.jit import inline, intrinsic, kernel
from oddsmith_core.kernels.lanes import aligned_zeros, broadcast, prefetch
from oddsmith_core.kernels.mixing import mix

ABSENT = -1
_BUCKET = 8
"""Slots in a cache line."""
_AHEAD, _BLOCK = 96, 1024


class KeyTable:
    """A hash table, at most half full, whose buckets are searched at once.

    A key is mixed, one to one. The top bits choose its bucket, and its slot holds all but three of the others
    above its number plus one. So two keys are confused about as often as two hashes of 61 bits are equal.
    """

    def __init__(self, capacity: int = 256) -> None:
        self._count = 0
        self._allocate(capacity)

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyTable":
        table = cls(len(keys))
        table.add(keys)
        return table

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        """The keys, by number."""
        return self._keys[: self._count]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number (int32), giving new keys the next ones."""
        numbers = np.empty(len(keys), np.int32)
        done = 0
        while True:
            added, self._count = _add(
                self._slots, self._bits, self._keys, self._count, keys[done:], numbers[done:]
            )
            done += added
            if done == len(keys):
                return numbers
            known = self.keys
            self._allocate(2 * self._count)
            _add(self._slots, self._bits, self._keys, 0, known, np.empty(len(known), np.int32))

    def plus(self, keys: np.ndarray) -> "KeyTable":
        """A copy that has these keys too."""
        table = copy.deepcopy(self)
        table.add(keys)
        return table

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number (int32), or `ABSENT`."""
        return _find(self._slots, self._bits, keys)

    def _allocate(self, capacity: int) -> None:
        self._bits = max(capacity - 1, _BUCKET).bit_length() + 1
        self._slots = aligned_zeros((1 << self._bits,), np.uint64)
        self._keys = np.empty(len(self._slots) // 2, np.uint64)


@intrinsic
def _first_fit(_: Any, slots: Any, at: Any, tag: Any, low: Any) -> Any:
    """In the bucket from `at`, the first slot that is empty or is `tag` but for the bits of `low`, or 8."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, vector = ir.IntType(64), ir.VectorType(ir.IntType(64), _BUCKET)
        first = address(context, builder, slots, arguments[0], arguments[1], word(_BUCKET))
        bucket = builder.load(builder.bitcast(first, vector.as_pointer()), align=8)
        tags, lows = (broadcast(builder, each, _BUCKET) for each in arguments[2:])
        same = builder.icmp_unsigned("==", builder.and_(bucket, builder.not_(lows)), tags)
        fits = builder.or_(same, builder.icmp_unsigned("==", bucket, vector(None)))
        bits = builder.zext(builder.bitcast(fits, ir.IntType(_BUCKET)), word)
        return builder.cttz(builder.or_(bits, word(1 << _BUCKET)), ir.IntType(1)(1))

    return types.uint64(slots, types.uint64, types.uint64, types.uint64), build


@inline
def _home(hashed: np.uint64, bits: int) -> np.uint64:
    return hashed >> np.uint64(64 - bits) & ~np.uint64(_BUCKET - 1)


@inline
def _slot(slots: np.ndarray, bits: int, hashed: np.uint64) -> np.uint64:
    """Where a key is, or where it would go."""
    at, tag, low = _home(hashed, bits), hashed << np.uint64(bits), np.uint64(len(slots) - 1)
    place = _first_fit(slots, at, tag, low)
    while place == _BUCKET:
        at = at + place & low
        place = _first_fit(slots, at, tag, low)
    return at + place


@inline
def _number(slots: np.ndarray, at: np.uint64) -> np.int32:
    return np.int32(slots[at] & np.uint64(len(slots) - 1)) - np.int32(1)


@inline
def _find_block(
    slots: np.ndarray, bits: int, keys: np.ndarray, numbers: np.ndarray, hashes: np.ndarray
) -> None:
    """Look up as many of `keys` as `numbers` has room for."""
    for i in range(min(len(keys), len(hashes))):
        hashes[i] = mix(keys[i])
    for i in range(np.uint64(len(numbers))):
        prefetch(slots, np.int64(_home(hashes[i + np.uint64(_AHEAD)], bits)))
        numbers[i] = _number(slots, _slot(slots, bits, hashes[i]))


@kernel
def _add(
    slots: np.ndarray, bits: int, known: np.ndarray, count: int, keys: np.ndarray, numbers: np.ndarray
) -> tuple[int, int]:
    """Returns how many of the keys it found room for, and how many the table then has."""
    hashes, absent = np.empty(_BLOCK + _AHEAD, np.uint64), np.empty(_BLOCK, np.uint32)
    for first in range(0, len(keys), _BLOCK):
        block, found = keys[first:], numbers[first : first + _BLOCK]
        _find_block(slots, bits, block, found, hashes)
        # The new keys are listed first, since a branch for each key would be hard to predict.
        listed = np.uint64(0)
        for place, number in enumerate(found):
            absent[listed] = place
            listed += np.uint64(number == ABSENT)
        for i in absent[:listed]:
            at = _slot(slots, bits, hashes[i])
            if not slots[at]:
                if count == len(known):
                    return first + i, count
                known[np.uint64(count)] = block[i]
                count += 1
                slots[at] = hashes[i] << np.uint64(bits) | np.uint64(count)
            found[i] = _number(slots, at)
    return len(keys), count


@kernel
def _find(slots: np.ndarray, bits: int, keys: np.ndarray) -> np.ndarray:
    hashes, numbers = np.empty(_BLOCK + _AHEAD, np.uint64), np.empty(len(keys), np.int32)
    for first in range(0, len(keys), _BLOCK):
        _find_block(slots, bits, keys[first:], numbers[first : first + _BLOCK], hashes)
    return numbers
