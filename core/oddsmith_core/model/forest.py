"""Boosted trees as they serve. They find what matters only together, among count features and fields."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oddsmith_core.data.feature_keys import SIZE, group_of, magnitude_of
from oddsmith_core.data.groups import MOST_SLOTS, GroupReader
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.count_features import STATISTICS

DEPTH = 5
SPLITS, NODES = 2**DEPTH - 1, 2 ** (DEPTH + 1) - 1
_SCORES = 2
_BLOCK = 64


@dataclass(frozen=True)
class TreeInputs:
    """An event as numbers: its two scores so far, its count features, some of its fields, and its time."""

    groups: tuple[int, ...] = ()
    """A size stands for its magnitude, and any other value for its expected rate of positives."""
    missing: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """For each group, what stands for no value, or for one without a rate."""
    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    rates: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    cycles: int = 0

    def __post_init__(self) -> None:
        fits = self.missing.shape == (len(self.groups),) and len(self.groups) <= MOST_SLOTS
        fits &= self.keys.shape == self.rates.shape == (self.keys.size,) and self.keys.dtype == np.uint64
        if not fits or not 0 <= self.cycles <= len(CYCLES):
            raise ValueError("its trees' inputs do not fit their fields")

    @property
    def sources(self) -> tuple[int, ...]:
        """The group of each column after the count features."""
        return *self.groups, *(cycle.group for cycle in CYCLES[: self.cycles])

    def matrix(
        self,
        statistics: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        features: Ragged,
        times: np.ndarray,
    ) -> np.ndarray:
        """float32, with a row for each event."""
        keys, after = self._reader.columns(features), _SCORES + statistics.shape[1] * STATISTICS
        matrix = np.empty((len(times), after + len(self.sources)), np.float32)
        matrix[:, 0], matrix[:, 1] = first, second
        matrix[:, _SCORES:after] = statistics.reshape(len(times), after - _SCORES)
        rates = self._rates[self._table.find(keys.ravel())].reshape(keys.shape)
        _put_fields(keys, rates, self.missing.astype(np.float32), matrix, after)
        for column, cycle in enumerate(CYCLES[: self.cycles], after + len(keys)):
            matrix[:, column] = times % cycle.seconds
        return matrix

    @cached_property
    def _reader(self) -> GroupReader:
        return GroupReader(self.groups)

    @cached_property
    def _table(self) -> KeyTable:
        return KeyTable.of(self.keys)

    @cached_property
    def _rates(self) -> np.ndarray:
        return np.append(self.rates, np.float32("nan"))


@dataclass(frozen=True)
class Forest:
    """Complete trees, one in each row. Node `n` has the children `2n + 1` and `2n + 2`."""

    inputs: TreeInputs = field(default_factory=TreeInputs)
    columns: np.ndarray = field(default_factory=lambda: np.empty((0, SPLITS), np.uint16))
    thresholds: np.ndarray = field(default_factory=lambda: np.empty((0, SPLITS), np.float32))
    """An event goes to the second child if its column is above this."""
    steps: np.ndarray = field(default_factory=lambda: np.empty((0, NODES), np.float32))
    """What each node adds to its parent's value. The column that led there gets the credit (Saabas 2014)."""

    def reads(self, vectors: int) -> bool:
        """Whether its arrays fit each other, and events with so many vectors of count features."""
        splits, nodes = (len(self.steps), SPLITS), (len(self.steps), NODES)
        found = [(each.shape, each.dtype) for each in (self.columns, self.thresholds, self.steps)]
        fits = found == [(splits, np.uint16), (splits, np.float32), (nodes, np.float32)]
        return fits and bool((self.columns < len(self._owners(vectors))).all())

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """What the trees add to each score, from a `TreeInputs.matrix`."""
        return _add_leaves(_leaves(matrix, self.columns, self.thresholds), self._values)

    def terms(self, matrix: np.ndarray, vectors: int) -> np.ndarray:
        """The parts of `scores`: one for each vector of count features, then for each other source."""
        terms = np.zeros((len(matrix), vectors + len(self.inputs.sources)), np.float32)
        leaves = _leaves(matrix, self.columns, self.thresholds)
        _credit(leaves, self._owners(vectors)[self.columns], self.steps, terms)
        return terms

    @cached_property
    def _values(self) -> np.ndarray:
        """Each node's: the sum of the steps that lead to it."""
        values = self.steps * (np.arange(NODES) > 0)
        for node in range(1, NODES):
            values[:, node] += values[:, (node - 1) // 2]
        return values

    def _owners(self, vectors: int) -> np.ndarray:
        """The term of each column. The scores go with the vector for all traffic."""
        widths = [_SCORES + STATISTICS] + [STATISTICS] * (vectors - 1) + [1] * len(self.inputs.sources)
        return np.repeat(np.arange(len(widths), dtype=np.uint16), widths)


@kernel
def _put_fields(
    keys: np.ndarray, rates: np.ndarray, missing: np.ndarray, matrix: np.ndarray, first: int
) -> None:
    for row in range(len(matrix)):
        for column in range(len(keys)):
            key = keys[column, row]
            number = magnitude_of(key) if group_of(key) & 3 == SIZE else rates[column, row]
            matrix[row, first + column] = missing[column] if np.isnan(number) else number


@kernel
def _leaves(matrix: np.ndarray, columns: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The node at which each event ends in each tree: (trees, events)."""
    leaves = np.zeros((len(columns), len(matrix)), np.uint8)
    # A block of events descends one level at a time, so that the processor overlaps their independent loads.
    for first in range(0, len(matrix), _BLOCK):
        block = matrix[first : first + _BLOCK]
        for tree in range(len(columns)):
            nodes = leaves[tree, first : first + _BLOCK]
            for _ in range(DEPTH):
                for row in range(len(block)):
                    node = nodes[row]
                    nodes[row] = 2 * node + 1 + (block[row, columns[tree, node]] > thresholds[tree, node])
    return leaves


@kernel
def _add_leaves(leaves: np.ndarray, values: np.ndarray) -> np.ndarray:
    sums = np.zeros(leaves.shape[1], np.float32)
    for tree in range(len(leaves)):
        for row in range(len(sums)):
            sums[row] += values[tree, leaves[tree, row]]
    return sums


@kernel
def _credit(leaves: np.ndarray, owners: np.ndarray, steps: np.ndarray, terms: np.ndarray) -> None:
    for row in range(len(terms)):
        for tree in range(len(leaves)):
            node = leaves[tree, row]
            for _ in range(DEPTH):
                parent = np.uint8((node - 1) >> 1)
                terms[row, owners[tree, parent]] += steps[tree, node]
                node = parent
