"""SCGIS for *fields*: sets of features of which no example has two.

Such features share no example, so to step them all at once is the same as to step them in turn. That takes
one pass over the examples in their order, where features by themselves would jump about in memory.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.lanes import LANES, aligned_zeros, load, store, zero
from oddsmith_core.scgis import error, exponential, take_step
from oddsmith_core.vectors import plus, read, write

_WIDEST = (1 << 16) - 1


class Fields(NamedTuple):
    """In field `f`, code `c` stands for the feature `features[starts[f] + c - 1]`, and 0 for none."""

    codes: np.ndarray
    """uint16, of the shape (fields, examples)."""
    starts: np.ndarray
    features: np.ndarray

    @classmethod
    def of(
        cls, chosen: np.ndarray, members: np.ndarray, sets: int, codes: np.ndarray
    ) -> tuple["Fields", np.ndarray]:
        """A field for each `chosen` set, whose `codes` are all 0 so far. `members` gives each feature's set.

        Also returns each feature's field and code. Where it is in none, or found no room, its code is 0.
        """
        chosen = chosen[:_WIDEST]
        places = np.full(sets, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        homes, starts, features = _assign(places[members], len(chosen))
        return cls(codes[: len(chosen)], starts, features), homes

    def room(self) -> np.ndarray:
        """Memory for `sweep` to work in: two sums for each code, and a factor."""
        return aligned_zeros((3 * (int(np.diff(self.starts).max()) + 1), LANES), np.float32)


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


@kernel
def sweep(
    codes: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    order: np.ndarray,
    room: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Step the fields in `order`. The pass that compares one also patches the odds for the one before."""
    sums, factors = room[: len(room) // 3 * 2], room[len(room) // 3 * 2 :]
    before, rows = codes[order[0]], codes.shape[1]
    factors[: starts[order[0] + 1] - starts[order[0]] + 1] = 1
    for field in order:
        own, members = codes[field], features[starts[field] : starts[field + 1]]
        for at in range(2 * len(members) + 2):
            store(sums, at, zero(sums))
        for row in range(rows):
            _patch(state, row, factors, before[row])
            miss, bend = error(load(state, 2 * row), load(state, 2 * row + 1))
            at = 2 * own[row]
            store(sums, at, load(sums, at) + miss)
            store(sums, at + 1, load(sums, at + 1) + bend)
        for i, feature in enumerate(members):
            gap, curvature = load(sums, 2 * i + 2), load(sums, 2 * i + 3)
            step = take_step(feature, gap, curvature, 1.0, weights, precisions, curvatures, gain)
            store(factors, i + 1, exponential(step))
        before = own
    for row in range(rows):
        _patch(state, row, factors, before[row])


@kernel
def add_up(
    codes: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    lanes: np.ndarray,
    pairs: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Sum each example's pair of numbers in its own lane, into `sums` of the shape (features, lanes, 2)."""
    pair = (np.float32(0), np.float32(0))
    for field, own in enumerate(codes):
        members = features[starts[field] : starts[field + 1]]
        by_code = np.zeros((len(members) + 1, LANES, 2), np.float32)
        for row in range(len(own)):
            at = 2 * (LANES * own[row] + lanes[row])
            write(by_code, at, plus(read(by_code, at, pair), read(pairs, 2 * row, pair)))
        for i, feature in enumerate(members):
            for lane in range(LANES):
                write(sums, 2 * (LANES * feature + lane), read(by_code, 2 * (LANES * (i + 1) + lane), pair))
