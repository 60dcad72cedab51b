"""Messages while they arrive, within a limit on each and on all together."""

from collections.abc import Iterator
from contextlib import contextmanager

from oddsmith_core.features.mail.limits import MAIL_BYTES

MESSAGE_SECONDS = 60.0
"""For a message to arrive once it has begun, and again for the answer to be taken."""
TOTAL_BYTES = 256 << 20


class Intake:
    def __init__(self) -> None:
        self.held = 0

    @contextmanager
    def message(self) -> Iterator["Arriving"]:
        arriving = Arriving(self)
        try:
            yield arriving
        finally:
            arriving.clear()


class Arriving:
    """Past a limit it keeps nothing more, so that the caller can finish sending and be answered."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self.content = intake, bytearray()
        self.refusal: str | None = None

    def add(self, piece: bytes) -> None:
        if self.refusal:
            return
        if len(self.content) + len(piece) > MAIL_BYTES:
            self.clear(f"the message is larger than {MAIL_BYTES >> 20} MB")
        elif self._intake.held + len(piece) > TOTAL_BYTES:
            self.clear("too many large messages are arriving at once")
        else:
            self.content += piece
            self._intake.held += len(piece)

    def clear(self, refusal: str | None = None) -> None:
        self._intake.held -= len(self.content)
        self.content, self.refusal = bytearray(), refusal
