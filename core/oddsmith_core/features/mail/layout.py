"""Lays messages out as cells, in a fixed few fields under `mail`."""

import struct
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features import limits
from oddsmith_core.features.cells import LINKS, PATTERN, PHRASES, TAGS, TOKENS, WORDS, Cells
from oddsmith_core.features.mail import headers
from oddsmith_core.features.mail.mime import MailTooLargeError, Message, Raw, parse
from oddsmith_core.features.mail.page import read_page
from oddsmith_core.features.memory import PADDING
from oddsmith_core.keys import field_hash

_TAG_BITS = (1 << 40) - 1
_OF_THE_SENDER = frozenset(("from", "reply-to", "return-path", "message-id"))
_SPECIAL = _OF_THE_SENDER | {"received", "subject", "content-type", "dkim-signature"}
_RANGES = ["0", "1", *(f"{1 << bits} to {(2 << bits) - 1}" for bits in range(1, 40))]


class _Place(NamedTuple):
    """Where a text counts. The same text under two tags gives two features of one field."""

    field: str
    tag: str
    cell: bytes
    """The first two columns of its cell."""


Piece = tuple[_Place, str]


def _place(field: str, tag: str, cut: int) -> _Place:
    # The tag changes those bits of the field's hash that do not say the group.
    return _Place(
        field, tag, struct.pack("=Qq", field_hash(f"mail.{field}") ^ field_hash(tag) & _TAG_BITS, cut)
    )


_BODY, _HIDDEN, _SENDERS_NAME = (
    _place("body", "", WORDS),
    _place("hidden", "", WORDS),
    _place("from", "name", WORDS),
)
_LINKED, _SPELLED_LINKS, _MARKUP = (
    _place("links", "", TOKENS),
    _place("links", "", LINKS),
    _place("html", "", TAGS),
)
_ATTACHMENTS, _RELAYS = _place("attachments", "", TOKENS), _place("relays", "", TOKENS)
_STRUCTURE, _LAYOUT = _place("structure", "", PHRASES), _place("layout", "", PHRASES)
_ID_PATTERN, _TYPE_PATTERN = _place("message_id", "", PATTERN), _place("structure", "content-type", PATTERN)


class MailLayout:
    """Leaves out the fields in `ignored`, such as `mail.relays`, and any header as `mail.headers.NAME`."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = {name.lower().removeprefix("mail.") for name in ignored if name.startswith("mail.")}

    def cells(self, messages: Mapping[int, Raw], count: int) -> tuple[Cells, list[Rejection]]:
        """Cells for `count` events, of which some have a message."""
        sheet, rejections = _Sheet(count), []
        for index in sorted(messages):
            try:
                sheet.add(index, self._pieces(parse(messages[index])))
            except MailTooLargeError as error:
                rejections.append(Rejection(index, "too_large", str(error)))
        return sheet.cells(), rejections

    def describe(self, raw: Raw) -> dict[int, tuple[str, str]] | None:
        """For each key of a message, its field and its text. None if it is past the limits."""
        try:
            pieces = self._pieces(parse(raw))
        except MailTooLargeError:
            return None
        sheet, described = _Sheet(1), {}
        sheet.add(0, pieces)
        for key, (cell, text) in sheet.cells().texts().items():
            field, tag, _ = pieces[cell][0]
            described[key] = f"mail.{field}", f"{tag}: {text}" if tag and tag != field else text
        return described

    def _pieces(self, message: Message) -> list[Piece]:
        pieces = _content_pieces(message) + self._header_pieces(message)
        return [each for each in pieces if each[0].field not in self._ignored] if self._ignored else pieces

    def _header_pieces(self, message: Message) -> list[Piece]:
        pieces, names, traits, domains = [], [], [], {}
        ignored, longest_name, longest = self._ignored, limits.NAME_CHARACTERS, limits.HEADER_CHARACTERS
        for written, values in islice(message.headers.items(), limits.HEADERS):
            place, special = _header(written if len(written) <= longest_name else written[:longest_name])
            if place is None or (ignored and f"headers.{place.tag}" in ignored):
                continue
            names.append(written)
            text = values[0] if len(values) == 1 else " ".join(values)
            if len(text) > longest:
                text = text[:longest]
            if special:
                name = place.tag
                if name in _OF_THE_SENDER:
                    domains[name] = headers.domain(text)
                if place.field == "to":
                    traits.append(f"{_about(text.count('@'))} in {name}")
                elif name == "received":
                    traits.append(f"{len(values)} relays")
                    place, text = _RELAYS, " ".join(headers.without_dates(values))[: 8 * longest]
                elif name == "subject":
                    text = headers.without_verdict(text)
                elif name == "from":
                    pieces.append((_SENDERS_NAME, text.partition("<")[0]))
                elif name == "message-id":
                    own, _, text = text.partition("@")
                    pieces.append((_ID_PATTERN, own))
                elif name == "content-type":
                    pieces.append((_TYPE_PATTERN, text))
                elif name == "dkim-signature":
                    text = " ".join(headers.signers(values))
            pieces.append((place, text))
        if claimed := domains.pop("from", None):
            traits += [
                f"{name} outside the sender's domain" for name, own in domains.items() if own != claimed
            ]
        order = map(" then ".join, pairwise(names))
        pieces.append((_LAYOUT, "\n".join([*names, *order, *traits])))
        return pieces


@lru_cache(maxsize=4096)
def _header(written: str) -> tuple[_Place | None, bool]:
    """Where a header counts, if it does, and whether more is made of it than its text."""
    name = written.lower()
    if (treatment := headers.treatment(name)) is None:
        return None, False
    field, cut = treatment
    return _place(field, name, cut), field == "to" or name in _SPECIAL


def _content_pieces(message: Message) -> list[Piece]:
    pieces: list[Piece] = []
    traits = [*message.flaws, f"{len(message.plain)} plain and {len(message.html)} HTML parts"]
    text = "\n".join(message.plain)[: limits.BODY_CHARACTERS]
    if message.html:
        html = "\n".join(message.html)[: limits.BODY_CHARACTERS]
        page = read_page(html)
        text = f"{page.shown}\n{text}"
        traits.append(f"{_about(len(page.links))} links")
        if page.hidden.strip():
            pieces.append((_HIDDEN, page.hidden))
        pieces += [(_LINKED, " ".join(page.links)), (_MARKUP, html)]
    if attached := message.attachments:
        traits += [f"{each.mimetype:.100} of {_about(each.encoded_size)} bytes" for each in attached]
        names = " ".join(f"{each.mimetype:.100} {each.filename[-200:]}" for each in attached)
        pieces.append((_ATTACHMENTS, names))
    return [*pieces, (_STRUCTURE, "\n".join(traits)), (_SPELLED_LINKS, text), (_BODY, text.strip())]


def _about(count: int) -> str:
    return _RANGES[count.bit_length()]


class _Sheet:
    """Takes each message's pieces as bytes while they are still in the cache. Rows must rise."""

    def __init__(self, rows: int) -> None:
        self._counts = [0] * (rows + 1)
        self._texts: list[bytes] = []
        self._columns: list[bytes] = []
        self._lengths = [0]

    def add(self, row: int, pieces: list[Piece]) -> None:
        self._counts[row + 1] = len(pieces)
        texts = [text.encode() for _, text in pieces]
        self._columns += [place.cell for place, _ in pieces]
        self._lengths += map(len, texts)
        self._texts.append(b"".join(texts))

    def cells(self) -> Cells:
        ends = np.fromiter(self._lengths, np.int64, len(self._lengths)).cumsum()
        columns = np.frombuffer(b"".join(self._columns), np.int64).reshape(-1, 2)
        text = np.frombuffer(bytearray().join([*self._texts, bytes(PADDING)]), np.uint8)
        return Cells(text, np.cumsum(self._counts), np.column_stack([columns, ends[:-1], ends[1:]]))
