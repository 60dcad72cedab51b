"""Finds the pairs of fields worth counting: those where it matters whether the two values have met before.

It is a score test of that, among rows whose two values have each been seen about as often as the others'.
"""

from collections.abc import Collection
from itertools import combinations

import numpy as np

from oddsmith_core.data.feature_keys import VALUE, groups_of
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.features.pairs import paired
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

_MOST_ROWS, _SURVEYED_ROWS = 60_000, 2000
_MOST_SIDES, _FEWEST_VALUES = 6, 20
_STRATA = 12
_LEAST_NATS, _LEAST_SHARE = 15.0, 2e-3
"""What a pair must save: in all, and for each unit of Fisher information."""


def repeating_pairs(
    features: Ragged, residuals: np.ndarray, counted: Collection[tuple[int, int]], most: int
) -> tuple[tuple[int, int], ...]:
    """For rows in time order, with each one's out-of-fold gradient and Hessian."""
    features, (gradients, hessians) = features[-_MOST_ROWS:], residuals[-_MOST_ROWS:].T
    sides = _many_valued(features[-_SURVEYED_ROWS:])
    columns = dict(zip(sides, GroupReader(sides).columns(features), strict=True))
    strata = {
        side: np.log2(1 + _earlier(keys)).astype(np.intp).clip(0, _STRATA - 1)
        for side, keys in columns.items()
    }
    gains: dict[tuple[int, int], float] = {}
    for first, second in combinations(sides, 2):
        met = (
            (_earlier(paired(columns[first], columns[second])) > 0)
            & (columns[first] != 0)
            & (columns[second] != 0)
        )
        own = strata[first] * _STRATA + strata[second]
        centred = met - (np.bincount(own, hessians * met) / (np.bincount(own, hessians) + 1e-9))[own]
        gain = (gradients @ centred) ** 2 / (2 * hessians @ centred**2 + 1)
        # Counts take time to build up, so a pair that has them needs less gain to stay.
        gains[first, second] = gain * (3 if (first, second) in counted else 1)
    least = max(_LEAST_NATS, _LEAST_SHARE * hessians.sum())
    return tuple(
        pair for pair in sorted(gains, key=gains.__getitem__, reverse=True)[:most] if gains[pair] > least
    )


def _many_valued(sample: Ragged) -> list[int]:
    """Of the fields with one value an event, those that have the most values that recur."""
    keys, counts = np.unique(sample.values, return_counts=True)
    groups, members = np.unique(groups_of(keys), return_inverse=True)
    totals, values = np.bincount(members, counts), np.bincount(members)
    usable = (groups & 3 == VALUE) & (values >= _FEWEST_VALUES) & (values < 0.95 * totals)
    usable &= (totals <= len(sample)) & (totals >= len(sample) / 4)
    return sorted(groups[usable][np.argsort(-values[usable], kind="stable")[:_MOST_SIDES]].tolist())


def _earlier(keys: np.ndarray) -> np.ndarray:
    """How often each key has come before."""
    return _running_counts(KeyTable(len(keys)).add(keys))


@kernel
def _running_counts(numbers: np.ndarray) -> np.ndarray:
    counts, earlier = np.zeros(len(numbers), np.int32), np.empty(len(numbers), np.int32)
    for i, number in enumerate(numbers):
        earlier[i] = counts[number]
        counts[number] += 1
    return earlier
