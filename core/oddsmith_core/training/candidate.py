"""What a retrain gives: a model for the gate to judge, and what the trainer keeps if it passes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.model.first_stage import FirstStage
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training.audits import Audits
from oddsmith_core.training.first_stage_fit import Posterior
from oddsmith_core.training.state import State
from oddsmith_core.training.tracking import Level
from oddsmith_core.training.weighting import WeightScale
from oddsmith_core.training.window import WindowRows


@dataclass(frozen=True)
class LastSweep:
    """What stays as it is from one sweep to the next."""

    model: Model
    """At the level 0."""
    lane_models: FirstStage
    figures: dict[str, Any]
    level: float
    immature: float
    """The share of its rows whose weights still depended on the model of the delays."""
    positive_share: float
    """The share of its rows that are not of the first class."""
    scale: WeightScale
    audits: Audits
    newest: np.ndarray
    """The weight of the newest example, by the decay."""
    rate: float
    """The decay: how many times an example's weight halves with each newer example."""
    revised: int
    """`Window.revised` at the time."""
    weights: np.ndarray
    """Of the window's first rows."""
    agreeing: np.ndarray
    """Whether each one's fold had its class as the likeliest."""


@dataclass(frozen=True)
class FitCache:
    """What lets the next retrain be an update, or a warm sweep. It is not stored: a sweep makes it again."""

    sweep: LastSweep
    posterior: Posterior
    level: Level
    labels: np.ndarray
    weights: np.ndarray
    """The label and the weight with which each of the window's first rows has been fitted so far."""
    tracked: np.ndarray
    """Their log-odds at the level 0, or NaN for those that the level is not tracked on."""

    def gained(self, rows: WindowRows, weights: np.ndarray) -> np.ndarray:
        """The part of each row's weight that has not been learned from."""
        gained, old = weights.copy(), len(self.labels)
        gained[:old] -= self.weights * (self.labels == rows.labels[:old])
        return gained

    def lost(self, rows: WindowRows) -> np.ndarray:
        """The weight with which each row was learned as a negative, if it is one no longer."""
        lost, old = np.zeros(len(rows), np.float32), len(self.labels)
        lost[:old] = self.weights * ((self.labels == 0) & (rows.labels[:old] != 0))
        return lost


@dataclass(frozen=True)
class Candidate:
    predictor: Predictor
    figures: dict[str, Any]
    state: State
    fit: FitCache
    weights: np.ndarray
    """Of the window's rows."""
    fair: np.ndarray
    optimism: np.ndarray
    """How far each row's own label has moved its log-odds."""
    leaving: np.ndarray | None
    """After a sweep, the rows that the window is to drop."""
