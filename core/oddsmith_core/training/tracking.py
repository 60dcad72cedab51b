"""The level of a window: `calibration.level`, run on the recent rows' scores.

A retrain scores the rows that it learns from by the first stage's leave-one-out log-odds, through the later
stages as they serve. So what the stages have learned of a change is not left for the level to answer again.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.calibration import level
from oddsmith_core.data.logits import logit
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training.state import SweepHistory
from oddsmith_core.training.window import WindowRows


class Level(NamedTuple):
    shift: float = 0.0
    dispersion: float = 1.0


def track(
    rows: WindowRows, log_odds: np.ndarray, weights: np.ndarray, now: float
) -> tuple[np.ndarray, Level]:
    """The level at each row, and now. Rows whose log-odds are NaN are left out."""
    levels, order = np.zeros(len(rows), np.float32), rows.in_time_order((weights > 0) & ~np.isnan(log_odds))
    if not len(order):
        return levels, Level()
    found = level.track(log_odds[order], rows.labels[order] == 1, weights[order], rows.times[order], now)
    levels[order] = found.levels
    return levels, Level(float(found.levels[-1]), found.dispersion)


def calibrated(
    predictor: Predictor, rows: WindowRows, log_odds: np.ndarray, history: SweepHistory
) -> np.ndarray:
    """The log-odds that the later stages make of the first's. NaN where they read counts of another kind."""
    found = predictor.after_first_stage(log_odds, rows.keys, rows.times, rows.count_features)
    foreign = (rows.count_features.lengths > 0) & ~history.had(rows.served["model"])
    informed = found.prediction.scores[:, 0] != log_odds[:, 0]
    return np.where(foreign & informed, np.nan, logit(found.probabilities)).astype(np.float32)
