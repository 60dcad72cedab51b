"""The live counts: a sharded count-min sketch whose counters decay.

A shard is a pure function of the updates applied to it, in order, so every worker's copy agrees. Nothing is
touched to let time pass: an amount is stored scaled up by how long after the shard's *landmark* it came, and
scaled down when it is read. The landmark moves before the scale can overflow.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core import sketch
from oddsmith_core.batches import CountUpdates
from oddsmith_core.columns import FIRST_CLASS, SEEN, columns_for
from oddsmith_core.config import Config
from oddsmith_core.jit import kernel
from oddsmith_core.lanes import aligned_zeros
from oddsmith_core.routing import by_shard

DEPTH = 3
_WITHDRAWN_SHARE = 16
"""One part in this many of the memory counts withdrawals, which cannot be subtracted from shared cells."""
_MOST_HALVINGS = 800
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Cells:
    """The cells of one sketch that hold anything, by their flat place."""

    places: np.ndarray
    counters: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray) -> "Cells":
        flat = cells.reshape(-1, cells.shape[2])
        places = np.flatnonzero(flat.any(axis=1))
        return cls(places, flat[places])

    def write(self, cells: np.ndarray) -> None:
        cells.fill(0)
        cells.reshape(-1, cells.shape[2])[self.places] = self.counters


@dataclass(frozen=True)
class ShardState:
    landmark: float
    time: float
    added: Cells
    withdrawn: Cells


class LiveCounts:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.columns = columns_for(len(config.classes))
        columns = len(self.columns.rates)
        cells = config.sketch_bytes // (config.shards * DEPTH * columns * 8)
        narrow = max(cells // _WITHDRAWN_SHARE, 1)
        self._added = aligned_zeros((config.shards, DEPTH, max(cells - narrow, 1), columns), np.float64)
        self._withdrawn = aligned_zeros((config.shards, DEPTH, narrow, columns), np.float64)
        self._has_withdrawn = np.zeros(config.shards, np.bool_)
        self._landmarks = np.full(config.shards, -np.inf)
        self._times = np.full(config.shards, -np.inf)

    def apply(self, updates: CountUpdates) -> None:
        """Add updates for any of the shards."""
        cells = self._withdrawn if updates.withdrawn else self._added
        order, bounds = by_shard(updates.keys, self.config.shards)
        if updates.withdrawn:
            self._has_withdrawn |= bounds[1:] > bounds[:-1]
        rates, time = self.columns.rates, float(updates.time)
        if (time - self._landmarks.min()) * rates[0] > _MOST_HALVINGS:
            self._move_landmarks(np.flatnonzero(bounds[1:] > bounds[:-1]), time)
        _apply(cells, self._landmarks, self._times, rates, time, updates.keys, updates.amounts, order, bounds)

    def estimate(self, keys: np.ndarray, now: float) -> np.ndarray:
        """Each key's columns, decayed to `now` or to its shard's last update if that is later."""
        order, bounds = by_shard(keys, self.config.shards)
        clock = self._landmarks, self._times, self.columns.rates, float(now)
        found = _estimate(self._added, *clock, keys, order, bounds)
        if self._has_withdrawn.any():
            found = np.maximum(found - _estimate(self._withdrawn, *clock, keys, order, bounds), 0)
        return found

    def lookup(self, key: int, now: float) -> dict[str, Any]:
        """One key's counts at the longest half-life, and under `half_lives` at each, by its seconds."""
        found = self.estimate(np.array([key], np.uint64), now).reshape(self.columns.quantities, -1)
        if self.config.unlabelled == "negative":
            found[FIRST_CLASS] = np.maximum(
                found[SEEN] - found[FIRST_CLASS + 1 :][: len(self.config.classes) - 1].sum(axis=0), 0
            )
        views = {
            str(int(half_life)): {
                "seen": counts[SEEN],
                "classes": dict(zip(self.config.classes, counts[FIRST_CLASS:], strict=False)),
            }
            for half_life, counts in zip(self.columns.half_lives, found.T.round(3).tolist(), strict=True)
        }
        return {**views[str(int(self.columns.half_lives[-1]))], "half_lives": views}

    @property
    def fill(self) -> float:
        """The share of cells in use, from a sample. A new key looks seen with about this chance, cubed."""
        longest = len(self.columns.half_lives) - 1
        age = np.nan_to_num(self._times - np.where(self._times > -np.inf, self._landmarks, 0), neginf=0)
        half = 0.5 * np.exp2(age * self.columns.rates[longest])
        return float((self._added[:, 0, :2048, longest] > half[:, None]).mean())

    def snapshot(self, shard: int) -> ShardState:
        added, withdrawn = Cells.of(self._added[shard]), Cells.of(self._withdrawn[shard])
        return ShardState(float(self._landmarks[shard]), float(self._times[shard]), added, withdrawn)

    def restore(self, shard: int, state: ShardState) -> None:
        self._landmarks[shard], self._times[shard] = state.landmark, state.time
        state.added.write(self._added[shard])
        state.withdrawn.write(self._withdrawn[shard])
        self._has_withdrawn[shard] = len(state.withdrawn.places) > 0

    def _move_landmarks(self, shards: np.ndarray, time: float) -> None:
        for shard in shards:
            halvings = (time - self._landmarks[shard]) * self.columns.rates
            if halvings[0] > _MOST_HALVINGS:
                if self._times[shard] > -np.inf:
                    _shrink(self._added[shard], np.exp2(-halvings))
                    _shrink(self._withdrawn[shard], np.exp2(-halvings))
                self._landmarks[shard] = time


@kernel
def _shrink(cells: np.ndarray, scales: np.ndarray) -> None:
    for row in range(cells.shape[0]):
        for place in range(cells.shape[1]):
            for column in range(cells.shape[2]):
                if cells[row, place, column]:
                    # Left to underflow, tiny numbers would slow every later sum.
                    scaled = cells[row, place, column] * scales[column]
                    cells[row, place, column] = scaled if scaled > _NEGLIGIBLE else 0.0


@kernel
def _apply(
    cells: np.ndarray,
    landmarks: np.ndarray,
    times: np.ndarray,
    rates: np.ndarray,
    time: float,
    keys: np.ndarray,
    amounts: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
) -> None:
    scales = np.empty(len(rates))
    for shard in range(len(cells)):
        rows = order[bounds[shard] : bounds[shard + 1]]
        if len(rows):
            times[shard] = max(times[shard], time)
            for column in range(len(rates)):
                scales[column] = 2.0 ** ((time - landmarks[shard]) * rates[column])
            sketch.add_minimum(cells[shard], keys, rows, amounts, scales)


@kernel
def _estimate(
    cells: np.ndarray,
    landmarks: np.ndarray,
    times: np.ndarray,
    rates: np.ndarray,
    now: float,
    keys: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    found = np.empty((len(keys), len(rates)))
    scales = np.empty(len(rates))
    for shard in range(len(cells)):
        for column in range(len(rates)):
            scales[column] = 2.0 ** ((landmarks[shard] - max(now, times[shard])) * rates[column])
        sketch.estimate(cells[shard], keys, order[bounds[shard] : bounds[shard + 1]], scales, found)
    return found
