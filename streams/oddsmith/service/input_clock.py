"""The clock of an input partition whose producers' clocks may be slow."""

from collections import deque

import numpy as np

from oddsmith_core.joining.watermark import PartitionClock

_LIVE_SECONDS = 5.0
_MEASUREMENTS = 8


class InputClock(PartitionClock):
    """While the scorer keeps up, a slow timestamp is raised to the watermark, which is about the present.

    In a backlog the watermark is old too. So the skew is measured while the scorer keeps up, and added in a
    backlog.
    """

    def __init__(self, time: float = 0.0, skew: float = 0.0) -> None:
        super().__init__(time)
        self.skew = skew
        self._delays = deque([skew] if skew else [], _MEASUREMENTS)

    def stamp(self, timestamps: np.ndarray, now: float) -> np.ndarray:
        if now - self.time < _LIVE_SECONDS:
            self._delays.append(now - float(timestamps.max()))
            least = min(self._delays)
            # A replay of old records, or a mix of slow and true clocks, gives no steady delay.
            steady = least > _LIVE_SECONDS and max(self._delays) - least < 2 * _LIVE_SECONDS
            self.skew = least if steady else 0.0
        elif self.skew and np.median(timestamps[:15]) > self.time:
            # These were written after the watermark and say so, so the clock has been set right.
            self.skew = 0.0
        return super().stamp(timestamps + self.skew if self.skew else timestamps, now)
