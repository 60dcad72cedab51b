"""SCGIS for *fields*: sets of features of which no example has two.

Such features share no example, so to step them all at once is the same as to step them in turn. That takes
one pass over the examples in their order, where features by themselves would jump about in memory.

A number's splines are a field too. One pass sums the derivatives for each of its few codes, and its features
then take their steps in turn on those sums.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.features.splines import BASIS
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import LANES, aligned_zeros, load, read, store, write, zero
from oddsmith_core.maxent.scgis import exponential, residual_and_variance, take_step

_WIDEST = (1 << 16) - 1
_PEAKS = np.abs(BASIS).max(axis=0)


class Fields(NamedTuple):
    """Field `f` has `features[starts[f] : starts[f + 1]]`. Code `c` stands for the `c`-th, and 0 for none."""

    codes: np.ndarray
    """uint16, of the shape (fields, examples)."""
    starts: np.ndarray
    features: np.ndarray
    first_spline: int
    """From this field on, code `c` gives the features the values `BASIS[c]`."""

    @classmethod
    def of(
        cls, chosen: np.ndarray, members: np.ndarray, sets: int, rows: int, splines: np.ndarray
    ) -> tuple["Fields", np.ndarray]:
        """A field for each `chosen` set and each row of `splines`. `members` gives each feature's set.

        The `codes` are all 0 so far. Also returns each feature's field and code, which is 0 unless it has a
        place in a chosen set's field.
        """
        chosen = chosen[:_WIDEST]
        places = np.full(sets, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        homes, starts, features = _assign(places[members], len(chosen))
        starts = np.append(starts, starts[-1] + splines.shape[1] * np.arange(1, len(splines) + 1))
        codes = aligned_zeros((len(starts) - 1, rows), np.uint16)
        return cls(codes, starts, np.append(features, splines), len(chosen)), homes

    def scratch(self) -> np.ndarray:
        """Memory for `sweep` to work in: two sums for each code, and a factor."""
        return aligned_zeros((3 * max(int(np.diff(self.starts).max()) + 1, len(BASIS)), LANES), np.float32)


@kernel
def _assign(fields: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    homes, starts = np.zeros((len(fields), 2), np.uint16), np.zeros(count + 1, np.int64)
    for feature, field in enumerate(fields):
        if field >= 0 and starts[field + 1] < _WIDEST:
            starts[field + 1] += 1
            homes[feature, 0], homes[feature, 1] = field, starts[field + 1]
    starts = starts.cumsum()
    features = np.empty(starts[-1], np.int32)
    for feature in range(len(fields)):
        if homes[feature, 1]:
            features[starts[homes[feature, 0]] + homes[feature, 1] - 1] = feature
    return homes, starts, features


@inline
def _patch(state: np.ndarray, row: int, factors: np.ndarray, code: int) -> None:
    store(state, 2 * row, load(state, 2 * row) * load(factors, code))


@inline
def _step_splines(
    members: np.ndarray,
    sums: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    hessians: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Each step allows for those before it to the first order. `factors` hold the codes' moves meanwhile."""
    factors[: len(BASIS)] = 0
    for i, feature in enumerate(members):
        gradient, hessian = zero(sums), zero(sums)
        for code in range(len(BASIS)):
            value = BASIS[code, i]
            if value != 0:
                variance = load(sums, 2 * code + 1)
                gradient = gradient + (load(sums, 2 * code) - variance * load(factors, code)) * value
                hessian = hessian + variance * (value * value)
        step = take_step(feature, gradient, hessian, _PEAKS[i], weights, precisions, hessians, gain)
        for code in range(len(BASIS)):
            value = BASIS[code, i]
            if value != 0:
                store(factors, code, load(factors, code) + step * value)
    # The line may move a score by 2, and so may the B-splines.
    for code in range(len(BASIS)):
        root = exponential(load(factors, code) * 0.5)
        store(factors, code, root * root)


@kernel
def sweep(
    codes: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    first_spline: int,
    order: np.ndarray,
    scratch: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    hessians: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Step the fields in `order`. The pass that compares one also patches the odds for the one before."""
    sums, factors = scratch[: len(scratch) // 3 * 2], scratch[len(scratch) // 3 * 2 :]
    before, rows = codes[order[0]], codes.shape[1]
    factors[: max(starts[order[0] + 1] - starts[order[0]] + 1, len(BASIS))] = 1
    for field in order:
        own, members = codes[field], features[starts[field] : starts[field + 1]]
        for at in range(2 * (len(members) + 1 if field < first_spline else len(BASIS))):
            store(sums, at, zero(sums))
        for row in range(rows):
            _patch(state, row, factors, before[row])
            residual, variance = residual_and_variance(load(state, 2 * row), load(state, 2 * row + 1))
            at = 2 * own[row]
            store(sums, at, load(sums, at) + residual)
            store(sums, at + 1, load(sums, at + 1) + variance)
        if field < first_spline:
            for i, feature in enumerate(members):
                gradient, hessian = load(sums, 2 * i + 2), load(sums, 2 * i + 3)
                step = take_step(feature, gradient, hessian, 1.0, weights, precisions, hessians, gain)
                store(factors, i + 1, exponential(step))
        else:
            _step_splines(members, sums, factors, weights, precisions, hessians, gain)
        before = own
    for row in range(rows):
        _patch(state, row, factors, before[row])


@kernel
def add_up(
    codes: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    first_spline: int,
    lanes: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum each example's pair of numbers in its own lane, into `sums` of the shape (features, lanes, 2)."""
    pair = (np.float32(0), np.float32(0))
    for field, own in enumerate(codes):
        members = features[starts[field] : starts[field + 1]]
        by_code = np.zeros((max(len(members) + 1, len(BASIS)), LANES, 2), np.float32)
        for row in range(len(own)):
            at = 2 * (LANES * own[row] + lanes[row])
            write(by_code, at, read(by_code, at, pair) + read(pairs, 2 * row, pair))
        for i, feature in enumerate(members):
            for code in range(i + 1, i + 2) if field < first_spline else range(len(BASIS)):
                value = np.float32(1) if field < first_spline else BASIS[code, i]
                if value != 0:
                    for lane in range(LANES):
                        sums[feature, lane, 0] += by_code[code, lane, 0] * value
                        sums[feature, lane, 1] += by_code[code, lane, 1] * value * value
