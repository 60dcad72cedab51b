"""Finding an event's keys by their group (see `feature_keys`)."""

from collections.abc import Iterable, Sequence

import numpy as np

from oddsmith_core.data.feature_keys import group_of
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.ragged import Ragged, copy_run

_PLACES = 1 << 12
MOST_SLOTS = _PLACES // 4


def slot_table(groups: Iterable[int]) -> np.ndarray:
    """A small table from which `slot_of` finds a group's place among at most `MOST_SLOTS` groups."""
    table = np.full((_PLACES, 2), -1, np.int32)
    for slot, group in enumerate(groups):
        if slot == MOST_SLOTS:
            raise ValueError(f"it names more than {MOST_SLOTS:,} groups of features")
        place = group % _PLACES
        while table[place, 0] >= 0:
            place = (place + 1) % _PLACES
        table[place] = group, slot
    return table


@inline
def slot_of(table: np.ndarray, group: np.int64) -> int:
    """-1 for a group that is not in the table."""
    place = np.uint64(group & _PLACES - 1)
    while (table[place, 0] != group) & (table[place, 0] >= 0):
        place = place + np.uint64(1) & np.uint64(_PLACES - 1)
    return table[place, 1]


@inline
def run_end(keys: np.ndarray, at: int, end: int) -> int:
    """Where the keys of the group that begins at `at` end."""
    group = group_of(keys[np.uint64(at)])
    at += 1
    while at < end and group_of(keys[np.uint64(at)]) == group:
        at += 1
    return at


class GroupReader:
    """Reads some groups as the columns of a table."""

    def __init__(self, groups: Sequence[int]) -> None:
        self._slots, self._count = slot_table(groups), len(groups)

    def columns(self, features: Ragged) -> np.ndarray:
        """Each event's last key of each group, or 0 where it has none: (groups, events)."""
        return _columns(features.starts, features.values, self._slots, self._count)


def to_the_front(features: Ragged, slots: np.ndarray) -> tuple[Ragged, Ragged]:
    """Each event's keys with those of a `slot_table`'s groups first, and those keys alone."""
    moved, starts, front = _to_the_front(features.starts, features.values, slots)
    return Ragged(features.starts, moved), Ragged(starts, front)


@kernel
def _to_the_front(
    starts: np.ndarray, keys: np.ndarray, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    moved, front_starts = np.empty_like(keys), np.zeros_like(starts)
    front, back = np.empty_like(keys), np.empty_like(keys)
    for row in range(len(starts) - 1):
        first, ahead, behind = front_starts[row], 0, 0
        for key in keys[starts[row] : starts[row + 1]]:
            # Each key is written to both, which is cheaper than a branch.
            front[np.uint64(first + ahead)] = back[np.uint64(behind)] = key
            wanted = slot_of(slots, group_of(key)) >= 0
            ahead, behind = ahead + wanted, behind + (not wanted)
        copy_run(front, first, moved, starts[row], ahead)
        copy_run(back, 0, moved, starts[row] + ahead, behind)
        front_starts[row + 1] = first + ahead
    return moved, front_starts, front[: front_starts[-1]]


@kernel
def _columns(starts: np.ndarray, keys: np.ndarray, slots: np.ndarray, count: int) -> np.ndarray:
    # Other groups' keys go to a spare column, which is cheaper than a branch.
    columns = np.zeros((count + 1, len(starts) - 1), np.uint64)
    for row in range(len(starts) - 1):
        for k in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            columns[np.uint64(slot_of(slots, group_of(keys[k])) + 1), row] = keys[k]
    return columns[1:]
