"""What held-out scores say about a model's own: their probability, their rank, and where to flag."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.jit import kernel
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
        highest = scores[:, 0] if outputs == 1 else scores.max(axis=1)
        negative = labels == 0
        negative |= not negative.any()
        order = np.sort(_sortable(highest.astype(np.float32, order="C").view(np.int32)))
        quantiles = _quantiles(order, highest.astype(np.float64), counts, negative)
        return cls(normalizer, *np.maximum.accumulate(quantiles, axis=1))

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


@kernel
def _sortable(bits: np.ndarray) -> np.ndarray:
    """Each float32 above its row's number, in the floats' order. NumPy sorts these faster than indices."""
    packed = np.empty(len(bits), np.int64)
    for row, each in enumerate(bits):
        packed[row] = np.int64(each ^ each >> 31 & 0x7FFFFFFF) << 32 | row
    return packed


@kernel
def _quantiles(order: np.ndarray, scores: np.ndarray, counts: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """Of all the scores, and of the negatives'. A row stands in the middle of its events."""
    ordered, middles = np.empty((2, len(order))), np.empty((2, len(order)))
    events, negatives, found = 0.0, 0.0, 0
    for i, packed in enumerate(order):
        row = np.uint32(packed)
        ordered[0, i], middles[0, i] = scores[row], events + counts[row] / 2
        ordered[1, found], middles[1, found] = scores[row], negatives + counts[row] / 2
        events, negatives, found = (
            events + counts[row],
            negatives + counts[row] * negative[row],
            found + negative[row],
        )
    quantiles = np.empty((2, len(_LEVELS)))
    quantiles[0] = np.interp(_LEVELS * events, middles[0], ordered[0])
    quantiles[1] = np.interp(_LEVELS * negatives, middles[1, :found], ordered[1, :found])
    return quantiles
