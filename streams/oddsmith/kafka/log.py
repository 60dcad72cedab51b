"""Reading the committed records of one partition."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from oddsmith.kafka.connection import DENIED, client_options
from oddsmith.kafka.records import Records, unpack
from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

FETCH_BYTES = 4 << 20
_COMMITTED, _ALL = 1, 0
_EARLIEST, _LATEST = -2, -1
_REQUEST_SECONDS = 15
_RETRY_SECONDS = 0.2
_COMPLAIN_SECONDS = 10.0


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
        self._client = AIOKafkaClient(**client_options(settings), request_timeout_ms=_REQUEST_SECONDS * 1000)

    async def __aenter__(self) -> Self:
        try:
            await self._insist(self._bootstrap)
        except BaseException:
            await self._client.close()
            raise
        self._client.add_topic(self.partition.topic)
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._client.close()
        if kind is None:
            heed_cancellation()

    @property
    def partitions(self) -> int:
        """How many the topic had when the brokers last said."""
        return len(self._client.cluster.partitions_for_topic(self.partition.topic) or ())

    async def start_offset(self) -> int:
        return await self._offset(_EARLIEST, _ALL)

    async def end_offset(self, stable: bool = False) -> int:
        """Past all that was written, or with `stable` only up to the first open transaction."""
        return await self._offset(_LATEST, _COMMITTED if stable else _ALL)

    async def fetch(self, wait: float) -> Fetched:
        """The next records, as soon as there are any, or none after `wait` seconds."""
        topic, partition = self.partition
        places = [(topic, [(partition, self.position, FETCH_BYTES)])]
        request = FetchRequest(round(wait * 1000), 1, FETCH_BYTES, _COMMITTED, places)
        asked = time.time()
        end, stable, _, aborted, *_, data = await self._ask(request)
        # This process may have been frozen since the answer was sent, so the present will not do.
        answered = asked if data or wait == 0 else min(time.time(), asked + wait)
        records, self.position = unpack(data or b"", self.position, aborted or (), 2 * FETCH_BYTES)
        return Fetched(records, self.position, stable, end, answered)

    async def read(self, start: int, end: int) -> AsyncIterator[Records]:
        """The records from offset `start` up to `end`. It waits for open transactions among them."""
        self.position = start
        while self.position < end:
            records = (await self.fetch(1.0)).records
            yield records[: int(records.offsets.searchsorted(end))]
        self.position = max(start, end)

    async def _bootstrap(self) -> None:
        await self._client.bootstrap()
        if not self._client.cluster.brokers():
            await self._client.close()
            raise errors.BrokerNotAvailableError("the cluster is starting")

    async def _offset(self, which: int, isolation: int) -> int:
        topic, partition = self.partition
        request = OffsetRequest(-1, isolation, [(topic, [(partition, which)])])
        return (await self._ask(request))[1]

    async def _ask(self, request: Any) -> list[Any]:
        """The leader's answer for this partition, less its number and error code."""
        return await self._insist(lambda: self._ask_once(request))

    async def _insist(self, attempt: Callable[[], Awaitable[Any]]) -> Any:
        complain = time.monotonic() + _COMPLAIN_SECONDS
        while True:
            heed_cancellation()
            try:
                return await attempt()
            except (errors.OffsetOutOfRangeError, errors.IncompatibleBrokerVersion, *DENIED):
                raise
            except errors.KafkaError as error:
                if time.monotonic() > complain:
                    logger.warning("Still trying to read %s[%d]: %s", *self.partition, error)
                    complain += 6 * _COMPLAIN_SECONDS
            await asyncio.sleep(_RETRY_SECONDS)
            if self._client.cluster.brokers():
                await self._client.force_metadata_update()

    async def _ask_once(self, request: Any) -> list[Any]:
        await self._client._maybe_wait_metadata()
        cluster, topic = self._client.cluster, self.partition.topic
        if topic in cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(topic)
        leader = cluster.leader_for_partition(self.partition)
        if leader in (None, -1):
            raise errors.LeaderNotAvailableError(topic)
        response = await self._client.send(leader, request)
        if not response.topics:
            raise errors.KafkaError("the broker is throttling this client")
        _, code, *answer = response.topics[0][1][0]
        if code:
            raise errors.for_code(code)(topic)
        return answer
