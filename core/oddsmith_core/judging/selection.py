"""Rows of keys, cut down to some of their groups."""

from collections.abc import Iterable

import numpy as np

from oddsmith_core.data.feature_keys import groups_of
from oddsmith_core.kernels.ragged import Ragged


def in_groups(keys: Ragged, groups: Iterable[int], invert: bool = False) -> Ragged:
    """Every row, with only its keys of these groups, or with `invert` only its others."""
    kept = np.isin(groups_of(keys.values), list(groups), invert=invert)
    return Ragged(np.append(0, np.cumsum(kept))[keys.starts], keys.values[kept])
