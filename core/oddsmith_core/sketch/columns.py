"""What is counted for each feature: a few quantities, each at a few half-lives."""

from dataclasses import dataclass
from functools import cache

import numpy as np

SEEN, FIRST_CLASS = 0, 1
"""Quantities: events seen, then the labels of each class. With two classes, `EXPECTED` follows."""
NEGATIVE, POSITIVE, EXPECTED = 1, 2, 3
"""`EXPECTED` is how many positives the first stage predicted."""

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86400.0


@dataclass(frozen=True)
class Columns:
    """Column `quantity * len(half_lives) + h` is that quantity at `half_lives[h]`."""

    quantities: int
    half_lives: np.ndarray
    rates: np.ndarray
    """Halvings a second, by column."""
    decay: tuple[float, ...]
    """The same by half-life. A tuple tells kernels how long their vectors are."""


@cache
def columns_for(classes: int) -> Columns:
    # A cell grows with the classes, so more than two get fewer half-lives.
    half_lives = [5 * _MINUTE, 2 * _HOUR, _DAY, 14 * _DAY] if classes == 2 else [30 * _MINUTE, 14 * _DAY]
    quantities = 4 if classes == 2 else 1 + classes
    decay = tuple(1 / seconds for seconds in half_lives)
    return Columns(quantities, np.array(half_lives), np.tile(decay, quantities), decay)
