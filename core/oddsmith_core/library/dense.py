"""`scgis.sweep` for a dense matrix. With no rows to look up, its loops run by the vector."""

import numpy as np

from oddsmith_core.jit import kernel, unordered
from oddsmith_core.scgis import error, exponential, take_step


@unordered
def _compare(values: np.ndarray, odds: np.ndarray, signed: np.ndarray) -> tuple[float, float]:
    gap = curvature = 0.0
    for row in range(len(values)):
        miss, bend = error(odds[row], signed[row])
        gap, curvature = gap + miss * values[row], curvature + bend * (values[row] * values[row])
    return gap, curvature


@kernel
def sweep(
    columns: np.ndarray,
    peaks: np.ndarray,
    order: np.ndarray,
    state: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gain: np.ndarray,
) -> None:
    """`columns` has the shape (features, examples)."""
    odds, signed = state[0::2].copy(), state[1::2].copy()
    for feature in order:
        values = columns[feature]
        gap, curvature = _compare(values, odds, signed)
        step = take_step(feature, gap, curvature, peaks[feature], weights, precisions, curvatures, gain)
        for row in range(len(values)):
            odds[row] *= exponential(step * values[row])
    state[0::2] = odds
