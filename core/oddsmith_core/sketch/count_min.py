"""The count-min sketch of Cormode and Muthukrishnan (2005), with Estan and Varghese's conservative update.

A key has one counter in each row, and its count is the smallest of them. The live counts (`decayed`) and the
library's `CountSketch` both run on these kernels. A counter is a number, or lanes, so that one pass serves
several half-lives. `places` are the flat indices of a key's counters.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from oddsmith_core.kernels.bytes import helper
from oddsmith_core.kernels.jit import inline
from oddsmith_core.kernels.lanes import larger, read, smaller, write

Places = tuple[int, ...] | np.ndarray
HALF_MOST = (1 << 15) - 1
SHARED = -(1 << 31)
"""An int32 cell holds two counters of 15 bits. Once either outgrows that, the sign bit is set and the rest is
one count for both. Most never do, so such a sketch errs about as little as one of twice the size."""


@inline
def place_of(bits: np.uint64, row: int, width: int) -> np.uint64:
    """A key's place in one row. Each row takes its own combination of the halves of the key's hash."""
    low = np.uint32((bits >> np.uint64(32)) + np.uint64(row) * (bits | np.uint64(1)))
    return np.uint64(low) * np.uint64(width) >> np.uint64(32)


@helper
def smallest(cells: np.ndarray, places: Places, column: int, like: Any) -> Any:
    """A key's estimate, from `column` on: a number or lanes, as `like` is."""
    found = read_counter(cells, places[0] + column, like)
    for row in range(1, len(places)):
        found = smaller(found, read_counter(cells, places[row] + column, like))
    return found


@helper
def conservative_update(cells: np.ndarray, places: Places, column: int, amount: Any) -> Any:
    """Raise a key's counters to their smallest plus the amount, and no further. Returns the new estimate."""
    raised = smallest(cells, places, column, amount) + amount
    for row in range(len(places)):
        at = places[row] + column
        write_counter(cells, at, larger(read_counter(cells, at, amount), raised))
    return raised


def read_counter(cells: np.ndarray, at: int, like: Any) -> Any:
    """For kernels only. For lanes the cells are float64. For a number they are flat, and may be integers."""
    raise NotImplementedError


def write_counter(cells: np.ndarray, at: int, value: Any) -> None:
    """For kernels only. A counter in an int32 cell may only be raised."""
    raise NotImplementedError


@overload(read_counter, jit_options={"forceinline": True})
def _read_counter(cells: Any, at: Any, like: Any) -> Any:
    def of_lanes(cells: Any, at: Any, like: Any) -> Any:
        return read(cells, at, like)

    def of_numbers(cells: Any, at: Any, like: Any) -> Any:
        return cells[np.uint64(at)]

    def of_halves(cells: Any, at: Any, like: Any) -> Any:
        cell = cells[np.uint64(at >> 1)]
        return cell - SHARED if cell < 0 else cell >> 16 * (at & 1) & HALF_MOST

    if isinstance(like, types.Number):
        return of_halves if cells.dtype == types.int32 else of_numbers
    return of_lanes


@overload(write_counter, jit_options={"forceinline": True})
def _write_counter(cells: Any, at: Any, value: Any) -> Any:
    def to_lanes(cells: Any, at: Any, value: Any) -> None:
        write(cells, at, value)

    def to_numbers(cells: Any, at: Any, value: Any) -> None:
        cells[np.uint64(at)] = value

    def to_halves(cells: Any, at: Any, value: Any) -> None:
        count, cell, shift = int(value), np.uint64(at >> 1), 16 * (at & 1)
        apart = cells[cell] & ~(HALF_MOST << shift) | count << shift
        cells[cell] = count + SHARED if count > HALF_MOST else apart

    if isinstance(value, types.Number):
        return to_halves if cells.dtype == types.int32 else to_numbers
    return to_lanes
