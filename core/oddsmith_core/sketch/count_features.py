"""Count features: what the live counts say about an event, for the second stage.

An event has one *vector* for all traffic, and then one for each group of its keys, or for its first few. A
vector is eight int8, each a base-2 logarithm in steps of `STEP`:

    0-2  the residual at the three shorter half-lives: observed odds over those that the first stage expected
    3    the lift at the longest: observed odds over those of all traffic
    4-6  recency: the times seen at the three shorter half-lives, over what a steady value would have
    7    frequency: the times seen at the longest half-life. It saturates, so that it does not just
         grow with the age of the service.

All traffic has no lift or frequency to speak of. In its vector, 4 compares its rates at the two shortest
half-lives, and 5 is the event's place among those of the same instant, such as the ads of one page.

A group's residuals are relative to those of all traffic. A group with several keys pools theirs.
"""

import numpy as np

from oddsmith_core.data.feature_keys import EVERY_EVENT, group_of, without_digits
from oddsmith_core.data.groups import run_end, slot_of
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import aligned_zeros, load, store
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.columns import EXPECTED, NEGATIVE, POSITIVE, SEEN
from oddsmith_core.sketch.decayed import LiveCounts

STATISTICS, RESIDUALS = 8, 4
STEP = 1 / 12
_PSEUDOCOUNT, _COMMON = 0.5, 256.0
_MOST_HALVINGS = 40


def read_count_features(
    counts: LiveCounts, features: Ragged, now: float, unit: float, times: np.ndarray, sightings: np.ndarray
) -> Ragged:
    """Each event's vectors, with two classes. `unit` is an ordinary event's weight.

    The counts cannot hold these events yet, so event `i` counts as seen `sightings[i]` times for those after
    it.
    """
    table = KeyTable(len(features.values) // 2 + 2)
    table.add(np.array([EVERY_EVENT]))
    numbers = table.add(without_digits(features.values))
    found = counts.estimate(table.keys, now).reshape(len(table), counts.columns.quantities, -1)
    state = aligned_zeros((len(table), STATISTICS), np.float32)
    _begin(found, unit, counts.config.unlabelled == "negative", state)
    # No event counts as later than one after it, or a wrong timestamp would swell their counts.
    times = np.minimum.accumulate(times[::-1])[::-1]
    halvings = np.outer(times - now, counts.columns.decay).clip(-_MOST_HALVINGS, _MOST_HALVINGS)
    ratios = _ratios(features.starts, numbers, state, np.exp2(halvings), sightings / unit)
    ratios[features.starts[:-1] + np.arange(len(times)), RESIDUALS + 1] += (
        np.arange(len(times)) - times.searchsorted(times)
    ) * (sightings > 0)
    starts, vectors = _pool(features.starts, features.values, np.log2(ratios, out=ratios))
    return Ragged(starts, vectors.view(np.uint64).ravel())


def statistics_by_group(features: Ragged, vectors: Ragged, slots: np.ndarray, count: int) -> np.ndarray:
    """Each event's vector for all traffic, then those of the `count` groups of a `slot_table`, or zeros.

    They are int8, of the shape (events, 1 + count, `STATISTICS`).
    """
    found = _by_group(features.starts, features.values, vectors.starts, vectors.values, slots, count)
    return found.view(np.int8).reshape(*found.shape, STATISTICS)


def logged_by_group(features: Ragged, vectors: Ragged, slots: np.ndarray, count: int) -> np.ndarray:
    """Whether each event has a vector for each group. Its statistics cannot tell, since they may all be 0."""
    ones = np.ones_like(vectors.values)
    return _by_group(features.starts, features.values, vectors.starts, ones, slots, count)[:, 1:] != 0


@kernel
def _by_group(
    starts: np.ndarray,
    keys: np.ndarray,
    vector_starts: np.ndarray,
    vectors: np.ndarray,
    slots: np.ndarray,
    count: int,
) -> np.ndarray:
    # Other groups' vectors go to a spare column, which is cheaper than a branch.
    found = np.zeros((len(starts) - 1, count + 2), np.uint64)
    for row in range(len(found)):
        at, end = starts[row], starts[row + 1]
        for vector in range(vector_starts[row], vector_starts[row + 1]):
            if vector == vector_starts[row]:
                found[row, 1] = vectors[vector]
            elif at < end:
                slot = slot_of(slots, group_of(keys[np.uint64(at)]))
                found[row, np.uint64((slot + 2) * (slot >= 0))] = vectors[np.uint64(vector)]
                at = run_end(keys, at, end)
    return found[:, 1:].copy()


@kernel
def _begin(found: np.ndarray, unit: float, silence_is_negative: bool, state: np.ndarray) -> None:
    """Each key's odds ratios and times seen. The first key is that of all traffic."""
    for key in range(len(found)):
        for h in range(RESIDUALS):
            seen, positives = found[key, SEEN, h] / unit, found[key, POSITIVE, h] / unit
            total = (
                max(seen, positives) if silence_is_negative else positives + found[key, NEGATIVE, h] / unit
            )
            expected = min(found[key, EXPECTED, h] / unit, total)
            if not key:
                rate = (positives + 0.5) / (total + 1)
            elif h == RESIDUALS - 1:
                expected = total * rate
            scaled = expected * (state[0, h] if key and h < RESIDUALS - 1 else 1.0)
            expected = total * scaled / (total - expected + scaled + 1e-30)
            odds = (positives + 1) * (total - expected + 1), (total - positives + 1) * (expected + 1)
            state[key, h], state[key, RESIDUALS + h] = odds[0] / odds[1], seen


@kernel
def _ratios(
    starts: np.ndarray, numbers: np.ndarray, state: np.ndarray, growths: np.ndarray, sightings: np.ndarray
) -> np.ndarray:
    """Each event's statistics for all traffic and for each key, before their logarithms are taken."""
    ratios = np.ones((len(numbers) + len(growths), STATISTICS), np.float32)
    scale, added, steady, above, below = range(5)
    terms = np.zeros((5, STATISTICS), np.float32)
    terms[scale, :RESIDUALS] = terms[below, :RESIDUALS] = 1
    terms[above, RESIDUALS:] = terms[below, RESIDUALS:] = _PSEUDOCOUNT
    terms[below, -1] = _COMMON
    for row, growth in enumerate(growths):
        longest = state[0, -1] / growth[-1] + 1
        for h in range(RESIDUALS):
            terms[scale, RESIDUALS + h], terms[added, RESIDUALS + h] = (
                1 / growth[h],
                sightings[row] * growth[h],
            )
            terms[steady, RESIDUALS + h] = (state[0, RESIDUALS + h] / growth[h] + 1) / longest / growth[-1]
            ratios[starts[row] + row, h] = state[0, h]
        ratios[starts[row] + row, RESIDUALS] = 16 * terms[steady, RESIDUALS] / terms[steady, RESIDUALS + 1]
        for k in range(starts[row], starts[row + 1]):
            number = np.uint32(numbers[np.uint64(k)])
            own, expected = load(state, number), load(terms, steady) * state[number, STATISTICS - 1]
            store(
                ratios,
                k + row + 1,
                (own * load(terms, scale) + load(terms, above)) / (expected + load(terms, below)),
            )
            store(state, number, own + load(terms, added))
        store(state, 0, load(state, 0) + load(terms, added))
    return ratios


@kernel
def _pool(starts: np.ndarray, keys: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    vector_starts, count = np.zeros(len(starts), np.int64), 0
    for row in range(len(starts) - 1):
        at, end = starts[row], starts[row + 1]
        store(logs, count, load(logs, at + row))
        count += 1
        while at < end:
            stop, total = run_end(keys, at, end), load(logs, at + row + 1)
            for k in range(at + 1, stop):
                total = total + load(logs, k + row + 1)
            store(logs, count, total)
            if stop > at + 1:
                # Residuals that agree count for more than one of them, and for less than their sum.
                for s in range(STATISTICS):
                    logs[count, s] /= (stop - at) ** (0.75 if s < RESIDUALS else 1.0)
            at, count = stop, count + 1
        vector_starts[row + 1] = count
    flat, vectors = logs.ravel(), np.empty(count * STATISTICS, np.int8)
    for i in range(len(vectors)):
        vectors[i] = np.int8(
            min(max(np.rint(flat[i] * np.float32(1 / STEP)), np.float32(-127)), np.float32(127))
        )
    return vector_starts, vectors
