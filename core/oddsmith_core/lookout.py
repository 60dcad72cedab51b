"""Finds the few events that may be a surprise (see `signals`), without reading every event's counts."""

import numpy as np

from oddsmith_core.counts import LiveCounts
from oddsmith_core.jit import kernel
from oddsmith_core.ragged import Ragged
from oddsmith_core.signals import are_surprises
from oddsmith_core.table import ABSENT, KeyTable


class Lookout:
    """A feature becomes a surprise when its counts are updated, and is followed until it no longer is."""

    def __init__(self, counts: LiveCounts) -> None:
        self._counts = counts
        self._table = KeyTable(0)

    def __len__(self) -> int:
        return len(self._table)

    def events(self, features: Ragged, now: float) -> np.ndarray:
        """The rows that have such a feature."""
        if departing := self._counts.departing:
            keys = np.unique(np.concatenate([self._table.keys, *departing]))
            departing.clear()
            self._table = KeyTable.of(keys[are_surprises(self._counts, keys, now)])
        if not len(self._table):
            return np.empty(0, np.int64)
        return _holders(features.starts, self._table.find(features.values))


@kernel
def _holders(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    rows, count = np.empty(len(starts), np.int64), 0
    for row in range(len(starts) - 1):
        highest = np.int32(ABSENT)
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            highest = max(highest, numbers[k])
        rows[count] = row
        count += highest != ABSENT
    return rows[:count]
