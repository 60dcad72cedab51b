"""Examples as the first stage sees them: features admitted by count, and laid out for sweeps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.fields import Fields
from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import VALUE_BITS, WORD
from oddsmith_core.lanes import aligned_zeros, load, prefetch, store, zero
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import Rules
from oddsmith_core.scgis import Matrix
from oddsmith_core.table import ABSENT, KeyTable

_AHEAD = np.uint64(96)
_CACHED_KEYS = 1 << 16
_LEAST_DENSITY = 0.3
"""A group that fewer of the examples have is not worth a pass over them all."""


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

    @classmethod
    def parts(
        cls, chunks: Sequence[Ragged], rules: Rules, number: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator["Numbered"]:
        """As `of`, a few rows at a time, so that their keys stay in the processor's cache."""
        for chunk in chunks:
            step = len(chunk) * _CACHED_KEYS // (len(chunk.values) + 1) + 1
            for first in range(0, len(chunk), step):
                yield cls.of(chunk[first : first + step], rules, number)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Weights of the shape (outputs, features, lanes) give scores of (outputs, rows, lanes)."""
        scores = aligned_zeros((len(weights), len(self.starts) - 1, *weights.shape[2:]), np.float32)
        for output in range(len(weights)):
            _dot(self.starts, self.numbers, self.values, weights[output], scores[output])
        return scores


class Groups:
    """The groups of some keys, of which the first is `EVERY_EVENT`."""

    def __init__(self, keys: np.ndarray) -> None:
        table = KeyTable()
        members = table.add(keys >> np.uint64(VALUE_BITS))
        order = table.keys.argsort()
        self.distinct = table.keys[order].astype(np.int64)
        """Rising."""
        self.members = order.argsort()[members]
        """Each key's place among them."""
        self.wordy = (self.distinct & 3 == WORD).astype(np.intp)


class Design:
    """Feature `i` is `keys[i]`, and `EVERY_EVENT` is the first. Each is in `fields` or else in `matrix`."""

    def __init__(
        self, parts: Sequence[Ragged], rules: Rules, room: int, known: KeyTable | None = None
    ) -> None:
        """Admits the commonest features that fit in `room`, and all that are `known`."""
        self.rows = sum(map(len, parts))
        table = KeyTable(_likely_distinct(sum(len(part.values) for part in parts)))
        self._parts = list(Numbered.parts(parts, rules, table.add))
        counts, crowded = np.zeros(len(table), np.int32), np.zeros(len(table), np.bool_)
        for each in self._parts:
            _count(each.numbers, each.values, counts, crowded)
        enters = counts >= _least_count(counts, room)
        enters[0] = True
        if known is not None:
            enters |= known.find(table.keys) != ABSENT
        admitted, renumbered = np.flatnonzero(enters), np.full(len(table), ABSENT, np.int32)
        renumbered[admitted] = np.arange(len(admitted))
        self.keys, self.counts = table.keys[admitted], counts[admitted]
        self.groups = Groups(self.keys)
        self.crowded = crowded[admitted]
        """Whether some example has the feature beside another of its group."""
        self._lay_out(renumbered)

    def _lay_out(self, renumbered: np.ndarray) -> None:
        members, groups = self.groups.members, len(self.groups.distinct)
        lone = ~self.crowded & (self.groups.wordy == 0)[members]
        dense = np.bincount(members, self.counts * lone, groups) >= _LEAST_DENSITY * self.rows
        # The intercept's field is the first.
        chosen = np.append(members[0], np.flatnonzero(dense & (np.arange(groups) != members[0])))
        self.fields, homes = Fields.of(chosen, np.where(lone, members, groups), groups + 1, self.rows)
        loose = np.flatnonzero(homes[:, 1] == 0)
        starts = np.append(0, (self.counts * (homes[:, 1] == 0)).cumsum())
        valued = bool(self.crowded.any())
        rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1] * valued, np.float32)
        cursors, first = starts[:-1].copy(), 0
        for i, part in enumerate(self._parts):
            self._parts[i] = part = Numbered(*_renumber(part.starts, part.numbers, part.values, renumbered))
            _scatter(
                part.starts, part.numbers, part.values, first, homes, self.fields.codes, cursors, rows, values
            )
            first += len(part.starts) - 1
        peaks = np.ones(len(self.keys), np.float32)
        if valued:
            peaks[loose] = np.maximum.reduceat(values, starts[loose])
        self.matrix = Matrix(starts, rows, values, peaks)

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([part.scores(weights) for part in self._parts], axis=1)


def _likely_distinct(keys: int) -> int:
    """Heaps' law, with the exponent of long-tailed fields. A table that is too small grows."""
    return int(keys**0.75)


@inline
def _later(numbers: np.ndarray, k: int) -> np.int64:
    """The number to fetch ahead for, while working on the `k`-th."""
    return np.int64(numbers[min(k + _AHEAD, np.uint64(len(numbers) - 1))])


@kernel
def _count(numbers: np.ndarray, values: np.ndarray, counts: np.ndarray, crowded: np.ndarray) -> None:
    for number in numbers:
        counts[np.uint32(number)] += 1
    for k in range(len(values)):
        crowded[np.uint32(numbers[k])] |= values[k] < 1


@kernel
def _least_count(counts: np.ndarray, room: int) -> int:
    """The least count that no more than `room` features reach.

    It is at least 2. Features that occur once are many, and only let the model learn its examples by heart.
    """
    tallies = np.zeros(counts.max() + 1, np.int32)
    for count in counts:
        tallies[np.uint32(count)] += 1
    least, reaching = 2, len(counts) - tallies[1]
    while reaching > room:
        least, reaching = least + 1, reaching - tallies[least]
    return least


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
    homes: np.ndarray,
    codes: np.ndarray,
    cursors: np.ndarray,
    rows: np.ndarray,
    placed: np.ndarray,
) -> None:
    for row in range(len(starts) - 1):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            number = np.uint32(numbers[k])
            if homes[number, 1]:
                codes[homes[number, 0], np.uint64(first + row)] = homes[number, 1]
                continue
            prefetch(rows, cursors[np.uint32(_later(numbers, k))])
            at = np.uint64(cursors[number])
            cursors[number] += 1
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
