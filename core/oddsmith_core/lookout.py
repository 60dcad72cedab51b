"""Finds the few events that may be a surprise (see `signals`), without reading every event's counts."""

import numpy as np

from oddsmith_core.counts import LiveCounts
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
        places = np.flatnonzero(self._table.find(features.values) != ABSENT)
        return np.unique(features.starts.searchsorted(places, "right") - 1)
