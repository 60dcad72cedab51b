"""The gate: a model that is broken, or clearly worse than the live one, never serves.

It scores the candidate itself, through the same `predict` as the scorer. The candidate has learned from the
examples that it is judged on, so what each example's own label did for its score is taken off: all of it,
or `_OPTIMISM_SHARE` of it before an update is refused.
"""

import math
from typing import NamedTuple

import numpy as np

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.data.logits import log_losses, logit, sigmoid
from oddsmith_core.data.metrics import losses
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training.candidate import Candidate, FitCache
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.window import WindowRows

_FEWEST_ROWS = 30
_KEYS_PER_ROW = 25
_LARGEST_SHIFT = 1.0
_LEEWAY = 1.25
"""A factor on the base rate's loss. The candidate has the present level, which may not suit old examples."""
_OPTIMISM_SHARE = 0.632
"""Efron's (1983). Leaving one row out is too harsh where rows compete, as the ads of one page do for its
click: the others' labels then point away from its own."""


class Judgement(NamedTuple):
    passed: bool
    reason: str
    saved: float = math.inf
    """The most nats that it saves on the new examples from any one on, if they are enough to tell."""


def judge(
    candidate: Candidate, live: Predictor | None, last: FitCache | None, rows: WindowRows, tuning: Tuning
) -> Judgement:
    """Whether the candidate may serve, and why. `last` is the fit of the `live` model, if it is at hand."""
    proposed, weights = candidate.predictor, candidate.weights * candidate.fair
    if not proposed.model.finite:
        return Judgement(False, "Some of its numbers are not finite.")
    most = min(tuning.gate_rows, rows.affordable(_KEYS_PER_ROW * tuning.gate_rows) + 10 * _FEWEST_ROWS)
    tolerance = tuning.gate_tolerance * candidate.figures["base_log_loss"]

    def clearly_worse(excess: np.ndarray, weights: np.ndarray) -> bool:
        shares = weights / (weights.sum() + 1e-30)
        error = np.linalg.norm(shares * (excess - shares @ excess))
        return bool(shares @ excess > max(tuning.gate_standard_errors * error, tolerance))

    def forecast(predictor: Predictor, some: WindowRows, offsets: np.ndarray | None = None) -> np.ndarray:
        return predictor.predict(some.keys, some.times, some.count_features, offsets).probabilities

    if last:
        unseen = last.gained(rows, candidate.weights).clip(0) * candidate.fair
    else:
        unseen = weights * (rows.positions > live.model.position if live else 0)
    if live and candidate.leaving is None:
        # An update sees the older examples only through a Gaussian approximation, so it is checked on them.
        old = np.flatnonzero(weights > 2 * unseen)
        old = old[:: 4 * len(old) // most + 1]
        features, times, labels = rows.keys[old], rows.times[old], rows.labels[old]
        after, before = (each.predict(features, times, None).prediction.log_odds for each in (proposed, live))
        if clearly_worse(log_losses(after, labels) - log_losses(before, labels), weights[old]):
            return Judgement(
                False, f"It is clearly worse than model {live.model.number} on the older examples."
            )

    # Waiting events gain their weight bit by bit, so each row is drawn by what it has gained.
    chances = np.minimum(2 * unseen / np.maximum(weights, 1), 1)
    new = rows.in_time_order(np.random.default_rng(proposed.model.number).random(len(rows)) < chances)[-most:]
    if live is None or len(new) < _FEWEST_ROWS:
        newest = rows.in_time_order(weights > 0)[-most:]
        totals = np.bincount(rows.labels[newest], weights[newest]) + 1
        base_losses = -np.log(totals / totals.sum())[rows.labels[newest]]
        own_losses = losses(forecast(proposed, rows[newest]), rows.labels[newest])
        if clearly_worse(own_losses - _LEEWAY * base_losses, weights[newest]):
            return Judgement(
                False, "It is far worse than the base rate on the examples that it has learned from."
            )
        if live is None:
            return Judgement(True, "It is the first model.")
        return Judgement(
            True, f"Too few examples are new since model {live.model.number} to tell the two apart."
        )

    judged, shares = rows[new], unseen[new] / chances[new]
    forecasts = forecast(proposed, judged, -candidate.optimism[new]), forecast(live, judged)
    after, before = (losses(each, judged.labels) for each in forecasts)
    saved = float(((before - after) * shares)[::-1].cumsum().max() * unseen.sum() / shares.sum())
    proposed_loss, live_loss = (np.average(each, weights=shares) for each in (after, before))
    comparison = (
        f"a held-out log loss of {proposed_loss:.4f} against model {live.model.number}'s {live_loss:.4f}, "
        f"on {len(new):,} new examples."
    )
    if clearly_worse(after - before, shares):
        if candidate.leaving is None:
            forecasts = forecast(proposed, judged, -_OPTIMISM_SHARE * candidate.optimism[new]), forecasts[1]
        # The candidate has the present level, but these examples may be from before a jump, or lack late
        # labels. So both models are compared again at the level that suits them.
        leeway = _LARGEST_SHIFT + abs(candidate.fit.level.shift - (last.level.shift if last else 0.0))
        after, before = (
            losses(_levelled(each, judged.labels, shares, leeway), judged.labels) for each in forecasts
        )
        if clearly_worse(after - before, shares):
            return Judgement(False, f"It is clearly worse, with {comparison}", saved)
    return Judgement(True, f"It has {comparison}", saved)


def _levelled(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray, most: float) -> np.ndarray:
    """Shifted towards these examples' own rate, by at `most` so much in log-odds."""
    if probabilities.ndim > 1:
        return probabilities
    log_odds = logit(probabilities)
    shift = matching_shift(log_odds, weights, float(weights @ (labels == 1)))
    return sigmoid(log_odds + np.clip(shift, -most, most))
