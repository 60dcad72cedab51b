"""Publishes the messages that were asked about, once each, and the labels of those that users report.

The id of each published message goes to the topic `NAME.mail`, which every listener follows. So a report
knows whether its event still waits for a label, whichever process published it and whatever has restarted.
"""

import asyncio
import logging
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, OffsetOutOfRangeError

from oddsmith.kafka.adapter import Producer
from oddsmith.kafka.connection import DENIED, producer_options
from oddsmith.kafka.log import Log
from oddsmith.kafka.records import Records
from oddsmith.kafka.tasks import heed_cancellation, together
from oddsmith.kafka.topics import Topic
from oddsmith.mail.events import Event
from oddsmith.settings import Settings

logger = logging.getLogger(__name__)

QUEUE_BYTES = 64 << 20
_RECORD_OVERHEAD = 500
_ROUND_RECORDS = 500
_LEAST_RETENTION_SECONDS = 7 * 86400
_MOST_IDS = 1_000_000
_MARGIN_SECONDS = 60.0
"""An event that is this near the end of its wait may be gone by the time that a label reaches it."""
_POLL_SECONDS, _RETRY_SECONDS, _STOP_SECONDS = 5.0, 1.0, 2.0


@dataclass
class _Record:
    topic: str
    key: bytes
    value: bytes
    stored: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    """Whether Kafka took it."""


class Publisher:
    """Mail does not wait for Kafka: records queue up to a limit, and past it are counted as `unpublished`."""

    def __init__(self, settings: Settings, counts: Counter[str]) -> None:
        self._settings, self.counts, config = settings, counts, settings.config()
        retention = round(1000 * max(config.wait, _LEAST_RETENTION_SECONDS))
        self.topic = Topic(
            f"{settings.name}.mail", 1, {"cleanup.policy": "delete", "retention.ms": retention}
        )
        self._wait = config.wait - min(_MARGIN_SECONDS, config.wait / 4)
        self._most_ids = min(_MOST_IDS, config.max_waiting)
        self._published: OrderedDict[bytes, float] = OrderedDict()
        """When each event that may still be waiting was published, oldest first."""
        self._queue: dict[bytes | int, _Record] = {}
        """Events by their id, so that each is there once. Other records by a number of their own."""
        self._queued_bytes = 0
        self._arrived, self._loaded = asyncio.Event(), asyncio.Event()

    def offer(self, event: Event) -> asyncio.Future[bool]:
        """Publishes an event unless it is waiting already. The result says whether Kafka has it."""
        key = event.id.encode()
        if key in self._queue:
            return self._queue[key].stored
        return self._enqueue(_Record(self._settings.events_topic, key, event.value))

    async def label(self, event: Event, label: bytes) -> bool:
        """Returns once Kafka has the label, and before it the event, or has refused."""
        if not await asyncio.shield(self.offer(event)):
            return False
        return await asyncio.shield(
            self._enqueue(_Record(self._settings.labels_topic, event.id.encode(), label))
        )

    async def run(self) -> None:
        async with together() as tasks:
            tasks.create_task(self._follow())
            await self._loaded.wait()
            while True:
                await self._produce()
                await asyncio.sleep(_RETRY_SECONDS)

    async def drain(self) -> None:
        """Gives the queue a moment to empty, at a stop."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                while self._queue:
                    await asyncio.wait([record.stored for record in self._queue.values()])
        if self._queue:
            logger.warning("%d records of mail had not reached Kafka, and are dropped.", len(self._queue))

    def _enqueue(self, record: _Record) -> asyncio.Future[bool]:
        if self._queued_bytes + len(record.value) > QUEUE_BYTES:
            self.counts["unpublished"] += 1
            record.stored.set_result(False)
        else:
            self._queue[record.key if record.topic == self._settings.events_topic else id(record)] = record
            self._queued_bytes += len(record.value) + _RECORD_OVERHEAD
            self._arrived.set()
        return record.stored

    def _finish(self, place: bytes | int, stored: bool) -> None:
        record = self._queue.pop(place)
        self._queued_bytes -= len(record.value) + _RECORD_OVERHEAD
        record.stored.set_result(stored)

    async def _produce(self) -> None:
        """Returns if the producer fails. While the brokers are only away, it retries by itself."""
        try:
            async with Producer(**producer_options(self._settings)) as producer:
                while True:
                    if not self._queue:
                        self._arrived.clear()
                        await self._arrived.wait()
                    await self._send_round(producer)
        except DENIED:
            raise
        except KafkaError as error:
            logger.warning("Mail cannot be published, and waits: %s", error)
        heed_cancellation()

    async def _send_round(self, producer: Producer) -> None:
        sent, now = {}, time.time()
        for place, record in list(islice(self._queue.items(), _ROUND_RECORDS)):
            if isinstance(place, bytes) and now - self._published.get(place, 0) < self._wait:
                self._finish(place, True)
            else:
                sent[place] = asyncio.ensure_future(
                    producer.send_and_wait(record.topic, record.value, record.key)
                )
        failure = None
        for place, result in zip(
            sent, await asyncio.gather(*sent.values(), return_exceptions=True), strict=True
        ):
            if isinstance(result, MessageSizeTooLargeError):
                logger.error(
                    "Raise the max.message.bytes of %s: it refuses a message.", self._queue[place].topic
                )
                self.counts["unpublished"] += 1
                self._finish(place, False)
            elif isinstance(result, BaseException):
                failure = result
            else:
                self._finish(place, True)
                if isinstance(place, bytes):
                    self._note(place, now)
                    self._enqueue(_Record(self.topic.name, place, b"%.3f" % now))
        if failure:
            raise failure

    async def _follow(self) -> None:
        async with Log(self._settings, TopicPartition(self.topic.name, 0)) as log:
            while True:
                # Retention may overtake the reader.
                with suppress(OffsetOutOfRangeError):
                    async for records in log.read(await log.start_offset(), await log.end_offset()):
                        self._apply(records)
                    self._loaded.set()
                    while True:
                        self._apply((await log.fetch(_POLL_SECONDS)).records)

    def _apply(self, records: Records) -> None:
        for key, value in zip(records.keys.to_bytes(), records.values.to_bytes(), strict=True):
            with suppress(ValueError):
                self._note(key, float(value))

    def _note(self, key: bytes, published_at: float) -> None:
        published, oldest = self._published, time.time() - self._wait
        published[key] = max(published_at, published.pop(key, 0))
        while published and (len(published) > self._most_ids or next(iter(published.values())) < oldest):
            published.popitem(last=False)
