"""The level of a window: `calibration.level`, run on the recent rows' scores.

A retrain scores the rows that it learns from by the first stage's leave-one-out log-odds, through the later
stages as they serve. So what the stages have learned of a change is not left for the level to answer again.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.calibration import level
from oddsmith_core.data.logits import logit
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training.bursts import newest_burst
from oddsmith_core.training.state import SweepHistory
from oddsmith_core.training.window import WindowRows


class Level(NamedTuple):
    shift: float = 0.0
    dispersion: float = 1.0


def levels_of(rows: WindowRows, log_odds: np.ndarray, weights: np.ndarray, now: float) -> np.ndarray:
    """The level at each row. Rows whose log-odds are NaN are left out."""
    levels, order = (
        np.zeros(len(rows), np.float32),
        rows.with_ties_shuffled((weights > 0) & ~np.isnan(log_odds)),
    )
    if len(order):
        levels[order] = _track(rows, order, log_odds, weights, now).levels
    return levels


def present_level(rows: WindowRows, log_odds: np.ndarray, weights: np.ndarray, now: float) -> Level:
    """The level that serves. A burst that no other labels have followed says nothing of other events."""
    order = rows.with_ties_shuffled((weights > 0) & ~np.isnan(log_odds))
    if not len(order):
        return Level()
    if burst := newest_burst(rows, order):
        # `now` moves back too, so that the labels' lag stays what it is.
        order, now = order[:-burst], now - (rows.times[order[-1]] - rows.times[order[-burst - 1]])
    found = _track(rows, order, log_odds, weights, now)
    return Level(float(found.levels[-1]), found.dispersion)


def _track(
    rows: WindowRows, order: np.ndarray, log_odds: np.ndarray, weights: np.ndarray, now: float
) -> level.Track:
    return level.track(log_odds[order], rows.labels[order] == 1, weights[order], rows.times[order], now)


def calibrated(
    predictor: Predictor, rows: WindowRows, log_odds: np.ndarray, history: SweepHistory
) -> np.ndarray:
    """The log-odds that the later stages make of the first's. NaN where they read counts of another kind."""
    found = predictor.after_first_stage(log_odds, rows.keys, rows.times, rows.count_features)
    foreign = (rows.count_features.lengths > 0) & ~history.had(rows.served["model"])
    informed = found.prediction.scores[:, 0] != log_odds[:, 0]
    return np.where(foreign & informed, np.nan, logit(found.probabilities)).astype(np.float32)
