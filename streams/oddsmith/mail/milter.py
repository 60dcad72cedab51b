"""The milter protocol of Sendmail and Postfix, version 6. `kilter` reads and writes its packets."""

import asyncio
import re
import struct
from collections import Counter
from contextlib import suppress
from email.utils import formatdate

from kilter.protocol import messages
from kilter.protocol.buffer import SimpleBuffer
from kilter.protocol.messages import ActionFlags, ProtocolFlags

from oddsmith.mail.events import MOST_RECIPIENTS
from oddsmith.mail.filter import Filter
from oddsmith.mail.intake import MESSAGE_SECONDS, Arriving
from oddsmith.mail.verdict import HEADER_PREFIX

IDLE_SECONDS = 3600.0
"""A connection lasts as long as its SMTP session, and hears of a message only when all of it has come."""
_PACKET_BYTES = 2 << 20
_ANSWER_BYTES = 2048
_VERSION = 6
_ACTIONS = ActionFlags.ADD_HEADERS | ActionFlags.CHANGE_HEADERS
_SKIPPED = ProtocolFlags.NO_UNKNOWN | ProtocolFlags.NO_DATA
_UNANSWERED = {b"L": ProtocolFlags.NR_HEADER, b"N": ProtocolFlags.NR_EOH, b"B": ProtocolFlags.NR_BODY}
_NEVER_ANSWERED = b"DAK"
"""Macros, the abort of a message, and the end of a session whose connection is to be used again."""
_LONGEST_NAME = 998
_MOST_REMOVED = 200
_UNSAFE = re.compile(r"[^\w.:@+=/\[\]-]")
_REJECTION = b"550 5.7.1 This message was rejected as spam\0"


async def converse(
    mail: Filter, message: Arriving, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    session, loop = _Session(mail, message), asyncio.get_running_loop()
    deadline = loop.time() + MESSAGE_SECONDS
    while True:
        async with asyncio.timeout_at(deadline):
            await writer.drain()
            prefix = await reader.readexactly(4)
            if not 0 < (size := int.from_bytes(prefix)) <= _PACKET_BYTES:
                return
            packet = prefix + await reader.readexactly(size)
        if (command := packet[4:5]) == b"Q":
            return
        was_receiving = session.is_receiving
        writer.write(b"".join(map(_packed, await session.answer(command, _unpacked(packet)))))
        if not (was_receiving and session.is_receiving):
            deadline = loop.time() + (MESSAGE_SECONDS if session.is_receiving else IDLE_SECONDS)


class _Session:
    def __init__(self, mail: Filter, message: Arriving) -> None:
        self._mail, self._message = mail, message
        self._actions, self._options = ActionFlags.NONE, ProtocolFlags.NONE
        self._helo = self._client = self._address = self._server = "unknown"
        self._begin_message()

    def _begin_message(self) -> None:
        self._message.clear()
        self.is_receiving = self._is_logged_in = False
        self._sender, self._recipients = "", list[str]()
        self._verdicts: list[str] = []
        """The names of the headers of a verdict that came with the message."""

    async def answer(self, command: bytes, event: messages.Message | None) -> list[messages.Message]:
        """`event` is None if it cannot be read. The sender chooses some, so that must not end the session."""
        match event:
            case messages.Negotiate():
                self._actions = event.action_flags & _ACTIONS
                self._options = event.protocol_flags & (_SKIPPED | sum(_UNANSWERED.values()))
                return [messages.Negotiate(min(event.version, _VERSION), self._actions, self._options)]
            case messages.Macro():
                self._server = event.macros.get("j", self._server)
                self._is_logged_in |= bool(event.macros.get("{auth_authen}"))
            case messages.Connect():
                self._client, self._address = event.hostname, str(event.address)
            case messages.Helo():
                self._helo = event.hostname
            case messages.EnvelopeFrom():
                if self._is_logged_in:  # The server's own user is sending.
                    self._begin_message()
                    return [messages.Accept()]
                self._sender = _address(event.sender)
            case messages.EnvelopeRecipient() if len(self._recipients) < MOST_RECIPIENTS:
                self._recipients.append(_address(event.recipient))
            case messages.Header():
                self._add(b"%b: %b\r\n" % (event.name.encode(), re.sub(rb"\r?\n", b"\r\n", event.value)))
                name = event.name.lower()[:_LONGEST_NAME]
                if name.startswith(HEADER_PREFIX) and len(self._verdicts) < _MOST_REMOVED:
                    self._verdicts.append(name)
            case messages.EndOfHeaders():
                self._add(b"\r\n")
            case messages.Body():
                self._add(bytes(event.content))
            case messages.EndOfMessage():
                self._add(bytes(event.content))
                answers = await self._decide()
                self._begin_message()
                return answers
            case messages.Abort():
                self._begin_message()
        silent = command in _NEVER_ANSWERED or self._options & _UNANSWERED.get(command, 0)
        return [] if silent else [messages.Continue()]

    def _add(self, piece: bytes) -> None:
        if not self.is_receiving:
            self.is_receiving = True
            self._message.add(self._trace().encode())
        self._message.add(piece)

    def _trace(self) -> str:
        """The headers that the server adds, which a milter is not shown, and which delivered mail has."""
        helo, address, server = map(_safe, (self._helo, self._address, self._server))
        client = "unknown" if self._client.startswith("[") else _safe(self._client)
        only = _safe(self._recipients[0]) if len(self._recipients) == 1 else ""
        lines = [
            f"Return-Path: <{_safe(self._sender)}>",
            *([f"Delivered-To: {only}"] if only else []),
            f"Received: from {helo} ({client} [{address}])",
            f"\tby {server} with ESMTP{only and f' for <{only}>'}; {formatdate()}",
        ]
        return "".join(f"{line}\r\n" for line in lines)

    async def _decide(self) -> list[messages.Message]:
        mail = self._mail
        if refusal := self._message.refusal:
            verdict = mail.unscored(refusal)
        else:
            verdict = await mail.check(bytes(self._message.content), self._recipients)
        if verdict.rejected:
            mail.counts["rejected"] += 1
            return [messages.ReplyCode(_REJECTION)]
        answers: list[messages.Message] = []
        if ActionFlags.CHANGE_HEADERS in self._actions:
            for name, count in Counter(self._verdicts).items():
                answers += [messages.ChangeHeader(number, name, b"") for number in range(count, 0, -1)]
        if ActionFlags.ADD_HEADERS in self._actions:
            # An empty value would ask for a deletion.
            answers += [
                messages.InsertHeader(0, name, value.encode())
                for name, value in reversed(verdict.headers())
                if value
            ]
        return [*answers, messages.Continue()]


def _address(written: bytes | memoryview) -> str:
    return bytes(written[:_LONGEST_NAME]).decode(errors="replace").strip("<>")


def _safe(text: str) -> str:
    return _UNSAFE.sub("_", text[:255])


def _unpacked(packet: bytes) -> messages.Message | None:
    buffer = SimpleBuffer(len(packet))
    buffer[:] = packet
    with suppress(ValueError, AssertionError, StopIteration, struct.error):
        return messages.Message.unpack(buffer)[0]
    return None


def _packed(answer: messages.Message) -> bytes:
    answer.pack(buffer := SimpleBuffer(_ANSWER_BYTES))
    return buffer[:].tobytes()
