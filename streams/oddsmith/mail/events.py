"""A message as an event, under an id that survives its delivery."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson
import pybase64

from oddsmith_core.data.config import Schema
from oddsmith_core.features.mail.carriers import AS_BASE64, RECIPIENTS
from oddsmith_core.features.mail.headers import without_verdict
from oddsmith_core.features.mail.mime import abridged, parse

_OF_THE_SENDER = ("message-id", "date", "from", "to", "subject")
_IDENTIFYING_CHARACTERS = 20_000
_QUOTED_FROM = re.compile(r"\n>++(?=From )")
MOST_RECIPIENTS = 100
_NAME_CHARACTERS = 254


class Event(NamedTuple):
    id: str
    value: bytes
    """The record for the events topic."""


def event_of(raw: bytes, recipients: Sequence[str], schema: Schema) -> Event:
    """Raises `MailTooLargeError`."""
    raw = abridged(raw)
    identity = id_of(raw)
    if schema.format == "rfc822":
        return Event(identity, raw)
    names = [user_name(each) for each in recipients[:MOST_RECIPIENTS]]
    fields = {schema.id_field: identity, AS_BASE64: pybase64.b64encode_as_string(raw), RECIPIENTS: names}
    return Event(identity, orjson.dumps(fields))


def id_of(raw: bytes) -> str:
    """A digest of what the sender wrote. Delivery adds headers, and may change line ends and encodings.

    A `Message-ID` would not do alone, since a sender can copy that of another message.
    """
    message = parse(raw)
    headers = {name.lower(): values[0] for name, values in reversed(message.headers.items())}
    headers["subject"] = without_verdict(headers.get("subject", ""))
    text = _QUOTED_FROM.sub("\n", "\n".join(["", *message.plain, *message.html, *message.invitations]))
    pieces = [*(headers.get(name, "") for name in _OF_THE_SENDER), text]
    pieces += [each.filename for each in message.attachments]
    squeezed = [piece.encode().translate(None, b" \t\r\n")[:_IDENTIFYING_CHARACTERS] for piece in pieces]
    return hashlib.blake2b(b"\n".join(squeezed), digest_size=16).hexdigest()


def user_name(text: str) -> str:
    """
    >>> user_name("<Ann@Home.example>")
    'ann@home.example'
    """
    return re.sub(r'[\x00-\x1f"\\]', "", text[:_NAME_CHARACTERS]).strip("<> ").lower()
