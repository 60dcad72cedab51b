"""From Python's strings to 64-bit hashes, with no Python code for each string.

The kernel reads the list through CPython's stable C interface. Joining the strings first would cost more
than hashing them does.
"""

from typing import Any

import numpy as np
from numba import types

from oddsmith_core.features.memory import PADDING
from oddsmith_core.features.murmur import murmur
from oddsmith_core.jit import kernel
from oddsmith_core.ragged import Ragged

_ADDRESS = types.intp
_take_gil: Any = types.ExternalFunction("PyGILState_Ensure", types.intc())
_release_gil: Any = types.ExternalFunction("PyGILState_Release", types.void(types.intc))
_clear_error: Any = types.ExternalFunction("PyErr_Clear", types.void())
_list_item: Any = types.ExternalFunction("PyList_GetItem", _ADDRESS(_ADDRESS, types.intp))
_utf8: Any = types.ExternalFunction("PyUnicode_AsUTF8AndSize", _ADDRESS(_ADDRESS, _ADDRESS))
_copy: Any = types.ExternalFunction("memmove", _ADDRESS(_ADDRESS, _ADDRESS, types.intp))


def hashes(keys: list[Any], seed: int) -> np.ndarray:
    """The low half of each key's MurmurHash3 (x64). Text is UTF-8, and a whole number is its digits."""
    found = _hash_strings(id(keys), len(keys), seed)
    if len(found) < len(keys):
        rows = Ragged.from_bytes([*map(_spelled, keys), bytes(PADDING)])
        found = _hash_rows(rows.starts[:-1], rows.values, seed)
    return found


def _spelled(key: Any) -> bytes:
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    if isinstance(key, int | np.integer):
        return b"%d" % key
    raise TypeError(f"The key {key!r:.60} is a {type(key).__name__}. Give strings, bytes or whole numbers.")


@kernel
def _hash_strings(keys: int, count: int, seed: int) -> np.ndarray:
    """Hash the list at the address `keys`, up to the first item that is not valid text."""
    starts, places, size = np.zeros(count + 1, np.int64), np.empty(count, np.intp), np.empty(1, np.intp)
    gil = _take_gil()
    for i in range(count):
        key = _list_item(keys, i)
        places[i] = _utf8(key, size.ctypes.data) if key else 0
        if not places[i]:
            _clear_error()
            count = i
            break
        starts[i + 1] = starts[i] + size[0]
    # The hash reads past a string's end, which only our own buffer allows.
    text = np.empty(starts[count] + PADDING, np.uint8)
    for i in range(count):
        _copy(np.intp(text.ctypes.data) + starts[i], places[i], starts[i + 1] - starts[i])
    _release_gil(gil)
    return _hash_rows(starts[: count + 1], text, seed)


@kernel
def _hash_rows(starts: np.ndarray, text: np.ndarray, seed: int) -> np.ndarray:
    found = np.empty(len(starts) - 1, np.uint64)
    for i in range(len(found)):
        found[i] = murmur(text, starts[i], starts[i + 1], np.uint64(seed))
    return found
