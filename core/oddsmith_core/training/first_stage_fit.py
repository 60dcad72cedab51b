"""Fitting the first stage, a maximum-entropy model, by SCGIS under Gaussian priors.

A `sweep` fits the whole window under the memory's prior. It fits eight models at once, one in each lane: the
one that serves, one without each fold, and two challengers (see `decay`). Each starts from its own
predecessor, so no fold has ever seen its held-out labels. An `update` fits a few examples under the last
fit's posterior.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from oddsmith_core.data.logits import against_the_rest, sigmoid, targets
from oddsmith_core.features.expansion import Expansion
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import LANES, aligned_zeros, load, smaller, store
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.maxent.design_matrix import Design, Groups
from oddsmith_core.maxent.solver import Solver
from oddsmith_core.model.first_stage import FirstStage
from oddsmith_core.training.admission import Admission, FitContext
from oddsmith_core.training.bursts import newest_burst
from oddsmith_core.training.delays import lag_of
from oddsmith_core.training.memory import Memory
from oddsmith_core.training.periods import Periods
from oddsmith_core.training.priors import Priors, out_of_fold_derivatives
from oddsmith_core.training.tuning import FOLDS
from oddsmith_core.training.window import WindowRows
from oddsmith_core.training.word_priors import WordPriors

CONTENDER_LANES = (0, 1 + FOLDS, 2 + FOLDS)
"""The lanes of the model that serves and of its two challengers. Lanes 1 to `FOLDS` are the folds."""
_STRONGEST = 256
_MOST_PASSES = 5
_GAIN_PER_PARAMETER = 0.05
"""Nats. Chance alone costs half a nat for each."""
_LARGEST_SQUARE = 2.0
"""Of a weight, beyond which the second order says little."""


@dataclass(frozen=True)
class Posterior:
    """A Gaussian for each weight of the first stage. The arrays have the shape of its weights."""

    first_stage: FirstStage
    priors: np.ndarray
    hessians: np.ndarray
    recurring: np.ndarray
    """The groups in which a value that is seen once becomes a feature."""


@dataclass(frozen=True)
class Scores:
    """Log-odds of the examples of a fit, of the shape (examples, outputs)."""

    in_sample: np.ndarray
    held_out: np.ndarray
    """By the fold that left each out, or by the model before an update."""
    leave_one_out: np.ndarray
    """Approximately (Rad and Maleki 2020), and kept between the other two."""


@dataclass(frozen=True)
class SweepResult:
    posterior: Posterior
    lane_models: FirstStage
    """All eight: its weights have the lanes as their last axis."""
    scores: Scores
    priors: Priors
    strengths: dict[int, float]
    memory: Memory
    """With the rows that leave."""


def sweep(
    context: FitContext,
    rows: WindowRows,
    contenders: np.ndarray,
    fair: np.ndarray,
    leaving: np.ndarray,
    expansion: Expansion,
    priors: Priors,
    memory: Memory,
    fades: np.ndarray,
    warm: FirstStage | None,
) -> SweepResult:
    """`contenders` are the rows' weights for the model and its challengers, and `fades` those of the memory.

    The priors are judged on the `fair` rows. A fit with no `warm` models to start from takes longer.
    """
    remembered = KeyTable.of(memory.keys)
    admission = Admission(context, remembered, priors, None)
    keys, present = rows.keys, rows.labels >= 0
    if not present.all():
        keys = Ragged.from_lengths(keys.lengths * present, keys[present].values)
    periods = Periods()
    if context.outputs == 1 and context.tuning.period_intercepts:
        periods = _periods_of(rows, contenders[0])
    design = Design(chain(expansion.parts(keys, rows.times), periods.parts()), len(rows), admission)
    own, places = slice(len(design.keys) - periods.count), remembered.find(design.keys)

    tails = periods.factors(rows.labels, contenders[0])
    if rows.are_texts:
        # A burst of messages is explained by their words, which must learn from it.
        tails[:] = 1
    lanes = _LaneModels(context, design, expansion, rows, contenders, tails)
    lanes.start(memory, places, fades, priors, warm)
    # A burst may lie in two folds, and each half would then vouch for what was learned from the other.
    shares = fair * tails[periods.codes] if periods.count else fair
    for _ in range(3 if warm else 8):
        derivatives = lanes.fit(priors, shares)
        priors, gain = priors.step(design.groups, derivatives, longest=0.5 if warm else 1.0)
        if periods.count:
            intercepts, hessians = lanes.weights[0, own.stop :, 0], lanes.hessians[0, own.stop :]
            priors = priors.with_periods(intercepts * np.sqrt(tails), hessians / tails)
        if gain < 3 + 4 * context.tuning.tolerance * lanes.hessians[:, 0].sum():
            break

    solver, fitted = lanes.solver, lanes.weights
    held_out = against_the_rest(solver.scores(1 + rows.folds)) - periods.intercepts(fitted, 1 + rows.folds)
    offsets, precisions = periods.intercepts(fitted, 0), lanes.priors + lanes.hessians
    scores = _scores(design, solver, offsets, precisions, held_out, rows.labels, contenders[0])

    # The memory's other features keep the weights that it gives them.
    memory = memory.faded(float(fades[0]), memory.time)
    others = np.delete(np.arange(len(remembered)), places[places != ABSENT])
    in_window = fitted[:, own, 0], lanes.priors[:, own], lanes.hessians[:, own]
    in_memory = _remembered(memory, others, priors, context.outputs)
    weights, precisions, hessians = map(np.hstack, zip(in_window, in_memory, strict=True))
    table = KeyTable.of(np.append(design.keys[own], memory.keys[others]))
    posterior = Posterior(FirstStage(expansion, table, weights), precisions, hessians, admission.recurring)

    if context.tuning.memory and leaving.any():
        lane, named = np.zeros(len(rows), np.uint8), slice(1, own.stop)
        sums = np.stack(
            [solver.compare(output, lane, leaving)[named, 0] for output in range(context.outputs)]
        )
        memory = memory.plus(
            design.keys[named], weights[:, named], sums[..., 0], sums[..., 1], 2 * context.capacity
        )
    strongest = np.argsort(-derivatives[2], kind="stable")[:_STRONGEST]
    strengths = dict(
        zip(design.groups.distinct[strongest].tolist(), derivatives[2, strongest].tolist(), strict=True)
    )
    lane_models = FirstStage(expansion, KeyTable.of(design.keys[own]), np.ascontiguousarray(fitted[:, own]))
    return SweepResult(posterior, lane_models, scores, priors, strengths, memory)


def _periods_of(rows: WindowRows, weights: np.ndarray) -> Periods:
    """A burst that the level leaves out gets no period of its own, so that its values learn from it."""
    order, placing = rows.with_ties_shuffled(weights > 0), weights.copy()
    placing[order[len(order) - newest_burst(rows, order) :]] = 0
    return Periods.of(rows.times, rows.labels, placing, lag_of(rows, weights))


class _LaneModels:
    """The eight models of a sweep. Their arrays are the largest of a retrain, so they change in place."""

    solver: Solver
    priors: np.ndarray
    hessians: np.ndarray
    """After `fit`, for the model that serves: each weight's prior precision, and that from all examples."""

    def __init__(
        self,
        context: FitContext,
        design: Design,
        expansion: Expansion,
        rows: WindowRows,
        contenders: np.ndarray,
        tails: np.ndarray,
    ) -> None:
        """`tails` are factors on the precisions of the last features, the periods' intercepts."""
        self._context, self._design, self._expansion, self._rows = context, design, expansion, rows
        self._examples = _by_lane(contenders)
        self._examples[np.arange(len(rows)), 1 + rows.folds] = 0
        self._words = WordPriors(design, rows.labels, self._examples, context.outputs)
        self._tails = np.append(np.ones(len(design.keys) - len(tails), np.float32), tails)
        self.weights = aligned_zeros((context.outputs, len(design.keys), LANES), np.float32)

    def start(
        self, memory: Memory, places: np.ndarray, fades: np.ndarray, priors: Priors, warm: FirstStage | None
    ) -> None:
        """From the `warm` models' weights, or else from the memory's. `places` are the features' in it."""
        design = self._design
        self._old_hessians, self._old_weighted_means = (
            _gathered(each, places, self._context.outputs)[..., None] * _by_lane(fades[:, None])[0]
            if len(memory.keys)
            else np.zeros((1, 1, 1), np.float32)
            for each in (memory.hessians, memory.weighted_means)
        )
        precisions, weighted_means = self._prior(priors)
        self.weights[:] = weighted_means / (precisions + self._old_hessians)
        if warm:
            found = warm.table.find(design.keys)
            self.weights[:, found != ABSENT] = warm.weights[:, found[found != ABSENT]]
        scores = design.products(self.weights)
        self.solver = Solver(design.fields, design.matrix, self._rows.labels, self._examples, scores)

    def fit(self, priors: Priors, shares: np.ndarray) -> np.ndarray:
        """Under these priors and the memory. Returns `out_of_fold_derivatives`, with these `shares`."""
        weights, groups, (own, weighted_means) = self.weights, self._design.groups, self._prior(priors)
        precisions = np.add(own, self._old_hessians, out=np.empty_like(weights))
        # The solver's prior has the mean 0.
        weights -= weighted_means / precisions
        hessians = _converge(self._context, self.solver, weights, precisions)
        _recentre(self._design, self._rows.labels, self._examples[:, 0], weights, precisions)
        weights += weighted_means / precisions
        self.priors, self.hessians = own[..., 0].copy(), hessians[..., 0] + self._old_hessians[..., 0]
        precisions += hessians
        shrinkages = np.divide(own, precisions, out=precisions)
        derivatives = out_of_fold_derivatives(
            self.solver, self._rows.folds, shares, groups, weights, shrinkages
        )
        derivatives[:, np.isin(groups.distinct, [0, *self._expansion.changes.groups])] = 0
        return derivatives

    def _prior(self, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
        """Each weight's own precision, and its mean times its precision, with the memory's."""
        groups = self._design.groups
        precisions = _precisions(self._context, priors, groups, self._expansion)[groups.members] * self._tails
        weighted_means = self._words.added_to(self._old_weighted_means, precisions)
        return self._words.factors * precisions[:, None], weighted_means


def _remembered(
    memory: Memory, places: np.ndarray, priors: Priors, outputs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights of some of the memory's features, their priors' precisions, and their Hessians."""
    groups = Groups(memory.keys[places])
    precisions = np.tile(priors.of(groups)[groups.members], (outputs, 1))
    hessians, weighted_means = (
        _gathered(each, places, outputs) for each in (memory.hessians, memory.weighted_means)
    )
    return weighted_means / (precisions + hessians), precisions, hessians


def update(
    context: FitContext,
    rows: WindowRows,
    weights: np.ndarray,
    before: Posterior,
    priors: Priors,
    fade: float,
    level: float,
) -> tuple[Posterior, Scores]:
    """Learn from these rows alone. The Hessians of the posterior `before` are multiplied by `fade`."""
    first = before.first_stage
    admission = Admission(context, first.table, priors, before.recurring)
    design = Design(first.expansion.parts(rows.keys, rows.times), len(rows), admission)
    places = first.table.find(design.keys)
    lane_weights = np.repeat(weights[:, None], LANES, axis=1)
    factors = WordPriors(design, rows.labels, lane_weights, context.outputs).factors[..., 0]
    own_precisions = (
        factors * _precisions(context, priors, design.groups, first.expansion)[design.groups.members]
    )
    own_precisions[:, places != ABSENT] = before.priors[:, places[places != ABSENT]]
    start, old_hessians = (
        _gathered(each, places, context.outputs) for each in (first.weights, before.hessians)
    )
    precisions = own_precisions + np.float32(context.tuning.precision_factor * fade) * old_hessians

    offsets = first.averages.of(rows.keys)
    sums = design.products(start) + offsets
    solver = Solver(
        design.fields, design.matrix, rows.labels, lane_weights, _in_lanes(sums + np.float32(level))
    )
    moves = aligned_zeros((*start.shape, LANES), np.float32)
    hessians = _converge(context, solver, moves, _in_lanes(precisions))[..., 0]
    held_out = against_the_rest(sums.T)
    scores = _scores(design, solver, np.float32(level), precisions + hessians, held_out, rows.labels, weights)

    new = np.flatnonzero(places == ABSENT)
    places[new] = len(first.table) + np.arange(len(new))
    means, all_priors, all_hessians = (
        np.hstack([old, np.zeros((context.outputs, len(new)), np.float32)])
        for old in (first.weights, before.priors, before.hessians)
    )
    all_hessians *= np.float32(fade)
    means[:, places] += moves[..., 0]
    all_hessians[:, places] += hessians
    all_priors[:, places[new]] = own_precisions[:, new]
    first = replace(first, table=first.table.plus(design.keys[new]), weights=means)
    return Posterior(first, all_priors, all_hessians, before.recurring), scores


def _precisions(context: FitContext, priors: Priors, groups: Groups, expansion: Expansion) -> np.ndarray:
    """Each group's. That of change points is fixed, since no fold can judge it."""
    precisions = priors.of(groups)
    precisions[np.isin(groups.distinct, expansion.changes.groups)] = context.tuning.change_precision
    return precisions


def _converge(context: FitContext, solver: Solver, weights: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Sweep until a sweep gains next to nothing. Returns the Hessians."""
    hessians = np.zeros_like(weights)
    for _ in range(_MOST_PASSES):
        gain = solver.sweep(context.random, weights, precisions, hessians)[0]
        parameters = (hessians[..., 0] / (hessians[..., 0] + precisions[..., 0])).sum()
        if gain < min(context.tuning.tolerance * hessians[:, 0, 0].sum(), _GAIN_PER_PARAMETER * parameters):
            break
    return hessians


def _scores(
    design: Design,
    solver: Solver,
    offsets: np.ndarray | np.float32,
    precisions: np.ndarray,
    held_out: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> Scores:
    """`offsets` are the part of the solver's scores that is not served."""
    log_odds = against_the_rest(solver.scores(np.zeros(len(labels), np.uint8)))
    residuals = weights[:, None] * (targets(labels, len(precisions)) - sigmoid(log_odds))
    in_sample, held_out = (log_odds - offsets).astype(np.float32), held_out.astype(np.float32)
    influences = residuals * design.products(1 / precisions, power=2).T
    between = np.minimum(in_sample, held_out), np.maximum(in_sample, held_out)
    return Scores(in_sample, held_out, np.clip(in_sample - influences, *between).astype(np.float32))


def _by_lane(contenders: np.ndarray) -> np.ndarray:
    """From a row for the model and each challenger, a column for each lane."""
    return np.ascontiguousarray(contenders.astype(np.float32)[[0] * (1 + FOLDS) + [1, 2]].T)


def _in_lanes(values: np.ndarray) -> np.ndarray:
    return np.repeat(values[..., None], LANES, axis=-1)


def _gathered(values: np.ndarray, places: np.ndarray, outputs: int) -> np.ndarray:
    """The columns at `places`, and zeros where those are `ABSENT`."""
    if not values.size:
        return np.zeros((outputs, len(places)), np.float32)
    return values.take(places, axis=1) * (places != ABSENT)


def _recentre(
    design: Design, labels: np.ndarray, weights: np.ndarray, moves: np.ndarray, precisions: np.ndarray
) -> None:
    """Move to the intercept the mean effect of each group of which every example has just one feature.

    That changes no example's score, so sweeps would take very long to do it. But it decides the score of a
    value that is new. The mean is that of the probabilities, to the second order: for a rare class the mean
    of the log-odds lies below it, and every new campaign would start too low.
    """
    groups, members = design.groups, design.groups.members
    whole = (np.bincount(members, design.counts) >= np.count_nonzero(labels >= 0)) & (groups.is_word == 0)
    whole[members[design.valued]] = whole[members[0]] = False
    rates = np.bincount(labels.clip(0), weights, max(len(moves), 2))[-len(moves) :] / weights.sum()
    for output, rate in enumerate(rates):
        _move_means(members, whole, np.float32(0.5 - rate), moves[output], precisions[output])


@kernel
def _move_means(
    members: np.ndarray, whole: np.ndarray, convexity: np.float32, moves: np.ndarray, precisions: np.ndarray
) -> None:
    means, totals = np.zeros((len(whole), LANES), np.float32), np.zeros((len(whole), LANES), np.float32)
    for i, group in enumerate(members):
        move = load(moves, i)
        effect = move + smaller(move * move, _LARGEST_SQUARE) * convexity
        store(means, group, load(means, group) + effect * load(precisions, i))
        store(totals, group, load(totals, group) + load(precisions, i))
    for group in range(len(whole)):
        store(means, group, load(means, group) / load(totals, group) * np.float32(whole[group]))
        store(moves, 0, load(moves, 0) + load(means, group))
    for i, group in enumerate(members):
        store(moves, i, load(moves, i) - load(means, group))
