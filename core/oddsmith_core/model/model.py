"""All that a retrain publishes for scorers. It holds hashes and numbers, and no text of any event."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from oddsmith_core.calibration.quantiles import Calibration
from oddsmith_core.data.groups import MOST_SLOTS
from oddsmith_core.data.logits import outputs_for
from oddsmith_core.features.changes import ChangePoint
from oddsmith_core.features.crosses import Cross
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.features.splines import Splines
from oddsmith_core.model.first_stage import AverageEffects, Variances
from oddsmith_core.model.format_1 import Blend
from oddsmith_core.model.preferences import Preferences
from oddsmith_core.model.stacker import Stacker


@dataclass(frozen=True)
class Model:
    number: int
    classes: tuple[str, ...]
    position: int
    """The last record of examples that it has seen."""
    unit: float
    """An ordinary event's weight."""
    cross_table: np.ndarray
    """int64, a `Cross` in each row."""
    keys: np.ndarray
    weights: np.ndarray
    """float32, of the shape (outputs, keys). Two classes have one output, and more have one each."""
    plain: Calibration
    """For the first stage alone, which answers while the counts are stale."""
    informed: Calibration
    """For the second stage."""
    stacker: Stacker | None = None
    """With two classes."""
    splines: Splines = field(default_factory=Splines)
    cycles: int = 0
    changes: tuple[ChangePoint, ...] = ()
    averages: AverageEffects = field(default_factory=AverageEffects)
    variances: Variances | None = None
    """With `Config.uncertainty`."""
    largest_weight: float = math.inf
    """The cap on an event's weight."""
    blend: Blend | None = None
    watched: float = 1.0
    """These two are in the models of release 0.2.0, which have no `stacker`. The second is not read."""
    preferences: Preferences = field(default_factory=Preferences)

    def __post_init__(self) -> None:
        # Kernels check no bounds, and a model may come from a file.
        outputs, keys = outputs_for(len(self.classes)), self.keys
        if self.weights.shape != (outputs, len(keys)) or self.weights.dtype != np.float32 or not len(keys):
            raise ValueError("its weights do not fit its keys and classes")
        if keys.ndim != 1 or keys.dtype != np.uint64:
            raise ValueError("its keys are not a list of hashes")
        if (
            self.cross_table.shape[1:] != (4,)
            or self.cross_table.dtype != np.int64
            or len(self.cross_table) > MOST_SLOTS // 2
        ):
            raise ValueError("its crosses are not a short table of four columns")
        if len(self.changes) > MOST_SLOTS:
            raise ValueError("it has too many change points")
        if not 0 <= self.cycles <= len(CYCLES) or (outputs > 1 and (self.stacker or self.averages.groups)):
            raise ValueError("its stages do not fit its classes")
        if self.variances and self.variances.known.shape != keys.shape:
            raise ValueError("its variances do not fit its keys")

    def at_level(self, level: float) -> "Model":
        """With the level added to the log-odds of its probabilities."""
        return replace(self, plain=self.plain.at_level(level), informed=self.informed.at_level(level))

    @property
    def crosses(self) -> list[Cross]:
        return [Cross(*row) for row in self.cross_table.tolist()]

    @property
    def finite(self) -> bool:
        arrays = [self.weights, self.averages.effects]
        if stacker := self.stacker:
            arrays += [stacker.heights, np.array([stacker.slope, stacker.intercept]), stacker.forest.steps]
        for each in (self.plain, self.informed):
            arrays += [
                each.normalizer.knots,
                each.normalizer.heights,
                each.quantiles,
                each.negative_quantiles,
            ]
        return all(np.isfinite(array).all() for array in arrays)
