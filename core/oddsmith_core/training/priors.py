"""The precision of each weight's Gaussian prior, learned from out-of-fold loss.

A feature's precision is a level, one for words and one for all else, times its group's own factor. After a
sweep, each fold gives the gradient of its held-out loss in each group's log precision, and the levels and the
factors take one short Newton step. Sweeps follow each other closely, so the search costs no fit of its own.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from oddsmith_core.data.feature_keys import CROSS
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.maxent.design_matrix import Groups
from oddsmith_core.maxent.solver import Solver
from oddsmith_core.training.tuning import FOLDS

_USUAL_LEVELS = np.log([4.0, 0.07])
_HYPERPRECISIONS = np.array([0.5, 30.0])
"""How firmly a group is held to its level: for values, and for words, whose loss a few texts dominate."""
_INTERCEPT = 0.05
_RANGE = 7.0
_STANDARD_ERRORS = 3.5
_LOOSEST = np.array([-_RANGE, _USUAL_LEVELS[1]])
"""Where texts are told apart with ease, looser words always seem better, but only the scale changes."""
_TIGHTEST = 3.5
"""The largest level. Tighter priors gain little, and are slow to loosen when a field begins to matter."""
_PERIOD_RANGE = 1.0, 100.0
_MOST_GROUPS = 1 << 16


@dataclass(frozen=True)
class Priors:
    """All in logarithms of precision."""

    levels: np.ndarray = field(default_factory=_USUAL_LEVELS.copy)
    groups: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1))
    periods: float = math.log(4.0)
    """Of the periods' intercepts."""

    def of(self, groups: Groups) -> np.ndarray:
        """Each group's precision."""
        logs = self.levels[groups.is_word] + (groups.distinct & 3 == CROSS) + self._offsets_of(groups)
        logs[groups.distinct == 0] = self.periods
        return np.where(groups.distinct == CROSS, _INTERCEPT, np.exp(logs)).astype(np.float32)

    def step(self, groups: Groups, derivatives: np.ndarray, longest: float) -> tuple["Priors", float]:
        """Move down the held-out loss, given `out_of_fold_derivatives`. Also returns the likely saving."""
        gradients, hessians, saved = derivatives
        offsets, hyperprecisions = self._offsets_of(groups), _HYPERPRECISIONS[groups.is_word]
        # The Hessians leave out how features move together, so Newton's steps are halved.
        by_level = np.bincount(groups.is_word, gradients, 2) + 0.2 * (self.levels - _USUAL_LEVELS)
        common = np.clip(-by_level / (2 * np.bincount(groups.is_word, hessians, 2) + 1), -longest, longest)
        common = np.clip(self.levels + common, _LOOSEST, _TIGHTEST) - self.levels
        own = -(gradients + hessians * common[groups.is_word] + hyperprecisions * offsets) / (
            2 * (hessians + hyperprecisions)
        )
        # A very tight prior has next to no gradient, so it is loosened at once where the folds are sure.
        sure = gradients > _STANDARD_ERRORS * np.sqrt(hessians) + 1e-12
        sure &= (groups.is_word == 0) | (self.levels[1] + offsets > _USUAL_LEVELS[1] + 1)
        released = -np.log1p(gradients[sure] / (hessians[sure] + 1e-30)).clip(0, _RANGE / 2)
        own = np.clip(own, -longest, longest)
        # The loss that a useless group adds falls with the square of its precision. This brings it to a nat.
        harmful = (saved < -1) & (gradients < 0)
        own[harmful] = np.maximum(own[harmful], np.log(-saved[harmful]) / 2 - common[groups.is_word[harmful]])
        own[sure] = np.minimum(own[sure], released - common[groups.is_word][sure])
        # Groups that the window lacks keep their factors, for their features in the memory.
        known, places = np.unique(np.append(groups.distinct, self.groups[:_MOST_GROUPS]), return_index=True)
        offsets = np.append(np.clip(offsets + own, -_RANGE, _RANGE), self.offsets)[places]
        stepped = Priors(self.levels + common, known, offsets, self.periods)
        return stepped, float(gradients @ np.expm1(-common[groups.is_word] - own))

    def with_periods(self, intercepts: np.ndarray, hessians: np.ndarray) -> "Priors":
        """No fold can judge a period that it leaves out, so their prior follows MacKay's evidence rule.

        One that is too loose takes up what the hour of the day should explain.
        """
        determined = (hessians / (hessians + math.exp(self.periods))).sum()
        precision = (determined + 1) / (intercepts @ intercepts + 0.25)
        return replace(self, periods=math.log(np.clip(precision, *_PERIOD_RANGE)))

    def _offsets_of(self, groups: Groups) -> np.ndarray:
        places = np.minimum(self.groups.searchsorted(groups.distinct), len(self.groups) - 1)
        return np.where(self.groups[places] == groups.distinct, self.offsets[places], 0.0)


def out_of_fold_derivatives(
    solver: Solver,
    folds: np.ndarray,
    shares: np.ndarray,
    groups: Groups,
    weights: np.ndarray,
    shrinkages: np.ndarray,
) -> np.ndarray:
    """For each group: the held-out loss's gradient and Hessian in its log precision, and the loss it saves.

    Example `i` counts by `shares[i]`. `shrinkages` are each prior's share of its weight's precision.
    """
    sums = np.zeros((3, len(groups.distinct)))
    for output in range(len(weights)):
        found = solver.compare(output, 1 + folds, shares)
        _derive(groups.members, weights[output], shrinkages[output], found, sums)
    return sums


@kernel
def _derive(
    members: np.ndarray, weights: np.ndarray, shrinkages: np.ndarray, found: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(1, len(members)):
        gradient = hessian = saved = 0.0
        for lane in range(1, 1 + FOLDS):
            weight, residual, own_hessian = weights[i, lane], found[i, lane, 0], found[i, lane, 1]
            move = weight * shrinkages[i, lane]
            gradient += residual * move
            hessian += own_hessian * move**2
            saved += weight * (residual + own_hessian * weight / 2)
        sums[0, members[i]] += gradient
        sums[1, members[i]] += hessian
        sums[2, members[i]] += saved
