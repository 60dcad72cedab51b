"""Rows of keys: putting them in order, and finding the groups that have no name yet."""

import numpy as np

from oddsmith_core.data.feature_keys import group_of
from oddsmith_core.features import limits
from oddsmith_core.kernels.bytes import helper
from oddsmith_core.kernels.interning import FREE, clear, intern
from oddsmith_core.kernels.jit import kernel
from oddsmith_core.kernels.ragged import Ragged

U = np.uint64
_STAMPS = 1 << 14


def distinct_by_group(rows: Ragged) -> Ragged:
    """Drop each row's repeats and put the keys of a group side by side. Reuses the memory of `rows`."""
    _distinct_by_group(rows.starts, rows.values)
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
        self._places = np.full(4 * limits.NAMES, FREE, np.uint32)
        self._groups, self._count = np.zeros(limits.NAMES, U), 0

    def admit(self, rows: Ragged) -> list[tuple[int, int]]:
        """The row and the group of each first meeting."""
        before, firsts = self._count, np.empty(limits.NAMES, np.int64)
        self._count = _admit(rows.values, self._places, self._groups, before, firsts)
        if self._count == before:
            return []
        row_indices = rows.starts.searchsorted(firsts[before : self._count], "right") - 1
        return list(zip(row_indices.tolist(), self._groups[before : self._count].tolist(), strict=True))


@kernel
def _admit(keys: np.ndarray, places: np.ndarray, groups: np.ndarray, count: int, firsts: np.ndarray) -> int:
    """Returns the new count of `groups`, and notes in `firsts` where each new one was met."""
    for i in range(len(keys)):
        if count == len(groups):
            break
        if intern(places, U(len(places) - 1), groups, count, U(group_of(keys[i]))) == count:
            firsts[count], count = i, count + 1
    return count


@kernel
def _distinct_by_group(starts: np.ndarray, keys: np.ndarray) -> None:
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
    group_count = first = 0
    while first < count:
        group, last = group_of(distinct[U(first)]), first + 1
        while last < count and group_of(distinct[U(last)]) == group:
            last += 1
        begins[group_count] = 0
        number = intern(places, mask, groups, group_count, U(group))
        group_count += number == group_count
        begins[number] += last - first
        runs[first, 0], runs[first, 1], first = number, last, last
    for number in range(group_count):
        begins[number], first = count - first, first - begins[number]
    while first < count:
        number, last = runs[first, 0], runs[first, 1]
        shift = begins[number] - first
        for i in range(first, last):
            target[U(shift + i)] = distinct[U(i)]
        begins[number], first = shift + last, last
    return count
