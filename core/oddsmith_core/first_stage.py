"""The first stage: a maximum-entropy model of the events' features and crosses, fitted by SCGIS.

Eight models are fitted at once, one in each lane: the one that serves, one without each fold, and two
challengers (see `emphasis`). Each starts from its own predecessor, so no fold has ever seen its held-out
labels.

`refit` sweeps the whole window. `update` sweeps only new examples, and lets a Gaussian around the present
weights stand for the older ones. Both fill in the rows' `forecasts` and `folded`.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from oddsmith_core import search
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.config import Config
from oddsmith_core.design import Design, parts_of, scores_of
from oddsmith_core.emphasis import Emphasis, ordinary_weight
from oddsmith_core.jit import kernel
from oddsmith_core.keys import CROSS
from oddsmith_core.lanes import LANES, aligned_zeros, load, store
from oddsmith_core.odds import against_the_rest, log_losses, outputs_for
from oddsmith_core.priors import Priors, feature_factors, held_out_derivatives, recentre
from oddsmith_core.problem import Problem
from oddsmith_core.rulebook import Rulebook
from oddsmith_core.scratch import Scratch
from oddsmith_core.table import ABSENT, KeyTable
from oddsmith_core.window import FOLDS, Rows, joined, last, spread, write

_RUNNER_LANES = (0, 1 + FOLDS, 2 + FOLDS)
_MOST_WEIGHTS = 1 << 21
_MOST_FEATURES = 1 << 17
_SURVEYED_ROWS = 1000
_FIRMNESS = 2.0
"""A Gaussian for each weight alone lets many that move together chase noise, so it is made firmer."""
_SHOCK = 0.015
"""An update that gains this share of the loss's curvature, beyond chance, shows that traffic changed."""
_TOLERANCE = 2e-3
"""A sweep that gains less than this share of the loss's curvature is the last."""


class FirstStage:
    def __init__(self, config: Config) -> None:
        self.rulebook, self.priors, self.emphasis = Rulebook(config.crosses), Priors(), Emphasis()
        self.strengths: dict[int, float] = {}
        """For the strongest groups, about how much held-out loss each saves an example."""
        self.unit = 1.0
        """An ordinary example's weight."""
        self._outputs = outputs_for(len(config.classes))
        self._room = min(_MOST_WEIGHTS // self._outputs, _MOST_FEATURES)
        self._table = KeyTable.of(np.array([EVERY_EVENT]))
        self._weights = np.zeros((self._outputs, 1, LANES), np.float32)
        self._precisions = np.ones_like(self._weights)
        """How sure each weight is: its prior's precision and its examples' curvature."""
        self._learned = self._unsearched = 0
        self._codes, self._state = Scratch(), Scratch()
        self._random = np.random.default_rng(0)

    def served(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and their weights by output."""
        count = len(self._table)
        return self._table.keys.copy(), self._weights[:, :count, 0].copy()

    def refit(self, chunks: Sequence[Rows], new: int) -> None:
        """Fit to all of `chunks`, whose last `new` rows are new."""
        count = sum(map(len, chunks))
        if self._can_forecast(new):
            rows = last(chunks, new)
            self._forecast(chunks, rows, self._scores(rows))
        self.unit = ordinary_weight(chunks)
        self._unsearched += new
        self.emphasis.settle()
        cold = new > count / 2 > self._learned
        if not cold and self._unsearched > count / 4:
            self._search(chunks)
        rarer = count - int(np.bincount(joined(chunks, "labels")).max())
        self.rulebook.survey(spread(chunks, _SURVEYED_ROWS), rarer)
        self._fit(chunks, cold)
        if cold:
            # Crosses are found in what a model gets wrong, so first there had to be one.
            rules = self.rulebook.rules
            self._search(chunks)
            if self.rulebook.rules is not rules:
                self._fit(chunks, cold)

    def update(self, chunks: Sequence[Rows]) -> bool:
        """Learn from new rows alone. False if they were so unlike the rest that it takes a `refit`."""
        known = len(self._table)
        room = max(2 * self._room - known, 0) // 8
        design = Design([chunk.keys for chunk in chunks], self.rulebook.rules, room, self._table, self._codes)
        labels, folds = joined(chunks, "labels"), joined(chunks, "folds")
        weights = _lane_weights(self.emphasis.of_newest(chunks) / np.float32(self.unit), folds)
        places, groups = self._table.add(design.keys), design.groups
        if len(self._table) > self._weights.shape[1]:
            more = np.zeros((self._outputs, len(self._table) * 3 // 2 - known, LANES), np.float32)
            self._weights = np.concatenate([self._weights[:, :known], more], axis=1)
            self._precisions = np.concatenate([self._precisions[:, :known], more], axis=1)
        factors, fresh = (
            feature_factors(design, labels, weights, self._outputs),
            np.flatnonzero(places >= known),
        )
        self._precisions[:, known : len(self._table)] = self.priors.precisions(groups, factors, fresh)

        start, precisions = self._weights.take(places, axis=1), self._precisions.take(places, axis=1)
        scores = design.scores(start)
        if self._can_forecast(len(labels)):
            self._forecast(chunks, chunks, scores)
        problem, moves = (
            Problem(design.fields, design.matrix, labels, weights, scores, self._state),
            np.zeros_like(start),
        )
        curvatures, gain = self._converge(problem, moves, precisions, most=1)
        by_chance = sum(map(_absorb, self._weights, self._precisions, moves, curvatures, repeat(places)))
        self._learned, self._unsearched = self._learned + len(labels), self._unsearched + len(labels)
        write(chunks, "folded", against_the_rest(problem.scores(1 + folds)))
        return bool(gain < 2 * by_chance + _SHOCK * curvatures[:, 0, 0].sum())

    def _fit(self, chunks: Sequence[Rows], cold: bool) -> None:
        design = Design([chunk.keys for chunk in chunks], self.rulebook.rules, self._room, None, self._codes)
        labels, folds = joined(chunks, "labels"), joined(chunks, "folds")
        weights = _lane_weights(self.emphasis.of_window(chunks) / np.float32(self.unit), folds)
        places = self._table.find(design.keys)
        fitted = aligned_zeros((self._outputs, len(places), LANES), np.float32)
        self._weights.take(places, axis=1, out=fitted, mode="wrap")
        fitted[:, places == ABSENT] = 0

        groups = design.groups
        factors = feature_factors(design, labels, weights, self._outputs)
        problem = Problem(design.fields, design.matrix, labels, weights, design.scores(fitted), self._state)
        for remaining in reversed(range(8 if cold else 1)):
            precisions = self.priors.precisions(groups, factors)
            curvatures, _ = self._converge(problem, fitted, precisions, most=5)
            recentre(design, fitted)
            slopes, bends, saved = held_out_derivatives(
                problem, folds, groups, fitted, precisions, curvatures
            )
            gain = self.priors.step(groups, slopes, bends, longest=1.0 if cold else 0.5)
            if not remaining or gain < 1 + 2 * _TOLERANCE * curvatures[:, 0, 0].sum():
                break

        strongest = np.argsort(-saved, kind="stable")[:256]
        pairs = zip(groups.distinct[strongest].tolist(), saved[strongest] / weights[:, 0].sum(), strict=True)
        self.strengths = {group: float(strength) for group, strength in pairs if group != CROSS}
        self._table, self._weights, self._learned = KeyTable.of(design.keys), fitted, len(labels)
        self._precisions = precisions + _FIRMNESS * curvatures
        write(chunks, "folded", against_the_rest(problem.scores(1 + folds)))

    def _converge(
        self, problem: Problem, weights: np.ndarray, precisions: np.ndarray, most: int
    ) -> tuple[np.ndarray, float]:
        """Sweep until a sweep gains next to nothing. Returns the curvatures and the last sweep's gain."""
        curvatures = np.empty_like(weights)
        for _ in range(most):
            gain = problem.sweep(self._random, weights, precisions, curvatures)[0]
            if gain < _TOLERANCE * curvatures[:, 0, 0].sum():
                break
        return curvatures, gain

    def _can_forecast(self, new: int) -> bool:
        """A model that knew much less than its successor says little about it."""
        return 0 < new <= self._learned / 2

    def _forecast(self, chunks: Sequence[Rows], new: Sequence[Rows], scores: np.ndarray) -> None:
        """Note the `scores` of `new`, the last rows of `chunks`, which no lane has seen."""
        labels = joined(new, "labels")
        log_odds = [against_the_rest(scores[:, :, lane].T) for lane in _RUNNER_LANES]
        self.emphasis.judge(new, np.array([log_losses(each, labels) for each in log_odds]) / self.unit)
        write(chunks, "forecasts", log_odds[0])

    def _scores(self, chunks: Sequence[Rows]) -> np.ndarray:
        parts = parts_of([chunk.keys for chunk in chunks], self.rulebook.rules)
        return scores_of(parts, (self._table.find(part.keys.vocabulary) for part in parts), self._weights)

    def _search(self, chunks: Sequence[Rows]) -> None:
        self._unsearched = 0
        latest = last(chunks, search.rows_to_read(chunks[-1][-100:]))
        rows = Rows.concatenate(latest)
        rows = replace(rows, weights=self.emphasis.plain([rows]) / np.float32(self.unit))
        log_odds = _held_out(self._scores(latest), rows.folds)
        self.rulebook.search(rows, log_odds, self.strengths, int(self._random.integers(1 << 32)))


def _lane_weights(runners: np.ndarray, folds: np.ndarray) -> np.ndarray:
    weights = (1 - np.eye(FOLDS, LANES, 1, np.float32)).take(folds, axis=0)
    weights *= runners[0][:, None]
    weights[:, _RUNNER_LANES[1]], weights[:, _RUNNER_LANES[2]] = runners[1:]
    return weights


@kernel
def _absorb(
    weights: np.ndarray, precisions: np.ndarray, moves: np.ndarray, curvatures: np.ndarray, places: np.ndarray
) -> float:
    """Take up an update of the features at `places`. Returns the loss that chance alone would have saved."""
    by_chance = 0.0
    for i, place in enumerate(places):
        by_chance += curvatures[i, 0] / (curvatures[i, 0] + precisions[place, 0]) / 2
        store(weights, place, load(weights, place) + load(moves, i))
        store(precisions, place, load(precisions, place) + load(curvatures, i) * _FIRMNESS)
    return by_chance


def _held_out(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    places = np.arange(1, len(folds) * LANES, LANES) + folds
    return against_the_rest(scores.reshape(len(scores), -1).take(places, axis=1).T)
