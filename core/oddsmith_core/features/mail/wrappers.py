"""The report in which SpamAssassin and Amavis wrap what they take for spam."""

import re

from oddsmith_core.features.mail.decoding import transfer_decoded
from oddsmith_core.features.mail.parts import Outline, Raw

_RECEIVED = re.compile(rb"(?im)^received:(.*+(?:\n[ \t].*+)*+)")
_LOCAL = re.compile(rb"\A\s*+(?:by\s|\(|from localhost\s)|\[127\.0\.0\.1\]|\bwith LMTP")
_OTHER_ADDRESS = re.compile(
    rb"[\[(](?:IPv6:)?+(?!127\.|::1[\])])(?:\d++(?:\.\d++){3}|[\da-fA-F]*+:[\da-fA-F:.]++)[\])]"
)


def outline_of(raw: Raw) -> Outline:
    """That of the original, if the message is a report by a filter of the server that holds it."""
    outline = Outline(raw)
    if len(outline.parts) > 1 and (original := _original_in(outline)) and _is_local(outline.head):
        return Outline(original)
    return outline


def unwrapped(raw: bytes) -> bytes:
    """The original in a filter's report, or else the message itself. For archives: a sender can forge one."""
    return (b"x-spam-type" in raw and _original_in(Outline(raw))) or raw


def _original_in(outline: Outline) -> bytes | None:
    for part in outline.parts[1:]:
        if part.parent is outline.parts[0] and part.parameters.get(b"x-spam-type") == b"original":
            encoding = part.fields.get(b"content-transfer-encoding", b"")
            return transfer_decoded(outline.raw[part.start : part.end], encoding, [])
    return None


def _is_local(head: bytes) -> bool:
    """Whether a message was made on the server that holds it. One from outside has a relay that says so."""
    relays = _RECEIVED.findall(head)
    return bool(relays) and all(_LOCAL.search(each) and not _OTHER_ADDRESS.search(each) for each in relays)
