"""Fields that give the label away. Counting shows it, so this needs no trees."""

import numpy as np

from oddsmith_core.importance.advice import Advice, on_leak
from oddsmith_core.importance.table import COMMONEST, UNIQUE, Column, Table

_LEAK = 0.8
"""The share of the label's entropy that one field must remove. Honest fields seldom reach half."""
_FEWEST_ROWS = 10
"""Outside the commonest class."""


def find_leaks(table: Table) -> list[Advice]:
    return [on_leak(field, share) for field, share in leaks_in(table).items()]


def leaks_in(table: Table) -> dict[Column, float]:
    """Each leak, with the share of the label's entropy that it removes from held-out rows."""
    if table.label is None:
        return {}
    rows, truth = table.labelled, table.label.codes[table.labelled]
    if len(rows) - np.bincount(truth).max() < _FEWEST_ROWS:
        return {}
    truth = np.unique(truth, return_inverse=True)[1]
    weights = table.weights[rows] / table.weights[rows].mean()
    sizes = np.bincount(truth)
    residuals = (truth == sizes.argmax()) - sizes.max() / len(truth)
    shares = {
        field: max(_removed(codes, truth, weights) for codes in _readings(field, rows, residuals))
        for field in table.fields
    }
    return {field: share for field, share in shares.items() if share >= _LEAK}


def _readings(field: Column, rows: np.ndarray, residuals: np.ndarray) -> list[np.ndarray]:
    """Ways to tell a field's rows apart: by value, by having one, by a threshold, by one telling word.

    `residuals` is whether each row has the commonest class, less that class's share.
    """
    codes = field.codes[rows]
    readings = [codes, np.minimum(codes, UNIQUE)]
    if field.numbers is not None:
        ranks = field.ranks[rows]
        below, balance = np.cumsum(np.bincount(ranks + 1)), np.cumsum(np.bincount(ranks + 1, residuals))
        threshold = np.argmax(np.square(balance) / (below * (len(rows) - below) + 1))
        readings += [np.where(ranks < 0, 2, ranks < threshold), (ranks + 1) * 64 // (ranks.max() + 2)]
    if field.words is not None:
        words = field.words[rows]
        row_indices = words.row_indices
        associations = np.abs(np.bincount(words.values, residuals[row_indices], COMMONEST + 1))
        best_word = COMMONEST + np.argmax(associations[COMMONEST:])
        readings.append(np.bincount(row_indices[words.values == best_word], minlength=len(rows)))
    return readings


def _removed(codes: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    """The share of entropy that goes when each row's class is read from the other rows with its code."""
    prior = (np.bincount(truth, weights) / weights.sum())[truth]
    cells = codes.astype(np.int64) * (truth.max() + 1) + truth
    if cells.max() > 1 << 20:
        cells = np.unique(cells, return_inverse=True)[1]
    agreeing = np.bincount(cells, weights)[cells] - weights
    others = np.bincount(codes, weights)[codes] - weights
    # Half a row of the row's own kind, so that a class of which every row was kept is not drowned.
    smoothing = weights.min() / 2
    loss = np.log((agreeing + smoothing * prior) / (others + smoothing)) @ weights
    return float(1 - loss / (np.log(prior) @ weights))
