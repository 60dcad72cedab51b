"""Tells a burst of reports from a jump of the base rate.

Both are a stretch of mostly positives. After a jump they are as varied as all events are. Those of a burst
share a few values of one field, such as a merchant's name, that were rare before it.
"""

import numpy as np

from oddsmith_core.data.feature_keys import VALUE, groups_of, kinds_of
from oddsmith_core.data.groups import MOST_SLOTS, GroupReader
from oddsmith_core.training.window import WindowRows

_SHORTEST, _LONGEST = 3, 20_000
_POSITIVE_SHARE, _ALIKE_SHARE = 0.6, 0.9
_NEWEST = 20
"""The shared values are looked for in so many of the newest rows."""
_BEFORE, _FEWEST_BEFORE = 200, 20
"""So many rows before the positives show what is usual."""
_RARE, _FEWEST_VALUES = 0.1, 5
"""A field with fewer values in those rows may be one that all events share, such as the date."""


def newest_burst(rows: WindowRows, order: np.ndarray) -> int:
    """How many of the last rows of `order`, which is by time, are a burst."""
    newest_first = order[::-1][: _LONGEST + _BEFORE]
    positive = rows.labels[newest_first] == 1
    length = min(int(_prefix(positive, _POSITIVE_SHARE)), len(newest_first) - _FEWEST_BEFORE)
    if length < _SHORTEST:
        return 0
    seen, counts = np.unique(rows.keys[newest_first[: min(length, _NEWEST)]].values, return_counts=True)
    shared = seen[(counts >= _SHORTEST) & (kinds_of(seen) == VALUE)][:MOST_SLOTS]
    groups, places = np.unique(groups_of(shared), return_inverse=True)
    before = GroupReader(groups.tolist()).columns(rows.keys[newest_first[length:][:_BEFORE]])
    varied = np.count_nonzero(np.diff(np.sort(before)), axis=1) + 1 >= _FEWEST_VALUES
    shared = shared[varied[places] & ((before[places] == shared[:, None]).mean(axis=1) < _RARE)]
    if not len(shared):
        return 0
    columns = GroupReader(np.unique(groups_of(shared)).tolist()).columns(rows.keys[newest_first[:length]])
    found = int(_prefix(np.isin(columns, shared), _ALIKE_SHARE).max())
    return found if found >= _SHORTEST else 0


def _prefix(marks: np.ndarray, share: float) -> np.ndarray:
    """For each row: the length of the longest prefix that ends in True, and has that share of True."""
    lengths = np.arange(1, marks.shape[-1] + 1)
    return (lengths * (marks & (marks.cumsum(axis=-1) >= share * lengths))).max(axis=-1, initial=0)
