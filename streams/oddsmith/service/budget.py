"""How large a process's transactions may be. All roles have one budget, since they share a client's quota."""

import time

from oddsmith.kafka.transactions import TRANSACTION_SECONDS

MOST_BYTES = 4 << 20
_FIRST_BYTES, _LEAST_BYTES = 512 << 10, 16 << 10
_QUICK_SECONDS, _SLOW_SECONDS = 0.5, 3.0
_LARGE_BYTES, _LONGEST_SECONDS = 1 << 20, 480.0


class TransactionBudget:
    """It halves at each slow commit, and doubles each second while commits are quick."""

    def __init__(self) -> None:
        self.bytes = _FIRST_BYTES
        """The input of one turn."""
        self.seconds = TRANSACTION_SECONDS
        """The timeout for new producers. It can grow, since a joiner cannot cut one step's output."""
        self._changed_at = time.monotonic()

    def committed(self, seconds: float) -> None:
        now = time.monotonic()
        if seconds > _SLOW_SECONDS:
            self.bytes, self._changed_at = max(_LEAST_BYTES, self.bytes // 2), now
        elif seconds < _QUICK_SECONDS and now > self._changed_at + 1:
            self.bytes, self._changed_at = min(MOST_BYTES, 2 * self.bytes), now

    def failed(self, seconds: float, size: int) -> None:
        if seconds > _SLOW_SECONDS:
            self.bytes, self._changed_at = max(_LEAST_BYTES, self.bytes // 4), time.monotonic()
        if seconds >= self.seconds and size > _LARGE_BYTES:
            self.seconds = min(_LONGEST_SECONDS, 2 * self.seconds)
