"""The gate: a model that is broken, or clearly worse than the live one, never serves."""

import numpy as np

from oddsmith_core.learner import Candidate
from oddsmith_core.measures import losses
from oddsmith_core.predictor import Predictor
from oddsmith_core.window import Window, picked

_MOST_ROWS = 5000
_FEWEST_ROWS = 30
_STANDARD_ERRORS = 3.0
_TOLERANCE = 0.02
"""The share of the live model's loss by which a candidate may be worse."""


def judge(candidate: Candidate, live: Predictor | None, window: Window) -> tuple[bool, str]:
    """Whether the candidate may serve, and why."""
    if not candidate.model.finite:
        return False, "Some of its numbers are not finite."
    if live is None:
        return True, "It is the first model."
    unseen = sum(map(len, window.after(live.model.position)))
    judged = np.flatnonzero(candidate.ages <= unseen)[-_MOST_ROWS:]
    if len(judged) < _FEWEST_ROWS:
        return True, f"Too few examples are new since model {live.model.number} to tell the two apart."
    rows = picked(window.chunks, len(window) - candidate.ages[judged])
    weights = candidate.weights[judged] / candidate.weights[judged].sum()
    theirs = losses(live.probabilities(rows.keys, rows.signals).squeeze(), rows.labels)
    excess = candidate.losses[judged] - theirs
    worse, error = weights @ excess, np.linalg.norm(weights * (excess - weights @ excess))
    comparison = (
        f"a log loss of {weights @ candidate.losses[judged]:.4f} against model {live.model.number}'s "
        f"{weights @ theirs:.4f}, on {len(judged):,} examples that neither trained on."
    )
    if worse > max(_STANDARD_ERRORS * error, _TOLERANCE * (weights @ theirs)):
        return False, f"It is clearly worse, with {comparison}"
    return True, f"It has {comparison}"
