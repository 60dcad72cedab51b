"""Examples and their current scores, in eight lanes, which sweeps of SCGIS improve with the weights."""

import numpy as np

from oddsmith_core import fields, scgis
from oddsmith_core.fields import Fields
from oddsmith_core.jit import kernel
from oddsmith_core.lanes import LANES, load, store
from oddsmith_core.scgis import LARGEST_ODDS, LARGEST_SCORE, Matrix
from oddsmith_core.scratch import Scratch


class Problem:
    """Each feature is in a field or has its column of the matrix. The first field is the intercept.

    `scores` has the shape (outputs, examples, lanes) and is used up, and `weights` has (examples, lanes). Two
    classes have one output, the log-odds of the second; more have one each.
    """

    def __init__(
        self,
        dense: Fields,
        matrix: Matrix,
        labels: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
        scratch: Scratch | None = None,
    ) -> None:
        self._fields, self._matrix, self._room = dense, matrix, dense.room()
        self._loose = np.flatnonzero(matrix.starts[1:] > matrix.starts[:-1])
        self._labels, self._weights = labels, weights
        self._binary = len(scores) == 1
        # Each example's odds, and beside them its weight, negative unless it has the class being fitted.
        self._state = (scratch or Scratch()).zeros((2 * len(labels), LANES), np.float32)
        if self._binary:
            odds = np.exp(np.clip(scores[0], -LARGEST_SCORE, LARGEST_SCORE, out=scores[0]), out=scores[0])
            _begin(self._state, odds, weights, labels)
        else:
            lags = np.maximum(scores - scores.max(axis=0), -LARGEST_SCORE)
            self._shares = np.exp(lags, dtype=np.float64, order="C")
            self._total = self._shares.sum(axis=0)

    def sweep(
        self, random: np.random.Generator, weights: np.ndarray, precisions: np.ndarray, curvatures: np.ndarray
    ) -> np.ndarray:
        """Step each feature in a random order, for each output, under a Gaussian prior.

        The three arrays have the shape (outputs, features, lanes). Records each feature's curvature, and
        returns about how much the penalised loss fell.
        """
        gain = np.zeros((1, LANES), np.float32)
        # The intercept goes first, or other features would take up the base rate and keep it.
        order = np.append([0, 0], 1 + random.permutation(len(self._fields.codes) - 1))
        loose = random.permutation(self._loose)
        for output in range(len(weights)):
            self._focus(output)
            arrays = self._state, weights[output], precisions[output], curvatures[output], gain
            fields.sweep(*self._fields, order, self._room, *arrays)
            scgis.sweep(*self._matrix, loose, *arrays)
            if not self._binary:
                scgis.release(self._state, self._total, self._shares[output])
        return gain[0]

    def compare(self, output: int, lanes: np.ndarray) -> np.ndarray:
        """Each feature's observed count less its expected count, and its curvature: (features, lanes, 2).

        An example counts only in its own one of `lanes`, with the weight that it has in the first.
        """
        self._focus(output)
        errors, sums = _errors(self._state, lanes), np.zeros((len(self._matrix.peaks), LANES, 2), np.float32)
        fields.add_up(*self._fields, lanes, errors, sums)
        _add_up(*self._matrix[:3], lanes, errors, sums)
        return sums

    def scores(self, lanes: np.ndarray) -> np.ndarray:
        """Each example's scores in one lane. With many classes they lack a constant for each example."""
        rows = np.arange(len(lanes))
        if self._binary:
            odds = self._state.take(2 * LANES * rows + lanes)
            return np.log(np.clip(odds, 1 / LARGEST_ODDS, LARGEST_ODDS))[:, None]
        return np.log(self._shares[:, rows, lanes].T).astype(np.float32)

    def _focus(self, output: int) -> None:
        if not self._binary:
            scgis.focus(self._state, self._total, self._shares[output], self._labels == output, self._weights)


@kernel
def _begin(state: np.ndarray, odds: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> None:
    for row, label in enumerate(labels):
        store(state, 2 * row, load(odds, row))
        store(state, 2 * row + 1, load(weights, row) * (2 * label - 1))


@kernel
def _errors(state: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    errors = np.empty((len(lanes), 2), np.float32)
    for row, lane in enumerate(lanes):
        errors[row, 0], errors[row, 1] = scgis.error(state[2 * row, lane], state[2 * row + 1, 0])
    return errors


@kernel
def _add_up(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    lanes: np.ndarray,
    errors: np.ndarray,
    sums: np.ndarray,
) -> None:
    """As `fields.add_up`, for the matrix."""
    for feature in range(len(sums)):
        for k in range(np.uint64(starts[feature]), np.uint64(starts[feature + 1])):
            row, value = rows[k], values[k] if len(values) else np.float32(1)
            sums[feature, lanes[row], 0] += errors[row, 0] * value
            sums[feature, lanes[row], 1] += errors[row, 1] * value * value
