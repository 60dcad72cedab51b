"""Turns sightings and labels into updates for the live counts, summed per feature."""

import numpy as np

from oddsmith_core.batches import NO_LABEL, CountUpdates
from oddsmith_core.data.config import Config
from oddsmith_core.data.evidence import headers_of, keys_of
from oddsmith_core.data.feature_keys import EVERY_EVENT, without_digits
from oddsmith_core.kernels.hash_table import KeyTable
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import Like, aligned_zeros, all_zero, prefetch, read, write
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.sketch.columns import EXPECTED, FIRST_CLASS, SEEN, columns_for

_EVERY_EVENT = np.array([EVERY_EVENT])
_AHEAD = 16
_BLOCK = 16
"""Columns are added a cache line at a time."""
_ZEROS = (np.float32(0),) * _BLOCK


class Tally:
    def __init__(self, config: Config) -> None:
        self._columns = columns_for(len(config.classes))
        self._binary = len(config.classes) == 2
        self._silence_is_negative = config.unlabelled == "negative"
        self._capacity = 256

    def sum(
        self, evidence: Ragged, events: np.ndarray, labels: np.ndarray, times: np.ndarray, withdrawn: bool
    ) -> CountUpdates:
        """Entry `i` counts `labels[i]`, or with `NO_LABEL` a sighting, for the row `events[i]` of `evidence`.

        Labels that are `withdrawn` come with the times at which they were counted. Sums are float32, which
        is ample for some tens of thousands of entries.
        """
        headers, keys, columns = headers_of(evidence), keys_of(evidence), len(self._columns.rates)
        table = KeyTable(min(self._capacity, 1 + len(keys.values)))
        table.add(_EVERY_EVENT)
        numbers = table.add(without_digits(keys.values))
        if not withdrawn:
            self._capacity = max(len(table), self._capacity * 7 // 8)
        own = np.zeros((len(evidence), columns + -columns % _BLOCK), np.float32)
        terms = self._columns.decay, self._binary, self._silence_is_negative
        time = _sum_by_event(own, headers["weight"], headers["expected"], events, labels, times, *terms)
        # A row's last block may add zeros to the rows after it.
        sums = aligned_zeros((len(table) + _BLOCK, columns), np.float32)
        _sum_by_key(sums, own, keys.starts, numbers)
        return CountUpdates(time, table.keys, sums[:-_BLOCK], withdrawn)


@kernel
def _sum_by_event(
    sums: np.ndarray,
    weights: np.ndarray,
    expected: np.ndarray,
    events: np.ndarray,
    labels: np.ndarray,
    times: np.ndarray,
    decay: Like,
    binary: bool,
    silence_is_negative: bool,
) -> float:
    """Add each entry to its event's row, decayed to the latest time, which is returned."""
    latest = times.max()
    for i, event in enumerate(events):
        sighting = labels[i] == NO_LABEL
        if not binary:
            positives = 0.0
        elif np.isnan(expected[event]):
            # No model made a prediction, so the label is its own expectation and leaves no residual.
            positives = 1.0 if labels[i] == 1 else 0.0
        else:
            positives = expected[event] if sighting == silence_is_negative else 0.0
        quantity = SEEN if sighting else FIRST_CLASS + labels[i]
        for h, rate in enumerate(decay):
            amount = weights[event] * np.exp2(np.float32((times[i] - latest) * rate))
            sums[event, quantity * len(decay) + h] += amount
            sums[event, EXPECTED * len(decay) + h] += amount * positives
    return latest


@kernel
def _sum_by_key(sums: np.ndarray, own: np.ndarray, starts: np.ndarray, numbers: np.ndarray) -> None:
    """Add each event's `own` row to the rows of its keys, and to row 0."""
    columns, last = sums.shape[1], len(numbers) - 1
    for event in range(len(own)):
        for column in range(0, columns, _BLOCK):
            amounts = read(own, event * own.shape[1] + column, _ZEROS)
            if columns > _BLOCK and all_zero(amounts):
                continue
            write(sums, column, read(sums, column, amounts) + amounts)
            for k in range(starts[event], starts[event + 1]):
                prefetch(sums, numbers[np.uint64(min(k + _AHEAD, last))] * columns + column)
                at = numbers[np.uint64(k)] * columns + column
                write(sums, at, read(sums, at, amounts) + amounts)
