"""Examples as the first stage sees them: features admitted by count, and laid out for sweeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith_core.coded import Coded
from oddsmith_core.fields import Fields
from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import VALUE_BITS, WORD
from oddsmith_core.lanes import aligned_zeros, load, prefetch, store
from oddsmith_core.ragged import Ragged
from oddsmith_core.rules import NO_VALUES, Rules, values_of
from oddsmith_core.scgis import Matrix
from oddsmith_core.scratch import Scratch
from oddsmith_core.table import ABSENT, KeyTable

_AHEAD = np.uint64(96)
_LINE = 32
"""Codes in a cache line."""
_LEAST_DENSITY = 0.3
"""A group that fewer of the examples have is not worth a pass over them all."""


@dataclass(frozen=True)
class Numbered:
    """Rows of features, each by its number in some table or `ABSENT`."""

    starts: np.ndarray
    numbers: np.ndarray
    values: np.ndarray
    """Empty where every value is 1."""

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """Weights of the shape (outputs, features, lanes) give scores of (outputs, rows, lanes)."""
        scores = _blank_scores(weights, len(self.starts) - 1)
        self.add_scores(weights, scores)
        return scores

    def add_scores(self, weights: np.ndarray, scores: np.ndarray) -> None:
        for output in range(len(weights)):
            _dot(self.starts, self.numbers, self.values, weights[output], scores[output])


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


class Part(NamedTuple):
    """From row `first` on, the rows' own features or those that the rules make of them."""

    first: int
    keys: Coded
    values: np.ndarray


def parts_of(chunks: Sequence[Ragged], rules: Rules) -> list[Part]:
    """The first key of the first part is `EVERY_EVENT`."""
    parts: list[Part] = []
    first = 0
    for chunk in chunks:
        own = Coded.of(chunk)
        made, values = rules.made_of(own)
        parts += (
            Part(first, Coded.of(made), values),
            Part(first, own, NO_VALUES if own.lone else values_of(own.plain())),
        )
        first += len(chunk)
    return parts


def scores_of(parts: Sequence[Part], numbers: Iterable[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """As `Numbered.scores`. Each part has `numbers` for its vocabulary."""
    scores = _blank_scores(weights, parts[-1].first + len(parts[-1].keys))
    for (first, keys, values), own in zip(parts, numbers, strict=True):
        Numbered(keys.starts, keys.spread(own), values).add_scores(weights, scores[:, first:])
    return scores


def _blank_scores(weights: np.ndarray, rows: int) -> np.ndarray:
    return aligned_zeros((len(weights), rows, *weights.shape[2:]), np.float32)


class Design:
    """Feature `i` is `keys[i]`, and `EVERY_EVENT` is the first. Each is in `fields` or else in `matrix`."""

    def __init__(
        self,
        chunks: Sequence[Ragged],
        rules: Rules,
        room: int,
        known: KeyTable | None = None,
        scratch: Scratch | None = None,
    ) -> None:
        """Admits the commonest features that fit in `room`, and all that are `known`."""
        self.rows, self._parts = sum(map(len, chunks)), parts_of(chunks, rules)
        sizes = [len(part.keys.vocabulary) for part in self._parts]
        table = KeyTable(max(sizes) + sum(sizes) // 3)
        numbers = [table.add(part.keys.vocabulary) for part in self._parts]
        counts, crowded = np.zeros(len(table), np.int32), np.zeros(len(table), np.bool_)
        for part, own in zip(self._parts, numbers, strict=True):
            _count(part.keys.places.values, own, part.values, counts, crowded)
        enters = counts >= _least_count(counts, room)
        enters[0] = True
        if known is not None:
            enters |= (known.find(table.keys) != ABSENT) & (counts > 0)
        admitted, renumbered = np.flatnonzero(enters), np.full(len(table), ABSENT, np.int32)
        renumbered[admitted] = np.arange(len(admitted))
        self._numbers = [renumbered.take(own) for own in numbers]
        self.keys, self.counts = table.keys[admitted], counts[admitted]
        self.groups = Groups(self.keys)
        self.crowded = crowded[admitted]
        """Whether some example has the feature beside another of its group."""
        self._lay_out(scratch or Scratch())

    def scores(self, weights: np.ndarray) -> np.ndarray:
        return scores_of(self._parts, self._numbers, weights)

    def _lay_out(self, scratch: Scratch) -> None:
        members, groups = self.groups.members, len(self.groups.distinct)
        lone = ~self.crowded & (self.groups.wordy == 0)[members]
        dense = np.bincount(members, self.counts * lone, groups) >= _LEAST_DENSITY * self.rows
        # The intercept's field is the first.
        chosen = np.append(members[0], np.flatnonzero(dense & (np.arange(groups) != members[0])))
        codes = scratch.zeros((len(chosen), self.rows), np.uint16)
        self.fields, homes = Fields.of(chosen, np.where(lone, members, groups), groups + 1, codes)
        loose = np.flatnonzero(homes[:, 1] == 0)
        starts = np.append(0, (self.counts * (homes[:, 1] == 0)).cumsum())
        valued = bool(self.crowded.any())
        rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1] * valued, np.float32)
        cursors = starts[:-1].copy()
        for (first, keys, own_values), numbers in zip(self._parts, self._numbers, strict=True):
            _encode(keys.starts, keys.places.values, numbers, first, homes, self.fields.codes)
            rest = keys if len(own_values) else keys.only(homes[:, 1].take(numbers, mode="clip") == 0)
            _scatter(rest.starts, rest.spread(numbers), own_values, first, homes, cursors, rows, values)
        peaks = np.ones(len(self.keys), np.float32)
        if valued:
            peaks[loose] = np.maximum.reduceat(values, starts[loose])
        self.matrix = Matrix(starts, rows, values, peaks)


@inline
def _later(numbers: np.ndarray, k: int) -> np.int64:
    """The number to fetch ahead for, while working on the `k`-th."""
    return np.int64(numbers[min(k + _AHEAD, np.uint64(len(numbers) - 1))])


@kernel
def _count(
    places: np.ndarray, numbers: np.ndarray, values: np.ndarray, counts: np.ndarray, crowded: np.ndarray
) -> None:
    own = np.zeros(len(numbers), np.int32)
    for place in places:
        own[place] += 1
    for place, number in enumerate(numbers):
        counts[np.uint32(number)] += own[place]
    for k in range(len(values)):
        crowded[np.uint32(numbers[places[k]])] |= values[k] < 1


@kernel
def _least_count(counts: np.ndarray, room: int) -> int:
    """The least count that no more than `room` features reach.

    It is at least 2. Features that occur once are many, and only let the model learn its examples by heart.
    """
    tallies = np.zeros(counts.max() + 1, np.int32)
    for count in counts:
        tallies[np.uint32(count)] += 1
    least, reaching = 2, len(counts) - tallies[:2].sum()
    while reaching > room:
        least, reaching = least + 1, reaching - tallies[least]
    return least


@kernel
def _encode(
    starts: np.ndarray,
    places: np.ndarray,
    numbers: np.ndarray,
    first: int,
    homes: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Fill in the fields. A key that is in none sets the intercept's code, which is cheaper than a branch."""
    targets, own = np.zeros(len(numbers), np.uint16), np.ones(len(numbers), np.uint16)
    for place, number in enumerate(numbers):
        if number != ABSENT and homes[number, 1]:
            targets[place], own[place] = homes[number, 0], homes[number, 1]
    for row in range(len(starts) - 1):
        # The processor follows too few streams of memory by itself.
        for field in range(0 if row % _LINE else len(codes)):
            prefetch(codes, field * codes.shape[1] + first + row + 2 * _LINE)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            codes[targets[places[k]], np.uint64(first + row)] = own[places[k]]


@kernel
def _scatter(
    starts: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    first: int,
    homes: np.ndarray,
    cursors: np.ndarray,
    rows: np.ndarray,
    placed: np.ndarray,
) -> None:
    """Fill in the matrix."""
    for row in range(len(starts) - 1):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            number = np.uint32(max(numbers[k], 0))
            if not homes[number, 1]:
                prefetch(rows, cursors[np.uint32(np.maximum(_later(numbers, k), 0))])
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
        total = load(scores, row)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch(weights, width * _later(numbers, k))
            value = np.float32(numbers[k] != ABSENT) * (values[k] if len(values) else np.float32(1))
            total = total + load(weights, max(numbers[k], 0)) * value
        store(scores, row, total)
