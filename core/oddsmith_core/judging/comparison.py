"""Our probabilities against a baseline's on the same rows: as a whole, over time and by slice.

Rows come in bursts, and within one the same side tends to win every row. So the standard error is that of
batch means: it treats `BLOCKS` stretches of consecutive rows as the independent units, and not the rows.
"""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.data.metrics import Measures, Quality, losses
from oddsmith_core.judging.key_sums import KeySums
from oddsmith_core.judging.slices import FEWEST_ROWS, LARGEST_SHARE
from oddsmith_core.kernels.ragged import Ragged

BLOCKS = 30
_FALSE_ALARM = 0.05
_CAPACITY = 1 << 18


@dataclass(frozen=True)
class GainDifference:
    """Our gain less the baseline's. In a part of the rows too, the base rate's loss is that of the whole."""

    rows: int
    difference: float
    standard_error: float | None
    """None where the rows lie in too few blocks to give one."""
    sure: bool
    """It is beyond what chance explains, in any of the parts that were tried."""


@dataclass(frozen=True)
class SliceDifference(GainDifference):
    key: int
    example: int
    """The place of one of its rows."""


@dataclass(frozen=True)
class Compared:
    baseline: Quality
    whole: GainDifference
    blocks: np.ndarray
    """The difference in each, or NaN."""
    slices: list[SliceDifference]
    """Those where we lose most surely, and then those where we win most surely."""


class Comparison:
    def __init__(self, classes: int) -> None:
        self._baseline = Measures(classes)
        self._blocks = np.zeros((2, BLOCKS))
        # Rows; the open block's weight and saved loss; and the `_moments` of the blocks before it.
        self._sums = KeySums(8, _CAPACITY)
        self._open = 0

    def add(
        self,
        features: Ragged,
        probabilities: np.ndarray,
        baseline: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        places: np.ndarray,
        blocks: np.ndarray,
    ) -> None:
        """`blocks` gives each row's, and never falls."""
        self._baseline.add(baseline, labels, weights)
        saved = weights * (losses(baseline, labels) - losses(probabilities, labels))
        amounts = np.column_stack([weights > 0, weights, saved])
        for block in np.unique(blocks).tolist():
            if block != self._open:
                self._close_block()
                self._open = block
            inside = blocks == block
            self._blocks[:, block] += amounts[inside, 1:].sum(axis=0)
            self._sums.add(features[inside], amounts[inside], places[inside])

    def result(self, most: int) -> Compared | None:
        """With up to `most` slices of each sign. None unless the rows have two classes, as a gain needs."""
        if not self._baseline.rows or (baseline := self._baseline.quality()).gain is None:
            return None
        self._close_block()
        scale, sums = 100 / baseline.base_log_loss, self._sums.sums
        with np.errstate(invalid="ignore"):
            blocks = scale * self._blocks[1] / self._blocks[0]
        whole = _estimates(_moments(*self._blocks).sum(axis=1, keepdims=True), scale)

        tried = self._sums.distinct((sums[0] >= FEWEST_ROWS) & (sums[0] <= LARGEST_SHARE * baseline.rows))
        found = means, _, p_values = _estimates(sums[3:, tried], scale)
        order = np.argsort(p_values, kind="stable")
        slices = [
            SliceDifference(
                **vars(_difference(int(sums[0, tried[i]]), found[:, i], len(tried))),
                key=int(self._sums.keys[tried[i]]),
                example=int(self._sums.examples[tried[i]]),
            )
            for sign in (-1, 1)
            for i in order[sign * means[order] > 0][:most]
        ]
        return Compared(baseline, _difference(baseline.rows, whole[:, 0], 1), blocks, slices)

    def _close_block(self) -> None:
        sums = self._sums.sums
        sums[3:] += _moments(sums[1], sums[2])
        sums[1:3] = 0


def _moments(weights: np.ndarray, saved: np.ndarray) -> np.ndarray:
    return np.stack([weights, saved, weights * weights, weights * saved, saved * saved])


def _estimates(moments: np.ndarray, scale: float) -> np.ndarray:
    """From sums of `_moments` over blocks: the mean saving, its standard error, and its two-sided p-value."""
    from scipy.special import stdtr

    weight, saved, weight_squares, products, squares = moments
    means = saved / weight
    # A slice that lies mostly in a few blocks has only that many to go by.
    degrees_of_freedom = weight**2 / weight_squares - 1
    scatter = np.maximum(squares - 2 * means * products + means**2 * weight_squares, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(
            degrees_of_freedom >= 1,
            np.sqrt(scatter * (degrees_of_freedom + 1) / degrees_of_freedom) / weight,
            np.nan,
        )
        p_values = np.nan_to_num(2 * stdtr(degrees_of_freedom, -np.abs(means) / errors), nan=1.0)
    return np.stack([scale * means, scale * errors, p_values])


def _difference(rows: int, estimate: np.ndarray, tried: int) -> GainDifference:
    mean, error, p_value = estimate.tolist()
    return GainDifference(rows, mean, None if np.isnan(error) else error, p_value * tried < _FALSE_ALARM)
