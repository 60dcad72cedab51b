"""Rules make further features from an event's own: crosses of two groups, and sizes in coarser steps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mmh3
import numpy as np

from oddsmith_core.coded import Coded
from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import (
    CROSS,
    SIZE,
    VALUE,
    VALUE_BITS,
    VALUE_MASK,
    WORD,
    are_lone,
    field_group,
    group_of,
    mix,
)
from oddsmith_core.ragged import Ragged

ALONE = -1
"""In place of the second group."""
DOUBLING = 2
"""The shift that leaves one step of size for each doubling."""
_MOST_VALUES = 16
"""How many of a group's values enter a cross."""
_PLACES = 1 << 12
NO_VALUES = np.empty(0, np.float32)
_ONE, _ODD = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)


class Rule(NamedTuple):
    """A shift drops that many low bits of a size."""

    first: int
    first_shift: int = 0
    second: int = ALONE
    second_shift: int = 0

    @property
    def group(self) -> int:
        """The group of the features that this rule makes. It is never that of `EVERY_EVENT`."""
        field = mmh3.hash(np.array(self, "<i8").tobytes(), signed=False) >> 8
        return max(field, 1) << 2 | CROSS


def named_rules(pairs: Iterable[tuple[str, str]], present: set[int]) -> list[Rule]:
    """The rules that cross pairs of fields, in each way in which the window has them."""

    def sides(name: str) -> list[tuple[int, int]]:
        ways = [(field_group(name, kind), DOUBLING * (kind == SIZE)) for kind in (VALUE, SIZE, WORD)]
        return [way for way in ways if way[0] in present]

    return [Rule(*a, *b) for first, second in pairs for a in sides(first) for b in sides(second)]


class Rules:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = tuple(rules)
        groups = sorted({group for rule in rules for group in (rule.first, rule.second)} - {ALONE})
        self._slots = slot_table(groups)
        slots = {group: slot for slot, group in enumerate(groups, 1)}
        plans = []
        for rule in rules:
            # A group alone is crossed with itself, value by value.
            first, second = rule[:2], rule[:2] if rule.second == ALONE else rule[2:]
            plans.append((slots[first[0]], first[1], slots[second[0]], second[1], rule.group << VALUE_BITS))
        self._plans = np.array(plans, np.uint64).reshape(-1, 5)

    def expand(self, features: Ragged) -> tuple[Ragged, np.ndarray]:
        """For each event `EVERY_EVENT`, its own keys and the rules' keys. Then their `values_of`."""
        return self._apply(features, are_lone(features.values), keep_own=True)

    def made_of(self, features: Coded) -> tuple[Ragged, np.ndarray]:
        """As `expand`, without the events' own keys."""
        used = features.only(_slots_of(self._slots, features.vocabulary) >= 0)
        return self._apply(used.plain(), features.lone, keep_own=False)

    def _apply(self, features: Ragged, lone: bool, keep_own: bool) -> tuple[Ragged, np.ndarray]:
        room = keep_own * len(features.values) + len(features) * (1 + len(self.rules)) + _MOST_VALUES**2
        starts, keys = np.zeros(len(features) + 1, np.int64), np.empty(room, np.uint64)
        while not _expand(
            features.starts, features.values, lone, keep_own, self._slots, self._plans, starts, keys
        ):
            keys = np.empty(2 * len(keys), np.uint64)
        expanded = Ragged(starts, keys[: starts[-1]])
        return expanded, NO_VALUES if lone else values_of(expanded)


def values_of(keys: Ragged) -> np.ndarray:
    """A value for each key, or none where all are 1.

    The `n` keys that an event has of one group are each worth `1 / sqrt(n)`, so that a long text speaks no
    louder than a short one.
    """
    return NO_VALUES if are_lone(keys.values) else _values(keys.starts, keys.values)


def slot_table(groups: Iterable[int]) -> np.ndarray:
    """A small table from which `slot_of` finds a group's place among `groups`."""
    table = np.full((_PLACES, 2), -1, np.int32)
    for slot, group in enumerate(groups):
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


@kernel
def _slots_of(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`slot_of` each key's group."""
    slots = np.empty(len(keys), np.int32)
    for k in range(len(keys)):
        slots[k] = slot_of(table, group_of(keys[k]))
    return slots


@inline
def run_end(keys: np.ndarray, at: int, end: int) -> int:
    """Where the keys of the group that begins at `at` end."""
    group = group_of(keys[np.uint64(at)])
    at += 1
    while at < end and group_of(keys[np.uint64(at)]) == group:
        at += 1
    return at


@inline
def _run_back(keys: np.ndarray, first: np.uint64, at: np.uint64) -> np.uint64:
    """How many keys of the group that ends with `at` enter a cross. The row begins at `first`."""
    count, most = _ONE, min(at - first + _ONE, np.uint64(_MOST_VALUES))
    while count < most and keys[at - count] ^ keys[at] <= VALUE_MASK:
        count += _ONE
    return count


@inline
def _crossed(group: np.uint64, left: np.uint64, right: np.uint64) -> np.uint64:
    return group | mix(left * _ODD + right) & VALUE_MASK


@kernel
def _expand(
    starts: np.ndarray,
    keys: np.ndarray,
    lone: bool,
    keep_own: bool,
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
        kept = last - first if keep_own else np.uint64(0)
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
