"""A field as numbers that a tree can split, by out-of-fold target encoding.

A tree cuts along an order, and a category with a thousand values has none. So each value is placed by the
targets of the training rows that have it. A training row's own target must not place its value, or the tree
would learn that ids predict everything: each is placed by the rows of the other folds.
"""

import numpy as np

from oddsmith_core.importance.table import COMMONEST, Column

_BINS = 16
_CUTS = (1 - np.cos(np.pi * np.arange(1, _BINS) / _BINS)) / 2
"""Quantiles that lie closer towards the ends, where rare values are."""
_FEW_VALUES = 8
_FOLDS = 5
_PRIOR_ROWS = 2.0
"""Of the rarest target, or one such row would place its value at the very end."""
_AXES = 2


def inputs_of(
    column: Column, rows: np.ndarray, truth: np.ndarray, weights: np.ndarray, training: np.ndarray
) -> list[np.ndarray]:
    """Vectors over `rows`, which the other arrays follow. Held-out rows' `truth` has no effect on them."""
    if column.words is not None:
        words = column.words[rows]
        return [
            _binned(words.lengths),
            *_target_encoded(words.row_indices, words.values, truth, weights, training),
        ]
    codes = column.codes[rows]
    if column.numbers is None and 2 < column.values <= _FEW_VALUES and truth.max() == 1:
        # So few values cannot learn their rows by heart, and two classes put them in one best order.
        training_weights = weights * training
        return [
            (
                np.bincount(codes, training_weights * truth)
                / np.maximum(np.bincount(codes, training_weights), 1e-12)
            )[codes]
        ]
    inputs = [np.minimum(codes, _BINS) if column.numbers is None else _binned(column.ranks[rows])]
    # A number that repeats may well be a category, such as a campaign's id.
    if column.values > _FEW_VALUES and np.mean(codes >= COMMONEST) > 0.1:
        inputs += _target_encoded(np.arange(len(rows)), codes, truth, weights, training)
    return inputs


def _target_encoded(
    row_indices: np.ndarray, codes: np.ndarray, truth: np.ndarray, weights: np.ndarray, training: np.ndarray
) -> list[np.ndarray]:
    """Each row's place on the axes along which values' targets differ most: the mean of its values'."""
    values, levels = int(codes.max(initial=0)) + 1, int(truth.max()) + 1
    shares = np.bincount(truth, weights * training, levels) / weights[training].sum()
    training_weights = (weights * training / weights[training].mean())[row_indices]
    counts = np.bincount(codes * levels + truth[row_indices], training_weights, values * levels).reshape(
        values, levels
    )
    totals = counts.sum(axis=1, keepdims=True)
    residuals = (counts - totals * shares) / np.sqrt(totals + _PRIOR_ROWS)
    axes = np.linalg.eigh(residuals.T @ residuals)[1].T[::-1][: min(_AXES, levels - 1)]

    # Held-out rows fall in folds too, so that their places are no surer than those the tree learned from.
    cells = codes * _FOLDS + (np.cumsum(training) % _FOLDS)[row_indices]

    def out_of_fold(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, amounts, values * _FOLDS).reshape(values, _FOLDS)
        return (sums.sum(axis=1, keepdims=True) - sums).ravel()[cells]

    support = out_of_fold(training_weights) + _PRIOR_ROWS * training_weights.max()
    held = np.maximum(np.bincount(row_indices, minlength=len(truth)), 1)
    places = (
        out_of_fold(training_weights * (axis - axis @ shares)[truth][row_indices]) / support for axis in axes
    )
    return [_binned(np.bincount(row_indices, place, len(truth)) / held) for place in places]


def _binned(vector: np.ndarray) -> np.ndarray:
    """In a few bins, which trees sort several times faster."""
    some = np.sort(vector[:: 1 + len(vector) // 500])
    return np.searchsorted(some[(_CUTS * len(some)).astype(np.int64)], vector)
