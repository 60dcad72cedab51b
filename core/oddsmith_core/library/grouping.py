"""Groups of classes that occur with like features, and that are about equally costly to train."""

import heapq
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

_DIMENSIONS = 32
_REFINEMENTS = 10


def find_groups(inputs: Any, labels: np.ndarray, weights: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each class's group, from 0 to `count - 1`.

    A sweep over a group costs its examples times its classes. The costliest group is halved until there are
    enough, so common classes end in small groups.
    """
    totals = np.bincount(labels, weights)
    embeddings = _embeddings(inputs, labels, weights, seed)
    groups = [(0.0, 0, np.arange(len(totals)))]
    while len(groups) < count:
        members = heapq.heappop(groups)[2]
        for half in _halves(embeddings[members], np.sqrt(totals[members])):
            kept = members[half]
            heapq.heappush(groups, (-totals[kept].sum() * (len(kept) - 1), kept.min(), kept))
    found = np.empty(len(totals), np.int64)
    for number, (_, _, members) in enumerate(groups):
        found[members] = number
    return found


def _embeddings(inputs: Any, labels: np.ndarray, weights: np.ndarray, seed: int) -> np.ndarray:
    """Each class as a short unit vector, from the sums of its examples' features."""
    sums = sparse.csr_array(sparse.csr_array((weights, (labels, np.arange(len(labels))))) @ inputs)
    # Square roots keep the commonest features from deciding everything.
    sums.data = np.sign(sums.data) * np.sqrt(np.abs(sums.data))
    left, scales, _ = randomized_svd(normalize(sums), min(_DIMENSIONS, *sums.shape), random_state=seed)
    return normalize(left * scales)


def _halves(embeddings: np.ndarray, masses: np.ndarray) -> list[np.ndarray]:
    """Two clusters of equal mass: cut across the principal axis, then refined as in 2-means."""
    centred = embeddings - np.average(embeddings, axis=0, weights=masses)
    axis = np.linalg.eigh(centred.T * masses @ centred)[1][:, -1]
    for _ in range(_REFINEMENTS):
        order = np.argsort(centred @ axis, kind="stable")
        below = masses[order].cumsum()
        halves = np.split(order, [1 + np.abs(below[:-1] - below[-1] / 2).argmin()])
        axis = masses[halves[1]] @ centred[halves[1]]
    return halves
