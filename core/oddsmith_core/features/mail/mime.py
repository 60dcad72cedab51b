"""A message's headers, texts and attachments, however badly it is formed."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from oddsmith_core.features.mail import decoding, limits, wrappers
from oddsmith_core.features.mail.parts import MimePart, Outline, Raw, written

_META_CHARSET = re.compile(rb"""<meta\s[^<>]{0,200}?charset\s*+=\s*+["']?([\w-]++)""", re.IGNORECASE)
_META_BYTES = 4096
_FOLD = re.compile(r"\r?\n[ \t]")
_CALENDAR_TEXT = re.compile(
    r"\n(?:SUMMARY|DESCRIPTION|LOCATION|COMMENT|URL)(?:;[^:\n]*+)?:(.*)", re.IGNORECASE
)


class Attachment(NamedTuple):
    mimetype: str
    filename: str
    encoded_size: int


@dataclass(slots=True)
class Message:
    headers: dict[str, list[str]] = field(default_factory=dict)
    plain: list[str] = field(default_factory=list)
    """The plain texts that are shown."""
    unshown: int = 0
    """How many are not, because another alternative is."""
    html: list[str] = field(default_factory=list)
    attached_html: list[str] = field(default_factory=list)
    invitations: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    flaws: list[str] = field(default_factory=list)


def parse(raw: Raw) -> Message:
    """The texts include those of the messages that this one encloses. Raises `MailTooLargeError`."""
    outline, message = wrappers.outline_of(raw), Message()
    charset = _read_texts(outline, message)
    for part in outline.parts:
        if part.kind == "message" and part.read_bytes:
            _read_texts(Outline(_content(outline, part, message)), message)
        if not part.is_container and part.kind not in ("plain", "html"):
            filename = decoding.filename_in(written(part.fields), charset)
            message.attachments.append(Attachment(part.type, filename, part.size))
    message.headers = decoding.headers_in(outline.head, charset, message.flaws)
    return message


def abridged(raw: bytes) -> bytes:
    """A message with the same features that fits a Kafka record of 1 MB, also as Base64.

    One that fits is returned as it is. Any other loses the content that is never read, such as its images.
    Raises `MailTooLargeError`.
    """
    return raw if len(raw) <= limits.ABRIDGED_BYTES else wrappers.outline_of(raw).abridged()


def _read_texts(outline: Outline, message: Message) -> bytes:
    """Adds a message's texts to those of `message`. Returns the first charset that one of them names."""
    first = b""
    for part in outline.parts:
        message.unshown += part.kind == "plain" and not part.shown
        if part.kind in ("", "message") or not part.shown:
            continue
        content, charset = _content(outline, part, message), part.parameters.get(b"charset", b"").lower()
        if part.kind.endswith("html") and charset in (b"", b"us-ascii") and not content.isascii():
            charset = b"".join(_META_CHARSET.findall(content, 0, _META_BYTES)[:1])
        text, first = decoding.text_of(content, charset, message.flaws), first or charset
        if part.kind == "plain":
            message.plain.append(text)
        elif part.kind == "calendar":
            message.invitations.append(_invitation(text))
        else:
            (message.html if part.kind == "html" else message.attached_html).append(text)
        if part.type.startswith("multipart/"):
            message.flaws.append(decoding.BROKEN)
    return first


def _content(outline: Outline, part: MimePart, message: Message) -> bytes:
    encoding = part.fields.get(b"content-transfer-encoding", b"")
    return decoding.transfer_decoded(outline.content(part), encoding, message.flaws)


def _invitation(calendar: str) -> str:
    r"""What a calendar shows of an event (RFC 5545).

    >>> _invitation("BEGIN:VEVENT\nUID:7\nSUMMARY;LANGUAGE=en:Win\\, to\n day\\nNow\nEND:VEVENT")
    'Win, today\nNow'
    """
    text = "\n".join(_CALENDAR_TEXT.findall(_FOLD.sub("", calendar)))
    return text.replace("\\n", "\n").replace("\\N", "\n").replace("\\", "")
