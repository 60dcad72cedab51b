"""The count-min sketch itself: a key has `depth` cells, and a cell has one counter for each column.

`cells` has the shape (depth, width, columns).
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import mix
from oddsmith_core.lanes import prefetch

RULES = ("minimum", "all", "mean", "median", "single")
_, _ALL, _MEAN, _MEDIAN, _SINGLE = range(len(RULES))
Scales = np.ndarray | tuple[float, ...]
"""A factor for each column."""
_AHEAD = 6
_CACHED_BYTES = 1 << 20
"""A sketch this small stays in the cache, where fetching ahead only costs."""


@inline
def place_of(bits: np.uint64, row: int, width: int) -> np.uint64:
    """Each row takes its own combination of the two halves of a hash."""
    low = np.uint32((bits >> np.uint64(32)) + np.uint64(row) * (bits | np.uint64(1)))
    return np.uint64(low) * np.uint64(width) >> np.uint64(32)


@inline
def _hash(cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, i: int) -> np.uint64:
    """The hash of the `i`-th chosen key. Meanwhile the cells of a later one are fetched."""
    depth, width, columns = cells.shape
    if cells.size * cells.itemsize > _CACHED_BYTES:
        later = mix(keys[chosen[min(i + _AHEAD, len(chosen) - 1)]])
        for row in range(depth):
            first = (row * width + np.int64(place_of(later, row, width))) * columns
            prefetch(cells, first)
            prefetch(cells, first + columns - 1)
    return mix(keys[chosen[i]])


@inline
def _smallest(cells: np.ndarray, bits: np.uint64, columns: int, least: np.ndarray) -> None:
    depth, width, _ = cells.shape
    for column in range(columns):
        least[column] = np.inf
    for row in range(depth):
        place = place_of(bits, row, width)
        for column in range(columns):
            cell = cells[row, place, column]
            least[column] = cell if cell < least[column] else least[column]


@kernel
def estimate(
    cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, scales: Scales, found: np.ndarray
) -> None:
    """For each `k` in `chosen`, set `found[k]` to the smallest counters of `keys[k]`, times `scales`."""
    least = np.empty(len(scales))
    for i, k in enumerate(chosen):
        _smallest(cells, _hash(cells, keys, chosen, i), len(scales), least)
        for column in range(len(scales)):
            found[k, column] = least[column] * scales[column]


@kernel
def add_minimum(
    cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, amounts: np.ndarray, scales: Scales
) -> None:
    """For each `k` in `chosen`, add `amounts[k] * scales` for `keys[k]`, by the rule `minimum`."""
    depth, width, columns = len(cells), cells.shape[1], len(scales)
    least = np.empty(columns)
    for i, k in enumerate(chosen):
        bits = _hash(cells, keys, chosen, i)
        _smallest(cells, bits, columns, least)
        for column in range(columns):
            least[column] += amounts[k, column] * scales[column]
        for row in range(depth):
            place = place_of(bits, row, width)
            for column in range(columns):
                cell = cells[row, place, column]
                cells[row, place, column] = cell if cell > least[column] else least[column]


@inline
def _typical(rule: int, cells: np.ndarray, bits: np.uint64, column: int, ordered: np.ndarray) -> float:
    """The mean, the median or the first of a key's counters. `ordered` is room for one from each row."""
    depth, width, _ = cells.shape
    if rule == _SINGLE:
        return np.float64(cells[0, place_of(bits, 0, width), column])
    total = 0.0
    for row in range(depth):
        cell = np.float64(cells[row, place_of(bits, row, width), column])
        total += cell
        for earlier in range(row):
            ordered[earlier], cell = min(ordered[earlier], cell), max(ordered[earlier], cell)
        ordered[row] = cell
    return total / depth if rule == _MEAN else (ordered[(depth - 1) // 2] + ordered[depth // 2]) / 2


@kernel
def estimate_by(
    rule: int, cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, scales: Scales, found: np.ndarray
) -> None:
    """As `estimate`, for `mean`, `median` and `single`. `rule` is a place in `RULES`."""
    ordered = np.empty(len(cells))
    for i, k in enumerate(chosen):
        bits = _hash(cells, keys, chosen, i)
        for column in range(len(scales)):
            found[k, column] = _typical(rule, cells, bits, column, ordered) * scales[column]


@kernel
def add_by(
    rule: int, cells: np.ndarray, keys: np.ndarray, chosen: np.ndarray, amounts: np.ndarray, scales: Scales
) -> None:
    """As `add_minimum`, for the other rules."""
    depth, width, _ = cells.shape
    ordered = np.empty(depth)
    for i, k in enumerate(chosen):
        bits = _hash(cells, keys, chosen, i)
        for column in range(len(scales)):
            amount = amounts[k, column] * scales[column]
            typical = 0.0 if rule == _ALL else _typical(rule, cells, bits, column, ordered)
            for row in range(depth):
                place = place_of(bits, row, width)
                cells[row, place, column] = amount + (cells[row, place, column] if rule == _ALL else typical)
