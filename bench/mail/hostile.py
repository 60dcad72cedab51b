"""Messages that are made to cost their reader time."""

import base64
import gc
import itertools
import string
import time
from collections.abc import Callable

import click

from bench.library.timing import print_head, print_row
from oddsmith_core.data.config import Schema
from oddsmith_core.features.reader import Reader
from oddsmith_core.kernels.ragged import Ragged

_NAMES = ["".join(each) for each in itertools.product(string.ascii_lowercase + string.digits, repeat=3)]
_PAGE = "Content-Type: text/html\n\n"
_MULTIPART = "Content-Type: multipart/mixed; boundary=b\n\n"


def _each(template: str, count: int) -> str:
    return "".join(template.replace("§", name) for name in _NAMES[:count])


def nested(depth: int) -> str:
    return _each("Content-Type: multipart/mixed; boundary=§\n\n--§\n", depth)


def _enclosed(message: str) -> str:
    encoded = base64.encodebytes(message.encode()).decode()
    return f"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n{encoded}"


REFUSED: dict[str, Callable[[], str]] = {
    "15,000 nested multiparts": lambda: nested(15_000),
    "the same, enclosed as Base64": lambda: _enclosed(nested(15_000)),
    "100,000 parts": lambda: _MULTIPART + "--b\n\nx\n" * 100_000,
    "lines like boundaries": lambda: _MULTIPART + "--\n" * 330_000,
    "parts with long headers": lambda: _MULTIPART + f"--b\nContent-Type: a/b; {'a= ' * 600}\n\n" * 500,
}
SCORED: dict[str, Callable[[], str]] = {
    "999 nested multiparts": lambda: nested(999) + "\n" + "-\n" * 450_000,
    "1,000 attachments": lambda: _MULTIPART + _each("--b\nContent-Type: a/§; name==?a?q?§?=\n\nx\n", 1000),
    "nested messages": lambda: "Content-Type: message/rfc822\n\n" * 30_000,
    "headers of many names": lambda: _each("X-§: a b c\n", 40_000),
    "short headers": lambda: "a:\n" * 330_000,
    "relays": lambda: "Received: from a.b.c.d\n" * 40_000,
    "content types": lambda: "Content-Type:a\n" * 66_000,
    "recipients": lambda: "To: " + "a@b,(((<\n " * 90_000,
    "encoded words": lambda: "From: " + "=?a?q? " * 15_000 + "\n\n",
    "raw encoded words": lambda: "From: " + f"=?utf-8?q?{'é' * 450}?=x\n " * 1000,
    "an endless header of a part": lambda: f"{_MULTIPART}--b\nContent-Type: " + "=?a?q?" * 160_000,
    "Base64 in pieces": lambda: "Content-Transfer-Encoding: base64\n\n" + "QQ=" * 330_000,
    "soft breaks": lambda: "Content-Transfer-Encoding: quoted-printable\n\n" + "= \n" * 330_000,
    "links": lambda: "\n" + _each("http://§.example ", 40_000),
    "rewritten links": lambda: "\n%2" + "://urldefense.com/v3/__http" * 40_000,
    "look-alikes": lambda: "\n" + "a\u0430 " * 250_000,
    "an invitation": lambda: "Content-Type: text/calendar\n\n" + "\nURL:\\n\n " * 100_000,
    "a tag of 38,000 attributes": lambda: f"{_PAGE}<a {_each('§=1 ', 38_000)}>",
    "the same, behind quotes": lambda: f'{_PAGE}<!-- <i a=" --><a ' + _each('§=">"', 38_000) + ">",
    "attributes of many names": lambda: _PAGE + _each("<br §a §b §c §d §e §f §g §h §i §j>", 5000),
    "attributes of many bodies": lambda: _PAGE + _each("<body §a §b §c>", 5000),
    "nested blocks": lambda: _PAGE + "<div>" * 200_000,
    "nested hidden blocks": lambda: _PAGE + "<div hidden>x" * 70_000,
    "nested white blocks": lambda: _PAGE + _each("<div id=§ style=color:white;top:§>x", 25_000),
    "stray end tags": lambda: _PAGE + "<div>" * 2990 + "</p>x" * 190_000,
    "reopened formatting": lambda: f"{_PAGE}<p>" + _each("<b id=§>", 1490) + "<p>x" * 1490,
    "reopened links": lambda: f"{_PAGE}<p>" + _each("<b href=§>", 70) + "<p>x" * 950,
    "options": lambda: f"{_PAGE}<select>" + "<option selected>x" * 50_000,
    "nested links": lambda: _PAGE + _each("<a href=//§.com>a§.com ", 40_000),
    "styles": lambda: _PAGE + _each("<p style=color:#§;background:#§f;top:0;left:0;font:§;width:0>x", 5000),
    "rules": lambda: f"{_PAGE}<style>" + _each(".§,p{color:#§}", 10_000) + "</style>" + "<p>x" * 2990,
    "descendant rules": lambda: (
        f"{_PAGE}<style>p div div div div{{display:none}}</style><p>" + "<div>" * 2990
    ),
    "lists of selectors": lambda: f"{_PAGE}<style>" + f"{':,' * 2000}{{top:0}}" * 80,
}


@click.command()
def hostile() -> None:
    """The CPU time to read each of some messages of up to 1 MB."""
    reader = Reader(Schema(format="rfc822"))
    reader.events(Ragged.from_bytes([f"From: a@b.example\n{_PAGE}<p>x".encode()]))
    gc.freeze()  # As the service does.
    print_head("Message", "kB", "ms", "Outcome")
    for name, make in (REFUSED | SCORED).items():
        values = Ragged.from_bytes([make().encode()])
        started = time.process_time()
        _, refusals = reader.events(values)
        spent = time.process_time() - started
        print_row(
            name, f"{len(values.values) / 1000:.0f}", f"{spent * 1000:.0f}", "refused" if refusals else "read"
        )
