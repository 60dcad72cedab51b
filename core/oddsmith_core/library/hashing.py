"""From Python's strings to 64-bit hashes."""

from contextlib import suppress
from typing import Any

import numpy as np

from oddsmith_core.features.murmur import murmur
from oddsmith_core.kernels.bytes import PADDING, find
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

_ENDING = bytes(1 + PADDING)


def hashes(keys: list[Any], seed: int) -> np.ndarray:
    """The low half of each key's MurmurHash3 (x64). Text is UTF-8, and a whole number is its digits."""
    found = np.empty(len(keys), np.uint64)
    # Strings with no zero byte in them, which most keys are, need no Python code each.
    with suppress(TypeError):
        if _hash_joined(np.frombuffer(_spelled("\0".join(keys)) + _ENDING, np.uint8), seed, found):
            return found
    rows = Ragged.from_bytes([*map(_spelled, keys), _ENDING])
    _hash_rows(rows.starts, rows.values, seed, found)
    return found


def _spelled(key: Any) -> bytes:
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    if isinstance(key, bytes):
        return key
    if isinstance(key, int | np.integer):
        return b"%d" % key
    raise TypeError(f"The key {key!r:.60} is a {type(key).__name__}. Give strings, bytes or whole numbers.")


@kernel
def _hash_joined(text: np.ndarray, seed: int, found: np.ndarray) -> bool:
    """Hash the pieces that end in a zero byte. Returns whether there was one for each of `found`."""
    start = 0
    for i in range(len(found)):
        end = find(text, start, len(text), 0)
        found[i], start = murmur(text, start, end, np.uint64(seed)), end + 1
    return start == len(text) - PADDING


@kernel
def _hash_rows(starts: np.ndarray, text: np.ndarray, seed: int, found: np.ndarray) -> None:
    for i in range(len(found)):
        found[i] = murmur(text, starts[i], starts[i + 1], np.uint64(seed))
