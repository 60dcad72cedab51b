"""Audit labels, which come from a random sample, undo the bias of labels that users choose to report.

Users mostly report mistakes, so a model trained on their reports learns the opposite of the model before it.
Examples fall into *strata* by their class and by the probability that was published for them. Where audits
make up different shares of the strata, each stratum is weighed so that the window looks like its audits.
"""

from collections.abc import Sequence

import numpy as np

from oddsmith_core.odds import has_two_classes, log_losses
from oddsmith_core.window import STRATA, Rows, joined

_ENOUGH = 50


class Audits:
    def __init__(self, chunks: Sequence[Rows]) -> None:
        labels = [chunk.labels[chunk.audited & (chunk.weights > 0)] for chunk in chunks]
        self.enough = bool(labels) and has_two_classes(np.concatenate(labels), _ENOUGH)
        """Whether they alone should set the calibration."""
        self._factors = np.ones(STRATA, np.float32)
        self.biased = False
        """Whether they show that the other labels are no fair sample."""
        if self.enough:
            strata, audited = joined(chunks, "strata"), joined(chunks, "audited")
            # A model that has learned the reverse of the truth publishes the base rate. Its folds show more.
            losses = log_losses(joined(chunks, "folded"), joined(chunks, "labels"))
            known = ~np.isnan(losses)
            self.biased = _uneven(strata, audited) or _uneven(losses[known] < np.log(2), audited[known])
            if self.biased:
                totals, found = (np.bincount(each, minlength=STRATA) for each in (strata, strata[audited]))
                factors = (found + 0.5) / (totals + 0.5)
                # They add up to the effective number of examples.
                self._factors[:] = factors * (totals @ factors) / (totals @ factors**2)

    def weights(self, chunks: Sequence[Rows]) -> np.ndarray:
        """The rows' weights for training."""
        weights = joined(chunks, "weights")
        return weights * self._factors[joined(chunks, "strata")] if self.biased else weights


def _uneven(strata: np.ndarray, audited: np.ndarray) -> bool:
    """Whether audits make up different shares of the strata, by more than chance."""
    totals = np.bincount(strata)
    expected, found = totals * audited.sum() / max(len(audited), 1), np.bincount(strata, audited)
    return bool(((found - expected) ** 2 / (expected + 1)).sum() > 3 * np.count_nonzero(totals) + 10)
