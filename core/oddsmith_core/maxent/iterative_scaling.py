"""Iterative scaling's own steps, which minimise a bound on the loss and so never raise it.

Both solve `observed = sum(p * f * exp(step * f)) + precision * (weight + step)`, summed over the examples
that have the feature, with value `f` and probability `p`. Improved iterative scaling (IIS) solves it as it
stands, in a few passes. The textbook step puts the largest value in the exponent, with the sign of `f`, and
needs one pass. For values of 0 and 1 they are the same.
"""

import numpy as np

from oddsmith_core.kernels.jit import inline

_NEWTON_STEPS = 20


@inline
def _expected(
    rows: np.ndarray, values: np.ndarray, state: np.ndarray, step: float
) -> tuple[float, float, float]:
    """The bound's expected count after a step: from positive and from negative values, and its derivative."""
    above = below = derivative = 0.0
    for k in range(len(rows)):
        at, value = 2 * np.int64(rows[k]), values[k] if len(values) else 1.0
        count = abs(state[at + 1]) * state[at] / (1 + state[at]) * value
        count *= np.exp(step * value) if step else 1.0
        above += max(count, 0.0)
        below += min(count, 0.0)
        derivative += count * value
    return above, below, derivative


@inline
def bounded_step(
    improved: bool,
    rows: np.ndarray,
    values: np.ndarray,
    state: np.ndarray,
    gradient: float,
    precision: float,
    peak: float,
) -> float:
    """IIS's step for a column, or the textbook's. `gradient` includes the prior's."""
    above, below, derivative = _expected(rows, values, state, 0.0)
    step, expected, wanted = 0.0, above + below, gradient + above + below
    for attempt in range(_NEWTON_STEPS):
        if not (improved and len(values)):
            growth = np.exp(step * peak)
            expected = above * growth + below / growth
            derivative = peak * (above * growth - below / growth)
        elif attempt:
            more, less, derivative = _expected(rows, values, state, step)
            expected = more + less
        before = step
        step += (wanted - expected - precision * step) / (derivative + precision + 1e-12)
        step = min(max(step, -2 / peak), 2 / peak)
        if abs(step - before) * peak < 1e-3:
            break
    return step
