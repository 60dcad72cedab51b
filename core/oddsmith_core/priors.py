"""How strongly the first stage's weights are held to zero, learned from held-out loss.

A feature's precision is a level, one for words and one for all else, times its group's own factor. After a
fit, each fold says which way its held-out loss would move if a group were held more tightly, and the levels
and the factors take one short step that way. Retrains follow each other closely, so the search costs no fit
of its own.
"""

import numpy as np

from oddsmith_core.design import Design, Groups
from oddsmith_core.jit import kernel
from oddsmith_core.keys import CROSS
from oddsmith_core.lanes import load, store
from oddsmith_core.problem import Problem
from oddsmith_core.window import FOLDS

_USUAL_LEVELS = np.log([4.0, 0.07])
_PULLS = np.array([0.5, 5.0])
"""How firmly a group is held to its level. A few odd texts make most of the loss, so words' groups more."""
_INTERCEPT = 0.05
_RANGE = 7.0
_ALL = slice(None)


class Priors:
    def __init__(self) -> None:
        self._levels = _USUAL_LEVELS
        self._groups = np.zeros(1, np.int64)
        self._offsets = np.zeros(1)

    @property
    def levels(self) -> dict[str, float]:
        return dict(zip(("values", "words"), np.exp(self._levels).tolist(), strict=True))

    def precisions(
        self, groups: Groups, factors: np.ndarray, chosen: np.ndarray | slice = _ALL
    ) -> np.ndarray:
        """Of the `chosen` features, by output and lane. `factors` are from `feature_factors`."""
        logs = self._levels[groups.wordy] + (groups.distinct & 3 == CROSS) + self._offsets_of(groups)
        levels = np.exp(logs).astype(np.float32)
        levels[groups.members[0]] = _INTERCEPT
        return factors[:, chosen] * levels[groups.members[chosen], None]

    def step(self, groups: Groups, slopes: np.ndarray, bends: np.ndarray, longest: float) -> float:
        """Move by the held-out loss's derivatives in each group's log precision. Returns the likely gain."""
        offsets, pulls = self._offsets_of(groups), _PULLS[groups.wordy]
        # The bends leave out how features move together, so Newton's steps are halved.
        level_slopes = np.bincount(groups.wordy, slopes, 2) + 0.2 * (self._levels - _USUAL_LEVELS)
        common = np.clip(-level_slopes / (2 * np.bincount(groups.wordy, bends, 2) + 1), -longest, longest)
        own = -(slopes + bends * common[groups.wordy] + pulls * offsets) / (2 * (bends + pulls))
        own = np.clip(own, -longest, longest)
        self._levels = np.clip(self._levels + common, -_RANGE, _RANGE)
        self._groups, self._offsets = groups.distinct, np.clip(offsets + own, -_RANGE, _RANGE)
        return float(-slopes @ (common[groups.wordy] + own))

    def _offsets_of(self, groups: Groups) -> np.ndarray:
        places = np.minimum(self._groups.searchsorted(groups.distinct), len(self._groups) - 1)
        return np.where(self._groups[places] == groups.distinct, self._offsets[places], 0.0)


def feature_factors(design: Design, labels: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
    """Each feature's own factor on its precision, of the shape (outputs, features, lanes).

    A word that is lopsided between the classes is held loosely, and one that is not, tightly. Each lane
    judges that from its own examples.
    """
    groups, matrix = design.groups, design.matrix
    factors = np.ones((outputs, len(groups.members), weights.shape[1]), np.float32)
    if groups.wordy.any():
        words = np.flatnonzero(groups.wordy[groups.members])
        totals = _weigh(matrix.starts, matrix.rows, words, labels, weights, max(outputs, 2))
        everything = totals.sum(axis=0)
        for output, own in enumerate(totals[-outputs:]):
            rate = (own[0] + 1) / (everything[0] + 2)
            lean = np.log((own[1:] / rate + 1) / (np.maximum(everything[1:] - own[1:], 0) / (1 - rate) + 1))
            factors[output, words] = 1 / (0.1 + lean * lean)
    return factors


def recentre(design: Design, weights: np.ndarray) -> None:
    """Move to the intercept the mean weight of each group of which every example has just one feature.

    That changes no example's score, so sweeps would take very long to do it. But it decides the score of a
    value that is new or missing.
    """
    groups, members = design.groups, design.groups.members
    whole = (np.bincount(members, design.counts) == design.counts[0]) & (groups.wordy == 0)
    whole[members[design.crowded]] = whole[members[0]] = False
    shares = whole / np.bincount(members)
    for each in weights:
        _recentre(members, shares, each)


def held_out_derivatives(
    problem: Problem,
    folds: np.ndarray,
    groups: Groups,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
) -> np.ndarray:
    """For each group: the held-out loss's slope and bend in its log precision, and the loss that it saves."""
    sums = np.zeros((3, len(groups.distinct)))
    for output in range(len(weights)):
        found = problem.compare(output, 1 + folds)
        _derive(groups.members, weights[output], precisions[output], curvatures[output], found, sums)
    return sums


@kernel
def _weigh(
    starts: np.ndarray,
    rows: np.ndarray,
    chosen: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
) -> np.ndarray:
    """The weight of each class by lane: among all examples, and then among those with each chosen feature."""
    width = 1 + len(chosen)
    totals = np.zeros((classes * width, weights.shape[1]), np.float32)
    for row, label in enumerate(labels):
        store(totals, label * width, load(totals, label * width) + load(weights, row))
    for i, feature in enumerate(chosen):
        for k in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
            at = labels[rows[k]] * width + 1 + i
            store(totals, at, load(totals, at) + load(weights, rows[k]))
    return totals.reshape(classes, width, weights.shape[1])


@kernel
def _recentre(members: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> None:
    means = np.zeros((len(shares), weights.shape[1]), np.float32)
    for i, group in enumerate(members):
        store(means, group, load(means, group) + load(weights, i) * shares[group])
    for i, group in enumerate(members):
        store(weights, i, load(weights, i) - load(means, group))
    for group in range(len(shares)):
        store(weights, 0, load(weights, 0) + load(means, group))


@kernel
def _derive(
    members: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    found: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(1, len(members)):
        slope = bend = saved = 0.0
        for lane in range(1, 1 + FOLDS):
            weight, gap, own_bend = weights[i, lane], found[i, lane, 0], found[i, lane, 1]
            shrinkage = weight * precisions[i, lane] / (precisions[i, lane] + curvatures[i, lane])
            slope += gap * shrinkage
            bend += own_bend * shrinkage**2
            saved += weight * (gap + own_bend * weight / 2)
        sums[0, members[i]] += slope
        sums[1, members[i]] += bend
        sums[2, members[i]] += saved
