"""The design matrix of a fit: which keys become features, and the intercepts of its periods of time.

In a sweep of two classes each period has an intercept of its own, which is not served. A change in the base
rate then moves no feature's weight, and is left to the tracker of the level. That can follow nothing quicker
than the labels' lag, so a period lasts several lags.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_MASK
from oddsmith_core.features.crosses import NO_VALUES
from oddsmith_core.features.expansion import Expansion, FeaturePart
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.maxent.design_matrix import Design, Groups
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.tuning import LAGS_PER_PERIOD, Tuning

_LABELS_PER_PERIOD, _MOST_PERIODS = 30, 200
_OUTLYING = 3.0
"""In median absolute deviations."""
_LOOSE = 12.0
"""Under a prior of more precision than this, one example hardly moves a weight, so it admits no feature."""


@dataclass(frozen=True)
class FitContext:
    """What a fit works with. `capacity` is the most features that it may have."""

    outputs: int
    capacity: int
    tuning: Tuning
    random: np.random.Generator


class Admission:
    """Which keys become features: those that are `known`, and of the rest the commonest that fit.

    A value seen once only lets the model learn its example by heart, unless its field's values tend to recur.
    """

    def __init__(
        self, context: FitContext, known: KeyTable, priors: Priors, recurring: np.ndarray | None
    ) -> None:
        self._priors = priors
        self._context, self._known, self._updating = context, known, recurring is not None
        self.recurring = np.empty(0, np.int64) if recurring is None else recurring

    def __call__(self, keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
        groups, known = Groups(keys), (self._known.find(keys) != ABSENT) | (keys <= VALUE_MASK)
        if not self._updating:
            repeats = np.bincount(groups.members, counts - 1 + known) / np.bincount(groups.members, counts)
            loose = self._priors.of(groups) < _LOOSE
            self.recurring = groups.distinct[
                (repeats >= self._context.tuning.least_recurrence) & (groups.is_word == 0) & loose
            ]
        ranks = (counts + np.isin(groups.distinct, self.recurring)[groups.members]) * ~known
        capacity = max(self._context.capacity - int(np.count_nonzero(known)), self._context.capacity // 4)
        if self._updating:
            capacity = (4 * self._context.capacity - len(self._known)) // 16
        reaching = np.append(np.bincount(ranks)[::-1].cumsum()[::-1], 0)
        return known | (ranks >= max(2, int(np.argmax(reaching <= max(capacity, 0)))))


@dataclass(frozen=True)
class Periods:
    """Each row's period of time. Their `count` intercepts are a design's last features, in the group 0."""

    codes: np.ndarray
    count: int

    def factors(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """On each intercept's precision. They give its prior heavy tails, so it takes up all of a rare burst.

        Otherwise the hour of the day would take up part of that, and repeat it every day.
        """
        if not self.count:
            return np.ones(0, np.float32)
        positives, totals = (
            np.bincount(self.codes, each, self.count) for each in (weights * (labels == 1), weights)
        )
        log_odds = np.log((positives + 0.5) / (totals - positives + 0.5))
        departures = np.abs(log_odds - np.median(log_odds))
        return (1 / (1 + (departures / (_OUTLYING * np.median(departures) + 0.2)) ** 4)).astype(np.float32)

    def intercepts(self, weights: np.ndarray, lanes: np.ndarray | int) -> np.ndarray | np.float32:
        """Each row's in its lane, as a column."""
        return weights[0, self.codes - self.count, lanes][:, None] if self.count else np.float32(0)


def design_of(
    context: FitContext,
    expansion: Expansion,
    keys: Ragged,
    times: np.ndarray,
    labels: np.ndarray,
    lag: float,
    admit: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[Design, Periods]:
    parts = expansion.parts(keys, times)
    if context.outputs > 1 or not context.tuning.period_intercepts:
        return Design(parts, len(keys), admit), Periods(labels[:0], 0)
    rarer, ordered = (
        np.bincount(labels.clip(0), minlength=2).min(),
        np.sort(times[:: len(times) // 10_000 + 1]),
    )
    followed = (ordered[-1] - ordered[0]) / (LAGS_PER_PERIOD * lag) if lag else np.inf
    count = int(min(rarer // _LABELS_PER_PERIOD, followed, _MOST_PERIODS - 1)) + 1
    table = KeyTable()
    codes = table.add(
        ordered[len(ordered) * np.arange(1, count) // count].searchsorted(times).astype(np.uint64)
    )
    last = FeaturePart(0, Ragged(np.arange(len(keys) + 1), codes.astype(np.uint64)), NO_VALUES)
    return Design(chain(parts, [last]), len(keys), admit), Periods(codes, len(table))
