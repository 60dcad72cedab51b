"""Cells of four bytes that count two halves of their keys apart, for as long as both counts are small.

Most cells never see a large count, so a sketch of these errs about as little as one of twice the size. A cell
holds two counts of 15 bits. Once either outgrows that, its top bit is set and the rest is one count for both.
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.sketch import hash_of, spot_of

LIMIT = 1 << 31
"""Every count is below this, which is also the bit that marks a shared one."""
_SMALL = (1 << 15) - 1


def whole(cells: np.ndarray) -> np.ndarray:
    """Plain cells, each with the larger of its two counts."""
    return np.maximum(*_counts(cells))


def merged(cells: np.ndarray, others: np.ndarray) -> np.ndarray:
    low, high = np.add(_counts(cells), _counts(others))
    larger = np.maximum(low, high)
    return np.where(larger > _SMALL, larger | LIMIT, low | high << 16)


def _counts(cells: np.ndarray) -> list[np.ndarray]:
    return [np.where(cells >= LIMIT, cells ^ LIMIT, cells >> shift & _SMALL) for shift in (0, 16)]


@inline
def _count(cells: np.ndarray, bits: np.uint64, row: int) -> tuple[np.uint64, np.int64, np.int64]:
    """The place of a key's cell, where its half begins, and its count."""
    spot = spot_of(bits, row, cells.shape[1])
    place, shift = spot >> np.uint64(32), np.int64(spot >> np.uint64(27) & np.uint64(16))
    cell = np.int64(cells[row, place, 0])
    return place, shift, cell - LIMIT if cell >= LIMIT else cell >> shift & _SMALL


@inline
def _smallest(cells: np.ndarray, bits: np.uint64) -> np.int64:
    least = _count(cells, bits, 0)[2]
    for row in range(1, len(cells)):
        least = min(least, _count(cells, bits, row)[2])
    return least


@kernel
def estimate(cells: np.ndarray, keys: np.ndarray, found: np.ndarray) -> None:
    for i in range(len(keys)):
        found[i] = _smallest(cells, hash_of(cells, keys, i))


@kernel
def add(cells: np.ndarray, keys: np.ndarray, amounts: np.ndarray | tuple[float]) -> None:
    """As `sketch.add`, by the rule `minimum` and for whole amounts."""
    for i in range(len(keys)):
        bits = hash_of(cells, keys, i)
        least = _smallest(cells, bits) + np.int64(amounts[min(i, len(amounts) - 1)])
        for row in range(len(cells)):
            place, shift, count = _count(cells, bits, row)
            raised = max(count, least)
            apart = cells[row, place, 0] + (raised - count << shift)
            cells[row, place, 0] = raised + LIMIT if raised > _SMALL else apart
