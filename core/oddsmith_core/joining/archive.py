"""Where a joiner puts the evidence of waiting events, so that its own memory holds only an index."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np


class Archive(Protocol):
    """Arrays of uint64 under whole numbers. It is a cache: after a restart, any may be gone or damaged."""

    def put(self, number: int, words: np.ndarray, kept: int = 0) -> None:
        """Keep a copy of `words`, whose first `kept` were put under this number before."""

    def get(self, number: int) -> np.ndarray:
        """A writable array, which the caller neither changes nor keeps."""

    def drop(self, number: int) -> None: ...

    def numbers(self) -> Iterable[int]: ...


class MemoryArchive:
    """An archive for streams that fit in memory."""

    def __init__(self) -> None:
        self._arrays: dict[int, np.ndarray] = {}

    def put(self, number: int, words: np.ndarray, kept: int = 0) -> None:
        self._arrays[number] = words.copy()

    def get(self, number: int) -> np.ndarray:
        return self._arrays[number]

    def drop(self, number: int) -> None:
        del self._arrays[number]

    def numbers(self) -> Iterable[int]:
        return list(self._arrays)
