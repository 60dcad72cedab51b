"""Pairs of fields whose values are counted together, such as how often a user has been shown an ad."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith_core.data.feature_keys import VALUE_BITS
from oddsmith_core.data.groups import GroupReader
from oddsmith_core.features.crosses import Cross
from oddsmith_core.features.rows import side_by_side
from oddsmith_core.kernels.mixing import GOLDEN
from oddsmith_core.kernels.ragged import Ragged


def paired(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A value for each pair of keys."""
    return (left * GOLDEN + right) * GOLDEN >> np.uint64(64 - VALUE_BITS)


@dataclass(frozen=True)
class Pairs:
    groups: tuple[tuple[int, int], ...] = ()

    @cached_property
    def sides(self) -> dict[int, tuple[int, int]]:
        """By the group of each pair's own keys."""
        return {Cross.of(first, second).group: (first, second) for first, second in self.groups}

    def added_to(self, features: Ragged) -> Ragged:
        """With a key for each pair of which the event has both sides."""
        if not self.groups:
            return features
        reader, places = self._reader
        left, right = reader.columns(features)[places].transpose(1, 2, 0)
        keys = np.array([*self.sides], np.uint64) << np.uint64(VALUE_BITS) | paired(left, right)
        both = (left != 0) & (right != 0)
        return side_by_side(features, Ragged.from_lengths(both.sum(axis=1), keys[both]))

    @cached_property
    def _reader(self) -> tuple[GroupReader, np.ndarray]:
        distinct, places = np.unique([*self.sides.values()], return_inverse=True)
        return GroupReader(distinct.tolist()), places.reshape(-1, 2)
