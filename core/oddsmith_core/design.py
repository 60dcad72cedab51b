"""Examples as the first stage sees them: features admitted by count, in a matrix by feature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import WORD, kinds_of
from oddsmith_core.lanes import aligned_zeros, load, prefetch, store, zero
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import Rules
from oddsmith_core.scgis import Matrix
from oddsmith_core.table import ABSENT, KeyTable

_AHEAD = np.uint64(32)


@dataclass(frozen=True)
class Numbered:
    """Rows of features, each by its number in some table or `ABSENT`."""

    starts: np.ndarray
    numbers: np.ndarray
    values: np.ndarray
    """Empty where every value is 1."""

    @classmethod
    def of(cls, features: Ragged, rules: Rules, number: Callable[[np.ndarray], np.ndarray]) -> "Numbered":
        """The features and what the rules make of them. `number` is a table's `find` or `add`."""
        keys, values = rules.expand(features)
        return cls(keys.starts, number(keys.values), values)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Weights of the shape (outputs, features, lanes) give scores of (outputs, rows, lanes)."""
        scores = aligned_zeros((len(weights), len(self.starts) - 1, *weights.shape[2:]), np.float32)
        for output in range(len(weights)):
            _dot(self.starts, self.numbers, self.values, weights[output], scores[output])
        return scores


class Design:
    """`keys[i]` is column `i` of `matrix`. `EVERY_EVENT` is the first."""

    def __init__(
        self, parts: Sequence[Ragged], rules: Rules, room: int, known: KeyTable | None = None
    ) -> None:
        """Admits the commonest features that fit in `room`, and all that are `known`."""
        table = KeyTable(4096)
        self._parts = [Numbered.of(part, rules, table.add) for part in parts]
        counts = np.zeros(len(table), np.int64)
        for each in self._parts:
            _count(each.numbers, counts)
        admitted = counts > (np.partition(counts, -room - 1)[-room - 1] if len(counts) > room else 0)
        # Most words occur once, and would only let the model learn its examples by heart.
        admitted &= (counts > 1) | (kinds_of(table.keys) != WORD)
        admitted[0] = True
        if known is not None:
            admitted |= known.find(table.keys) != ABSENT
        self.keys, self.counts = table.keys[admitted], counts[admitted]
        if not admitted.all():
            renumbered = np.where(admitted, admitted.cumsum() - 1, ABSENT).astype(np.int32)
            self._parts = [
                Numbered(*_renumber(each.starts, each.numbers, each.values, renumbered))
                for each in self._parts
            ]
        self.matrix = self._by_feature()

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([part.scores(weights) for part in self._parts], axis=1)

    def _by_feature(self) -> Matrix:
        starts = np.append(0, self.counts.cumsum())
        valued = any(len(part.values) for part in self._parts)
        rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1] * valued, np.float32)
        cursors, first = starts[:-1].copy(), 0
        for part in self._parts:
            _scatter(part.starts, part.numbers, part.values, first, cursors, rows, values)
            first += len(part.starts) - 1
        peaks = np.maximum.reduceat(values, starts[:-1]) if valued else np.ones(len(self.keys), np.float32)
        return Matrix(starts, rows, values, peaks)


@inline
def _later(numbers: np.ndarray, k: int) -> np.int64:
    """The number to fetch ahead for, while working on the `k`-th."""
    return np.int64(numbers[min(k + _AHEAD, np.uint64(len(numbers) - 1))])


@kernel
def _count(numbers: np.ndarray, counts: np.ndarray) -> None:
    for number in numbers:
        counts[np.uint32(number)] += 1


@kernel
def _renumber(
    starts: np.ndarray, numbers: np.ndarray, values: np.ndarray, renumbered: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In place, and without the features that become `ABSENT`."""
    first = out = np.uint64(0)
    for row in range(1, len(starts)):
        for k in range(first, np.uint64(starts[row])):
            prefetch(renumbered, _later(numbers, k))
            numbers[out] = number = renumbered[np.uint32(numbers[k])]
            if len(values):
                values[out] = values[k]
            out += np.uint64(number != ABSENT)
        first, starts[row] = np.uint64(starts[row]), out
    return starts, numbers[:out], values[:out]


@kernel
def _scatter(
    starts: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    first: int,
    cursors: np.ndarray,
    rows: np.ndarray,
    placed: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch(rows, cursors[np.uint32(_later(numbers, k))])
            at = np.uint64(cursors[np.uint32(numbers[k])])
            cursors[np.uint32(numbers[k])] += 1
            rows[at] = first + row
            if len(placed):
                placed[at] = values[k] if len(values) else 1.0


@kernel
def _dot(
    starts: np.ndarray, numbers: np.ndarray, values: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    width = weights.size // max(len(weights), 1)
    for row in range(len(starts) - 1):
        total = zero(weights)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch(weights, width * _later(numbers, k))
            if numbers[k] != ABSENT:
                weight = load(weights, numbers[k])
                total = total + (weight * values[k] if len(values) else weight)
        store(scores, row, total)
