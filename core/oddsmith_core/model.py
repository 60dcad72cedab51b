"""All that a retrain publishes. It holds hashes and numbers, and no text of any event."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.blend import Blend
from oddsmith_core.calibration import Calibration
from oddsmith_core.odds import outputs_for


@dataclass(frozen=True)
class Model:
    number: int
    classes: tuple[str, ...]
    position: int
    """The last record of examples that it has seen."""
    unit: float
    """An ordinary event's weight."""
    rules: np.ndarray
    """int64, a `Rule` in each row."""
    keys: np.ndarray
    weights: np.ndarray
    """float32, of the shape (outputs, keys). Two classes have one output, and more have one each."""
    blend: Blend
    plain: Calibration
    """For the first stage alone, which answers while the counts are stale."""
    informed: Calibration
    """For the second stage."""
    watched: float = 1.0
    """The share of events whose signals are needed. Below 1, the blend uses only the surprise."""

    def __post_init__(self) -> None:
        if self.weights.shape != (outputs_for(len(self.classes)), len(self.keys)):
            raise ValueError("its weights do not fit its keys and classes")

    def uninformed(self, log_odds: np.ndarray) -> np.ndarray:
        """The scores of events with no signals, from the first stage's log-odds.

        They are those that map to the first stage's own calibrated probabilities, so that one model's
        probabilities always keep the order of its scores.
        """
        return self.informed.normalizer.scores(self.plain.normalizer.log_odds(log_odds))

    @property
    def finite(self) -> bool:
        arrays = [self.weights, self.blend.weights]
        for each in (self.plain, self.informed):
            arrays += [
                each.normalizer.knots,
                each.normalizer.heights,
                each.quantiles,
                each.negative_quantiles,
            ]
        return all(np.isfinite(array).all() for array in arrays)
