"""How strongly the first stage's weights are held to zero, learned from held-out loss.

A feature's precision is a common level times its group's own factor. After a fit, each fold says which way
its held-out loss would move if a group were held more tightly, and the level and the factors take one short
step that way. Retrains follow each other closely, so the search costs no fit of its own.
"""

import numpy as np

from oddsmith_core.keys import CROSS, VALUE_BITS, WORD
from oddsmith_core.scgis import Matrix, Problem
from oddsmith_core.knobs import K

_USUAL_LEVEL = np.log(4.0)
_INTERCEPT = 0.05
_LONGEST_STEP = 0.5
_RANGE = 7.0


class Priors:
    def __init__(self) -> None:
        self._level = _USUAL_LEVEL
        self._groups = np.zeros(1, np.int64)
        self._offsets = np.zeros(1)

    @property
    def level(self) -> float:
        return float(np.exp(self._level))

    def precisions(self, groups: np.ndarray) -> np.ndarray:
        """For distinct, rising groups."""
        return np.exp(self._level + self._usual(groups) + self._offsets_of(groups)).astype(np.float32)

    def step(self, groups: np.ndarray, slopes: np.ndarray, bends: np.ndarray) -> float:
        """Move by the held-out loss's derivatives in each group's log precision. Returns the gain foreseen."""
        offsets, pull = self._offsets_of(groups), K("pull", 0.5)
        common = -(slopes.sum() + 0.2 * (self._level - _USUAL_LEVEL)) / (2 * bends.sum() + 1)
        common = np.clip(common, -_LONGEST_STEP, _LONGEST_STEP)
        own = np.clip(
            -(slopes + bends * common + pull * offsets) / (2 * (bends + pull)), -_LONGEST_STEP, _LONGEST_STEP
        )
        self._level = float(np.clip(self._level + common, -_RANGE, _RANGE))
        self._groups, self._offsets = groups, np.clip(offsets + own, -_RANGE, _RANGE)
        return float(-slopes @ (common + own))

    def _usual(self, groups: np.ndarray) -> np.ndarray:
        kinds = groups & 3
        return np.where(kinds == CROSS, K("cross0", 1.0), np.where(kinds == WORD, K("word0", -1.0), 0.0))

    def _offsets_of(self, groups: np.ndarray) -> np.ndarray:
        places = np.minimum(self._groups.searchsorted(groups), len(self._groups) - 1)
        return np.where(self._groups[places] == groups, self._offsets[places], 0.0)


def feature_factors(
    keys: np.ndarray, matrix: Matrix, labels: np.ndarray, weights: np.ndarray, outputs: int
) -> np.ndarray:
    """Each feature's own factor on its precision, of the shape (outputs, features, lanes).

    A word that is lopsided between the classes is held loosely, and one that is not, tightly. Each lane
    judges that from its own examples.
    """
    factors = np.ones((outputs, len(keys), weights.shape[1]), np.float32)
    words = np.flatnonzero(keys >> np.uint64(VALUE_BITS) & np.uint64(3) == WORD)
    if len(words) and K("nb", 1):
        counted = matrix._replace(values=matrix.values[:0])
        even = Problem(counted, labels, weights, np.zeros((outputs, *weights.shape), np.float32))
        share = 1 / max(outputs, 2)
        for output in range(outputs):
            gaps, curvatures = even.compare(output)
            totals = curvatures / (share * (1 - share))
            own = np.maximum(gaps + totals * share, 0)
            rest = np.maximum(totals - own, 0)
            rate = (own[0] + 1) / (totals[0] + 2)
            a = K("nba", 2.0)
            lean = np.log((own[words] / rate + a) / (rest[words] / (1 - rate) + a))
            factors[output, words] = 1 / (K("nbf", 0.1) + np.abs(lean) ** K("nbp", 2.0))
    return factors
