"""An event as the scorer saw it, in one row of uint64 words, so that training sees what serving saw.

A row is a `HEADER`, the event's keys, and its signals (see `signals`). It has no signals where the counts
were stale, or where the model had no need of them.
"""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.ragged import Ragged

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


def pack(headers: np.ndarray, keys: Ragged, signals: Ragged | None) -> Ragged:
    """Rows of evidence. This fills in how many keys each has."""
    headers["keys"] = keys.lengths
    if signals is None:
        signals = Ragged.blank(len(keys), np.uint64)
    return Ragged(*_pack(headers.view(np.uint64), keys.starts, keys.values, signals.starts, signals.values))


def headers_of(evidence: Ragged) -> np.ndarray:
    return _cut(evidence.starts, evidence.values, 0)[1].view(HEADER)


def keys_of(evidence: Ragged) -> Ragged:
    return Ragged(*_cut(evidence.starts, evidence.values, 1))


def signals_of(evidence: Ragged) -> Ragged:
    return Ragged(*_cut(evidence.starts, evidence.values, 2))


def served(evidence: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """The probability that was published for each event, and the number of the model that gave it."""
    headers = headers_of(evidence)
    return headers["probability"], headers["model"]


@inline
def probability_of(row: np.ndarray) -> np.float32:
    """For kernels: the probability that was published for one row."""
    return np.uint32(row[2]).view(np.float32)


@kernel
def _pack(
    headers: np.ndarray,
    key_starts: np.ndarray,
    keys: np.ndarray,
    signal_starts: np.ndarray,
    signals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    starts = np.zeros(len(key_starts), np.int64)
    words = np.empty(len(headers) + len(keys) + len(signals), np.uint64)
    for i in range(len(starts) - 1):
        at = _copy(headers[_WORDS * i : _WORDS * (i + 1)], words, starts[i])
        at = _copy(keys[key_starts[i] : key_starts[i + 1]], words, at)
        starts[i + 1] = _copy(signals[signal_starts[i] : signal_starts[i + 1]], words, at)
    return starts, words


@kernel
def _cut(starts: np.ndarray, words: np.ndarray, part: int) -> tuple[np.ndarray, np.ndarray]:
    """The header (0), keys (1) or signals (2) of each row."""
    firsts = np.empty(len(starts) - 1, np.int64)
    cut_starts = np.zeros(len(starts), np.int64)
    for i in range(len(firsts)):
        keys = starts[i] + _WORDS
        edges = (starts[i], keys, keys + np.int64(words[starts[i]] & np.uint64(0xFFFFFFFF)), starts[i + 1])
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
