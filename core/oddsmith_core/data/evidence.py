"""An event as the scorer saw it, in one row of uint64 words, so that training sees what serving saw.

A row is a `HEADER`, the event's keys, and its count features (see `sketch.count_features`). It has none
of those where the counts were stale, or with more than two classes.
"""

import numpy as np

from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged

HEADER = np.dtype(
    [
        ("keys", "<u4"),
        ("model", "<u4"),  # 0 before the first model
        ("weight", "<f4"),
        ("expected", "<f4"),  # the first stage's probability; NaN without a model or with many classes
        ("probability", "<f4"),  # as published; NaN without a model
        ("choice", "<u4"),  # the class that `probability` is for
    ]
)
_WORDS = HEADER.itemsize // 8


def pack(headers: np.ndarray, keys: Ragged, count_features: Ragged | None) -> Ragged:
    """Rows of evidence. This fills in how many keys each has."""
    headers["keys"] = keys.lengths
    if count_features is None:
        count_features = Ragged.blank(len(keys), np.uint64)
    return Ragged(
        *_pack(
            headers.view(np.uint64), keys.starts, keys.values, count_features.starts, count_features.values
        )
    )


def headers_of(evidence: Ragged) -> np.ndarray:
    return _cut(evidence.starts, evidence.values, 0)[1].view(HEADER)


def keys_of(evidence: Ragged) -> Ragged:
    return Ragged(*_cut(evidence.starts, evidence.values, 1))


def count_features_of(evidence: Ragged) -> Ragged:
    return Ragged(*_cut(evidence.starts, evidence.values, 2))


def is_whole(evidence: Ragged) -> bool:
    """Whether each row holds its header and its keys. The kernels check no bounds."""
    if evidence.values.dtype != np.uint64 or (evidence.lengths < _WORDS).any():
        return False
    return bool((headers_of(evidence)["keys"] <= evidence.lengths - _WORDS).all())


def served(evidence: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """The probability that was published for each event, and the number of the model that gave it."""
    headers = headers_of(evidence)
    return headers["probability"], headers["model"]


@inline
def probability_of(row: np.ndarray) -> np.float32:
    """For kernels: the probability that was published for one row."""
    return np.uint32(row[2]).view(np.float32)


@inline
def end_of_keys(first_word: np.uint64) -> np.int64:
    """For kernels: how many words of a row come before its count features."""
    return _WORDS + np.int64(first_word & np.uint64(0xFFFFFFFF))


@kernel
def _pack(
    headers: np.ndarray,
    key_starts: np.ndarray,
    keys: np.ndarray,
    count_starts: np.ndarray,
    count_features: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(len(key_starts), np.int64)
    words = np.empty(len(headers) + len(keys) + len(count_features), np.uint64)
    for i in range(len(starts) - 1):
        at = _copy(headers[_WORDS * i : _WORDS * (i + 1)], words, starts[i])
        at = _copy(keys[key_starts[i] : key_starts[i + 1]], words, at)
        starts[i + 1] = _copy(count_features[count_starts[i] : count_starts[i + 1]], words, at)
    return starts, words


@kernel
def _cut(starts: np.ndarray, words: np.ndarray, part: int) -> tuple[np.ndarray, np.ndarray]:
    """The header (0), keys (1) or count features (2) of each row."""
    firsts = np.empty(len(starts) - 1, np.int64)
    cut_starts = np.zeros(len(starts), np.int64)
    for i in range(len(firsts)):
        edges = (starts[i], starts[i] + _WORDS, starts[i] + end_of_keys(words[starts[i]]), starts[i + 1])
        firsts[i] = edges[part]
        cut_starts[i + 1] = cut_starts[i] + edges[part + 1] - edges[part]
    cut = np.empty(cut_starts[-1], np.uint64)
    for i, first in enumerate(firsts):
        _copy(words[first : first + cut_starts[i + 1] - cut_starts[i]], cut, cut_starts[i])
    return cut_starts, cut


@inline
def _copy(source: np.ndarray, target: np.ndarray, at: int) -> int:
    for i in range(len(source)):
        target[np.uint64(at + i)] = source[i]
    return at + len(source)
