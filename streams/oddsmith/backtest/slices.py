"""Predicted against observed among the rows that share a value or a word, for the commonest ones."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from oddsmith.files import Rows
from oddsmith_core.batches import Events
from oddsmith_core.keys import SIZE, kinds_of
from oddsmith_core.measures import claims
from oddsmith_core.reading import Reader

_KEPT = 1 << 15
"""Values that are tallied. One that drops out and comes back has lost its first few rows."""
_NAMED = 400
_SHOWN = 24
_PER_FIELD = 3
_FEWEST_ROWS = 30


@dataclass(frozen=True)
class Slice:
    field: str
    value: str
    rows: int
    predicted: float
    observed: float
    noise: float
    """The standard error of `observed`, if the probabilities are true."""


class Slices:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._rows = 0
        self._keys = np.zeros(0, np.uint64)
        # By falling count: rows, weight, and the weighted sums of claims, outcomes and variances.
        self._sums: np.ndarray = np.zeros((5, 0))
        self._names: dict[int, tuple[str, str]] = {}

    def add(self, events: Events, rows: Rows, probabilities: np.ndarray) -> None:
        self._rows += len(events)
        whole = kinds_of(events.features.values) != SIZE
        keys = events.features.values[whole]
        holders = events.features.holders[whole]
        claimed, true = claims(probabilities, rows.labels)
        weights = events.weights.astype(np.float64)
        amounts = (
            weights > 0,
            weights,
            weights * claimed,
            weights * true,
            weights**2 * claimed * (1 - claimed),
        )

        distinct, places = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        sums = np.stack(
            [
                np.bincount(places, np.concatenate([earlier, amount[holders]]))
                for earlier, amount in zip(self._sums, amounts, strict=True)
            ]
        )
        order = np.argsort(-sums[0], kind="stable")[:_KEPT]
        examples = np.full(len(distinct), -1)
        examples[places[len(self._keys) :]] = holders
        self._keys, self._sums = distinct[order], sums[:, order]

        # A key is a hash, so its text must be taken while a row that has it is at hand.
        names = {}
        for key, example in zip(self._keys[:_NAMED].tolist(), examples[order].tolist(), strict=False):
            if key not in self._names and example >= 0:
                self._names |= self._reader.describe(rows.events.row(example).tobytes())
            if key in self._names:
                names[key] = self._names[key]
        self._names = names

    def largest(self) -> list[Slice]:
        """A few for each field. A value that nearly every row has is no slice."""
        slices: list[Slice] = []
        taken: Counter[str] = Counter()
        for key, (rows, weight, predicted, observed, variance) in zip(
            self._keys[:_NAMED].tolist(), self._sums.T.tolist(), strict=False
        ):
            if key in self._names and _FEWEST_ROWS <= rows <= 0.95 * self._rows:
                field, value = self._names[key]
                taken[field] += 1
                if taken[field] <= _PER_FIELD:
                    figures = predicted / weight, observed / weight, variance**0.5 / weight
                    slices.append(Slice(field, value, int(rows), *figures))
        return slices[:_SHOWN]
