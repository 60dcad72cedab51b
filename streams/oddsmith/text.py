"""Users' text on its way to a terminal or a document."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any


def printable(text: str) -> str:
    """With control characters spelled out: they would steer a terminal, and XML cannot hold them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def share_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def rough_duration(seconds: float) -> str:
    """Roughly, in the largest unit of which there are at least two."""
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def time_text(seconds: float, style: str = "%Y-%m-%d %H:%M") -> str:
    """Epoch seconds in UTC. One wrong date in a file may lie beyond any calendar, and shows as its edge."""
    return format(datetime(1970, 1, 1) + timedelta(seconds=min(max(seconds, -6e10), 2.5e11)), style)


def slice_text(entry: Mapping[str, Any]) -> str:
    """A slice's `field`, `kind` and `value`, as in "country is BR"."""
    return printable(f"{entry['field']} {'has' if entry['kind'] == 'word' else 'is'} {entry['value']:.200}")
