"""Rows of keys, kept as places in a vocabulary.

Neighbouring events share most of their features. So this takes about a third of the memory, and work on a
key is done once for all the rows that have it.
"""

import numpy as np

from oddsmith_core.jit import kernel
from oddsmith_core.keys import are_lone
from oddsmith_core.ragged import Ragged
from oddsmith_core.table import KeyTable


class Coded(Ragged):
    """A `Ragged` whose `values` are looked up anew each time. Some of its rows keep the whole vocabulary."""

    places: Ragged
    vocabulary: np.ndarray
    lone: bool
    """If so, no row has two keys of a group."""

    def __init__(self, places: Ragged, vocabulary: np.ndarray, lone: bool) -> None:
        vars(self).update(places=places, vocabulary=vocabulary, lone=lone)

    @classmethod
    def of(cls, keys: Ragged) -> "Coded":
        if isinstance(keys, Coded):
            return keys
        table = KeyTable(_likely_distinct(len(keys.values)))
        places = table.add(keys.values)
        places = places.astype(np.uint16) if len(table) <= 1 << 16 else places.view(np.uint32)
        return cls(Ragged(keys.starts, places), table.keys.copy(), are_lone(keys.values))

    @property
    def starts(self) -> np.ndarray:
        return self.places.starts

    @property
    def values(self) -> np.ndarray:
        return self.spread(self.vocabulary)

    def __getitem__(self, rows: slice | np.ndarray) -> "Coded":
        return Coded(self.places[rows], self.vocabulary, self.lone)

    def plain(self) -> Ragged:
        return Ragged(self.starts, self.values)

    def only(self, wanted: np.ndarray) -> "Coded":
        """The rows without the keys that are not `wanted`, which is said for each key of the vocabulary."""
        return Coded(Ragged(*_only(self.starts, self.places.values, wanted)), self.vocabulary, self.lone)

    def spread(self, by_word: np.ndarray) -> np.ndarray:
        """From something for each key of the vocabulary, the same for each key of the rows."""
        return _gather(by_word, self.places.values)


def compacted(keys: Ragged) -> Ragged:
    """Coded, unless the keys repeat so seldom that this would take more memory."""
    coded = Coded.of(keys)
    if coded.places.values.nbytes + coded.vocabulary.nbytes < 8 * keys.starts[-1]:
        return coded
    return keys.plain() if isinstance(keys, Coded) else keys


def _likely_distinct(keys: int) -> int:
    """Heaps' law, with the exponent of long-tailed fields. A table that is too small grows."""
    return int(keys**0.8)


@kernel
def _only(starts: np.ndarray, places: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_starts, kept, count = np.zeros_like(starts), np.empty_like(places), np.uint64(0)
    for row in range(1, len(starts)):
        for k in range(np.uint64(starts[row - 1]), np.uint64(starts[row])):
            kept[count] = places[k]
            count += np.uint64(wanted[places[k]])
        new_starts[row] = count
    return new_starts, kept[:count]


@kernel
def _gather(source: np.ndarray, places: np.ndarray) -> np.ndarray:
    found = np.empty(len(places), source.dtype)
    for k in range(len(places)):
        found[k] = source[places[k]]
    return found
