"""How fast old examples fade, chosen by prequential loss.

Each sweep fits two *challengers* beside the model, one that forgets faster and one slower. All three are
judged on the examples that come next, and the model takes the half-life of one that is clearly better.

Where audits show that the other labels are biased, nothing fades: reports answer the model before them, so
the newest would always look the most informative. The challenger then tests whether to learn from the audits
alone.
"""

from dataclasses import dataclass, replace

import numpy as np

_NEEDED = np.array([2.0, 1.0])
"""The standard errors by which the faster challenger and the slower one must win."""
_MEMORY = 0.9
_FEWEST_HALVINGS = 1.5
_SHORTEST_SHARE, _SHORTEST = 1 / 24, 200
"""The shortest half-life, as a share of the window and in examples."""


@dataclass(frozen=True)
class Decay:
    halvings: float = 0.0
    """How many times the weight halves from the newest example back to the first that ever came."""
    biased: bool = False
    audits_alone: bool = False
    leads: tuple[float, float] = 0.0, 0.0
    variances: tuple[float, float] = 0.0, 0.0

    def rates(self, known: int, rows: int) -> np.ndarray:
        """Halvings an example for the model and its challengers, with `rows` of the `known` in the window."""
        if self.biased:
            return np.zeros(3)
        slower = self.halvings / 2 * (self.halvings > _FEWEST_HALVINGS)
        halvings = np.array([self.halvings, max(2 * self.halvings, _FEWEST_HALVINGS), slower])
        return np.minimum(halvings / known, 1 / max(_SHORTEST_SHARE * rows, _SHORTEST))

    def judged(self, losses: np.ndarray, known: int, rows: int) -> "Decay":
        """After the weighted losses of the model and its challengers, on examples that none has seen."""
        leads = losses[0] - losses[1:]
        totals = _MEMORY * np.array(self.leads) + leads.sum(axis=1)
        # Errors come in bursts, so one sweep's examples count as a few observations at most.
        variances = np.maximum((leads * leads).sum(axis=1), leads.sum(axis=1) ** 2 / 5)
        variances += _MEMORY**2 * np.array(self.variances)
        faster, slower = totals > _NEEDED * np.sqrt(variances) + 1
        if faster == slower:
            return replace(self, leads=tuple(totals.tolist()), variances=tuple(variances.tolist()))
        if self.biased:
            return Decay(biased=True, audits_alone=bool(faster))
        return Decay(known * float(self.rates(known, rows)[1 if faster else 2]))
