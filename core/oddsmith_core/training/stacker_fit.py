"""Fitting the second stage: a generalized additive model of the count features, over held-out log-odds.

Each statistic has a line and a hinge at its mean, and is clipped to the range that the fit saw. The inputs
are dense and move together, which suits Newton's method better than one weight at a time. The priors follow
MacKay's evidence rule (1992). Each fold's model is one Newton step from the whole one, without that fold.

Rows of one burst err together, so an input that marks a few bursts has less evidence than its rows suggest.
Its prior is tighter by its *design effect*: its gradient's variance over that of independent rows.

Boosted trees then add what no sum of curves can (`boosting`). Either part serves only if it helps in many
periods. Each period of time has an intercept that is not served, so slow changes are left to the level.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.data.groups import slot_table
from oddsmith_core.data.logits import sigmoid
from oddsmith_core.features.pairs import Pairs
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.model.stacker import Stacker
from oddsmith_core.sketch.count_features import RESIDUALS, STATISTICS, STEP, statistics_by_group
from oddsmith_core.training.boosting import boost, inputs_for
from oddsmith_core.training.group_selection import select_groups
from oddsmith_core.training.tuning import FOLDS, LAGS_PER_PERIOD, Tuning
from oddsmith_core.training.window import WindowRows

_SAMPLED_ROWS, _HESSIAN_ROWS = 4000, 8000
_USUAL_PRECISION, _TIGHTEST_USUAL, _SLOPE_PRECISION = 100.0, 10_000.0, 25.0
_UNITS = np.repeat(np.array([STEP * 0.7, STEP / 4], np.float32), RESIDUALS)
"""Residuals are taken in natural logarithms, and the times seen in logarithms to the base 16."""
_CLIP = 0.001
_PERIODS = 4 * FOLDS
_FIRST = _PERIODS + 1
"""The column of the first count feature."""
_STRETCHES, _LEVEL_POINTS = 100, 1000
_STANDARD_ERRORS = 2.0
_BY_CHANCE = 3.0
"""Nats that a part may seem to save on steady traffic, since other folds' counts hold its rows' labels."""
_LEAST_FOR_TREES = 500.0
"""The sum of absolute residuals below which trees have too little to learn from."""


def periods_of(count: int) -> np.ndarray:
    """For so many rows in time order. The folds take turns at them."""
    return np.arange(count) * _PERIODS // count


class StackerContext(NamedTuple):
    """What the second stage takes from the rest of a sweep."""

    strengths: Mapping[int, float]
    cycles: int
    pairs: tuple[tuple[int, int], ...]
    now: float


class _Targets(NamedTuple):
    positive: np.ndarray
    weights: np.ndarray
    periods: np.ndarray
    merged_periods: np.ndarray
    """Which intercept each row has. Periods share one where labels lag, since the level is then as slow."""
    levels: np.ndarray
    """The lasting part of each row's level, which is added to every score."""

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = sigmoid(scores + self.levels)
        return self.weights * (self.positive - probabilities), self.weights * probabilities * (
            1 - probabilities
        )


def fit_stacker(
    rows: WindowRows,
    log_odds: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    unit: float,
    basis: StackerContext,
    tuning: Tuning,
    random: np.random.Generator,
) -> tuple[Stacker, np.ndarray]:
    """For rows in time order that all have count features. Also returns their out-of-fold scores."""
    log_odds, positive, weights = (each.astype(np.float32) for each in (log_odds, rows.labels == 1, weights))
    periods, lag, span = periods_of(len(rows)), basis.now - rows.times[-1], rows.times[-1] - rows.times[0]
    joined = int(min(_PERIODS * LAGS_PER_PERIOD * lag / (span + 1e-9), _PERIODS)) + 1
    targets = _Targets(positive, weights, periods, periods // joined, _lasting(levels, joined / _PERIODS))
    pairs = Pairs(basis.pairs)
    groups, logged = select_groups(rows, pairs, *targets.derivatives(log_odds), tuning)
    statistics = statistics_by_group(rows.keys, rows.count_features, slot_table(groups), len(groups))
    stacker, scores = _fit_curves(statistics.reshape(len(rows), -1), log_odds, targets, unit, groups)
    if tuning.most_trees and np.abs(targets.derivatives(scores)[0]).sum() > _LEAST_FOR_TREES:
        inputs = inputs_for(rows, sigmoid(log_odds), weights, basis.strengths, basis.cycles)
        matrix = inputs.matrix(statistics, log_odds, scores, rows.keys, rows.times)
        offsets = _with_intercepts(scores, targets) + targets.levels
        forest, added = boost(
            inputs, matrix, offsets, positive, weights, periods % 2, tuning.most_trees, random
        )
        if added.any() and (share := _lasting_share(added, scores, targets)):
            stacker = replace(stacker, forest=replace(forest, steps=forest.steps * np.float32(share)))
            scores = scores + share * added
    return replace(stacker if stacker.serves else Stacker(unit), pairs=pairs, logged=logged), scores


def _lasting(levels: np.ndarray, reach: float) -> np.ndarray:
    """The running median, over that share of the rows. It keeps a jump, and drops a burst that is over.

    Otherwise a count that grows with time would be taken for the cause of the jump.
    """
    stride = len(levels) // _LEVEL_POINTS + 1
    points = levels[::-stride][::-1].astype(np.float32)
    side = int(min(reach, 1) * len(points) / 2)
    medians = np.median(sliding_window_view(np.pad(points, side, "edge"), 2 * side + 1), axis=1)
    return medians.repeat(stride)[-len(levels) :]


def _with_intercepts(scores: np.ndarray, targets: _Targets) -> np.ndarray:
    for _ in range(4):
        gradients, hessians = (
            np.bincount(targets.merged_periods, each) for each in targets.derivatives(scores)
        )
        scores = (
            scores + (gradients / (hessians + 1)).clip(-1.5, 1.5).astype(np.float32)[targets.merged_periods]
        )
    return scores


def _fit_curves(
    statistics: np.ndarray, log_odds: np.ndarray, targets: _Targets, unit: float, groups: list[int]
) -> tuple[Stacker, np.ndarray]:
    positive, weights, periods, merged_periods, levels = targets
    sample = np.sort(statistics[:: len(statistics) // _SAMPLED_ROWS + 1], axis=0, kind="stable")
    edge = int(_CLIP * len(sample))
    knots = np.stack([sample[edge], sample.mean(axis=0), sample[-1 - edge]], axis=1, dtype=np.float32)
    units = np.tile(_UNITS, len(groups) + 1)
    inputs = _inputs(statistics, knots, units, log_odds, merged_periods)
    means = inputs[:: len(inputs) // _SAMPLED_ROWS + 1].mean(axis=0)
    means[:_PERIODS] = 0
    inputs -= means

    # A group's residuals share a prior, as do its times seen, and their hinges have two more.
    blocks = np.concatenate([np.ones(_PERIODS, np.intp), [0], 2 + np.arange(2 * len(units)) // RESIDUALS])
    shift = np.float32(matching_shift(log_odds + levels, weights, float(weights @ positive)))
    scatter = _scatter(inputs, targets.derivatives(_with_intercepts(log_odds + shift, targets))[0])
    fitted, by_fold = _newton(
        inputs, blocks, scatter, log_odds + levels + shift, positive, weights, periods % FOLDS
    )
    scores = log_odds + inputs[:, _PERIODS] * fitted[_PERIODS]
    # First what the groups add, and then what all traffic adds to that.
    of_traffic = np.append(np.zeros(_FIRST, np.bool_), np.tile(np.arange(len(units)) < STATISTICS, 2))
    for part in (~of_traffic & (blocks > 1), of_traffic):
        added = (inputs @ (by_fold * part[:, None]))[np.arange(len(periods)), periods % FOLDS]
        share = _lasting_share(added, scores, targets)
        fitted[part] *= share
        scores += share * added
    if not fitted[_FIRST:].any():
        fitted[:], scores = 0, log_odds
    slope = 1 + float(fitted[_PERIODS])
    lines, hinges = fitted[_FIRST:].reshape(2, -1, 1) * units[:, None]
    heights = lines * (knots - knots[:, 1:2]) + hinges * np.abs(knots - knots[:, 1:2])
    shape = len(groups) + 1, STATISTICS, -1
    intercept = -float(means @ fitted)
    stacker = Stacker(unit, slope, intercept, tuple(groups), knots.reshape(shape), heights.reshape(shape))
    return stacker, scores


@kernel
def _inputs(
    statistics: np.ndarray, knots: np.ndarray, units: np.ndarray, log_odds: np.ndarray, periods: np.ndarray
) -> np.ndarray:
    """A 1 for the row's period, the log-odds, each statistic's line, and each one's hinge."""
    count = len(units)
    inputs = np.zeros((len(statistics), _FIRST + 2 * count), np.float32)
    lows, middles, highs = knots[:, 0].copy(), knots[:, 1].copy(), knots[:, 2].copy()
    for row in range(len(statistics)):
        inputs[row, periods[row]], inputs[row, _PERIODS] = 1, log_odds[row]
        own, lines, hinges = (
            statistics[row],
            inputs[row, _FIRST : _FIRST + count],
            inputs[row, _FIRST + count :],
        )
        for s in range(count):
            lines[s] = (min(max(np.float32(own[s]), lows[s]), highs[s]) - middles[s]) * units[s]
        for s in range(count):
            hinges[s] = abs(lines[s])
    return inputs


def _scatter(inputs: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The variance of each input's gradient, from its sums over stretches of time."""
    length = len(inputs) // _STRETCHES
    stretches = inputs[-length * _STRETCHES :].reshape(_STRETCHES, length, -1)
    sums = residuals[-length * _STRETCHES :].reshape(_STRETCHES, 1, length) @ stretches
    return _STRETCHES * sums[:, 0].var(axis=0)


def _newton(
    inputs: np.ndarray,
    blocks: np.ndarray,
    scatter: np.ndarray,
    log_odds: np.ndarray,
    positive: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and a column of them for each fold. The inputs of one of the `blocks` share a prior."""
    fitted, scores = np.zeros(len(blocks), np.float32), log_odds.copy()
    priors, reach = np.full(blocks.max() + 1, _USUAL_PRECISION), np.inf
    for step in range(12):
        chances = sigmoid(scores)
        hessians, priors[0] = weights * chances * (1 - chances), _SLOPE_PRECISION
        if reach > 0.3:
            by_fold = _hessians(inputs, hessians, folds)
        if not step:
            design_effects = np.maximum(scatter / (by_fold.sum(axis=0).diagonal() + 1e-9), 1)
            design_effects[:_PERIODS] = 1
        precisions = priors[blocks] * design_effects
        covariance = np.linalg.inv(by_fold.sum(axis=0) + np.diag(precisions))
        gradient = (weights * (positive - chances)) @ inputs - precisions * fitted
        direction = (covariance @ gradient).astype(np.float32)
        moves = inputs @ direction
        # The Hessian is from a sample, so the step's length is set by all rows, and damped as in a sweep.
        curvature = hessians @ moves**2 + 1e-20
        length = (gradient @ direction) / (curvature + precisions @ direction**2)
        reach = length * np.sqrt(hessians @ moves**4 / curvature)
        length /= max(reach / 2, 1)
        fitted += np.float32(length) * direction
        scores += np.float32(length) * moves
        if step >= 3 and length * (gradient @ direction) < 1 + 1e-3 * hessians.sum():
            break
        determined = np.bincount(blocks, 1 - precisions * covariance.diagonal())
        # Each prior is drawn towards the median one, so that where most inputs are noise they are silenced.
        usual = np.clip(np.median(priors), _USUAL_PRECISION, _TIGHTEST_USUAL)
        priors = ((determined + 0.5) / (np.bincount(blocks, fitted**2) + 0.5 / usual)).clip(1, 1e6)
    residuals = (weights * (positive - sigmoid(scores)) * (folds == np.arange(FOLDS)[:, None])) @ inputs
    others = by_fold.sum(axis=0) + np.diag(precisions) - by_fold
    gradients = residuals.sum(axis=0) - precisions * fitted - residuals
    return fitted, (fitted + np.linalg.solve(others, gradients[..., None])[..., 0]).T.astype(np.float32)


def _hessians(inputs: np.ndarray, hessians: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """For each fold, from evenly spaced draws in which a row's chance is its share of the whole."""
    if len(hessians) > _HESSIAN_ROWS:
        each = max(hessians.sum(dtype=np.float64), 1e-30) / _HESSIAN_ROWS
        hessians = (
            np.diff(np.floor(hessians.cumsum(dtype=np.float64) / each + 0.5), prepend=0) * each
        ).astype(np.float32)
    found = np.empty((FOLDS, inputs.shape[1], inputs.shape[1]))
    for fold in range(FOLDS):
        chosen = np.flatnonzero((folds == fold) & (hessians > 0))
        scaled = inputs[chosen] * np.sqrt(hessians[chosen])[:, None]
        found[fold] = scaled.T @ scaled
    return found


def _lasting_share(added: np.ndarray, scores: np.ndarray, targets: _Targets) -> float:
    """The share of what is `added` that holds out of fold, less what chance explains.

    It is 0 unless it helps in many periods, not in one.
    """
    share, intercepts, merged_periods = 0.5, np.zeros(_PERIODS, np.float32), targets.merged_periods
    for _ in range(4):
        residuals, hessians = targets.derivatives(
            scores + np.float32(share) * added + intercepts[merged_periods]
        )
        totals = np.bincount(merged_periods, hessians, _PERIODS) + 1
        means = np.bincount(merged_periods, hessians * added, _PERIODS) / totals
        centred = added - means[merged_periods]
        gradients, curvatures = (
            np.bincount(targets.periods, each * centred) for each in (residuals, hessians * centred)
        )
        votes = gradients + share * curvatures
        step = float(np.clip(votes.sum() / (curvatures.sum() + 1e-9), 0, 1)) - share
        intercepts += (np.bincount(merged_periods, residuals, _PERIODS) / totals - step * means).clip(
            -1.5, 1.5
        )
        share += step
    saved = share * votes.sum() - share**2 * curvatures.sum() / 2
    if saved <= _BY_CHANCE or votes.sum() <= _STANDARD_ERRORS * np.linalg.norm(votes):
        return 0.0
    return share * float(1 - _BY_CHANCE / saved)
