"""Drops the links that other fields explain.

Trees also lean on stand-ins: a grandparent for a parent, or one cause of a field to read the other cause
from it. Such a pair is unrelated among rows that agree on the right few fields (perhaps none), which
counting shows. This is the test of Spirtes and Glymour's PC algorithm, run only on the pairs trees proposed.
"""

import math
from collections.abc import Mapping
from functools import cache
from itertools import combinations

import numpy as np

from oddsmith_core.network.table import Column, Table

_MOST_GIVEN = 3
_MOST_CHOICES = 6
_RELATED = 3.0
"""Standard deviations above chance."""


def unexplained(hints: Mapping[tuple[Column, Column], float], table: Table) -> dict[Column, list[Column]]:
    """Each column's remaining partners. `hints` gives, in standard errors, how surely one helps another."""
    pairs: dict[tuple[Column, Column], float] = {}
    partners: dict[Column, list[Column]] = {}
    for a, b in sorted(hints, key=lambda pair: -hints[pair]):
        if (b, a) not in pairs:
            pairs[a, b] = hints[a, b]
            partners.setdefault(a, []).append(b)
            partners.setdefault(b, []).append(a)

    @cache
    def unrelated(a: Column, b: Column, given: tuple[Column, ...] = ()) -> bool:
        excess, spread = _association(a, b, given, table.rows_for(a, b))
        # Where the trees saw less than counting can resolve, its silence says nothing.
        return excess < _RELATED * spread < pairs.get((a, b), np.inf) ** 2

    def only_together(a: Column, b: Column) -> bool:
        """Whether one helps only beside a third field, and that is no mere side effect of other links."""
        bridged = any(c in partners[b] and not unrelated(a, c) and not unrelated(b, c) for c in partners[a])
        return unrelated(a, b) and (table.label in (a, b) or not bridged)

    doubtful = [(a, b) for a, b in reversed(pairs) if not only_together(a, b)]
    for count in range(_MOST_GIVEN + 1):
        for a, b in doubtful:
            sides = ([c for c in partners[end] if c not in (a, b)][:_MOST_CHOICES] for end in (a, b))
            choices = (given for side in sides for given in combinations(side, count))
            if b in partners[a] and any(unrelated(a, b, given) for given in choices):
                partners[a].remove(b)
                partners[b].remove(a)
    return partners


def _association(a: Column, b: Column, given: tuple[Column, ...], rows: np.ndarray) -> tuple[float, float]:
    """By how much Pearson's chi-squared within each case of `given` exceeds chance, and chance's spread.

    The spread is infinite where there are too few rows to tell, or `given` leaves nothing to vary.
    """
    sizes = [column.level_count for column in (*given, a, b)]
    if math.prod(sizes) > len(rows) / 2:
        return 0.0, math.inf
    columns = (*given, a, b)
    cells = columns[0].levels
    for column in columns[1:]:
        cells = cells * column.level_count + column.levels
    counts = np.bincount(cells[rows], minlength=math.prod(sizes)).reshape(-1, *sizes[-2:])
    counts = counts[counts.sum(axis=(1, 2)) > 1]
    across, down = counts.sum(axis=2), counts.sum(axis=1)
    totals = across.sum(axis=1)
    expected = across[:, :, None] * down[:, None, :] / totals[:, None, None]
    statistic = (np.square(counts - expected) / np.maximum(expected, 1e-9)).sum()
    freedom = (np.count_nonzero(across, axis=1) - 1) * (np.count_nonzero(down, axis=1) - 1)
    chance = freedom @ (totals / (totals - 1))
    return float(statistic - chance), math.sqrt(2 * chance) + 1 if chance else math.inf
