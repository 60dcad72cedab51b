"""How much spam gets through once it is disguised."""

import base64
import html
import re
from collections.abc import Callable
from email.message import EmailMessage
from pathlib import Path

import click
import numpy as np

from bench.library.data import folder_argument
from bench.library.timing import print_head, print_row
from bench.quality.stream import Stream
from oddsmith_core.data.config import Config, Schema
from oddsmith_core.features.mail.mime import parse
from oddsmith_core.features.mail.page import read_page
from oddsmith_core.kernels.ragged import Ragged
from oddsmith_core.replay import Replay

_MIME_HEADER = re.compile(rb"(?im)^(?:content-[\w-]+|mime-version):.*\n(?:[ \t].*\n)*")
_CYRILLIC = str.maketrans("aceop", "\u0430\u0441\u0435\u043e\u0440")
_SHORT_CHARACTERS = 300

Trick = Callable[[str, str], tuple[str | None, str | None]]
"""From the spam's text and an innocent one, a plain part and an HTML part."""


def _behind(opening: str) -> Trick:
    return lambda spam, innocent: (None, f"<p>{html.escape(spam)}</p>{opening}{html.escape(innocent)}")


_TRICKS: dict[str, Trick] = {
    "None, as plain text": lambda spam, _: (spam, None),
    "None, as HTML": lambda spam, _: (None, html.escape(spam)),
    "Innocent text in the plain alternative": lambda spam, innocent: (innocent, html.escape(spam)),
    "The same, hidden by a class": _behind("<style>.a {display: none}</style><div class=a>"),
    "The same, white on white": _behind('<div style="color: #fff">'),
    "Cyrillic look-alikes": lambda spam, _: (spam.translate(_CYRILLIC), None),
}


@click.command()
@folder_argument
def tricks(folder: Path) -> None:
    """Learns from a random half of FOLDER's SpamAssassin corpus, and scores the other half's spam."""
    stream = Stream.read(folder / "spamassassin.jsonl.gz")
    order = np.random.default_rng(0).permutation(len(stream.events))
    messages = [base64.b64decode(stream.events[row]["mail_base64"]) for row in order]
    labels, half = stream.labels[order], stream.half
    replay, times = Replay(Schema(format="rfc822"), Config()), np.arange(float(half))
    replay.play(Ragged.from_bytes(messages[:half]), times, labels[:half], times, np.zeros(half, bool))
    replay.finish()
    ham, spam = ([messages[half + row] for row in np.flatnonzero(labels[half:] == label)] for label in (0, 1))
    texts = [(raw, _text(raw), _text(innocent)) for raw, innocent in zip(spam, ham, strict=False)]

    print_head("Trick", "Spam missed", f"Cut to {_SHORT_CHARACTERS} characters")
    for name, trick in _TRICKS.items():
        missed = []
        for length in (None, _SHORT_CHARACTERS):
            made = [_rebuilt(raw, *trick(own[:length], innocent)) for raw, own, innocent in texts]
            events, _ = replay.reader.events(Ragged.from_bytes(made))
            missed.append(np.mean(replay.scorer.score(events, float(half)).probabilities < 0.5))
        print_row(name, *(f"{share:.1%}" for share in missed))


def _text(raw: bytes) -> str:
    message = parse(raw)
    return " ".join(" ".join([read_page("\n".join(message.html)).shown, *message.plain]).split())


def _rebuilt(raw: bytes, plain: str | None, page: str | None) -> bytes:
    """The message's own headers over another body."""
    body = EmailMessage()
    if plain is not None:
        body.set_content(plain, cte="8bit")
    if page is not None:
        (body.set_content if plain is None else body.add_alternative)(page, subtype="html", cte="8bit")
    return _MIME_HEADER.sub(b"", raw.partition(b"\n\n")[0] + b"\n") + body.as_bytes()
