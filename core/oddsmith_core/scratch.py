"""Memory that one retrain leaves to the next. To fault it in anew can take as long as a sweep."""

import math

import numpy as np

from oddsmith_core.lanes import aligned_zeros


class Scratch:
    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        """On a cache line, and in the memory of the array that it gave before."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._bytes):
            self._bytes = aligned_zeros((size + size // 8,), np.uint8)
        else:
            self._bytes[:size] = 0
        return self._bytes[:size].view(dtype).reshape(shape)
