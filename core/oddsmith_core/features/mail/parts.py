"""Where a message's MIME parts lie (RFC 2046), and how much of each is read.

Parts are found here, in one pass that checks the limits as it goes. The MIME library recurses before it
checks any, and does not say where a part lies, which abridging needs. It gets only pieces of bounded size.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from oddsmith_core.features.mail import limits

Raw = bytes | memoryview

_ENVELOPE = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(?:From [^:][^\r\n]*\r?\n?)?")
_BARE_CR = re.compile(rb"[^\r\n]*+\r(?!\r?\n)")
_HEAD = re.compile(rb"((?:\n(?:[ \t]|(?!--)[^:\n]++:).*+)*+)(?:\n(?:\r?\n)?)?")
_FIELD = re.compile(
    rb"\n(?i:(content-(?:type|transfer-encoding|disposition)|x-oddsmith-size))"
    rb"[ \t]*+:\s?+(.*+(?:\n[ \t].*+)*+)"
)
_TYPE = re.compile(rb"\s*+([^;\s]*+)")
_PARAMETER = re.compile(rb'(?<![\w-])([\w-]++)(\*\d++)?+\s*+=\s*+(?:"([^"]*+)"|([^;\s]*+))')
_DASHED_LINE = re.compile(rb"\n--(.*)")
_PAGE_NAME = re.compile(rb"\.(?:[sx]?html?|svg)\b(?!\.)", re.IGNORECASE)
_CALENDAR_TYPES = ("text/calendar", "application/ics", "text/x-vcalendar")
_RANKS = {"plain": 1, "html": 2}
_SIZE = b"x-oddsmith-size"
"""The header in which an abridged part keeps the size that it had."""
_FIELD_BYTES = 2000
_PART_OVERHEAD = 40
_ENCLOSED_MESSAGES = 3


class MailTooLargeError(ValueError):
    """A message is past one of the limits."""


@dataclass(slots=True, eq=False)
class MimePart:
    parent: "MimePart | None"
    fields: dict[bytes, bytes]
    """The headers that say how to read it, by their names in small letters."""
    type: str
    parameters: Mapping[bytes, bytes]
    boundary: bytes
    head_end: int
    start: int
    end: int
    kind: str = ""
    """How it is read: plain, html, attached html, calendar, message, or not at all."""
    is_container: bool = False
    shown: bool = True
    read_bytes: int = 0

    @property
    def size(self) -> int:
        """Of its encoded content, before any abridging."""
        noted = self.fields.get(_SIZE, b"").strip()
        return int(noted[:9]) if noted.isdigit() else self.end - self.start


class Outline:
    """A message's parts, each before those inside it. Raises `MailTooLargeError`."""

    __slots__ = ("parts", "raw")

    def __init__(self, given: Raw) -> None:
        if len(given) > limits.MAIL_BYTES:
            raise MailTooLargeError(f"the message is larger than {limits.MAIL_BYTES >> 20} MB")
        # The line that an mbox adds is no part of the message, and holds a date.
        envelope = _ENVELOPE.match(given, 0, 1000)
        self.raw = b"\n" + given[envelope.end() if envelope else 0 :]
        """With a line break before the first header, as before every other."""
        if _BARE_CR.match(self.raw, 1):
            self.raw = self.raw.replace(b"\r", b"\n")
        self.parts = [self._part_at(0, None)]
        if self.parts[0].boundary:
            self._find_parts()
        for part in self.parts:
            part.kind = _kind(part)
        if len(self.parts) > 1:
            _choose_alternatives(self.parts)
        _share_reading(self.parts)

    @property
    def head(self) -> bytes:
        """The message's own headers, as far as they are read."""
        root = self.parts[0]
        if root.head_end <= limits.HEADER_BYTES:
            return self.raw[1 : root.head_end + 1]
        cut = self.raw.rfind(b"\n", 0, limits.HEADER_BYTES - 5 * _FIELD_BYTES)
        return self.raw[1 : cut + 1] + written(root.fields)

    def content(self, part: MimePart) -> bytes:
        """As far as it is read, and still in its transfer encoding."""
        return self.raw[part.start : part.start + part.read_bytes]

    def abridged(self) -> bytes:
        """The message without the content that is never read."""
        pieces, containers = [], list[MimePart]()
        for part in self.parts:
            while containers and containers[-1] is not part.parent:
                pieces.append(b"\n--%b--" % containers.pop().boundary)
            if part.parent:
                pieces.append(b"\n--%b\n" % part.parent.boundary)
            if part.is_container:
                containers.append(part)
            else:
                pieces.append(written({_SIZE: b"%d" % part.size}))
            fields = {name: value for name, value in part.fields.items() if name != _SIZE}
            pieces += [written(fields) if part.parent else self.head, b"\n", self.content(part)]
        return b"".join(pieces)

    def _part_at(self, at: int, parent: MimePart | None) -> MimePart:
        raw = self.raw
        head = _HEAD.match(raw, at)
        assert head is not None
        head_end, start = head.end(1), head.end()
        named = reversed(_FIELD.findall(raw, at, head_end))
        fields = {name.lower(): value[:_FIELD_BYTES].rstrip() for name, value in named}
        mimetype, parameters = _content_type(fields.get(b"content-type", b""))
        if "/" not in mimetype:
            mimetype = "message/rfc822" if parent and parent.type == "multipart/digest" else "text/plain"
        boundary = parameters.get(b"boundary", b"").rstrip() if mimetype.startswith("multipart/") else b""
        return MimePart(parent, fields, mimetype, parameters, boundary, head_end, start, len(raw))

    def _find_parts(self) -> None:
        raw, root = self.raw, self.parts[0]
        # The parts that have not ended yet, and among them those that each boundary belongs to.
        unended, owners = [root], {root.boundary: [root]}
        containers, head_bytes = 0, 0
        for number, line in enumerate(_DASHED_LINE.finditer(raw, root.start - 1)):
            if number == limits.MAIL_BOUNDARIES:
                raise MailTooLargeError(f"more than {number:,} lines begin with --, as parts do")
            boundary = line[1].rstrip()
            if closing := not owners.get(boundary):
                if not (boundary.endswith(b"--") and owners.get(boundary[:-2])):
                    continue
                boundary = boundary[:-2]
            owner, end = owners[boundary][-1], line.start() - raw.endswith(b"\r", 0, line.start())
            while unended and unended[-1] is not (owner.parent if closing else owner):
                ended = unended.pop()
                ended.end = max(ended.start, end)
                if ended.boundary:
                    owners[ended.boundary].pop()
            if closing:
                continue
            containers += not owner.is_container
            owner.is_container = True
            self.parts.append(part := self._part_at(line.end(), owner))
            unended.append(part)
            if part.boundary:
                owners.setdefault(part.boundary, []).append(part)
            head_bytes += len(boundary) + len(part.boundary) + len(written(part.fields)) + _PART_OVERHEAD
            if max(containers, len(self.parts) - containers) > limits.MAIL_PARTS:
                raise MailTooLargeError(f"the message has more than {limits.MAIL_PARTS:,} parts")
            if head_bytes > limits.PART_HEADER_BYTES:
                raise MailTooLargeError(f"its parts' headers pass {limits.PART_HEADER_BYTES >> 10} kB")


def written(fields: dict[bytes, bytes]) -> bytes:
    return b"".join([b"%b: %b\n" % field for field in fields.items()])


@lru_cache(maxsize=256)
def _content_type(declared: bytes) -> tuple[str, Mapping[bytes, bytes]]:
    parameters: dict[bytes, bytes] = {}
    for name, continued, quoted, bare in _PARAMETER.findall(declared):
        if (name := name.lower()) not in parameters or continued:
            parameters[name] = parameters.get(name, b"") + quoted + bare
    return _TYPE.findall(declared)[0].lower().decode("latin-1"), parameters


def _kind(part: MimePart) -> str:
    if part.is_container:
        return ""
    disposition = part.fields.get(b"content-disposition", b"")
    if not disposition.lstrip().lower().startswith(b"attachment"):
        if part.type == "text/plain" or part.type.startswith("multipart/"):
            return "plain"
        if part.type == "text/html":
            return "html"
    if part.type in _CALENDAR_TYPES:
        return "calendar"
    if part.type == "message/rfc822":
        return "message"
    is_page = part.type == "text/html" or _PAGE_NAME.search(disposition + part.parameters.get(b"name", b""))
    return "attached html" if is_page else ""


def _choose_alternatives(parts: list[MimePart]) -> None:
    """A mail program shows the last of the richest alternatives, and the first of related parts."""
    ranks, chosen = {part: _RANKS.get(part.kind, 0) for part in parts}, {}
    for part in reversed(parts):
        if (parent := part.parent) and ranks[part] + (parent.type == "multipart/related") > ranks[parent]:
            ranks[parent], chosen[parent] = ranks[part], part
    for part in parts:
        if (parent := part.parent) and ranks[part]:
            exclusive = parent.type in ("multipart/alternative", "multipart/related")
            part.shown = parent.shown and (not exclusive or chosen[parent] is part)


def _share_reading(parts: list[MimePart]) -> None:
    """The message's own text comes first, so that no attachment can use up its share."""
    plain, rich, enclosed = limits.PLAIN_BYTES, limits.RICH_BYTES, _ENCLOSED_MESSAGES
    if len(parts) > 1:
        parts = sorted(parts, key=lambda each: each.kind not in _RANKS)
    for part in parts:
        if not (part.kind and part.shown):
            continue
        if part.kind in ("plain", "calendar"):
            part.read_bytes = min(part.end - part.start, plain)
            plain -= part.read_bytes
        elif part.kind != "message" or enclosed:
            part.read_bytes = min(part.end - part.start, rich)
            rich, enclosed = rich - part.read_bytes, enclosed - (part.kind == "message")
