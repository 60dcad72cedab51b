"""Change points: a value whose effect has jumped gets a second feature, which it has from that time on.

Its history then says nothing against its new effect, and no other example has to be forgotten.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_BITS, VALUE_MASK, made_group
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.kernels.ragged import Ragged


@dataclass(frozen=True)
class ChangePoint:
    key: int
    time: int

    def __post_init__(self) -> None:
        if not (0 <= self.key < 2**64 and abs(self.time) < 2**63):
            raise ValueError("a change point has no key or no time")

    @property
    def source(self) -> int:
        """The group of its key."""
        return self.key >> VALUE_BITS

    @property
    def group(self) -> int:
        """That of its one feature. No cross has -2 for its second group, so none has the same."""
        return made_group(self.source, self.key & int(VALUE_MASK), -2, self.time)


class ChangePoints:
    def __init__(self, points: Sequence[ChangePoint]) -> None:
        self.points, self.groups = tuple(points), [point.group for point in points]
        sources = sorted({point.source for point in points})
        self._reader, self._columns = GroupReader(sources), [sources.index(point.source) for point in points]
        self._keys = np.array([point.key for point in points], np.uint64)
        self._times = np.array([point.time for point in points])
        self._made = np.array(self.groups, np.uint64) << np.uint64(VALUE_BITS)

    def of(self, features: Ragged, times: np.ndarray) -> Ragged:
        has = (self._keys == self._reader.columns(features)[self._columns].T) & (
            times[:, None] >= self._times
        )
        return Ragged.from_lengths(has.sum(axis=1), self._made[np.nonzero(has)[1]])
