"""A hash table in a kernel's own scratch arrays, where a `KeyTable` for each row would cost too much."""

import numpy as np

from oddsmith_core.kernels.bytes import helper
from oddsmith_core.kernels.mixing import GOLDEN

U = np.uint64
FREE = 2**32 - 1


@helper
def clear(places: np.ndarray, count: int) -> np.uint64:
    """Empty enough of a hash table for `count` items of `intern`, and return its mask."""
    size = 8
    while size < 4 * count:
        size *= 2
    for i in range(size):
        places[i] = FREE
    return U(size - 1)


@helper
def intern(places: np.ndarray, mask: np.uint64, items: np.ndarray, count: int, item: np.uint64) -> int:
    """The index of an item among the first `count`. A new one is added as number `count`."""
    place = item * GOLDEN >> U(40) & mask
    # A free place leads to the item itself. So nothing branches on whether it is new, which is unpredictable.
    items[U(count)] = item
    while True:
        index = min(int(places[place]), count)
        if items[U(index)] == item:
            places[place] = index
            return index
        place = place + U(1) & mask
