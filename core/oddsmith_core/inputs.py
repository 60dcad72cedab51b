"""The second stage's inputs as a matrix with a row for each example, which is never written out.

Its columns are `Blend`'s weights: the log-odds and a 1, the word for all traffic, the sum of the groups'
words, and the word of each chosen group.
"""

import numpy as np

from oddsmith_core.blend import OWN_FROM
from oddsmith_core.jit import kernel
from oddsmith_core.lanes import aligned_zeros, load, store, total, widen, zero
from oddsmith_core.signals import STATISTICS, STEP
from oddsmith_core.window import FOLDS

MODELS = 1 + FOLDS
assert MODELS % 3 == 0
_TRAFFIC, _SHARED = 1, 2


class Inputs:
    """Row `i` has the `words` from `starts[i]` on. `slots` are from `Blend.word_slots`, for `groups`."""

    def __init__(
        self, log_odds: np.ndarray, starts: np.ndarray, words: np.ndarray, slots: np.ndarray, groups: int
    ) -> None:
        self._log_odds = log_odds.astype(np.float32)
        self._words, self._places = (starts, words, slots), OWN_FROM + groups

    def rows(self, chosen: np.ndarray) -> np.ndarray:
        dense = np.zeros((len(chosen), self._places, STATISTICS), np.float32)
        _fill(*self._words, chosen, dense)
        dense[:, 0, 0], dense[:, 0, 1] = self._log_odds[chosen], 1
        return dense.reshape(len(chosen), -1)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Weights of the shape (`MODELS`, columns) give scores of (`MODELS`, rows)."""
        by_place = aligned_zeros((self._places, MODELS, STATISTICS), np.float32)
        by_place[:] = weights.reshape(MODELS, -1, STATISTICS).swapaxes(0, 1) * np.float32(STEP)
        by_place[OWN_FROM:] += by_place[_SHARED]
        scores = weights[:, :1] * self._log_odds + weights[:, 1:2]
        _add_products(*self._words, by_place.reshape(-1, STATISTICS), scores)
        return scores

    def summed(self, amounts: np.ndarray) -> np.ndarray:
        """Amounts of the shape (`MODELS`, rows) give each column's weighted sum, as (`MODELS`, columns)."""
        by_place = aligned_zeros((self._places, MODELS, STATISTICS), np.float32)
        _add_sums(*self._words, amounts, by_place.reshape(-1, STATISTICS))
        by_place *= np.float32(STEP)
        by_place[_SHARED] += by_place[OWN_FROM:].sum(axis=0)
        by_place[0, :, 0], by_place[0, :, 1] = amounts @ self._log_odds, amounts.sum(axis=1)
        return by_place.swapaxes(0, 1).reshape(MODELS, -1)


@kernel
def _fill(
    starts: np.ndarray, words: np.ndarray, slots: np.ndarray, rows: np.ndarray, dense: np.ndarray
) -> None:
    places, flat = dense.shape[1], dense.reshape(-1, STATISTICS)
    for at, row in enumerate(rows):
        first, shared = at * places, zero(flat)
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            word = widen(words, i) * STEP
            store(flat, first + OWN_FROM + slots[i], word)
            if OWN_FROM + slots[i] != _TRAFFIC:
                shared = shared + word
        store(flat, first + _SHARED, shared)


@kernel
def _add_products(
    starts: np.ndarray, words: np.ndarray, slots: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    # Three models at a time, each with a sum that stays in a register.
    for row in range(len(starts) - 1):
        for model in range(0, MODELS, 3):
            first = second = third = zero(weights)
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                word, at = widen(words, i), (OWN_FROM + slots[i]) * MODELS + model
                first = first + word * load(weights, at)
                second = second + word * load(weights, at + 1)
                third = third + word * load(weights, at + 2)
            scores[model, row] += total(first)
            scores[model + 1, row] += total(second)
            scores[model + 2, row] += total(third)


@kernel
def _add_sums(
    starts: np.ndarray, words: np.ndarray, slots: np.ndarray, amounts: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(starts) - 1):
        for model in range(0, MODELS, 3):
            first, second, third = amounts[model, row], amounts[model + 1, row], amounts[model + 2, row]
            for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                word, at = widen(words, i), (OWN_FROM + slots[i]) * MODELS + model
                store(sums, at, load(sums, at) + word * first)
                store(sums, at + 1, load(sums, at + 1) + word * second)
                store(sums, at + 2, load(sums, at + 2) + word * third)
