"""Whether the newest labels are too unlike what the live model expects to wait for the next retrain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddsmith_core.data.feature_keys import EVERY_EVENT, VALUE, VALUE_BITS, without_digits
from oddsmith_core.features.changes import ChangePoint
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training.window import WindowRows

_LEAD = 5.0
"""Nats by which one value must explain a surprise better than the level does."""
_MOST_RIVALS = 4
_SHORTEST = 8
_GROWTH, _LEAST_MISSES, _LEANING = 0.5, 1.0, 3.0


class Surprise(NamedTuple):
    nats: float = 0.0
    """The largest log likelihood ratio for any feature's own rate, less the log of the number of tests."""
    change: ChangePoint | None = None
    """A change point, if one value explains the surprise. A run of copies has many that do, and gets none."""


class SurpriseWatch:
    """Says when the labels since the last retrain are worth another test, which reads all their keys."""

    def __init__(self) -> None:
        self.found = Surprise()
        self._tested = self._misses = self._residual = self._variance = 0.0

    def add(self, right: np.ndarray, probabilities: np.ndarray) -> None:
        residuals = np.nan_to_num(right - probabilities)
        self._misses += float(np.abs(residuals).sum())
        self._residual += float(residuals.sum())
        self._variance += float(np.nansum(probabilities * (1 - probabilities)))

    @property
    def due(self) -> bool:
        """Once the errors have grown by a share, or those since the last test lean to one side."""
        grown = self._misses >= max(_GROWTH * self._tested, _LEAST_MISSES)
        return grown or self._residual**2 > _LEANING**2 * (self._variance + 1)

    def tested(self, found: Surprise) -> None:
        self.found, self._tested = found, self._tested + self._misses
        self._misses = self._residual = self._variance = 0.0


def as_served_by(live: Predictor, rows: WindowRows, wanted: np.ndarray) -> WindowRows:
    """With the live model's probabilities, so that an error that it has corrected is not reported again."""
    served = rows.served.copy()
    if len(
        earlier := np.flatnonzero(wanted & (served["model"] > 0) & (served["model"] != live.model.number))
    ):
        found = live.predict(
            rows.keys[earlier], rows.times[earlier], rows.count_features[earlier]
        ).probabilities
        choices = np.arange(len(earlier)), served["choice"][earlier]
        served["probability"][earlier] = found if found.ndim == 1 else found[choices]
    return replace(rows, served=served)


def surprise(rows: WindowRows, weights: np.ndarray, thinning: float = 1.0) -> Surprise:
    """With two classes, a negative may stand for `thinning` times as many events as a positive does."""
    probabilities = rows.served["probability"].astype(np.float64)
    # Such an example is still one draw, so the test is of the odds among those that were kept.
    weights = np.where(np.isnan(probabilities), 0, weights / np.where(rows.labels == 0, thinning, 1))
    expected = np.nan_to_num(probabilities * thinning / (1 + probabilities * (thinning - 1)))
    right = rows.labels == rows.served["choice"]
    amounts = np.column_stack(
        [weights, weights * right, weights * expected, weights > 0, weights**2 * right, weights**2 * ~right]
    )
    table = KeyTable(len(rows.keys.values) // 4)
    table.add(np.array([EVERY_EVENT]))
    numbers = table.add(without_digits(rows.keys.values))
    ratios, tests = _ratios(rows.keys.starts, numbers, amounts, len(table))
    # All traffic is also tested from each moment on. Otherwise a value that all new events share, such as
    # the month, would be taken for the cause of a jump in the level.
    latest = amounts[rows.times.argsort(kind="stable")[::-1]].cumsum(axis=0)
    ratios[0] = max(ratios[0], _largest_ratio(latest))
    nats, key = float(ratios.max() - np.log(max(min(tests, len(rows)), 1))), int(table.keys[ratios.argmax()])
    alone = ratios.max() > ratios[0] + _LEAD and np.count_nonzero(ratios > ratios.max() / 2) <= _MOST_RIVALS
    if alone and nats > _LEAD and key >> VALUE_BITS & 3 == VALUE:
        return Surprise(nats, ChangePoint(key, int(rows.times[weights > 0].min() // 1)))
    return Surprise(nats)


@inline
def _ratio(sums: np.ndarray) -> float:
    total, observed, expected, rows = sums[0], sums[1], sums[2], sums[3]
    # One label alone may always be a mistake.
    if rows < 2 or abs(observed - expected) <= 1.1:
        return 0.0
    ratio = observed * np.log((observed + 1e-9) / (expected + 1e-9))
    ratio += (total - observed) * np.log((total - observed + 1e-9) / (total - expected + 1e-9))
    # However much an example weighs, it is one draw.
    weight = sums[4] / observed if observed > expected else sums[5] / (total - observed)
    return ratio / max(weight, 1.0)


@kernel
def _largest_ratio(sums: np.ndarray) -> float:
    """Of running sums, less the log of about how many independent tests that is."""
    largest = 0.0
    for length in range(_SHORTEST, len(sums)):
        largest = max(largest, _ratio(sums[length]))
    return largest - np.log(2 + np.log(len(sums) + 1))


@kernel
def _ratios(
    starts: np.ndarray, numbers: np.ndarray, amounts: np.ndarray, count: int
) -> tuple[np.ndarray, int]:
    sums = np.zeros((count, 6))
    for row in range(len(amounts)):
        for k in range(starts[row] - 1, starts[row + 1]):
            own = np.uint32(numbers[np.uint64(k)] if k >= starts[row] else 0)
            for column in range(6):
                sums[own, column] += amounts[row, column]
    ratios, tests = np.zeros(count), 0
    for number in range(count):
        ratios[number] = _ratio(sums[number])
        tests += sums[number, 3] >= 2
    return ratios, tests
