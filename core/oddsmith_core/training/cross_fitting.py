"""Cross-fitting: the second stage and the normalizers, fitted to held-out scores.

Every example has a score from the fold that left it out. That fold has trained on later blocks, which serving
never has, so it is too sure of itself where traffic drifts. Where a model much like today's served the
example, that *prequential* score takes its place.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.calibration.normalizer import Normalizer, probabilities_of
from oddsmith_core.calibration.quantiles import Calibration
from oddsmith_core.calibration.selection_bias import fair_probabilities
from oddsmith_core.data.logits import has_two_classes, log_losses, logit
from oddsmith_core.data.metrics import entropy, losses
from oddsmith_core.features.changes import ChangePoints
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.model.model import Model
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.training import tracking
from oddsmith_core.training.delays import lag_of
from oddsmith_core.training.stacker_fit import StackerContext, fit_stacker, periods_of
from oddsmith_core.training.state import State
from oddsmith_core.training.tuning import FOLDS, Tuning
from oddsmith_core.training.window import WindowRows

_FEWEST_ROWS, _FEWEST_STACKED = 20, 200
_LEAST_GAIN = 6.0
"""Nats: a margin for the normalizer, which is fitted to the very examples that judge it."""
_FLAT = 1e-3
_MOST_SCORES = 2_000_000
_LAGS, _SETTLING_LAGS = 10, 3


class HeldOut(NamedTuple):
    """The recent rows that the later stages are fitted to, in time order."""

    rows: WindowRows
    log_odds: np.ndarray
    """The first stage's, of the shape (rows, outputs)."""
    weights: np.ndarray
    events: np.ndarray
    """How many events each row stands for."""
    stackable: np.ndarray
    """Whether a row's count features are like those that will serve."""


def fair_rows(rows: WindowRows, weights: np.ndarray) -> np.ndarray:
    """Whether each row is of a fair sample, as far as its label and its published probability tell.

    Users report messages. Elsewhere, a stretch of unlikely labels is rather a jump of the base rate.
    """
    if not rows.are_texts:
        return np.ones(len(rows), np.bool_)
    order, fair = rows.with_ties_shuffled(weights > 0), np.ones(len(rows), np.bool_)
    right = rows.labels == rows.served["choice"]
    fair[order] = fair_probabilities(rows.served["probability"][order], right[order], weights[order]) > 0.5
    return fair | rows.audited


def held_out_of(
    rows: WindowRows,
    weights: np.ndarray,
    by_fold: np.ndarray,
    state: State,
    served: bool,
    counted: bool,
    most: int,
    tuning: Tuning,
    random: np.random.Generator,
) -> tuple[HeldOut, np.ndarray]:
    """About `most` of the rows that have a weight, and their indices. `by_fold` are the folds' log-odds.

    `served` and `counted` say whether the scores that were served, and the count features, may be used.
    """
    usable, outputs = rows.in_time_order(weights > 0), by_fold.shape[1]
    times = rows.times[usable]
    # The rows must span several label lags, or an effect that ends before its labels come would look useful.
    least = len(times) - times.searchsorted(times[-1] - _LAGS * lag_of(rows, weights))
    misses = -np.expm1(-log_losses(by_fold[usable], rows.labels[usable]))
    capacity = min(most, _MOST_SCORES // outputs)
    chosen, sampling_weights = _subsample(misses, capacity, int(least), random)
    # At first the counts hold mostly the quicker class's labels, and are unlike those that serve later.
    counted &= times[-1] - state.since >= _SETTLING_LAGS * (rows.times.max() - times[-1])

    chosen = usable[chosen]
    own, log_odds = rows[chosen], by_fold[chosen]
    if served and outputs == 1:
        # What was served before the model knew of a change point is unlike what it serves now.
        current = ChangePoints(state.changes).of(own.keys, own.times).lengths == 0
        current &= state.history.had(own.served["model"], tuning.mature_share)
        current &= ~np.isnan(own.served["expected"])
        current &= own.times >= _mature_from(
            times, rows.labels[usable], state.remembered, tuning.mature_share
        )
        log_odds[current, 0] = logit(own.served["expected"][current])
    stackable = counted & (own.count_features.lengths > 1) & state.history.had(own.served["model"])
    events = own.sampling_weights * sampling_weights
    return HeldOut(own, log_odds, weights[chosen] * sampling_weights, events, stackable), chosen


def fit_later_stages(
    model: Model, held_out: HeldOut, context: StackerContext, tuning: Tuning, random: np.random.Generator
) -> tuple[Model, dict[str, Any]]:
    """The `model` of a first stage with its later ones, at the level 0, and the figures of their fit."""
    rows, log_odds, weights, events, stackable = held_out
    binary = log_odds.shape[1] == 1

    def levels_under(scores: np.ndarray) -> np.ndarray:
        if not (binary and tuning.level):
            return np.zeros(len(rows))
        return tracking.levels_of(rows, scores[:, 0], weights, context.now)

    # Each stage goes into `fitted`, and puts its out-of-fold scores in `scores`. `levels` are their offsets.
    scores, levels, folds = log_odds.copy(), levels_under(log_odds), periods_of(len(rows)) % FOLDS
    fitted = model = replace(
        model, stacker=Stacker(model.unit, pairs=Pairs(context.pairs)) if binary else None
    )
    if binary and tuning.stacker and has_two_classes(rows.labels[stackable], _FEWEST_STACKED):
        own = slice(None) if stackable.all() else stackable
        stacker, scores[own, 0] = fit_stacker(
            rows[own], scores[own, 0], levels[own], weights[own], model.unit, context, tuning, random
        )
        fitted = replace(fitted, stacker=stacker)

    if stacks := not np.array_equal(scores, log_odds, equal_nan=True):
        levels = levels_under(scores)
    levels -= np.average(levels, weights=weights)
    terms = levels, rows.labels, weights, events, folds
    plain = informed = Calibration.fit(log_odds, *terms)
    calibrated = unstacked = plain.normalizer.log_odds(log_odds)
    if stacks:
        informed = Calibration.fit(scores[stackable], *[each[stackable] for each in terms])
        calibrated = np.where(stackable[:, None], informed.normalizer.log_odds(scores), unstacked)

    totals = np.bincount(rows.labels, weights, len(model.classes))

    def loss_of(scores: np.ndarray) -> float:
        if binary:
            scores = scores[:, 0] + levels
            scores += matching_shift(scores, weights, totals[1])
        return float(weights @ losses(probabilities_of(scores), rows.labels))

    loss, base_loss = loss_of(calibrated), float(entropy(totals) * totals.sum())
    base = float(np.log((totals[1] + 0.5) / (totals[0] + 0.5)))
    # The base rate would serve with the level too, so what the level saves is no merit of the stages.
    if flat := binary and min(base_loss, loss_of(np.full((1, 1), base))) - loss < _LEAST_GAIN:
        plain = informed = _flat(plain, base)
        fitted, loss = model, base_loss
    figures = {
        "log_loss": loss / totals.sum(),
        "base_log_loss": base_loss / totals.sum(),
        "gain": 100 * (1 - loss / base_loss) if base_loss else 0.0,
        "base_rate_only": flat,
        "second_stage": stacks and not flat,
        "second_stage_gain": 100 * (loss_of(unstacked) - loss) / base_loss if stacks and not flat else 0.0,
    }
    return replace(fitted, plain=plain, informed=informed), figures


def enough_to_calibrate(labels: np.ndarray) -> bool:
    return has_two_classes(labels, _FEWEST_ROWS)


def _mature_from(times: np.ndarray, labels: np.ndarray, remembered: int, share: float) -> float:
    """The time by which this share of each class had come. A log may begin with hardly any of one."""
    in_window = share - (1 - share) * remembered / len(times)
    if in_window <= 0:
        return -np.inf
    return max(float(np.quantile(times[labels == label], in_window)) for label in np.unique(labels))


def _flat(calibration: Calibration, log_odds: float) -> Calibration:
    """The base rate for every score, but for a slope that keeps their order."""
    knots = float(np.median(calibration.quantiles)) + np.array([-1.0, 1.0])
    return replace(calibration, normalizer=Normalizer(knots, log_odds + np.array([-_FLAT, _FLAT])))


def _subsample(
    misses: np.ndarray, capacity: int, least: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """About so many recent rows, from among the `least` newest or more, and how many each stands for.

    Where most examples are easy, as with rare clicks, a longer span is taken and its easy rows are thinned.
    """
    span = int(capacity / np.clip(4 * misses[-4 * capacity :].mean(), 0.01, 1))
    first = max(len(misses) - max(span, least), 0)
    worth = misses[first:] + misses[first:].mean() / 2 + 1e-9
    if len(worth) <= capacity:
        return np.arange(first, len(misses)), np.ones(len(worth))
    scale = capacity / worth.sum()
    for _ in range(4):
        scale *= capacity / np.minimum(scale * worth, 1).sum()
    chances = np.minimum(scale * worth, 1)
    kept = np.flatnonzero(random.random(len(chances)) < chances)
    return first + kept, 1 / chances[kept]
