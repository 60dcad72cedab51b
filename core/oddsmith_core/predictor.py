"""A model made ready to score. The scorer and the gate both go through it."""

import numpy as np

from oddsmith_core.design import Numbered
from oddsmith_core.model import Model
from oddsmith_core.odds import against_the_rest
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import Rule, Rules
from oddsmith_core.table import KeyTable


class Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.rules = Rules([Rule(*row) for row in model.rules.tolist()])
        self.table = KeyTable.of(model.keys)

    def first_stage(self, features: Ragged) -> np.ndarray:
        """Log-odds of the shape (events, outputs)."""
        keys, values = self.rules.expand(features)
        scores = Numbered(keys.starts, self.table.find(keys.values), values).scores(self.model.weights)
        return against_the_rest(scores.T)

    def probabilities(self, features: Ragged, signals: Ragged) -> np.ndarray:
        """For examples, of which some may have no signals."""
        log_odds, informed = self.first_stage(features), signals.lengths > 0
        scores = self.model.uninformed(log_odds)
        if not informed.all():
            features, signals = features[informed], signals[informed]
        scores[informed] = self.model.blend.scores(log_odds[informed], features, signals)
        return self.model.informed.probabilities(scores)
