"""What is chosen before a sweep, from the models of the last one: the decay, and the features to make."""

from dataclasses import replace

import numpy as np

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.data.config import Config
from oddsmith_core.data.feature_keys import groups_of
from oddsmith_core.data.logits import against_the_rest, log_losses, sigmoid, targets
from oddsmith_core.features.crosses import Cross, named_crosses
from oddsmith_core.features.expansion import CYCLES, Expansion
from oddsmith_core.features.splines import Splines
from oddsmith_core.model.first_stage import FirstStage
from oddsmith_core.training import cross_search
from oddsmith_core.training.admission import FitContext
from oddsmith_core.training.audits import Audits
from oddsmith_core.training.decay import Decay
from oddsmith_core.training.first_stage_fit import CONTENDER_LANES
from oddsmith_core.training.pair_search import repeating_pairs
from oddsmith_core.training.state import State
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.window import WindowRows

_SURVEYED_ROWS, _SURVEYED_KEYS = 4000, 200_000
_JUDGED_SHARE, _FEWEST_JUDGED = 0.1, 500
_FEWEST_CYCLES = 2
_SEARCHED_CLASSES = 3


def expansion_of(state: State, rows: WindowRows, config: Config, tuning: Tuning) -> Expansion:
    surveyed = rows.spaced(min(_SURVEYED_ROWS, rows.affordable(_SURVEYED_KEYS) + 100))
    sample, times = rows.keys[surveyed], np.sort(np.append(rows.times[surveyed], rows.times.max()))
    # Until a cycle has come round again, its values would only stand for stretches of time. A break in the
    # traffic, as after a seed, shows nothing of it.
    span = float(times[-1] - np.diff(times).max()) - state.since
    cycles = [cycle for cycle in CYCLES if tuning.cycles and span >= _FEWEST_CYCLES * cycle.seconds]
    crosses = [Cross.of(*sides) for sides in state.crosses]
    if config.crosses:
        present = {*np.unique(groups_of(sample.values)).tolist(), *(cycle.group for cycle in cycles)}
        crosses += named_crosses(config.crosses, present)
    splines = Splines.fit(sample) if tuning.splines else Splines()
    return Expansion([*dict.fromkeys(crosses)], splines, len(cycles), [*dict.fromkeys(state.changes)])


def search_crosses(
    state: State, lane_models: FirstStage, rows: WindowRows, weights: np.ndarray, context: FitContext
) -> State:
    """With the crosses and the counted pairs that best mend the folds' errors on the newest rows."""
    newest = rows.in_time_order(weights > 0)[
        -cross_search.rows_to_read(len(rows.keys.values) // len(rows) + 1) :
    ]
    rows, weights = rows[newest], weights[newest] / (weights[newest].mean() + 1e-30)
    sums = lane_models.sums(rows.keys, rows.times)[:, np.arange(len(rows)), 1 + rows.folds]
    log_odds, positive = against_the_rest(sums.T), targets(rows.labels, context.outputs)
    residuals = []
    for output in np.argsort(-positive.sum(axis=0), kind="stable")[:_SEARCHED_CLASSES]:
        shift = matching_shift(log_odds[:, output], weights, float(weights @ positive[:, output]))
        chances = sigmoid(log_odds[:, output] + shift)
        residuals.append(
            weights[:, None] * np.column_stack([positive[:, output] - chances, chances * (1 - chances)])
        )
    expansion, found = lane_models.expansion, [Cross.of(first, second) for first, second in state.crosses]
    strengths = dict(state.strengths)
    for group, sources in expansion.sources.items():
        if len(sources) == 1:
            strengths[sources[0]] = strengths.get(sources[0], 0.0) + strengths.get(group, 0.0)
    features, taken = expansion.crossable(rows.keys, rows.times), [*found, *expansion.crosses]
    ranked = cross_search.ranked_crosses(
        features, np.array(residuals, np.float32), rows.folds, strengths, taken, context.random
    )
    found = cross_search.next_crosses(found, ranked, strengths, context.tuning.most_crosses)
    if context.outputs == 1:
        state = replace(
            state, pairs=repeating_pairs(rows.keys, residuals[0], state.pairs, context.tuning.most_pairs)
        )
    return replace(state, crosses=tuple((cross.first, cross.second) for cross in found))


def judge_decay(
    decay: Decay,
    lane_models: FirstStage,
    window: WindowRows,
    weights: np.ndarray,
    swept: np.ndarray,
    known: int,
) -> Decay:
    """After the rows that came next.

    `swept` are the weights with which the `lane_models` saw the first rows.
    """
    unseen = weights > 0
    unseen[: len(swept)] &= swept < weights[: len(swept)] / 10
    following = window.in_time_order(unseen)[: max(int(_JUDGED_SHARE * len(swept)), _FEWEST_JUDGED)]
    rows, weights = window[following], weights[following]
    if not weights.any():
        return decay
    sums, losses = lane_models.sums(rows.keys, rows.times), []
    for lane in CONTENDER_LANES:
        log_odds = against_the_rest(sums[:, :, lane].T)
        if len(sums) == 1:
            # The level is tracked apart, so it is no reason to forget.
            log_odds = log_odds + matching_shift(log_odds[:, 0], weights, float(weights @ (rows.labels == 1)))
        losses.append(weights * log_losses(log_odds, rows.labels))
    return decay.judged(np.array(losses), known, len(window))


def decayed_weights(
    decay: Decay, rows: WindowRows, weights: np.ndarray, audits: Audits, known: int, new: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the model and its challengers: the rows' weights, the model's newest, and the memory's fade."""
    rates = decay.rates(known, len(rows)).astype(np.float32)
    later = np.zeros(len(rows), np.int64)
    order = rows.in_time_order(weights > 0)
    later[order] = np.arange(len(order))[::-1]
    fades = np.exp2(np.outer(rates, -later.astype(np.float32)))
    fades *= weights > 0
    # They add up to the effective number of examples, so that one prior suits all three.
    newest = fades.sum(axis=1) / (fades * fades).sum(axis=1)
    fades *= newest[:, None] * weights * audit_factors(decay, rows, audits)
    # The memory has faded at the model's own rate while its examples were in the window.
    of_memory = np.exp2(-max(new, 0) * rates - np.maximum((len(rows) - new) * (rates - rates[0]), -2))
    return fades, newest[0], of_memory


def audit_factors(decay: Decay, rows: WindowRows, audits: Audits) -> np.ndarray:
    """On the rows' weights, for the model and its challengers."""
    if not audits.biased:
        return np.ones((3, 1), np.float32)
    return np.stack([audits.factors(rows), rows.audited])[[int(decay.audits_alone), 1, 0]]
