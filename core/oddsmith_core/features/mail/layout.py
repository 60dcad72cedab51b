"""Lays messages out as cells, in a fixed few fields under `mail`."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice, pairwise

import numpy as np

from oddsmith_core.batches import Rejection
from oddsmith_core.features.cells import PATTERN, PHRASES, TOKENS, WORDS, Cells
from oddsmith_core.features.limits import NAME_CHARACTERS
from oddsmith_core.features.mail import headers, limits
from oddsmith_core.features.mail.content import content_pieces
from oddsmith_core.features.mail.lookalikes import undisguised
from oddsmith_core.features.mail.mime import Message, parse
from oddsmith_core.features.mail.parts import MailTooLargeError, Raw
from oddsmith_core.features.mail.places import Piece, Place, about, place
from oddsmith_core.kernels.bytes import PADDING

_AT_ONCE = 32
"""So many messages take each step before any takes the next, which keeps the step's code in the cache."""
_OF_THE_SENDER = frozenset(("from", "reply-to", "return-path", "message-id"))
_SPECIAL = (
    _OF_THE_SENDER | headers.RESULTS | {"received", "subject", "content-type", "dkim-signature", "date"}
)

_SENDERS_NAME, _RELAYS = place("from", "name", WORDS), place("relays", "", TOKENS)
_LAYOUT, _RESULTS = place("layout", "", PHRASES), place("authentication", "", PHRASES)
_ID_PATTERN, _TYPE_PATTERN = place("message_id", "", PATTERN), place("structure", "content-type", PATTERN)


class MailLayout:
    """Leaves out the fields in `ignored`, such as `mail.relays`, and any header as `mail.headers.NAME`."""

    def __init__(self, ignored: Collection[str]) -> None:
        self._ignored = {name.lower().removeprefix("mail.") for name in ignored if name.startswith("mail.")}

    def cells(self, messages: Mapping[int, Raw], count: int) -> tuple[Cells, dict[int, str], list[Rejection]]:
        """Cells for `count` events, of which some have a message, and by row each `headers.recipient`."""
        sheet, recipients, rejections = _Sheet(count), {}, []
        rows = sorted(messages)
        for first in range(0, len(rows), _AT_ONCE):
            parsed = {}
            for row in rows[first : first + _AT_ONCE]:
                try:
                    parsed[row] = parse(messages[row])
                except MailTooLargeError as error:
                    rejections.append(Rejection(row, "too_large", str(error)))
            for row, pieces in zip(parsed, self._pieces(parsed.values()), strict=True):
                sheet.add(row, pieces)
                recipients[row] = headers.recipient(parsed[row].headers)
        return sheet.cells(), recipients, rejections

    def describe(self, raw: Raw) -> dict[int, tuple[str, str]] | None:
        """For each key of a message, its field and its text. None if it is past the limits."""
        try:
            (pieces,) = self._pieces([parse(raw)])
        except MailTooLargeError:
            return None
        sheet, described = _Sheet(1), {}
        sheet.add(0, pieces)
        for key, (cell, text) in sheet.cells().texts().items():
            where, _ = pieces[cell]
            field, tag = where.field, where.tag
            described[key] = f"mail.{field}", f"{tag}: {text}" if tag and tag != field else text
        return described

    def _pieces(self, messages: Collection[Message]) -> list[list[Piece]]:
        contents, heads = [*map(content_pieces, messages)], [*map(self._header_pieces, messages)]
        return [self._kept(content + head) for content, head in zip(contents, heads, strict=True)]

    def _kept(self, pieces: list[Piece]) -> list[Piece]:
        return [each for each in pieces if each[0].field not in self._ignored] if self._ignored else pieces

    def _header_pieces(self, message: Message) -> list[Piece]:
        pieces, names, traits, domains, results = [], [], [], {}, set()
        ignored, longest_name, longest = self._ignored, NAME_CHARACTERS, limits.HEADER_CHARACTERS
        # What stands above the topmost Received was added after the message had arrived.
        delivered = "Received" in message.headers
        for written, values in islice(message.headers.items(), limits.HEADERS):
            where, special = _header(written if len(written) <= longest_name else written[:longest_name])
            if where is None or (ignored and f"headers.{where.tag}" in ignored):
                continue
            if delivered and where.field == "headers" and where.tag.startswith("x-"):
                continue
            text = values[0] if len(values) == 1 else " ".join(values)
            if len(text) > longest:
                text = text[:longest]
            if special:
                name = where.tag
                if name in _OF_THE_SENDER:
                    domains[name] = headers.domain(text)
                if where.field == "to":
                    traits.append(f"{about(text.count('@'))} in {name}")
                elif name == "received":
                    traits.append(f"{len(values)} relays")
                    where, text = _RELAYS, " ".join(headers.without_dates(values))[: 8 * longest]
                    delivered = False
                elif name == "subject":
                    text = _plainly(headers.without_verdict(text), "subject", traits)
                elif name == "from":
                    own, bracket, address = text.partition("<")
                    own = _plainly(own, "sender's name", traits)
                    pieces.append((_SENDERS_NAME, own))
                    # The address goes last, where `likeness` looks for it, also if a comment follows it.
                    mailbox, opening, comment = (address or own).partition("(")
                    text = f"{own if bracket else ''} {opening}{comment} {mailbox}"
                elif name == "message-id":
                    own, _, text = text.partition("@")
                    pieces.append((_ID_PATTERN, own))
                elif name == "date":
                    traits.append(headers.zone(text))
                elif name == "content-type":
                    pieces.append((_TYPE_PATTERN, text))
                elif name == "dkim-signature":
                    text = " ".join(headers.signers(values))
                elif name in results:
                    continue
                elif name in headers.RESULTS:  # The sender may have forged any but the topmost.
                    results.add(name)
                    text = values[0][:longest]
                    if found := headers.results(name, text):
                        pieces.append((_RESULTS, "\n".join(found)))
            names.append(written)
            pieces.append((where, text))
        if claimed := domains.pop("from", None):
            traits += [
                f"{name} outside the sender's domain" for name, own in domains.items() if own != claimed
            ]
        order = map(" then ".join, pairwise(names))
        pieces.append((_LAYOUT, "\n".join([*names, *order, *traits])))
        return pieces


@lru_cache(maxsize=4096)
def _header(written: str) -> tuple[Place | None, bool]:
    """Where a header counts, if it does, and whether more is made of it than its text."""
    name = written.lower()
    if (treatment := headers.treatment(name)) is None:
        return None, False
    field, cut = treatment
    return place(field, name, cut), field == "to" or name in _SPECIAL


def _plainly(text: str, where: str, traits: list[str]) -> str:
    text, is_mixed = undisguised(text)
    if is_mixed:
        traits.append(f"look-alike letters of another script in the {where}")
    return text


class _Sheet:
    """Takes each message's pieces as bytes while they are still in the cache. Rows must rise."""

    def __init__(self, rows: int) -> None:
        self._counts = [0] * (rows + 1)
        self._texts: list[bytes] = []
        self._columns: list[bytes] = []
        self._lengths = [0]

    def add(self, row: int, pieces: list[Piece]) -> None:
        self._counts[row + 1] = len(pieces)
        texts = [text for _, text in pieces]
        whole = "".join(texts)
        self._columns += [where.cell for where, _ in pieces]
        self._lengths += map(len, texts if whole.isascii() else map(str.encode, texts))
        self._texts.append(whole.encode())

    def cells(self) -> Cells:
        ends = np.fromiter(self._lengths, np.int64, len(self._lengths)).cumsum()
        columns = np.frombuffer(b"".join(self._columns), np.int64).reshape(-1, 2)
        text = np.frombuffer(bytearray().join([*self._texts, bytes(PADDING)]), np.uint8)
        return Cells(text, np.cumsum(self._counts), np.column_stack([columns, ends[:-1], ends[1:]]))
