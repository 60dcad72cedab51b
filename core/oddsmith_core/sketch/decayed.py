"""The live counts: a sharded count-min sketch whose counters decay.

A shard is a pure function of the updates applied to it, in order, so every worker's copy agrees. Nothing is
touched to let time pass: an amount is stored scaled up by how long after the shard's *landmark* it came, and
scaled down when it is read. The landmark moves before the scale can overflow.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith_core.batches import CountUpdates
from oddsmith_core.data.config import Config
from oddsmith_core.data.routing import shard_of
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.lanes import Like, aligned_zeros, prefetch, read, write
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.sketch.columns import FIRST_CLASS, SEEN, columns_for
from oddsmith_core.sketch.count_min import conservative_update, place_of, smallest

DEPTH = 3
_WITHDRAWN_SHARE = 16
"""One part in this many of the memory counts withdrawals, which cannot be subtracted from shared cells."""
_MOST_HALVINGS = 800
_NEGLIGIBLE = 1e-12
_AHEAD = 12


@dataclass(frozen=True)
class SparseCells:
    """The cells of one sketch that hold anything, by their flat place."""

    places: np.ndarray
    counters: np.ndarray

    def fit(self, shape: tuple[int, int, int]) -> bool:
        places, (depth, width, columns) = self.places, shape
        if places.ndim != 1 or places.dtype != np.int64 or self.counters.shape != (len(places), columns):
            return False
        return bool(((places >= 0) & (places < depth * width)).all() and np.isfinite(self.counters).all())

    @classmethod
    def of(cls, cells: np.ndarray) -> "SparseCells":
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
    added: SparseCells
    withdrawn: SparseCells

    def fits(self, config: Config) -> bool:
        added, withdrawn = _shard_shapes(config)
        return self.landmark <= self.time < np.inf and self.added.fit(added) and self.withdrawn.fit(withdrawn)


def _shard_shapes(config: Config) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """Of a shard's two sketches: the one for what was added, and the one for what was withdrawn."""
    columns = len(columns_for(len(config.classes)).rates)
    cells = config.sketch_bytes // (config.shards * DEPTH * columns * 8)
    narrow = max(cells // _WITHDRAWN_SHARE, 1)
    return (DEPTH, max(cells - narrow, 1), columns), (DEPTH, narrow, columns)


class LiveCounts:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.columns = columns_for(len(config.classes))
        self._added, self._withdrawn = (
            aligned_zeros((config.shards, *shape), np.float64) for shape in _shard_shapes(config)
        )
        self._has_withdrawn = np.zeros(config.shards, np.bool_)
        self._landmarks = np.full(config.shards, -np.inf)
        self._times = np.full(config.shards, -np.inf)

    def apply(self, updates: CountUpdates) -> None:
        """Add updates for any of the shards."""
        cells, keys, time = self._withdrawn if updates.withdrawn else self._added, updates.keys, updates.time
        shards, places, touched = _locate(cells, keys)
        if updates.withdrawn:
            self._has_withdrawn |= touched
        clock = self._landmarks, self._times, self.columns.decay, float(time)
        scales = _advance(self._added, self._withdrawn, touched, *clock)
        _apply(cells, shards, places, updates.amounts, updates.present, scales, self.columns.decay)

    def estimate(self, keys: np.ndarray, now: float) -> np.ndarray:
        """Each key's columns, decayed to `now` or to its shard's last update if that is later."""
        clock = self._landmarks, self._times, self.columns.decay, float(now)
        found = _estimate(self._added, keys, *clock)
        if self._has_withdrawn.any():
            found = np.maximum(found - _estimate(self._withdrawn, keys, *clock), 0)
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
        added, withdrawn = SparseCells.of(self._added[shard]), SparseCells.of(self._withdrawn[shard])
        return ShardState(float(self._landmarks[shard]), float(self._times[shard]), added, withdrawn)

    def restore(self, shard: int, state: ShardState) -> None:
        self._landmarks[shard], self._times[shard] = state.landmark, state.time
        state.added.write(self._added[shard])
        state.withdrawn.write(self._withdrawn[shard])
        self._has_withdrawn[shard] = len(state.withdrawn.places) > 0


@kernel
def _locate(cells: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each key's shard, the flat index of its cell in each row, and which shards have any of the keys."""
    count, _, width, columns = cells.shape
    shards, places = np.empty(len(keys), np.uint32), np.empty((DEPTH, len(keys)), np.int64)
    for i in range(len(keys)):
        shard, bits = shard_of(keys[i], count), mix(keys[i])
        shards[i] = shard
        for row in range(DEPTH):
            first = (np.int64(shard) * DEPTH + row) * width
            places[row, i] = (first + np.int64(place_of(bits, row, width))) * columns
    touched = np.zeros(count, np.bool_)
    for home in shards:
        touched[home] = True
    return shards, places, touched


@kernel
def _advance(
    added: np.ndarray,
    withdrawn: np.ndarray,
    touched: np.ndarray,
    landmarks: np.ndarray,
    updated: np.ndarray,
    rates: Like,
    time: float,
) -> np.ndarray:
    """Bring the `touched` shards up to `time`. Returns what amounts are scaled by, by shard and half-life."""
    scales = np.empty((len(touched), len(rates)))
    for shard in range(len(touched)):
        if touched[shard]:
            if (time - landmarks[shard]) * rates[0] > _MOST_HALVINGS:
                if updated[shard] > -np.inf:
                    _shrink(added[shard], time - landmarks[shard], rates)
                    _shrink(withdrawn[shard], time - landmarks[shard], rates)
                landmarks[shard] = time
            updated[shard] = max(updated[shard], time)
            for h, rate in enumerate(rates):
                scales[shard, h] = 2.0 ** ((time - landmarks[shard]) * rate)
    return scales


@kernel
def _shrink(cells: np.ndarray, seconds: float, rates: Like) -> None:
    counters, scales = cells.reshape(-1, len(rates)), np.empty(len(rates))
    for h, rate in enumerate(rates):
        scales[h] = 2.0 ** (-seconds * rate)
    for i in range(len(counters)):
        for h in range(len(rates)):
            if counters[i, h]:
                # Left to underflow, tiny numbers would slow every later sum.
                scaled = counters[i, h] * scales[h]
                counters[i, h] = scaled if scaled > _NEGLIGIBLE else 0.0


@inline
def _cells_of(cells: np.ndarray, places: np.ndarray, i: int) -> tuple[int, int, int]:
    """Where the `i`-th key's cells are. Meanwhile those of a later key are fetched."""
    later = np.uint64(min(i + _AHEAD, places.shape[1] - 1))
    for row in range(DEPTH):
        prefetch(cells, places[row, later])
        prefetch(cells, places[row, later] + cells.shape[3] - 1)
    return places[0, i], places[1, i], places[2, i]


@kernel
def _apply(
    cells: np.ndarray,
    shards: np.ndarray,
    places: np.ndarray,
    amounts: np.ndarray,
    present: np.ndarray | None,
    scales: np.ndarray,
    rates: Like,
) -> None:
    spans, at = len(rates), 0
    for i in range(len(shards)):
        own, scale = _cells_of(cells, places, i), read(scales, shards[i] * spans, rates)
        for quantity in range(cells.shape[3] // spans):
            if at < amounts.size and (present is None or present[i, quantity >> 3] >> (quantity & 7) & 1):
                conservative_update(cells, own, quantity * spans, read(amounts, at, rates) * scale)
                at += spans


@kernel
def _estimate(
    cells: np.ndarray, keys: np.ndarray, landmarks: np.ndarray, updated: np.ndarray, rates: Like, now: float
) -> np.ndarray:
    columns, spans = cells.shape[3], len(rates)
    found, scales = np.empty((len(keys), columns)), np.empty((len(cells), spans))
    for shard in range(len(cells)):
        for h, rate in enumerate(rates):
            scales[shard, h] = 2.0 ** ((landmarks[shard] - max(now, updated[shard])) * rate)
    shards, places, _ = _locate(cells, keys)
    for i in range(len(keys)):
        own, scale = _cells_of(cells, places, i), read(scales, shards[i] * spans, rates)
        for column in range(0, columns, spans):
            write(found, i * columns + column, smallest(cells, own, column, rates) * scale)
    return found
