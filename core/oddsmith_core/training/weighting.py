"""What each example is worth: its own weight, capped and in units of an ordinary one, times its delay's."""

import math
from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.calibration.level import matching_shift
from oddsmith_core.data.config import Config
from oddsmith_core.data.logits import against_the_rest, sigmoid
from oddsmith_core.model.first_stage import FirstStage
from oddsmith_core.training import delays
from oddsmith_core.training.cross_search import single_valued
from oddsmith_core.training.state import State
from oddsmith_core.training.tuning import Tuning
from oddsmith_core.training.window import WindowRows

_DELAY_CANDIDATES, _SAMPLED_ROWS = 12, 4000
_SHARES = {"median": 0.5, "p90": 0.9}


@dataclass(frozen=True)
class WeightScale:
    unit: float
    """The weight that counts as one example."""
    largest: float
    thinning: float = 1.0
    """With two classes: the mean weight of a negative over that of a positive, if it is more."""

    @classmethod
    def fit(cls, rows: WindowRows, tuning: Tuning) -> "WeightScale":
        """The unit is a mean weight in which a rare class's examples count most.

        Where a log keeps one negative in a hundred and weighs it to match, that is near a positive's weight.
        The plain mean would make each positive a hundredth of an example, and the priors would drown them.
        """
        present = rows.weights > 0
        own, labels, sampling_weights = (
            rows.served["weight"][present],
            rows.labels[present],
            rows.sampling_weights[present],
        )
        several = min(3 + len(own) // 2000, len(own))
        largest = tuning.weight_cap * float(np.partition(own, -several)[-several])
        weights, events = (
            np.bincount(labels, np.minimum(own, largest) * sampling_weights),
            np.bincount(labels, sampling_weights),
        )
        telling = ((1 - weights / weights.sum()) ** 2 + 1e-30) * (weights > 0)
        means = weights / np.maximum(np.bincount(labels), 1)
        thinning = max(means[0] / means[1], 1.0) if len(means) == 2 else 1.0
        return cls(float(weights @ telling / (events @ telling)), largest, float(thinning))

    def weights(self, rows: WindowRows) -> np.ndarray:
        return np.minimum(rows.weights, np.float32(self.largest) * rows.sampling_weights) / np.float32(
            self.unit
        )


def with_delays(
    state: State, rows: WindowRows, config: Config, first_stage: FirstStage | None, level: float, sweep: bool
) -> tuple[State, np.ndarray]:
    """The state with its model of the delays fitted anew, and the weight that this gives each row."""
    clock = delays.clock_of(rows)
    if config.unlabelled == "skip":
        truncation = delays.Truncation.fit(rows, len(config.classes)) if sweep else state.truncation
        return replace(state, truncation=truncation), truncation.weights(rows, clock)
    if clock == -math.inf:
        return state, (~rows.waiting).astype(np.float32)

    def log_odds_of(indices: np.ndarray) -> np.ndarray:
        """That these rows ever get a label, at the level 0."""
        if first_stage is None:
            return np.zeros(len(indices))
        log_odds = against_the_rest(first_stage.sums(rows.keys[indices], rows.times[indices]).T)[:, 0]
        return log_odds if len(config.classes) == 2 else -log_odds

    if first_stage is None or not (~rows.waiting & ~np.isnan(rows.label_times)).any():
        sample = rows.spaced(_SAMPLED_ROWS)
        events = rows.sampling_weights[sample]
        level = matching_shift(
            log_odds_of(sample), events, events.sum() * delays.eventual_rate(rows, config.wait)
        )
    unsure = state.censoring.unsure(rows, clock)
    chances = sigmoid(log_odds_of(unsure) + level).clip(0, 0.999)
    candidates = single_valued(rows.keys[-1000:], state.strengths)[:_DELAY_CANDIDATES] if sweep else None
    censoring = state.censoring.fit(rows, unsure, chances, config.wait, candidates)
    return replace(state, censoring=censoring), censoring.weights(rows, unsure, chances, clock)


def describe_delays(state: State, config: Config) -> dict[str, dict[str, float]]:
    """For the first ten classes: the median delay of a typical event's label, and the 90th percentile."""
    shares, names = [*_SHARES.values()], config.classes[:10]
    if config.unlabelled == "negative":
        found = dict.fromkeys(
            names[1:] if state.censoring.hazards.any() else (), state.censoring.quantiles(shares)
        )
    else:
        found = {name: state.truncation.quantiles(label, shares) for label, name in enumerate(names)}
    return {name: dict(zip(_SHARES, seconds, strict=True)) for name, seconds in found.items()}


def delay_weights(state: State, some: WindowRows, window: WindowRows, config: Config) -> np.ndarray:
    """The delay's weight for `some` of the window's rows, with no new fit."""
    clock = delays.clock_of(window)
    if config.unlabelled == "skip":
        return state.truncation.weights(some, clock)
    unsure = state.censoring.unsure(some, clock)
    chances = np.nan_to_num(some.served["probability"][unsure]).clip(0, 0.999) * (len(config.classes) == 2)
    return state.censoring.weights(some, unsure, chances, clock)
