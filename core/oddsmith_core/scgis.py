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
from oddsmith_core.lanes import aligned_zeros, larger, load, store, zero

LARGEST_SCORE = 40.0
"""Odds are kept within the exponential of this, which leaves float32 room for the steps of a sweep."""


class Matrix(NamedTuple):
    """A sparse matrix by feature: column `i` has `values[k]` in `rows[k]`, for `k` from `starts[i]` on."""

    starts: np.ndarray
    rows: np.ndarray
    """uint32."""
    values: np.ndarray
    """Empty where every value is 1."""
    peaks: np.ndarray
    """Each column's largest absolute value."""


def examples_of(scores: np.ndarray, signed_weights: np.ndarray) -> np.ndarray:
    """The state that a sweep works on: each example's odds, and beside them its weight.

    A weight is positive for an example of the class being fitted, and negative for any other.
    """
    state = aligned_zeros((2 * len(scores), *scores.shape[1:]), scores.dtype.type)
    state[0::2] = np.exp(np.clip(scores, -LARGEST_SCORE, LARGEST_SCORE))
    state[1::2] = signed_weights
    return state


def scores_of(state: np.ndarray) -> np.ndarray:
    bound = np.exp(LARGEST_SCORE).astype(state.dtype)
    return np.log(np.clip(state[0::2], 1 / bound, bound))


@inline
def _exp(x: Any) -> Any:
    """The exponential of at most 2 either way, to seven digits, in arithmetic that lanes have."""
    x = x * 0.125
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    y = y * y
    y = y * y
    return y * y


@inline
def _compare(matrix: Matrix, feature: int, state: np.ndarray) -> tuple[Any, Any]:
    """A feature's observed count less its expected count, and how fast its weight changes that."""
    gap, curvature = zero(state), zero(state)
    for k in range(np.uint64(matrix.starts[feature]), np.uint64(matrix.starts[feature + 1])):
        at = 2 * np.int64(matrix.rows[k])
        against = 1 / (1 + load(state, at))
        weight = load(state, at + 1)
        expected = larger(weight, 0 - weight) * (1 - against)
        if len(matrix.values):
            value = matrix.values[k]
            gap = gap + (larger(weight, 0) - expected) * value
            curvature = curvature + expected * against * (value * value)
        else:
            gap = gap + (larger(weight, 0) - expected)
            curvature = curvature + expected * against
    return gap, curvature


@kernel
def sweep(
    matrix: Matrix,
    order: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Step each feature in `order`, under a Gaussian prior of the given precision.

    Records each feature's curvature, and adds to `gain[0]` about how much the penalised loss fell.
    """
    for feature in order:
        gap, curvature = _compare(matrix, feature, state)
        weight, precision = load(weights, feature), load(precisions, feature)
        gap = gap - precision * weight
        newton = gap / (curvature + precision + 1e-12)
        # Curvature grows at most exponentially along a step, so a step damped like this never overshoots.
        step = newton / (1 + larger(newton, 0 - newton) * (0.5 * matrix.peaks[feature]))
        store(weights, feature, weight + step)
        store(curvatures, feature, curvature)
        store(gain, 0, load(gain, 0) + 0.5 * gap * step)
        factor = _exp(step)
        for k in range(np.uint64(matrix.starts[feature]), np.uint64(matrix.starts[feature + 1])):
            at = 2 * np.int64(matrix.rows[k])
            if len(matrix.values):
                factor = _exp(step * matrix.values[k])
            store(state, at, load(state, at) * factor)


@kernel
def compare(matrix: Matrix, state: np.ndarray, gaps: np.ndarray, curvatures: np.ndarray) -> None:
    """Each feature's observed count less its expected count, and its curvature. Moves nothing."""
    for feature in range(len(matrix.peaks)):
        gap, curvature = _compare(matrix, feature, state)
        store(gaps, feature, gap)
        store(curvatures, feature, curvature)


def against_the_rest(scores: np.ndarray, own: int) -> np.ndarray:
    """The log-odds of one class against all others, from scores of shape (classes, examples, …)."""
    rest = np.delete(scores, own, axis=0)
    top = rest.max(axis=0)
    return scores[own] - top - np.log(np.exp(rest - top).sum(axis=0))
