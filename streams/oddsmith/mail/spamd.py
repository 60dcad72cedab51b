"""SpamAssassin's spamd protocol, version 1.5: one request for each connection, much as in HTTP/1.0."""

import asyncio
import re
import zlib
from collections.abc import Sequence

from oddsmith.mail.filter import Filter
from oddsmith.mail.intake import MESSAGE_SECONDS, Arriving
from oddsmith.mail.verdict import HEADER_PREFIX, REQUIRED, SpamVerdict
from oddsmith_core.features.mail.parts import MailTooLargeError

_REQUEST = re.compile(r"(PING|SKIP|CHECK|SYMBOLS|REPORT|REPORT_IFSPAM|PROCESS|HEADERS|TELL) SPAMC/(\d\.\d)")
_HEAD_END = re.compile(rb"\n\r?\n|\A\r?\n")
_ENVELOPE = re.compile(rb"(?:From .*\n)?")
_EARLIER_VERDICT = re.compile(rb"(?im)^%b.*+\n?(?:[ \t].*+\n?)*+" % HEADER_PREFIX.encode())
_MOST_FIELDS = 20
_PIECE_BYTES = 256 << 10
# Statuses are those of sysexits.h.
_DATA_ERROR, _TEMPORARY_FAILURE, _PROTOCOL_ERROR = 65, 75, 76


class _SpamdError(Exception):
    def __init__(self, status: int, why: str) -> None:
        # spamc ignores the status of a report, and takes an empty line after it for success.
        self.answer = f"SPAMD/1.5 {status} {why}\r\n".encode()


async def converse(
    mail: Filter, message: Arriving, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        async with asyncio.timeout(MESSAGE_SECONDS):
            command, version, fields = await _read_request(reader)
            if command not in ("PING", "SKIP"):
                await _read_message(reader, fields, message)
        if command == "PING":
            writer.write(b"SPAMD/1.5 0 PONG\r\n")
        elif command == "TELL":
            writer.write(await _tell(mail, fields, message))
        elif command != "SKIP":
            writer.write(await _check(mail, command, version, fields, message))
    except _SpamdError as refusal:
        writer.write(refusal.answer)


async def _read_request(reader: asyncio.StreamReader) -> tuple[str, str, dict[str, str]]:
    if not (request := _REQUEST.fullmatch(await _line(reader))):
        raise _SpamdError(_PROTOCOL_ERROR, "Bad header line: expected a request such as CHECK SPAMC/1.5")
    fields: dict[str, str] = {}
    for _ in range(_MOST_FIELDS):
        if request[1] in ("PING", "SKIP") or not (line := await _line(reader)):
            return request[1], request[2], fields
        name, _, value = line.partition(":")
        fields[name.lower()] = value.strip()
    raise _SpamdError(_PROTOCOL_ERROR, f"Bad header line: more than {_MOST_FIELDS} of them")


async def _line(reader: asyncio.StreamReader) -> str:
    try:
        return (await reader.readline()).decode(errors="replace").strip()
    except ValueError:
        raise _SpamdError(_PROTOCOL_ERROR, "Bad header line: too long") from None


async def _read_message(reader: asyncio.StreamReader, fields: dict[str, str], message: Arriving) -> None:
    """With no length, the message ends when the caller stops sending."""
    length = fields.get("content-length")
    if length is not None and not re.fullmatch(r"[0-9]{1,12}", length):
        raise _SpamdError(_PROTOCOL_ERROR, "Bad header line: Content-length is no number")
    left = int(length or 1 << 62)
    inflater = zlib.decompressobj() if fields.get("compress") == "zlib" else None
    while left and (piece := await reader.read(min(left, _PIECE_BYTES))):
        left -= len(piece)
        if inflater is None:
            message.add(piece)
        while inflater and piece and not (message.refusal or inflater.eof):
            try:
                message.add(inflater.decompress(piece, _PIECE_BYTES))
            except zlib.error:
                raise _SpamdError(_PROTOCOL_ERROR, "The message is not in zlib's format") from None
            piece = inflater.unconsumed_tail
            await asyncio.sleep(0)
    if (length and left) or (inflater and not (inflater.eof or message.refusal)):
        raise _SpamdError(_PROTOCOL_ERROR, "The message is cut short")


async def _check(
    mail: Filter, command: str, version: str, fields: dict[str, str], message: Arriving
) -> bytes:
    raw, users = bytes(message.content), [fields["user"]] if fields.get("user") else []
    if message.refusal:
        verdict = mail.unscored(message.refusal)
        if command in ("PROCESS", "HEADERS"):  # spamc then passes on its own copy.
            raise _SpamdError(_DATA_ERROR, f"Unscored: {message.refusal}")
    else:
        verdict = await mail.check(raw, users, explain=command.startswith("REPORT"))
    summary = f"Spam: {verdict.is_spam} ; {verdict.points:.1f} / {REQUIRED}"
    if command == "CHECK":
        return _answer([summary])
    if command in ("PROCESS", "HEADERS"):
        body = marked(raw, verdict, head_only=command == "HEADERS")
    elif command == "SYMBOLS":
        body = verdict.symbol.encode()
    else:
        body = verdict.report().encode() if command == "REPORT" or verdict.is_spam else b""
    # Exim speaks version 1.2, and takes no other answer to a report than that version's.
    sized = command in ("PROCESS", "HEADERS") or version >= "1.3"
    return _answer([f"Content-length: {len(body)}", summary] if sized else [summary], body)


async def _tell(mail: Filter, fields: dict[str, str], message: Arriving) -> bytes:
    asked = {name: re.findall("local|remote", fields.get(name, ""))[:2] for name in ("set", "remove")}
    kind = fields.get("message-class")
    if not (kind in ("spam", "ham") if asked["set"] else asked["remove"]):
        raise _SpamdError(
            _PROTOCOL_ERROR, "TELL needs Set with a Message-class of spam or ham, or else Remove"
        )
    if message.refusal:
        raise _SpamdError(_DATA_ERROR, f"Not learned: {message.refusal}")
    try:
        is_spam = kind == "spam" if asked["set"] else None
        stored = await mail.report(bytes(message.content), is_spam, fields.get("user", ""))
    except MailTooLargeError as error:
        raise _SpamdError(_DATA_ERROR, f"Not learned: {error}") from None
    if not stored:
        raise _SpamdError(_TEMPORARY_FAILURE, "Not learned: Kafka did not take the report; try again")
    return _answer([f"Did{name.title()}: {','.join(where)}" for name, where in asked.items() if where])


def _answer(fields: Sequence[str], body: bytes = b"") -> bytes:
    return "\r\n".join(["SPAMD/1.1 0 EX_OK", *fields, "", ""]).encode() + body


def marked(raw: bytes, verdict: SpamVerdict, head_only: bool = False) -> bytes:
    """The message with our headers in place of any that it came with, which its sender may have forged."""
    envelope, blank = _ENVELOPE.match(raw), _HEAD_END.search(raw)
    assert envelope is not None
    head_end = blank.end() if blank else len(raw)
    newline = "\r\n" if raw[: raw.find(b"\n", envelope.end()) + 1].endswith(b"\r\n") else "\n"
    own = "".join(f"{name}: {value}{newline}" for name, value in verdict.headers()).encode()
    # A first line that begins with a space would continue our last header.
    head = _EARLIER_VERDICT.sub(b"", raw[envelope.end() : head_end].lstrip(b" \t"))
    return b"".join([envelope[0], own, head, b"" if head_only else raw[head_end:]])
