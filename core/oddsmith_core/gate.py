"""The gate: a model that is broken, or clearly worse than the live one, never serves."""

import numpy as np

from oddsmith_core.held_out import HeldOut
from oddsmith_core.learner import Candidate
from oddsmith_core.measures import losses
from oddsmith_core.model import Model
from oddsmith_core.odds import against_the_rest
from oddsmith_core.predictor import Predictor
from oddsmith_core.window import Window, joined

_MOST_ROWS = 4000
_FEWEST_ROWS = 30
_STANDARD_ERRORS = 3.0
_TOLERANCE = 0.02
"""By how much a candidate may be worse, as a share of the base rate's loss."""


def judge(candidate: Candidate, live: Predictor | None, window: Window) -> tuple[bool, str]:
    """Whether the candidate may serve, and why."""
    if not candidate.model.finite:
        return False, "Some of its numbers are not finite."
    if live is None:
        return True, "It is the first model."
    held_out, unseen = candidate.held_out, window.after(live.model.position)
    recent = joined(unseen, "serials") if unseen else held_out.serials[:0]
    judged = held_out[np.flatnonzero(np.isin(held_out.serials, recent))[-_MOST_ROWS:]]
    if len(judged) < _FEWEST_ROWS:
        return True, f"Too few examples are new since model {live.model.number} to tell the two apart."
    rows, weights = window.by_serial(judged.serials), judged.weights / judged.weights.sum()
    ours = losses(_by_the_folds(candidate.model, judged, rows.folded), rows.labels)
    theirs = losses(live.probabilities(rows.keys, rows.signals), rows.labels)
    worse = weights @ (ours - theirs)
    error = np.linalg.norm(weights * (ours - theirs - worse))
    comparison = (
        f"a log loss of {weights @ ours:.4f} against model {live.model.number}'s {weights @ theirs:.4f}, "
        f"on {len(judged):,} examples that neither trained on."
    )
    if worse > max(_STANDARD_ERRORS * error, _TOLERANCE * candidate.figures["base_log_loss"]):
        return False, f"It is clearly worse, with {comparison}"
    return True, f"It has {comparison}"


def _by_the_folds(model: Model, rows: HeldOut, folded: np.ndarray) -> np.ndarray:
    """The probabilities that the model's folds give. Forecasts will not do: an earlier model made them."""
    if len(model.keys) == 1:
        return model.plain.probabilities(against_the_rest(np.tile(model.weights.T, (len(rows), 1))))
    scores = model.uninformed(folded)
    if model.informed is not model.plain:
        informed = rows.informed + model.blend.slope * (folded - rows.plain)
        scores = np.where(np.isnan(informed), scores, informed)
    return model.informed.probabilities(scores)
