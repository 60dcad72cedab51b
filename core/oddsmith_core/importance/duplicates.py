"""Fields that say the same thing: one is the other renamed, recoded or rescaled."""

from collections.abc import Sequence

import numpy as np

from oddsmith_core.data.metrics import entropy
from oddsmith_core.importance.chi_squared import RELATED, Associations
from oddsmith_core.importance.table import COMMONEST, MOST_LEVELS, Column

ALIKE = 0.9
SAME = 0.99
_FEWEST_ROWS = 10
"""Outside the commonest value: fewer may agree by chance."""


def duplicates_in(
    fields: Sequence[Column], rows: np.ndarray, associations: Associations
) -> dict[Column, tuple[Column, float]]:
    """For each field that repeats an earlier one: that one, and how alike they are from `ALIKE` to 1."""
    entropies = {field: _entropy(field.codes[rows]) for field in fields}
    originals: list[Column] = []
    copies = {}
    for field in fields:
        # A chi-squared test rules out most pairs at once, but sees only the commonest values of a category.
        uncounted = field.numbers is None and field.values > MOST_LEVELS
        likeness = {
            other: max(_by_value(field, other, rows, entropies), _by_order(field, other, rows))
            for other in originals
            if uncounted or associations.between(field, other).z_score > RELATED
        }
        closest = max(likeness, key=likeness.__getitem__, default=None)
        if closest is not None and likeness[closest] >= ALIKE:
            copies[field] = closest, likeness[closest]
        else:
            originals.append(field)
    return copies


def _by_value(a: Column, b: Column, rows: np.ndarray, entropies: dict[Column, float]) -> float:
    """The share of the richer field's entropy that the two have in common."""
    low, high = sorted((entropies[a], entropies[b]))
    if low <= ALIKE * high or (a.words is None) != (b.words is None):
        return 0.0
    if a.words is not None and b.words is not None and not np.array_equal(a.words.starts, b.words.starts):
        return 0.0
    first, second = a.codes[rows], b.codes[rows]
    # Values that only one row has share a code, so fields that mostly have those would agree for no reason.
    filled = np.count_nonzero(first)
    if (
        np.count_nonzero(first >= COMMONEST) < filled / 2
        or len(rows) - np.bincount(first).max() < _FEWEST_ROWS
    ):
        return 0.0
    return (low + high - _entropy(first * (second.max() + 1) + second)) / high


def _by_order(a: Column, b: Column, rows: np.ndarray) -> float:
    """One less the spread of a number's rank that the other's rank leaves open."""
    if a.numbers is None or b.numbers is None:
        return 0.0
    first, second = a.ranks[rows[:2000]], b.ranks[rows[:2000]]
    both = (first >= 0) & (second >= 0)
    overlap = both.sum() / max(1, ((first >= 0) | (second >= 0)).sum())
    first, second = first[both], second[both]
    if overlap < ALIKE or any(
        len(r) - np.bincount(r).max() < max(_FEWEST_ROWS, len(r) / 2) for r in (first, second)
    ):
        return 0.0
    return float(min(overlap, 1 - np.sqrt(max(0.0, 1 - np.corrcoef(first, second)[0, 1] ** 2))))


def _entropy(codes: np.ndarray) -> float:
    counts = np.bincount(codes) if codes.max() < 1 << 16 else np.unique(codes, return_counts=True)[1]
    return entropy(counts)
