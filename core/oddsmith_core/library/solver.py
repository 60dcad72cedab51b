"""Runs the service's solver, `maxent.solver.Solver`, on a user's matrix until it converges.

Sweeps alone crawl along valleys, where correlated features undo each other's steps. So columns that are far
from zero are centred, and each sweep starts some way further along the last one's move (Nesterov's momentum),
unless the loss is higher there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.library.columns import CentredColumns
from oddsmith_core.maxent.scgis import LARGEST_SCORE
from oddsmith_core.maxent.solver import Solver

STEPS = {"accelerated": None, "textbook": False, "iis": True}
"""`Solver`'s `improved` for each name."""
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
class Fitter:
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
        columns = CentredColumns.of(inputs, weights, self.fit_intercept)
        centres = columns.centres
        point = np.column_stack([start.coef, (start.intercept + start.coef @ centres) * self.fit_intercept])
        precisions = np.append(np.full(inputs.shape[1], float(self.l2)), 0.0)
        # Iterative scaling's steps are not the same from both sides, so each of two classes has its weights.
        doubled = len(totals) == 2 and self.step != "accelerated"
        if doubled:
            point, precisions = np.vstack([-point, point]) / 2, 2 * precisions
        solver = Solver(None, columns.matrix, labels, weights, improved=STEPS[self.step])

        def restart_at(point: np.ndarray) -> float:
            """Restart the solver from these weights, and return their penalised loss."""
            losses = (_restart_two if len(point) == 1 else _restart_many)(
                solver, columns.array, labels, point
            )
            penalty = np.einsum("ij,ij,j->", point, point, precisions) / 2
            return float(np.einsum("i,i->", losses, weights) + penalty)

        random, outputs, hessians = np.random.default_rng(self.seed), len(point), np.empty_like(precisions)
        losses, previous, run, converged = [restart_at(point)], point.copy(), 0, False
        while not converged and (sweeps := len(losses)) <= self.max_sweeps:
            gain = solver.sweep(random, point, [precisions] * outputs, [hessians] * outputs)
            columns.recentre(point)
            momentum = run / (run + 3) if self.step == "accelerated" else 0
            previous -= point
            previous *= -momentum
            previous += point
            point, previous, run = previous, point, run + 1
            loss = restart_at(point)
            if momentum and not loss <= losses[-1]:
                point[:], run = previous, run // 2
                loss = restart_at(point)
            losses.append(loss)
            # Progress is measured over the last quarter of the sweeps, so a slow fit does not stop early.
            converged = max(losses[-2 - sweeps // 4] - loss, float(gain)) < self.tolerance * loss
        point = np.diff(point, axis=0) if doubled else point
        return Fit(point[:, :-1], point[:, -1] - point[:, :-1] @ centres, len(losses) - 1, converged)


def _restart_two(solver: Solver, inputs: Any, labels: np.ndarray, point: np.ndarray) -> np.ndarray:
    scores = inputs @ point[0]
    misses = scores * (1 - 2 * labels)
    solver.restart(scores[None])
    # This is `logaddexp(0, misses)`, which NumPy does not take by the vector.
    capped = np.minimum(misses, LARGEST_SCORE)
    misses -= capped
    misses += np.log1p(np.exp(capped, out=capped), out=capped)
    return misses


def _restart_many(solver: Solver, inputs: Any, labels: np.ndarray, point: np.ndarray) -> np.ndarray:
    """A large fit scores a class again when its turn comes, so it never holds examples times classes."""
    block = max(_SCORES_AT_ONCE // len(labels), 8)
    own, log_totals = np.empty(len(labels)), np.full(len(labels), -np.inf)
    for first in range(0, len(point), block):
        scores = np.ascontiguousarray(point[first : first + block] @ inputs.T)
        rows = np.flatnonzero((labels >= first) & (labels < first + block))
        own[rows] = scores[labels[rows] - first, rows]
        highest = scores.max(axis=0)
        shares = np.exp(np.subtract(scores, highest, out=scores), out=scores)
        totals = shares.sum(axis=0)
        log_totals = np.logaddexp(log_totals, highest + np.log(totals))
    if len(point) <= block:
        solver.restart_classes(shares.__getitem__, totals)
    else:
        solver.restart_classes(lambda at: np.exp(inputs @ point[at] - log_totals), np.ones(len(labels)))
    return log_totals - own
