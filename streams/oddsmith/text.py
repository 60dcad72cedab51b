"""Users' text on its way to a terminal or a document."""


def printable(text: str) -> str:
    """With control characters spelled out: they would steer a terminal, and XML cannot hold them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def share_text(share: float) -> str:
    return f"{100 * share:.3g}%"


def duration_text(seconds: float) -> str:
    """Roughly, in the largest unit of which there are at least two."""
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
