"""Sums over the rows that have each feature, in bounded memory."""

import numpy as np

from oddsmith_core.data.feature_keys import kinds_of, without_digits
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import prefetch
from oddsmith_core.kernels.ragged import Ragged

_AHEAD = 32


class KeySums:
    """Past `capacity` keys, the half with the least first sum is dropped. One that returns starts from 0."""

    def __init__(self, columns: int, capacity: int) -> None:
        self._table, self._capacity = KeyTable(), capacity
        self._sums = np.zeros((0, columns))
        self._examples = np.zeros(0, np.int64)

    @property
    def keys(self) -> np.ndarray:
        return self._table.keys

    @property
    def sums(self) -> np.ndarray:
        """Of the shape (columns, keys). It may be written to."""
        return self._sums[: len(self._table)].T

    @property
    def examples(self) -> np.ndarray:
        """For each key, the place of a row that has it. A key is a hash, and only such a row has its text."""
        return self._examples[: len(self._table)]

    def add(self, features: Ragged, amounts: np.ndarray, places: np.ndarray) -> None:
        """`amounts` has a row for each row of `features`, which is added to the first columns."""
        if len(self._table) > self._capacity:
            kept = np.argsort(-self.sums[0], kind="stable")[: self._capacity // 2]
            self._table = KeyTable.of(self.keys[kept])
            self._sums, self._examples = self._sums[kept], self._examples[kept]
        numbers = self._table.add(without_digits(features.values))
        if len(self._table) > len(self._sums):
            rows = len(self._sums) + len(self._table)
            self._sums, self._examples = _grown(self._sums, rows), _grown(self._examples, rows)
        _add(features.starts, numbers, amounts, places, self._sums, self._examples)

    def distinct(self, chosen: np.ndarray) -> np.ndarray:
        """The indices in the mask `chosen`, without keys that stand for the same rows as another.

        A number's value and its size often do, and the value is kept.
        """
        indices = np.flatnonzero(chosen)
        indices = indices[np.argsort(kinds_of(self.keys[indices]), kind="stable")]
        return indices[np.sort(np.unique(self._sums[indices], axis=0, return_index=True)[1])]


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    """Unlike `np.pad`, it does not write the zeros, so they take no memory until they are used."""
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


@kernel
def _add(
    starts: np.ndarray,
    numbers: np.ndarray,
    amounts: np.ndarray,
    places: np.ndarray,
    sums: np.ndarray,
    examples: np.ndarray,
) -> None:
    for row in range(len(amounts)):
        for at in range(starts[row], starts[row + 1]):
            prefetch(sums, numbers[min(at + _AHEAD, len(numbers) - 1)] * sums.shape[1])
            number = np.uint64(numbers[at])
            if not sums[number, 0]:
                examples[number] = places[row]
            for column in range(amounts.shape[1]):
                sums[number, column] += amounts[row, column]
