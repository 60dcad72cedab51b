"""What held-out scores say about a model's own: their probability, their rank, and where to flag."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.normalizer import Normalizer
from oddsmith_core.odds import sigmoid, targets

_LEVELS = np.concatenate([[0], sigmoid(2.5 * np.sinh(np.linspace(-2.2, 2.2, 255))), [1]])
"""Shares at which scores are noted. They crowd towards the ends, where thresholds are set."""


@dataclass(frozen=True)
class Calibration:
    normalizer: Normalizer
    quantiles: np.ndarray
    """Of the window's scores, at `_LEVELS`. With many classes, of each example's highest."""
    negative_quantiles: np.ndarray

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        counts: np.ndarray,
        folds: np.ndarray,
        newest: int,
    ) -> "Calibration":
        """`scores` are held out, and `counts` say how many events each row stands for."""
        outputs = scores.shape[1]
        positive = targets(labels, outputs).ravel()
        normalizer = Normalizer.fit(
            scores.ravel(), positive, np.repeat(weights, outputs), np.repeat(folds, outputs), newest * outputs
        )
        highest = scores.max(axis=1)
        order = highest.argsort()
        highest, counts, negative = highest[order], counts[order], labels[order] == 0
        negative |= not negative.any()
        return cls(normalizer, _quantiles(highest, counts), _quantiles(highest[negative], counts[negative]))

    @classmethod
    def constant(cls, score: float) -> "Calibration":
        """For a model that gives every event one score, which is already its log-odds."""
        spread = score + 1e-3 * (2 * _LEVELS - 1)
        return cls(Normalizer.identity(), spread, spread)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """One for each row with two classes, and a row for each with more."""
        return self.normalizer.probabilities(scores[:, 0] if scores.shape[1] == 1 else scores)

    def percentiles(self, scores: np.ndarray) -> np.ndarray:
        return 100 * np.interp(scores, self.quantiles, _LEVELS)

    def threshold(self, false_positive_rate: float) -> float:
        return float(np.interp(1 - false_positive_rate, _LEVELS, self.negative_quantiles))


def _quantiles(ordered: np.ndarray, counts: np.ndarray) -> np.ndarray:
    below = counts.cumsum(dtype=np.float64)
    return np.interp(_LEVELS * below[-1], below - counts / 2, ordered)
