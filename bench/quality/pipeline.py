"""A peer built as a specialist would build it: boosted trees over online linear models and running counts.

A row's inputs come only from the rows before it, and from the labels known before its time. One setting
serves every stream.
"""

from collections.abc import Iterator
from itertools import combinations

import numba
import numpy as np
from scipy.special import expit, log_expit

from bench.quality.stream import Stream

_PLAIN_MODELS = (0.03, 1e-5), (0.4, 1e-5), (0.15, 1e-3)
"""A weight's prior variance, and the share of the way back to it that each of its examples brings."""
_CROSSED_MODELS = 0.3, 3.0
"""The prior variance of all of a row's crosses together."""
_CROSSED_FIELDS, _CROSS_WEIGHTS = 14, 1 << 23
_HALF_LIVES = 600.0, 10_800.0, 259_200.0
_PSEUDOCOUNT = 2.0
_FEW_VALUES = 16
_NEWEST_ROWS = 200_000
_TREES = {
    "objective": "binary",
    "learning_rate": 0.08,
    "lambda_l2": 20,
    "min_sum_hessian_in_leaf": 5,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "num_threads": 1,
    "verbose": -1,
}


def pipeline(stream: Stream) -> np.ndarray:
    """The trees correct the best linear model, and are fitted again for each tenth of the judged rows."""
    import lightgbm as lgb

    table, log_odds = inputs(stream)
    blocks = []
    for known, block in stream.refits():
        # The linear models' first scores say little about their later ones.
        rows = np.sort(known[len(known) // 10 :][-_NEWEST_ROWS:])
        older, newest = (
            lgb.Dataset(table[part], stream.labels[part], init_score=log_odds[part])
            for part in np.split(rows, [int(0.85 * len(rows))])
        )
        trees = lgb.train(_TREES, older, 200, [newest], callbacks=[lgb.early_stopping(10, verbose=False)])
        blocks.append(expit(log_odds[block] + trees.predict(table[block], raw_score=True)))
    return np.concatenate(blocks)


def inputs(stream: Stream) -> tuple[np.ndarray, np.ndarray]:
    """The trees' table, and the log-odds of the linear model that is best just before the judged rows."""
    categories = [stream.codes(field) for field in stream.fields]
    numbers = [found for field in stream.fields if (found := stream.numbers_of(field)) is not None]
    models = list(_linear_models(stream, categories, numbers))
    trial = stream.taught[: stream.known[stream.half]]
    trial = trial[len(trial) // 2 :]
    signs = 2 * stream.labels[trial] - 1
    log_odds = max(
        (scores for scores, _ in models), key=lambda scores: log_expit(signs * scores[trial]).sum()
    )

    columns = [stream.times // 3600 % 24, *numbers, *(each for model in models for each in model)]
    columns += [codes for codes in categories if codes.max() < _FEW_VALUES]
    for codes in [*categories, np.zeros(len(log_odds), np.int64)]:
        columns += [each.astype(np.float32) for each in _history(stream, codes, expit(log_odds))]
    return np.stack(columns, axis=1, dtype=np.float32), log_odds


def _linear_models(
    stream: Stream, categories: list[np.ndarray], numbers: list[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each model's log-odds and their variances. A number with many values also has a bin for its size."""
    sizes = [
        np.floor(4 * np.log2(1 + np.abs(each))) for each in numbers if len(np.unique(each)) > _FEW_VALUES
    ]
    plain = [*categories, *(np.unique(each, return_inverse=True)[1] for each in sizes)]
    pairs = list(combinations(sorted(categories, key=np.max)[:_CROSSED_FIELDS], 2))
    cells = _CROSS_WEIGHTS // (len(pairs) + 1) | 1
    crosses = [((one * (other.max() + 1) + other) % cells).astype(np.int32) for one, other in pairs]
    columns = [np.zeros(len(stream.times), np.int32), *plain, *crosses]
    widths = np.array([column.max() + 1 for column in columns])
    features = np.stack(columns, axis=1, dtype=np.int32)
    features += widths.cumsum() - widths

    def run(variances: list[float], drift: float) -> tuple[np.ndarray, np.ndarray]:
        priors = np.repeat([9.0, *variances], widths[: 1 + len(variances)])
        own = features[:, : 1 + len(variances)]
        return _filter(own, stream.labels, stream.taught, stream.known, priors, drift)

    for variance, drift in _PLAIN_MODELS:
        yield run([variance] * len(plain), drift)
    for variance in _CROSSED_MODELS if pairs else ():
        yield run([0.1] * len(plain) + [variance / len(pairs)] * len(pairs), 1e-5)


@numba.njit
def _filter(
    features: np.ndarray,
    labels: np.ndarray,
    taught: np.ndarray,
    known: np.ndarray,
    priors: np.ndarray,
    drift: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Assumed-density filtering of a logistic regression, with MacKay's moderated log-odds (1992)."""
    weights, variances = np.zeros(len(priors)), priors.copy()

    def belief(row: int) -> tuple[float, float, float]:
        total = variance = 0.0
        for feature in features[row]:
            total += weights[feature]
            variance += variances[feature]
        moderation = (1 + np.pi * variance / 8) ** -0.5
        return total * moderation, variance, moderation

    scores, doubts = np.empty(len(known)), np.empty(len(known))
    for row in range(len(known)):
        for lesson in taught[known[row - 1] if row else 0 : known[row]]:
            score, variance, moderation = belief(lesson)
            chance = 1 / (1 + np.exp(-score))
            gradient, hessian = moderation * (labels[lesson] - chance), moderation**2 * chance * (1 - chance)
            for feature in features[lesson]:
                own = variances[feature]
                weights[feature] += own * gradient
                own *= 1 - own * hessian / (1 + variance * hessian)
                variances[feature] = own + drift * (priors[feature] - own)
        scores[row], doubts[row], _ = belief(row)
    return scores, doubts


def _history(stream: Stream, codes: np.ndarray, chances: np.ndarray) -> Iterator[np.ndarray]:
    """Of each row's value: its sightings, the time since the last, its lift, and its decayed residuals."""
    order = codes.argsort(kind="stable")
    ranks = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    pauses = np.where(ranks, np.diff(stream.times[order], prepend=0), np.nan)
    yield from (each[order.argsort()] for each in (ranks, pauses))

    def sums(amounts: np.ndarray, half_life: float = np.inf) -> np.ndarray:
        clocks = stream.times, stream.label_times, stream.taught, stream.known
        return _decayed_sums(codes, amounts.astype(np.float64), half_life, *clocks)

    rates = (np.append(0, stream.labels[stream.taught].cumsum())[stream.known] + 1) / (stream.known + 2)
    yield (sums(stream.labels) + _PSEUDOCOUNT) / (rates * sums(np.ones(len(codes))) + _PSEUDOCOUNT)
    for half_life in _HALF_LIVES:
        yield sums(stream.labels - chances, half_life) / (
            sums(chances - chances**2, half_life) + _PSEUDOCOUNT
        )


@numba.njit
def _decayed_sums(
    codes: np.ndarray,
    amounts: np.ndarray,
    half_life: float,
    times: np.ndarray,
    label_times: np.ndarray,
    taught: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """For each row: the amounts of the rows with its code whose labels are known, decayed since then."""
    totals, updated, found = (
        np.zeros(codes.max() + 1),
        np.full(codes.max() + 1, times[0]),
        np.empty(len(codes)),
    )
    for row, code in enumerate(codes):
        for lesson in taught[known[row - 1] if row else 0 : known[row]]:
            own = codes[lesson]
            totals[own] = (
                totals[own] * np.exp2((updated[own] - label_times[lesson]) / half_life) + amounts[lesson]
            )
            updated[own] = label_times[lesson]
        found[row] = totals[code] * np.exp2((updated[code] - times[row]) / half_life)
    return found
