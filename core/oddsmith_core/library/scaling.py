"""Iterative scaling's own steps, which minimise a bound on the loss and so never raise it.

Both solve `observed = sum(p * f * exp(step * f)) + precision * (weight + step)`, summed over the examples
that have the feature, with value `f` and probability `p`. Improved iterative scaling (IIS) solves it as it
stands, in a few passes. The textbook step puts the largest value in the exponent, with the sign of `f`, and
needs one pass. For values of 0 and 1 they are the same.
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.scgis import compare, patch

_NEWTON_STEPS = 20


@inline
def _expected(
    first: np.uint64, last: np.uint64, rows: np.ndarray, values: np.ndarray, state: np.ndarray, step: float
) -> tuple[float, float, float]:
    """The bound's expected count after a step: from positive values, from negative ones, and its slope."""
    above = below = slope = 0.0
    for k in range(first, last):
        at, value = 2 * np.int64(rows[k]), values[k] if len(values) else 1.0
        count = abs(state[at + 1]) * state[at] / (1 + state[at]) * value
        count *= np.exp(step * value) if step else 1.0
        above, below, slope = above + max(count, 0.0), below + min(count, 0.0), slope + count * value
    return above, below, slope


@kernel
def sweep(
    improved: bool,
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
    """As `scgis.sweep`, for one model."""
    room = np.empty(512)
    for feature in order:
        first, last = np.uint64(starts[feature]), np.uint64(starts[feature + 1])
        peak, precision = peaks[feature], precisions[feature]
        above, below, slope = _expected(first, last, rows, values, state, 0.0)
        gap, curvatures[feature] = compare(first, last, rows, values, state)
        wanted = gap + above + below - precision * weights[feature]
        step, expected = 0.0, above + below
        for attempt in range(_NEWTON_STEPS):
            if not (improved and len(values)):
                growth = np.exp(step * peak)
                expected, slope = above * growth + below / growth, peak * (above * growth - below / growth)
            elif attempt:
                more, less, slope = _expected(first, last, rows, values, state, step)
                expected = more + less
            before = step
            step += (wanted - expected - precision * step) / (slope + precision + 1e-12)
            step = min(max(step, -2 / peak), 2 / peak)
            if abs(step - before) * peak < 1e-3:
                break
        gain[0] += 0.5 * (gap - precision * weights[feature]) * step
        weights[feature] += step
        patch(first, last, rows, values, state, step, room)
