"""Sequential conditional generalized iterative scaling: a maximum-entropy fit, one feature at a time.

Each example keeps only its odds. A feature compares its observed count with the count that the model
expects, moves its weight, and patches the odds of the examples that have it.

One class is fitted at a time, against all the others held still, so one kernel serves any number of classes.
Its arrays hold numbers or lanes (see `lanes`): in lanes, eight models that weigh the examples differently are
fitted by one pass through memory.
"""

from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.jit import inline, kernel, unordered
from oddsmith_core.lanes import LANES, larger, load, prefetch, store, zero

LARGEST_SCORE = 30.0
"""Odds start within the exponential of this, which leaves float32 room for the steps of many sweeps."""
LARGEST_ODDS = 1e30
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


@inline
def _rest(total: float, share: float) -> float:
    return max(total - share, total * 1e-14)


@kernel
def focus(
    state: np.ndarray, totals: np.ndarray, shares: np.ndarray, members: np.ndarray, weights: np.ndarray
) -> None:
    """Set one of many classes against the rest. `shares` are its part of `totals`, `members` its examples."""
    lanes = LANES if state.ndim == 2 else 1
    for row, member in enumerate(members):
        for lane in range(lanes):
            at, share = row * lanes + lane, shares.flat[row * lanes + lane]
            state.flat[at + row * lanes] = share / _rest(totals.flat[at], share)
            state.flat[at + (row + 1) * lanes] = weights.flat[at] if member else -weights.flat[at]


@kernel
def release(state: np.ndarray, totals: np.ndarray, shares: np.ndarray) -> None:
    """After `focus` and a sweep, bring the class's shares and the totals up to date."""
    lanes = LANES if state.ndim == 2 else 1
    for row in range(len(totals)):
        for lane in range(lanes):
            at = row * lanes + lane
            rest = _rest(totals.flat[at], shares.flat[at])
            shares.flat[at] = rest * min(max(state.flat[at + row * lanes], 1 / LARGEST_ODDS), LARGEST_ODDS)
            totals.flat[at] = rest + shares.flat[at]


@unordered
def exponential(x: Any) -> Any:
    """The exponential of at most 2 either way, to seven digits, in arithmetic that lanes have."""
    x = x * 0.125
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    y = y * y
    y = y * y
    return y * y


@unordered
def error(odds: Any, weight: Any) -> tuple[Any, Any]:
    """One example's part in `compare`. Its weight is negative unless it has the class being fitted."""
    against = 1 / (1 + odds)
    # Written so that nothing cancels, however sure the model is.
    miss = (larger(weight, 0) - larger(0 - weight, 0) * odds) * against
    return miss, larger(weight, 0 - weight) * against * (odds * against)


@inline
def take_step(
    feature: int,
    gap: Any,
    curvature: Any,
    peak: float,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gain: np.ndarray,
) -> Any:
    """Move a feature's weight by what `compare` found, and return the move."""
    weight, precision = load(weights, feature), load(precisions, feature)
    gap = gap - precision * weight
    newton = gap / (curvature + precision + 1e-12)
    # Curvature grows at most exponentially along a step, so a step damped like this never overshoots.
    step = newton / (1 + larger(newton, 0 - newton) * (0.5 * peak))
    store(weights, feature, weight + step)
    store(curvatures, feature, curvature)
    store(gain, 0, load(gain, 0) + 0.5 * gap * step)
    return step


@unordered
def compare(
    first: np.uint64, last: np.uint64, rows: np.ndarray, values: np.ndarray, state: np.ndarray
) -> tuple[Any, Any]:
    """A feature's observed count less its expected count, and how fast its weight changes that."""
    gap, curvature = zero(state), zero(state)
    stride, final, valued = 2 * state.size // len(state), np.uint64(len(rows) - 1), len(values) > 0
    for k in range(first, last):
        if state.ndim == 2:
            prefetch(state, stride * np.int64(rows[min(k + _AHEAD, final)]))
        at = 2 * np.int64(rows[k])
        miss, bend = error(load(state, at), load(state, at + 1))
        if valued:
            miss, bend = miss * values[k], bend * (values[k] * values[k])
        gap, curvature = gap + miss, curvature + bend
    return gap, curvature


@inline
def patch(
    first: np.uint64,
    last: np.uint64,
    rows: np.ndarray,
    values: np.ndarray,
    state: np.ndarray,
    step: Any,
    room: np.ndarray,
) -> None:
    """Bring the odds up to date with a feature's step, which may move no score by more than 2.

    `room` is any array of the state's kind, to work in.
    """
    if state.ndim == 1 and len(values):
        # In a loop of their own, the exponentials are taken by the vector.
        for block in range(first, last, np.uint64(len(room))):
            count = min(last - block, np.uint64(len(room)))
            for k in range(count):
                store(room, k, exponential(step * values[block + k]))
            for k in range(count):
                at = 2 * np.int64(rows[block + k])
                store(state, at, load(state, at) * load(room, k))
    # Backwards, since the rows that were read last are still in the cache.
    elif len(values):
        for back in range(np.uint64(1), last - first + np.uint64(1)):
            at = 2 * np.int64(rows[last - back])
            store(state, at, load(state, at) * exponential(step * values[last - back]))
    else:
        factor = exponential(step)
        for back in range(np.uint64(1), last - first + np.uint64(1)):
            at = 2 * np.int64(rows[last - back])
            store(state, at, load(state, at) * factor)


@kernel
def sweep(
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
    room = np.empty_like(state[:512])
    for feature in order:
        first, last = np.uint64(starts[feature]), np.uint64(starts[feature + 1])
        gap, curvature = compare(first, last, rows, values, state)
        step = take_step(feature, gap, curvature, peaks[feature], weights, precisions, curvatures, gain)
        patch(first, last, rows, values, state, step, room)
