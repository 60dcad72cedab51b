"""A field as numbers that a tree can split.

A tree cuts along an order, and a category with a thousand values has none. So each value is placed by the
targets of the training rows that have it. A training row's own target must not place its value, or the tree
would learn that ids predict everything: each is placed by the rows of the other parts.
"""

import numpy as np

from oddsmith_core.network.table import COMMONEST, Column

_STEPS = 16
_CUTS = (1 - np.cos(np.pi * np.arange(1, _STEPS) / _STEPS)) / 2
"""Quantiles that lie closer towards the ends, where rare values are."""
_FEW_VALUES = 8
_PARTS = 5
_PRIOR_ROWS = 2.0
"""Of the rarest target, or one such row would place its value at the very end."""
_AXES = 2


def inputs_of(
    column: Column, rows: np.ndarray, truth: np.ndarray, weights: np.ndarray, training: np.ndarray
) -> list[np.ndarray]:
    """Vectors over `rows`, which the other arrays follow. Held-out rows' `truth` has no effect on them."""
    if column.words is not None:
        words = column.words[rows]
        return [_coarse(words.lengths), *_placed(words.holders, words.values, truth, weights, training)]
    codes = column.codes[rows]
    if column.numbers is None and 2 < column.values <= _FEW_VALUES and truth.max() == 1:
        # So few values cannot learn their rows by heart, and two classes put them in one best order.
        taught = weights * training
        return [(np.bincount(codes, taught * truth) / np.maximum(np.bincount(codes, taught), 1e-12))[codes]]
    inputs = [np.minimum(codes, _STEPS) if column.numbers is None else _coarse(column.ranks[rows])]
    # A number that repeats may well be a category, such as a campaign's id.
    if column.values > _FEW_VALUES and np.mean(codes >= COMMONEST) > 0.1:
        inputs += _placed(np.arange(len(rows)), codes, truth, weights, training)
    return inputs


def _placed(
    holders: np.ndarray, codes: np.ndarray, truth: np.ndarray, weights: np.ndarray, training: np.ndarray
) -> list[np.ndarray]:
    """Each row's place on the axes along which values' targets differ most: the mean of its values'."""
    values, levels = int(codes.max(initial=0)) + 1, int(truth.max()) + 1
    shares = np.bincount(truth, weights * training, levels) / weights[training].sum()
    taught = (weights * training / weights[training].mean())[holders]
    counts = np.bincount(codes * levels + truth[holders], taught, values * levels).reshape(values, levels)
    totals = counts.sum(axis=1, keepdims=True)
    surplus = (counts - totals * shares) / np.sqrt(totals + _PRIOR_ROWS)
    axes = np.linalg.eigh(surplus.T @ surplus)[1].T[::-1][: min(_AXES, levels - 1)]

    # Held-out rows fall in parts too, so that their places are no surer than those the tree learned from.
    cells = codes * _PARTS + (np.cumsum(training) % _PARTS)[holders]

    def of_other_parts(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, amounts, values * _PARTS).reshape(values, _PARTS)
        return (sums.sum(axis=1, keepdims=True) - sums).ravel()[cells]

    support = of_other_parts(taught) + _PRIOR_ROWS * taught.max()
    held = np.maximum(np.bincount(holders, minlength=len(truth)), 1)
    places = (of_other_parts(taught * (axis - axis @ shares)[truth][holders]) / support for axis in axes)
    return [_coarse(np.bincount(holders, place, len(truth)) / held) for place in places]


def _coarse(vector: np.ndarray) -> np.ndarray:
    """In a few steps, which trees sort several times faster."""
    some = np.sort(vector[:: 1 + len(vector) // 500])
    return np.searchsorted(some[(_CUTS * len(some)).astype(np.int64)], vector)
