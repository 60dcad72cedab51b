"""Which groups' count features the second stage reads, and which the scorer logs, by Rao's score test."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from oddsmith_core.data.feature_keys import CROSS, groups_of
from oddsmith_core.data.groups import GroupReader, slot_table
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.sketch.count_features import STATISTICS, logged_by_group, statistics_by_group
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.window import WindowRows

_MOST_CANDIDATES, _SAMPLED_ROWS = 128, 1000
_FEWEST_GROUPS, _INFORMATION_PER_GROUP = 2, 150.0
_CHANCE = 5.0 * STATISTICS
"""Noise gives each statistic a chi-square of 1 on average, but a group's statistics move together."""
_COMPLETE = 0.99


class ChosenGroups(NamedTuple):
    read: list[int]
    logged: tuple[int, ...] | None
    """As `Stacker.logged`."""


def select_groups(
    rows: WindowRows, pairs: Pairs, residuals: np.ndarray, hessians: np.ndarray, tuning: Tuning
) -> ChosenGroups:
    """For rows in time order. A group is read only once all of them have logged it."""
    sample = rows[rows.spaced(min(_SAMPLED_ROWS, rows.affordable(50 * _SAMPLED_ROWS) + 100))]
    present, counts = np.unique(groups_of(sample.keys.values), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_CANDIDATES]
    groups = present[commonest[counts[commonest] >= len(sample) / 20]].tolist()
    # The rows may have a pair that is counted no longer.
    groups = [group for group in groups if group & 3 != CROSS or group in pairs.sides]

    many = tuning.stacker_rows // 2
    latest = rows[-many:]
    is_logged, shares = _coverage(latest, groups)
    statistics = statistics_by_group(latest.keys, latest.count_features, slot_table(groups), len(groups))
    scores = _chi_squares(statistics[:, 1:], is_logged, residuals[-many:], hessians[-many:])
    # What chance does not explain grows with the rows, and a group that only surveys log has few.
    scores += (scores - _CHANCE).clip(0) * (1 / shares - 1)
    best = [groups[i] for i in np.argsort(-scores, kind="stable")[: tuning.stacker_groups]]
    # While the rows are few, the next fit will have most of them again, and may want any group.
    logged = tuple(sorted({*best, *pairs.sides})) if len(rows) >= many else None
    complete = _coverage(sample, best)[1] >= _COMPLETE
    # A group that tells nothing alone may still help the trees, so weak ones go only if all are weak.
    affordable = np.abs(residuals).sum() / 2 / _INFORMATION_PER_GROUP * (scores.max(initial=0) > _CHANCE)
    return ChosenGroups(sorted([*compress(best, complete)][: _FEWEST_GROUPS + int(affordable)]), logged)


def _coverage(rows: WindowRows, groups: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row has logged each group, and the share of a group's rows that have, which is never 0."""
    is_logged = logged_by_group(rows.keys, rows.count_features, slot_table(groups), len(groups))
    having = np.count_nonzero(GroupReader(groups).columns(rows.keys), axis=1)
    return is_logged, (np.count_nonzero(is_logged, axis=0) + 1) / (having + 1)


@kernel
def _chi_squares(
    statistics: np.ndarray, is_logged: np.ndarray, residuals: np.ndarray, hessians: np.ndarray
) -> np.ndarray:
    """For each group, the sum over its statistics, among the rows that have logged them."""
    totals, sums = np.zeros((statistics.shape[1], 2)), np.zeros((statistics.shape[1], 3, STATISTICS))
    for row in range(len(statistics)):
        for group in range(len(totals)):
            if is_logged[row, group]:
                totals[group, 0] += residuals[row]
                totals[group, 1] += hessians[row]
                for s in range(STATISTICS):
                    value = statistics[row, group, s]
                    sums[group, 0, s] += residuals[row] * value
                    sums[group, 1, s] += hessians[row] * value
                    sums[group, 2, s] += hessians[row] * value * value
    found = np.zeros(len(totals))
    for group in range(len(totals)):
        for s in range(STATISTICS):
            mean = sums[group, 1, s] / (totals[group, 1] + 1e-9)
            gradient = sums[group, 0, s] - mean * totals[group, 0]
            found[group] += gradient**2 / (sums[group, 2, s] - mean * sums[group, 1, s] + 1)
    return found
