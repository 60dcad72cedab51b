"""Lays messages out as cells, in a fixed few fields under `mail`."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import accumulate, islice, pairwise
from operator import itemgetter

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features import limits
from oddsmith_core.features.cells import LINKS, PATTERN, PHRASES, TAGS, TOKENS, WORDS, Cells
from oddsmith_core.features.mail import headers
from oddsmith_core.features.mail.mime import MailTooLargeError, Message, parse
from oddsmith_core.features.mail.page import read_page
from oddsmith_core.features.memory import padded
from oddsmith_core.keys import field_hash
from oddsmith_core.ragged import Ragged

Piece = tuple[str, str, int, str]
"""A field, a tag, a cut and a text. The same text under two tags gives two features of one field."""

_TAG_BITS = (1 << 40) - 1
_OF_THE_SENDER = frozenset(("from", "reply-to", "return-path", "message-id"))
_RANGES = ["0", "1", *(f"{1 << bits} to {(2 << bits) - 1}" for bits in range(1, 40))]


class MailLayout:
    """Leaves out the fields in `ignored`, such as `mail.relays`, and any header as `mail.headers.NAME`."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = {name.lower().removeprefix("mail.") for name in ignored if name.startswith("mail.")}

    def cells(self, messages: Mapping[int, bytes], count: int) -> tuple[Cells, list[Rejection]]:
        """Cells for `count` events, of which some have a message."""
        rows: list[list[Piece]] = [[]] * count
        rejections = []
        for index, raw in messages.items():
            try:
                rows[index] = self._pieces(parse(raw))
            except MailTooLargeError as error:
                rejections.append(Rejection(index, "too_large", str(error)))
        return _cells(rows), rejections

    def describe(self, raw: bytes) -> dict[int, tuple[str, str]] | None:
        """For each key of a message, its field and its text. None if it is past the limits."""
        try:
            pieces = self._pieces(parse(raw))
        except MailTooLargeError:
            return None
        described = {}
        for key, (cell, text) in _cells([pieces]).texts().items():
            field, tag, _, _ = pieces[cell]
            described[key] = f"mail.{field}", f"{tag}: {text}" if tag and tag != field else text
        return described

    def _pieces(self, message: Message) -> list[Piece]:
        pieces = _content_pieces(message) + self._header_pieces(message)
        return [each for each in pieces if each[0] not in self._ignored] if self._ignored else pieces

    def _header_pieces(self, message: Message) -> list[Piece]:
        pieces, names, traits, domains = [], [], [], {}
        for written, values in islice(message.headers.items(), limits.HEADERS):
            name = written[: limits.NAME_CHARACTERS].lower()
            treatment = headers.treatment(name)
            if treatment is None or (self._ignored and f"headers.{name}" in self._ignored):
                continue
            names.append(written)
            field, cut = treatment
            if name == "received":
                values = headers.without_dates(values)
                traits.append(f"{len(values)} relays")
                pieces.append((field, "", cut, " ".join(values)[: 8 * limits.HEADER_CHARACTERS]))
                continue
            text = " ".join(values)[: limits.HEADER_CHARACTERS]
            if name in _OF_THE_SENDER:
                domains[name] = headers.domain(text)
            if field == "subject":
                text = headers.without_verdict(text)
            elif field == "from":
                pieces.append((field, "name", WORDS, text.partition("<")[0]))
            elif field == "message_id":
                own, _, text = text.partition("@")
                pieces.append((field, "", PATTERN, own))
            elif name == "content-type":
                pieces.append((field, name, PATTERN, text))
            elif name == "dkim-signature":
                text = " ".join(headers.signers(values))
            elif field == "to":
                traits.append(f"{_about(text.count('@'))} in {name}")
            pieces.append((field, name, cut, text))
        if claimed := domains.pop("from", None):
            traits += [
                f"{name} outside the sender's domain" for name, own in domains.items() if own != claimed
            ]
        order = map(" then ".join, pairwise(names))
        pieces.append(("layout", "", PHRASES, "\n".join([*names, *order, *traits])))
        return pieces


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
            pieces.append(("hidden", "", WORDS, page.hidden))
        pieces.append(("links", "", TOKENS, " ".join(page.links)))
        pieces.append(("html", "", TAGS, html))
    if attached := message.attachments:
        traits += [f"{each.mimetype:.100} of {_about(each.encoded_size)} bytes" for each in attached]
        names = " ".join(f"{each.mimetype:.100} {each.filename[-200:]}" for each in attached)
        pieces.append(("attachments", "", TOKENS, names))
    pieces.append(("structure", "", PHRASES, "\n".join(traits)))
    return [*pieces, ("links", "", LINKS, text), ("body", "", WORDS, text.strip())]


def _about(count: int) -> str:
    return _RANGES[count.bit_length()]


@lru_cache(maxsize=4096)
def _seed(field: str, tag: str) -> int:
    """A field's hash, in which the tag changes the bits that do not say the group."""
    return field_hash(f"mail.{field}") ^ field_hash(tag) & _TAG_BITS


def _cells(rows: list[list[Piece]]) -> Cells:
    pieces = [piece for row in rows for piece in row]
    fields, tags, cuts, texts = (map(itemgetter(column), pieces) for column in range(4))
    text = Ragged.from_bytes(list(map(str.encode, texts)))
    seeds = np.fromiter(map(_seed, fields, tags), np.uint64, len(pieces)).view(np.int64)
    table = np.column_stack([seeds, np.fromiter(cuts, np.int64), text.starts[:-1], text.starts[1:]])
    return Cells(padded(text.values), np.array([0, *accumulate(map(len, rows))], np.int64), table)
