"""The prior of a word's weight, from its log-count ratio between the classes.

As in Wang and Manning's NBSVM (2012), a word with a large ratio is held loosely and any other tightly, and
the weights are drawn towards those of naive Bayes. A fit alone gives no weight to a word whose texts other
words already explain, and so has nothing to go by when those others change.
"""

import numpy as np

from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import load, store
from oddsmith_core.maxent.design_matrix import Design

_SHARE = 0.2
"""Of its ratio, which is a word's mean under a loose prior."""
_TIGHT = 0.5
"""The precision of a group at which that share is halved. The words of a useless field must come to 0."""


class WordPriors:
    """Each lane judges the words from its own examples.

    Its arrays have the shape (outputs, features, lanes), or with no words (outputs, features, 1).
    """

    def __init__(self, design: Design, labels: np.ndarray, weights: np.ndarray, outputs: int) -> None:
        groups, matrix = design.groups, design.matrix
        self._words = words = np.flatnonzero(groups.is_word[groups.members])
        self._ratios = np.empty((outputs, len(words), weights.shape[1] if len(words) else 1), np.float32)
        self.factors = np.ones((outputs, len(groups.members), self._ratios.shape[2]), np.float32)
        """On each feature's precision."""
        if len(words):
            totals = _weigh(matrix.starts, matrix.rows, words, labels.clip(0), weights, max(outputs, 2))
            everything = totals.sum(axis=0)
            for output, own in enumerate(totals[-outputs:]):
                rate, others = (own[0] + 1) / (everything[0] + 2), np.maximum(everything[1:] - own[1:], 0)
                self._ratios[output] = np.log((own[1:] / rate + 1) / (others / (1 - rate) + 1))
            self.factors[:, words] = 1 / (0.1 + self._ratios**2)

    def added_to(self, weighted_means: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """With each word's mean times its precision. `precisions` are by feature, before the `factors`."""
        if not len(self._words):
            return weighted_means
        found, own = np.zeros_like(self.factors), precisions[self._words, None]
        means = self._ratios * (_SHARE / (1 + own / _TIGHT))
        found[:, self._words] = means * own * self.factors[:, self._words]
        return found + weighted_means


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
