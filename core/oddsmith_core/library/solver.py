"""A whole maximum-entropy fit: SCGIS sweeps, from a sparse matrix to converged weights.

Sweeps alone crawl along valleys, where correlated features undo each other's steps. So columns that are far
from zero are centred, and each sweep starts some way further along the last one's move (Nesterov's momentum),
unless the loss is higher there.

In a large fit, a class's scores are worked out when its turn comes. Memory therefore grows with the
examples and with the weights, but not with examples times classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oddsmith_core import scgis
from oddsmith_core.jit import kernel
from oddsmith_core.library import dense, scaling
from oddsmith_core.library.columns import Columns

SWEEPS: dict[str, Callable[..., None]] = {
    "accelerated": scgis.sweep,
    "textbook": partial(scaling.sweep, False),
    "iis": partial(scaling.sweep, True),
}
MAX_SWEEPS, TOLERANCE = 1000, 3e-4
_SCORES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Fit:
    coef: np.ndarray
    """(outputs, features). Two classes have one output, the log-odds of the second."""
    intercept: np.ndarray
    sweeps: int = 0
    converged: bool = True


@dataclass(frozen=True)
class Solver:
    l2: float
    step: str
    fit_intercept: bool
    max_sweeps: int
    tolerance: float
    seed: int

    def fit(self, inputs: Any, labels: np.ndarray, weights: np.ndarray, start: Fit | None) -> Fit:
        """`labels` number two or more classes from 0, none of them empty, and `weights` are positive."""
        totals = np.bincount(labels, weights)
        if start is None:
            rates = np.log(totals) * self.fit_intercept
            rates = np.diff(rates) if len(totals) == 2 else rates
            start = Fit(np.zeros((len(rates), inputs.shape[1])), rates)
        columns = Columns.of(inputs, weights, self.fit_intercept)
        centres = columns.centres
        point = np.column_stack([start.coef, (start.intercept + start.coef @ centres) * self.fit_intercept])
        precisions = np.append(np.full(inputs.shape[1], float(self.l2)), 0.0)
        # Iterative scaling's steps are not the same from both sides, so each of two classes has its weights.
        doubled = len(totals) == 2 and self.step != "accelerated"
        if doubled:
            point, precisions = np.vstack([-point, point]) / 2, 2 * precisions
        point, sweeps, converged = self._descend(_Objective(columns, labels, weights, precisions), point)
        point = np.diff(point, axis=0) if doubled else point
        return Fit(point[:, :-1], point[:, -1] - point[:, :-1] @ centres, sweeps, converged)

    def _descend(self, objective: "_Objective", point: np.ndarray) -> tuple[np.ndarray, int, bool]:
        random, order = np.random.default_rng(self.seed), np.arange(point.shape[1])
        losses, previous, run = [objective.visit(point)], point.copy(), 0
        for sweeps in range(1, self.max_sweeps + 1):
            _shuffle(order, random.random(len(order)))
            gain = objective.sweep(SWEEPS[self.step], order, point)
            objective.settle(point)
            momentum = run / (run + 3) if self.step == "accelerated" else 0
            previous -= point
            previous *= -momentum
            previous += point
            point, previous, run = previous, point, run + 1
            loss = objective.visit(point)
            if momentum and not loss <= losses[-1]:
                point[:], run = previous, run // 2
                loss = objective.visit(point)
            losses.append(loss)
            # The slower a fit has been, the longer the stretch by which it is judged.
            if max(losses[-2 - sweeps // 4] - loss, gain) < self.tolerance * loss:
                return point, sweeps, True
        return point, self.max_sweeps, False


@kernel
def _shuffle(order: np.ndarray, draws: np.ndarray) -> None:
    """Fisher and Yates's, from draws below 1. NumPy's own takes a tenth of a fit with many features."""
    for i in range(len(order)):
        other = np.uint64(draws[i] * (i + 1))
        order[i], order[other] = order[other], order[i]


class _Objective:
    """The penalised loss at the weights last visited, and a sweep that starts from them."""

    def __init__(
        self, columns: Columns, labels: np.ndarray, weights: np.ndarray, precisions: np.ndarray
    ) -> None:
        self._columns, self._matrix = columns.array, columns.matrix
        self.settle = columns.settle
        self._labels, self._weights, self._precisions = labels, weights, precisions
        self._state = np.empty(2 * len(labels))
        self._state[1::2] = np.where(labels == 1, weights, -weights)
        self._against = -np.sign(self._state[1::2])
        """With two classes, what turns a score into the log-odds against the example's own class."""
        self._curvatures, self._log_totals = np.empty(len(precisions)), np.empty(0)
        self._shares: np.ndarray | None = None
        """Every class's probabilities, if they are few enough to keep."""

    def visit(self, point: np.ndarray) -> float:
        losses = self._visit_two(point[0]) if len(point) == 1 else self._visit_many(point)
        penalty = np.einsum("ij,ij,j->", point, point, self._precisions) / 2
        return float(np.einsum("i,i->", losses, self._weights) + penalty)

    def sweep(self, sweep: Callable[..., None], order: np.ndarray, point: np.ndarray) -> float:
        gain = np.zeros(1)
        if sweep is scgis.sweep and isinstance(self._columns, np.ndarray):
            step = partial(dense.sweep, self._columns.T, self._matrix.peaks, order, self._state)
        else:
            step = partial(sweep, *self._matrix, order, self._state)
        if len(point) == 1:
            step(point[0], self._precisions, self._curvatures, gain)
            return gain[0]
        totals = np.ones(len(self._labels))
        for output, own in enumerate(point):
            kept = self._shares
            shares = np.exp(self._columns @ own - self._log_totals) if kept is None else kept[output]
            scgis.focus(self._state, totals, shares, self._labels == output, self._weights)
            step(own, self._precisions, self._curvatures, gain)
            scgis.release(self._state, totals, shares)
        return gain[0]

    def _visit_two(self, weights: np.ndarray) -> np.ndarray:
        misses = self._columns @ weights
        misses *= self._against
        odds = np.minimum(misses, scgis.LARGEST_SCORE)
        misses -= odds
        _set_odds(self._state, np.exp(odds, out=odds))
        misses += np.log1p(odds, out=odds)
        return misses

    def _visit_many(self, point: np.ndarray) -> np.ndarray:
        count = len(self._labels)
        own, highest, totals = np.empty(count), np.full(count, -np.inf), np.zeros(count)
        block = max(_SCORES_AT_ONCE // count, 8)
        for first in range(0, len(point), block):
            scores = self._columns @ point[first : first + block].T
            _lower(scores, self._labels - first, own, highest, totals)
            totals += np.einsum("ij->i", np.exp(scores, out=scores))
        if len(point) <= block:
            self._shares = np.divide(scores.T, totals, order="C")
        self._log_totals = highest + np.log(totals)
        return self._log_totals - own


@kernel
def _set_odds(state: np.ndarray, against: np.ndarray) -> None:
    """Each example's odds of the second class, from those against its own."""
    least = np.exp(-scgis.LARGEST_SCORE)
    for row in range(len(against)):
        odds = max(against[row], least)
        state[2 * row] = 1 / odds if state[2 * row + 1] > 0 else odds


@kernel
def _lower(
    scores: np.ndarray, labels: np.ndarray, own: np.ndarray, highest: np.ndarray, totals: np.ndarray
) -> None:
    """Note each example's own score, and make its scores and total relative to its highest so far."""
    for row in range(len(scores)):
        if 0 <= labels[row] < scores.shape[1]:
            own[row] = scores[row, labels[row]]
        top = highest[row]
        for column in range(scores.shape[1]):
            top = max(top, scores[row, column])
        if totals[row] and top > highest[row]:
            totals[row] *= np.exp(highest[row] - top)
        highest[row] = top
        for column in range(scores.shape[1]):
            scores[row, column] -= top
