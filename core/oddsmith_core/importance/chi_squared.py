"""Chi-squared tests of whether two fields are independent, perhaps given some others."""

import math
from dataclasses import dataclass

import numpy as np

from oddsmith_core.importance.table import Column, Table
from oddsmith_core.kernels.jit import kernel

RELATED = 3.0
"""The z-score from which two fields count as related."""


@dataclass(frozen=True)
class Association:
    z_score: float
    """Standard deviations above chance."""
    spread: float
    """The standard deviation of chi-squared by chance. Infinite with too few rows, or if nothing varies."""


class Associations:
    def __init__(self, table: Table) -> None:
        self._label = table.label
        self._places = {column: place for place, column in enumerate(table.columns)}
        levels = np.array([column.levels for column in table.columns], np.uint8)
        self._levels = [np.ascontiguousarray(levels[:, rows]) for rows in (table.typical, table.labelled)]
        self._sizes = np.array([column.level_count for column in table.columns])
        self._known: dict[tuple[frozenset[Column], frozenset[Column]], Association] = {}

    def between(self, a: Column, b: Column, given: tuple[Column, ...] = ()) -> Association:
        question = frozenset((a, b)), frozenset(given)
        if question not in self._known:
            self._known[question] = self._count((*given, a, b), self._levels[self._label in (a, b)])
        return self._known[question]

    def _count(self, columns: tuple[Column, ...], levels: np.ndarray) -> Association:
        if len(columns) > 2 and math.prod(column.level_count for column in columns) > levels.shape[1] / 2:
            return Association(0.0, math.inf)
        counts = _cross(levels, np.array([self._places[column] for column in columns]), self._sizes)
        tests = [(found - chance, math.sqrt(2 * chance) + 1) for found, chance in _squares(counts) if chance]
        return Association(
            max((excess / spread for excess, spread in tests), default=0.0),
            max((spread for _, spread in tests), default=math.inf),
        )


@kernel
def _cross(levels: np.ndarray, places: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each case of the first columns, the table of the last two."""
    cells = np.zeros(levels.shape[1], np.uint32)
    for place in places:
        row, size = levels[place], np.uint32(sizes[place])
        for i in range(len(cells)):
            cells[i] = cells[i] * size + row[i]
    counts = np.zeros(sizes[places].prod(), np.int64)
    for cell in cells:
        counts[cell] += 1
    return counts.reshape(-1, sizes[places[-2]], sizes[places[-1]])


@kernel
def _squares(counts: np.ndarray) -> tuple[tuple[float, float], tuple[float, float]]:
    """Two chi-squared statistics, each with its mean by chance.

    The first sums Pearson's over the cases, and sees any dependence. The second pools the cases first, as
    Mantel and Haenszel's does, and sees a much fainter one that has the same direction in each.
    """
    _, height, width = counts.shape
    residuals, variance = np.zeros((height, width)), np.zeros((height, width))
    apart = apart_by_chance = 0.0
    for case in counts:
        total = case.sum()
        if total < 2:
            continue
        across, down = case.sum(axis=1), case.sum(axis=0)
        apart_by_chance += (np.count_nonzero(across) - 1) * (np.count_nonzero(down) - 1) * total / (total - 1)
        for i in range(height):
            for j in range(width):
                expected = across[i] * down[j] / total
                if expected > 0:
                    apart += (case[i, j] - expected) ** 2 / expected
                    residuals[i, j] += case[i, j] - expected
                    variance[i, j] += expected * (total - across[i]) * (total - down[j]) / total / (total - 1)
    # The 1 keeps a single row in an all but empty cell from deciding.
    share = (height - 1) * (width - 1) / (height * width)
    pooled = share * (residuals**2 / (variance + 1)).sum(), share * (variance / (variance + 1)).sum()
    return (apart, apart_by_chance), pooled
