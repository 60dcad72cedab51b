"""One connection to a broker, for one request at a time.

aiokafka opens it, logs in, and has the schemas of the messages. Its streams would copy each answer four
times, so after the login the socket is handed to a protocol that reads an answer into place.
"""

import asyncio
import struct
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import ApiVersionRequest
from aiokafka.protocol.types import String

from oddsmith.kafka.answers import decoder

Address = tuple[str, int]
Buffer = bytes | bytearray | memoryview

REQUEST_SECONDS = 15
_IDLE_SECONDS = 300.0
"""A connection that was silent for longer may have been dropped on the way, with no word to either end."""
_SMALL = 4096
"""An answer up to this size is read in one call."""
_SIZE, _HEADER = struct.Struct(">i"), struct.Struct(">hhi")
_ANSWER_FROM = 8
"""After its size and the number of its request."""


class Question:
    """A request of aiokafka's, which is encoded once however often it is asked."""

    def __init__(self, request: Any) -> None:
        self._request = request
        self._encoded: dict[object, tuple[bytes, Callable[[memoryview], Any]]] = {}

    def encoded(self, line: "Line") -> tuple[bytes, Callable[[memoryview], Any]]:
        """In the newest version that the broker knows, and with the decoder of the answer."""
        versions = line.versions.get(self._request.API_KEY)
        if versions not in self._encoded:
            prepared = self._request.prepare(line.versions)
            # Only one request is ever on its way, so all have the same number.
            header = _HEADER.pack(prepared.API_KEY, prepared.API_VERSION, 0) + line.client_id
            self._encoded[versions] = header + prepared.encode(), decoder(prepared.RESPONSE_TYPE.SCHEMA)
        return self._encoded[versions]


class Line(asyncio.BufferedProtocol):
    """Whatever goes wrong on it raises `KafkaConnectionError`, and closes it."""

    def __init__(self, login: AIOKafkaConnection, transport: Any, versions: Any, client_id: str) -> None:
        self.versions = {key: (lowest, highest) for key, lowest, highest in versions}
        self.client_id = String().encode(client_id)
        self._login, self._transport, self._loop = login, transport, asyncio.get_running_loop()
        self._buffer = self._small = memoryview(bytearray(_SMALL))
        self._filled = 0
        self._answer: asyncio.Future[memoryview] | None = None
        self._asked_at = time.monotonic()
        self._watch: asyncio.TimerHandle | None = None
        self._closed = False
        transport.set_protocol(self)

    @classmethod
    async def open(cls, address: Address, options: Mapping[str, Any]) -> Self:
        login = AIOKafkaConnection(*address, request_timeout_ms=REQUEST_SECONDS * 1000, **options)
        try:
            _, writer = await login.connect()
            versions = (await login.send(ApiVersionRequest())).api_versions
            if writer.is_closing():
                raise ConnectionResetError
        except BaseException as error:
            login.close()
            if isinstance(error, OSError | errors.KafkaError):
                raise errors.KafkaConnectionError(f"{address[0]}:{address[1]}: {error!r}") from error
            raise
        return cls(login, writer.transport, versions, options["client_id"])

    @property
    def usable(self) -> bool:
        return not self._closed and time.monotonic() - self._asked_at < _IDLE_SECONDS

    async def ask(self, question: Question, ending: Sequence[Buffer] = ()) -> Any:
        """`ending` takes the place of the request's last field, an empty array."""
        assert self._answer is None
        start, decode = question.encoded(self)
        pieces = [start[: -_SIZE.size], *ending] if ending else [start]
        self._transport.write(b"".join([_SIZE.pack(sum(map(len, pieces))), *pieces]))
        self._answer, self._asked_at = self._loop.create_future(), time.monotonic()
        self._watch = self._watch or self._loop.call_later(REQUEST_SECONDS, self._look)
        try:
            return decode(await self._answer)
        except BaseException:
            # Its answer could still come, and be taken for the next one's.
            self.close()
            raise
        finally:
            self._answer = None

    def close(self, why: str = "it was closed") -> None:
        if self._answer and not self._answer.done():
            where = f"{self._login.host}:{self._login.port}"
            self._answer.set_exception(errors.KafkaConnectionError(f"{where}: {why}"))
        if self._watch:
            self._watch.cancel()
        if not self._closed:
            self._closed = True
            self._transport.abort()
            self._login.close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        if self._filled < _SIZE.size:
            return
        buffer, end = self._buffer, _SIZE.size + _SIZE.unpack_from(self._buffer)[0]
        if self._answer is None or self._answer.done() or self._filled > end:
            self.close("it said what nobody asked")
        elif self._filled == end:
            answer = buffer[_ANSWER_FROM:end]
            self._answer.set_result(memoryview(bytes(answer)) if buffer is self._small else answer)
            self._buffer, self._filled = self._small, 0
        elif end > len(buffer):
            self._buffer = np.empty(end, np.uint8).data
            self._buffer[: self._filled] = buffer[: self._filled]

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(str(exc or "it hung up"))

    def _look(self) -> None:
        """One timer serves many requests, since nearly all are answered in time."""
        self._watch, left = None, self._asked_at + REQUEST_SECONDS - time.monotonic()
        if self._answer and left > 0:
            self._watch = self._loop.call_later(left, self._look)
        elif self._answer:
            self.close(f"no answer in {REQUEST_SECONDS} s")
