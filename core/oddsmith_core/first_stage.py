"""The first stage: a maximum-entropy model of the events' features and crosses, fitted by SCGIS.

Eight models are fitted at once, one in each lane: the one that serves, one without each fold, and two
challengers (see `recency`). Each starts from its own predecessor, so no fold has ever seen its held-out
labels.

`refit` sweeps the whole window. `update` sweeps only new examples, and lets a Gaussian around the present
weights stand for the older ones.
"""

from collections.abc import Sequence

import numpy as np

from oddsmith_core import search
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.config import Config
from oddsmith_core.design import Design, Numbered
from oddsmith_core.keys import CROSS, SIZE, VALUE_BITS
from oddsmith_core.lanes import LANES, aligned_zeros
from oddsmith_core.odds import against_the_rest, log_losses
from oddsmith_core.priors import _INTERCEPT, Priors, feature_factors
from oddsmith_core.recency import Recency
from oddsmith_core.rules import ALONE, DOUBLING, Rule, Rules, named_rules
from oddsmith_core.scgis import Problem
from oddsmith_core.table import ABSENT, KeyTable
from oddsmith_core.window import FOLDS, Rows, joined, newest
from oddsmith_core.knobs import K

_FOLD_LANES = slice(1, 1 + FOLDS)
_PACED_LANES = (0, 1 + FOLDS, 2 + FOLDS)
_MOST_WEIGHTS = 1 << 21
_MOST_FEATURES = 1 << 19
_MOST_CROSSES = K("crosses", 16)
_MOST_SIZES = 64


class FirstStage:
    def __init__(self, config: Config) -> None:
        self._named = config.crosses
        self._outputs = 1 if len(config.classes) == 2 else len(config.classes)
        self._room = min(_MOST_WEIGHTS // self._outputs, _MOST_FEATURES)
        self.rules = Rules(())
        self.priors, self.recency = Priors(), Recency()
        self.strengths: dict[int, float] = {}
        """For the strongest groups, about how much held-out loss each saves an example."""
        self.unit = 1.0
        """An ordinary example's weight."""
        self.sweeps = 0
        self._found: list[Rule] = []
        self._table = KeyTable.of(np.array([EVERY_EVENT]))
        self._weights = np.zeros((self._outputs, 1, LANES), np.float32)
        self._precisions = np.ones_like(self._weights)
        """How sure each weight is: its prior's precision and its examples' curvature."""
        self._newest_weights = np.ones(3, np.float32)
        self._unsearched = 0
        self._random = np.random.default_rng(0)

    def served(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys, and their weights by output."""
        return self._table.keys.copy(), self._weights[:, :, 0].copy()

    def refit(self, chunks: Sequence[Rows], new: int) -> np.ndarray:
        """Fit to all of `chunks`, whose last `new` rows are new. Returns their held-out log-odds."""
        count = sum(map(len, chunks))
        self.unit = float(joined(chunks, "weights").sum(dtype=np.float64) / joined(chunks, "boosts").sum())
        self._unsearched += new
        self.recency.settle()
        if new > count / 2:
            # Rules are chosen by what a model gets wrong, so first there has to be one.
            self._choose_rules(newest(chunks, search.ROWS), searching=False)
            held_out = self._fit(chunks, new, rounds=4)
            before = set(self.rules.rules)
            self._choose_rules(newest(chunks, search.ROWS), searching=True)
            return held_out if set(self.rules.rules) == before else self._fit(chunks, 0, rounds=4)
        if self._unsearched > count * K("research", 0.25):
            self._choose_rules(newest(chunks, search.ROWS), searching=True)
        return self._fit(chunks, new, rounds=1)

    def update(self, chunks: Sequence[Rows]) -> np.ndarray:
        """Learn from new rows alone. Returns their held-out log-odds."""
        room = max(2 * self._room - len(self._table), 0) // 4
        design = Design([chunk.keys for chunk in chunks], self.rules, room, self._table)
        labels, folds = joined(chunks, "labels"), joined(chunks, "folds")
        own = joined(chunks, "weights") / np.float32(self.unit)
        weights = _lane_weights(own, folds, self._newest_weights[:, None])
        self._unsearched += len(labels)

        before = len(self._table)
        places = self._table.add(design.keys)
        groups, members = _groups_of(design.keys)
        factors = feature_factors(design.keys, design.matrix, labels, weights, self._outputs)
        priors = self._prior(groups, members, factors)[:, places >= before]
        self._weights = np.concatenate([self._weights, np.zeros_like(priors)], axis=1)
        self._precisions = np.concatenate([self._precisions, priors], axis=1)

        start, precisions = self._weights.take(places, axis=1), self._precisions.take(places, axis=1)
        scores = design.scores(start)
        self._judge_paces(scores, labels, own)
        problem, moves = Problem(design.matrix, labels, weights, scores), np.zeros_like(start)
        curvatures = self._converge(problem, moves, precisions, most=2)
        self._weights[:, places], self._precisions[:, places] = start + moves, precisions + curvatures
        return _held_out(problem.scores(), folds)

    def _fit(self, chunks: Sequence[Rows], new: int, rounds: int) -> np.ndarray:
        design = Design([chunk.keys for chunk in chunks], self.rules, self._room)
        labels, folds = joined(chunks, "labels"), joined(chunks, "folds")
        own = joined(chunks, "weights") / np.float32(self.unit)
        paces = self.recency.weights(len(labels))
        weights = _lane_weights(own, folds, paces)
        places = self._table.find(design.keys)
        fitted = aligned_zeros((self._outputs, len(places), LANES), np.float32)
        self._weights.take(places, axis=1, out=fitted, mode="wrap")
        fitted[:, places == ABSENT] = 0
        scores = design.scores(fitted)
        if 0 < new < len(labels):
            self._judge_paces(scores[:, -new:], labels[-new:], own[-new:])

        groups, members = _groups_of(design.keys)
        factors = feature_factors(design.keys, design.matrix, labels, weights, self._outputs)
        problem = Problem(design.matrix, labels, weights, scores)
        for remaining in reversed(range(rounds)):
            precisions = self._prior(groups, members, factors)
            curvatures = self._converge(
                problem, fitted, precisions, most=K("sweeps", 3) if rounds == 1 else 6
            )
            problem.reweigh(weights[:, :1] - weights)
            gain = self._tune(problem, groups, members, fitted, precisions, curvatures, weights[:, 0].sum())
            if not remaining or gain < 1 + 1e-4 * len(labels):
                break
            problem.reweigh(weights)
        self._table, self._weights = KeyTable.of(design.keys), fitted
        self._precisions, self._newest_weights = precisions + curvatures, paces[:, -1]
        return _held_out(problem.scores(), folds)

    def _prior(self, groups: np.ndarray, members: np.ndarray, factors: np.ndarray) -> np.ndarray:
        precisions = factors * self.priors.precisions(groups)[members, None]
        precisions[:, 0] = _INTERCEPT
        return precisions

    def _converge(
        self, problem: Problem, weights: np.ndarray, precisions: np.ndarray, most: int
    ) -> np.ndarray:
        """Sweep until a sweep gains next to nothing. Returns the curvatures."""
        curvatures = np.empty_like(weights)
        for _ in range(most):
            order = self._random.permutation(weights.shape[1])
            gain = problem.sweep(order, weights, precisions, curvatures)[0]
            self.sweeps += 1
            if gain < K("tol", 2e-3) * curvatures[:, 0, 0].sum():
                break
        return curvatures

    def _tune(
        self,
        held_out: Problem,
        groups: np.ndarray,
        members: np.ndarray,
        fitted: np.ndarray,
        precisions: np.ndarray,
        curvatures: np.ndarray,
        total: float,
    ) -> float:
        """Step the priors, and note each group's strength. `held_out` weighs only the folds' own examples."""
        sums = np.zeros((3, len(groups)))
        for output in range(self._outputs):
            gaps, bends = held_out.compare(output)
            _derivatives(members, fitted[output], precisions[output], curvatures[output], gaps, bends, sums)
        slopes, bends, strengths = sums
        strongest = np.argsort(-strengths, kind="stable")[:256]
        self.strengths = dict(
            zip(groups[strongest].tolist(), (strengths[strongest] / total).tolist(), strict=True)
        )
        self.strengths.pop(CROSS, None)
        return self.priors.step(groups, slopes, bends)

    def _judge_paces(self, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        losses = [log_losses(against_the_rest(scores[:, :, lane].T), labels) for lane in _PACED_LANES]
        self.recency.judge(np.array(losses) * weights)

    def _choose_rules(self, rows: Rows, searching: bool) -> None:
        present, counts = np.unique(rows.keys[-20_000:].values >> np.uint64(VALUE_BITS), return_counts=True)
        commonest = present[np.argsort(-counts, kind="stable")].tolist()
        sizes = sorted([group for group in commonest if group & 3 == SIZE][:_MOST_SIZES])
        fixed = [Rule(group, shift) for group in sizes for shift in K("shifts", [DOUBLING])]
        fixed += named_rules(self._named, set(commonest))
        if searching and rows.weights.any():
            self._unsearched = 0
            keys, values = self.rules.expand(rows.keys)
            scores = Numbered(keys.starts, self._table.find(keys.values), values).scores(self._weights)
            seed = int(self._random.integers(1 << 32))
            ranked = search.promising_rules(
                rows, _held_out(scores, rows.folds), self.strengths, self.rules.rules, seed
            )
            added = [rule for gain, rule in ranked[: K("adds", 6)] if gain > K("least", 3.0)]
            kept = [rule for rule in self._found if self.strengths.get(rule.group, 0) > 0]
            kept.sort(key=lambda rule: -self.strengths[rule.group])
            self._found = (kept[: max(_MOST_CROSSES - len(added), _MOST_CROSSES - 2)] + added)[:_MOST_CROSSES]
        self.rules = Rules(list(dict.fromkeys(fixed + self._found)))


def _groups_of(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct groups, rising, and each key's place among them."""
    table = KeyTable()
    members = table.add(keys >> np.uint64(VALUE_BITS))
    order = table.keys.argsort()
    return table.keys[order].astype(np.int64), order.argsort()[members]


def _lane_weights(own: np.ndarray, folds: np.ndarray, paces: np.ndarray) -> np.ndarray:
    weights = np.empty((len(own), LANES), np.float32)
    weights[:] = (own * paces[0])[:, None]
    weights[np.arange(len(own)), 1 + folds] = 0
    weights[:, _PACED_LANES[1]], weights[:, _PACED_LANES[2]] = own * paces[1], own * paces[2]
    return weights


def _held_out(scores: np.ndarray, folds: np.ndarray) -> np.ndarray:
    return against_the_rest(scores[:, np.arange(len(folds)), 1 + folds].T)


from oddsmith_core.jit import kernel


@kernel
def _derivatives(
    members: np.ndarray,
    weights: np.ndarray,
    precisions: np.ndarray,
    curvatures: np.ndarray,
    gaps: np.ndarray,
    bends: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to each group the held-out loss's slope and bend in its log precision, and the loss it saves."""
    for i in range(1, len(members)):
        slope = bend = saved = 0.0
        for lane in range(1, 1 + FOLDS):
            weight = weights[i, lane]
            shrinkage = weight * precisions[i, lane] / (precisions[i, lane] + curvatures[i, lane])
            slope += gaps[i, lane] * shrinkage
            bend += bends[i, lane] * shrinkage**2
            saved += weight * (gaps[i, lane] + bends[i, lane] * weight / 2)
        sums[0, members[i]] += slope
        sums[1, members[i]] += bend
        sums[2, members[i]] += saved
