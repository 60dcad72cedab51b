"""What each user has reported, which decides that user's own mail of the same kind."""

from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.features.mail.likeness import alike, fingerprints, no_sketches
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.stage import EFFECT


@dataclass(frozen=True)
class Preferences:
    """A row for each report, by rising reporter and then from the newest to the oldest."""

    reporters: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    senders: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    sketches: np.ndarray = field(default_factory=no_sketches)
    """These two are the message's `likeness.fingerprints`."""
    shifts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """What is added to the score of a message like it."""

    def __post_init__(self) -> None:
        count = (len(self.shifts),)
        if not self.reporters.shape == self.senders.shape == self.shifts.shape == count:
            raise ValueError("its users' preferences differ in length")
        if self.sketches.shape != count + no_sketches().shape[1:]:
            raise ValueError("its users' preferences do not fit their messages")

    def effects(self, features: Ragged, recipients: np.ndarray) -> np.ndarray:
        """An `EFFECT`, put down to the sender, for each message like one that its recipient has reported."""
        firsts, lasts = (self.reporters.searchsorted(recipients, side) for side in ("left", "right"))
        rows = np.flatnonzero((lasts > firsts).any(axis=1))
        senders, sketches = fingerprints(features[rows])
        reports = _newest_alike(senders, sketches, firsts[rows], lasts[rows], self.senders, self.sketches)
        found = np.zeros(len(rows), EFFECT)
        found["row"], found["effect"], found["key"], found["groups"] = rows, self.shifts[reports], senders, -1
        return found[reports >= 0]


@kernel
def _newest_alike(
    senders: np.ndarray,
    sketches: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    reported_senders: np.ndarray,
    reported: np.ndarray,
) -> np.ndarray:
    """For each message, a report under the first of its recipient's names that has one like it, or -1."""
    found = np.full(len(senders), -1)
    for row in range(len(found)):
        for name in range(firsts.shape[1]):
            for report in range(firsts[row, name], lasts[row, name] * (found[row] < 0)):
                if alike(senders[row], sketches[row], reported_senders[report], reported[report]):
                    found[row] = report
                    break
    return found
