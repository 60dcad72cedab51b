"""A model's calibration, fitted to held-out scores: the normalizer, percentiles and the flag's threshold."""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.calibration.normalizer import Normalizer
from oddsmith_core.data.logits import sigmoid, targets

_LEVELS = np.concatenate([[0], sigmoid(2.5 * np.sinh(np.linspace(-2.2, 2.2, 255))), [1]])
"""The ranks at which quantiles are stored. They crowd towards the ends, where thresholds are set."""
_ANCHORS, _RAREST = 3, 1e-6
_FEWEST_SPACINGS, _SPACINGS, _TAIL_SHARE = 5, 30, 0.1


@dataclass(frozen=True)
class Calibration:
    normalizer: Normalizer
    quantiles: np.ndarray
    """Of the window's scores, at `_LEVELS`. With many classes, of each example's highest."""
    negative_quantiles: np.ndarray

    def __post_init__(self) -> None:
        if not self.quantiles.shape == self.negative_quantiles.shape == _LEVELS.shape:
            raise ValueError("it has the wrong number of quantiles")

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        levels: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        counts: np.ndarray,
        folds: np.ndarray,
    ) -> "Calibration":
        """For the level 0. `scores` are held out, and `counts` say how many events each row stands for."""
        outputs = scores.shape[1]
        if outputs == 1:
            # Weighed by Bayes's rule, each row is as it would have been at the level 0.
            odds = np.exp(levels)
            weights = weights * np.where(labels == 1, 1, odds) / (1 + sigmoid(scores[:, 0]) * (odds - 1))
        normalizer = Normalizer.fit(
            scores.ravel(),
            targets(labels, outputs).ravel(),
            np.repeat(weights, outputs),
            np.repeat(folds, outputs),
        )
        # A score beyond all those seen comes from a later update. The curve's last slope says little of it.
        knots, heights = (
            np.concatenate([each[:1] - 1, each, each[-1:] + 1])
            for each in (normalizer.knots, normalizer.heights)
        )
        normalizer = Normalizer(knots, heights)
        highest = scores.max(axis=1).astype(np.float64)
        negative = labels == 0
        negative |= not negative.any()
        order, counts = highest.argsort(), counts.astype(np.float64)
        rising, counts, negative = highest[order], counts[order], negative[order]
        quantiles = _quantiles(rising, counts), _quantiles_with_tail(rising[negative], counts[negative])
        return cls(normalizer, *np.maximum.accumulate(quantiles, axis=1))

    @classmethod
    def none(cls) -> "Calibration":
        """One that takes scores for log-odds."""
        line = np.array([0.0, 1.0])
        return cls(Normalizer(line, line), np.zeros_like(_LEVELS), np.zeros_like(_LEVELS))

    def at_level(self, level: float) -> "Calibration":
        """With the level added to its log-odds. Percentiles and flags go by scores, so they do not move."""
        return replace(self, normalizer=replace(self.normalizer, heights=self.normalizer.heights + level))

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """One for each row with two classes, and a row for each with more."""
        return self.normalizer.probabilities(scores[:, 0] if scores.shape[1] == 1 else scores)

    def percentiles(self, scores: np.ndarray) -> np.ndarray:
        return 100 * np.interp(scores, self.quantiles, _LEVELS)

    def threshold(self, false_positive_rate: float) -> float:
        return float(np.interp(1 - false_positive_rate, _LEVELS, self.negative_quantiles))


def _quantiles(rising: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A row is ranked at the middle of the events that it stands for."""
    return np.interp(_LEVELS * counts.sum(), counts.cumsum() - counts / 2, rising)


def _quantiles_with_tail(rising: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The highest quantiles are at least those of an exponential tail (Weissman 1978).

    Otherwise they are too low whenever a few examples happen to be, and no rate below one in so many examples
    could be kept. Its scale and its start are medians, so that no one wrong label decides them.
    """
    quantiles, size = _quantiles(rising, counts), min(_SPACINGS, int(_TAIL_SHARE * len(rising)))
    if size < _FEWEST_SPACINGS:
        return quantiles
    top, shares = rising[::-1][: size + 1], counts[::-1][: size + 1].cumsum() / counts.sum()
    spacings = -np.diff(top) / (np.diff(np.log(shares)) + 1e-12)
    scale, rarities = np.median(spacings) / np.log(2), -np.log(np.maximum(1 - _LEVELS, _RAREST))
    # It starts from the very highest scores, since a tail is often lighter there than below them.
    tail = np.median((top + scale * np.log(shares))[:_ANCHORS]) + scale * rarities
    return np.where(shares[_ANCHORS - 1] > 1 - _LEVELS, np.maximum(tail, quantiles), quantiles)
