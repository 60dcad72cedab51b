"""Finds the messages that a mail store holds: an mbox, a Maildir, Apple Mail's files or a folder of any."""

import logging
import plistlib
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from email.message import Message as Headers
from email.parser import BytesHeaderParser
from functools import partial
from itertools import pairwise
from pathlib import Path
from xml.parsers.expat import ExpatError

from oddsmith.files.opening import Input, read_start

_HEAD_BYTES = 1 << 16
_HEADER = re.compile(rb"[!-9;-~]+[ \t]*:|>From ")
_USUAL_HEADER = re.compile(
    rb"(?i)(?:^|[\r\n])(?:from|to|subject|date|received|message-id|return-path)[ \t]*:"
)
_ENVELOPE = re.compile(rb"From (?:(?=.*\d:\d\d)(?=.*\b\d{4}\b).*|-|\S+@\S+|MAILER-DAEMON)?\s*")
_OF_A_PATCH = b" Mon Sep 17 00:00:00 2001"
"""Git begins every patch with an envelope of this date, and people paste patches into their messages."""
_QUOTED_FROM = re.compile(rb"(?m)^>(>*From )")
_EMLX_LENGTH = re.compile(rb"(\d{1,10}) *\r?\n")
_TRASHED_NAME = re.compile(r"[:;!]2,[A-Z]*T[A-Za-z]*$")
_INDEX_NAME = re.compile(r"\..*|[,#]\d+|.*\.(?:msf|plist|emlxpart|cmeta)|dovecot.*|table_of_contents")
"""Also the messages that MH has deleted, which it renames."""
_NOT_HAM_NAME = re.compile(
    r"(?i)(?:junk|spam|trash|drafts|sent|deleted)(?: (?:e-?mail|mail|items|messages))?(?:\.mbox|\.sbd)?"
)
_DELETED_BITS = {"X-Mozilla-Status": 0x8, "X-Mozilla-Status2": 0x200000, "X-Evolution": 0x2}
_EMLX_DELETED = 0x2

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Stored:
    name: str
    load: Callable[[], bytes]
    """Gives the message as it was delivered, below an mbox's `From ` line if it has one."""


def messages_in(path: Path, stack: ExitStack, ham: bool) -> Iterator[Stored]:
    """All that are not deleted. Of a folder of `ham`, the mailboxes for junk and the like are left out."""
    if not path.is_dir():
        file = Input(path, stack)
        if is_mbox(file.head(_HEAD_BYTES)):
            yield from messages_in_mbox(file)
        else:
            yield from _single(file.name, file.path)
    elif delivered := [path / name for name in ("cur", "new") if (path / name).is_dir()]:
        # A Maildir's other folders (.Junk, .Trash) are of other kinds.
        for entry in _entries(*delivered):
            if entry.is_file() and not _TRASHED_NAME.search(entry.name):
                yield from _single(str(entry), entry)
    else:
        for entry in _entries(path):
            if ham and _NOT_HAM_NAME.fullmatch(entry.name):
                log.warning("%s is left out, for its name. To read it, give it a --ham of its own.", entry)
            elif entry.is_file():
                yield from _in_folder(entry, stack)
            elif entry.is_dir() and not entry.is_symlink() and not _holds_apple_attachments(entry):
                yield from messages_in(entry, stack, ham)


def is_mbox(head: bytes) -> bool:
    rest = without_envelope(head := head.lstrip())
    return rest != head and bool(_HEADER.match(rest))


def without_envelope(message: bytes) -> bytes:
    envelope = re.match(rb"From [^\r\n]*\r?\n?", message)
    return message[envelope.end() :] if envelope else message


def is_message(head: bytes) -> bool:
    length = _EMLX_LENGTH.match(head)
    headers = _header_block(head[length.end() if length else 0 :].lstrip())
    return bool((_HEADER.match(headers) or is_mbox(headers)) and _USUAL_HEADER.search(headers))


def headers_of(message: bytes) -> Headers:
    return BytesHeaderParser().parsebytes(_header_block(message))


def messages_in_mbox(file: Input) -> Iterator[Stored]:
    for number, (start, end) in enumerate(_spans(file), 1):
        if not _is_deleted(headers_of(_read_span(file.path, start, min(end, start + _HEAD_BYTES)))):
            yield Stored(f"{file.name}:{number}", partial(_mbox_message, file.path, start, end))


def _entries(*folders: Path) -> list[Path]:
    found = [entry for each in folders for entry in each.iterdir() if not _INDEX_NAME.fullmatch(entry.name)]
    return sorted(found, key=lambda entry: entry.name)


def _holds_apple_attachments(folder: Path) -> bool:
    return folder.name == "Attachments" and folder.with_name("Messages").is_dir()


def _in_folder(path: Path, stack: ExitStack) -> Iterator[Stored]:
    if path.suffix.lower() == ".eml" or not is_mbox(read_start(path, _HEAD_BYTES)):
        yield from _single(str(path), path)
        return
    found = list(messages_in_mbox(Input(path, stack)))
    yield from [Stored(str(path), found[0].load)] if len(found) == 1 else found


def _single(name: str, path: Path) -> Iterator[Stored]:
    head = read_start(path, _HEAD_BYTES)
    if not is_message(head):
        if head:
            log.warning("%s is not mail, and is left out.", name)
    elif length := _EMLX_LENGTH.match(head):
        # Apple Mail writes the message's length, the message, and a property list.
        start, end = length.end(), length.end() + int(length[1])
        if not _emlx_flags(read_start(path)[end:]) & _EMLX_DELETED:
            yield Stored(name, lambda: read_start(path)[start:end])
    else:
        yield Stored(name, partial(read_start, path))


def _emlx_flags(properties: bytes) -> int:
    try:
        return int(plistlib.loads(properties.strip()).get("flags", 0))
    except (ValueError, TypeError, AttributeError, ExpatError):
        return 0


def _spans(file: Input) -> list[tuple[int, int]]:
    """Where each message begins and ends.

    The standard library's `mailbox` begins one at every line that starts with `From `, and many programs do
    not quote those in a body. Here the line must read like an envelope, and a header must follow it.
    """
    starts: list[int] = []
    at, envelope, of_patches = file.start, None, _OF_A_PATCH in file.head(100)
    for line in file.lines():
        if envelope is not None and _HEADER.match(line):
            starts.append(envelope)
        envelope = at if line.startswith(b"From ") and (not starts or _ENVELOPE.fullmatch(line)) else None
        if envelope is not None and _OF_A_PATCH in line and not of_patches:
            envelope = None
        at += len(line)
    return list(pairwise(_outside_bodies(file.path, [*starts, at])))


def _outside_bodies(path: Path, bounds: list[int]) -> Iterator[int]:
    """A body may quote a whole mbox. A `Content-Length` says so, if it ends where a message could."""
    possible, body_end = set(bounds), 0
    for bound, following in pairwise(bounds):
        if bound >= body_end:
            yield bound
            head = _read_span(path, bound, min(following, bound + _HEAD_BYTES))
            headers = _header_block(head)
            if length := re.search(rb"(?im)^content-length: *(\d{1,12})\s*$", headers):
                end = bound + len(headers) + int(length[1])
                body_end = end if possible & {end, end + 1, end + 2} else 0
    yield bounds[-1]


def _header_block(message: bytes) -> bytes:
    """With the empty line that ends it."""
    end = re.compile(rb"\n\r?\n|\r\r(?!\n)").search(message, 0, _HEAD_BYTES)
    return message[: end.end() if end else _HEAD_BYTES]


def _is_deleted(headers: Headers) -> bool:
    """Until an mbox is compacted, it keeps the messages that were deleted or moved, with a mark."""
    for name, bit in _DELETED_BITS.items():
        # Evolution writes the message's number before them, and its tags after.
        flags = str(headers.get(name, "")).partition(";")[0].rpartition("-")[2].strip()
        if re.fullmatch(r"[0-9a-fA-F]{4,8}", flags) and int(flags, 16) & bit:
            return True
    is_bookkeeping = "X-IMAP" in headers and "FOLDER INTERNAL DATA" in str(headers.get("Subject", ""))
    return is_bookkeeping or bool(re.fullmatch(r"[AFT ]*D[AFT ]*", str(headers.get("X-Status", "")).strip()))


def _read_span(path: Path, start: int, end: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(end - start)


def _mbox_message(path: Path, start: int, end: int) -> bytes:
    message = _read_span(path, start, end)
    if message.endswith((b"\n\n", b"\n\r\n")):  # The empty line that parts it from the next.
        message = message[:-1].removesuffix(b"\r")
    return _QUOTED_FROM.sub(rb"\1", message) if b">From " in message else message
