"""Rules make further features from an event's own: crosses of two groups, and sizes in coarser steps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import mmh3
import numpy as np

from oddsmith_core.columns import EVERY_EVENT
from oddsmith_core.jit import inline, kernel
from oddsmith_core.keys import CROSS, SIZE, VALUE, VALUE_BITS, VALUE_MASK, WORD, field_group, group_of, mix
from oddsmith_core.ragged import Ragged

ALONE = -1
"""In place of the second group."""
DOUBLING = 2
"""The shift that leaves one step of size for each doubling."""
_MOST_VALUES = 16
"""How many of a group's values enter a cross."""
_PLACES = 1 << 12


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
        number = {ALONE: ALONE} | {group: slot for slot, group in enumerate(groups)}
        plans = [(number[r.first], r.first_shift, number[r.second], r.second_shift, r.group) for r in rules]
        self._plans = np.array(plans, np.int64).reshape(-1, 5)

    def expand(self, features: Ragged) -> tuple[Ragged, np.ndarray]:
        """Each event's keys with `EVERY_EVENT` and the rules' keys, and a value for each.

        The `n` keys that an event has of one group are each worth `1 / sqrt(n)`, so that a long text speaks
        no louder than a short one. The values are empty where all are 1.
        """
        room = len(features.values) + len(features) * (1 + len(self.rules))
        starts = np.zeros(len(features) + 1, np.int64)
        keys = np.empty(room + _MOST_VALUES**2, np.uint64)
        while not _expand(features.starts, features.values, self._slots, self._plans, starts, keys):
            keys = np.empty(2 * len(keys), np.uint64)
        keys = keys[: starts[-1]]
        return Ragged(starts, keys), _values(starts, keys)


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
def slot_of(table: np.ndarray, group: int) -> int:
    """-1 for a group that is not in the table."""
    place = np.uint64(group & _PLACES - 1)
    while table[place, 0] != group and table[place, 0] >= 0:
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


@kernel
def _expand(
    starts: np.ndarray,
    keys: np.ndarray,
    slots: np.ndarray,
    plans: np.ndarray,
    new_starts: np.ndarray,
    new_keys: np.ndarray,
) -> bool:
    """False if `new_keys` is too short."""
    # For each slot: the row that last had it, and where. The last stands for `ALONE`.
    runs = np.zeros((2 * len(plans) + 1, 3), np.int64)
    out = 0
    for row in range(1, len(starts)):
        at, end = starts[row - 1], starts[row]
        if out + 1 + end - at > len(new_keys):
            return False
        new_keys[out] = EVERY_EVENT
        out += 1
        for k in range(end - at):
            new_keys[np.uint64(out + k)] = keys[np.uint64(at + k)]
        out += end - at
        while len(plans) and at < end:
            stop = run_end(keys, at, end)
            slot = slot_of(slots, group_of(keys[np.uint64(at)]))
            if slot >= 0:
                runs[slot, 0], runs[slot, 1], runs[slot, 2] = row, at, min(stop, at + _MOST_VALUES)
            at = stop
        runs[ALONE, 0], runs[ALONE, 2] = row, 1
        for plan in range(len(plans)):
            a, b = plans[plan, 0], plans[plan, 2]
            if runs[a, 0] != row or runs[b, 0] != row:
                continue
            if out + _MOST_VALUES**2 > len(new_keys):
                return False
            group, made = np.uint64(plans[plan, 4] << VALUE_BITS), out
            for i in range(runs[a, 1], runs[a, 2]):
                left = mix(keys[np.uint64(i)] >> np.uint64(plans[plan, 1]))
                for j in range(runs[b, 1], runs[b, 2]):
                    right = np.uint64(0) if b == ALONE else keys[np.uint64(j)] >> np.uint64(plans[plan, 3])
                    key = group | mix(left + right) & VALUE_MASK
                    # Two sizes of a list may fall in one coarser step.
                    repeated = False
                    for earlier in range(made, out):
                        repeated |= new_keys[earlier] == key
                    new_keys[np.uint64(out)] = key
                    out += not repeated
        new_starts[row] = out
    return True


@kernel
def _values(starts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    repeats = 0
    for k in range(1, len(keys)):
        repeats += (keys[k] ^ keys[k - 1]) >> np.uint64(VALUE_BITS) == 0
    values = np.empty(len(keys) if repeats else 0, np.float32)
    for row in range(len(starts) - 1 if repeats else 0):
        at = starts[row]
        while at < starts[row + 1]:
            stop = run_end(keys, at, starts[row + 1])
            value = 1 / np.sqrt(stop - at)
            for k in range(at, stop):
                values[np.uint64(k)] = value
            at = stop
    return values
