"""What the live counts say about an event, for the second stage.

A *word* is eight int8 statistics, in sixteenths. With two classes, an event has one word for all traffic and
then one for each group of its keys:

    0-3  how far the labels depart from what the first stage expected, in log-odds, at each half-life
    4-5  how far they depart from the base rate, at a short and at the longest half-life
    6-7  how rare the feature is, at those two half-lives

The word for all traffic has no rarity. In its place stands the *surprise*: the one departure among the
event's features that is too large to be chance. The second stage trusts it before it has seen any, which
is how a first new campaign moves scores with no retrain.

With more classes an event has one word for each class: its lift among the event's features and then in
all traffic, at each half-life, and the surprise.
"""

import numpy as np

from oddsmith_core.columns import EVERY_EVENT, EXPECTED, FIRST_CLASS, NEGATIVE, POSITIVE, SEEN
from oddsmith_core.contrast import FEWEST_LABELS, departs, odds_ratio, squared_errors, total_of
from oddsmith_core.counts import LiveCounts
from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import run_end
from oddsmith_core.table import KeyTable

STATISTICS = 8
SURPRISE = 7
STEP = 1 / 16

_EVERY_EVENT = np.array([EVERY_EVENT])
_LEAST_IF_NEW, _LEAST_IF_OLD = 4.0, 12.0
"""Few features are new, so chance has few tries among them."""
_COMMON = 200.0
"""Well past this count a feature is simply common, so that a change in traffic moves no score."""


def read_signals(counts: LiveCounts, features: Ragged, log_odds: np.ndarray, now: float) -> Ragged:
    """Each event's words. `log_odds` are the first stage's."""
    table = KeyTable(len(features.values) // 2 + 2)
    table.add(_EVERY_EVENT)
    numbers = table.add(features.values)
    found, unit = _estimates(counts, table.keys, now), counts.unit
    if len(counts.config.classes) > 2:
        ratios, surprises = _class_ratios(found, unit)
        words = _pool_classes(features.starts, numbers, np.log(ratios, out=ratios), surprises, log_odds)
        return Ragged(np.arange(len(features) + 1) * ratios.shape[1], words.view(np.uint64).ravel())
    ratios, surprises = _ratios(found, unit, counts.config.unlabelled == "negative")
    logs = np.log(ratios, out=ratios)
    starts, words = _pool(features.starts, features.values, numbers, logs, surprises, log_odds[:, 0])
    return Ragged(starts, words.view(np.uint64).ravel())


def are_surprises(counts: LiveCounts, keys: np.ndarray, now: float) -> np.ndarray:
    """With two classes, whether each key would give its events a surprise."""
    found = _estimates(counts, np.append(_EVERY_EVENT, keys), now)
    return _ratios(found, counts.unit, counts.config.unlabelled == "negative")[1][1:, 0] > 0


def _estimates(counts: LiveCounts, keys: np.ndarray, now: float) -> np.ndarray:
    return counts.estimate(keys, now).reshape(len(keys), counts.columns.quantities, -1)


def statistics_of(signals: Ragged) -> np.ndarray:
    """The words of all events, as int8 of the shape (words, `STATISTICS`)."""
    return signals.values.view(np.int8).reshape(-1, STATISTICS)


@inline
def _is_new(found: np.ndarray, key: int) -> bool:
    """Whether a feature began within a few of the shortest half-lives, and well after the traffic did."""
    age = np.log((found[key, SEEN, -1] + 1) / (found[key, SEEN, 0] + 1))
    return bool(age < min(0.4 * np.log((found[0, SEEN, -1] + 1) / (found[0, SEEN, 0] + 1)), 1.0))


@inline
def _surprise(surprises: np.ndarray, positives: float, expected: float, total: float, least: float) -> None:
    """Record how sure a feature's departure is, how far to follow it, and the feature's own log-odds.

    It counts for nothing below `least` squared standard errors, and in full from one and a half times that.
    """
    evidence = squared_errors(positives, expected, total)
    if evidence > least:
        departure = np.log(odds_ratio(positives, expected, total))
        trust = min(2 * (evidence / least - 1), 1.0) * min(max(4 * abs(departure) - 1.5, 0.0), 1.0)
        surprises[0], surprises[1] = evidence * trust, departure * trust
        surprises[2] = np.log((positives + 0.5) / (total - positives + 0.5))


@kernel
def _ratios(found: np.ndarray, unit: float, silence_is_negative: bool) -> tuple[np.ndarray, np.ndarray]:
    ratios = np.empty((len(found), STATISTICS), np.float32)
    surprises = np.zeros((len(found), 3), np.float32)
    scale, base = 1 / unit, 0.5
    for key in range(len(found)):
        for h in range(3, -1, -1):
            seen, positives = found[key, SEEN, h] * scale, found[key, POSITIVE, h] * scale
            total = total_of(seen, positives, found[key, NEGATIVE, h] * scale, silence_is_negative)
            expected = min(found[key, EXPECTED, h] * scale, total)
            ratios[key, h] = odds_ratio(positives, expected, total)
            if key == 0 and h == 3:
                base = (positives + 0.5) / (total + 1)
            if h & 1:
                ratios[key, 4 + h // 2] = odds_ratio(positives, total * base, total)
                ratios[key, 6 + h // 2] = 1 + _COMMON / (seen + 1)
        if not departs(positives, expected, total):
            continue
        new = _is_new(found, key)
        if not new:
            # A departure that has lasted is an earlier model's mistake. Only a change is news.
            lasting = total * expected * ratios[key, 1] / (total - expected + expected * ratios[key, 1])
            expected = min(max(lasting, min(expected, positives)), max(expected, positives))
        # Under `negative`, too few clicks may only be late clicks.
        if positives > expected or not silence_is_negative:
            _surprise(surprises[key], positives, expected, total, _LEAST_IF_NEW if new else _LEAST_IF_OLD)
    ratios[0, 6:] = 1
    return ratios, surprises


@inline
def _quantised(value: float) -> np.int8:
    return np.int8(min(max(np.rint(value / STEP), -127), 127))


@inline
def _followed(departure: float, own_log_odds: float, log_odds: float) -> float:
    """A departure, but never past the feature's own rate: a retrain may have learned it since."""
    room = own_log_odds - log_odds
    return min(departure, max(room, 0.0)) if departure > 0 else max(departure, min(room, 0.0))


@kernel
def _pool(
    starts: np.ndarray,
    keys: np.ndarray,
    numbers: np.ndarray,
    logs: np.ndarray,
    surprises: np.ndarray,
    log_odds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    own = np.empty((len(logs), STATISTICS), np.int8)
    flat_logs, flat_own = logs.ravel(), own.ravel()
    for i in range(len(flat_logs)):
        flat_own[i] = _quantised(flat_logs[i])
    words = np.empty((len(keys) + len(log_odds), STATISTICS), np.int8)
    own_words, whole_words = flat_own.view(np.uint64), words.ravel().view(np.uint64)
    word_starts = np.zeros(len(starts), np.int64)
    sums = np.empty(STATISTICS, np.float32)
    for row in range(len(log_odds)):
        at, end, out = starts[row], starts[row + 1], word_starts[row]
        best, most = np.uint32(0), np.float32(0)
        for k in range(at, end):
            number = np.uint32(numbers[np.uint64(k)])
            if surprises[number, 0] > most:
                best, most = number, surprises[number, 0]
        whole_words[out] = own_words[0]
        words[out, SURPRISE] = _quantised(_followed(surprises[best, 1], surprises[best, 2], log_odds[row]))
        while at < end:
            stop, out = run_end(keys, at, end), out + 1
            if stop == at + 1:
                whole_words[np.uint64(out)] = own_words[np.uint32(numbers[np.uint64(at)])]
            else:
                sums[:] = 0
                for k in range(at, stop):
                    for s in range(STATISTICS):
                        sums[s] += logs[np.uint32(numbers[np.uint64(k)]), s]
                for s in range(STATISTICS):
                    words[out, s] = _quantised(sums[s] / (stop - at) ** (0.75 if s < 6 else 1.0))
            at = stop
        word_starts[row + 1] = out + 1
    return word_starts, words[: word_starts[-1]]


@kernel
def _class_ratios(found: np.ndarray, unit: float) -> tuple[np.ndarray, np.ndarray]:
    classes = found.shape[1] - FIRST_CLASS
    ratios = np.empty((len(found), classes, 2), np.float32)
    surprises = np.zeros((len(found), 4), np.float32)
    overall = found[0, FIRST_CLASS:, 1] / unit + 1
    overall /= overall.sum()
    for key in range(len(found)):
        for h in range(2):
            total, top = 0.0, 0
            for c in range(classes):
                total += found[key, FIRST_CLASS + c, h] / unit
                top = c if found[key, FIRST_CLASS + c, h] > found[key, FIRST_CLASS + top, h] else top
            for c in range(classes):
                ratios[key, c, h] = (found[key, FIRST_CLASS + c, h] / unit + 0.5) / (total * overall[c] + 0.5)
            # No expectation is counted for each class, so only a new feature can be a surprise.
            if h == 0 and total >= FEWEST_LABELS and _is_new(found, key):
                positives = found[key, FIRST_CLASS + top, 0] / unit
                _surprise(
                    surprises[key], positives, min(total * overall[top], positives), total, _LEAST_IF_OLD
                )
                surprises[key, 3] = top
    return ratios, surprises


@kernel
def _pool_classes(
    starts: np.ndarray, numbers: np.ndarray, logs: np.ndarray, surprises: np.ndarray, log_odds: np.ndarray
) -> np.ndarray:
    classes = logs.shape[1]
    flat = logs.reshape(len(logs), 2 * classes)
    words = np.zeros((len(log_odds), classes, STATISTICS), np.int8)
    sums = np.empty(2 * classes, np.float32)
    for row in range(len(log_odds)):
        sums[:] = 0
        best = 0
        for number in numbers[starts[row] : starts[row + 1]]:
            best = number if surprises[number, 0] > surprises[best, 0] else best
            for i in range(len(sums)):
                sums[i] += flat[np.uint32(number), i]
        scale = max(starts[row + 1] - starts[row], 1) ** -0.75
        for c in range(classes):
            for h in range(2):
                words[row, c, h] = _quantised(sums[2 * c + h] * scale)
                words[row, c, 2 + h] = _quantised(logs[0, c, h])
        top = int(surprises[best, 3])
        words[row, top, SURPRISE] = _quantised(
            _followed(surprises[best, 1], surprises[best, 2], log_odds[row, top])
        )
    return words
