"""Sequential conditional generalized iterative scaling: a maximum-entropy fit, one feature at a time.

It is Goodman's algorithm (2002), with a damped Newton step in place of his bound. The step of the paper is in
`iterative_scaling`, and `sweep` takes it if asked to. Only the diagonal of the loss's Hessian is kept.

Each example keeps only its odds. A feature compares its observed count with the count that the model
expects, moves its weight, and patches the odds of the examples that have it.

One class is fitted at a time, against all the others held still, so one kernel serves any number of classes.
Its arrays hold numbers or lanes (see `lanes`): in lanes, eight models that weigh the examples differently are
fitted by one pass through memory.
"""

from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.kernels.jit import inline, kernel, unordered
from oddsmith_core.kernels.lanes import LANES, Like, larger, load, prefetch, read, smaller, store, write, zero
from oddsmith_core.maxent.iterative_scaling import bounded_step

LARGEST_SCORE = 30.0
"""Odds start within the exponential of this, which leaves float32 range for the steps of many sweeps."""
LARGEST_ODDS = 1e30
_AHEAD = np.uint64(16)


class Matrix(NamedTuple):
    """A sparse matrix by feature: column `i` has `values[k]` in `rows[k]`, for `k` from `starts[i]` on."""

    starts: np.ndarray
    rows: np.ndarray
    """uint32. For one model, they rise within a column."""
    values: np.ndarray
    """Empty where every value is 1."""
    peaks: np.ndarray
    """Each column's largest absolute value."""


@inline
def _rest(total: Any, share: Any) -> Any:
    return larger(total - share, total * 1e-14)


@kernel
def focus(
    state: np.ndarray,
    totals: np.ndarray,
    shares: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    like: Like,
) -> None:
    """Set one of many classes against the rest. `shares` are its part of `totals`, `members` its examples.

    `like` has a float64 for each model.
    """
    for row, member in enumerate(members):
        at = row * len(like)
        share = read(shares, at, like)
        write(state, 2 * at, share / _rest(read(totals, at, like), share))
        store(state, 2 * row + 1, load(weights, row) * (2 * member - 1))


@kernel
def release(state: np.ndarray, totals: np.ndarray, shares: np.ndarray, like: Like) -> None:
    """After `focus` and a sweep, bring the class's shares and the totals up to date."""
    for at in range(0, totals.size, len(like)):
        rest = _rest(read(totals, at, like), read(shares, at, like))
        write(shares, at, rest * smaller(larger(read(state, 2 * at, like), 1 / LARGEST_ODDS), LARGEST_ODDS))
        write(totals, at, rest + read(shares, at, like))


@unordered
def exponential(x: Any) -> Any:
    """The exponential of at most 2 either way, to seven digits, in arithmetic that lanes have."""
    x = x * 0.125
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    y = y * y
    y = y * y
    return y * y


@unordered
def residual_and_variance(odds: Any, weight: Any) -> tuple[Any, Any]:
    """One example's gradient and Hessian. Its weight is negative unless it has the class being fitted."""
    against = 1 / (1 + odds)
    # Written so that nothing cancels, however sure the model is.
    residual = (larger(weight, 0) - larger(0 - weight, 0) * odds) * against
    return residual, larger(weight, 0 - weight) * against * (odds * against)


@inline
def take_step(
    feature: int,
    gradient: Any,
    hessian: Any,
    peak: float,
    weights: np.ndarray,
    precisions: np.ndarray,
    hessians: np.ndarray,
    gain: np.ndarray,
) -> Any:
    """Move a feature's weight by what `_compare` found, and return the move."""
    weight, precision = load(weights, feature), load(precisions, feature)
    gradient = gradient - precision * weight
    newton = gradient / (hessian + precision + 1e-12)
    # The Hessian grows at most exponentially along a step, so a step damped like this never overshoots.
    step = newton / (1 + larger(newton, 0 - newton) * (0.5 * peak))
    store(weights, feature, weight + step)
    store(hessians, feature, hessian)
    store(gain, 0, load(gain, 0) + 0.5 * gradient * step)
    return step


@inline
def _place(rows: np.ndarray | None, first: np.uint64, k: Any) -> np.int64:
    """Where the state has the odds of a column's entry. With no `rows`, the column has every row in turn."""
    return 2 * np.int64(k - first if rows is None else rows[k])


@unordered
def _compare(
    first: np.uint64, last: np.uint64, rows: np.ndarray | None, values: np.ndarray, state: np.ndarray
) -> tuple[Any, Any]:
    """The log-likelihood's gradient in a feature's weight (observed less expected count), and its Hessian."""
    gradient, hessian = zero(state), zero(state)
    for k in range(first, last):
        if state.ndim == 2 and rows is not None:
            prefetch(state, LANES * _place(rows, first, min(k + _AHEAD, np.uint64(len(rows) - 1))))
        at = _place(rows, first, k)
        residual, variance = residual_and_variance(load(state, at), load(state, at + 1))
        if len(values):
            residual, variance = residual * values[k], variance * (values[k] * values[k])
        gradient, hessian = gradient + residual, hessian + variance
    return gradient, hessian


@inline
def _patch(
    first: np.uint64,
    last: np.uint64,
    rows: np.ndarray | None,
    values: np.ndarray,
    state: np.ndarray,
    step: Any,
    scratch: np.ndarray,
) -> None:
    """Bring the odds up to date with a feature's step, which may move no score by more than 2.

    `scratch` is any array of the state's kind, to work in.
    """
    if rows is None and len(values):
        # The weights are stored again, times a 1 that LLVM cannot see: it vectorises no stores with gaps.
        one = step * 0 + 1
        for k in range(first, last):
            at = _place(rows, first, k)
            store(state, at, load(state, at) * exponential(step * values[k]))
            store(state, at + 1, load(state, at + 1) * one)
    elif state.ndim == 1 and len(values):
        # In a loop of their own, the exponentials are taken by the vector.
        for block in range(first, last, np.uint64(len(scratch))):
            count = min(last - block, np.uint64(len(scratch)))
            for k in range(count):
                store(scratch, k, exponential(step * values[block + k]))
            for k in range(count):
                at = _place(rows, first, block + k)
                store(state, at, load(state, at) * load(scratch, k))
    # Backwards, since the rows that were read last are still in the cache.
    elif len(values):
        for back in range(np.uint64(1), last - first + np.uint64(1)):
            at = _place(rows, first, last - back)
            store(state, at, load(state, at) * exponential(step * values[last - back]))
    else:
        factor = exponential(step)
        for back in range(np.uint64(1), last - first + np.uint64(1)):
            at = _place(rows, first, last - back)
            store(state, at, load(state, at) * factor)


@kernel
def sweep(
    starts: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    peaks: np.ndarray,
    order: np.ndarray,
    improved: bool | None,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    hessians: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Step the features in `order`: by Newton's step, or for one model by `bounded_step(improved, ...)`."""
    scratch = np.empty_like(state[:512])
    for feature in order:
        first, last, peak = np.uint64(starts[feature]), np.uint64(starts[feature + 1]), peaks[feature]
        # With no rows to look up, one model's loops run by the vector.
        full = state.ndim == 1 and 2 * (last - first) == len(state)
        if full:
            gradient, hessian = _compare(first, last, None, values, state)
        else:
            gradient, hessian = _compare(first, last, rows, values, state)
        if improved is None:
            step = take_step(feature, gradient, hessian, peak, weights, precisions, hessians, gain)
        else:
            gradient -= precisions[feature] * weights[feature]
            column = rows[first:last], values[first:last]
            step = bounded_step(improved, *column, state, gradient, precisions[feature], peak)
            weights[feature] += step
            gain[0] += 0.5 * gradient * step
        if full:
            _patch(first, last, None, values, state, step, scratch)
        else:
            _patch(first, last, rows, values, state, step, scratch)
