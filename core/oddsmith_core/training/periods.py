"""The periods of a sweep.

With two classes each period of time has an intercept of its own, which is not served. A change in the base
rate then moves no feature's weight, and is left to the tracker of the level. That follows nothing quicker
than the labels' lag, so a period lasts several lags, unless the base rate jumps within it.
"""

from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.features.crosses import NO_VALUES
from oddsmith_core.features.expansion import FeaturePart
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.training.tuning import LAGS_PER_PERIOD

_LABELS_PER_PERIOD, _MOST_PERIODS = 30, 200
_SAMPLED_ROWS = 20_000
_SLICES = 16
"""A jump is looked for at the borders of so many slices of a period."""
_LEAST_JUMP, _STANDARD_ERRORS = 1.0, 5.0
_OUTLYING = 3.0
"""In median absolute deviations."""


@dataclass(frozen=True)
class Periods:
    """Each row's period of time. Their `count` intercepts are a design's last features, in the group 0."""

    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    count: int = 0

    @classmethod
    def of(cls, times: np.ndarray, labels: np.ndarray, weights: np.ndarray, lag: float) -> "Periods":
        """Only rows with a weight place the borders."""
        rarer = np.bincount(labels.clip(0), minlength=2).min()
        ordered = np.sort(times[weights > 0][:: np.count_nonzero(weights) // _SAMPLED_ROWS + 1])
        followed = (ordered[-1] - ordered[0]) / (LAGS_PER_PERIOD * lag) if lag else np.inf
        count = _SLICES * (int(min(rarer // _LABELS_PER_PERIOD, followed, _MOST_PERIODS - 1)) + 1)
        slices = ordered[len(ordered) * np.arange(1, count) // count].searchsorted(times)
        positives, negatives = (
            np.bincount(slices, weights * (labels == label), count).reshape(-1, _SLICES) for label in (1, 0)
        )
        starts = _jumps(positives, negatives)
        starts[:, 0] = True
        table = KeyTable()
        codes = table.add((starts.cumsum() - 1).astype(np.uint64)[slices])
        return cls(codes, len(table))

    def parts(self) -> list[FeaturePart]:
        """What they add to a design."""
        keys = Ragged(np.arange(len(self.codes) + 1), self.codes.astype(np.uint64))
        return [FeaturePart(0, keys, NO_VALUES)] if self.count else []

    def factors(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Multipliers of the intercepts' precisions, which are small for outlying periods.

        Such an intercept takes up all of a rare burst. Otherwise the hour of the day would take up part of
        it, and repeat that every day.
        """
        if not self.count:
            return np.ones(0, np.float32)
        positives, totals = (
            np.bincount(self.codes, each, self.count) for each in (weights * (labels == 1), weights)
        )
        log_odds = np.log((positives + 0.5) / (totals - positives + 0.5))
        departures = np.abs(log_odds - np.median(log_odds))
        return (1 / (1 + (departures / (_OUTLYING * np.median(departures) + 0.2)) ** 4)).astype(np.float32)

    def intercepts(self, weights: np.ndarray, lanes: np.ndarray | int) -> np.ndarray | np.float32:
        """Each row's intercept in its lane, as a column."""
        return weights[0, self.codes - self.count, lanes][:, None] if self.count else np.float32(0)


def _jumps(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Which slices begin with a jump of the base rate: at most one in each row, which is a period.

    No intercept takes up a jump within its period, so the hours on either side would learn it as theirs.
    """
    sums = np.stack([positives, negatives])
    before = sums.cumsum(axis=2) - sums + 0.5
    after = sums.sum(axis=2, keepdims=True) + 1 - before
    jumps = np.abs(np.log(after[0] / after[1] * before[1] / before[0]))
    errors = jumps / np.sqrt((1 / before + 1 / after).sum(axis=0))
    likelihoods = sum((side * np.log(side / side.sum(axis=0))).sum(axis=0) for side in (before, after))
    likeliest = np.arange(_SLICES) == np.argmax(likelihoods, axis=1)[:, None]
    return likeliest & (jumps > _LEAST_JUMP) & (errors > _STANDARD_ERRORS)
