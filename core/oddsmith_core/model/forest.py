"""Boosted trees as they serve. They find what matters only together, among count features and fields."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oddsmith_core.data.feature_keys import SIZE, magnitudes_of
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
        keys = self._reader.columns(features)
        fields, sizes = np.full(keys.shape, np.nan, np.float32), np.array(self.groups, np.int64) & 3 == SIZE
        fields[sizes] = magnitudes_of(keys[sizes].ravel()).reshape(-1, len(times))
        fields[~sizes] = self._rates[self._table.find(keys[~sizes].ravel())].reshape(-1, len(times))
        fields = np.where((keys == 0) | np.isnan(fields), self.missing[:, None], fields)
        phases = [times % cycle.seconds for cycle in CYCLES[: self.cycles]]
        columns = first[:, None], second[:, None], statistics.reshape(len(times), -1), fields.T
        return np.hstack([*columns, *(each[:, None] for each in phases)], dtype=np.float32)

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

    def terms(
        self,
        statistics: np.ndarray,
        first: np.ndarray,
        second: np.ndarray,
        features: Ragged,
        times: np.ndarray,
    ) -> np.ndarray:
        """What the trees add to each score: for each vector of count features, then for each other source."""
        vectors = statistics.shape[1]
        terms = np.zeros((len(times), vectors + len(self.inputs.sources)), np.float32)
        if len(times):
            matrix = self.inputs.matrix(statistics, first, second, features, times)
            _walk(matrix, self.columns, self.thresholds, self.steps, self._owners(vectors), terms)
        return terms

    def _owners(self, vectors: int) -> np.ndarray:
        """The term of each column. The scores go with the vector for all traffic."""
        widths = [_SCORES + STATISTICS] + [STATISTICS] * (vectors - 1) + [1] * len(self.inputs.sources)
        return np.repeat(np.arange(len(widths), dtype=np.uint16), widths)


@kernel
def _walk(
    matrix: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    steps: np.ndarray,
    owners: np.ndarray,
    terms: np.ndarray,
) -> None:
    # A block of events descends one level at a time, so that the processor overlaps their independent loads.
    nodes = np.empty(_BLOCK, np.uint8)
    for first in range(0, len(matrix), _BLOCK):
        block, sums = matrix[first : first + _BLOCK], terms[first : first + _BLOCK]
        for tree in range(len(steps)):
            nodes[:] = 0
            for _ in range(DEPTH):
                for row in range(len(block)):
                    node = nodes[row]
                    column = columns[tree, node]
                    child = np.uint8(2 * node + 1 + (block[row, column] > thresholds[tree, node]))
                    sums[row, owners[column]] += steps[tree, child]
                    nodes[row] = child
