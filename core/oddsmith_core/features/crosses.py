"""Crosses: features that are made of a pair of an event's own, one from each of two groups."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from oddsmith_core.data.feature_keys import (
    EVERY_EVENT,
    SIZE,
    VALUE,
    VALUE_BITS,
    VALUE_MASK,
    WORD,
    are_lone,
    field_group,
    group_of,
    made_group,
)
from oddsmith_core.data.groups import run_end, slot_of, slot_table
from oddsmith_core.kernels.jit import inline, kernel
from oddsmith_core.kernels.mixing import GOLDEN, mix
from oddsmith_core.kernels.ragged import Ragged

ALONE = -1
"""In place of the second group."""
NO_VALUES = np.empty(0, np.float32)
_MOST_VALUES = 16
"""How many of a group's values enter a cross."""
_ONE = np.uint64(1)


class Cross(NamedTuple):
    """Of two groups. A shift drops low bits of a size first: only the models of release 0.2.0 have any."""

    first: int
    first_shift: int = 0
    second: int = ALONE
    second_shift: int = 0

    @classmethod
    def of(cls, first: int, second: int) -> "Cross":
        return cls(first, 0, second, 0)

    @property
    def group(self) -> int:
        """That of its features."""
        return made_group(*self)

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.first,) if self.second == ALONE else (self.first, self.second)


def named_crosses(pairs: Iterable[tuple[str, str]], present: set[int]) -> list[Cross]:
    """The crosses of pairs of fields, in each way in which the window has them."""

    def sides(name: str) -> list[int]:
        return [group for kind in (VALUE, SIZE, WORD) if (group := field_group(name, kind)) in present]

    return [Cross.of(a, b) for first, second in pairs for a in sides(first) for b in sides(second)]


class Crosses:
    def __init__(self, crosses: Sequence[Cross]) -> None:
        groups = sorted({group for cross in crosses for group in cross.sides})
        self._slots = slot_table(groups)
        slots = {group: slot for slot, group in enumerate(groups, 1)}
        plans = []
        for cross in crosses:
            # A group alone is crossed with itself, value by value.
            first, second = cross[:2], cross[:2] if cross.second == ALONE else cross[2:]
            plans.append((slots[first[0]], first[1], slots[second[0]], second[1], cross.group << VALUE_BITS))
        self._plans = np.array(plans, np.uint64).reshape(-1, 5)

    def expand(self, features: Ragged) -> tuple[Ragged, np.ndarray]:
        """For each event `EVERY_EVENT`, its own keys and the crosses' keys. Then their values.

        The `n` keys that an event has of one group are each worth `1 / sqrt(n)`, so that a long text weighs
        no more than a short one. Where all are worth 1, the values are `NO_VALUES`.
        """
        lone = are_lone(features.values)
        capacity = len(features.values) + len(features) * (1 + len(self._plans)) + _MOST_VALUES**2
        starts, keys = np.zeros(len(features) + 1, np.int64), np.empty(capacity, np.uint64)
        while not _expand(features.starts, features.values, lone, self._slots, self._plans, starts, keys):
            keys = np.empty(2 * len(keys), np.uint64)
        return Ragged(starts, keys[: starts[-1]]), NO_VALUES if lone else _values(starts, keys[: starts[-1]])


@inline
def _run_back(keys: np.ndarray, first: np.uint64, at: np.uint64) -> np.uint64:
    """How many keys of the group that ends with `at` enter a cross. The row begins at `first`."""
    count, most = _ONE, min(at - first + _ONE, np.uint64(_MOST_VALUES))
    while count < most and keys[at - count] ^ keys[at] <= VALUE_MASK:
        count += _ONE
    return count


@inline
def _crossed(group: np.uint64, left: np.uint64, right: np.uint64) -> np.uint64:
    return group | mix(left * GOLDEN + right) & VALUE_MASK


@kernel
def _expand(
    starts: np.ndarray,
    keys: np.ndarray,
    lone: bool,
    slots: np.ndarray,
    plans: np.ndarray,
    new_starts: np.ndarray,
    new_keys: np.ndarray,
) -> bool:
    """False if `new_keys` is too short. If `lone`, no row has two keys of a group."""
    # One past where each slot's keys end. Slots count from 1, and 0 takes the rest.
    ends = np.zeros(2 * len(plans) + 1, np.uint64)
    out = np.uint64(0)
    for row in range(1, len(starts)):
        first, last = np.uint64(starts[row - 1]), np.uint64(starts[row])
        kept = last - first
        if out + kept + np.uint64(len(plans)) >= len(new_keys):
            return False
        new_keys[out] = EVERY_EVENT
        out += _ONE
        for k in range(kept):
            new_keys[out + k] = keys[first + k]
        out += kept
        for k in range(first, last if len(plans) else first):
            ends[np.uint64(slot_of(slots, group_of(keys[k])) + 1)] = k + _ONE
        for plan in range(len(plans) if last > first else 0):
            a, a_shift, b, b_shift = plans[plan, 0], plans[plan, 1], plans[plan, 2], plans[plan, 3]
            group, made, present = plans[plan, 4], out, min(ends[a], ends[b]) > first
            left, right = max(ends[a], _ONE) - _ONE, max(ends[b], _ONE) - _ONE
            if lone:
                # Written whether or not it is kept, since a branch on missing values is hard to predict.
                new_keys[out] = _crossed(group, keys[left] >> a_shift, keys[right] >> b_shift)
                out += np.uint64(present)
                continue
            if not present:
                continue
            lefts, rights = _run_back(keys, first, left), _run_back(keys, first, right)
            if out + _MOST_VALUES**2 + len(plans) > len(new_keys):
                return False
            for i in range(lefts):
                for j in range(
                    i if a == b else np.uint64(0),
                    i + _ONE if a == b else rights,
                ):
                    new_keys[out] = _crossed(group, keys[left - i] >> a_shift, keys[right - j] >> b_shift)
                    # Two sizes of a list may fall in one coarser step.
                    repeated = False
                    for earlier in range(made, out):
                        repeated |= new_keys[earlier] == new_keys[out]
                    out += np.uint64(not repeated)
        new_starts[row] = out
    return True


@kernel
def _values(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    values = np.empty(len(keys), np.float32)
    for row in range(len(starts) - 1):
        at = starts[row]
        while at < starts[row + 1]:
            stop = run_end(keys, at, starts[row + 1])
            value = 1 / np.sqrt(stop - at)
            for k in range(at, stop):
                values[np.uint64(k)] = value
            at = stop
    return values
