"""Finds crosses: pairs of groups whose observed counts depart from what the model expects.

For each pair, weights for its cells are estimated from the held-out errors of one half of the examples and
tried on the other half. The halves are different blocks of time, so a passing burst finds nothing.
"""

from collections.abc import Collection, Mapping
from itertools import combinations

import numpy as np

from oddsmith_core.jit import kernel, unordered
from oddsmith_core.keys import SIZE, group_of, groups_of, mix
from oddsmith_core.odds import sigmoid, targets
from oddsmith_core.rules import DOUBLING, Rule, slot_of, slot_table
from oddsmith_core.vectors import plus, read, write
from oddsmith_core.window import Rows

_MOST_ROWS = 100_000
_WORK = 24_000_000
"""Pairs times examples."""
_MOST_SIDES = 40
_MOST_CLASSES = 3
_MOST_BITS = 16
_PRECISIONS = np.array([2.0, 12.0, 80.0], np.float32)


def rows_to_read(sample: Rows) -> int:
    """How many examples like these a search can afford."""
    keys = len(sample.keys.values) // len(sample) + 1
    return min(2 * _WORK // min(keys, _MOST_SIDES) ** 2, _WORK // (10 * keys) + 1, _MOST_ROWS)


def promising_rules(
    rows: Rows, log_odds: np.ndarray, strengths: Mapping[int, float], taken: Collection[Rule], seed: int
) -> list[tuple[float, Rule]]:
    """New rules with the loss that each would save, best first. `log_odds` are held out."""
    sample = rows.keys[-2000:]
    groups, counts = np.unique(groups_of(sample.values), return_counts=True)
    usable = groups[(counts <= 2 * len(sample)) & (counts >= len(sample) / 50)].tolist()
    # A number is crossed by its size, unless it says much more as itself.
    usable.sort(key=lambda group: -strengths.get(group, 0.0) * (2 if group & 3 == SIZE else 1))
    usable = list({group >> 2: group for group in reversed(usable)}.values())
    usable.sort(key=lambda group: -strengths.get(group, 0.0))
    # Two fields can matter together and not alone, so the weaker ones take turns.
    weaker = np.random.default_rng(seed).permutation(usable[_MOST_SIDES // 2 :]).tolist()
    sides = sorted(usable[: _MOST_SIDES // 2] + weaker[: _MOST_SIDES // 2])
    shifts = [DOUBLING * (group & 3 == SIZE) for group in sides]
    crossed = {frozenset((rule.first >> 2, rule.second >> 2)) for rule in taken}
    candidates = {
        Rule(sides[i], shifts[i], sides[j], shifts[j]): (i, j)
        for i, j in combinations(range(len(sides)), 2)
        if frozenset((sides[i] >> 2, sides[j] >> 2)) not in crossed
    }
    if not candidates or not rows.weights.any():
        return []
    codes = _codes(rows.keys.starts, rows.keys.values, slot_table(sides), np.array(shifts, np.uint64))
    positive = targets(rows.labels, log_odds.shape[1])
    halves = ((np.diff(rows.folds, prepend=rows.folds[0]) != 0).cumsum() & 1).astype(np.uint32)
    pairs, weights = np.array(list(candidates.values())), rows.weights / rows.weights.mean()
    gains = np.zeros(len(candidates))
    for output in np.argsort(-positive.sum(axis=0), kind="stable")[:_MOST_CLASSES]:
        chance = sigmoid(log_odds[:, output])
        gaps, bends = weights * (positive[:, output] - chance), weights * chance * (1 - chance)
        gaps -= bends * gaps.sum() / (bends.sum() + 1e-9)
        errors = np.column_stack([gaps, bends]).astype(np.float32)
        gains += _gains(codes, pairs, errors, halves)
    return sorted(zip(gains.tolist(), candidates, strict=True), reverse=True)


@kernel
def _codes(starts: np.ndarray, keys: np.ndarray, slots: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """A hash of each side's value in each row, or 0."""
    codes = np.zeros((len(shifts), len(starts) - 1), np.uint32)
    for row in range(len(starts) - 1):
        for k in range(starts[row], starts[row + 1]):
            slot = slot_of(slots, group_of(keys[k]))
            if slot >= 0:
                codes[slot, row] = np.uint32(mix(keys[k] >> shifts[slot])) | np.uint32(1)
    return codes


@kernel
def _gains(codes: np.ndarray, pairs: np.ndarray, errors: np.ndarray, halves: np.ndarray) -> np.ndarray:
    bits = 8
    while bits < _MOST_BITS and 1 << bits < len(halves) // 2:
        bits += 1
    size = 1 << bits
    # A gap and a bend for each cell in each half, and last for the rows that lack a side.
    cells, places = np.empty(4 * size + 4, np.float32), np.empty(len(halves), np.uint32)
    gains, both = np.empty(len(pairs)), (np.float32(0), np.float32(0))
    for pair in range(len(pairs)):
        left, right = codes[pairs[pair, 0]], codes[pairs[pair, 1]]
        for row in range(len(halves)):
            product = np.uint32(left[row] * right[row])
            places[row] = 4 * (product >> np.uint32(32 - bits) if product else size) + 2 * halves[row]
        cells[:] = 0
        for row, place in enumerate(places):
            write(cells, place, plus(read(cells, place, both), read(errors, 2 * row, both)))
        gains[pair] = max([_saved(cells[: 4 * size], precision) for precision in _PRECISIONS])
    return gains


@unordered
def _saved(cells: np.ndarray, precision: np.float32) -> np.float32:
    """The loss that each half's weights save the other half."""
    saved, half = np.float32(0), np.float32(0.5)
    for cell in range(len(cells) // 4):
        gap, bend, other_gap, other_bend = (
            cells[4 * cell],
            cells[4 * cell + 1],
            cells[4 * cell + 2],
            cells[4 * cell + 3],
        )
        one, other = gap / (bend + precision), other_gap / (other_bend + precision)
        saved += one * (other_gap - one * other_bend * half) + other * (gap - other * bend * half)
    return saved
