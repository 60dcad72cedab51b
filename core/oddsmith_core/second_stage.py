"""The second stage: a small maximum-entropy model of the first stage's log-odds and the signals.

Every group's signals share one set of weights, and the commonest groups add their own. The priors follow
MacKay's evidence rule. The inputs are dense and move together, which suits Newton's method better than one
weight at a time; one Hessian, taken from a sample, serves the model and all its folds.

With many classes there is one row for each example and class, that class against the rest.
"""

import numpy as np

from oddsmith_core.blend import OWN_FROM, Blend
from oddsmith_core.inputs import MODELS, Inputs
from oddsmith_core.keys import groups_of
from oddsmith_core.odds import sigmoid, targets
from oddsmith_core.signals import STATISTICS, STEP, SURPRISE, statistics_of
from oddsmith_core.window import FOLDS, Rows

_MOST_GROUPS = 32
_MOST_INPUTS = 10_000_000
_SURPRISE_PRECISION = 100.0
_STIFFNESS = np.array([1, 1, 1, 1, 1, 1, 16, 16])
"""By statistic. A new value is far rarer than most that a fit sees, so rarity is held more firmly."""
_MOST_ROWS = 100_000
_SAMPLED_ROWS = 256
_HESSIAN_ROWS = 3000
_LOSS_PER_GROUP = 50.0
"""A group gets weights of its own for each this much of information in the labels."""
AMPLE_INFORMATION = 3 * _MOST_GROUPS * _LOSS_PER_GROUP


class SecondStage:
    def __init__(self) -> None:
        self.blend = Blend.untrained()
        self._lanes = np.repeat(self.blend.weights[:, :, None], MODELS, axis=2)
        self._precisions = np.array([0.0, 10.0, 100.0])
        self._usual = 100.0

    def fit(
        self, rows: Rows, log_odds: np.ndarray, weights: np.ndarray, strengths: dict[int, float], trust: float
    ) -> np.ndarray:
        """Fit to rows with signals and their held-out log-odds. Returns its own held-out scores."""
        outputs = log_odds.shape[1]
        positive = targets(rows.labels, outputs).ravel()
        weights, folds = np.repeat(weights, outputs).astype(np.float32), np.repeat(rows.folds, outputs)
        information = information_in(log_odds.ravel(), positive, weights)
        self._adopt(_choose_groups(rows, strengths, int(information / _LOSS_PER_GROUP) * (outputs == 1)))
        slots = self.blend.word_slots(rows.keys, rows.signals, outputs)
        starts = rows.signals.starts if outputs == 1 else np.arange(len(positive) + 1)
        inputs = Inputs(log_odds.ravel(), starts, statistics_of(rows.signals), slots, len(self.blend.groups))
        by_lane = weights * (folds != np.arange(-1, FOLDS)[:, None])
        scores = self._newton(inputs, positive.astype(np.float32), by_lane, trust)
        self.blend = Blend(self.blend.groups, self._lanes[:, :, 0].astype(np.float32))
        return scores[1 + folds, np.arange(len(folds))].reshape(log_odds.shape)

    def _adopt(self, groups: np.ndarray) -> None:
        """Groups that stay keep their weights and their priors."""
        before = {group: OWN_FROM + slot for slot, group in enumerate(self.blend.groups.tolist())}
        sources = np.array([*range(OWN_FROM), *(before.get(group, -1) for group in groups.tolist())])
        self._lanes = np.where((sources >= 0)[:, None, None], self._lanes[sources], 0)
        self._precisions = np.where(sources >= 0, self._precisions[sources], self._usual)
        self.blend = Blend(groups, self._lanes[:, :, 0].astype(np.float32))

    def _newton(self, inputs: Inputs, positive: np.ndarray, weights: np.ndarray, trust: float) -> np.ndarray:
        """Improve the lanes. Returns the scores, by lane."""
        size = len(self._lanes) * STATISTICS
        centre = np.zeros(size, np.float32)
        centre[: OWN_FROM * STATISTICS] = Blend.untrained(trust).weights.ravel()
        lanes = self._lanes.reshape(size, -1).T.astype(np.float32)
        scores = inputs.times(lanes)
        precisions = np.outer(self._precisions, _STIFFNESS).ravel().astype(np.float32)
        precisions[:STATISTICS], precisions[STATISTICS + SURPRISE] = 1.0, _SURPRISE_PRECISION
        fresh = True
        for _ in range(8):
            chance = sigmoid(scores)
            bends = weights * chance * (1 - chance)
            if fresh:
                covariance = np.linalg.inv(_hessian(inputs, bends[0]) + np.diag(precisions))
            slopes = inputs.summed(weights * (positive - chance)) - precisions * (lanes - centre)
            steps = (slopes @ covariance).astype(np.float32)
            moves = inputs.times(steps)
            promised = (slopes * steps).sum(axis=1)
            squares = moves * moves
            curvatures = np.vecdot(bends, squares)
            lengths = promised / (curvatures + (steps * steps) @ precisions + 1e-20)
            # As in a sweep, damping by the size of the move keeps a step from overshooting.
            reach = lengths * np.sqrt(np.vecdot(bends, squares * squares) / (curvatures + 1e-20))
            lengths /= np.maximum(reach, 1)
            lanes += lengths[:, None] * steps
            scores += lengths[:, None] * moves
            fresh = reach[0] > 0.7
            # A short step leaves about a tenth of its gain to the next, for the sampled Hessian's error.
            if (lengths * promised).max() * (1 if fresh else 0.1) < 1 + 1e-3 * bends[0].sum():
                break
        self._lanes = lanes.T.reshape(self._lanes.shape)
        squares, determined = (lanes[0] - centre) ** 2, 1 - precisions * covariance.diagonal()
        squares[STATISTICS + SURPRISE] = determined[STATISTICS + SURPRISE] = 0
        self._reweigh_evidence(squares, determined)
        return scores

    def _reweigh_evidence(self, squares: np.ndarray, determined: np.ndarray) -> None:
        """MacKay's rule: a row's precision is how many of its weights the data fix, over their squares."""
        squares, determined = (
            squares.reshape(-1, STATISTICS) @ _STIFFNESS,
            determined.reshape(-1, STATISTICS).sum(axis=1),
        )
        if len(squares) > OWN_FROM:
            own = slice(OWN_FROM, None)
            self._usual = float((determined[own].sum() + 1) / (squares[own].sum() + 1 / self._usual))
        usual = np.append([1.0, 10.0, 100.0], np.full(len(squares) - OWN_FROM, self._usual))
        # Half a weight's worth of belief in a rather firm prior keeps a row from running away.
        self._precisions = np.clip((np.maximum(determined, 0) + 0.5) / (squares + 0.125 / usual), 1, 1e6)


def information_in(log_odds: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> float:
    """How much labels have to teach. Where positives are rare, it is about their number."""
    return float(weights @ np.abs(positive - sigmoid(log_odds))) / 2


def trust_in_surprise(rows: Rows, log_odds: np.ndarray, weights: np.ndarray) -> float:
    """The share of the surprise to follow: all of it, less what these rows' labels say against that."""
    outputs = log_odds.shape[1]
    words = statistics_of(rows.signals)
    surprises = words[rows.signals.starts[:-1, None] + np.arange(outputs), SURPRISE] * STEP
    chance, weighted = sigmoid(log_odds + surprises), weights[:, None] * surprises
    slope = (weighted * (targets(rows.labels, outputs) - chance)).sum()
    bend = (weighted * surprises * chance * (1 - chance)).sum()
    return float(np.clip(1 + slope / (bend + _SURPRISE_PRECISION), 0, 1))


def rows_to_fit(sample: Rows) -> int:
    """How many examples like these a fit has room for."""
    outputs = sample.folded.shape[1]
    keys = sample.keys[-_SAMPLED_ROWS:]
    groups = np.count_nonzero(np.diff(groups_of(keys.values))) // len(keys)
    words = 0 if outputs > 1 else min(1 + int(groups), _MOST_GROUPS)
    return min(_MOST_INPUTS // (outputs * STATISTICS * (OWN_FROM + words)), _MOST_ROWS)


def _choose_groups(rows: Rows, strengths: dict[int, float], room: int) -> np.ndarray:
    """The groups that many events have, the strongest first. Returns them rising."""
    sample = rows.keys[np.arange(0, len(rows), len(rows) // _SAMPLED_ROWS + 1)]
    present, counts = np.unique(groups_of(sample.values), return_counts=True)
    common = present[counts >= len(sample) / 20].tolist()
    common.sort(key=lambda group: -strengths.get(group, 0.0))
    return np.array(sorted(common[: min(room, _MOST_GROUPS)]), np.int64)


def _hessian(inputs: Inputs, bends: np.ndarray) -> np.ndarray:
    """From evenly spaced draws, in which a row's chance is its share of the curvature."""
    chosen = np.arange(len(bends))
    if len(bends) > _HESSIAN_ROWS:
        each = max(bends.sum(dtype=np.float64), 1e-30) / _HESSIAN_ROWS
        draws = np.diff(np.floor(bends.cumsum(dtype=np.float64) / each + 0.5), prepend=0)
        chosen = np.flatnonzero(draws)
        bends = (draws[chosen] * each).astype(np.float32)
    scaled = inputs.rows(chosen)
    scaled *= np.sqrt(bends)[:, None]
    return (scaled.T @ scaled).astype(np.float64)
