"""The solver: examples and their current scores, which sweeps of SCGIS improve together with the weights.

The trainer fits eight float32 models at once, and every array then has the lanes as its last axis. The
library's classifiers fit one float64 model, and no array has that axis.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import LANES, aligned_zeros, load, store
from oddsmith_core.maxent import fields, scgis
from oddsmith_core.maxent.fields import Fields
from oddsmith_core.maxent.scgis import LARGEST_ODDS, LARGEST_SCORE, Matrix


class Solver:
    """Each feature is in a field or has its column of the matrix. The first two fields hold intercepts.

    `weights` has the shape (examples, lanes), and `scores` are as for `restart`. The step is Newton's, unless
    `improved` chooses one of `iterative_scaling`.
    """

    def __init__(
        self,
        dense: Fields | None,
        matrix: Matrix,
        labels: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray | None = None,
        improved: bool | None = None,
    ) -> None:
        self._fields, self._matrix, self._improved = dense, matrix, improved
        self._scratch = dense.scratch() if dense else np.empty(0)
        self._loose = np.delete(np.arange(len(matrix.peaks)), dense.features if dense else [])
        self._labels, self._weights = labels, weights
        self._like = (0.0,) * (LANES if weights.ndim == 2 else 1)
        # Each example's odds, and beside them its weight, negative unless it has the class being fitted.
        self._state = aligned_zeros((2 * len(labels), *weights.shape[1:]), weights.dtype)
        if scores is not None:
            self.restart(scores)

    def restart(self, scores: np.ndarray) -> None:
        """Start from these scores, of the shape (outputs, examples, lanes). The array is overwritten.

        Two classes have one output, the log-odds of the second. More have one each.
        """
        self._binary = len(scores) == 1
        if self._binary:
            odds = np.exp(np.clip(scores[0], -LARGEST_SCORE, LARGEST_SCORE, out=scores[0]), out=scores[0])
            _begin(self._state, odds, self._weights, self._labels)
        else:
            scores -= scores.max(axis=0)
            self._shares = np.ascontiguousarray(
                np.exp(np.maximum(scores, -LARGEST_SCORE, out=scores), out=scores)
            )
            self.restart_classes(self._shares.__getitem__, self._shares.sum(axis=0, dtype=np.float64))

    def restart_classes(self, shares_of: Callable[[int], np.ndarray], totals: np.ndarray) -> None:
        """`shares_of` gives a class's part of each example's total. One sweep asks once for each class."""
        self._binary, self._shares_of, self._totals = False, shares_of, totals

    def sweep(
        self, random: np.random.Generator, weights: np.ndarray, precisions: Any, hessians: Any
    ) -> np.ndarray:
        """Step each feature in a random order, for each output, under a Gaussian prior.

        The three have an array of the shape (features, lanes) for each output. Records each feature's
        Hessian, and returns about how much the penalised loss fell.
        """
        gain = np.zeros_like(self._state[:1])
        if self._fields:
            # The intercepts go first, or other features would take up the base rate and keep it.
            numbers = np.arange(len(self._fields.codes))
            order = np.append(np.tile(numbers[:2], 2), random.permutation(numbers[2:]))
        loose = random.permutation(self._loose)
        for output in range(len(weights)):
            shares = self._focus(output)
            arrays = self._state, weights[output], precisions[output], hessians[output], gain
            if self._fields:
                fields.sweep(*self._fields, order, self._scratch, *arrays)
            scgis.sweep(*self._matrix, loose, self._improved, *arrays)
            if shares is not None:
                scgis.release(self._state, self._totals, shares, self._like)
        return gain[0]

    def compare(self, output: int, lanes: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Each feature's observed count less its expected count, and its Hessian: (features, lanes, 2).

        Example `i` counts only in the lane `lanes[i]`, with `shares[i]` times its weight in lane 0.
        """
        self._focus(output)
        errors = _errors(self._state, lanes) * shares.astype(np.float32)[:, None]
        sums = np.zeros((len(self._matrix.peaks), LANES, 2), np.float32)
        if self._fields:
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

    def _focus(self, output: int) -> np.ndarray | None:
        """With many classes, set one against the rest and return its shares."""
        if self._binary:
            return None
        shares = self._shares_of(output)
        scgis.focus(self._state, self._totals, shares, self._labels == output, self._weights, self._like)
        return shares


@kernel
def _begin(state: np.ndarray, odds: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> None:
    for row, label in enumerate(labels):
        store(state, 2 * row, load(odds, row))
        store(state, 2 * row + 1, load(weights, row) * (2 * label - 1))


@kernel
def _errors(state: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    errors = np.empty((len(lanes), 2), np.float32)
    for row, lane in enumerate(lanes):
        errors[row, 0], errors[row, 1] = scgis.residual_and_variance(
            state[2 * row, lane], state[2 * row + 1, 0]
        )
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
