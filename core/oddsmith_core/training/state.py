"""What the learner carries from one retrain to the next. It is a value, and is stored with the model."""

import math
from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.features.changes import ChangePoint
from oddsmith_core.training.decay import Decay
from oddsmith_core.training.delays import Censoring, Truncation
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.priors import Priors
from oddsmith_core.training.window import Cutoff

_MOST_SWEEPS = 500


@dataclass(frozen=True)
class SweepHistory:
    """For each recent sweep, what tells whether the scores that its models served are like today's."""

    numbers: tuple[int, ...] = ()
    """Of its model."""
    known: tuple[int, ...] = ()
    """How many examples it knew."""

    def plus(self, number: int, known: int) -> "SweepHistory":
        """The first sweep always stays."""
        kept = slice(max(len(self.numbers) - _MOST_SWEEPS, 1), None)
        return SweepHistory(
            (*self.numbers[:1], *self.numbers[kept], number), (*self.known[:1], *self.known[kept], known)
        )

    def had(self, models: np.ndarray, share: float = 0.0) -> np.ndarray:
        """Whether each model is of one of these sweeps, and knew that `share` of what the last one did."""
        mature = np.array(self.known) >= share * max(self.known[-1:], default=0)
        return np.append(False, mature)[np.searchsorted(self.numbers, models, "right")]


@dataclass(frozen=True)
class State:
    memory: Memory = field(default_factory=Memory)
    left: Cutoff = field(default_factory=Cutoff)
    """The examples that are in the memory, and no longer in the window."""
    remembered: int = 0
    """How many those are."""
    since: float = math.inf
    """The time of the earliest example."""
    priors: Priors = field(default_factory=Priors)
    crosses: tuple[tuple[int, int], ...] = ()
    """The pairs of groups that the search has found."""
    pairs: tuple[tuple[int, int], ...] = ()
    """The pairs of groups whose values are counted together."""
    changes: tuple[ChangePoint, ...] = ()
    """The latest change points."""
    searched: int = 0
    """How many examples were known at the last search."""
    strengths: dict[int, float] = field(default_factory=dict)
    """For the strongest groups, about how much out-of-fold loss each saves."""
    decay: Decay = field(default_factory=Decay)
    censoring: Censoring = field(default_factory=Censoring)
    truncation: Truncation = field(default_factory=Truncation)
    history: SweepHistory = field(default_factory=SweepHistory)

    @property
    def known(self) -> int:
        """How many examples there had been at the last sweep."""
        return self.history.known[-1] if self.history.known else 0
