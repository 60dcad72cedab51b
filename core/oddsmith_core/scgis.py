"""Sequential conditional generalized iterative scaling: a maximum-entropy fit, one feature at a time.

Each example keeps only its odds. A feature compares its observed count with the count that the model
expects, moves its weight, and patches the odds of the examples that have it.

One class is fitted at a time, against all the others held still, so one kernel serves any number of classes.
Its arrays hold numbers or lanes (see `lanes`): in lanes, eight models that weigh the examples differently are
fitted by one pass through memory.
"""

from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.lanes import aligned_zeros, larger, load, prefetch, store, zero

LARGEST_SCORE = 30.0
"""Odds start within the exponential of this, which leaves float32 room for the steps of many sweeps."""
_AHEAD = np.uint64(16)


class Matrix(NamedTuple):
    """A sparse matrix by feature: column `i` has `values[k]` in `rows[k]`, for `k` from `starts[i]` on."""

    starts: np.ndarray
    rows: np.ndarray
    """uint32."""
    values: np.ndarray
    """Empty where every value is 1."""
    peaks: np.ndarray
    """Each column's largest absolute value."""


class Problem:
    """Examples and their current scores, which `sweep` improves together with the weights.

    `scores` has the shape (outputs, examples) or (outputs, examples, lanes), and `weights` (examples,) or
    (examples, lanes). Two classes have one output, the log-odds of the second; more have one each.
    """

    def __init__(self, matrix: Matrix, labels: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
        self.matrix = matrix
        self._labels, self._weights = labels.reshape(-1, *[1] * (weights.ndim - 1)), weights
        self._binary = len(scores) == 1
        # Each example's odds, and beside them its weight, negative unless it has the class being fitted.
        self._state = aligned_zeros((2 * len(labels), *weights.shape[1:]), scores.dtype.type)
        if self._binary:
            self._state[0::2] = np.exp(np.clip(scores[0], -LARGEST_SCORE, LARGEST_SCORE))
            self.reweigh(weights)
        else:
            self._shares = np.exp(np.maximum(scores - scores.max(axis=0), -LARGEST_SCORE), dtype=np.float64)
            self._total = self._shares.sum(axis=0)

    def reweigh(self, weights: np.ndarray) -> None:
        self._weights = weights
        if self._binary:
            self._sign(1)

    def sweep(
        self, order: np.ndarray, weights: np.ndarray, precisions: np.ndarray, curvatures: np.ndarray
    ) -> np.ndarray:
        """Step each feature in `order`, for each output, under a Gaussian prior of the given precisions.

        The three arrays have the shape (outputs, features, …). Records each feature's curvature, and returns
        about how much the penalised loss fell.
        """
        gain = np.zeros((1, *weights.shape[2:]), weights.dtype)
        for output in range(len(weights)):
            rest = self._focus(output)
            arrays = weights[output], precisions[output], curvatures[output]
            _sweep(*self.matrix, order, self._state, *arrays, gain)
            if rest is not None:
                np.multiply(rest, self._odds(), out=self._shares[output])
                self._total = rest + self._shares[output]
        return gain[0]

    def compare(self, output: int) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's observed count less its expected count, and its curvature. Moves nothing."""
        self._focus(output)
        shape = (2, len(self.matrix.peaks), *self._state.shape[1:])
        gaps, curvatures = np.empty(shape, self._state.dtype)
        _compare_all(*self.matrix[:3], self._state, gaps, curvatures)
        return gaps, curvatures

    def scores(self) -> np.ndarray:
        """The examples' scores. With many classes they are known only up to a constant for each example."""
        return np.log(self._odds())[None] if self._binary else np.log(self._shares).astype(self._state.dtype)

    def _odds(self) -> np.ndarray:
        return np.clip(self._state[0::2], 1e-30, 1e30)

    def _sign(self, label: int) -> None:
        signs = np.where(self._labels == label, 1, -1).astype(self._state.dtype)
        np.multiply(self._weights, signs, out=self._state[1::2])

    def _focus(self, output: int) -> np.ndarray | None:
        """Set one of many classes against the rest, and return the rest's share."""
        if self._binary:
            return None
        rest = np.maximum(self._total - self._shares[output], self._total * 1e-14)
        self._state[0::2] = self._shares[output] / rest
        self._sign(output)
        return rest


@inline
def _exp(x: Any) -> Any:
    """The exponential of at most 2 either way, to seven digits, in arithmetic that lanes have."""
    x = x * 0.125
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    y = y * y
    y = y * y
    return y * y


@inline
def _compare(
    first: np.uint64, last: np.uint64, rows: np.ndarray, values: np.ndarray, state: np.ndarray
) -> tuple[Any, Any]:
    """A feature's observed count less its expected count, and how fast its weight changes that."""
    gap, curvature = zero(state), zero(state)
    stride, final, valued = 2 * state.size // len(state), np.uint64(len(rows) - 1), len(values) > 0
    for k in range(first, last):
        prefetch(state, stride * np.int64(rows[min(k + _AHEAD, final)]))
        at = 2 * np.int64(rows[k])
        odds, weight = load(state, at), load(state, at + 1)
        against = 1 / (1 + odds)
        # Written so that nothing cancels, however sure the model is.
        miss = (larger(weight, 0) - larger(0 - weight, 0) * odds) * against
        bend = larger(weight, 0 - weight) * against * (odds * against)
        if valued:
            miss, bend = miss * values[k], bend * (values[k] * values[k])
        gap, curvature = gap + miss, curvature + bend
    return gap, curvature


@kernel
def _sweep(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    peaks: np.ndarray,
    order: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gain: np.ndarray,
) -> None:
    for feature in order:
        first, last = np.uint64(starts[feature]), np.uint64(starts[feature + 1])
        gap, curvature = _compare(first, last, rows, values, state)
        weight, precision = load(weights, feature), load(precisions, feature)
        gap = gap - precision * weight
        newton = gap / (curvature + precision + 1e-12)
        # Curvature grows at most exponentially along a step, so a step damped like this never overshoots.
        step = newton / (1 + larger(newton, 0 - newton) * (0.5 * peaks[feature]))
        store(weights, feature, weight + step)
        store(curvatures, feature, curvature)
        store(gain, 0, load(gain, 0) + 0.5 * gap * step)
        # Backwards, since the rows that were read last are still in the cache.
        if len(values):
            for back in range(np.uint64(1), last - first + np.uint64(1)):
                at = 2 * np.int64(rows[last - back])
                store(state, at, load(state, at) * _exp(step * values[last - back]))
        else:
            factor = _exp(step)
            for back in range(np.uint64(1), last - first + np.uint64(1)):
                at = 2 * np.int64(rows[last - back])
                store(state, at, load(state, at) * factor)


@kernel
def _compare_all(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    state: np.ndarray,
    gaps: np.ndarray,
    curvatures: np.ndarray,
) -> None:
    for feature in range(len(gaps)):
        first, last = np.uint64(starts[feature]), np.uint64(starts[feature + 1])
        gap, curvature = _compare(first, last, rows, values, state)
        store(gaps, feature, gap)
        store(curvatures, feature, curvature)
