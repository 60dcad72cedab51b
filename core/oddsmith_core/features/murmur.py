"""MurmurHash3 (x64, 128 bits; Austin Appleby's algorithm) over a span of padded bytes."""

import numpy as np

from oddsmith_core.kernels.bytes import FIRST_BYTES, helper, load
from oddsmith_core.kernels.mixing import mix

U = np.uint64
_C1, _C2 = U(0x87C37B91114253D5), U(0x4CF5AD432745937F)


@helper
def _rotate(bits: np.uint64, by: int) -> np.uint64:
    return bits << U(by) | bits >> U(64 - by)


@helper
def murmur(text: np.ndarray, start: int, end: int, seed: np.uint64) -> np.uint64:
    """The low 64 bits of the hash. Seeds below 2**32 give what every other implementation gives.

    It reads eight bytes at a time from `start`, and none of those reads begins after `end`.
    """
    return finish_murmur(text, start, end, end - start, seed, seed)


@helper
def absorb_blocks(
    text: np.ndarray, at: int, end: int, h1: np.uint64, h2: np.uint64
) -> tuple[int, np.uint64, np.uint64]:
    """Take whole blocks of 16 bytes into the state. Returns where they end, and the new state."""
    while end - at >= 16:
        h1 ^= _rotate(load(text, at) * _C1, 31) * _C2
        h1 = (_rotate(h1, 27) + h2) * U(5) + U(0x52DCE729)
        h2 ^= _rotate(load(text, at + 8) * _C2, 33) * _C1
        h2 = (_rotate(h2, 31) + h1) * U(5) + U(0x38495AB5)
        at += 16
    return at, h1, h2


@helper
def finish_murmur(
    text: np.ndarray, at: int, end: int, length: int, h1: np.uint64, h2: np.uint64
) -> np.uint64:
    """The hash of `length` bytes, of which those before `at` are in the state already."""
    at, h1, h2 = absorb_blocks(text, at, end, h1, h2)
    # A missing part of the tail is zero, and zero leaves the state as it is: no branch is needed.
    h1 ^= _rotate((load(text, at) & FIRST_BYTES[U(end - at)]) * _C1, 31) * _C2
    h2 ^= _rotate((load(text, at + (end - at & 8)) & FIRST_BYTES[U(max(end - at - 8, 0))]) * _C2, 33) * _C1
    h1 ^= U(length)
    h2 ^= U(length)
    h1 += h2
    return mix(h1) + mix(h1 + h2)
