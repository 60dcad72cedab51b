"""Numbers distinct keys 0, 1, 2, … in the order in which they first appear."""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.lanes import prefetch

ABSENT = -1
_AHEAD = 24
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ONE, _TWO = np.uint64(1), np.uint64(2)


class KeyTable:
    """An open-addressed hash table, at most half full. A slot is a key and its number plus one."""

    def __init__(self, room: int = 256) -> None:
        self._count = 0
        self._allocate(room)

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyTable":
        table = cls(len(keys) + 1)
        table.add(keys)
        return table

    def __len__(self) -> int:
        return self._count

    @property
    def keys(self) -> np.ndarray:
        """The keys, by number."""
        return self._keys[: self._count]

    def add(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number (int32), giving new keys the next ones."""
        numbers = np.empty(len(keys), np.int32)
        done = 0
        while True:
            added, self._count = _add(self._slots, self._keys, self._count, keys[done:], numbers[done:])
            done += added
            if done == len(keys):
                return numbers
            known = self.keys
            self._allocate(2 * self._count)
            _add(self._slots, self._keys, 0, known, np.empty(len(known), np.int32))

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number (int32), or `ABSENT`."""
        return _find(self._slots, keys)

    def _allocate(self, room: int) -> None:
        room = 1 << max(room - 1, 1).bit_length()
        self._keys = np.empty(room, np.uint64)
        self._slots = np.zeros(4 * room, np.uint64)


@inline
def _home(key: np.uint64, mask: np.uint64) -> np.uint64:
    return (key ^ key >> np.uint64(32)) * _GOLDEN >> np.uint64(31) & mask


@inline
def _slot(slots: np.ndarray, keys: np.ndarray, i: int) -> np.uint64:
    """Where `keys[i]` is, or where it would go."""
    key, mask = keys[np.uint64(i)], np.uint64(len(slots) - 2)
    prefetch(slots, np.int64(_home(keys[np.uint64(min(i + _AHEAD, len(keys) - 1))], mask)))
    at = _home(key, mask)
    while slots[at] != key and slots[at + _ONE]:
        at = at + _TWO & mask
    return at


@kernel
def _add(
    slots: np.ndarray, known: np.ndarray, count: int, keys: np.ndarray, numbers: np.ndarray
) -> tuple[int, int]:
    for i in range(len(keys)):
        at = _slot(slots, keys, i)
        if not slots[at + _ONE]:
            if count == len(known):
                return i, count
            slots[at], slots[at + _ONE], known[np.uint64(count)] = keys[i], count + 1, keys[i]
            count += 1
        numbers[i] = np.int32(slots[at + _ONE]) - 1
    return len(keys), count


@kernel
def _find(slots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        at = _slot(slots, keys, i)
        numbers[i] = np.int32(slots[at + _ONE]) - 1
    return numbers
