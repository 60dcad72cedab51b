"""Count updates as they travel: divided by shard, and without the quantities that are zero.

Most keys of an update come from one sighting or one label, which leaves most of their quantities at zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from oddsmith_core.batches import CountUpdates
from oddsmith_core.data.config import Config
from oddsmith_core.data.routing import by_shard
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.lanes import Like, prefetch, read, write
from oddsmith_core.sketch.columns import columns_for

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
            keys, amounts = _to_sparse(updates.keys, updates.amounts, rows, present, columns.decay)
            yield shard, replace(updates, keys=keys, amounts=amounts, present=present)


def _bytes_for(bits: int) -> int:
    return (bits + 7) // 8


@kernel
def _to_sparse(
    keys: np.ndarray, amounts: np.ndarray, rows: np.ndarray, present: np.ndarray, like: Like
) -> tuple[np.ndarray, np.ndarray]:
    columns, spans = amounts.shape[1], len(like)
    kept, count = np.empty((len(rows) * columns // spans, spans), np.float32), 0
    for i, row in enumerate(rows):
        prefetch(amounts, rows[min(i + _AHEAD, len(rows) - 1)] * columns)
        for quantity in range(columns // spans):
            write(kept, count * spans, read(amounts, row * columns + quantity * spans, like))
            # The longest half-life has decayed least.
            counts = int(amounts[np.uint64(row), np.uint64((quantity + 1) * spans - 1)] != 0)
            present[i, quantity >> 3] |= counts << (quantity & 7)
            count += counts
    return keys[rows], kept[:count]
