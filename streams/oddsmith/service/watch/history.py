"""Sums over time and over size, in a fixed amount of memory."""

from collections.abc import Sequence

import numpy as np

_SPANS = 168
_WIDEST_SECONDS = 512


class TimeSeries:
    """Sums of arrays, by span of time. As it ages, spans widen from a second up to `widest` seconds.

    By default it then holds about a day.
    """

    def __init__(self, start: float, *shape: int, widest: int = _WIDEST_SECONDS) -> None:
        self.total = np.zeros(shape)
        """Of all that was ever added."""
        self._start, self._width, self._widest = start, 1, widest
        self._sums = np.zeros((_SPANS, *shape))

    def add(self, now: float, amounts: np.ndarray) -> None:
        place = self._reach(now)
        self._sums[place] += amounts
        self.total += amounts

    def last(self, seconds: float, now: float) -> np.ndarray:
        """The sum of every span that reaches into the last `seconds`."""
        self._reach(now)
        return self._sums[max(0, int((now - seconds - self._start) // self._width)) :].sum(axis=0)

    def rate(self, spans: int, now: float) -> np.ndarray:
        """The amounts a second, in the last few spans that are over."""
        over = self._reach(now)
        sums = self._sums[max(0, over - spans) : over]
        return sums.sum(axis=0) / (max(1, len(sums)) * self._width)

    def series(self, now: float, most: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Up to `most` equal spans that are over: the time at the middle of each, its sums, and the width."""
        over = self._reach(now)
        merged = max(1, -(-over // most))
        count, width = over // merged, merged * self._width
        sums = self._sums[over - count * merged : over].reshape(count, merged, *self.total.shape).sum(axis=1)
        return self._start + over * self._width - (np.arange(count)[::-1] + 0.5) * width, sums, width

    def _reach(self, now: float) -> int:
        """The index of the span that holds `now`. Old spans are merged or dropped until there is one."""
        while (place := max(0, int((now - self._start) // self._width))) >= _SPANS:
            if self._width < self._widest:
                kept = self._sums[0::2] + self._sums[1::2]
                self._width *= 2
            else:
                kept = self._sums[place - _SPANS + 1 :]
                self._start += (place - _SPANS + 1) * self._width
            self._sums = np.concatenate([kept, np.zeros_like(self._sums[len(kept) :])])
        return place


class Histogram:
    """How many durations were at most each bound, and above the one before."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = np.append(bounds, np.inf)
        self.counts = np.zeros(len(self.bounds), np.int64)
        self.sum = 0.0

    def add(self, seconds: np.ndarray | Sequence[float]) -> None:
        """A duration below zero, from a producer whose clock runs ahead, counts as zero."""
        self.counts += np.bincount(self.bounds.searchsorted(seconds), minlength=len(self.bounds))
        self.sum += float(np.maximum(seconds, 0).sum())
