"""The one path from features to a probability. The scorer, the trainer, explanations and exports all take it.

`docs/architecture.md` has the steps for adding a stage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.features.expansion import Expansion
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.first_stage import FirstStage
from oddsmith_core.model.format_1 import BlendStage
from oddsmith_core.model.model import Model
from oddsmith_core.model.stage import EFFECT, Live, Prediction, Stage


@dataclass(frozen=True)
class Calibrated:
    prediction: Prediction
    scores: np.ndarray
    """Of the shape (events, outputs). One model's probabilities always keep the order of its scores."""
    probabilities: np.ndarray
    """One for each event with two classes, and a row for each with more."""
    personal: np.ndarray
    """The `EFFECT`s of the recipients' own reports, which are part of the scores."""
    given: list[np.ndarray]
    """The scores that each stage started from."""


class Predictor:
    def __init__(self, model: Model, first_stage: FirstStage | None = None) -> None:
        """A caller that has the model's `first_stage` ready saves building its table again."""
        self.model = model
        if first_stage is None:
            expansion = Expansion(model.crosses, model.splines, model.cycles, model.changes)
            first_stage = FirstStage(expansion, KeyTable.of(model.keys), model.weights, model.averages)
        self.first_stage = first_stage
        self.stages: list[Stage] = [self.first_stage]
        if model.stacker:
            self.stages.append(model.stacker)
        elif model.blend:
            self.stages.append(BlendStage(model.blend, model.unit))

    def predict(
        self,
        features: Ragged,
        times: np.ndarray,
        counts: Live | Ragged | None,
        offsets: np.ndarray | None = None,
        recipients: np.ndarray | None = None,
    ) -> Calibrated:
        """`counts` are the live ones, logged count features, or none. `offsets` add to the first log-odds."""
        live, logged = (counts, None) if isinstance(counts, Live) else (None, counts)
        count_features = Ragged.blank(len(features), np.uint64) if logged is None else logged
        scores = np.zeros((1, 1)) if offsets is None else offsets
        return self._through(
            self.stages, Prediction(features, times, live, count_features, scores), recipients
        )

    def after_first_stage(
        self, log_odds: np.ndarray, features: Ragged, times: np.ndarray, count_features: Ragged
    ) -> Calibrated:
        """As if the first stage had given these log-odds, such as held-out ones."""
        prediction = Prediction(features, times, None, count_features, log_odds, log_odds)
        return self._through(self.stages[1:], prediction, None)

    def effects(self, found: Calibrated, outputs: np.ndarray) -> np.ndarray:
        """What moved each event's chosen output in `predict`, as `EFFECT`."""
        effects = np.zeros(0, EFFECT)
        for stage, scores in zip(self.stages, found.given, strict=True):
            effects = stage.effects(replace(found.prediction, scores=scores), outputs, effects)
        return np.concatenate([effects, found.personal])

    def _through(
        self, stages: Sequence[Stage], prediction: Prediction, recipients: np.ndarray | None
    ) -> Calibrated:
        model, given = self.model, []
        for stage in stages:
            given.append(prediction.scores)
            prediction = stage.apply(prediction)
        scores = prediction.scores
        if not (read := prediction.count_features.lengths > 0).all():
            # Without count features, the score is the one that maps to the plain normalizer's probability.
            plain = model.informed.normalizer.scores(model.plain.normalizer.log_odds(scores))
            scores = np.where(read[:, None], scores, plain)
        personal = np.zeros(0, EFFECT)
        if recipients is not None and len(model.preferences.shifts):
            personal = model.preferences.effects(prediction.features, recipients)
            shifts = np.bincount(personal["row"], personal["effect"], len(scores))[:, None]
            prediction, scores = replace(prediction, scores=prediction.scores + shifts), scores + shifts
        return Calibrated(prediction, scores, model.informed.probabilities(scores), personal, given)
