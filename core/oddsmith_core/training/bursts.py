"""Tells a burst of reports from a jump of the base rate.

Both are a stretch of positives. After a jump they are as varied as all events are. Those of a burst share a
value in a field that otherwise changes from one event to the next.
"""

import numpy as np

from oddsmith_core.data.feature_keys import VALUE, groups_of
from oddsmith_core.data.groups import MOST_SLOTS, GroupReader
from oddsmith_core.training.window import WindowRows

_MOST = 0.9
"""The share of a burst that is positive, and has its value."""
_SHORTEST, _LONGEST = 3, 20_000
_BEFORE, _FEWEST_BEFORE = 200, 20
_NEWEST = 20


def newest_burst(rows: WindowRows, order: np.ndarray) -> int:
    """How many of the last rows of `order`, which is by time, are a burst."""
    newest_first = order[::-1][: _LONGEST + _BEFORE]
    positive = rows.labels[newest_first] == 1
    length = min(int(_reach(positive)), len(newest_first) - _FEWEST_BEFORE)
    if length < _SHORTEST:
        return 0
    keys = rows.keys[newest_first[: length + _BEFORE]]
    seen, counts = np.unique(keys[: min(length, _NEWEST)].values, return_counts=True)
    shared = seen[(counts >= _SHORTEST) & (groups_of(seen) & 3 == VALUE)]
    groups, places = np.unique(groups_of(shared[:MOST_SLOTS]), return_inverse=True)
    columns = GroupReader(groups.tolist()).columns(keys)
    varied = (columns[:, length + 1 :] != columns[:, length:-1]).mean(axis=1) > 0.5
    alike = (columns[places, :length] == shared[:MOST_SLOTS, None]) & positive[:length]
    found = int(_reach(alike[varied[places]]).max(initial=0))
    return found if found >= _SHORTEST else 0


def _reach(marks: np.ndarray) -> np.ndarray:
    """For each row of `marks`, its longest start that ends with a mark and is mostly marks."""
    lengths = np.arange(1, marks.shape[-1] + 1)
    return (lengths * (marks & (marks.cumsum(axis=-1) >= _MOST * lengths))).max(axis=-1)
