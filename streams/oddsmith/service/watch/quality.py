"""Live quality: the probabilities that were published, against the labels that came afterwards.

It is kept as sums, which add up over time and over workers. With more than two classes, the claim that is
judged is that the likeliest class is the right one.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import NO_LABEL, Examples
from oddsmith_core.data.evidence import headers_of
from oddsmith_core.data.metrics import Reliability, entropy, losses
from oddsmith_core.kernels.ragged import Ragged

_EDGES = 1 / (1 + np.exp(-np.arange(-10, 10.1, 0.25)))
SHAPE = (5, len(_EDGES) + 1)
"""The fields of `QualitySums`, by band of probability."""
_GROUPS = 10


@dataclass(frozen=True)
class Outcomes:
    """What was published for some events, and what came of them."""

    evidence: Ragged
    claimed: np.ndarray
    true: np.ndarray
    weights: np.ndarray
    sampling_weights: np.ndarray

    @classmethod
    def of(cls, examples: Examples, audits_only: bool) -> "Outcomes":
        """An event counts with the label that it first became an example with, if a model scored it."""
        headers = headers_of(examples.evidence)
        kept = (examples.revisions == 0) & (examples.labels != NO_LABEL) & (headers["model"] > 0)
        if audits_only:
            kept &= examples.audited
        if not kept.all():
            examples, headers = examples[kept], headers[kept]
        claimed, weights = (headers[name].astype(np.float64) for name in ("probability", "weight"))
        return cls(
            examples.evidence,
            claimed,
            examples.labels == headers["choice"],
            weights,
            examples.sampling_weights,
        )

    def sums(self) -> np.ndarray:
        """Of the shape `SHAPE`."""
        claimed, true, weights = self.claimed, self.true, self.weights * self.sampling_weights
        amounts = (1, claimed, true, losses(claimed, true), weights * np.square(true - claimed))
        bands = _EDGES.searchsorted(claimed)
        return np.stack([np.bincount(bands, weights * each, SHAPE[1]) for each in amounts])


@dataclass(frozen=True)
class QualitySums:
    """Weighted sums over examples. A figure is None where they cannot give it."""

    weight: float
    predicted: float
    observed: float
    loss: float
    variance: float
    """What chance alone gives `observed - predicted`. It allows for weights and for sampled negatives."""

    @classmethod
    def of(cls, sums: np.ndarray) -> "QualitySums":
        return cls(*sums.sum(axis=1).tolist())

    @property
    def log_loss(self) -> float | None:
        return self.loss / self.weight if self.weight else None

    @property
    def base_log_loss(self) -> float | None:
        return entropy(np.array([self.observed, self.weight - self.observed])) if self.weight else None

    @property
    def predicted_over_observed(self) -> float | None:
        return self.predicted / self.observed if self.observed else None

    @property
    def standard_errors(self) -> float:
        """How far apart predicted and observed are."""
        return abs(self.predicted - self.observed) / self.variance**0.5 if self.variance else 0.0


def reliability(sums: np.ndarray) -> Reliability:
    """Neighbouring bands are put together into groups with about the same variance, the sum of p(1 - p)."""
    weight, predicted, *_ = sums = sums[:, sums[0] > 0]
    variances = predicted * (1 - predicted / weight) + 1e-9 * weight
    groups = (_GROUPS * (np.cumsum(variances) - variances / 2) / variances.sum()).astype(np.int64)
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    weight, predicted, observed, _, variance = np.add.reduceat(sums, firsts, axis=1)
    return Reliability(predicted / weight, observed / weight, np.sqrt(variance) / weight)
