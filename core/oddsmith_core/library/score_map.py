"""From a classifier's scores, of whatever kind, to probabilities.

The normalizer bends gently, which suits scores that are roughly log-odds. Naive Bayes gives scores with tails
thousands long, and a forest gives shares that are often exactly 0. So the scores are first given one of a few
shapes, all of which keep their order, and the shape with the least loss on held-out scores is kept.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import logsumexp

from oddsmith_core.calibration.normalizer import Normalizer
from oddsmith_core.data.logits import targets
from oddsmith_core.library.estimator import by_class

_TINIEST = np.finfo(np.float64).smallest_subnormal
_PENALTY = 3.0
"""How much held-out loss each class must save to have a normalizer of its own."""
_FOLDS = 255
"""The normalizer numbers its folds in one byte."""


@dataclass(frozen=True)
class _Shape:
    floor: float | None
    """If the scores are shares, this is added before their logarithm is taken."""
    sharpness: float | None
    """Scores times this are set against the other classes'. With None each stands alone."""
    squeezed: bool

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """A column for each class, or only one for two classes."""
        if self.floor is None:
            scores = by_class(scores)
        else:
            # The second term keeps apart the shares that are far below the floor.
            scores = np.log(scores + self.floor) + 1e-3 * np.arcsinh(np.log(scores + _TINIEST))
        if scores.shape[1] == 2:
            scores = np.diff(scores)
        elif self.sharpness:
            scores = _against_the_rest(scores * self.sharpness)
        return np.arcsinh(scores) if self.squeezed else scores


@dataclass(frozen=True)
class ScoreMap:
    shape: _Shape
    normalizers: list[Normalizer]
    """One for each column of the shaped scores, or one for all."""

    @classmethod
    def fit(
        cls, scores: np.ndarray, shares: bool, labels: np.ndarray, weights: np.ndarray, folds: np.ndarray
    ) -> Self:
        """`scores` are held out. `shares` says that they come from `predict_proba`."""
        many = scores.ndim == 2 and scores.shape[1] > 2
        floors = [scores[scores > 0].min(), 0.01] if shares else [None]
        sharpnesses = [None, 1.0, 4.0] if many else [None]
        tried = []
        for settings in product(floors, sharpnesses, (False, True)):
            shape = _Shape(*settings)
            shaped = shape.apply(scores)
            positive = targets(labels, shaped.shape[1])
            for parts in {1, shaped.shape[1]}:
                pairs = zip(np.hsplit(shaped, parts), np.hsplit(positive, parts), strict=True)
                fitted = cls(shape, [_normalizer(*pair, weights, folds) for pair in pairs])
                own = fitted._shares(shaped)[np.arange(len(labels)), labels]
                tried.append((_PENALTY * parts - weights @ np.log(own), fitted))
        # Rounding must not choose between shapes that are as good.
        enough = min(loss for loss, _ in tried) + 1e-3
        return next(fitted for loss, fitted in tried if loss <= enough)

    def probabilities(self, scores: list[np.ndarray]) -> np.ndarray:
        """From the scores that one or more classifiers give the same rows."""
        return self._shares(np.mean([self.shape.apply(each) for each in scores], axis=0))

    def _shares(self, shaped: np.ndarray) -> np.ndarray:
        parts = zip(self.normalizers, np.hsplit(shaped, len(self.normalizers)), strict=True)
        shares = np.hstack([normalizer.probabilities(part) for normalizer, part in parts])
        return (
            np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares / shares.sum(axis=1)[:, None]
        )


def _normalizer(
    scores: np.ndarray, positive: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> Normalizer:
    columns = scores.shape[1]
    # Any classifier's scores are as likely to need bends as not.
    return Normalizer.fit(
        scores.ravel(),
        positive.ravel(),
        weights.repeat(columns),
        folds.repeat(columns) % _FOLDS,
        counted=True,
        against_bends=0.0,
    )


def _against_the_rest(scores: np.ndarray) -> np.ndarray:
    """Each class's log-odds against the rest, with no limit: the service's, in `logits`, stop at about 30."""
    best = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
    scores = scores - scores[best][:, None]
    others = logsumexp(np.where(best, -np.inf, scores), axis=1, keepdims=True)
    rest = 1 + np.exp(others) - np.exp(np.where(best, -np.inf, scores))
    return scores - np.where(best, others, np.log(rest))
