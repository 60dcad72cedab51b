"""Rows of keys: putting them in order, and finding the groups that have no name yet."""

import numpy as np

from oddsmith_core.features import limits
from oddsmith_core.features.memory import helper
from oddsmith_core.jit import kernel
from oddsmith_core.keys import group_of
from oddsmith_core.ragged import Ragged

U = np.uint64
_SPREAD = U(0x9E3779B97F4A7C15)
_STAMPS = 1 << 14
_FREE = 2**32 - 1


def tidy(rows: Ragged) -> Ragged:
    """Drop each row's repeats and put the keys of a group side by side. Reuses the memory of `rows`."""
    _tidy(rows.starts, rows.values)
    return Ragged(rows.starts, rows.values[: rows.starts[-1]])


def side_by_side(left: Ragged, right: Ragged) -> Ragged:
    """Each row of `left`, followed by the same row of `right`."""
    if not len(left.values):
        return right
    pairs = Ragged.concatenate([left, right])[np.arange(2 * len(left)).reshape(2, -1).T.ravel()]
    return Ragged(pairs.starts[::2].copy(), pairs.values)


class SeenGroups:
    """The first `limits.NAMES` groups that were met."""

    def __init__(self) -> None:
        self._table = np.full(4 * limits.NAMES, -1, np.int32)
        self._room = limits.NAMES

    def admit(self, rows: Ragged) -> list[tuple[int, int]]:
        """The row and the group of each first meeting."""
        found = np.empty((self._room, 2), np.int64)
        count = _admit(rows.values, self._table, found) if self._room else 0
        self._room -= count
        return [
            (int(rows.starts.searchsorted(at, "right")) - 1, group) for at, group in found[:count].tolist()
        ]


@kernel
def _admit(keys: np.ndarray, table: np.ndarray, found: np.ndarray) -> int:
    count, mask = 0, U(len(table) - 1)
    for i in range(len(keys)):
        group = group_of(keys[i])
        place = U(group) & mask
        while table[place] != group:
            if table[place] >= 0:
                place = place + U(1) & mask
            elif count == len(found):
                return count
            else:
                table[place], found[count, 0], found[count, 1] = group, i, group
                count += 1
    return count


@kernel
def _tidy(starts: np.ndarray, keys: np.ndarray) -> None:
    longest = start = 0
    for row in range(1, len(starts)):
        longest = max(longest, starts[row] - starts[row - 1])
    places, lists = np.empty(8 * longest + 8, np.uint32), np.empty((2, longest + 1), U)
    runs, begins = np.empty((longest, 2), np.int64), np.empty(longest + 1, np.int64)
    stamps = np.zeros(_STAMPS, np.int32)
    for row in range(1, len(starts)):
        source, target = keys[start : starts[row]], keys[starts[row - 1] :]
        start = starts[row]
        # Most rows have one key a group, and are in order as they are.
        repeats = False
        for key in source:
            place = U(group_of(key) & _STAMPS - 1)
            repeats |= stamps[place] == row
            stamps[place] = row
        count = len(source)
        if repeats:
            count = _regroup(source, target, places, lists[0], lists[1], runs, begins)
        elif starts[row - 1] + count < start:
            for i in range(count):
                target[i] = source[i]
        starts[row] = starts[row - 1] + count


@helper
def _regroup(
    source: np.ndarray,
    target: np.ndarray,
    places: np.ndarray,
    distinct: np.ndarray,
    groups: np.ndarray,
    runs: np.ndarray,
    begins: np.ndarray,
) -> int:
    """A counting sort of the distinct keys, by their groups' first appearance."""
    mask = clear(places, len(source))
    count = 0
    for key in source:
        count += intern(places, mask, distinct, count, key) == count
    mask = clear(places, count)
    # Keys come in runs of one group, and each run is dealt with as a whole.
    kinds = first = 0
    while first < count:
        group, last = group_of(distinct[U(first)]), first + 1
        while last < count and group_of(distinct[U(last)]) == group:
            last += 1
        begins[kinds] = 0
        kind = intern(places, mask, groups, kinds, U(group))
        kinds += kind == kinds
        begins[kind] += last - first
        runs[first, 0], runs[first, 1], first = kind, last, last
    for kind in range(kinds):
        begins[kind], first = count - first, first - begins[kind]
    while first < count:
        kind, last = runs[first, 0], runs[first, 1]
        shift = begins[kind] - first
        for i in range(first, last):
            target[U(shift + i)] = distinct[U(i)]
        begins[kind], first = shift + last, last
    return count


@helper
def clear(places: np.ndarray, count: int) -> np.uint64:
    size = 8
    while size < 4 * count:
        size *= 2
    for i in range(size):
        places[i] = _FREE
    return U(size - 1)


@helper
def intern(places: np.ndarray, mask: np.uint64, items: np.ndarray, count: int, item: np.uint64) -> int:
    """The index of an item among the first `count`. A new one is added as number `count`."""
    place = item * _SPREAD >> U(40) & mask
    # A free place leads to the item itself. So nothing branches on whether it is new, which is a toss-up.
    items[U(count)] = item
    while True:
        index = min(int(places[place]), count)
        if items[U(index)] == item:
            places[place] = index
            return index
        place = place + U(1) & mask
