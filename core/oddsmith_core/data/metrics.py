"""How good probabilities are: log loss, gain, AUC and calibration, over any number of rows.

Probabilities have shape (n,) for two classes, the chance of the second, or else (n, classes). Labels are
indices of classes. With more than two classes, calibration is that of the likeliest class's probability.
"""

from dataclasses import dataclass

import numpy as np

_LEAST = 1e-15
"""A certain and wrong answer costs as much as this probability would."""
_EXACT_ROWS = 1 << 18
_STEPS = 4096
"""Past `_EXACT_ROWS`, rows whose log-odds agree to one part in this many are ranked as ties."""


@dataclass(frozen=True)
class Quality:
    """A figure is None where the rows cannot give it."""

    rows: int
    log_loss: float
    base_log_loss: float
    """The entropy of the labels: the log loss of always answering with their own shares."""
    gain: float | None
    """The percentage of that entropy which the probabilities remove."""
    auc: float | None
    accuracy: float
    predicted: float
    observed: float
    predicted_over_observed: float | None
    ratio_noise: float | None
    """The standard error that chance alone gives `predicted_over_observed`."""
    calibration_error: float
    """The mean gap between predicted and observed, over ten equal groups by probability."""
    calibration_noise: float
    """The calibration error to expect of true probabilities, by chance alone."""


@dataclass(frozen=True)
class Reliability:
    """Groups of rows, by rising probability."""

    predicted: np.ndarray
    observed: np.ndarray
    noise: np.ndarray
    """The standard error of `observed`, if the probabilities are true."""


def losses(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's log loss."""
    probabilities = np.asarray(probabilities, np.float64)
    if probabilities.ndim == 1:
        given = np.where(labels, probabilities, 1 - probabilities)
    else:
        given = probabilities[np.arange(len(labels)), labels]
    return -np.log(np.maximum(given, _LEAST))


def entropy(totals: np.ndarray) -> float:
    """Of classes with these total weights, in nats."""
    shares = totals[totals > 0] / totals.sum()
    return float(shares @ np.log(1 / shares))


def claims(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The probability that calibration is about, and whether that came true."""
    probabilities = np.asarray(probabilities, np.float64)
    if probabilities.ndim == 1:
        return probabilities, labels > 0
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], labels > 0
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == labels


def measure(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Quality:
    """The quality of rows that are all at hand.

    >>> quality = measure(np.array([0.1, 0.4, 0.35, 0.8]), np.array([0, 0, 1, 1]))
    >>> quality.auc, round(quality.log_loss, 3), round(quality.gain, 1)
    (0.75, 0.472, 31.9)
    """
    measures = Measures(2 if probabilities.ndim == 1 else probabilities.shape[1])
    measures.add(probabilities, labels, weights)
    return measures.quality()


class Measures:
    """Takes rows a batch at a time, and holds a few megabytes however many there are."""

    def __init__(self, classes: int = 2) -> None:
        self.rows = 0
        """Those with a weight above 0. The figures need at least one."""
        self._totals, self._squares = np.zeros((2, classes))
        self._loss = self._correct = 0.0
        # Each part's rows are the claim, its weight, and the weight with which it came true.
        self._parts: list[np.ndarray] = []
        self._held = 0

    def add(self, probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Every row must have a label, and finite probabilities."""
        labels = np.asarray(labels, np.int64)
        weights = np.ones(len(labels)) if weights is None else np.asarray(weights, np.float64)
        if not np.isfinite(probabilities).all() or (labels < 0).any():
            raise ValueError("Leave out the rows that have no probability or no label.")
        claimed, true = claims(probabilities, labels)
        correct = (claimed > 0.5) == true if len(self._totals) == 2 else true
        self.rows += int(np.count_nonzero(weights))
        self._totals += np.bincount(labels, weights, len(self._totals))
        self._loss += float((losses(probabilities, labels) * weights).sum())
        self._correct += float(weights[correct].sum())
        self._squares += np.bincount(labels, weights * weights, len(self._totals))
        self._parts.append(np.stack([claimed, weights, weights * true]).compress(weights > 0, axis=1))
        self._held += len(labels)
        if self._held > _EXACT_ROWS:
            self._coarsen()

    def quality(self) -> Quality:
        groups, total, base = self.reliability(), float(self._totals.sum()), entropy(self._totals)
        predicted, observed = float(groups.predicted.mean()), float(groups.observed.mean())
        noise = float(np.linalg.norm(groups.noise)) / len(groups.noise)
        false, true = self.roc()
        return Quality(
            rows=self.rows,
            log_loss=self._loss / total,
            base_log_loss=base,
            gain=100 * (1 - self._loss / total / base) if base else None,
            auc=float(np.trapezoid(true, false)) if len(false) else None,
            accuracy=self._correct / total,
            predicted=predicted,
            observed=observed,
            predicted_over_observed=predicted / observed if observed else None,
            ratio_noise=noise / observed if observed else None,
            calibration_error=float(np.abs(groups.predicted - groups.observed).mean()),
            calibration_noise=float(np.sqrt(2 / np.pi) * groups.noise.mean()),
        )

    def reliability(self, groups: int = 10, by_doubt: bool = False) -> Reliability:
        """Groups of equal weight. Rows with one probability are shared between those that they straddle.

        `by_doubt` gives each group an equal sum of p(1 - p) instead. That makes the better diagram where
        most probabilities lie near 0 or 1, and nine groups in ten would be drawn on one spot.
        """
        claimed, weights, true = self._ranked()
        doubts = claimed * (1 - claimed) * weights
        reach = np.append(0, np.cumsum(doubts + 1e-9 * weights if by_doubt else weights))
        edges = np.linspace(0, reach[-1], groups + 1)
        sizes, predicted, observed, variances = (
            np.diff(np.interp(edges, reach, np.append(0, np.cumsum(amounts))))
            for amounts in (weights, claimed * weights, true, doubts)
        )
        noise = np.sqrt(variances * self._chance_weight())
        return Reliability(predicted / sizes, observed / sizes, noise / sizes)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates at each threshold. Empty unless there are two classes, both seen."""
        if len(self._totals) != 2 or not self._totals.all():
            return np.zeros(0), np.zeros(0)
        _, weights, positives = self._ranked()[:, ::-1]
        false, true = (np.append(0, np.cumsum(each)) for each in (weights - positives, positives))
        return false / false[-1], true / true[-1]

    def _chance_weight(self) -> float:
        """The factor by which the weights raise the variance of a sum of outcomes.

        A rare class counts most.
        """
        seen = self._totals > 0
        rarities = 1 - self._totals[seen] / self._totals.sum() + _LEAST
        return float(self._squares[seen] @ rarities**2 / (self._totals[seen] @ rarities**2))

    def _ranked(self) -> np.ndarray:
        """One column for each distinct claim, rising."""
        if not self.rows:
            raise ValueError("There are no rows to measure.")
        claimed, weights, true = np.concatenate(self._parts, axis=1)
        distinct, places = np.unique(claimed, return_inverse=True)
        return np.stack([distinct, np.bincount(places, weights), np.bincount(places, true)])

    def _coarsen(self) -> None:
        claimed, weights, true = np.concatenate(self._parts, axis=1)
        inside = np.clip(claimed, _LEAST, 1 - _LEAST)
        steps = np.floor(np.log(inside / (1 - inside)) * _STEPS).astype(np.int64)
        steps -= steps.min(initial=0)
        sums = np.stack([np.bincount(steps, each) for each in (claimed * weights, weights, true)])
        sums = sums.compress(sums[1] > 0, axis=1)
        sums[0] /= sums[1]
        self._parts, self._held = [sums], 0
