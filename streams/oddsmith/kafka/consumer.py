"""Reading the committed records of some partitions, in columns."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar

from aiokafka import TopicPartition, errors

from oddsmith.kafka.adapter import BatchConsumer, stop_consumer
from oddsmith.kafka.connection import BROKER_ATTEMPTS, DENIED, client_options
from oddsmith.kafka.records import Batches, Records, Unpacked, no_records
from oddsmith.kafka.tasks import heed_cancellation
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

FETCH_BYTES = 4 << 20
_GAP_SECONDS = 0.4
"""No topic is deleted, made anew and filled in less."""
_ANSWER_SECONDS = 3.0
"""A broker answers more often than this, unless it or this process is held up."""
_SILENCE_SECONDS, _RETRY_SECONDS, _COMPLAIN_SECONDS = 20.0, 0.2, 60.0


class OutOfRange(errors.OffsetOutOfRangeError):
    def __init__(self, partition: TopicPartition) -> None:
        super().__init__(partition.topic)
        self.partition = partition


class Fetched(NamedTuple):
    records: Records
    position: int
    """The offset to read next. Transactions leave gaps, so it can pass the last record's."""
    stable: int
    """Where the first open transaction begins, or else the end."""
    end: int
    time: float
    """The partition was no longer than `end` at this time. It is -inf until the broker has answered."""
    after_gap: bool = False
    """The broker had not been heard from for a while, so the log may be another by now."""
    refusal: str | None = None
    """As in `Unpacked`."""

    @property
    def backlog(self) -> bool:
        """More could be read right now."""
        return self.position < self.stable


@dataclass
class _Cursor:
    position: int = 0
    stable: int = 0
    end: int = 0
    time: float = -math.inf
    answered_at: float = -math.inf
    unread: deque[Batches | Unpacked] = field(default_factory=deque)
    """What has been fetched and not yet given out."""

    def take(self, most: float) -> Unpacked:
        source = self.unread[0]
        piece = source if isinstance(source, Unpacked) else source.unpack_next()
        if isinstance(source, Unpacked) or source.exhausted:
            self.unread.popleft()
        records = piece.records
        if records.cost > most and (count := records.count_within(most)) < len(records):
            self.unread.appendleft(Unpacked(records[count:], piece.end))
            piece = Unpacked(records[:count], int(records.offsets[count]))
        self.position = max(self.position, piece.end)
        return piece


class Consumer:
    """It waits out a broker's absence. An offset that is not there raises `OutOfRange`.

    Between calls of `fetch` the partitions are paused. aiokafka would otherwise fetch ahead at once, and hand
    over at the next call only what was there at the last.
    """

    def __init__(
        self,
        settings: Settings,
        partitions: Sequence[TopicPartition],
        poll_seconds: float = 2.0,
        fetch_bytes: int = FETCH_BYTES,
    ) -> None:
        self._settings, self._cursors = settings, {each: _Cursor() for each in partitions}
        self._options = {
            "fetch_max_wait_ms": round(poll_seconds * 1000),
            "max_partition_fetch_bytes": fetch_bytes,
            "fetch_max_bytes": 2 * FETCH_BYTES,
        }
        self._client: BatchConsumer | None = None
        self._silent_since = math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._disconnect()

    def partition_count(self, topic: str) -> int:
        """As the brokers last reported it, or 0."""
        return len((self._client and self._client.partitions_for_topic(topic)) or ())

    def position(self, partition: TopicPartition) -> int:
        return self._cursors[partition].position

    def seek(self, partition: TopicPartition, position: int) -> None:
        cursor = self._cursors[partition]
        cursor.position = position
        cursor.unread.clear()
        if self._client:
            self._client.seek(partition, position)

    async def fetch(
        self, wait: float, most: float = math.inf, linger: float = 0.0, only: Iterable[TopicPartition] = ()
    ) -> dict[TopicPartition, Fetched]:
        """Where each partition stands, as soon as any has records or else after `wait` seconds.

        The records cost about `most` in all. With `linger`, every broker gets that long to answer.
        """
        heed_cancellation()
        gaps: set[TopicPartition] = set()
        cursors = {each: self._cursors[each] for each in only} or self._cursors
        if not any(cursor.unread for cursor in cursors.values()):
            await self._poll(list(cursors), wait, linger)
            gaps = self._note_answers()
        fetched = {}
        for partition, cursor in cursors.items():
            piece = cursor.take(most) if cursor.unread and most > 0 else None
            records, refusal = (piece.records, piece.refusal) if piece else (no_records(), None)
            most -= records.cost
            fetched[partition] = Fetched(
                records, cursor.position, cursor.stable, cursor.end, cursor.time, partition in gaps, refusal
            )
        return fetched

    async def start_offsets(self) -> dict[TopicPartition, int]:
        async def attempt() -> dict[TopicPartition, int]:
            return await (await self._connected()).beginning_offsets(list(self._cursors))

        return await _retry(attempt, list(self._cursors))

    async def _poll(self, partitions: list[TopicPartition], wait: float, linger: float) -> None:
        if time.monotonic() > self._silent_since + _SILENCE_SECONDS:
            await self._disconnect()
        client = await self._connected()
        self._silent_since = min(self._silent_since, time.monotonic())
        client.resume(*partitions)
        try:
            # First the answers that came too late for the last call.
            arrived = await self._receive(client, 0)
            if linger:
                await asyncio.sleep(linger)
            await self._receive(client, 0 if arrived else wait)
        except errors.OffsetOutOfRangeError as error:
            ((partition, offset),) = error.args[0].items()
            await self._confirm_absence(partition, offset)
        finally:
            client.pause(*partitions)

    async def _receive(self, client: BatchConsumer, wait: float) -> bool:
        answers = await client.getmany(timeout_ms=wait * 1000)
        for partition, (batches,) in answers.items():
            self._cursors[partition].unread.append(batches)
        return bool(answers)

    def _note_answers(self) -> set[TopicPartition]:
        """Returns the partitions that have answered after a gap."""
        gaps: set[TopicPartition] = set()
        if (client := self._client) is None:
            return gaps
        for partition, cursor in self._cursors.items():
            answered_at = (client.last_poll_timestamp(partition) or -math.inf) / 1000
            if answered_at > cursor.answered_at:
                if answered_at > cursor.answered_at + _GAP_SECONDS:
                    gaps.add(partition)
                # If this process was frozen, the answer is older than its arrival.
                asked_after = max(cursor.answered_at, self._connected_at)
                cursor.time, cursor.answered_at = min(answered_at, asked_after + _ANSWER_SECONDS), answered_at
                cursor.stable, cursor.end = client.last_stable_offset(partition), client.highwater(partition)
                self._silent_since = math.inf
        return gaps

    async def _confirm_absence(self, partition: TopicPartition, offset: int) -> None:
        """Raises `OutOfRange` if the log really lacks the offset. Otherwise a new client tries again."""
        await self._disconnect()
        for each, cursor in self._cursors.items():
            self.seek(each, cursor.position)
        start = (await self.start_offsets())[partition]
        if offset < start or not await reaches(self._settings, partition, offset):
            raise OutOfRange(partition)

    async def _connected(self) -> BatchConsumer:
        if self._client is None:
            partitions, self._connected_at = list(self._cursors), time.time()
            client = await _retry(
                lambda: _start(self._settings, partitions, True, **self._options), partitions
            )
            for partition, cursor in self._cursors.items():
                client.seek(partition, cursor.position)
            self._client, self._silent_since = client, math.inf
        return self._client

    async def _disconnect(self) -> None:
        if client := self._client:
            self._client = None
            await stop_consumer(client)


async def end_offsets(
    settings: Settings, partitions: Sequence[TopicPartition], stable: bool = False
) -> dict[TopicPartition, int]:
    """Past all that was written, or with `stable` only up to the first open transaction."""

    async def attempt() -> dict[TopicPartition, int]:
        client = await _start(settings, partitions, stable)
        try:
            return await client.end_offsets(list(partitions))
        finally:
            await stop_consumer(client)

    return await _retry(attempt, partitions)


async def reaches(settings: Settings, partition: TopicPartition, offset: int) -> bool:
    """Whether the log is at least that long.

    A broker that is cut off from the controller takes itself for the leader still, and has a log that is too
    short. aiokafka does not compare leader epochs, but each new client asks a random broker who leads.
    """
    for _ in range(BROKER_ATTEMPTS):
        if (await end_offsets(settings, [partition]))[partition] >= offset:
            return True
    return False


async def _start(
    settings: Settings, partitions: Sequence[TopicPartition], committed: bool, **options: int
) -> BatchConsumer:
    client = BatchConsumer(
        **client_options(settings),
        **options,
        isolation_level="read_committed" if committed else "read_uncommitted",
        auto_offset_reset="none",
        consumer_timeout_ms=5000,
    )
    try:
        await client.start()
    except BaseException:
        await stop_consumer(client)
        raise
    client.assign(list(partitions))
    client.pause(*partitions)
    for partition in partitions:
        client.seek(partition, 0)
    return client


async def _retry(attempt: Callable[[], Awaitable[Result]], partitions: Sequence[TopicPartition]) -> Result:
    complain_at = time.monotonic() + _SILENCE_SECONDS
    while True:
        heed_cancellation()
        try:
            return await attempt()
        except (errors.IncompatibleBrokerVersion, *DENIED):
            raise
        except errors.KafkaError as error:
            if time.monotonic() > complain_at:
                logger.warning("Still trying to read %s: %s", partitions[0].topic, error)
                complain_at = time.monotonic() + _COMPLAIN_SECONDS
        await asyncio.sleep(_RETRY_SECONDS)
