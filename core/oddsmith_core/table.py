"""Numbers distinct keys 0, 1, 2, … in the order in which they first appear."""

import numpy as np

from oddsmith_core.jit import inline, kernel
from oddsmith_core.lanes import prefetch

ABSENT = -1
_AHEAD = 12
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class KeyTable:
    """An open-addressed hash table, at most half full."""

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
        return _find(self._slots, self._keys, keys)

    def _allocate(self, room: int) -> None:
        room = 1 << max(room - 1, 1).bit_length()
        self._keys = np.empty(room, np.uint64)
        self._slots = np.full(2 * room, ABSENT, np.int32)


@inline
def _home(key: np.uint64, size: int) -> np.uint64:
    return ((key ^ key >> np.uint64(32)) * _GOLDEN >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)


@inline
def _slot(slots: np.ndarray, known: np.ndarray, keys: np.ndarray, i: int) -> np.uint64:
    """Where `keys[i]` is, or where it would go."""
    if i + _AHEAD < len(keys):
        prefetch(slots, np.int64(_home(keys[np.uint64(i + _AHEAD)], len(slots))))
    key = keys[np.uint64(i)]
    slot = _home(key, len(slots))
    while slots[slot] != ABSENT and known[np.uint32(slots[slot])] != key:
        slot = slot + np.uint64(1) & np.uint64(len(slots) - 1)
    return slot


@kernel
def _add(
    slots: np.ndarray, known: np.ndarray, count: int, keys: np.ndarray, numbers: np.ndarray
) -> tuple[int, int]:
    for i in range(len(keys)):
        slot = _slot(slots, known, keys, i)
        if slots[slot] == ABSENT:
            if count == len(known):
                return i, count
            slots[slot], known[count] = count, keys[i]
            count += 1
        numbers[i] = slots[slot]
    return len(keys), count


@kernel
def _find(slots: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    numbers = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        numbers[i] = slots[_slot(slots, known, keys, i)]
    return numbers
