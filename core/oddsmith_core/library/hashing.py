"""From Python's strings to 64-bit hashes, with no Python code for each string.

The kernel reads the list through CPython's stable C interface. Joining the strings first would cost more
than hashing them does.
"""

from typing import Any

import numpy as np
from numba import carray, types

from oddsmith_core.features.memory import PADDING
from oddsmith_core.features.murmur import murmur
from oddsmith_core.jit import intrinsic, kernel
from oddsmith_core.lanes import prefetch
from oddsmith_core.ragged import Ragged

_ADDRESS = types.intp
_take_gil: Any = types.ExternalFunction("PyGILState_Ensure", types.intc())
_release_gil: Any = types.ExternalFunction("PyGILState_Release", types.void(types.intc))
_clear_error: Any = types.ExternalFunction("PyErr_Clear", types.void())
_list_item: Any = types.ExternalFunction("PyList_GetItem", _ADDRESS(_ADDRESS, types.intp))
_utf8: Any = types.ExternalFunction("PyUnicode_AsUTF8AndSize", _ADDRESS(_ADDRESS, _ADDRESS))
_AHEAD = 8


def hashes(keys: list[Any], seed: int) -> np.ndarray:
    """The low half of each key's MurmurHash3 (x64). Text is UTF-8, and a whole number is its digits."""
    found = np.empty(len(keys), np.uint64)
    if not _hash_strings(id(keys), seed, found):
        rows = Ragged.from_bytes([*map(_spelled, keys), bytes(PADDING)])
        _hash_rows(rows.starts, rows.values, seed, found)
    return found


def _spelled(key: Any) -> bytes:
    if isinstance(key, bytes):
        return key
    if isinstance(key, str):
        return key.encode(errors="surrogatepass")
    if isinstance(key, int | np.integer):
        return b"%d" % key
    raise TypeError(f"The key {key!r:.60} is a {type(key).__name__}. Give strings, bytes or whole numbers.")


@intrinsic
def _pointer(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(_ADDRESS), build


@kernel
def _hash_strings(keys: int, seed: int, found: np.ndarray) -> bool:
    """Hash the list at the address `keys`. Returns whether every item was valid text."""
    items, size, valid = found.view(np.intp), np.empty(1, np.intp), True
    gil = _take_gil()
    for i in range(len(items)):
        items[i] = _list_item(keys, i)
    for i in range(len(items)):
        later = carray(_pointer(items[min(i + _AHEAD, len(items) - 1)]), 1, np.uint8)
        prefetch(later, 0)
        prefetch(later, 63)
        text = _utf8(items[i], size.ctypes.data) if items[i] else 0
        # CPython ends the text with a zero byte. Aligned words that begin no later are safe to read whole.
        if not text or text % 8:
            _clear_error()
            valid = False
            break
        found[i] = murmur(carray(_pointer(text), size[0], np.uint8), 0, size[0], np.uint64(seed))
    _release_gil(gil)
    return valid


@kernel
def _hash_rows(starts: np.ndarray, text: np.ndarray, seed: int, found: np.ndarray) -> None:
    for i in range(len(found)):
        found[i] = murmur(text, starts[i], starts[i + 1], np.uint64(seed))
