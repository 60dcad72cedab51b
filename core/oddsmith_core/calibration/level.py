"""The level: a shift of all log-odds that follows the base rate through time.

It is the state of a hidden Markov model, filtered on a grid. Between blocks of examples the level drifts, and
now and then it jumps. Several speeds of drift are filtered side by side, and averaged by how well each has
forecast as far ahead as the labels lag. So on steady traffic the level is a long mean, and after a jump it
needs only the labels since. Where labels come so late that such forecasts keep failing, each counts for less.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.data.logits import logit, sigmoid
from oddsmith_core.kernels.jit import kernel

_STEP = 0.025
_GRID = np.arange(-200, 201) * _STEP
_SCORE_STEP, _LARGEST_SCORE = 0.25, 12.0
_SCORES = np.arange(-_LARGEST_SCORE, _LARGEST_SCORE + 2 * _SCORE_STEP, _SCORE_STEP)
_SOFTPLUS = np.logaddexp(0, _SCORES[:, None] + _GRID)
_JUMPS = 1 / (0.3**2 + _GRID**2) / (1 / (0.3**2 + _GRID**2)).sum()
"""Where a jump lands: Cauchy's distribution."""
_DRIFTS = np.array([0.0, 0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
"""The level's variance for each unit of Fisher information that passes."""
_JUMP_RATES = np.array([0.0] + [1e-4] * 6)
_LOG_PRIOR = -1.0 * np.arange(len(_DRIFTS))
_LARGEST_LEAD = 7.0
"""The most nats by which a speed of drift may trail the best, so that new labels can still bring it back."""
_SPANS, _LEAST_DISPERSION = 3, 5.0
"""The level is estimated in `_SPANS` spans of each label lag, since a rise and a fall cancel in one span."""
_TYPICAL = 0.7
"""The quantile at which the square of a standard normal variable is about 1. A jump or two lie above it."""
_SMALLEST_BLOCK, _GROWTH, _FEWEST_BLOCKS = 16, 1.1, 100


class Track(NamedTuple):
    levels: np.ndarray
    """At each example, from its block and those before."""
    dispersion: float = 1.0
    """The factor by which log-likelihoods were divided, because the level changes before its labels come."""


def track(
    log_odds: np.ndarray, positive: np.ndarray, weights: np.ndarray, times: np.ndarray, now: float
) -> Track:
    """For one example at least, in time order."""
    count = len(log_odds)
    # The newest blocks are the shortest, since the level that serves is the one at the end.
    sizes = np.minimum(
        _SMALLEST_BLOCK * _GROWTH ** np.arange(300), max(count / _FEWEST_BLOCKS, _SMALLEST_BLOCK)
    )
    ends = (count - np.append(0, sizes.cumsum())).astype(np.int64)
    ends = ends[ends > 0][::-1].copy()
    histograms, positives = _bin(log_odds.astype(np.float64), positive, weights.astype(np.float64), ends)
    likelihoods = positives[:, None] * _GRID - histograms @ _SOFTPLUS
    likelihoods -= likelihoods.max(axis=1, keepdims=True)
    information = histograms @ (0.25 / np.cosh(_SCORES / 2) ** 2)
    # A block's length is its weight times the mean Fisher information, so its own scores do not change it.
    elapsed = histograms.sum(axis=1) * information.sum() / (histograms.sum() + 1e-30)
    # Each block is forecast from the last one whose labels were in when its events came.
    blocks, lag, last_times = np.arange(len(ends)), now - times[-1], times[ends - 1]
    known = np.minimum(last_times.searchsorted(last_times - lag, "right"), blocks) - 1
    late = np.count_nonzero((known >= 0) & (known < blocks - 1)) > len(blocks) / 2
    dispersion = _dispersion(likelihoods, (last_times - now) * _SPANS // lag) if late else 1.0
    likelihoods /= dispersion

    # Probabilities are averaged, not levels, lest a few rows with no positive make all look impossible.
    typical = logit((histograms.sum(axis=0) @ sigmoid(_SCORES) + 0.5) / (histograms.sum() + 1))
    chances = _filter(np.exp(np.maximum(likelihoods, -200)), elapsed, sigmoid(typical + _GRID))
    levels = (logit(chances) - typical).clip(_GRID[0], _GRID[-1])
    places = np.rint((levels - _GRID[0]) / _STEP).astype(np.intp)
    forecasts = likelihoods[blocks[known >= 0], places[:, known[known >= 0]]]
    # A block's say is bounded, or one jump would keep the fastest drift ahead for good.
    evidence = np.maximum(forecasts - forecasts.max(axis=0), -_LARGEST_LEAD).sum(axis=1) + _LOG_PRIOR
    # No forecast from the newest blocks can be judged yet, and a jump must not wait for that.
    newest = blocks[known.max(initial=0) + 1 :]
    evidence = np.maximum(evidence - evidence.max(), -_LARGEST_LEAD)
    evidence += likelihoods[newest, places[:, newest - 1]].sum(axis=1)
    shares = np.exp(evidence - evidence.max())
    levels = logit(shares @ chances / shares.sum()) - typical
    return Track(np.repeat(levels, np.diff(ends, prepend=0)), dispersion)


def _dispersion(likelihoods: np.ndarray, spans: np.ndarray) -> float:
    """The typical square of the level's change over a lag, in units of what chance explains, or else 1.

    Swings that are over before their labels come are noise, which makes each label worth less.
    """
    sums = np.add.reduceat(likelihoods, np.unique(spans, return_index=True)[1])
    if len(sums) < 2 * _SPANS:
        return 1.0
    best = sums[:, 1:-1].argmax(axis=1) + 1
    below, at, above = sums[np.arange(len(sums)), best + np.array([[-1], [0], [1]])]
    variances = 1 / np.maximum(2 * at - above - below, 1e-12)
    squares = (best[_SPANS:] - best[:-_SPANS]) ** 2 / (variances[_SPANS:] + variances[:-_SPANS])
    typical = float(np.quantile(squares, _TYPICAL, method="lower"))
    return _SPANS * typical if typical > _LEAST_DISPERSION else 1.0


@kernel
def _bin(
    log_odds: np.ndarray, positive: np.ndarray, weights: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each block's weight at each of `_SCORES`, and its positives."""
    histograms, positives, block = np.zeros((len(ends), len(_SCORES))), np.zeros(len(ends)), 0
    for row, score in enumerate(log_odds):
        block += row == ends[block]
        place = (
            min(score, _LARGEST_SCORE) + _LARGEST_SCORE if score > -_LARGEST_SCORE else 0.0
        ) / _SCORE_STEP
        histograms[block, int(place)] += weights[row] * (1 - place % 1)
        histograms[block, int(place) + 1] += weights[row] * (place % 1)
        positives[block] += weights[row] * positive[row]
    return histograms, positives


@kernel
def _filter(likelihoods: np.ndarray, elapsed: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """For each of `_DRIFTS`: the posterior mean after each block of `chances`, a function of the level."""
    count = len(_DRIFTS)
    means, jumps = np.zeros((count, len(elapsed))), np.empty(count)
    beliefs, spreads, sums = np.empty((len(_GRID), count)), np.empty(count), np.empty((2, count))
    for i in range(len(_GRID)):
        beliefs[i] = _JUMPS[i]
    for block, likelihood in enumerate(likelihoods):
        # Exponential smoothing there and back convolves with a Laplace distribution of this variance.
        for j in range(count):
            variance = _DRIFTS[j] * elapsed[block] / _STEP**2
            spreads[j] = variance / (1 + variance + np.sqrt(1 + 2 * variance))
        for i in range(1, len(_GRID)):
            for j in range(count):
                beliefs[i, j] += spreads[j] * (beliefs[i - 1, j] - beliefs[i, j])
        for i in range(len(_GRID) - 2, -1, -1):
            for j in range(count):
                beliefs[i, j] += spreads[j] * (beliefs[i + 1, j] - beliefs[i, j])
        for j in range(count):
            jumps[j] = -np.expm1(-_JUMP_RATES[j] * elapsed[block]) + 1e-100
        sums[:] = 0
        for i in range(len(_GRID)):
            for j in range(count):
                beliefs[i, j] = ((1 - jumps[j]) * beliefs[i, j] + jumps[j] * _JUMPS[i]) * likelihood[i]
                sums[0, j] += beliefs[i, j]
                sums[1, j] += beliefs[i, j] * chances[i]
        for j in range(count):
            means[j, block], sums[1, j] = sums[1, j] / sums[0, j], 1 / sums[0, j]
        for i in range(len(_GRID)):
            for j in range(count):
                beliefs[i, j] *= sums[1, j]
    return means


def matching_shift(log_odds: np.ndarray, weights: np.ndarray, positives: float) -> float:
    """The shift under which these log-odds expect so many positives."""
    shift = 0.0
    for _ in range(20):
        chances = 1 / (1 + np.exp(-np.clip(log_odds + shift, -30, 30)))
        step = float(
            np.clip((positives - weights @ chances) / (weights @ (chances * (1 - chances)) + 1e-9), -1, 1)
        )
        shift += step
        if abs(step) < 1e-3:
            break
    return shift
