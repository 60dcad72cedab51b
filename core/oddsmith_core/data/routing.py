"""Which partition of an internal topic gets what: events and labels by id, counts by key."""

from typing import TypeVar

import numpy as np

from oddsmith_core.batches import Labels, Sightings
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.mixing import mix

Routed = TypeVar("Routed", Sightings, Labels)
_SHARD_SEED = np.uint64(0x5348415244)
"""Keeps a key's shard independent of its cells within the shard."""


def route(batch: Routed, partitions: int) -> list[Routed]:
    """One batch for each partition, perhaps empty, in the order given."""
    if partitions == 1:
        return [batch]
    homes = batch.ids % np.uint64(partitions)
    return [batch[np.flatnonzero(homes == partition)] for partition in range(partitions)]


@inline
def shard_of(key: np.uint64, shards: int) -> np.uint64:
    return (mix(key ^ _SHARD_SEED) >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)


@kernel
def by_shard(keys: np.ndarray, shards: int) -> tuple[np.ndarray, np.ndarray]:
    """Shard `s` owns `keys[order[bounds[s]:bounds[s + 1]]]`. Returns `order` and `bounds`."""
    homes = np.empty(len(keys), np.uint32)
    bounds = np.zeros(shards + 2, np.int64)
    for i, key in enumerate(keys):
        homes[i] = shard_of(key, shards)
        bounds[homes[i] + 2] += 1
    for shard in range(shards):
        bounds[shard + 2] += bounds[shard + 1]
    order = np.empty(len(keys), np.uint32)
    for i, home in enumerate(homes):
        order[bounds[home + 1]] = i
        bounds[home + 1] += 1
    return order, bounds[:-1]
