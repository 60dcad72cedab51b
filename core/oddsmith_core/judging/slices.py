"""Predicted against observed in each *slice*: the rows that share a value or a word of one field.

The gap in a slice is a sum of residuals. Its variance is taken as two parts of what the probabilities imply
and one part of the squared residuals. Under that, the gap's tails are no heavier than a normal's (Delyon,
2009), so one surprise among very confident rows raises no alarm.

Rows of one session or one run of spam err together, which adds to that variance. So the gap is also summed in
each *stretch* of consecutive rows, and what these sums scatter beyond independent rows is added. The scatter
is that of successive differences (von Neumann, 1941), in which a lasting gap cancels and a burst does not.

All the slices share one allowance for a false alarm, by Bonferroni's rule.
"""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from oddsmith_core.judging.key_sums import KeySums
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

FEWEST_ROWS = 30
LARGEST_SHARE = 0.95
"""A value that nearly every row has is no slice."""
_STRETCHES, _SHORTEST_STRETCH = 100, 50
_OBSERVED, _SQUARES = 3, 5
_OPEN, _LAST, _SCATTER, _CLOSED = range(6, 10)
"""Columns of the sums: the gaps in the open stretch and the last, their scatter, and the stretches so far."""


@dataclass(frozen=True)
class Slice:
    key: int
    example: int
    """The place of one of its rows."""
    rows: int
    predicted: float
    observed: float
    standard_errors: float
    """By how many `predicted` is above `observed`, if rows are taken as independent."""
    off: bool
    """By more than the tolerance, and than chance explains in any of the slices that were tried."""


def figures_of(found: Any) -> dict[str, Any]:
    """A slice ready for JSON, without what only serves to name it."""
    return {name: figure for name, figure in asdict(found).items() if name not in ("key", "example")}


def stretch_for(rows: float) -> float:
    """The length of a stretch where so many rows are judged."""
    return max(rows / _STRETCHES, _SHORTEST_STRETCH)


class Slices:
    """`tolerance` is a share of the observed rate. `false_alarm` is the chance of any false alarm."""

    def __init__(self, tolerance: float, false_alarm: float, capacity: int) -> None:
        self._tolerance, self._false_alarm = tolerance, false_alarm
        self._sums = KeySums(10, capacity)
        self._whole = np.zeros((10, 1))
        self.rows, self._stretch = 0.0, 0

    def add(
        self,
        features: Ragged,
        claimed: np.ndarray,
        true: np.ndarray,
        weights: np.ndarray,
        places: np.ndarray,
        stretches: np.ndarray,
        sampling_weights: np.ndarray | float = 1.0,
        kept_negatives: float = 1.0,
    ) -> None:
        """`stretches` numbers each row's, and never falls.

        Where only a share of the negatives was kept, `sampling_weights` says how many rows each row stands
        for.
        """
        counts, full_weights = (weights > 0) * sampling_weights, weights.astype(np.float64) * sampling_weights
        implied = claimed * (1 - claimed) * weights * weights / kept_negatives
        residuals = full_weights * (claimed - true)
        amounts = np.column_stack(
            [
                counts,
                full_weights,
                full_weights * claimed,
                full_weights * true,
                implied,
                residuals**2,
                residuals,
            ]
        )
        for first, end in pairwise(np.flatnonzero(np.diff(stretches, prepend=-1, append=-1))):
            if stretches[first] != self._stretch:
                self._stretch = stretches[first]
                _close(self._sums.sums.T)
                _close(self._whole.T)
            self._whole[:_LAST, 0] += amounts[first:end].sum(axis=0)
            self._sums.add(features[first:end], amounts[first:end], places[first:end])
        self.rows += float(counts.sum())

    def decay(self, factor: float) -> None:
        """Make all the rows so far count for less."""
        self.rows *= factor
        for sums in (self._sums.sums, self._whole):
            sums *= factor ** np.array([1, 1, 1, 1, 2, 2, 1, 1, 2, 1])[:, None]

    def with_bursts(self, ratio_noise: float) -> float:
        """The standard error of predicted over observed in all the rows, given that of independent rows."""
        whole = _closed(self._whole)
        return float(np.sqrt(ratio_noise**2 + _bursts(whole)[0] / whole[_OBSERVED, 0] ** 2))

    def ranked(self, most: int) -> tuple[list[Slice], int]:
        """Those that are off and then others, each by falling standard errors. And how many were tried."""
        from scipy.special import stdtr

        counts = self._sums.sums[0]
        tried = self._sums.distinct((counts >= FEWEST_ROWS) & (counts <= LARGEST_SHARE * self.rows))
        sums = _closed(self._sums.sums[:, tried])
        rows, weights, predicted, observed, implied, squares = sums[:_OPEN]
        residuals, variances = predicted - observed, (2 * implied + squares) / 3 + 1e-300
        errors, bursts = residuals / np.sqrt(variances), _bursts(sums)
        # Only the bursts' part of the variance is an estimate. The degrees of freedom are Satterthwaite's.
        degrees_of_freedom = 2 / 3 * sums[_CLOSED] / np.maximum(bursts / (variances + bursts), 1e-3) ** 2
        p_values = 2 * stdtr(degrees_of_freedom, -np.abs(residuals) / np.sqrt(variances + bursts))
        off = (p_values * len(tried) < self._false_alarm) & (np.abs(residuals) > self._tolerance * observed)
        order = np.lexsort((-np.abs(errors), ~off))[:most]
        columns = (
            *(self._sums.keys[tried], self._sums.examples[tried], rows.round().astype(np.int64)),
            *(predicted / weights, observed / weights, errors, off),
        )
        return [*map(Slice, *(column[order].tolist() for column in columns))], len(tried)


def _bursts(sums: np.ndarray) -> np.ndarray:
    """What rows that err together add to the variance of each gap. No stretch may be open."""
    return np.maximum(sums[_SCATTER] - sums[_SQUARES], 0)


def _closed(sums: np.ndarray) -> np.ndarray:
    """A copy of some keys' sums, with the open stretch closed."""
    _close(by_key := sums.T.copy())
    return by_key.T


@kernel
def _close(by_key: np.ndarray) -> None:
    for sums in by_key:
        residual = sums[_OPEN]
        # In all, this is half the sum of the squared differences, with a gap of 0 before and after.
        sums[_SCATTER] += residual * (residual - sums[_LAST])
        sums[_CLOSED] += residual != 0
        sums[_LAST], sums[_OPEN] = residual, 0
