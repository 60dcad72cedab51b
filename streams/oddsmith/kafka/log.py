"""Reading the committed records of one partition."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from aiokafka import TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from oddsmith.kafka.brokers import Brokers, check
from oddsmith.kafka.connection import DENIED
from oddsmith.kafka.line import Address, Question
from oddsmith.kafka.records import Records, unpack
from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

FETCH_BYTES = 4 << 20
_COMMITTED, _ALL = 1, 0
_EARLIEST, _LATEST = -2, -1
_COMPLAIN_SECONDS = 10.0
_UNREADABLE = errors.CorruptRecordException, errors.UnsupportedForMessageFormatError
_FINAL: tuple[type[Exception], ...] = (
    errors.OffsetOutOfRangeError,
    errors.IncompatibleBrokerVersion,
    *_UNREADABLE,
    *DENIED,
)

_Answer = tuple[Sequence[Any], float]
"""A partition's part of the answer to a fetch, and a time at which it held."""


@dataclass(frozen=True)
class Fetched:
    records: Records
    position: int
    """The offset to read next. Transactions leave gaps, so it can pass the last record's."""
    stable: int
    """Where the first open transaction begins, or else the end."""
    end: int
    time: float
    """The partition was no longer than `end` at this time."""

    @property
    def backlog(self) -> bool:
        """More could be read right now."""
        return self.position < self.stable


class Log:
    """A reader with its own connection, because a fetch that waits for records holds up all behind it.

    It waits out a broker's absence. An offset that is not there raises `OffsetOutOfRangeError(topic)`.
    """

    def __init__(self, settings: Settings, partition: TopicPartition) -> None:
        self.partition = partition
        self.position = 0
        self._brokers = Brokers(settings)
        self._complained_at = -6 * _COMPLAIN_SECONDS

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._brokers.close()

    @property
    def partitions(self) -> int:
        """How many the topic had when the brokers last said."""
        return self._brokers.partitions.get(self.partition.topic, 0)

    async def start_offset(self) -> int:
        return await self._offset(_EARLIEST, _ALL)

    async def end_offset(self, stable: bool = False) -> int:
        """Past all that was written, or with `stable` only up to the first open transaction."""
        return await self._offset(_LATEST, _COMMITTED if stable else _ALL)

    async def fetch(self, wait: float) -> Fetched:
        """The next records, as soon as there are any, or none after `wait` seconds."""

        async def attempt(leader: Address) -> Fetched:
            return self._accept((await self._fetch_for([self], leader, wait))[self.partition.partition])

        return await self._insist(attempt)

    async def read(self, start: int, end: int) -> AsyncIterator[Records]:
        """The records from offset `start` up to `end`. It waits for open transactions among them."""
        self.position = start
        while self.position < end:
            records = (await self.fetch(1.0)).records
            yield records[: int(records.offsets.searchsorted(end))]
        self.position = max(start, end)

    async def _offset(self, which: int, isolation: int) -> int:
        topic, partition = self.partition
        question = Question(OffsetRequest(-1, isolation, [(topic, [(partition, which)])]))

        async def attempt(leader: Address) -> int:
            ((_, code, _, offset, *_),) = await self._ask(leader, question)
            check(code, topic)
            return offset

        return await self._insist(attempt)

    async def _fetch_for(self, logs: Sequence["Log"], leader: Address, wait: float) -> dict[int, _Answer]:
        """One request for several partitions of this topic. It ends as soon as any has records."""
        places = [(log.partition.partition, log.position, FETCH_BYTES) for log in logs]
        request = FetchRequest(
            round(wait * 1000), 1, FETCH_BYTES, _COMMITTED, [(self.partition.topic, places)]
        )
        asked = time.time()
        parts = await self._ask(leader, Question(request))
        # This process may have been frozen since the answer was sent, so the present will not do.
        early = any(code or data for _, code, *_, data in parts)
        answered = asked if early else min(time.time(), asked + wait)
        return {part[0]: (part, answered) for part in parts}

    def _accept(self, answer: _Answer) -> Fetched:
        (_, code, end, stable, _, aborted, *_, data), answered = answer
        check(code, self.partition.topic)
        records, self.position = unpack(data, self.position, aborted, 2 * FETCH_BYTES)
        return Fetched(records, self.position, stable, end, answered)

    async def _ask(self, leader: Address, question: Question) -> list[Any]:
        response = await self._brokers.ask(leader, question)
        if not response.topics:
            raise errors.KafkaError("the broker is throttling this client")
        return response.topics[0][1]

    async def _insist(self, attempt: Callable[[Address], Awaitable[Result]]) -> Result:
        async def at_leader() -> Result:
            heed_cancellation()
            return await attempt(await self._brokers.leader(self.partition))

        return await self._brokers.insist(at_leader, self._failed)

    def _failed(self, error: errors.KafkaError, seconds: float) -> None:
        if isinstance(error, _FINAL):
            raise error
        if seconds > _COMPLAIN_SECONDS and time.monotonic() > self._complained_at + 6 * _COMPLAIN_SECONDS:
            logger.warning("Still trying to read %s[%d]: %s", *self.partition, error)
            self._complained_at = time.monotonic()


class Rounds:
    """Logs of one topic that want to fetch from one broker at one moment do so in one request.

    The first to come asks for all. If anything goes wrong each fetches alone, so none depends on another.
    """

    def __init__(self) -> None:
        self._joined: dict[tuple[float, str, Address], dict[Log, asyncio.Future[_Answer | None]]] = {}

    async def fetch(self, log: Log, when: float, wait: float) -> Fetched:
        """Like `log.fetch` at the monotonic time `when`, but another log's records may end the wait."""
        if leader := log._brokers.known_leader(log.partition):
            key = when, log.partition.topic, leader
            if key in self._joined:
                self._joined[key][log] = future = asyncio.get_running_loop().create_future()
                answer = await future
            else:
                answer = await self._lead(log, key, wait)
            with suppress(errors.KafkaError):
                if answer:
                    return log._accept(answer)
            log._brokers.forget()
        return await log.fetch(0)

    async def _lead(self, log: Log, key: tuple[float, str, Address], wait: float) -> _Answer | None:
        when, _, leader = key
        others = self._joined[key] = {}
        answers: dict[int, _Answer] = {}
        try:
            try:
                await asyncio.sleep(when - time.monotonic())
            finally:
                del self._joined[key]
            with suppress(errors.KafkaError):
                logs = [log, *(other for other, future in others.items() if not future.done())]
                answers = await log._fetch_for(logs, leader, wait)
        finally:
            for other, future in others.items():
                if not future.done():
                    future.set_result(answers.get(other.partition.partition))
        return answers.get(log.partition.partition)
