"""Spreading the bits of a key or an id."""

import numpy as np

from oddsmith_core.kernels.jit import inline

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio. It is odd, so multiplying by it spreads bits upwards and loses none."""


@inline
def mix(bits: np.uint64) -> np.uint64:
    """MurmurHash3's finaliser: every bit of the result depends on every bit of the input."""
    bits = (bits ^ bits >> np.uint64(33)) * np.uint64(0xFF51AFD7ED558CCD)
    bits = (bits ^ bits >> np.uint64(33)) * np.uint64(0xC4CEB9FE1A85EC53)
    return bits ^ bits >> np.uint64(33)
