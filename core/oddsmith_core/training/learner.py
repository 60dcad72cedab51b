"""From the learner's state and the window to a candidate model and the next state. Neither is changed.

    weights    each example's worth, given how long labels take                `weighting`, `delays`
               and who gave them                                               `reporters`
    features   splines, cycles and crosses                                     `cross_search`
    first      a maximum-entropy model, under the memory's prior               `first_stage_fit`, `memory`
    later      curves, trees and the normalizers, cross-fitted                 `cross_fitting`
    level      what the newest labels say beyond all that                      `tracking`

A *sweep* does all of this over the whole window. An *update* fits the first stage to what has changed since
the last retrain, and tracks the level.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oddsmith_core.calibration.quantiles import Calibration
from oddsmith_core.data.config import Config
from oddsmith_core.data.logits import log_losses, logit, outputs_for
from oddsmith_core.maxent.design_matrix import Groups
from oddsmith_core.model.first_stage import FirstStage, Variances
from oddsmith_core.model.model import Model
from oddsmith_core.model.predict import Predictor
from oddsmith_core.training import cross_fitting, first_stage_fit, preparation, tracking
from oddsmith_core.training.admission import FitContext
from oddsmith_core.training.audits import Audits
from oddsmith_core.training.candidate import Candidate, FitCache, LastSweep
from oddsmith_core.training.decay import Decay
from oddsmith_core.training.delays import now_of
from oddsmith_core.training.field_effects import field_effects
from oddsmith_core.training.first_stage_fit import Posterior, SweepResult
from oddsmith_core.training.reporters import ReportWeights
from oddsmith_core.training.stacker_fit import StackerContext
from oddsmith_core.training.state import State
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.weighting import WeightScale, describe_delays, with_delays
from oddsmith_core.training.window import Window, WindowRows

_FEATURE_BYTES = 256
"""For each output: the bytes that a sweep needs for one feature of the window and two of the memory."""
_CONTEXT_ROWS = 200
_LARGEST_LOG_ODDS = 2.0
_MATURE = 0.95
_WARM_GROWTH = 2.5
"""A sweep starts from the last one unless the examples have since grown by more than this factor."""


class TooEarly(Exception):
    """No model can be made of the window yet."""


class _Sample(NamedTuple):
    """The window's rows as a sweep takes them."""

    rows: WindowRows
    weights: np.ndarray
    fair: np.ndarray
    """Which are of a sample that can calibrate."""
    leaving: np.ndarray
    scale: WeightScale
    audits: Audits
    immature: float


@dataclass(frozen=True)
class Learner:
    config: Config
    tuning: Tuning
    reports: ReportWeights

    def sweep(
        self, state: State, last: FitCache | None, live: Predictor | None, window: Window, number: int
    ) -> Candidate:
        """The window must hold two classes."""
        context, known = self._context(number), state.remembered + len(window.rows)
        state, sample = self._sample(state, last, live, window)
        rows, weights, fair, leaving, scale, audits, immature = sample
        previous = last.sweep if last else None
        state, swept, newest = self._sweep_first_stage(state, previous, sample, known, context)
        remembered = state.remembered + int(np.count_nonzero(leaving & (weights > 0)))
        state = replace(state, remembered=remembered, history=state.history.plus(number, known))

        # Earlier models did not correct for biased labels, so their served scores cannot calibrate this one.
        # And counts of the mistakes that users report say more about the last model than about the traffic.
        served, counted = not audits.biased, not (audits.biased or self.reports.current)
        scores, first, tuning = swept.scores, swept.posterior.first_stage, self.tuning
        stacker = live.model.stacker if live else None
        most = tuning.tree_rows if stacker and len(stacker.forest.steps) else tuning.stacker_rows
        held_out, chosen = cross_fitting.held_out_of(
            rows, weights * fair, scores.held_out, state, served, counted, most, tuning, context.random
        )
        basis = StackerContext(state.strengths, first.expansion.cycles, state.pairs, now_of(rows))
        model, figures = cross_fitting.fit_later_stages(
            self._model_of(first, scale), held_out, basis, tuning, context.random
        )
        averages, importance = field_effects(
            rows, weights * fair, swept.lane_models, model.stacker, context.random
        )
        first = replace(first, averages=averages)

        tracked, recent = np.full(len(rows), np.nan, np.float32), slice(chosen.min(), None)
        predictor = Predictor(model, first)
        tracked[recent] = self._tracked(
            predictor, state, rows[recent], scores.leave_one_out[recent], fair[recent]
        )
        level = tracking.present_level(rows, tracked, weights, basis.now)

        rate, kept = float(state.decay.rates(known, len(rows))[0]), ~leaving
        figures = {
            **figures,
            **importance,
            "calibrated_by_audits": audits.enough,
            "biased_labels": audits.biased,
            "trained_on_audits_alone": state.decay.audits_alone,
            "priors": dict(zip(("values", "words"), np.exp(state.priors.levels).tolist(), strict=True)),
            "half_life": round(1 / rate) if rate else None,
        }
        sweep = LastSweep(
            model=model,
            lane_models=swept.lane_models,
            figures=figures,
            level=level.shift,
            immature=immature,
            positive_share=float(np.mean(rows.labels > 0)),
            scale=scale,
            audits=audits,
            newest=newest,
            rate=rate,
            revised=window.revised,
            weights=weights[kept],
            agreeing=(log_losses(scores.held_out, rows.labels) < math.log(2))[kept],
        )
        posterior = replace(swept.posterior, first_stage=first)
        fit = FitCache(sweep, posterior, level, rows.labels[kept], sweep.weights, tracked[kept])
        optimism = scores.in_sample - scores.leave_one_out
        return self._candidate(state, fit, window, number, weights, fair, optimism, leaving)

    def update(self, state: State, last: FitCache, window: Window, number: int) -> Candidate:
        rows, context, sweep, old = (
            self.reports.stripped(window.rows),
            self._context(number),
            last.sweep,
            len(last.labels),
        )
        first = last.posterior.first_stage
        first = replace(first, expansion=first.expansion.with_changes(state.changes))
        state, delay_weights = self._with_delays(state, rows, first, last.level.shift, sweep=False)
        whole = sweep.scale.weights(rows) * self.reports.factors
        weights, fair, recent = (
            whole * delay_weights,
            ~self.reports.chosen,
            slice(max(old - _CONTEXT_ROWS, 0), None),
        )
        fair[recent] &= self._fair(rows[recent], weights[recent], sweep.audits)

        gained, lost = last.gained(rows, weights), last.lost(rows) * (context.outputs == 1)
        chosen, changed, gains = _to_learn(rows, gained, lost, whole, first, last.level.shift, context.random)
        posterior, optimism = (
            replace(last.posterior, first_stage=first),
            np.zeros((len(rows), context.outputs), np.float32),
        )
        # A new row that is not learned from yet keeps the score that it was served with.
        log_odds = logit(rows.served["expected"][old:, None])
        if len(chosen):
            gains *= sweep.newest * preparation.audit_factors(state.decay, changed, sweep.audits)[0]
            fade = 2 ** ((old - len(rows)) * sweep.rate)
            posterior, scores = first_stage_fit.update(
                context, changed, gains.astype(np.float32), posterior, state.priors, fade, last.level.shift
            )
            optimism[chosen] = scores.in_sample - scores.leave_one_out
            log_odds[chosen[chosen >= old] - old] = scores.leave_one_out[chosen >= old, :1]

        predictor = Predictor(sweep.model, first)
        tracked = np.append(last.tracked, self._tracked(predictor, state, rows[old:], log_odds, fair[old:]))
        level = tracking.present_level(rows, tracked, weights, now_of(rows))
        learned = np.where(gained > 0, weights, weights - gained)
        fit = FitCache(sweep, posterior, level, rows.labels.copy(), learned, tracked)
        return self._candidate(state, fit, window, number, weights, fair, optimism, None)

    def _sample(
        self, state: State, last: FitCache | None, live: Predictor | None, window: Window
    ) -> tuple[State, _Sample]:
        rows, level = self.reports.stripped(window.rows), last.level.shift if last else 0.0
        scale = WeightScale.fit(rows, self.tuning)
        state, delay_weights = self._with_delays(
            state, rows, live.first_stage if live else None, level, sweep=True
        )
        weights = scale.weights(rows) * self.reports.factors * delay_weights
        if np.count_nonzero(np.bincount(rows.labels[weights > 0])) < 2:
            raise TooEarly("The slower labels have not come yet for any event of the window.")
        audits = Audits(rows, last.sweep.agreeing if last else rows.audited[:0])
        fair = self._fair(rows, weights, audits) & ~self.reports.chosen
        if not cross_fitting.enough_to_calibrate(rows.labels[fair & (weights > 0)]):
            fair[:] = True
        leaving, left = window.leaving(delay_weights >= 0.5)
        immature = float(np.mean(delay_weights < _MATURE))
        return replace(state, left=left), _Sample(rows, weights, fair, leaving, scale, audits, immature)

    def _sweep_first_stage(
        self, state: State, last: LastSweep | None, sample: _Sample, known: int, context: FitContext
    ) -> tuple[State, SweepResult, np.ndarray]:
        """Choose the decay and the crosses, and fit. Also returns the decay's weight for the newest row."""
        (rows, weights, fair, leaving, _, audits, _), tuning = sample, self.tuning
        now = float(rows.times.max())
        warm = last.lane_models if last and _WARM_GROWTH * state.known >= known else None
        decay = state.decay if state.decay.biased == audits.biased else Decay(biased=audits.biased)
        if last and warm and tuning.decay:
            decay = preparation.judge_decay(decay, warm, rows, weights * fair, last.weights, known)
        contenders, newest, fades = preparation.decayed_weights(
            decay, rows, weights, audits, known, known - state.known
        )
        if len(state.memory.keys):
            fades = fades * 2 ** (min(state.memory.time - now, 0) / tuning.memory_half_life)
        memory = replace(state.memory, time=now)
        state = replace(state, decay=decay, since=min(state.since, float(rows.times.min())))

        def fitted(state: State, warm: FirstStage | None) -> SweepResult:
            expansion = preparation.expansion_of(state, rows, self.config, tuning)
            past = leaving & ~rows.waiting, expansion, state.priors, memory, fades
            return first_stage_fit.sweep(context, rows, contenders, fair | audits.enough, *past, warm)

        # Crosses are found in what a model gets wrong, so first there has to be one.
        swept, crosses = None if warm else fitted(state, None), state.crosses
        if swept:
            state, warm = replace(state, priors=swept.priors, strengths=swept.strengths), swept.lane_models
        if warm and known - state.searched > len(rows) / 4:
            state = preparation.search_crosses(
                replace(state, searched=known), warm, rows, contenders[0] * fair, context
            )
        if not swept or state.crosses != crosses:
            swept = fitted(state, warm)
        state = replace(state, memory=swept.memory, priors=swept.priors, strengths=swept.strengths)
        return state, swept, newest

    def _tracked(
        self, predictor: Predictor, state: State, rows: WindowRows, log_odds: np.ndarray, fair: np.ndarray
    ) -> np.ndarray:
        if len(self.config.classes) > 2 or not self.tuning.level:
            return np.full(len(rows), np.nan, np.float32)
        return np.where(fair, tracking.calibrated(predictor, rows, log_odds, state.history), np.nan)

    def _context(self, number: int) -> FitContext:
        outputs = outputs_for(len(self.config.classes))
        capacity = self.config.model_bytes // (_FEATURE_BYTES * outputs)
        return FitContext(outputs, capacity, self.tuning, np.random.default_rng(number))

    def _with_delays(
        self, state: State, rows: WindowRows, first_stage: FirstStage | None, level: float, sweep: bool
    ) -> tuple[State, np.ndarray]:
        if not self.tuning.delays:
            return state, (~rows.waiting).astype(np.float32)
        return with_delays(state, rows, self.config, first_stage, level, sweep)

    def _fair(self, rows: WindowRows, weights: np.ndarray, audits: Audits) -> np.ndarray:
        if audits.enough:
            return rows.audited.copy()
        if self.config.unlabelled == "negative" or not self.tuning.fairness:
            return np.ones(len(rows), np.bool_)
        return cross_fitting.fair_rows(rows, weights)

    def _model_of(self, first: FirstStage, scale: WeightScale) -> Model:
        """With no later stage, and no number yet."""
        crosses, none = np.array(first.expansion.crosses, np.int64).reshape(-1, 4), Calibration.none()
        model = Model(
            0, self.config.classes, -1, scale.unit, crosses, first.table.keys, first.weights, none, none
        )
        return replace(
            model,
            splines=first.expansion.splines,
            cycles=first.expansion.cycles,
            largest_weight=scale.largest,
        )

    def _candidate(
        self,
        state: State,
        fit: FitCache,
        window: Window,
        number: int,
        weights: np.ndarray,
        fair: np.ndarray,
        optimism: np.ndarray,
        leaving: np.ndarray | None,
    ) -> Candidate:
        first = fit.posterior.first_stage
        model = replace(
            fit.sweep.model.at_level(fit.level.shift),
            number=number,
            position=window.position,
            keys=first.table.keys,
            weights=first.weights,
            averages=first.averages,
            changes=first.expansion.changes.points,
            variances=_variances(fit.posterior, state) if self.config.uncertainty else None,
        )
        figures = fit.sweep.figures | {
            "examples": int(np.count_nonzero(window.rows.labels >= 0)),
            "remembered": state.remembered,
            "features": len(model.keys) - 1,
            "level": fit.level.shift,
            "delays": describe_delays(state, self.config),
            "swept_whole_window": leaving is not None,
        }
        return Candidate(Predictor(model, first), figures, state, fit, weights, fair, optimism, leaving)


def _variances(posterior: Posterior, state: State) -> Variances:
    groups = Groups(posterior.first_stage.table.keys)
    return Variances(
        1 / (posterior.priors[-1] + posterior.hessians[-1]), groups.distinct, 1 / state.priors.of(groups)
    )


def _to_learn(
    rows: WindowRows,
    gained: np.ndarray,
    lost: np.ndarray,
    whole: np.ndarray,
    first_stage: FirstStage,
    level: float,
    random: np.random.Generator,
) -> tuple[np.ndarray, WindowRows, np.ndarray]:
    """What an update learns from: the indices of some rows, the rows, and their weights.

    A row counts for the weight that it has `gained`. Gains that are small beside its `whole` are sampled.
    """
    gained = gained.clip(0)
    change = gained + lost
    chosen = np.flatnonzero(change)
    chances = np.minimum(2 * change[chosen] / np.maximum(whole[chosen], lost[chosen]), 1)
    drawn = random.random(len(chosen)) < chances
    chosen, chances = chosen[drawn], chances[drawn]
    newest = len(chosen) and chosen[0] + len(chosen) == len(rows)
    changed, weights = rows[chosen[0] :] if newest else rows[chosen], gained[chosen]
    if len(losing := np.flatnonzero(lost[chosen])):
        # A positive whose weight is the odds has the opposite gradient of a negative, and so takes it back.
        log_odds = first_stage.sums(changed.keys[losing], changed.times[losing])[0] + level
        weights[losing] += lost[chosen[losing]] * np.exp(np.minimum(log_odds, _LARGEST_LOG_ODDS))
        changed = replace(changed, labels=np.where(lost[chosen] > 0, np.int16(1), changed.labels))
    return chosen, changed, weights / chances
