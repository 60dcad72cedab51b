"""A score in SpamAssassin's terms, and the headers that carry it. No text of the message goes into them."""

import math
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

OUTCOMES = ("spam", "ham", "unscored", "rejected", "reported", "report_failed", "unpublished", "turned_away")
REQUIRED = 5.0
HEADER_PREFIX = "x-spam-"
_PROGRAM = f"oddsmith {version('oddsmith')}"
_MOST_STARS = 50


@dataclass(frozen=True)
class SpamVerdict:
    is_spam: bool = False
    points: float = 0.0
    """`REQUIRED` at the threshold, and one more for each unit of log-odds above it."""
    probability: float | None = None
    model: int | None = None
    unscored: str | None = None
    """Why there is no score, in words of our own."""
    reasons: tuple[str, ...] = ()
    rejected: bool = False
    """Whether it is above `--reject-above`, also without its recipient's own reports."""

    @classmethod
    def of(cls, record: dict[str, Any], threshold: float, reasons: tuple[str, ...] = ()) -> Self:
        """From a scored record. Its `flag` decides, if it has one.

        >>> SpamVerdict.of({"probability": 0.99, "model": 1}, 0.5).points
        9.6
        """
        probability = record["probability"]
        is_spam = record.get("flag", probability > threshold)
        points = round(REQUIRED + _log_odds(probability) - _log_odds(threshold), 1)
        # Callers compare the points for themselves.
        points = max(points, REQUIRED) if is_spam else min(points, REQUIRED - 0.1)
        return cls(is_spam, points + 0.0, probability, record["model"], reasons=reasons)

    @property
    def symbol(self) -> str:
        return "ODDSMITH_UNSCORED" if self.unscored else "ODDSMITH_SPAM" if self.is_spam else "ODDSMITH_HAM"

    def headers(self) -> list[tuple[str, str]]:
        detail = (
            f"unscored ({self.unscored})"
            if self.unscored
            else f"probability={self.probability:.4f} model={self.model}"
        )
        score = f"score={self.points:.1f} required={REQUIRED}"
        status = f"{'Yes' if self.is_spam else 'No'}, {score} tests={self.symbol} autolearn=no {detail}"
        return [
            ("X-Spam-Checker-Version", _PROGRAM),
            *([("X-Spam-Flag", "YES")] if self.is_spam else []),
            ("X-Spam-Level", "*" * min(int(self.points), _MOST_STARS)),
            ("X-Spam-Status", status),
        ]

    def report(self) -> str:
        """In ASCII, since Exim copies it into a header."""
        if self.unscored:
            return f"This message is unscored: {self.unscored}.\n"
        lines = f"The probability that this message is spam is {self.probability:.1%}.", *self.reasons
        return "".join(line.encode("ascii", "backslashreplace").decode() + "\n" for line in lines)


def _log_odds(probability: float) -> float:
    return math.log(probability) - math.log1p(-probability)
