"""What a model's stages have in common. A prediction passes through them in turn (see `predict`)."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.decayed import LiveCounts

EFFECT = np.dtype([("row", "<i8"), ("effect", "<f8"), ("key", "<u8"), ("groups", "<i8", 2)])
"""What one `key` adds to a row's score. With a key of 0, it is the effect of `groups`: two, or one and -1."""


@dataclass(frozen=True)
class Live:
    """The counts as of `now`, and the weight with which each event adds to them for the events after it."""

    counts: LiveCounts
    now: float
    sightings: np.ndarray


@dataclass(frozen=True)
class Prediction:
    features: Ragged
    times: np.ndarray
    live: Live | None
    """None where the counts are not to be read."""
    count_features: Ragged
    """As read from `live`, or else as they were logged. A row may have none."""
    scores: np.ndarray
    """Of the shape (events, outputs). Each stage replaces them."""
    log_odds: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The first stage's."""


class Stage(Protocol):
    def apply(self, prediction: Prediction) -> Prediction:
        """The prediction with this stage's `scores` in place of the earlier ones."""

    def effects(self, prediction: Prediction, outputs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """The `EFFECT`s on each row's chosen output after this stage, from the `earlier` ones.

        The prediction has the `scores` that `apply` was given.
        """


def effects_of_groups(rows: np.ndarray, groups: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    found = np.zeros(len(rows), EFFECT)
    found["row"], found["effect"], found["groups"] = rows, amounts, -1
    found["groups"][:, 0] = groups
    return found


def scaled(effects: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """With each row's effects times its factor."""
    effects = effects.copy()
    effects["effect"] *= factors[effects["row"]]
    return effects
