"""The normalizer: a strictly increasing map from held-out scores to calibrated log-odds.

Scores are centred, clipped at their low and high percentiles and put in bins. The map is linear between a
few knots, and a penalty on its bends decides how far it departs from one straight line. The curves of
several penalties are averaged, by their held-out likelihood. Past the clip the map goes on with its last
slope, so scores keep their order.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.kernels.jit import kernel

_BINS = 128
_CLIP = 0.0005
_SEGMENTS = 8
_PENALTIES = np.array([1e6, 300.0, 30.0, 3.0, 0.3])
_AGAINST_BENDS = 2.0
"""Nats, for each step down the penalties. Log-odds need few bends, and chance often favours a zigzag."""
_FLATTEST = 0.01
_SOFT_FROM = 12.0
"""Larger log-odds are squeezed to below twice this, so that no probability rounds to 0 or 1, or ties."""


@dataclass(frozen=True)
class Normalizer:
    knots: np.ndarray
    """Scores, rising."""
    heights: np.ndarray
    """Their log-odds, rising."""

    def __post_init__(self) -> None:
        if self.knots.ndim != 1 or self.knots.shape != self.heights.shape or len(self.knots) < 2:
            raise ValueError("its normalizer's knots do not fit their heights")

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        positive: np.ndarray,
        weights: np.ndarray,
        folds: np.ndarray,
        counted: bool = False,
        against_bends: float = _AGAINST_BENDS,
    ) -> "Normalizer":
        """Fit to held-out scores. `folds` are small integers. If `counted`, a weight counts rows."""
        scores = scores.astype(np.float64)
        ordered = np.sort(scores[:: len(scores) // 20_000 + 1])
        low, high = ordered[int(len(ordered) * _CLIP)], ordered[-1 - int(len(ordered) * _CLIP)]
        if low == high:
            low, high = scores.min(), scores.max()
        centre, spread = low / 2 + high / 2, high / 2 - low / 2
        if not spread > 1e-9 * max(abs(centre), 1e-280):
            spread = max(abs(centre), 1.0)
        # Unlike a clip, this puts a broken model's NaN in a bin that exists.
        placed = np.fmin(np.fmax((scores - centre) / spread, -1), 1)
        counts = weights.astype(np.float64) if counted else _as_counts(weights.astype(np.float64), positive)
        knots, heights = _fit(placed, positive, counts, folds.astype(np.uint8), against_bends)
        return cls(centre + spread * knots, heights)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        return _line(self.knots, self.heights, np.ravel(scores).astype(np.float64)).reshape(scores.shape)

    def scores(self, log_odds: np.ndarray) -> np.ndarray:
        """The inverse of `log_odds`."""
        return Normalizer(self.heights, self.knots).log_odds(log_odds)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return probabilities_of(self.log_odds(scores))


def probabilities_of(log_odds: np.ndarray) -> np.ndarray:
    """Strictly between 0 and 1. With a column for each class, a row adds up to 1."""
    shares = _softened(log_odds.ravel()).reshape(log_odds.shape)
    return shares / shares.sum(axis=1, keepdims=True) if shares.size > len(shares) else shares


@kernel
def _line(xs: np.ndarray, ys: np.ndarray, points: np.ndarray) -> np.ndarray:
    found = np.empty(len(points))
    for i, point in enumerate(points):
        j = 0
        for inner in range(1, len(xs) - 1):
            j += point >= xs[inner]
        found[i] = ys[j] + (point - xs[j]) / (xs[j + 1] - xs[j]) * (ys[j + 1] - ys[j])
    return found


@kernel
def _softened(log_odds: np.ndarray) -> np.ndarray:
    shares = np.empty(len(log_odds))
    for i, each in enumerate(log_odds):
        if abs(each) > _SOFT_FROM:
            each = np.sign(each) * (2 * _SOFT_FROM - _SOFT_FROM**2 / abs(each))
        shares[i] = 1 / (1 + np.exp(-each))
    return shares


def _as_counts(weights: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Scale weights so that those of the rarer class add up to its effective sample size."""
    weights = weights / weights.max()
    rarer = weights * (positive == (weights @ positive < weights.sum() / 2))
    return weights * (rarer.sum() / (rarer @ rarer) if rarer.any() else 1)


def _fit(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, folds: np.ndarray, against_bends: float
) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their heights, for scores from -1 to 1."""
    by_fold = _bin(scores, positive, weights, folds, int(folds.max()) + 1)
    places, positives, totals = by_fold.sum(axis=0)
    used = totals > 0
    places = places[used] / totals[used]
    by_fold = np.ascontiguousarray(by_fold[:, 1:, used])
    positives, totals = positives[used], totals[used]

    ends = np.array([-1.0, 1.0])
    line = _newton(_basis(ends, places), positives, totals, 0.0, np.zeros(2))
    chance = 1 / (1 + np.exp(-line[0] - line[1] * (places + 1)))
    # Knots are spaced by the square root of the Fisher information, with a floor so that the tails get some.
    information = np.sqrt(totals * (chance * (1 - chance) + 1e-4)).cumsum()
    inner = np.interp(information[-1] * np.arange(1, _SEGMENTS) / _SEGMENTS, information, places)
    knots = np.unique(np.concatenate([ends, inner]).round(2))
    basis = _basis(knots, places)
    start = np.append(line[0], np.full(len(knots) - 1, line[1]))
    scale = 1 / max(line[1], 0.5) ** 2
    curves, losses = _curves(basis, by_fold, _PENALTIES * scale, start)
    losses += against_bends * np.arange(len(losses))
    slopes = np.average(curves, axis=0, weights=np.exp(losses.min() - losses))
    heights = slopes[0] + np.append(0, (slopes[1:] * np.diff(knots)).cumsum())
    return knots, heights


def _basis(knots: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A column for the first height, and one for each segment's slope."""
    return np.column_stack([np.ones(len(places)), np.clip(places[:, None] - knots[:-1], 0, np.diff(knots))])


@kernel
def _bin(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, folds: np.ndarray, count: int
) -> np.ndarray:
    """For each fold: each bin's summed score, positive weight and weight."""
    bins = np.zeros((count, 3, _BINS))
    for i, score in enumerate(scores):
        place = min(int((score + 1) * _BINS / 2), _BINS - 1)
        bins[folds[i], 0, place] += weights[i] * score
        bins[folds[i], 1, place] += weights[i] * positive[i]
        bins[folds[i], 2, place] += weights[i]
    return bins


@kernel
def _curves(
    basis: np.ndarray, folds: np.ndarray, penalties: np.ndarray, curve: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The curve under each penalty, and its held-out loss."""
    positives, totals = np.zeros(len(basis)), np.zeros(len(basis))
    for fold in folds:
        positives += fold[0]
        totals += fold[1]
    curves, losses = np.empty((len(penalties), len(curve))), np.zeros(len(penalties))
    for i, penalty in enumerate(penalties):
        curves[i] = curve = _newton(basis, positives, totals, penalty, curve)
        for fold in folds:
            rest = _newton(basis, positives - fold[0], totals - fold[1], penalty, curve)
            losses[i] += _loss(basis, rest, fold[0], fold[1])
    return curves, losses


@kernel
def _loss(basis: np.ndarray, slopes: np.ndarray, positives: np.ndarray, totals: np.ndarray) -> float:
    loss = 0.0
    for i in range(len(basis)):
        height = 0.0
        for j in range(len(slopes)):
            height += basis[i, j] * slopes[j]
        loss += totals[i] * (max(height, 0.0) + np.log1p(np.exp(-abs(height)))) - positives[i] * height
    return loss


@kernel
def _newton(
    basis: np.ndarray, positives: np.ndarray, totals: np.ndarray, penalty: float, start: np.ndarray
) -> np.ndarray:
    """Logistic regression with no slope under `_FLATTEST`, and a penalty on changes of slope."""
    size = len(start)
    slopes = start.copy()
    # Half an example of each class, spread over the bins, keeps separable classes finite.
    extra = 1 / max(totals.sum(), 1e-9)
    for _ in range(50):
        system = np.zeros((size, size + 1))
        for i in range(len(basis)):
            height = 0.0
            for j in range(size):
                height += basis[i, j] * slopes[j]
            chance = 1 / (1 + np.exp(-height))
            total = totals[i] * (1 + extra)
            gradient, hessian = (
                positives[i] + totals[i] * extra / 2 - total * chance,
                total * chance * (1 - chance),
            )
            for j in range(size):
                system[j, size] += gradient * basis[i, j]
                for k in range(size):
                    system[j, k] += hessian * basis[i, j] * basis[i, k]
        for j in range(1, size - 1):
            for a, b in ((j, j + 1), (j + 1, j)):
                system[a, a] += penalty
                system[a, b] -= penalty
                system[a, size] += penalty * (slopes[b] - slopes[a])
        for j in range(size):
            pinned = j > 0 and slopes[j] <= _FLATTEST and system[j, size] < 0
            system[j, j] += 1e12 if pinned else 1e-6
        step = _solved(system)
        reach = 0.0
        for i in range(len(basis)):
            move = 0.0
            for j in range(size):
                move += basis[i, j] * step[j]
            reach = max(reach, abs(move))
        for j in range(size):
            slopes[j] += step[j] / max(reach / 2, 1.0)
            slopes[j] = max(slopes[j], _FLATTEST) if j else slopes[j]
        if reach < 0.02:
            break
    return slopes


@kernel
def _solved(system: np.ndarray) -> np.ndarray:
    """Gauss and Jordan's elimination. The last column is the right side, and the rest positive definite."""
    size = len(system)
    for j in range(size):
        for i in range(size):
            factor = 0.0 if i == j else system[i, j] / system[j, j]
            for k in range(j, size + 1):
                system[i, k] -= factor * system[j, k]
    return np.array([system[j, size] / system[j, j] for j in range(size)])
