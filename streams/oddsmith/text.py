"""Users' text on its way to a terminal or a document."""


def printable(text: str) -> str:
    """With control characters spelled out: they would steer a terminal, and XML cannot hold them."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
