"""A message's headers, texts and attachments, however badly it is formed."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field

from fast_mail_parser import ParseError, PyLazyAttachment, parse_email

from oddsmith_core.features import limits

_ENVELOPE = re.compile(rb"(?:\xef\xbb\xbf)?[ \t]*(?:From [^:].*\n)?")
_HEAD_END = re.compile(rb"\n\r?\n")
_UTF8_LABEL = re.compile(rb'charset="?utf-?8', re.IGNORECASE)
_TEXT_TYPE = re.compile(rb"^(content-type:[ \t]*text/\w+).*(?:\n[ \t].*){0,8}", re.IGNORECASE | re.MULTILINE)
_ENCLOSED_MESSAGES = 3
_MOST_SEARCHED_BYTES = 1 << 29
_SHORT_BYTES = math.isqrt(_MOST_SEARCHED_BYTES)


Raw = bytes | memoryview


class MailTooLargeError(ValueError):
    """A message is past one of the limits."""


@dataclass(slots=True)
class Message:
    headers: dict[str, list[str]] = field(default_factory=dict)
    plain: list[str] = field(default_factory=list)
    html: list[str] = field(default_factory=list)
    attachments: list[PyLazyAttachment] = field(default_factory=list)
    flaws: list[str] = field(default_factory=list)


def parse(raw: Raw) -> Message:
    """The texts include those of the messages that this one encloses, as a mail program shows them."""
    if len(raw) > limits.MAIL_BYTES:
        raise MailTooLargeError(f"the message is larger than {limits.MAIL_BYTES >> 20} MB")
    message = _parse(raw)
    if not message.attachments:
        return message
    enclosed = [each for each in message.attachments if each.mimetype == "message/rfc822"]
    for each in enclosed[:_ENCLOSED_MESSAGES]:
        with suppress(ParseError):
            inner = _parse(each.content)
            message.plain += inner.plain
            message.html += inner.html
    return message


def _parse(given: Raw) -> Message:
    # The line that an mbox adds is no part of the message, and holds a date.
    envelope = _ENVELOPE.match(given, 0, 1000)
    raw = bytes(given[envelope.end() if envelope else 0 :])
    # Most messages are too short to need checking or defusing, and have no charset to doubt.
    if not (harmless := len(raw) <= _SHORT_BYTES and raw.isascii()):
        _check_lines(raw)
    try:
        mail = parse_email(raw if harmless else _labelled(*_split(raw)), mode="lazy")
    except ParseError:
        return _unparsed(*_split(raw))
    flaws = [warning.kind for warning in mail.warnings]
    message = Message(mail.headers, mail.text_plain, mail.text_html, mail.attachments, flaws)
    parts = len(message.plain) + len(message.html) + len(message.attachments)
    if parts > limits.MAIL_PARTS:
        raise MailTooLargeError(f"the message has {parts:,} parts, and the limit is {limits.MAIL_PARTS:,}")
    return message if parts else _unparsed(*_split(raw))


def _split(raw: bytes) -> tuple[bytes, bytes]:
    """The headers and the rest, each defused."""
    found = _HEAD_END.search(raw)
    cut = found.start() if found else len(raw)
    return _defused(raw[: min(cut, limits.HEADER_BYTES)]), _defused(raw[cut:])


def _check_lines(raw: bytes) -> None:
    """Each line may be a header or open a part, and the parser keeps something for every one of those."""
    if len(raw) > limits.MAIL_LINES and raw.count(b"\n") > limits.MAIL_LINES:
        raise MailTooLargeError(f"the message has more than {limits.MAIL_LINES:,} lines")
    if len(raw) > limits.MAIL_BOUNDARIES and raw.count(b"\n--") > limits.MAIL_BOUNDARIES:
        raise MailTooLargeError(f"more than {limits.MAIL_BOUNDARIES:,} lines begin with --, as parts do")


def _defused(text: bytes) -> bytes:
    """The parser searches on from each `=?` for the end of an encoded word, so very many are left encoded."""
    if len(text) > _SHORT_BYTES and text.count(b"=?") * len(text) > _MOST_SEARCHED_BYTES:
        return text.replace(b"=?", b"= ?")
    return text


def _labelled(head: bytes, body: bytes) -> bytes:
    """A message that has passed through JSON is in UTF-8, whichever charset it still names."""
    whole = head + body
    if body.isascii() or body.decode(errors="ignore").encode() != body or _UTF8_LABEL.search(whole):
        return whole
    if b"content-type:" not in head.lower():
        whole = head + b"\nContent-Type: text/plain" + body
    return _TEXT_TYPE.sub(rb"\1; charset=utf-8", whole, count=limits.MAIL_PARTS)


def _unparsed(head: bytes, body: bytes) -> Message:
    """The headers alone, and the rest as it stands."""
    message = Message(plain=[body[: limits.BODY_CHARACTERS].decode(errors="replace")], flaws=["broken-mime"])
    with suppress(ParseError):
        message.headers = parse_email(head, mode="metadata").headers
    return message
