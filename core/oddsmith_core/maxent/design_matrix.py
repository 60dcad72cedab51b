"""The design matrix: examples' features, numbered and laid out for sweeps of SCGIS."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_BITS, WORD
from oddsmith_core.features.expansion import FeaturePart, SplinePart
from oddsmith_core.features.splines import BASIS, TERM_VALUES, TERMS
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import aligned_zeros, load, prefetch, store, zero
from oddsmith_core.maxent.fields import Fields
from oddsmith_core.maxent.scgis import Matrix

_AHEAD = np.uint64(96)
_LINE = 32
"""Codes in a cache line."""
_LEAST_DENSITY = 0.3
"""A group that fewer of the examples have is not worth a pass over them all."""


class Numbered(NamedTuple):
    """A `FeaturePart` with each feature's number in some table, or `ABSENT`, in place of its key."""

    first: int
    starts: np.ndarray
    numbers: np.ndarray
    values: np.ndarray

    def add_products(self, weights: np.ndarray, power: int, sums: np.ndarray) -> None:
        values = self.values**2 if power == 2 else self.values
        _dot(self.first, self.starts, self.numbers, values, weights, sums)


class NumberedSplines(NamedTuple):
    """Likewise a `SplinePart`."""

    first: int
    numbers: np.ndarray
    codes: np.ndarray

    def add_products(self, weights: np.ndarray, power: int, sums: np.ndarray) -> None:
        _dot_splines(self.first, self.numbers, self.codes, TERM_VALUES**power, weights, sums)


def numbered(
    part: FeaturePart | SplinePart, number: Callable[[np.ndarray], np.ndarray]
) -> Numbered | NumberedSplines:
    """`number` is a table's `add` or `find`."""
    if isinstance(part, SplinePart):
        return NumberedSplines(part.first, number(part.keys.ravel()).reshape(part.keys.shape), part.codes)
    return Numbered(part.first, part.keys.starts, number(part.keys.values), part.values)


def products(
    parts: Iterable[Numbered | NumberedSplines], rows: int, weights: np.ndarray, power: int = 1
) -> np.ndarray:
    """Each row's sum of weights times values, to the `power` 1 or 2.

    Weights of the shape (outputs, features) give (outputs, rows), and likewise with lanes as a last axis.
    """
    sums = aligned_zeros((len(weights), rows, *weights.shape[2:]), np.float32)
    for part in parts:
        part.add_products(np.ascontiguousarray(weights), power, sums)
    return sums


class Groups:
    """The groups of some keys."""

    def __init__(self, keys: np.ndarray) -> None:
        table = KeyTable()
        members = table.add(keys >> np.uint64(VALUE_BITS))
        order = table.keys.argsort()
        self.distinct = table.keys[order].astype(np.int64)
        """Rising."""
        self.members = order.argsort()[members]
        """Each key's place among them."""
        self.is_word = (self.distinct & 3 == WORD).astype(np.intp)


class Design:
    """Feature `i` is `keys[i]`, and `EVERY_EVENT` is the first. Each is in `fields` or else in `matrix`."""

    def __init__(
        self,
        parts: Iterable[FeaturePart | SplinePart],
        rows: int,
        admit: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> None:
        """`admit` takes keys and how many rows have each, and says which become features. All splines do."""
        table, self.rows = KeyTable(rows), rows
        self._parts = [numbered(part, table.add) for part in parts]
        plain = [part for part in self._parts if isinstance(part, Numbered)]
        coded = [part for part in self._parts if isinstance(part, NumberedSplines)]
        counts, valued = np.zeros(len(table), np.int32), np.zeros(len(table), np.bool_)
        for part in plain:
            _count(part.numbers, part.values, counts, valued)
        splines = coded[0].numbers.copy() if coded else np.empty((0, BASIS.shape[1]), np.int32)
        counts[splines], valued[splines] = rows, True
        admitted = admit(table.keys, counts)
        admitted[0] = admitted[splines] = True
        renumbered = np.where(admitted, admitted.cumsum(dtype=np.int32) - 1, np.int32(ABSENT))
        for each in self._parts:
            _renumber(each.numbers.ravel(), renumbered)
        self.keys, self.counts = table.keys[admitted], counts[admitted]
        self.groups = Groups(self.keys)
        self.valued = valued[admitted]
        """Whether the feature has a value other than 1 in some example."""
        self._lay_out(plain, renumbered[splines])
        for first, _, codes in coded:
            self.fields.codes[-len(splines) :, first : first + len(codes)] = codes.T

    def products(self, weights: np.ndarray, power: int = 1) -> np.ndarray:
        return products(self._parts, self.rows, weights, power)

    def _lay_out(self, parts: list[Numbered], splines: np.ndarray) -> None:
        members, groups = self.groups.members, len(self.groups.distinct)
        lone = ~self.valued & (self.groups.is_word == 0)[members]
        dense = np.bincount(members, self.counts * lone, groups) >= _LEAST_DENSITY * self.rows
        # The intercept's field is the first.
        chosen = np.append(members[0], np.flatnonzero(dense & (np.arange(groups) != members[0])))
        sets = np.where(lone, members, groups)
        self.fields, homes = Fields.of(chosen, sets, groups + 1, self.rows, splines)
        loose = np.ones(len(self.keys), np.bool_)
        loose[self.fields.features] = False
        starts, valued = np.append(0, (self.counts * loose).cumsum()), bool(self.valued[loose].any())
        rows, values = np.empty(starts[-1], np.uint32), np.empty(starts[-1] * valued, np.float32)
        cursors = starts[:-1].copy()
        for part in parts:
            _place(*part, homes, self.fields.codes, cursors, rows, values)
        peaks = np.ones(len(self.keys), np.float32)
        if valued:
            peaks[loose] = np.maximum.reduceat(np.abs(values), starts[:-1][loose])
        self.matrix = Matrix(starts, rows, values, peaks)


@inline
def _later(numbers: np.ndarray, k: int) -> np.int64:
    """The number to fetch ahead for, while working on the `k`-th."""
    return np.int64(numbers[min(k + _AHEAD, np.uint64(len(numbers) - 1))])


@kernel
def _count(numbers: np.ndarray, values: np.ndarray, counts: np.ndarray, valued: np.ndarray) -> None:
    for number in numbers:
        counts[np.uint32(number)] += 1
    for k in range(len(values)):
        valued[np.uint32(numbers[k])] |= values[k] != 1


@kernel
def _renumber(numbers: np.ndarray, renumbered: np.ndarray) -> None:
    for k in range(len(numbers)):
        numbers[k] = renumbered[np.uint32(numbers[k])]


@kernel
def _place(
    first: int,
    starts: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    homes: np.ndarray,
    codes: np.ndarray,
    cursors: np.ndarray,
    rows: np.ndarray,
    placed: np.ndarray,
) -> None:
    """Put each feature in its field's `codes`, or else in the matrix.

    To save a branch, an absent one is written as the intercept, which every row has.
    """
    for row in range(len(starts) - 1):
        # There are more fields than the processor's own prefetcher can follow.
        for field in range(0 if row % _LINE else len(codes)):
            prefetch(codes, field * codes.shape[1] + first + row + 2 * _LINE)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            number = np.uint32(max(numbers[k], 0))
            if homes[number, 1]:
                codes[homes[number, 0], np.uint64(first + row)] = homes[number, 1]
            else:
                prefetch(rows, cursors[np.uint32(np.maximum(_later(numbers, k), 0))])
                at = np.uint64(cursors[number])
                cursors[number] += 1
                rows[at] = first + row
                if len(placed):
                    placed[at] = values[k] if len(values) else 1.0


@kernel
def _dot(
    first: int,
    starts: np.ndarray,
    numbers: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for output in range(len(weights)):
        own, scores = weights[output], sums[output]
        width = own.size // max(len(own), 1)
        for row in range(len(starts) - 1):
            total = load(scores, first + row)
            for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                prefetch(own, width * _later(numbers, k))
                value = np.float32(numbers[k] != ABSENT) * (values[k] if len(values) else np.float32(1))
                total = total + load(own, max(numbers[k], 0)) * value
            store(scores, first + row, total)


@kernel
def _dot_splines(
    first: int,
    numbers: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A field's weights are gathered first, so that a row looks up no numbers."""
    gathered = np.empty((numbers.size, *weights.shape[2:]), np.float32)
    for output in range(len(weights)):
        own, scores = weights[output], sums[output]
        for at, number in enumerate(numbers.flat):
            store(gathered, at, load(own, max(number, 0)) * np.float32(number != ABSENT))
        for row in range(len(codes)):
            total = load(scores, first + row)
            for field in range(len(numbers)):
                code, start, effect = codes[row, field], field * numbers.shape[1], zero(own)
                for term in range(TERMS.shape[1]):
                    effect = effect + load(gathered, start + TERMS[code, term]) * values[code, term]
                total = total + effect
            store(scores, first + row, total)
