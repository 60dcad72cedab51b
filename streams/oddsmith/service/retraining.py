"""Retrains whose failure does not stop the service: one at a time, or over a whole log again."""

import logging
import math
import time

import numpy as np

from oddsmith_core.batches import Examples
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import served
from oddsmith_core.training.forgetting import Forecasts
from oddsmith_core.training.schedule import Retrain
from oddsmith_core.training.state import State
from oddsmith_core.training.trainer import Trainer, Verdict

logger = logging.getLogger(__name__)

_STEPS_AHEAD = 10
"""Between two retrains, learning again covers at least a tenth of the log that is left."""


def attempt(trainer: Trainer, number: int, now: float, plan: Retrain | None = None) -> Verdict:
    try:
        return trainer.retrain(number, now, plan)
    except Exception as error:
        # A restart would meet the same window, and take this process's scoring down again and again.
        logger.exception("The retrain for model %d failed.", number)
        figures = {"examples": trainer.status()["examples"]}
        return Verdict(False, f"The retrain failed with {error!r}.", figures, None)


class Relearning:
    """Learns on from an earlier state, and forecasts each misled event before it learns from it.

    It retrains when the service would have, but less often while the end of the log is far off. It has no
    live model at first, so the gate cannot compare it with one that learned the forgotten labels.
    """

    def __init__(self, config: Config, state: State, positions: range, forecasts: Forecasts) -> None:
        """`positions` are those of the log from the first that the `state` must not be taken to know."""
        self.trainer, self._positions, self._forecasts = Trainer(config, None, state), positions, forecasts
        self._next, self._clock = positions.start, -math.inf
        self._number = max(state.history.numbers, default=0)

    def add(self, records: list[tuple[Examples, int]]) -> None:
        trainer = self.trainer
        for examples, position in records:
            if position >= self._positions.start:
                wanted = position >= self._next or trainer.window.overfull
                if wanted and (plan := trainer.due(self._clock)):
                    attempt(trainer, self._number + 1, self._clock, plan)
                    self._next = position + (self._positions.stop - position) // _STEPS_AHEAD
                # A retrain stands for the models that served the examples after it.
                self._number = max(self._number, int(served(examples.evidence)[1].max()))
            trainer.add(self._forecasts.added_to(examples, trainer.predictor), position)
            self._clock = max(self._clock, float(np.fmax(examples.times, examples.label_times).max()))

    def finish(self, number: int) -> Verdict:
        verdict = attempt(self.trainer, number, time.time())
        if not verdict.passed and self.trainer.predictor:
            self.trainer.predictor = None  # That one was never published.
            verdict = attempt(self.trainer, number, time.time())
        return verdict
