"""The second stage of the models that release 0.2.0 stored, which go on scoring as they did. None is trained.

It is linear in *vectors* of eight statistics, each rounded to sixteenths. With two classes, an event has a
vector for all traffic and one for each group: the residual at four half-lives, the lift at two, and the
rarity at two. With more classes it has a vector for each class. The last statistic of the first vector is the
*surprise*: the largest departure among the event's features, if it is too large to be chance.
"""

from dataclasses import dataclass, replace

import numpy as np

from oddsmith_core.data.feature_keys import EVERY_EVENT, groups_of
from oddsmith_core.features.splines import Splines
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.model.stage import Live, Prediction, effects_of_groups, scaled
from oddsmith_core.sketch.columns import EXPECTED, FIRST_CLASS, NEGATIVE, POSITIVE, SEEN

_FEWEST_LABELS = 15


@dataclass(frozen=True)
class Blend:
    groups: np.ndarray
    weights: np.ndarray
    """Rows of eight: the slope and the intercept, all traffic, any group, then each of `groups`."""

    def __post_init__(self) -> None:
        if self.weights.shape != (3 + len(self.groups), 8):
            raise ValueError("its second stage's weights do not fit their groups")


class BlendStage:
    def __init__(self, blend: Blend, unit: float) -> None:
        self._groups, self._weights, self._unit = blend.groups, blend.weights.astype(np.float64), unit

    def apply(self, prediction: Prediction) -> Prediction:
        if prediction.live is None:
            return replace(prediction, count_features=Ragged.blank(len(prediction.times), np.uint64))
        slope, intercept = self._weights[0, :2]
        whole, rows, _, terms = self._terms(prediction, prediction.live)
        scores = slope * prediction.scores + intercept + whole + np.bincount(rows, terms, len(whole))[:, None]
        # One empty vector says that the counts were read. No trainer uses it, since it made no such model.
        read = Ragged(np.arange(len(scores) + 1), np.zeros(len(scores), np.uint64))
        return replace(prediction, scores=scores, count_features=read)

    def effects(self, prediction: Prediction, outputs: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        if prediction.live is None:
            return earlier
        own = effects_of_groups(*self._terms(prediction, prediction.live)[1:])
        return np.concatenate([scaled(earlier, np.full(len(outputs), self._weights[0, 0])), own])

    def _terms(self, prediction: Prediction, live: Live) -> tuple[np.ndarray, ...]:
        """What the vectors for all traffic add, by output. Then each group's row, number and effect."""
        features, log_odds = Splines().apply(prediction.features)[0], prediction.log_odds
        keys, numbers = np.unique(features.values, return_inverse=True)
        found = live.counts.estimate(np.append(EVERY_EVENT, keys), live.now)
        found = found.reshape(len(keys) + 1, live.counts.columns.quantities, -1)
        ages = np.log((found[:, SEEN, -1] + 1) / (found[:, SEEN, 0] + 1))
        new, numbers, rows = ages < min(0.4 * ages[0], 1.0), numbers + 1, features.row_indices
        vectors = np.zeros((*log_odds.shape, 8))
        if log_odds.shape[1] == 1:
            logs, surprises = _of_two(found / self._unit, new, live.counts.config.unlabelled == "negative")
            vectors[:], tops = logs[0], np.zeros(len(found), np.intp)
        else:
            logs, surprises, tops = _of_many(found[:, FIRST_CLASS:] / self._unit, new)
            np.add.at(vectors[:, :, :2], rows, logs[numbers])
            vectors *= np.maximum(features.lengths, 1)[:, None, None] ** -0.75
            vectors[:, :, 2:4] = logs[0]
        # Each event follows its surest surprise, but never past that feature's own rate.
        best, order = (
            np.zeros(len(log_odds), np.intp),
            np.argsort(-surprises[0, numbers], kind="stable")[::-1],
        )
        best[rows[order]] = np.where(surprises[0, numbers] > 0, numbers, 0)[order]
        chosen = np.arange(len(best)), tops[best]
        left = surprises[2, best] - log_odds[chosen]
        vectors[(*chosen, 7)] = surprises[1, best].clip(np.minimum(left, 0), np.maximum(left, 0))
        whole = _rounded(vectors) @ self._weights[1]
        if log_odds.shape[1] > 1 or not len(rows):
            return whole, rows[:0], rows[:0], np.empty(0)

        groups = groups_of(features.values)
        firsts = np.flatnonzero(np.diff(groups, prepend=-1) | np.diff(rows, prepend=-1))
        sizes = np.diff(firsts, append=len(rows))[:, None] ** np.repeat([0.75, 1.0], [6, 2])
        pooled, groups = _rounded(np.add.reduceat(logs[numbers], firsts) / sizes), groups[firsts]
        weights = self._weights[2] + (groups[:, None] == self._groups) @ self._weights[3:]
        return whole, rows[firsts], groups, (pooled * weights).sum(axis=1)


def _rounded(statistics: np.ndarray) -> np.ndarray:
    return np.rint(16 * statistics).clip(-127, 127) / 16


def _odds_ratio(positives: np.ndarray, expected: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return (
        (positives + 1) * (np.maximum(totals - expected, 0) + 1) / ((totals - positives + 1) * (expected + 1))
    )


def _squared_errors(positives: np.ndarray, expected: np.ndarray, totals: np.ndarray) -> np.ndarray:
    variances = [each * (1 - each / (totals + 1e-300)) for each in (expected, positives)]
    return (positives - expected) ** 2 / np.maximum(np.maximum(*variances), 1)


def _surprises(
    positives: np.ndarray, expected: np.ndarray, totals: np.ndarray, least: np.ndarray | float
) -> np.ndarray:
    """How sure each feature's departure is, how far to follow it, and the feature's own log-odds."""
    evidence, departures = (
        _squared_errors(positives, expected, totals),
        np.log(_odds_ratio(positives, expected, totals)),
    )
    trust = (2 * (evidence / least - 1)).clip(0, 1) * (4 * np.abs(departures) - 1.5).clip(0, 1)
    return np.stack(
        [evidence * trust, departures * trust, np.log((positives + 0.5) / (totals - positives + 0.5))]
    )


def _of_two(found: np.ndarray, new: np.ndarray, silence_is_negative: bool) -> tuple[np.ndarray, np.ndarray]:
    seen, positives = found[:, SEEN], found[:, POSITIVE]
    totals = np.maximum(seen, positives) if silence_is_negative else positives + found[:, NEGATIVE]
    expected, base = np.minimum(found[:, EXPECTED], totals), (positives[0, 3] + 0.5) / (totals[0, 3] + 1)
    residuals, lifts = _odds_ratio(positives, expected, totals), _odds_ratio(positives, totals * base, totals)
    ratios = np.hstack([residuals, lifts[:, 1::2], 1 + 200 / (seen[:, 1::2] + 1)])
    ratios[0, 6:] = 1

    positives, expected, totals = positives[:, 0], expected[:, 0], totals[:, 0]
    departs = (totals >= _FEWEST_LABELS) & (_squared_errors(positives, expected, totals) > 4)
    departs &= np.abs(np.log(residuals[:, 0])) >= -np.log(0.7)
    lasting = totals * expected * residuals[:, 1] / (totals - expected + expected * residuals[:, 1] + 1e-300)
    lasting = lasting.clip(np.minimum(expected, positives), np.maximum(expected, positives))
    expected = np.where(new, expected, lasting)
    departs &= (positives > expected) | (not silence_is_negative)
    return np.log(ratios), departs * _surprises(positives, expected, totals, np.where(new, 4.0, 12.0))


def _of_many(found: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    overall, totals = (found[0, :, 1] + 1) / (found[0, :, 1] + 1).sum(), found.sum(axis=1)
    logs = np.log((found + 0.5) / (totals[:, None] * overall[:, None] + 0.5))
    tops, positives, totals = found[:, :, 0].argmax(axis=1), found[:, :, 0].max(axis=1), totals[:, 0]
    surprises = _surprises(positives, np.minimum(totals * overall[tops], positives), totals, 12.0)
    return logs, surprises * (new & (totals >= _FEWEST_LABELS)), tops
