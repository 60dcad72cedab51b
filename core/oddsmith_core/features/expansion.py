"""From an event's own keys to the features that the first stage weighs.

They are the own keys, the hour and the weekday of the event's time, splines of its numbers, crosses, and
change points.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddsmith_core.data.feature_keys import VALUE, VALUE_BITS, field_group
from oddsmith_core.features.changes import ChangePoint, ChangePoints
from oddsmith_core.features.crosses import NO_VALUES, Cross, Crosses
from oddsmith_core.features.rows import side_by_side
from oddsmith_core.features.splines import Splines
from oddsmith_core.kernels.ragged import Ragged

_KEYS_AT_ONCE = 1 << 16
"""So few that the arrays between the steps stay in a core's cache."""
_DAY = 86400


class Cycle(NamedTuple):
    """A field that tells where the event's time falls in a period, in UTC."""

    name: str
    seconds: int
    values: tuple[str, ...]
    """The first is that of 1 January 1970."""

    @property
    def group(self) -> int:
        return field_group(self.name, VALUE)

    def keys(self, times: np.ndarray) -> np.ndarray:
        places = times % self.seconds * (len(self.values) / self.seconds)
        return np.uint64(self.group << VALUE_BITS) | places.astype(np.uint64)


CYCLES = (
    Cycle("(time):hour", _DAY, tuple(map(str, range(24)))),
    Cycle("(time):weekday", 7 * _DAY, ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")),
)


class FeaturePart(NamedTuple):
    """Some of the features of the rows from `first` on. `values` are empty where all are 1."""

    first: int
    keys: Ragged
    values: np.ndarray


class SplinePart(NamedTuple):
    """The splines of the rows from `first` on: `Splines.keys`, and the codes from `Splines.apply`."""

    first: int
    keys: np.ndarray
    codes: np.ndarray


class Expansion:
    def __init__(
        self, crosses: Sequence[Cross], splines: Splines, cycles: int, changes: Sequence[ChangePoint] = ()
    ) -> None:
        """It uses the first so many of `CYCLES`."""
        self.crosses, self.splines, self.cycles = tuple(crosses), splines, cycles
        self.changes, self._crosses = ChangePoints(changes), Crosses(crosses)

    def with_changes(self, changes: Sequence[ChangePoint]) -> "Expansion":
        """With these besides its own."""
        every = tuple(dict.fromkeys([*self.changes.points, *changes]))
        return (
            self
            if every == self.changes.points
            else Expansion(self.crosses, self.splines, self.cycles, every)
        )

    def parts(self, features: Ragged, times: np.ndarray) -> Iterator[FeaturePart | SplinePart]:
        """All the features, a stretch of rows at a time. The very first key is `EVERY_EVENT`."""
        stride = max(_KEYS_AT_ONCE * len(features) // (len(features.values) + 1), 1)
        for first in range(0, len(features), stride):
            rows = slice(first, first + stride)
            own, codes = self.splines.apply(self._with_cycles(features[rows], times[rows]))
            yield FeaturePart(first, *self._crosses.expand(own))
            if self.changes.groups:
                yield FeaturePart(first, self.changes.of(own, times[rows]), NO_VALUES)
            if codes.size:
                yield SplinePart(first, self.splines.keys, codes)

    def crossable(self, features: Ragged, times: np.ndarray) -> Ragged:
        """The keys that crosses are made of."""
        return self.splines.apply(self._with_cycles(features, times))[0]

    @cached_property
    def sources(self) -> dict[int, tuple[int, ...]]:
        """For each group that it makes, the one or two that it is made of."""
        made = {cross.group: cross.sides for cross in self.crosses}
        made |= {point.group: (point.source,) for point in self.changes.points}
        pairs = zip(self.splines.groups.tolist(), self.splines.made_groups.tolist(), strict=True)
        return made | {group: (source,) for source, groups in pairs for group in groups}

    def _with_cycles(self, features: Ragged, times: np.ndarray) -> Ragged:
        if not self.cycles:
            return features
        keys = np.column_stack([cycle.keys(times) for cycle in CYCLES[: self.cycles]])
        return side_by_side(features, Ragged(np.arange(len(times) + 1) * self.cycles, keys.ravel()))
