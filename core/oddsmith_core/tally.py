"""Turns sightings and labels into updates for the live counts, summed per feature."""

from dataclasses import dataclass

import numpy as np

from oddsmith_core.batches import NO_LABEL, Batch, CountUpdates
from oddsmith_core.columns import EVERY_EVENT, EXPECTED, FIRST_CLASS, SEEN, columns_for
from oddsmith_core.config import Config
from oddsmith_core.evidence import headers_of, keys_of
from oddsmith_core.jit import kernel
from oddsmith_core.ragged import Ragged
from oddsmith_core.table import KeyTable

_EVERY_EVENT = np.array([EVERY_EVENT])


@dataclass(frozen=True)
class _Entries(Batch):
    labels: np.ndarray
    """`NO_LABEL` for a sighting."""
    times: np.ndarray
    evidence: Ragged


class Tally:
    def __init__(self, config: Config) -> None:
        self._columns = columns_for(len(config.classes))
        self._binary = len(config.classes) == 2
        self._silence_is_negative = config.unlabelled == "negative"
        self._added: list[_Entries] = []
        self._withdrawn: list[_Entries] = []
        self._room = 256

    def seen(self, evidence: Ragged, times: np.ndarray, trusted: bool = True) -> None:
        """Events arrived. While their labels cannot be trusted to follow, they would read as negatives."""
        if len(times) and (trusted or not self._silence_is_negative):
            self._added.append(_Entries(np.full(len(times), NO_LABEL, np.int16), times, evidence))

    def labelled(self, evidence: Ragged, labels: np.ndarray, times: np.ndarray) -> None:
        if len(times):
            self._added.append(_Entries(labels, times, evidence))

    def withdrawn(self, evidence: Ragged, labels: np.ndarray, times: np.ndarray) -> None:
        """Take labels back. `times` are those at which they were counted."""
        if len(times):
            self._withdrawn.append(_Entries(labels, times, evidence))

    def drain(self) -> list[CountUpdates]:
        parts = ((self._added, False), (self._withdrawn, True))
        self._added, self._withdrawn = [], []
        return [self._sum(entries, withdrawn) for entries, withdrawn in parts if entries]

    def _sum(self, parts: list[_Entries], withdrawn: bool) -> CountUpdates:
        time = float(max(part.times.max() for part in parts))
        table = KeyTable(self._room)
        table.add(_EVERY_EVENT)
        keys = [keys_of(part.evidence) for part in parts]
        numbers = [table.add(each.values) for each in keys]
        sums = np.zeros((len(table), len(self._columns.rates)))
        for part, rows, features in zip(parts, keys, numbers, strict=True):
            headers = headers_of(part.evidence)
            amounts = _amounts(
                part.labels.astype(np.int16, copy=False),
                time - part.times,
                headers["weight"].copy(),
                headers["expected"].copy(),
                self._columns.half_lives,
                self._columns.quantities,
                self._binary,
                self._silence_is_negative,
            )
            _accumulate(rows.starts, features, amounts, sums)
        self._room = len(table)
        return CountUpdates(time, table.keys, sums.astype(np.float32), withdrawn)


@kernel
def _amounts(
    labels: np.ndarray,
    ages: np.ndarray,
    weights: np.ndarray,
    expected: np.ndarray,
    half_lives: np.ndarray,
    quantities: int,
    binary: bool,
    silence_is_negative: bool,
) -> np.ndarray:
    """What each entry adds to every one of its features, by column."""
    spans = len(half_lives)
    amounts = np.zeros((len(labels), quantities * spans))
    for i, label in enumerate(labels):
        sighting = label == NO_LABEL
        if np.isnan(expected[i]):
            # No model made a prediction, so the label must come as no surprise.
            positives = 1.0 if label == 1 else 0.0
        else:
            positives = expected[i] if sighting == silence_is_negative else 0.0
        for h in range(spans):
            amount = weights[i] * np.exp2(-ages[i] / half_lives[h])
            amounts[i, (SEEN if sighting else FIRST_CLASS + label) * spans + h] = amount
            if binary:
                amounts[i, EXPECTED * spans + h] = amount * positives
    return amounts


@kernel
def _accumulate(starts: np.ndarray, features: np.ndarray, amounts: np.ndarray, sums: np.ndarray) -> None:
    for i in range(len(amounts)):
        for column in range(sums.shape[1]):
            sums[0, column] += amounts[i, column]
        for feature in features[starts[i] : starts[i + 1]]:
            for column in range(sums.shape[1]):
                sums[np.uint32(feature), column] += amounts[i, column]
