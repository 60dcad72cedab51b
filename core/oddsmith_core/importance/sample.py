"""A bounded sample of a stream of rows, in which rare classes keep all the rows they have.

It is bottom-k sampling: a row's priority is a hash of its number. The lowest overall are a fair sample, and
the lowest of each class join them. So the result does not depend on how the stream was cut into batches.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import NO_LABEL, Batch
from oddsmith_core.data.feature_keys import without_digits
from oddsmith_core.features.packed import Header
from oddsmith_core.importance.table import COMMONEST, MISSING, Column, Table, columns_of, with_exact_numbers
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.kernels.ragged import Ragged

ROWS = 20_000
_BYTES = 64 << 20


@dataclass(frozen=True)
class _Rows(Batch):
    priorities: np.ndarray
    labels: np.ndarray
    features: Ragged
    records: Ragged

    @property
    def sizes(self) -> np.ndarray:
        return 8 * self.features.lengths + self.records.lengths


class Sample:
    """At most `rows` rows and `size_bytes`, and as much again shared among the classes.

    With a `header`, records are packed rows.
    """

    def __init__(self, rows: int = ROWS, size_bytes: int = _BYTES, header: Header | None = None) -> None:
        self._header = header
        self._most_rows, self._most_bytes = rows, size_bytes
        self._parts: list[_Rows] = []
        self._held = 0.0
        self.rows = 0
        """How many rows were offered."""
        # By label, shifted by one so that `NO_LABEL` is first.
        self._seen = np.zeros(1 << 15)
        self._cutoffs = np.full(1 << 15, np.inf)

    def add(
        self,
        features: Ragged,
        labels: np.ndarray,
        records: Ragged | None = None,
        sampling_weights: np.ndarray | None = None,
    ) -> None:
        """Offer rows.

        Keys give a number's size to within about a fifth; with the rows' JSON `records` it is exact.
        `sampling_weights` says how many rows each stands for.
        """
        count, classes = len(labels), labels.astype(np.int64) - NO_LABEL
        priorities = _draw(self.rows, count) / (1.0 if sampling_weights is None else sampling_weights)
        wanted = priorities < self._cutoffs[classes]
        if records is None:
            records = Ragged.blank(count, np.uint8)
        self.rows += count
        np.add.at(
            self._seen, classes, 1.0 if sampling_weights is None else sampling_weights.astype(np.float64)
        )
        part = _Rows(priorities, labels, features, records)[wanted]
        part.features.values[:] = without_digits(part.features.values)
        self._parts.append(part)
        self._held += self._costs(part).sum()
        if self._held > 4 or len(self._parts) > 100:
            self._thin()

    def table(self, names: Mapping[int, str], label: str = "label") -> Table:
        """The rows in columns. `names` is `Reader.names`, and `label` is what to call the label."""
        if not self.rows:
            return Table((), None, np.zeros(0, np.int64), np.zeros(0), 0)
        typical = self._thin()
        (rows,) = self._parts
        fields, omitted = columns_of(rows.features, names)
        if rows.records.lengths.all():
            fields = with_exact_numbers(fields, rows.records, self._header)
        classes = rows.labels.astype(np.int64) - NO_LABEL
        codes = np.where(rows.labels == NO_LABEL, MISSING, COMMONEST + rows.labels.astype(np.int64))
        weights = self._seen[classes] / np.bincount(classes)[classes]
        target = Column(label, "label", codes) if codes.any() else None
        return Table(tuple(fields), target, np.arange(typical), weights, self.rows, omitted)

    def _costs(self, rows: _Rows) -> np.ndarray:
        """The share of the fair sample's capacity that each row takes."""
        return np.maximum(1 / self._most_rows, rows.sizes / self._most_bytes)

    def _thin(self) -> int:
        """Keep the rows that fit, by rising priority. Returns how many of the first are the fair sample."""
        rows = _Rows.concatenate(self._parts)
        order = np.argsort(rows.priorities, kind="stable")
        priorities, labels, costs = rows.priorities[order], rows.labels[order], self._costs(rows)[order]

        def cutoff(among: slice | np.ndarray, capacity: float) -> float:
            fitting = np.searchsorted(np.cumsum(costs[among]), capacity + 1e-9)
            return float(np.append(priorities[among], np.inf)[fitting])

        classes = np.unique(labels[labels != NO_LABEL])
        self._cutoffs[0] = min(self._cutoffs[0], cutoff(slice(None), 1))
        for label in classes.tolist():
            own = min(self._cutoffs[label - NO_LABEL], cutoff(labels == label, 1 / max(2, len(classes))))
            self._cutoffs[label - NO_LABEL] = max(own, self._cutoffs[0])
        kept = priorities < self._cutoffs[labels.astype(np.int64) - NO_LABEL]
        self._parts, self._held = [rows[order[kept]]], costs[kept].sum()
        return int(np.searchsorted(priorities, self._cutoffs[0]))


@kernel
def _draw(first: int, count: int) -> np.ndarray:
    priorities = np.empty(count)
    for i in range(count):
        priorities[i] = mix(np.uint64(first + i + 1))
    return priorities
