"""Count updates as they travel: divided by shard, and without the quantities that are zero.

Most keys of an update come from one sighting or one label, which leaves most of their quantities at zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from oddsmith_core.batches import CountUpdates
from oddsmith_core.columns import Columns, columns_for
from oddsmith_core.config import Config
from oddsmith_core.jit import kernel
from oddsmith_core.lanes import prefetch
from oddsmith_core.routing import by_shard
from oddsmith_core.vectors import Vector, least, read, write

_AHEAD = 16


def split_counts(
    updates: CountUpdates, config: Config, most_bytes: int
) -> Iterator[tuple[int, CountUpdates]]:
    """Full updates in sparse pieces, each with its shard. No piece's arrays take more than `most_bytes`."""
    columns = columns_for(len(config.classes))
    order, bounds = by_shard(updates.keys, config.shards)
    most_keys = max(most_bytes // (8 + updates.amounts[:1].nbytes + _bytes_for(columns.quantities)), 1)
    for shard, (first, last) in enumerate(pairwise(bounds.tolist())):
        for start in range(first, last, most_keys):
            rows = order[start : min(start + most_keys, last)]
            present = np.zeros((len(rows), _bytes_for(columns.quantities)), np.uint8)
            keys, amounts = _thin(updates.keys, updates.amounts, rows, present, columns.decay)
            yield shard, replace(updates, keys=keys, amounts=amounts, present=present)


def full_amounts(updates: CountUpdates, columns: Columns) -> np.ndarray:
    """One row of all columns for each key."""
    if updates.present is None:
        return updates.amounts
    return _fill(updates.amounts, updates.present, columns.quantities, columns.decay)


def _bytes_for(bits: int) -> int:
    return (bits + 7) // 8


@kernel
def _thin(
    keys: np.ndarray, amounts: np.ndarray, rows: np.ndarray, present: np.ndarray, like: Vector
) -> tuple[np.ndarray, np.ndarray]:
    columns, spans = amounts.shape[1], len(like)
    kept, count = np.empty((len(rows) * columns // spans, spans), np.float32), 0
    for i, row in enumerate(rows):
        prefetch(amounts, rows[min(i + _AHEAD, len(rows) - 1)] * columns)
        for quantity in range(columns // spans):
            own = read(amounts, row * columns + quantity * spans, like)
            write(kept, count * spans, own)
            # The longest half-life has decayed least.
            counts = int(own[-1] != 0)
            present[i, quantity >> 3] |= counts << (quantity & 7)
            count += counts
    return keys[rows], kept[:count]


@kernel
def _fill(kept: np.ndarray, present: np.ndarray, quantities: int, like: Vector) -> np.ndarray:
    spans = len(like)
    if not len(kept):
        return np.zeros((len(present), quantities * spans), np.float32)
    amounts, count = np.empty((len(present), quantities * spans), np.float32), 0
    caps = np.zeros((2, spans))
    caps[1] = np.inf
    for i in range(len(present)):
        for quantity in range(quantities):
            # An absent quantity is capped at zero, since a branch would often be mispredicted.
            counts = present[i, quantity >> 3] >> (quantity & 7) & 1
            own = least(read(kept, min(count, len(kept) - 1) * spans, like), read(caps, counts * spans, like))
            write(amounts, (i * quantities + quantity) * spans, own)
            count += counts
    return amounts
