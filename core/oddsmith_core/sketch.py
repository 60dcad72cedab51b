"""The count-min sketch itself: a key has one cell in each row.

`cells` has the shape (depth, width, 1). The live counts share the places, and have kernels of their own.
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import mix
from oddsmith_core.lanes import prefetch

RULES = ("minimum", "all", "mean", "median", "single")
_MINIMUM, _ALL, _MEAN, _MEDIAN, _SINGLE = range(len(RULES))
_AHEAD = 8
_CACHED_BYTES = 1 << 20
"""A sketch this small stays in the cache, where fetching ahead only costs."""


@inline
def spot_of(bits: np.uint64, row: int, width: int) -> np.uint64:
    """A place, followed by 32 bits of fraction. Each row takes its own combination of a hash's halves."""
    low = np.uint32((bits >> np.uint64(32)) + np.uint64(row) * (bits | np.uint64(1)))
    return np.uint64(low) * np.uint64(width)


@inline
def place_of(bits: np.uint64, row: int, width: int) -> np.uint64:
    return spot_of(bits, row, width) >> np.uint64(32)


@inline
def hash_of(cells: np.ndarray, keys: np.ndarray, i: int) -> np.uint64:
    """The hash of the `i`-th key. Meanwhile the cells of a later one are fetched."""
    depth, width, _ = cells.shape
    if cells.size * cells.itemsize > _CACHED_BYTES:
        later = mix(keys[min(i + _AHEAD, len(keys) - 1)])
        for row in range(depth):
            prefetch(cells, row * width + np.int64(place_of(later, row, width)))
    return mix(keys[i])


@inline
def _typical(rule: int, cells: np.ndarray, bits: np.uint64, ordered: np.ndarray) -> float:
    """The smallest, the mean, the median or the first of a key's cells. `ordered` is room for them all."""
    depth, width, _ = cells.shape
    least = np.float64(cells[0, place_of(bits, 0, width), 0])
    if rule in (_MEAN, _MEDIAN):
        total = 0.0
        for row in range(depth):
            cell = np.float64(cells[row, place_of(bits, row, width), 0])
            total += cell
            for earlier in range(row):
                ordered[earlier], cell = min(ordered[earlier], cell), max(ordered[earlier], cell)
            ordered[row] = cell
        return total / depth if rule == _MEAN else (ordered[(depth - 1) // 2] + ordered[depth // 2]) / 2
    for row in range(1, 1 if rule == _SINGLE else depth):
        cell = np.float64(cells[row, place_of(bits, row, width), 0])
        least = cell if cell < least else least
    return least


@kernel
def estimate(rule: int, cells: np.ndarray, keys: np.ndarray, found: np.ndarray) -> None:
    """Set `found` to each key's count. `rule` is a place in `RULES`."""
    ordered = np.empty(len(cells))
    for i in range(len(keys)):
        found[i] = _typical(rule, cells, hash_of(cells, keys, i), ordered)


@kernel
def add(rule: int, cells: np.ndarray, keys: np.ndarray, amounts: np.ndarray | tuple[float]) -> None:
    """Count each key by its amount, or all by the only one."""
    depth, width, _ = cells.shape
    ordered = np.empty(depth)
    for i in range(len(keys)):
        bits, amount = hash_of(cells, keys, i), amounts[min(i, len(amounts) - 1)]
        raised = amount + (0.0 if rule == _ALL else _typical(rule, cells, bits, ordered))
        for row in range(depth):
            place = place_of(bits, row, width)
            cell = np.float64(cells[row, place, 0])
            if rule == _MINIMUM:
                cells[row, place, 0] = cell if cell > raised else raised
            else:
                cells[row, place, 0] = cell + amount if rule == _ALL else raised
