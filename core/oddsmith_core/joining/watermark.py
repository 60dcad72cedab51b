"""The clock of one input partition. Waits end on its watermark, never on the wall clock."""

import numpy as np

from oddsmith_core.kernels.jit import kernel

GRACE = 1.0
"""Seconds that a record may take from its timestamp to being readable."""
_RECENT = 15
"""The watermark follows the median of this many timestamps, so fewer than half as many can be wrong."""


class PartitionClock:
    """Gives a partition's records their times, and knows how far the partition has been read.

    No record gets a time before an earlier watermark. So no record is ever late, and a producer can replay
    old timestamps into a running service without their waits being over on arrival.
    """

    def __init__(self, time: float = 0.0) -> None:
        self.time = time
        """The watermark. It never falls, and is all that has to survive a restart."""
        self._recent = np.full(_RECENT, time, np.float64)
        self._count = 0

    def stamp(self, timestamps: np.ndarray, now: float) -> np.ndarray:
        """The times of the next records, from their timestamps in seconds."""
        times = np.maximum(np.minimum(timestamps, now, dtype=np.float64), self.time)
        self.time = _follow(self._recent, self._count, times, float(self.time))
        self._count += len(times)
        return times

    def caught_up(self, now: float) -> None:
        """The partition was read to its end at `now`."""
        self.time = max(self.time, now - GRACE)


@kernel
def _follow(recent: np.ndarray, count: int, times: np.ndarray, watermark: float) -> float:
    for i in range(max(0, len(times) - _RECENT), len(times)):
        recent[(count + i) % _RECENT] = times[i]
    for time in recent:
        at_or_after = 0
        for other in recent:
            at_or_after += other >= time
        if at_or_after > _RECENT // 2:
            watermark = max(watermark, time)
    return watermark
