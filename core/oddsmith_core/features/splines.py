"""Numbers as smooth features: linear splines over each field's normal scores.

A number is first placed among its field's quantiles, as the z at which a normal distribution has the same
rank. So only order matters, and a score between 0.9 and 1 is resolved as finely as a price. Its features are
z itself and the two B-splines that are not zero at z. The line, the splines and the bins of z are groups with
priors of their own, so the data decide how smooth the curve is.

z is rounded to 1/32, so that one byte, its *code*, stands for all three features.
"""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist

import numpy as np

from oddsmith_core.data.feature_keys import (
    CROSS,
    SIZE,
    STEP_BITS,
    VALUE_BITS,
    VALUE_MASK,
    group_of,
    groups_of,
    key_without_digits,
    made_group,
    magnitude_of,
    magnitudes_of,
)
from oddsmith_core.data.groups import MOST_SLOTS, slot_of, slot_table
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged

_POINTS = 64
_LARGEST_Z = 3.0
_Z = np.linspace(-_LARGEST_Z, _LARGEST_Z, _POINTS - 1)
_RANKS = np.array([NormalDist().cdf(z) for z in _Z])
_SPACING, _RESOLUTION = 0.5, 1 / 32
_BIN_WIDTH = 0.7
"""Of the bins of z by which a number is crossed."""
_FEWEST_VALUES = 3
_SPARE_FIELDS, _FIELDS_PER_NUMBER = 16, 4
"""Every event has a code for every field, so the fields are bounded by the numbers that a mean event has."""

_CODED_Z = np.arange(-_LARGEST_Z, _LARGEST_Z + _RESOLUTION, _RESOLUTION)
_KNOTS = np.arange(-_LARGEST_Z, _LARGEST_Z + _SPACING, _SPACING)
BASIS = np.pad(
    np.column_stack([_CODED_Z, np.maximum(1 - np.abs(_CODED_Z[:, None] - _KNOTS) / _SPACING, 0)]),
    ((1, 0), (0, 0)),
).astype(np.float32)
"""For each code, the value of each of a field's features: z, then the B-splines. Code 0 is for no number."""
TERMS = np.argsort(BASIS == 0, axis=1, kind="stable")[:, :3].copy()
"""For each code, three columns of `BASIS`. All others are zero."""
TERM_VALUES = np.take_along_axis(BASIS, TERMS, axis=1)


@dataclass(frozen=True)
class Splines:
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Of sizes."""
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2, _POINTS)))
    """For each group: magnitudes that rise and end with infinities, and the z of each."""

    def __post_init__(self) -> None:
        fits = self.points.shape == (len(self.groups), 2, _POINTS) and self.groups.dtype == np.int64
        if not fits or not (np.abs(self.points[:, 1]) <= _LARGEST_Z).all():
            raise ValueError("its quantiles do not fit its numeric fields")
        magnitudes = self.points[:, 0]
        bounded = np.isfinite(magnitudes[:, 0]) & (magnitudes[:, -1] == np.inf)
        if not (bounded.all() and (magnitudes[:, 1:] >= magnitudes[:, :-1]).all()):
            raise ValueError("its quantiles do not rise")

    @classmethod
    def fit(cls, sample: Ragged) -> "Splines":
        """For the commonest numeric fields of these events."""
        keys = sample.values[groups_of(sample.values) & 3 == SIZE]
        keys = keys[groups_of(keys).argsort(kind="stable")]
        groups, firsts, counts = np.unique(groups_of(keys), return_index=True, return_counts=True)
        magnitudes, chosen, points = magnitudes_of(keys), [], []
        most = min(_SPARE_FIELDS + _FIELDS_PER_NUMBER * len(keys) // max(len(sample), 1), MOST_SLOTS)
        for i in np.sort(np.argsort(-counts, kind="stable")[:most]):
            ordered = np.sort(magnitudes[firsts[i] : firsts[i] + counts[i]])
            distinct = np.unique(ordered[(_RANKS * counts[i]).astype(np.intp)])
            if len(distinct) >= _FEWEST_VALUES:
                # Equal numbers share the middle of their ranks.
                ranks = (ordered.searchsorted(distinct) + ordered.searchsorted(distinct, "right")) / 2
                own = np.stack([np.full(_POINTS, np.inf), np.zeros(_POINTS)])
                own[:, : len(distinct)] = distinct, np.interp(ranks / counts[i], _RANKS, _Z)
                chosen.append(groups[i])
                points.append(own)
        return cls(np.array(chosen, np.int64), np.array(points).reshape(-1, 2, _POINTS))

    @cached_property
    def made_groups(self) -> np.ndarray:
        """For each group, those of its z and of its splines."""
        # No cross has a negative shift, so these groups differ from those of all crosses.
        made = [[made_group(group, kind, -1, 0) for kind in (-1, -2)] for group in self.groups.tolist()]
        return np.array(made, np.uint64).reshape(-1, 2)

    @cached_property
    def keys(self) -> np.ndarray:
        """For each group, those of its features, in the order of the columns of `BASIS`."""
        prefixes = self.made_groups << np.uint64(VALUE_BITS)
        return np.hstack([prefixes[:, :1], prefixes[:, 1:] | np.arange(len(_KNOTS), dtype=np.uint64)])

    @cached_property
    def _slots(self) -> np.ndarray:
        return slot_table(self.groups.tolist())

    def apply(self, features: Ragged) -> tuple[Ragged, np.ndarray]:
        """The events' keys with each size replaced by its bin, and their codes: (events, groups).

        A size whose group has no splines is replaced by its step.
        """
        codes = np.zeros((len(features), len(self.groups)), np.uint8)
        return Ragged(*_apply(features.starts, features.values, self._slots, self.points, codes)), codes


@inline
def _normal_score(points: np.ndarray, slot: int, magnitude: float) -> float:
    below, stride = 0, _POINTS // 2
    while stride:
        below += stride * (points[slot, 0, below + stride] <= magnitude)
        stride //= 2
    above = min(below + 1, _POINTS - 1)
    share = (magnitude - points[slot, 0, below]) / (points[slot, 0, above] - points[slot, 0, below])
    return points[slot, 1, below] + max(share, 0.0) * (points[slot, 1, above] - points[slot, 1, below])


@kernel
def _apply(
    starts: np.ndarray, keys: np.ndarray, slots: np.ndarray, points: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    own_starts, own, kept = np.zeros_like(starts), np.empty(len(keys), np.uint64), 0
    for row in range(1, len(starts)):
        last_group, run_start = np.int64(-1), kept
        for key in keys[starts[row - 1] : starts[row]]:
            group = group_of(key)
            # A pair that the second stage has counted is no feature of the first.
            dropped = group & 3 == CROSS
            if group & 3 == SIZE:
                run_start = run_start if group == last_group else kept
                slot, key, exact = slot_of(slots, group), key_without_digits(key), key
                if slot >= 0:
                    z = _normal_score(points, slot, magnitude_of(exact)) + _LARGEST_Z
                    key = key & ~VALUE_MASK | np.uint64((1 << STEP_BITS) + int(z / _BIN_WIDTH + 0.2))
                    # Of a list of numbers, the first gets splines and all get bins.
                    if group != last_group:
                        codes[row - 1, slot] = np.uint8(z / _RESOLUTION + 1.5)
                for earlier in range(run_start, kept):
                    dropped |= own[earlier] == key
            own[np.uint64(kept)] = key
            kept, last_group = kept + (not dropped), group
        own_starts[row] = kept
    return own_starts, own[:kept]
