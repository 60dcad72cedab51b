"""Reads count updates as they travel, without the service's kernels."""

import numpy as np


def full_amounts(updates, quantities):
    """Of the shape (keys, quantities, half-lives)."""
    present = np.unpackbits(updates.present, axis=1, count=quantities, bitorder="little").view(np.bool_)
    amounts = np.zeros((*present.shape, updates.amounts.shape[1]), np.float32)
    amounts[present] = updates.amounts
    return amounts
