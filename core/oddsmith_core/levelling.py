"""After a sudden change, keeps the normalizer from making up for errors that the model no longer makes.

The normalizer is fitted to scores of models that had not yet seen the change, and raises or lowers all
probabilities to suit them. So its level is set again, by what the model itself gives the newest examples.
"""

from dataclasses import replace

from oddsmith_core.calibration import Calibration
from oddsmith_core.model import Model
from oddsmith_core.normalizer import beyond_chance
from oddsmith_core.predictor import Predictor
from oddsmith_core.window import Rows


def levelled(model: Model, rows: Rows) -> Model:
    """With many classes there is no level to set, since their shares add up to 1."""
    if len(model.classes) > 2 or not rows.weights.any():
        return model
    chances, weights = Predictor(model).probabilities(rows.keys, rows.signals), rows.weights / model.unit
    shift = beyond_chance(weights @ (rows.labels - chances), weights @ (chances * (1 - chances)), 2.0)

    def shifted(calibration: Calibration) -> Calibration:
        normalizer = calibration.normalizer
        return replace(calibration, normalizer=replace(normalizer, heights=normalizer.heights + shift))

    plain = shifted(model.plain)
    return replace(
        model, plain=plain, informed=plain if model.informed is model.plain else shifted(model.informed)
    )
