"""Turns sightings and labels into updates for the live counts, summed per feature."""

from typing import NamedTuple

import numpy as np

from oddsmith_core.batches import NO_LABEL, CountUpdates
from oddsmith_core.columns import EVERY_EVENT, EXPECTED, FIRST_CLASS, SEEN, columns_for
from oddsmith_core.config import Config
from oddsmith_core.evidence import headers_of, keys_of
from oddsmith_core.jit import kernel
from oddsmith_core.lanes import prefetch
from oddsmith_core.ragged import Ragged
from oddsmith_core.table import KeyTable

_EVERY_EVENT = np.array([EVERY_EVENT])
_AHEAD = 12


class _Entries(NamedTuple):
    labels: np.ndarray
    """`NO_LABEL` for a sighting."""
    times: np.ndarray
    evidence: Ragged


class Tally:
    def __init__(self, config: Config) -> None:
        self._columns = columns_for(len(config.classes))
        self._half_lives = tuple(self._columns.half_lives.tolist())
        self._binary = len(config.classes) == 2
        self._silence_is_negative = config.unlabelled == "negative"
        self._added: list[_Entries] = []
        self._withdrawn: list[_Entries] = []
        self._room = 256

    def seen(self, evidence: Ragged, times: np.ndarray) -> None:
        if len(times):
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
        keys = [keys_of(part.evidence) for part in parts]
        table = KeyTable(min(self._room, 1 + sum(len(rows.values) for rows in keys)))
        table.add(_EVERY_EVENT)
        numbers = [table.add(rows.values) for rows in keys]
        sums = np.zeros((len(table), len(self._columns.rates)))
        for part, rows, features in zip(parts, keys, numbers, strict=True):
            _accumulate(
                sums,
                rows.starts,
                features,
                headers_of(part.evidence),
                part.labels.astype(np.int16, copy=False),
                time - part.times,
                self._half_lives,
                self._binary,
                self._silence_is_negative,
            )
        if not withdrawn:
            self._room = len(table)
        return CountUpdates(time, table.keys, sums.astype(np.float32), withdrawn)


@kernel
def _accumulate(
    sums: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    headers: np.ndarray,
    labels: np.ndarray,
    ages: np.ndarray,
    half_lives: tuple[float, ...],
    binary: bool,
    silence_is_negative: bool,
) -> None:
    """Add each entry to its features' rows and to row 0. The tuple's fixed length unrolls the inner loops."""
    spans, columns, flat = len(half_lives), sums.shape[1], sums.reshape(-1)
    amounts = np.empty(spans)
    for i, label in enumerate(labels):
        sighting = label == NO_LABEL
        if not binary:
            positives = 0.0
        elif np.isnan(headers[i].expected):
            # No model made a prediction, so the label must come as no surprise.
            positives = 1.0 if label == 1 else 0.0
        else:
            positives = headers[i].expected if sighting == silence_is_negative else 0.0
        for h in range(spans):
            amounts[h] = headers[i].weight * np.exp2(-ages[i] / half_lives[h])
        column = (SEEN if sighting else FIRST_CLASS + label) * spans
        for k in range(starts[i] - 1, starts[i + 1]):
            if k + _AHEAD < len(features):
                prefetch(flat, features[np.uint64(k + _AHEAD)] * columns + column)
            row = features[np.uint64(k)] * columns if k >= starts[i] else 0
            for h in range(spans):
                flat[np.uint64(row + column + h)] += amounts[h]
            if positives:
                for h in range(spans):
                    flat[np.uint64(row + EXPECTED * spans + h)] += amounts[h] * positives
