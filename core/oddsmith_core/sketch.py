"""The count-min sketch itself: a key has `depth` cells, and a cell has one counter for each column.

`cells` has the shape (depth, width, columns).
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import mix
from oddsmith_core.lanes import prefetch

_AHEAD = 6


@inline
def _place(bits: np.uint64, row: int, width: int) -> np.uint64:
    """Each row takes its own combination of the two halves of a hash."""
    low = np.uint32((bits >> np.uint64(32)) + np.uint64(row) * (bits | np.uint64(1)))
    return np.uint64(low) * np.uint64(width) >> np.uint64(32)


@inline
def _hash(cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, i: int) -> np.uint64:
    """The hash of the `i`-th chosen key. Meanwhile the cells of a later one are fetched."""
    depth, width, columns = cells.shape
    later = mix(keys[chosen[min(i + _AHEAD, len(chosen) - 1)]])
    for row in range(depth):
        first = (row * width + np.int64(_place(later, row, width))) * columns
        prefetch(cells, first)
        prefetch(cells, first + columns - 1)
    return mix(keys[chosen[i]])


@inline
def _smallest(cells: np.ndarray, bits: np.uint64, least: np.ndarray) -> None:
    depth, width, columns = cells.shape
    for column in range(columns):
        least[column] = np.inf
    for row in range(depth):
        place = _place(bits, row, width)
        for column in range(columns):
            cell = cells[row, place, column]
            least[column] = cell if cell < least[column] else least[column]


@kernel
def estimate(
    cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, scales: np.ndarray, found: np.ndarray
) -> None:
    """For each `k` in `chosen`, set `found[k]` to the smallest counters of `keys[k]`, times `scales`."""
    least = np.empty(len(scales))
    for i, k in enumerate(chosen):
        _smallest(cells, _hash(cells, keys, chosen, i), least)
        for column in range(len(scales)):
            found[k, column] = least[column] * scales[column]


@kernel
def add_minimum(
    cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, amounts: np.ndarray, scales: np.ndarray
) -> None:
    """For each `k` in `chosen`, add `amounts[k] * scales` for `keys[k]`, by the rule `minimum`."""
    depth, width, columns = cells.shape
    least = np.empty(columns)
    for i, k in enumerate(chosen):
        bits = _hash(cells, keys, chosen, i)
        _smallest(cells, bits, least)
        for column in range(columns):
            least[column] += amounts[k, column] * scales[column]
        for row in range(depth):
            place = _place(bits, row, width)
            for column in range(columns):
                cell = cells[row, place, column]
                cells[row, place, column] = cell if cell > least[column] else least[column]
