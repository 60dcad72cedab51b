"""Finds crosses: pairs of groups whose observed counts depart from what the model expects.

For each pair, weights for its cells are estimated from the out-of-fold residuals of one half of the examples
and tried on the other half. The halves are different blocks of time, so a passing burst finds nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from oddsmith_core.data.feature_keys import SIZE, groups_of
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.features.crosses import Cross
from oddsmith_core.features.expansion import CYCLES
from oddsmith_core.kernels.jit import kernel, unordered
from oddsmith_core.kernels.lanes import read, write
from oddsmith_core.kernels.mixing import mix
from oddsmith_core.kernels.ragged import Ragged

_MOST_ROWS = 300_000
_WORK = 24_000_000
"""Pairs times examples."""
_MOST_SIDES = 40
_MOST_BITS = 18
_PRECISIONS = np.array([2.0, 12.0, 80.0], np.float32)
_ALL_PAIRS = 12
"""With this few pairs there is nothing to choose, and the priors shrink the useless ones."""
_MOST_ADDED = 4
"""Crosses overlap, so a search adds few, and the next one sees what they left."""
_LEAST_GAIN = 5.0


def rows_to_read(keys: int) -> int:
    """How many examples with so many keys each a search can afford."""
    return min(2 * _WORK // min(keys, _MOST_SIDES) ** 2, _WORK // (10 * keys) + 1, _MOST_ROWS)


def next_crosses(
    found: Sequence[Cross], ranked: list[tuple[float, Cross]], strengths: Mapping[int, float], most: int
) -> list[Cross]:
    """Add the best of the `ranked` crosses to those `found` before, and drop those that no longer help."""
    if len(ranked) + len(found) <= min(_ALL_PAIRS, most):
        # The hour and the weekday are no fields of the user's, so their crosses always need evidence.
        cycles = {cycle.group for cycle in CYCLES}
        added = [
            cross for gain, cross in ranked if gain > _LEAST_GAIN or not cycles & {cross.first, cross.second}
        ]
        return [*found, *added]
    # The more pairs were tried, the more the best of them gains by chance.
    least = max(_LEAST_GAIN, 1 + np.log(len(ranked) + 1))
    added = [cross for gain, cross in ranked[:_MOST_ADDED] if gain > least]
    kept = [cross for cross in found if strengths.get(cross.group, 0) > 0]
    kept.sort(key=lambda cross: -strengths[cross.group])
    return (kept[: max(most - min(len(added), 2), 0)] + added)[:most]


def single_valued(sample: Ragged, strengths: Mapping[int, float]) -> list[int]:
    """One group for each field of which many events have a value or two, the strongest first."""
    groups, counts = np.unique(groups_of(sample.values), return_counts=True)
    usable = groups[(counts <= 2 * len(sample)) & (counts >= len(sample) / 50)].tolist()
    # A number is taken by its size, unless it says much more as itself.
    usable.sort(key=lambda group: (-strengths.get(group, 0.0) * (2 if group & 3 == SIZE else 1), -group))
    usable = list({group >> 2: group for group in reversed(usable)}.values())
    return sorted(usable, key=lambda group: -strengths.get(group, 0.0))


def ranked_crosses(
    features: Ragged,
    residuals: np.ndarray,
    folds: np.ndarray,
    strengths: Mapping[int, float],
    taken: Collection[Cross],
    random: np.random.Generator,
) -> list[tuple[float, Cross]]:
    """New crosses with the loss that each would save, best first.

    `residuals` has the shape (outputs, rows, 2): each row's out-of-fold gradient and Hessian.
    """
    usable = single_valued(features[-2000:], strengths)
    # Two fields can matter together and not alone, so the weaker ones take turns.
    weaker = random.permutation(usable[_MOST_SIDES // 2 :]).tolist()
    sides = sorted(usable[: _MOST_SIDES // 2] + weaker[: _MOST_SIDES // 2])
    crossed = {frozenset((cross.first >> 2, cross.second >> 2)) for cross in taken}
    candidates = {
        Cross.of(sides[i], sides[j]): (i, j)
        for i, j in combinations(range(len(sides)), 2)
        if frozenset((sides[i] >> 2, sides[j] >> 2)) not in crossed
    }
    if not candidates:
        return []
    codes = _codes(GroupReader(sides).columns(features))
    halves = ((np.diff(folds, prepend=folds[0]) != 0).cumsum() & 1).astype(np.uint32)
    gains = sum(_gains(codes, np.array([*candidates.values()]), own, halves) for own in residuals)
    return sorted(zip(np.ravel(gains).tolist(), candidates, strict=True), reverse=True)


@kernel
def _codes(columns: np.ndarray) -> np.ndarray:
    """An odd hash of each key, or 0 where there is none."""
    codes = np.zeros(columns.shape, np.uint32)
    for side in range(len(columns)):
        for row, key in enumerate(columns[side]):
            codes[side, row] = np.uint32(mix(key)) | np.uint32(key != 0)
    return codes


@kernel
def _gains(codes: np.ndarray, pairs: np.ndarray, residuals: np.ndarray, halves: np.ndarray) -> np.ndarray:
    bits = 8
    while bits < _MOST_BITS and 1 << bits < len(halves):
        bits += 1
    size = 1 << bits
    # A gradient and a Hessian for each cell in each half, and last for the rows that lack a side.
    cells, places = np.empty(4 * size + 4, np.float32), np.empty(len(halves), np.uint32)
    gains, both = np.empty(len(pairs)), (np.float32(0), np.float32(0))
    for pair in range(len(pairs)):
        left, right = codes[pairs[pair, 0]], codes[pairs[pair, 1]]
        for row in range(len(halves)):
            product = np.uint32(left[row] * right[row])
            places[row] = 4 * (product >> np.uint32(32 - bits) if product else size) + 2 * halves[row]
        cells[:] = 0
        for row, place in enumerate(places):
            write(cells, place, read(cells, place, both) + read(residuals, 2 * row, both))
        gains[pair] = max([_saved(cells[: 4 * size], precision) for precision in _PRECISIONS])
    return gains


@unordered
def _saved(cells: np.ndarray, precision: np.float32) -> np.float32:
    """The loss that each half's weights save the other half."""
    saved, half = np.float32(0), np.float32(0.5)
    for cell in range(len(cells) // 4):
        gradient, hessian, other_gradient, other_hessian = (
            cells[4 * cell],
            cells[4 * cell + 1],
            cells[4 * cell + 2],
            cells[4 * cell + 3],
        )
        one, other = gradient / (hessian + precision), other_gradient / (other_hessian + precision)
        saved += one * (other_gradient - one * other_hessian * half) + other * (
            gradient - other * hessian * half
        )
    return saved
