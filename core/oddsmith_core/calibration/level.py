"""The level: a shift of all log-odds that follows the base rate through time.

It is the state of a hidden Markov model, filtered on a grid. Between blocks of examples the level drifts, and
now and then it jumps. Several speeds of drift are filtered side by side, and averaged by how well they have
forecast as far ahead as the labels lag. So on steady traffic the level is a long mean, and after a jump it
needs only the labels since. Where labels come so late that such forecasts keep failing, each counts for less.
"""

from typing import NamedTuple

import numpy as np

from oddsmith_core.data.logits import logit, sigmoid
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import LANES, read, write

_STEP = 0.025
_GRID = np.arange(-200, 201) * _STEP
_SCORE_STEP, _LARGEST_SCORE = 0.25, 12.0
_SCORES = np.arange(-_LARGEST_SCORE, _LARGEST_SCORE + 2 * _SCORE_STEP, _SCORE_STEP)
_CHANCES = sigmoid(_SCORES)
_LOG_LIKELIHOODS = np.vstack([_GRID, -np.logaddexp(0, _SCORES[:, None] + _GRID)])
"""At each level: what a positive adds, and then what any example adds at each of `_SCORES`."""
_JUMPS = 1 / (0.3**2 + _GRID**2) / (1 / (0.3**2 + _GRID**2)).sum()
"""Where a jump lands: Cauchy's distribution."""
_DRIFTS = np.array([0.0, 0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1])
"""The level's variance for each unit of Fisher information that passes."""
_JUMP_RATES = np.array([0.0] + [1e-4] * 7)
_FILTERS = (0.0,) * LANES
"""Tells the kernel to read a float64 for each filter. There are as many filters as lanes."""
_LOG_PRIOR = np.append(0.0, -2.0 * np.arange(len(_DRIFTS) - 1))
_AGAINST_STILLNESS = np.append(7.0, np.zeros(len(_DRIFTS) - 1))
"""Nats against the filter that never moves, which holds back a jump. They are waived under dispersion."""
_PAIRS = np.array(np.triu_indices(len(_DRIFTS)))
"""A forecast is the mean of two filters', so it can follow half of a change."""
_LARGEST_LEAD = 7.0
"""The most nats by which a forecast may trail the best in one block."""
_LEARNING_RATE = 0.3
"""On the evidence for each forecast (Grünwald 2012). Blocks err together, so each tells less."""
_SPANS, _LEAST_DISPERSION = 3, 5.0
"""The level is estimated in `_SPANS` spans of each label lag, since a rise and a fall cancel in one span."""
_TYPICAL = 0.7
"""The quantile at which the square of a standard normal variable is about 1."""
_NEIGHBOURS = 8
_SMALLEST_BLOCK, _GROWTH, _FEWEST_BLOCKS = 16, 1.1, 300


class Track(NamedTuple):
    levels: np.ndarray
    """At each example, from its block and those before."""
    dispersion: float = 1.0
    """By what factor each label is worth less, because the level changes before its labels come."""


def track(
    log_odds: np.ndarray, positive: np.ndarray, weights: np.ndarray, times: np.ndarray, now: float
) -> Track:
    """For one example at least, in time order."""
    count = len(log_odds)
    # The newest blocks are the shortest, since the level that serves is the one at the end.
    sizes = np.minimum(
        _SMALLEST_BLOCK * _GROWTH ** np.arange(2 * _FEWEST_BLOCKS),
        max(count / _FEWEST_BLOCKS, _SMALLEST_BLOCK),
    )
    ends = (count - np.append(0, sizes.cumsum())).astype(np.int64)
    ends = ends[ends > 0][::-1].copy()
    histograms, positives, squares = _bin(
        log_odds.astype(np.float64), positive, weights.astype(np.float64), ends
    )
    likelihoods = np.column_stack([positives, histograms]) @ _LOG_LIKELIHOODS
    likelihoods -= likelihoods.max(axis=1, keepdims=True)
    information = histograms @ (0.25 / np.cosh(_SCORES / 2) ** 2)
    # A block's length is its weight times the mean Fisher information, so its own scores do not change it.
    elapsed = histograms.sum(axis=1) * information.sum() / (histograms.sum() + 1e-30)
    # Each block is forecast from the last one whose labels were in when its events came.
    blocks, lag, last_times = np.arange(len(ends)), now - times[-1], times[ends - 1]
    known = np.minimum(last_times.searchsorted(last_times - lag, "right"), blocks) - 1
    late = np.count_nonzero((known >= 0) & (known < blocks - 1)) > len(blocks) / 2
    dispersion = _dispersion(likelihoods, (last_times - now) * _SPANS // lag) if late else 1.0
    likelihoods /= np.maximum(_design_effects(squares), dispersion)[:, None]

    # Probabilities are averaged, not levels, lest a few rows with no positive make all look impossible.
    typical = logit((histograms.sum(axis=0) @ _CHANCES + 0.5) / (histograms.sum() + 1))
    chances = _filter(likelihoods, elapsed, sigmoid(typical + _GRID))[_PAIRS].mean(axis=0)
    levels = (logit(chances) - typical).clip(_GRID[0], _GRID[-1])
    places = np.rint((levels - _GRID[0]) / _STEP).astype(np.intp)
    forecasts = likelihoods[blocks[known >= 0], places[:, known[known >= 0]]]
    # A block's say is bounded, or one jump would keep the fastest drift ahead for good.
    evidence = np.maximum(forecasts - forecasts.max(axis=0), -_LARGEST_LEAD).sum(axis=1)
    prior = _LOG_PRIOR - _AGAINST_STILLNESS * (dispersion == 1)
    evidence = _LEARNING_RATE * evidence + prior[_PAIRS].mean(axis=0)
    shares = np.exp(evidence - evidence.max())
    levels = logit(shares @ chances / shares.sum()) - typical
    return Track(np.repeat(levels, np.diff(ends, prepend=0)), dispersion)


def _design_effects(squares: np.ndarray) -> np.ndarray:
    """Kish's, for each block: however many events an example stands for, it is one draw.

    Weights may depend on labels, so a block's own would give its labels a say in how much they count.
    """
    near = np.ones(2 * _NEIGHBOURS + 1)
    once, twice = (np.convolve(each, near)[_NEIGHBOURS:-_NEIGHBOURS] for each in squares)
    return twice / (once + 1e-30)


def _dispersion(likelihoods: np.ndarray, spans: np.ndarray) -> float:
    """The typical square of the level's change over a lag, in units of what chance explains, or else 1.

    Swings that are over before their labels come are noise, which makes each label worth less. A trend
    is not, so the median change is taken off. Nor is a jump, so the changes across one are left out.
    """
    sums = np.add.reduceat(likelihoods, np.unique(spans, return_index=True)[1])
    if len(sums) <= 2 * _SPANS + 1:
        return 1.0
    best = sums[:, 1:-1].argmax(axis=1) + 1
    below, at, above = sums[np.arange(len(sums)), best + np.array([[-1], [0], [1]])]
    variances = 1 / np.maximum(2 * at - above - below, 1e-12)
    changes = best[_SPANS:] - best[:-_SPANS]
    squares = (changes - np.median(changes)) ** 2 / (variances[_SPANS:] + variances[:-_SPANS])
    typical = float(np.quantile(np.sort(squares)[: -_SPANS - 1], _TYPICAL, method="lower"))
    return _SPANS * typical if typical > _LEAST_DISPERSION else 1.0


@kernel
def _bin(
    log_odds: np.ndarray, positive: np.ndarray, weights: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each block's weight at each of `_SCORES`, its positives, and its squared residuals.

    Those are summed with the weights, and with their squares.
    """
    squares = np.zeros((2, len(ends)))
    histograms, positives, block = np.zeros((len(ends), len(_SCORES))), np.zeros(len(ends)), 0
    for row, score in enumerate(log_odds):
        block += row == ends[block]
        place = (
            min(score, _LARGEST_SCORE) + _LARGEST_SCORE if score > -_LARGEST_SCORE else 0.0
        ) / _SCORE_STEP
        histograms[block, int(place)] += weights[row] * (1 - place % 1)
        histograms[block, int(place) + 1] += weights[row] * (place % 1)
        positives[block] += weights[row] * positive[row]
        square = weights[row] * (positive[row] - _CHANCES[int(place)]) ** 2
        squares[0, block] += square
        squares[1, block] += square * weights[row]
    return histograms, positives, squares


def _filter(likelihoods: np.ndarray, elapsed: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """For each of `_DRIFTS`: the posterior mean after each block of `chances`, a function of the level."""
    # Exponential smoothing there and back convolves with a Laplace distribution of this variance.
    variances = np.outer(elapsed, _DRIFTS) / _STEP**2
    spreads = variances / (1 + variances + np.sqrt(1 + 2 * variances))
    jumps = -np.expm1(-np.outer(elapsed, _JUMP_RATES)) + 1e-100
    floored = np.maximum(likelihoods, -200)
    return _forward(np.exp(floored, out=floored), spreads, jumps, chances).T


@kernel
def _forward(
    likelihoods: np.ndarray, spreads: np.ndarray, jumps: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """The forward algorithm, with one filter in each lane. Beliefs are normalised as they are next read."""
    beliefs, means = np.repeat(_JUMPS, LANES), np.empty_like(jumps)
    zero = read(jumps, 0, _FILTERS) * 0
    total = zero + 1
    for block, likelihood in enumerate(likelihoods):
        spread, jump = read(spreads, LANES * block, _FILTERS), read(jumps, LANES * block, _FILTERS)
        smoothed, kept = read(beliefs, 0, _FILTERS) / total, (1 - spread) / total
        for i in range(len(_GRID)):
            smoothed = spread * smoothed + kept * read(beliefs, LANES * i, _FILTERS)
            write(beliefs, LANES * i, smoothed)
        total = expected = zero
        for i in range(len(_GRID) - 1, -1, -1):
            smoothed = spread * smoothed + (1 - spread) * read(beliefs, LANES * i, _FILTERS)
            belief = ((1 - jump) * smoothed + jump * _JUMPS[i]) * likelihood[i]
            write(beliefs, LANES * i, belief)
            total, expected = total + belief, expected + belief * chances[i]
        write(means, LANES * block, expected / total)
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
