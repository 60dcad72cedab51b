"""Audit labels, which come from a random sample, undo the bias of labels that users choose to report.

Users mostly report mistakes, so a model trained on their reports learns the opposite of the model before it.
Examples fall into *strata* by their class and by the probability that was published for them. Where audits
make up different shares of the strata, each stratum is weighed so that the window looks like its audits.
"""

import numpy as np

from oddsmith_core.data.logits import has_two_classes
from oddsmith_core.training.window import WindowRows

_ENOUGH = 50
_EDGES = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.5])
_STRATA = 2 * (len(_EDGES) + 1)


class Audits:
    def __init__(self, rows: WindowRows, agreeing: np.ndarray) -> None:
        """`agreeing` says for the first rows whether a held-out score had their class as the likeliest."""
        self.enough = has_two_classes(rows.labels[rows.audited & (rows.weights > 0)], _ENOUGH)
        """Whether they alone should set the calibration."""
        self._factors = np.ones(_STRATA, np.float32)
        self.biased = False
        """Whether they show that the other labels are no fair sample."""
        if self.enough:
            strata, audited = _strata(rows), rows.audited
            # A model that has learned the reverse of the truth publishes the base rate. Its folds show more.
            self.biased = _uneven(strata, audited, rows.sampling_weights) or _uneven(
                agreeing, audited[: len(agreeing)], rows.sampling_weights[: len(agreeing)]
            )
            if self.biased:
                totals, found = (
                    np.bincount(strata, each, _STRATA) for each in (rows.sampling_weights, audited)
                )
                factors = (found + 0.5) / (totals + 0.5)
                # They add up to the effective number of examples.
                self._factors[:] = factors * (totals @ factors) / (totals @ factors**2)

    def factors(self, rows: WindowRows) -> np.ndarray | np.float32:
        """On the rows' weights for training."""
        return self._factors[_strata(rows)] if self.biased else np.float32(1)


def _strata(rows: WindowRows) -> np.ndarray:
    right = rows.labels == np.where(rows.served["model"], rows.served["choice"], 1)
    return 2 * _EDGES.searchsorted(rows.served["probability"]) + right


def _uneven(strata: np.ndarray, audited: np.ndarray, sampling_weights: np.ndarray) -> bool:
    """Whether audits make up different shares of the strata, by more than chance."""
    totals = np.bincount(strata, sampling_weights)
    expected, found = totals * audited.sum() / max(sampling_weights.sum(), 1), np.bincount(strata, audited)
    return bool(((found - expected) ** 2 / (expected + 1)).sum() > 3 * np.count_nonzero(totals) + 10)
