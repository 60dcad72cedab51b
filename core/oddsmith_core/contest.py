"""A choice among ordered steps, made by keeping two challengers beside the model.

One challenger takes the next step and one the step before. All three are judged on the examples that came
after their last fit, and the model moves to the step of a challenger that is clearly better.
"""

import numpy as np

_NEEDED = np.array([2.0, 1.0])
"""The standard errors by which the next step and the one before must win."""
_MEMORY = 0.9


class Contest:
    def __init__(self, steps: int) -> None:
        self.step = 0
        self._last = steps - 1
        self._leads, self._variances = np.zeros(2), np.zeros(2)

    @property
    def runners(self) -> np.ndarray:
        """The model's step, the next, and the one before."""
        return np.clip([self.step, self.step + 1, self.step - 1], 0, self._last)

    def judge(self, losses: np.ndarray) -> None:
        """Weighted losses of the three `runners`, on examples that none has seen."""
        leads = losses[0] - losses[1:]
        self._leads = _MEMORY * self._leads + leads.sum(axis=1)
        # Errors come in bursts, so one retrain's examples count as a few observations at most.
        variances = np.maximum((leads * leads).sum(axis=1), leads.sum(axis=1) ** 2 / 5)
        self._variances = _MEMORY**2 * self._variances + variances

    def settle(self) -> None:
        forward, back = self._leads > _NEEDED * np.sqrt(self._variances) + 1
        step = int(np.clip(self.step + int(forward) - int(back), 0, self._last))
        if step != self.step:
            self.step = step
            self._leads, self._variances = np.zeros(2), np.zeros(2)
