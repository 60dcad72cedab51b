"""The long memory: what the examples that left the window said about each weight.

Their log-likelihood is replaced by its second-order expansion at the weights of the sweep that they left
after (Laplace's approximation, with a diagonal Hessian). Such Gaussians add up, and together with a group's
prior they are the prior of every later sweep. The memory fades, and the least informative features leave
first.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from oddsmith_core.kernels.hash_table import KeyTable

_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Memory:
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    hessians: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.float32))
    """Of the shape (outputs, keys)."""
    weighted_means: np.ndarray = field(default_factory=lambda: np.empty((1, 0), np.float32))
    """Each Gaussian's mean times its precision, the Hessian. In this form, Gaussians multiply by adding."""
    time: float = -math.inf
    """Of the newest event when it last faded."""

    def __post_init__(self) -> None:
        if (
            self.hessians.shape != self.weighted_means.shape
            or self.weighted_means.shape[1:] != self.keys.shape
        ):
            raise ValueError("its memory does not fit its keys")

    def faded(self, factor: float, time: float) -> "Memory":
        return Memory(
            self.keys, self.hessians * np.float32(factor), self.weighted_means * np.float32(factor), time
        )

    def plus(
        self,
        keys: np.ndarray,
        weights: np.ndarray,
        gradients: np.ndarray,
        hessians: np.ndarray,
        capacity: int,
    ) -> "Memory":
        """With examples whose log-likelihood has these derivatives at `weights`."""
        table = KeyTable(len(self.keys) + len(keys))
        table.add(self.keys)
        places = table.add(keys)
        sums = np.zeros((2, len(weights), len(table)), np.float32)
        sums[:, :, : len(self.keys)] = self.hessians, self.weighted_means
        sums[:, :, places] += hessians, gradients + hessians * weights
        kept = np.flatnonzero(sums[0].max(axis=0) > _NEGLIGIBLE)
        if len(kept) > capacity:
            # About the loss that each feature saves.
            worth = (sums[1, :, kept] ** 2 / (sums[0, :, kept] + 1)).sum(axis=1)
            kept = np.sort(kept[np.argpartition(-worth, capacity)[:capacity]])
        return Memory(table.keys[kept], sums[0].take(kept, axis=1), sums[1].take(kept, axis=1), self.time)
