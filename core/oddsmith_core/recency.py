"""How fast old examples fade, learned by keeping two challengers beside the model.

One challenger forgets faster than the model and one slower. All three are judged on the examples that came
after their last fit, and the model moves to the pace of a challenger that is clearly better.
"""

import numpy as np

_PACES = (0.0, 1.5, 3.0, 6.0, 12.0, 24.0)
"""Halvings of weight from the newest example to the oldest."""
_NEEDED = np.array([2.0, 1.0])
"""The standard errors by which the faster and the slower must win."""
_MEMORY = 0.9


class Recency:
    def __init__(self) -> None:
        self._index = 0
        self._leads, self._variances = np.zeros(2), np.zeros(2)

    @property
    def halvings(self) -> float:
        return _PACES[self._index]

    def weights(self, count: int) -> np.ndarray:
        """For the model, the faster and the slower: (3, count), oldest first."""
        paces = np.take(_PACES, [self._index, self._index + 1, self._index - 1], mode="clip")
        weights = np.exp2(np.outer(paces.astype(np.float32), np.linspace(-1, 0, count, dtype=np.float32)))
        # They add up to the effective number of examples, so that one prior suits all three.
        return weights * (weights.sum(axis=1) / (weights * weights).sum(axis=1))[:, None]

    def judge(self, losses: np.ndarray) -> None:
        """Weighted losses of the three, in the order of `weights`, on examples that none has seen."""
        leads = losses[0] - losses[1:]
        self._leads = _MEMORY * self._leads + leads.sum(axis=1)
        # Errors come in bursts, so one retrain's examples count as a few observations at most.
        variances = np.maximum((leads * leads).sum(axis=1), leads.sum(axis=1) ** 2 / 5)
        self._variances = _MEMORY**2 * self._variances + variances

    def settle(self) -> None:
        faster, slower = self._leads > _NEEDED * np.sqrt(self._variances) + 1
        index = int(np.clip(self._index + int(faster) - int(slower), 0, len(_PACES) - 1))
        if index != self._index:
            self._index = index
            self._leads, self._variances = np.zeros(2), np.zeros(2)
