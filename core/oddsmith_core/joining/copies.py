"""Tells a copy of an event from another event that reuses its id.

Many feeds give a label by sending the event again with it. Were the copy learned as an event, its count
features would say that it had just been seen, and so give its label away.
"""

import numpy as np

from oddsmith_core.data.feature_keys import CROSS, kinds_of
from oddsmith_core.kernels.hash_table import ABSENT, KeyTable
from oddsmith_core.kernels.mixing import GOLDEN
from oddsmith_core.kernels.ragged import Ragged

_LEAST_SHARE = 0.75
"""Of the original's features. A copy may change a few, such as a status, and add any number."""


def are_copies(repeats: Ragged, originals: Ragged) -> np.ndarray:
    """For each row of feature keys, whether it is a copy of the same row of `originals`."""
    shared = KeyTable.of(_with_rows(repeats)).find(_with_rows(originals)) != ABSENT
    # Counted pairs are added by the model, which may have changed between the two.
    own, rows = kinds_of(originals.values) != CROSS, originals.row_indices
    found, wanted = (np.bincount(rows[each], minlength=len(originals)) for each in (own & shared, own))
    return found >= _LEAST_SHARE * wanted


def _with_rows(keys: Ragged) -> np.ndarray:
    return keys.values + keys.row_indices.view(np.uint64) * GOLDEN
