"""Which keys become the features of a fit."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_MASK
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.maxent.design_matrix import Groups
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.tuning import Tuning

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
